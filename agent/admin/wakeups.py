from django.contrib import admin
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from agent.models import WakeUp
from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import badge_column, time_column, two_lines
from fleet.links import operation_url


def _active_ids(chosen: QuerySet[WakeUp]) -> list[int]:
    return [wake_up.id for wake_up in chosen if wake_up.is_active]


@admin.register(WakeUp)
class WakeUpAdmin(RoleAdmin):
    intro = (
        "A wake-up sends a message, here and to ALERT_URLS, at a time, on a schedule, or when figures meet your "
        "conditions. It can also do an operation then."
    )
    when_empty = (
        "Add one for a daily digest, which needs no model, or ask the agent to tell you when something happens."
    )
    editor = roles.OPERATE
    page_template = "admin/agent/wake_up.html"
    list_display = [
        "__str__",
        "what",
        badge_column("status", "status"),
        time_column("next_at", "next"),
        time_column("woke_at", "last woke"),
    ]
    list_filter = ["status"]
    actions = [pages.bulk_action("cancel_wake_up", "Cancel", _active_ids)]

    def add_page(self, request: HttpRequest) -> HttpResponse:
        return redirect(operation_url("add_wake_up"))

    @admin.display(description="when")
    def what(self, wake_up: WakeUp) -> str:
        if wake_up.then and (wake_up.about or wake_up.digest):
            return two_lines(wake_up.when, f"Do {wake_up.then}. {wake_up.subject}")
        return two_lines(wake_up.when, wake_up.subject)
