"""Finds past messages in every thread, in a time that hardly grows with their number.

The newest messages are searched for any part of a word. All of them are searched by whole words, in any
inflection, through the database's own full-text index, which the migration `0004_search_tool_names` makes.
A tool's name counts as part of its call and of its result.
"""

import re
from collections.abc import Collection

from django.db import connection
from django.db.models import Q

from conversation.models import Kind, Message, Thread

RECENT_MESSAGES = 2000
MAX_WORDS = 8
MAX_QUERY_CHARACTERS = 200
WORD = re.compile(r"[^\W_]+")

SQLITE = """
    SELECT m.id FROM conversation_search CROSS JOIN conversation_message m ON m.id = conversation_search.rowid
    WHERE conversation_search MATCH %s AND conversation_search.rowid BETWEEN %s AND %s AND {conditions}
    ORDER BY conversation_search.rowid DESC LIMIT %s
"""
# Materialised, or the planner may walk the table newest first and parse every message on the way.
POSTGRESQL = """
    WITH found AS MATERIALIZED (
        SELECT m.id FROM conversation_message m
        WHERE conversation_words(m.tool_name || ' ' || m.text) @@ plainto_tsquery('english', %s)
        AND m.id BETWEEN %s AND %s AND {conditions}
    )
    SELECT id FROM found ORDER BY id DESC LIMIT %s
"""


def search(
    query: str,
    *,
    thread: Thread | None = None,
    before: int | None = None,
    kinds: Collection[Kind] = tuple(Kind),
    children: bool = True,
    limit: int = 20,
) -> list[Message]:
    """Messages that hold every word, newest first. For the next page, pass the last one's id as `before`."""
    words = _words(query)
    if thread:
        messages = Message.objects.filter(thread=thread)
    else:
        messages = Message.objects.all()
    ids = messages.order_by("-id").values_list("id", flat=True)
    if before is not None:
        ids = ids.filter(pk__lt=before)
    newest = ids.first()
    if not words or not kinds or newest is None:
        return []
    # No filter on thread or kind here: the database would choose their index over the range of ids.
    holds_words = Q(*(Q(text__icontains=word) | Q(tool_name__icontains=word) for word in words))
    recent = Message.objects.filter(holds_words, pk__range=(newest - RECENT_MESSAGES, newest))
    found = {
        pk
        for pk, kind, thread_id, is_main in recent.values_list("id", "kind", "thread_id", "thread__is_main")
        if kind in kinds and (not thread or thread_id == thread.pk) and (children or is_main)
    }
    if len(found) >= limit:
        oldest = sorted(found)[-limit]
    else:
        oldest = ids.last() or 0
    found.update(_indexed(words, (oldest, newest), thread, kinds, children, limit))
    return list(Message.objects.filter(pk__in=sorted(found)[-limit:]).order_by("-id"))


def excerpt(text: str, query: str, characters: int = 240) -> str:
    """One line of the text, from a little before the first word that matches."""
    line = " ".join(text.split())
    starts = (re.search(re.escape(word[: max(4, len(word) - 3)]), line, re.IGNORECASE) for word in _words(query))
    first = min((match.start() for match in starts if match), default=0)
    start = max(0, min(first - characters // 4, len(line) - characters))
    end = start + characters
    part = line[start:end]
    if start:
        part = f"…{part}"
    if end < len(line):
        part += "…"
    return part


def _words(query: str) -> list[str]:
    return WORD.findall(query[:MAX_QUERY_CHARACTERS])[:MAX_WORDS]


def _indexed(
    words: list[str], ids: tuple[int, int], thread: Thread | None, kinds: Collection[Kind], children: bool, limit: int
) -> list[int]:
    conditions = f"m.kind IN ({', '.join(['%s'] * len(kinds))})" + (" AND m.thread_id = %s" if thread else "")
    if not children:
        conditions += " AND EXISTS (SELECT 1 FROM conversation_thread t WHERE t.id = m.thread_id AND t.is_main)"
    values: list[str | int] = [*map(str, kinds), *([thread.pk] if thread else [])]
    if connection.vendor == "sqlite":
        sql = SQLITE
        terms = " ".join(f'"{word}"' for word in words)
    else:
        sql = POSTGRESQL
        terms = " ".join(words)
    with connection.cursor() as cursor:
        cursor.execute(sql.format(conditions=conditions), [terms, *ids, *values, limit])
        return [row[0] for row in cursor.fetchall()]
