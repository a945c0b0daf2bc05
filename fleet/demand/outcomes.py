"""What our own RQ and Celery workers have recorded in the broker."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from fleet.text import untrusted

ERROR_CHARS = 200
VARYING = re.compile(r"\b[0-9a-f-]{8,}\b|\d+")


@dataclass(frozen=True, kw_only=True)
class Outcomes:
    """None where the broker doesn't let us read it."""

    waiting: int = 0  # due, and outside the queue: a silent host holds them, or has given them back
    running: int = 0
    upcoming: int = 0
    completed: int | None = None
    failed: int | None = None
    lost: int | None = None
    run_again: int | None = None
    commonest_error: str = ""
    recorded: bool = False  # one of our workers has been here


def commonest(errors: Iterable[str]) -> str:
    """Errors that differ only in their numbers and ids are the same error."""
    lines = [untrusted.line(error[: 5 * ERROR_CHARS], ERROR_CHARS) for error in errors]
    kinds = Counter(VARYING.sub("", line) for line in lines)
    return max(lines, key=lambda line: kinds[VARYING.sub("", line)], default="")


def counter(written: str) -> int | None:
    """It is absent until the first job. A host may have written anything there."""
    if len(written) < 13 and (written or "0").isdecimal():
        return int(written or 0)
    return None


def total(counts: Iterable[int | None]) -> int | None:
    """Unknown if any part is."""
    parts = list(counts)
    if None in parts:
        return None
    return sum(filter(None, parts))
