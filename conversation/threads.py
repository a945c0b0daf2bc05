"""Every write to a thread. Each locks the thread's row, so that its messages commit in the order of their ids."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from conversation.models import Kind, Message, Speaker, Thread
from conversation.text import storable, storable_json

MAX_FEEDBACK_CHARACTERS = 4000
MAX_NAME_CHARACTERS = 150
MAX_KEY_CHARACTERS = 200
# How long a message that is sent again is taken for the same one, with a key and without.
KEY_LASTS = timedelta(days=1)
REPEAT_WITHIN = timedelta(minutes=10)
PERHAPS_ACTED_ON = (
    "The reset carried over feedback that the model had read but not answered. Some of it may already have been done."
)


class ConversationError(Exception):
    """A request that can't be met. Its text names the cause and is fit to show to a person."""


def active_thread(now: datetime) -> Thread:
    return Thread.objects.get_or_create(is_main=True, archived_at=None, defaults={"created_at": now})[0]


def start_child(
    title: str, now: datetime, *, run_id: int | None = None, refs: Mapping[str, Any] | None = None
) -> Thread:
    return Thread.objects.create(
        is_main=False,
        parent=active_thread(now),
        title=storable(title)[:200],
        run_id=run_id,
        refs=storable_json(dict(refs or {})),
        created_at=now,
    )


def is_archived(thread: Thread) -> bool:
    return Thread.objects.filter(pk=thread.pk, archived_at__isnull=False).exists()


@transaction.atomic
def append(thread: Thread, speaker: Speaker, kind: Kind, text: str, now: datetime, **fields: Any) -> Message:
    """`fields` are Message's. A run appends to the thread that it began in, even once that is archived."""
    _lock(thread)
    return _create(thread, speaker, kind, text, now, fields)


@transaction.atomic
def post_note(speaker: Speaker, text: str, now: datetime, **fields: Any) -> Message:
    """Adds to whichever thread is active. Safe from any process at any time."""
    return _create(_lock_active(now), speaker, Kind.NOTE, text, now, fields)


@transaction.atomic
def post_feedback(
    text: str, author: str, now: datetime, *, key: str = "", last_reply: int | None = None, preface: str = ""
) -> Message:
    """A sender whose response was lost sends again, and gets the message that is already stored.

    A `key` names one sending. Without it, the same words are a repeat only if `last_reply` has not answered them.
    `preface` is the start of the text, if that isn't in the author's own words.
    """
    text = storable(text.replace("\r\n", "\n").strip())
    key = storable(key)[:MAX_KEY_CHARACTERS]
    if not text:
        raise ConversationError("The feedback is empty.")
    if len(text) > MAX_FEEDBACK_CHARACTERS:
        raise ConversationError(
            f"Feedback may be {MAX_FEEDBACK_CHARACTERS:,} characters long at most, and this has {len(text):,}."
        )
    thread = _lock_active(now)
    earlier = _already_sent(thread, text, _name(author), now, key, last_reply)
    if earlier:
        return earlier
    refs = {"key": key, "preface": len(preface)}
    fields = {"author": author, "refs": {name: value for name, value in refs.items() if value}}
    return _create(thread, Speaker.OPERATOR, Kind.FEEDBACK, text, now, fields)


def unread_feedback(thread: Thread) -> QuerySet[Message]:
    return Message.objects.filter(thread=thread, kind=Kind.FEEDBACK, read_after=None).order_by("id")


def operators_words(since: datetime) -> str:
    """All that people have typed into the active thread since then."""
    active = Thread.objects.filter(is_main=True, archived_at=None)
    said = Message.objects.filter(thread__in=active, kind=Kind.FEEDBACK, created_at__gte=since)
    return "\n".join(message.text[message.refs.get("preface", 0) :] for message in said)


def read_since(thread: Thread, message_id: int) -> QuerySet[Message]:
    """The feedback that the model read once that message had been written."""
    return Message.objects.filter(thread=thread, kind=Kind.FEEDBACK, read_after__gte=message_id)


@transaction.atomic
def mark_read(thread: Thread, ids: Sequence[int], after: int, now: datetime, run_id: int | None) -> None:
    # A reset has carried this feedback over, and the run that answers it is still to come.
    if _lock(thread).archived_at is None:
        unread_feedback(thread).filter(pk__in=ids).update(read_at=now, read_after=after, read_in_run=run_id)


@transaction.atomic
def reset(now: datetime, author: str = "", *, last_reply: int | None = None) -> Thread:
    """Archives the active thread and returns a new one, with copies of the feedback that is unread or unanswered."""
    old = _lock_active(now)
    Thread.objects.filter(pk=old.pk).update(archived_at=now, archived_by=_name(author), anchor={})
    new = Thread.objects.create(created_at=now)
    unanswered = []
    if last_reply is not None:
        unanswered = list(read_since(old, last_reply).order_by("id"))
    if unanswered:
        _create(new, Speaker.SYSTEM, Kind.NOTE, PERHAPS_ACTED_ON, now, {})
    for feedback in [*unanswered, *unread_feedback(old)]:
        fields = {"author": feedback.author, "refs": {**feedback.refs, "carried_from": feedback.pk}}
        _create(new, Speaker.OPERATOR, Kind.FEEDBACK, feedback.text, feedback.created_at, fields)
    return new


def _already_sent(
    thread: Thread, text: str, author: str, now: datetime, key: str, last_reply: int | None
) -> Message | None:
    # A reset may have come between the two sendings.
    latest = list(Thread.objects.filter(is_main=True).order_by("-id").values_list("id", flat=True)[:2])
    theirs = Message.objects.filter(thread__in=latest, kind=Kind.FEEDBACK, author=author).order_by("-id")
    if key:
        return theirs.filter(created_at__gt=now - KEY_LASTS, text=text, refs__key=key).first()
    if last_reply is None:
        return None
    still_open = theirs.filter(Q(read_after=None) | Q(read_after__gte=last_reply), thread=thread)
    newest = still_open.filter(created_at__gt=now - REPEAT_WITHIN).first()
    if newest and newest.text == text:
        return newest
    return None


def _lock(thread: Thread) -> Thread:
    return Thread.objects.select_for_update(no_key=True).only("archived_at").get(pk=thread.pk)


def _lock_active(now: datetime) -> Thread:
    while True:
        thread = active_thread(now)
        # A reset may have held the lock while we waited for it.
        if _lock(thread).archived_at is None:
            return thread


def _name(author: str) -> str:
    return storable(author)[:MAX_NAME_CHARACTERS]


def _create(thread: Thread, speaker: Speaker, kind: Kind, text: str, now: datetime, fields: dict[str, Any]) -> Message:
    fields = storable_json(fields)
    fields |= {"author": _name(fields.get("author", "")), "tool_name": fields.get("tool_name", "")[:64]}
    return Message.objects.create(
        thread=thread, speaker=speaker, kind=kind, text=storable(text), created_at=now, **fields
    )
