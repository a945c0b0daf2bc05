"""Counts tokens without a tokenizer, erring high: digits and punctuation cost a token each in many vocabularies."""

import json
import math
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

MARGIN = 1.1
PER_MESSAGE = 8
PER_CALL = 30
TOOL_INSTRUCTIONS = 250  # what a chat template adds to explain tool calls
SCHEMA_BYTES_PER_TOKEN = 3.2
LEFT_OUT = "[{} more lines left out]"
LEAST_CLIPPED_TOKENS = 50  # less of a sentence than this says nothing

PIECE = re.compile(r"( ?[A-Za-z]+)| +")
WORD = re.compile(r"[A-Z]?[a-z]{1,20}")
CONSONANT_RUN = re.compile(r"[^aeiouy]{5}|^[^aeiouy]{3,}$", re.IGNORECASE)
ENGLISH = re.compile(r"\b(?:the|and|of|with|that|this|it|its|from|you|not|when|are|has|per)\b", re.IGNORECASE)
# Letters to a token. Other languages break into smaller pieces, and hashes or base64 are in nobody's vocabulary.
ENGLISH_LETTERS = 4
OTHER_LETTERS = 2.0
RANDOM_LETTERS = 1.3
SPACES_PER_TOKEN = 8


@lru_cache(maxsize=2048)
def estimate(text: str) -> int:
    return math.ceil((sum(map(_line, text.split("\n"))) + text.count("\n")) * MARGIN)


def _line(line: str) -> int:
    """A token for each byte, except in runs of letters or of spaces."""
    count = len(line.encode(errors="replace"))
    is_english = bool(ENGLISH.search(line))
    for piece in PIECE.finditer(line):
        count -= len(piece[0])
        if piece[1]:
            count += _letters(piece[0], is_english)
        else:
            count += math.ceil(len(piece[0]) / SPACES_PER_TOKEN)
    return count


@lru_cache(maxsize=8192)
def _letters(piece: str, is_english: bool) -> int:
    letters = piece.lstrip()
    if not WORD.fullmatch(letters) or CONSONANT_RUN.search(letters):
        return math.ceil(len(letters) / RANDOM_LETTERS)
    if is_english:
        return math.ceil(len(letters) / ENGLISH_LETTERS)
    return max(1, round(len(letters) / OTHER_LETTERS))


def of_message(message: dict[str, Any]) -> int:
    total = PER_MESSAGE
    for field, value in message.items():
        if field == "tool_calls":
            total += sum(map(_of_call, value))
        elif field != "role":
            total += estimate(value if isinstance(value, str) else json.dumps(value))
    return total


def _of_call(call: dict[str, Any]) -> int:
    if "extra_content" in call:
        signature = estimate(json.dumps(call["extra_content"]))
    else:
        signature = 0
    return PER_CALL + estimate(call["function"]["name"]) + estimate(call["function"]["arguments"]) + signature


def of_tools(tools: Sequence[dict[str, Any]]) -> int:
    """Schemas are our own English and JSON, which `estimate` would count twice over."""
    if tools:
        return TOOL_INSTRUCTIONS + math.ceil(len(json.dumps(tools)) / SCHEMA_BYTES_PER_TOKEN)
    return 0


@lru_cache(maxsize=2048)
def clipped(text: str, limit: int) -> str:
    """At most `limit` estimated tokens: the start, a mark of what is missing, and the end."""
    if len(text) <= limit * 8 and estimate(text) <= limit:
        return text
    keep = min(len(text), limit * 4)
    while keep:
        tail = keep // 4
        short = f"{text[: keep - tail]} [{len(text) - keep} characters cut] {text[len(text) - tail :]}"
        cost = estimate.__wrapped__(short)
        if cost <= limit:
            return short
        keep = min(keep - 1, int(keep * limit / cost * 0.97))
    return "[cut]"


@lru_cache(maxsize=2048)
def shortened(text: str, limit: int) -> str:
    """Like `clipped`, but by whole lines from the top: part of a table's row would read as other figures."""
    if "\n" not in text or clipped(text, limit) == text:
        return clipped(text, limit)
    lines = text.split("\n")
    kept = list[str]()
    room = limit - estimate(LEFT_OUT.format(len(text))) - 2
    for line in lines:
        if "|" not in line and room >= LEAST_CLIPPED_TOKENS:
            line = clipped(line, room - 2)
        if len(line) > room * 8:  # too long to be worth counting
            break
        room -= estimate(line) + 2
        if room < 0:
            break
        kept.append(line)
    if sum("|" in line for line in kept) == 1 and "|" in kept[-1]:
        kept.pop()  # a table's header, with no row under it
    left = len(lines) - len(kept)
    if left:
        kept.append(LEFT_OUT.format(left))
    return "\n".join(kept)
