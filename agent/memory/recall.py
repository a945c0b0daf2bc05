"""Searching the standing rules, every note and every past message, through summaries and resets."""

from collections.abc import Iterable
from typing import TypeVar

from django.db.models import Q

from agent.memory import knowledge, prompt
from agent.models import KnowledgeEntry
from conversation import search as messages
from conversation.models import Kind, Message
from fleet.errors import FleetError
from fleet.text import untrusted

CANDIDATES = 60
HITS = 4  # of each sort
RULE_HITS = 8
EXCERPT_CHARS = 280
FILLERS = frozenset({"a", "about", "an", "and", "for", "in", "is", "of", "on", "or", "the", "to", "was", "what"})

Row = TypeVar("Row", KnowledgeEntry, Message)


def search(query: str, *, before: int) -> list[str]:
    """Rules, notes and feedback that hold any of the words, best first; then other messages that hold them all."""
    words = [word for word in messages.WORD.findall(query) if word.lower() not in FILLERS][: messages.MAX_WORDS]
    if not words:
        raise FleetError("Give a word to search for.")
    phrase = " ".join(words)
    notes = KnowledgeEntry.objects.filter(Q(*(Q(text__icontains=word) for word in words), _connector=Q.OR))
    feedback = {
        message
        for wanted in {phrase, *words}
        for message in messages.search(wanted, before=before, kinds=[Kind.FEEDBACK], limit=CANDIDATES)
    }
    found = [*_best(feedback, words), *_others(phrase, before)]
    return [*_rules(words), *map(knowledge.line, _best(notes, words)), *(_line(message, phrase) for message in found)]


def _rules(words: list[str]) -> list[str]:
    """By whole words, or an id would match any date. Among equals come first those that the prompt lists last."""
    wanted = {word.lower() for word in words}
    hits = {
        rule: len(
            wanted.intersection(messages.WORD.findall(f"rule rules {rule.id} {rule.kind} {rule} {rule.reason}".lower()))
        )
        for rule in reversed(prompt.standing_rules())
    }
    best = max(hits.values(), default=0)
    return [prompt.rule_line(rule) for rule in hits if hits[rule] == best > 0][:RULE_HITS]


def _others(phrase: str, before: int) -> list[Message]:
    kinds = [kind for kind in Kind if kind is not Kind.FEEDBACK]
    # A diagnosis has a thread of its own so that its logs stay out of the main one, and they must not return here.
    found = messages.search(phrase, before=before, kinds=kinds, children=False, limit=CANDIDATES)
    return [message for message in found if message.tool_name != "recall"][:HITS]


def _best(rows: Iterable[Row], words: list[str]) -> list[Row]:
    return sorted(rows, key=lambda row: (-sum(word.lower() in row.text.lower() for word in words), -row.id))[:HITS]


def _line(message: Message, phrase: str) -> str:
    if message.tool_name:
        source = f"{message.tool_name} {message.kind}"
    else:
        source = message.speaker
    excerpt = untrusted.line(messages.excerpt(message.text, phrase, EXCERPT_CHARS), 2 * EXCERPT_CHARS)
    return f"{message.created_at:%Y-%m-%d %H:%M} {source}: {excerpt}"
