"""What people do to the conversation, from the page, a command or the API."""

from django.conf import settings

from agent.models import Run
from agent.triggers import news
from agent.triggers.queueing import queue_run
from conversation import threads
from conversation.models import Message, Thread
from conversation.threads import ConversationError
from fleet import clock
from fleet.errors import FleetError
from fleet.ledger import planning
from fleet.text.redaction import redact


def send(text: str, author: str, *, key: str = "", preface: str = "") -> Message:
    """Appends the feedback, once for each `key`, and starts a run. Raises FleetError if it is empty or too long.

    A `preface` says what the text is about, in words that the author didn't type.
    """
    preface = redact(preface)
    try:
        message = threads.post_feedback(
            preface + redact(text), author, clock.now(), key=key, preface=preface, last_reply=news.last_reply_id()
        )
    except ConversationError as error:
        raise FleetError(str(error)) from error
    if message.is_unread:
        queue_run(Run.Trigger.FEEDBACK)
    return message


def why_unread() -> str:
    """What keeps the model from reading feedback, or "" if the next run will."""
    if not settings.LLM_MODEL:
        return (
            "No model is set, so your message stays unread. Set LLM_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY in .env "
            f"and restart, and the next run answers it. `{settings.PROGRAM} status` has the figures meanwhile."
        )
    return ""


def reset_conversation(by: str) -> Thread:
    """Returns the new thread. Notes, rules, machine records and open feedback outlive the old one."""
    thread = threads.reset(clock.now(), by, last_reply=news.last_reply_id())
    planning.end_hold()  # the model no longer knows its reason
    if threads.unread_feedback(thread).exists():
        queue_run(Run.Trigger.FEEDBACK)
    return thread
