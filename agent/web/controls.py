"""The conversation's composer, and a wake-up's button. Each answers with a refusal, or the event "accepted"."""

from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.utils.html import escape
from django.views.decorators.http import require_POST
from django_htmx.http import trigger_client_event

from agent.operations import CancelWakeUp
from agent.triggers import feedback
from fleet.admin import pages
from fleet.errors import FleetError
from fleet.operations import perform, read
from fleet.text import redaction


@require_POST
def send_feedback(request: HttpRequest) -> HttpResponseBase:
    text = request.POST.get("text", "")
    try:
        message = feedback.send(text, pages.name_of(request), key=request.POST.get("key", ""))
    except FleetError as error:
        return HttpResponse(escape(error))
    return _accepted(thread=message.thread_id, notice=redaction.notice(text))


@require_POST
def cancel_wake_up(request: HttpRequest, pk: int) -> HttpResponseBase:
    try:
        perform(read(CancelWakeUp.name, {"wake_up_id": pk}), pages.actor_of(request))
    except FleetError as error:
        return HttpResponse(escape(error))
    return _accepted()


def _accepted(**details: object) -> HttpResponseBase:
    return trigger_client_event(HttpResponse(status=204), "accepted", details)
