"""The one page of whatever waits for a click, and the one view behind every card's buttons."""

from typing import Any

from django.contrib import admin, messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.urls import URLPattern
from django.utils.html import escape
from django.views.decorators.http import require_POST
from django_htmx.http import trigger_client_event

from fleet import roles
from fleet.admin import pages
from fleet.admin.base import ID, RoleAdmin
from fleet.errors import FleetError
from fleet.models import Approval
from fleet.operations import Outcome, decisions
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
            return HttpResponse(escape(error))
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
