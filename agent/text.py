"""Keeping what the model reads short, and outside text apart from our own."""

import json
from collections.abc import Iterable, Sequence

from conversation.tokens import estimate
from fleet import untrusted

MORE_TOKENS = 15


def fitted(lines: Sequence[str], tokens: int, *, more: str = "And {} more.") -> list[str]:
    """The first lines that fit, and then how many didn't."""
    room = tokens - MORE_TOKENS
    for count, line in enumerate(lines):
        room -= estimate(line) + 1
        if room < 0:
            return [*lines[:count], more.format(len(lines) - count)]
    return list(lines)


def row(cells: Iterable[object]) -> str:
    """Bare rows cost a tenth of the tokens of vast.ai's JSON."""
    return "|".join(str(cell).replace("|", "/") for cell in cells)


def quoted(text: str, characters: int) -> str:
    """Text that a host could have written, on one line and in quotes that it can't close."""
    return json.dumps(untrusted.line(text, characters), ensure_ascii=False)
