"""The page of whatever waits for a click, the view behind every card's buttons, and the log of changes."""

from typing import Any

from django.contrib import admin, messages
from django.db.models import Q, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern
from django.utils.html import format_html
from django.views.decorators.http import require_POST
from django_htmx.http import trigger_client_event

from fleet import operations, roles
from fleet.admin import base, pages
from fleet.admin.base import ID, RoleAdmin
from fleet.admin.columns import time_column, two_lines
from fleet.errors import FleetError
from fleet.links import link, operation_url
from fleet.models import Action, Approval, Change
from fleet.operations import Outcome, decisions
from fleet.templatetags.display import badge, when
from fleet.text import redaction

DECIDED_SHOWN = 20


@admin.register(Approval)
class ApprovalAdmin(RoleAdmin):
    page_template = "admin/fleet/approval.html"

    def routes(self) -> list[URLPattern]:
        return [self.route("decide/", decide, "decide", roles.OPERATE)]

    def changelist_view(self, request: HttpRequest, extra_context: dict[str, Any] | None = None) -> HttpResponse:
        waiting = list(Approval.objects.waiting())
        decided = Approval.objects.exclude(id__in=[approval.id for approval in waiting])[:DECIDED_SHOWN]
        return pages.render(request, "admin/fleet/approvals.html", title="Approvals", waiting=waiting, decided=decided)


@require_POST
def decide(request: HttpRequest) -> HttpResponseBase:
    """The conversation asks through htmx, and gets a refusal to show or the event "accepted"."""
    in_place = "HX-Request" in request.headers
    try:
        outcomes = _decided(request)
    except FleetError as error:
        if in_place:
            return HttpResponse(str(error), status=409, content_type="text/plain; charset=utf-8")
        return pages.back_with_error(request, str(error))
    notice = redaction.notice(request.POST.get("why_not", ""))
    if in_place:
        return trigger_client_event(HttpResponse(status=204), "accepted", {"notice": notice})
    for outcome in outcomes:
        pages.report(request, outcome)
    if notice:
        messages.warning(request, notice)
    return pages.back(request)


def _decided(request: HttpRequest) -> list[Outcome]:
    ids = [int(text) for text in request.POST.getlist("approval") if ID.fullmatch(text)]
    actor = pages.actor_of(request)
    if ids and "accept" in request.POST:
        return decisions.accept_all(ids, actor)
    if len(ids) == 1 and "reject" in request.POST:
        return [decisions.reject(ids[0], actor, request.POST.get("why_not", ""))]
    raise FleetError("Press Accept or Reject on a card.")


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
        return base.latest(Change)

    @admin.display(description="who")
    def who(self, change: Change) -> str:
        return two_lines(change.author, change.get_via_display())

    @admin.display(description="what")
    def what(self, change: Change) -> str:
        text = link(change.text, "admin:fleet_action_change", change.action_id)
        if change.status != Action.Status.DONE:
            text = format_html("{} {}", text, badge(change.status))
        if change.until:
            text = format_html("{} It is to be taken back at {}, if not before.", text, when(change.until))
        return format_html('<div class="prose">{}</div>', text)

    def get_list_display(self, request: HttpRequest) -> Any:
        if request.user.has_perm(roles.OPERATE):
            return [*self.list_display, "take_back"]
        return self.list_display

    @admin.display(description="")
    def take_back(self, change: Change) -> str:
        declared = operations.DECLARED.get(change.operation)
        if not (declared and declared.inverse_role) or "undone_by" in change.details:
            return ""
        return format_html('<a href="{}">Take&nbsp;back</a>', operation_url("take_back", change_id=change.id))

    @admin.display(description="why")
    def why(self, change: Change) -> str:
        return format_html('<div class="prose">{}</div>', change.reason)
