"""The log of changes, as a page."""

from typing import Any

from django.contrib import admin
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from fleet import operations
from fleet.admin import paging
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import time_column, two_lines
from fleet.links import link
from fleet.models import Action, Change
from fleet.templatetags.display import badge, when


class OperationFilter(admin.SimpleListFilter):
    """The declared operations, since listing the logged ones would read the whole log."""

    title = parameter_name = "operation"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, kind.heading()) for name, kind in sorted(operations.DECLARED.items())]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Change]) -> QuerySet[Change]:
        if self.value():
            return queryset.filter(operation=self.value())
        return queryset


@admin.register(Change)
class ChangeAdmin(RoleAdmin):
    intro = (
        "This log says who did what, when, why, and through which interface. Of a secret, it says only that it changed."
    )
    when_empty = "Nothing has been changed yet."
    list_display = [time_column("at", "when"), "who", "what", "why"]
    list_display_links = None
    list_filter = ["actor", OperationFilter, "via"]
    list_select_related = ["action"]
    search_fields = ["text", "reason", "author"]
    search_help_text = "Words, an id or a name"
    sortable_by = ["at"]

    def searched_first(self, term: str) -> Q | None:
        return paging.latest(Change)

    @admin.display(description="who")
    def who(self, change: Change) -> str:
        return two_lines(change.author, change.get_via_display())

    @admin.display(description="what")
    def what(self, change: Change) -> str:
        text = link(change.text, "admin:fleet_action_change", change.action_id)
        if change.status != Action.Status.DONE:
            text = format_html("{} {}", text, badge(change.status))
        if change.until:
            text = format_html("{} It is to be taken back at {}.", text, when(change.until))
        return format_html('<div class="prose">{}</div>', text)

    @admin.display(description="why")
    def why(self, change: Change) -> str:
        return format_html('<div class="prose">{}</div>', change.reason)
