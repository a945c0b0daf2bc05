"""Keeping what the model reads short, and outside text apart from our own."""

import json
from collections.abc import Iterable, Sequence

from conversation.tokens import clipped, estimate
from fleet.text import untrusted

MORE_TOKENS = 15
FIRST_IDEOGRAPH = 0x2E80


def fitted(lines: Sequence[str], tokens: int, *, more: str = "And {} more.", total: int = 0) -> list[str]:
    """The first lines that fit, and then how many didn't, of `total` if these aren't all."""
    kept = fitting(lines, tokens)
    left = max(total, len(lines)) - len(kept)
    if left:
        return [*kept, more.format(left)]
    return kept


def fitting(lines: Iterable[str], tokens: int) -> list[str]:
    """No one line takes more than half of the room."""
    room = tokens - MORE_TOKENS
    kept = []
    for line in (clipped(line, tokens // 2) for line in lines):
        room = room - estimate(line) - 1
        if room < 0:
            break
        kept.append(line)
    return kept


def room_for(lines: Sequence[str]) -> int:
    """The least with which `fitting` keeps them all whole."""
    sizes = [estimate(line) + 1 for line in lines]
    return max(sum(sizes) + MORE_TOKENS, 2 * max(sizes, default=0))


def echo_share(words: str, source: str) -> float:
    """How much of `words` is also in `source`, by short runs of characters, so that it works in any script."""
    ours = _runs(words)
    theirs = _runs(source)
    return len(ours & theirs) / max(len(ours), 1)


def _runs(text: str) -> set[str]:
    text = " ".join(text.casefold().split())
    # A character of a script that has no alphabet says about as much as two letters.
    ends = (start + (2 if ord(character) >= FIRST_IDEOGRAPH else 4) for start, character in enumerate(text))
    return {text[start:end] for start, end in enumerate(ends) if end <= len(text)}


def row(cells: Iterable[object]) -> str:
    """Bare rows cost a tenth of the tokens of vast.ai's JSON."""
    return "|".join(str(cell).replace("|", "/") for cell in cells)


def quoted(text: str, characters: int) -> str:
    """Text that a host could have written, on one line and in quotes that it can't close."""
    return json.dumps(untrusted.line(text, characters), ensure_ascii=False)
