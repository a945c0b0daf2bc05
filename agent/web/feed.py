"""A stretch of a thread as the page shows it, read in the same few queries however long the history is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db.models import Count, Func, IntegerField, Min, OuterRef, QuerySet, Subquery, Value
from django.db.models.functions import Coalesce, Greatest

from agent.models import Run
from agent.triggers import news
from agent.web import markup
from agent.web.subjects import Card, Subjects
from conversation.models import Kind, Message, Speaker, Thread
from fleet.models import Approval

PAGE = 50
TABLE_TOOLS = ("query", "what_if")


@dataclass(frozen=True)
class Lull:
    """Runs in a row that wrote no message."""

    runs: int
    since: datetime


@dataclass(frozen=True)
class Entry:
    message: Message
    lull: Lull | None  # before it
    opens: Run | None  # the run whose first message it is
    links: list[str]
    approvals: list[Approval]
    cards: list[Card]
    answered: bool  # of feedback

    @property
    def text(self) -> str:
        """After its first line, a planner's note lists its actions as they then stood. The cards keep up with them."""
        if self.message.speaker == Speaker.PLANNER and self.message.refs.get("actions"):
            return self.message.text.partition("\n")[0]
        return self.message.text

    @property
    def waiting(self) -> list[Approval]:
        return [approval for approval in self.approvals if approval.waits]

    @property
    def joint_effect(self) -> str:
        """Said once under several cards, and not on each of them."""
        if len(self.waiting) < 2:
            return ""
        return next((approval.joint_effect for approval in self.waiting if approval.joint_effect), "")

    @property
    def html(self) -> str:
        """Only the model writes Markdown. What a person typed is shown as typed."""
        if self.message.speaker == Speaker.MODEL:
            return markup.markdown(self.message.text)
        return ""

    @property
    def arguments(self) -> list[tuple[str, str]]:
        return markup.arguments(self.message.text)

    @property
    def result(self) -> Message | None:
        return getattr(self.message, "result", None)

    @property
    def result_html(self) -> str:
        if self.result:
            return markup.tool_result(self.result.text or "No output.")
        return "No result has been recorded."

    @property
    def asks_for_table(self) -> bool:
        """Then the table stands under the call, which need only show the question."""
        result = self.result
        return self.message.tool_name in TABLE_TOOLS and bool(result and not result.failed and "|" in result.text)

    @property
    def answer_html(self) -> str:
        """The table of a query or a simulation, which is worth reading without opening the call."""
        message = self.message
        shown = message.kind == Kind.TOOL_RESULT and message.tool_name in TABLE_TOOLS and not message.failed
        if shown:
            return markup.answer(message.text)
        return ""

    @property
    def gist(self) -> str:
        """Of an observation. One without a gist begins with the mode, which the page's header shows anyway."""
        return str(self.message.refs.get("gist") or self.message.text.split("\n", 1)[-1])


@dataclass(frozen=True)
class Stretch:
    ids: list[int]
    has_older: bool = False
    has_newer: bool = False


def before(thread: Thread, message_id: int | None = None, count: int = PAGE) -> Stretch:
    """With no message, the newest."""
    if message_id is None:
        earlier = _ids(thread)
    else:
        earlier = _ids(thread).filter(pk__lt=message_id)
    ids = list(earlier.order_by("-id")[: count + 1])
    return Stretch(sorted(ids[:count]), has_older=len(ids) > count)


def after(thread: Thread, message_id: int, count: int = PAGE) -> Stretch:
    ids = list(_ids(thread).filter(pk__gt=message_id).order_by("id")[: count + 1])
    return Stretch(ids[:count], has_newer=len(ids) > count)


def around(message: Message) -> Stretch:
    older = before(message.thread, message.pk, PAGE // 2)
    newer = after(message.thread, message.pk, PAGE // 2)
    return Stretch([*older.ids, message.pk, *newer.ids], older.has_older, newer.has_newer)


def entries(thread: Thread, ids: Collection[int]) -> list[Entry]:
    # The thread is checked here and not in SQL, where its index could be chosen over the ids.
    found = _with_lulls(thread, Message.objects.filter(pk__in=ids).select_related("result").order_by("id"))
    messages = [message for message in found if message.thread_id == thread.pk]
    subjects = Subjects(messages)
    opened = _runs_opened(thread, messages)
    if any(message.read_after for message in messages):
        last_reply = _last_reply(thread)
    else:
        last_reply = 0
    return [
        Entry(
            message=message,
            lull=Lull(message.silent_runs, message.silent_since) if thread.is_main and message.silent_runs else None,
            opens=opened.get(message.pk),
            links=subjects.links(message),
            approvals=subjects.approvals(message),
            cards=subjects.cards(message),
            answered=message.read_after is not None and message.read_after < last_reply,
        )
        for message in messages
    ]


def of_run(run: Run) -> list[Entry]:
    """Its messages and the feedback that it read. A reset may have spread them over two threads."""
    rows = list(Message.objects.filter(run_id=run.pk).values_list("id", "thread_id"))
    if not rows:
        return []
    ids = [pk for pk, _ in rows]
    threads = Thread.objects.filter(pk__in={pk for _, pk in rows}).order_by("id")
    read = Message.objects.filter(thread__in=threads, kind=Kind.FEEDBACK, read_after__range=(min(ids), max(ids)))
    ids += read.filter(read_in_run=run.pk).values_list("id", flat=True)
    return [entry for thread in threads for entry in entries(thread, ids)]


def last_lull(thread: Thread, newest: Message | None) -> Lull | None:
    """The silent runs since the thread's newest message."""
    if not thread.is_main:
        return None
    if newest:
        since = max(newest.created_at, thread.created_at)
    else:
        since = thread.created_at
    runs = _silent_runs().filter(started_at__gte=since)
    if thread.archived_at:
        runs = runs.filter(started_at__lt=thread.archived_at)
    count = runs.aggregate(count=Count("id"))["count"]
    if count:
        return Lull(count, since)
    return None


def _ids(thread: Thread) -> QuerySet[Message, int]:
    return thread.messages.values_list("id", flat=True)


def _last_reply(thread: Thread) -> int:
    """A reset carries over what is unanswered, so no reply in a later thread answers this one's messages."""
    if not thread.archived_at:
        return news.last_reply_id()
    return news.last_reply_id(through=_ids(thread).order_by("-id").first() or 0)


def _silent_runs() -> QuerySet[Run]:
    # Said in the negative, so that the database goes by the time's index and not by the ending's.
    return Run.objects.exclude(ending__in=set(Run.Ending) - set(Run.SILENT)).order_by()


def _with_lulls(thread: Thread, messages: QuerySet[Message]) -> QuerySet[Any]:
    previous = Message.objects.filter(thread=thread, pk__lt=OuterRef("pk")).order_by("-id").values("created_at")[:1]
    # Feedback that a reset has carried over is older than its thread.
    start = Value(thread.created_at)
    since = Greatest(Coalesce(Subquery(previous), start), start)
    between = _silent_runs().filter(started_at__gte=OuterRef("silent_since"), started_at__lt=OuterRef("created_at"))
    count = between.values(count=Func("id", function="COUNT", output_field=IntegerField()))
    return messages.annotate(silent_since=since).annotate(silent_runs=Subquery(count))


def _runs_opened(thread: Thread, messages: Sequence[Message]) -> dict[int, Run]:
    """By the id of the first message that each has in this thread."""
    runs = Run.objects.in_bulk({message.run_id for message in messages if message.run_id and thread.is_main})
    firsts = Message.objects.filter(run_id__in=runs).values_list("run_id", "thread_id").annotate(Min("id"))
    return {first: runs[run_id] for run_id, thread_id, first in firsts if run_id and thread_id == thread.pk}
