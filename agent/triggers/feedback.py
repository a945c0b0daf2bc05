"""What people do to the conversation, from the page, a command or the API."""

from django.conf import settings

from agent.models import Run
from agent.triggers import news
from agent.triggers.queueing import queue_run
from conversation import threads
from conversation.errors import ConversationError
from conversation.models import Message, Thread
from fleet import clock
from fleet.core.values.policy import Mode
from fleet.errors import FleetError
from fleet.models import Policy
from fleet.text.redaction import redact


def send(text: str, author: str, *, key: str = "") -> Message:
    """Appends the feedback, once for each `key`, and starts a run. Raises FleetError if it is empty or too long."""
    try:
        message = threads.post_feedback(redact(text), author, clock.now(), key=key, last_reply=news.last_reply_id())
    except ConversationError as error:
        raise FleetError(str(error)) from error
    if message.is_unread:
        queue_run(Run.Trigger.FEEDBACK)
    return message


def why_unread() -> str:
    """What keeps the model from reading feedback, or "" if the next run will."""
    if not settings.LLM_MODEL:
        return "No model is set (LLM_MODEL), so your message stays unread until you set one."
    if Policy.current().mode == Mode.PAUSED:
        return "The fleet is paused, so your message stays unread until the pause ends."
    return ""


def reset_conversation(by: str) -> Thread:
    """Returns the new thread. Notes, rules, machine records and open feedback outlive the old one."""
    thread = threads.reset(clock.now(), by, last_reply=news.last_reply_id())
    if threads.unread_feedback(thread).exists():
        queue_run(Run.Trigger.FEEDBACK)
    return thread
