"""A whole thread as a download, produced piece by piece so that its length doesn't matter."""

import json
from collections.abc import Iterator
from datetime import UTC

from django.core.serializers.json import DjangoJSONEncoder

from conversation.models import Kind, Message, Thread

BATCH = 500
FIELDS = (
    *("id", "created_at", "speaker", "kind", "author", "text", "reasoning", "tool_name", "call_id", "failed"),
    *("run_id", "refs", "replaces_from", "replaces_through", "read_at"),
)


def json_lines(thread: Thread) -> Iterator[str]:
    for message in _messages(thread):
        row = {name: getattr(message, name) for name in FIELDS}
        yield json.dumps(row, cls=DjangoJSONEncoder, ensure_ascii=False) + "\n"


def markdown(thread: Thread) -> Iterator[str]:
    yield f"# Conversation {thread.pk}\n"
    for message in _messages(thread):
        yield f"\n## {_title(message)}\n"
        if message.reasoning:
            yield f"\nReasoning:\n\n{_literal(message.reasoning)}\n\nMessage:\n"
        yield f"\n{_literal(message.text)}\n"


def _title(message: Message) -> str:
    title = f"{message.pk}. {message.created_at.astimezone(UTC):%Y-%m-%d %H:%M} UTC, {message.speaker}"
    title += f", {message.get_kind_display().lower()}"
    if message.kind == Kind.SUMMARY:
        title += f" of messages up to {message.replaces_through}"
    names = " ".join(f"{message.author} {message.tool_name}".replace("`", "").split())
    if names:
        return f"{title}: `{names}`"
    return title


def _literal(text: str) -> str:
    """Indented as code, so that no viewer loads an image or follows markup that a host or a model wrote."""
    return "\n".join(f"    {line}" for line in text.splitlines())


def _messages(thread: Thread) -> Iterator[Message]:
    # In batches rather than through one cursor, which would hold a read open for as long as the download takes.
    last = 0
    while batch := list(thread.messages.filter(pk__gt=last).order_by("id")[:BATCH]):
        yield from batch
        last = batch[-1].pk
