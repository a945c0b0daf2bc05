"""Keeping what the model reads short, and outside text apart from our own."""

import json
from collections.abc import Iterable, Sequence

from conversation.tokens import clipped, estimate
from fleet import untrusted

MORE_TOKENS = 15


def fitted(lines: Sequence[str], tokens: int, *, more: str = "And {} more.") -> list[str]:
    """The first lines that fit, and then how many didn't. No one line takes more than half of the room."""
    room, kept = tokens - MORE_TOKENS, list[str]()
    for line in lines:
        line = clipped(line, tokens // 2)
        room -= estimate(line) + 1
        if room < 0:
            return [*kept, more.format(len(lines) - len(kept))]
        kept.append(line)
    return kept


def row(cells: Iterable[object]) -> str:
    """Bare rows cost a tenth of the tokens of vast.ai's JSON."""
    return "|".join(str(cell).replace("|", "/") for cell in cells)


def quoted(text: str, characters: int) -> str:
    """Text that a host could have written, on one line and in quotes that it can't close."""
    return json.dumps(untrusted.line(text, characters), ensure_ascii=False)
