from django import forms
from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.urls import URLPattern
from django.views.decorators.http import require_POST

from agent.models import WakeUp
from agent.triggers import occasions, wakeups
from fleet import roles
from fleet.admin import pages
from fleet.admin.base import RoleAdmin
from fleet.admin.columns import badge_column, time_column, two_lines
from fleet.errors import FleetError
from fleet.text import redaction


class WakeUpForm(forms.Form):
    when = forms.CharField(
        initial="daily 08:00",
        help_text=f"Like {occasions.EXAMPLES}. Times are in Policy's time zone. "
        f"The figures are {', '.join(occasions.FIGURES)}.",
    )
    about = forms.CharField(
        required=False, label="About (optional with the digest)", help_text="What the message should tell you."
    )
    digest = forms.BooleanField(required=False, initial=True, help_text="Adds yesterday's cost, jobs and lateness.")


@admin.register(WakeUp)
class WakeUpAdmin(RoleAdmin):
    intro = (
        "A wake-up sends a message to your alert channels at a time, on a schedule, or when a figure crosses a value."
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
    actions = ["cancel_chosen"]

    def routes(self) -> list[URLPattern]:
        return [self.route("<int:pk>/cancel/", cancel, "cancel", roles.OPERATE)]

    def add_page(self, request: HttpRequest) -> HttpResponse:
        form = WakeUpForm(pages.posted(request))
        try:
            if form.is_valid():
                given = form.cleaned_data
                new = wakeups.add(given["when"], given["about"], pages.name_of(request), with_digest=given["digest"])
                told = (f"{new} is set {new.when}.", wakeups.prospect(new), redaction.notice(given["about"]))
                messages.success(request, " ".join(filter(None, told)))
                return redirect("admin:agent_wakeup_changelist")
        except FleetError as error:
            form.add_error(None, str(error))
        consequence = "The message goes to your alert channels. If a model is set, it adds its own words."
        return pages.confirmation(request, title="Add a wake-up", consequence=consequence, form=form, button="Save")

    @admin.display(description="when")
    def what(self, wake_up: WakeUp) -> str:
        return two_lines(wake_up.when, wake_up.subject)

    @admin.action(description="Cancel", permissions=["operate"])
    def cancel_chosen(self, request: HttpRequest, chosen: QuerySet[WakeUp]) -> None:
        for wake_up in chosen:
            _cancel(request, wake_up.pk)


@require_POST
def cancel(request: HttpRequest, pk: int) -> HttpResponseBase:
    _cancel(request, pk)
    return pages.back(request)


def _cancel(request: HttpRequest, pk: int) -> None:
    with pages.refusals_shown(request):
        messages.success(request, f"{wakeups.cancel(pk, pages.name_of(request))} is cancelled.")
