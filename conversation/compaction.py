"""Writes the summary that stands in for older messages. Nothing is deleted."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from conversation import threads
from conversation.models import Kind, Message, Speaker, Thread
from conversation.text import defused
from conversation.tokens import clipped, estimate, shortened
from conversation.view import SHORT_TOKENS, View
from conversation.wire import heading, words_of

# Given a transcript and the most tokens that the summary may take. Returns "" if it can't write one.
Summariser = Callable[[str, int], str]

SUMMARISER_PROMPT_TOKENS = 600
DIGEST_HEADING = "Digest written without a model. Older messages can be searched."
DIGEST_LINE_TOKENS = 90
OPERATOR_LINE = "- Operator"


def compact(
    thread: Thread,
    shown: Sequence[Message],
    view: View,
    through: int,
    summarise: Summariser,
    now: datetime,
    run_id: int | None,
) -> Message:
    """Folds the view's summary, and its messages up to `through`, into a new summary."""
    previous = next((_attributed(message) for message in shown if message.kind == Kind.SUMMARY), "")
    replaced = [each for each in shown if each.kind != Kind.SUMMARY and view.cut < view.place(each) <= through]
    room = view.allowance - view.summary_tokens - SUMMARISER_PROMPT_TOKENS
    text = summarise(transcript(previous, replaced, room), view.summary_tokens).strip()
    first = thread.messages.filter(pk__gt=view.cut).order_by("id").values_list("id", flat=True).first()
    return threads.append(
        thread,
        Speaker.MODEL if text else Speaker.SYSTEM,
        Kind.SUMMARY,
        text or digest(previous, replaced, view.summary_tokens),
        now,
        author=view.model if text else "",
        run_id=run_id,
        replaces_from=first,
        replaces_through=through,
    )


def transcript(previous: str, messages: Sequence[Message], limit: int) -> str:
    """Plain text, which every provider takes without tools. If it must be cut, the operators' words go last."""
    if previous:
        opening = f"Summary so far:\n{clipped(defused(previous), limit // 3)}\n\n"
    else:
        opening = ""
    entries = [(_entry(message, limit // 3), _is_operators(message)) for message in messages if message.text.strip()]
    return opening + "\n".join(_newest(entries, limit - estimate(opening)))


def digest(previous: str, messages: Sequence[Message], limit: int) -> str:
    """What operators said and what was done, a line each, after what is left of the previous summary."""
    if previous.startswith(DIGEST_HEADING):
        lines = previous.splitlines()[1:]
    elif previous:
        lines = [f"- Earlier: {_one_line(previous, limit // 3)}"]
    else:
        lines = []
    lines += filter(None, map(_digest_line, messages))
    entries = [(line, line.startswith((OPERATOR_LINE, "- Earlier"))) for line in lines]
    return "\n".join([DIGEST_HEADING, *_newest(entries, limit - estimate(DIGEST_HEADING))])


def _attributed(summary: Message) -> str:
    """So that a summary which imitates a digest doesn't have its lines kept as an operator's."""
    if summary.speaker == Speaker.MODEL:
        return f"(In the model's words) {words_of(summary)}"
    return summary.text


def _is_operators(message: Message) -> bool:
    return message.speaker == Speaker.OPERATOR


def _entry(message: Message, limit: int) -> str:
    if message.kind in (Kind.TOOL_CALL, Kind.TOOL_RESULT):
        return f"[{message.kind}] {_one_line(f'{message.tool_name} {message.text}', SHORT_TOKENS, rows=True)}"
    text = words_of(message, is_past=True)
    if not _is_operators(message):
        limit = 3 * SHORT_TOKENS
    return f"{heading(message)} {_one_line(text, limit)}"


def _digest_line(message: Message) -> str:
    if not words_of(message).strip() or message.kind in (Kind.OBSERVATION, Kind.TOOL_CALL):
        return ""
    when = f"{message.created_at.astimezone(UTC):%m-%d %H:%M}"
    if _is_operators(message):
        return f"{OPERATOR_LINE}, {when}: {_one_line(message.text, 2 * DIGEST_LINE_TOKENS)}"
    if message.kind == Kind.TOOL_RESULT and (not message.refs or message.refs.get("for_model")):
        return ""  # a reading, stale by now, or a call that wasn't run
    if message.tool_name:
        who = f"Result of {_one_line(message.tool_name, 20)}"
    else:
        who = message.speaker.capitalize()
    return f"- {who}, {when}: {_one_line(words_of(message), DIGEST_LINE_TOKENS, rows=bool(message.tool_name))}"


def _one_line(text: str, limit: int, *, rows: bool = False) -> str:
    if rows:
        text = shortened(text, limit)
    return clipped(defused(" ".join(text.split())), limit)


def _newest(entries: Sequence[tuple[str, bool]], limit: int) -> list[str]:
    """The lines that fit, in their order. Those marked important are chosen first, and then the newest."""
    chosen = []
    for index in sorted(range(len(entries)), key=lambda index: (entries[index][1], index), reverse=True):
        cost = estimate(entries[index][0]) + 2
        if cost <= limit:
            chosen.append(index)
            limit -= cost
    return [entries[index][0] for index in sorted(chosen)]
