"""Searching every note and every past message, through summaries and resets."""

import operator
import re
from collections.abc import Callable, Iterable
from functools import reduce
from typing import TypeVar

from django.db.models import Q

from agent import knowledge
from agent.models import KnowledgeEntry
from conversation.models import Kind, Message, Thread
from fleet import untrusted
from fleet.errors import FleetError

MAX_WORDS = 8
CANDIDATES = 200
HITS = 4  # of each sort
EXCERPT_CHARS = 300
WORD = re.compile(r"\w+(?:[.:-]\w+)*")
FILLERS = frozenset({"a", "about", "an", "and", "for", "in", "is", "of", "on", "or", "the", "to", "was", "what"})

Row = TypeVar("Row", KnowledgeEntry, Message)


def search(query: str, *, before: int) -> list[str]:
    """Notes and operators' words that hold any of the words, best first; then other messages that hold them all."""
    words = [word for word in WORD.findall(query) if word.lower() not in FILLERS][:MAX_WORDS]
    if not words:
        raise FleetError("Give a word to search for.")
    # A diagnosis has a thread of its own so that its logs stay out of this one.
    messages = Message.objects.filter(thread__in=Thread.objects.filter(is_main=True), id__lt=before).order_by("-id")
    notes = _best(KnowledgeEntry.objects.filter(_holding(words, operator.or_))[:CANDIDATES], words)
    feedback = _best(messages.filter(_holding(words, operator.or_), kind=Kind.FEEDBACK)[:CANDIDATES], words)
    others = messages.filter(_holding(words, operator.and_)).exclude(kind=Kind.FEEDBACK).exclude(tool_name="recall")
    return [*map(knowledge.line, notes), *(_line(message, words) for message in (*feedback, *others[:HITS]))]


def _holding(words: list[str], join: Callable[[Q, Q], Q]) -> Q:
    return reduce(join, (Q(text__icontains=word) for word in words))


def _best(rows: Iterable[Row], words: list[str]) -> list[Row]:
    return sorted(rows, key=lambda row: -sum(word.lower() in row.text.lower() for word in words))[:HITS]


def _line(message: Message, words: list[str]) -> str:
    hit = re.search("|".join(map(re.escape, words)), message.text, re.IGNORECASE)
    start = max(hit.start() - EXCERPT_CHARS // 3, 0) if hit and len(message.text) > EXCERPT_CHARS else 0
    excerpt = untrusted.line(message.text[start:], EXCERPT_CHARS)
    source = f"{message.tool_name} {message.kind}" if message.tool_name else message.speaker
    return f"{message.created_at:%Y-%m-%d %H:%M} {source}: {'…' if start else ''}{excerpt}"
