"""Writing: feedback, the cards' buttons and the reset."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect
from django.utils.html import escape
from django.views.decorators.http import require_POST
from django_htmx.http import trigger_client_event

from agent.memory import knowledge
from agent.models import NoteChange
from agent.triggers import feedback, wakeups
from agent.web import decisions
from fleet import roles
from fleet.admin import pages
from fleet.controls import rules
from fleet.errors import FleetError
from fleet.ledger import proposals
from fleet.text import redaction


def _control(act: Callable[..., dict[str, Any] | None]) -> Callable[..., HttpResponseBase]:
    """Answers with a refusal for the page to show, or with the event "accepted" and whatever `act` returns."""

    @require_POST
    @wraps(act)
    def view(request: HttpRequest, **named: int) -> HttpResponseBase:
        try:
            details = act(request, **named)
        except FleetError as error:
            return HttpResponse(escape(error))
        return trigger_client_event(HttpResponse(status=204), "accepted", details)

    return view


@_control
def send_feedback(request: HttpRequest) -> dict[str, Any]:
    text, key = request.POST.get("text", ""), request.POST.get("key", "")
    return {"thread": feedback.send(text, pages.name_of(request), key=key).thread_id, "notice": redaction.notice(text)}


@_control
def approve_action(request: HttpRequest, pk: int) -> None:
    proposals.approve(pk, pages.name_of(request))


@_control
def reject_action(request: HttpRequest, pk: int) -> dict[str, Any]:
    reason = request.POST.get("reason", "")
    proposals.reject(pk, pages.name_of(request), reason)
    return {"notice": redaction.notice(reason)}


@_control
def confirm_rule(request: HttpRequest, pk: int) -> None:
    rules.confirm(pk, pages.name_of(request), ending="ending" in request.POST)


@_control
def reject_rule(request: HttpRequest, pk: int) -> None:
    rules.reject(pk, pages.name_of(request), ending="ending" in request.POST)


@_control
def decide(request: HttpRequest) -> None:
    keys, is_admin = request.POST.getlist("item"), request.user.has_perm(roles.ADMINISTER)
    decisions.decide(keys, pages.name_of(request), accept="accept" in request.POST, may_change_policy=is_admin)


@_control
def decide_note(request: HttpRequest, pk: int) -> None:
    decide_note_change(request, pk)


@_control
def cancel_wake_up(request: HttpRequest, pk: int) -> None:
    wakeups.cancel(pk, pages.name_of(request))


def decide_note_change(request: HttpRequest, note_id: int) -> NoteChange:
    shown = request.POST.get("change", "")
    change_id = int(shown) if shown.isdecimal() and len(shown) < 19 else None
    return knowledge.decide(note_id, pages.name_of(request), accept="accept" in request.POST, change_id=change_id)


def reset(request: HttpRequest) -> HttpResponseBase:
    if request.method != "POST":
        consequence = (
            "The model starts afresh, without this thread's messages and summaries. The thread is archived, and can "
            "still be read and searched. Rules, notes, machine records, waiting proposals and unanswered feedback are "
            "kept, and the fleet goes on as it is."
        )
        return pages.confirmation(
            request, title="Reset the conversation", consequence=consequence, button="Archive and reset", danger=True
        )
    feedback.reset_conversation(pages.name_of(request))
    messages.success(request, "A new conversation has begun. The old one is under Threads.")
    return redirect("conversation:thread")
