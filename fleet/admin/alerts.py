from typing import Any

from django.conf import settings
from django.contrib import admin
from django.db.models import BooleanField, ExpressionWrapper, Q, QuerySet
from django.http import HttpRequest
from django.utils.html import format_html

from fleet.account import adoption
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import badge_column, time_column, two_lines
from fleet.core.values.alert_kinds import AlertKind
from fleet.models import Alert, Instance
from fleet.templatetags.display import badge, when


class StateFilter(admin.SimpleListFilter):
    title = parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [("open", "open"), ("resolved", "resolved")]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Alert]) -> QuerySet[Alert]:
        if self.value():
            return queryset.filter(resolved_at__isnull=self.value() == "open")
        return queryset


def _open_ids(chosen: QuerySet[Alert]) -> list[int]:
    return [alert.id for alert in chosen if alert.resolved_at is None]


@admin.register(Alert)
class AlertAdmin(RoleAdmin):
    intro = "An alert resolves itself when its cause ends. Acknowledging one stops its reminders."
    when_empty = "Nothing has gone wrong yet. The page Going live tests whether alerts would reach you."
    page_template = "admin/fleet/alert.html"
    by_pool = True
    list_display = [
        "what",
        badge_column("severity", "severity"),
        "details",
        time_column("opened_at", "opened"),
        "state",
    ]
    list_filter = [StateFilter, "severity", "kind"]
    search_fields = ["text", "hosts_words"]
    ordering = [ExpressionWrapper(Q(resolved_at__isnull=False), BooleanField()).asc(), "-id"]
    actions = [pages.bulk_action(name, name.capitalize(), _open_ids) for name in ("acknowledge", "snooze")]

    def page_context(self, request: HttpRequest, row: Alert) -> dict[str, Any]:
        earlier = adoption.earlier_workers() if row.kind == AlertKind.EARLIER_WORKERS else ()
        return {
            "instance": Instance.objects.filter(label=row.subject).first(),
            "delivers": bool(settings.ALERT_URLS),
            "to_adopt": [instance.instance_id for instance in earlier],
        }

    @admin.display(description="alert")
    def what(self, alert: Alert) -> str:
        return str(alert)

    @admin.display(description="details")
    def details(self, alert: Alert) -> str:
        return format_html('<div class="prose">{} {}</div>', alert.text, alert.hosts_words)

    @admin.display(description="state")
    def state(self, alert: Alert) -> str:
        if alert.resolved_at:
            return two_lines(badge("resolved"), when(alert.resolved_at))
        if alert.acknowledged_at:
            return two_lines(badge("acknowledged"), f"by {alert.acknowledged_by}")
        if alert.is_snoozed:
            return two_lines(badge("snoozed"), format_html("until {}", when(alert.snoozed_until)))
        return badge("open", "warn")
