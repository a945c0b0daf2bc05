from dataclasses import dataclass
from enum import StrEnum

from django.conf import settings

from fleet import pools


class Grade(StrEnum):
    OK = "ok"
    WARNING = "warn"
    FAILURE = "FAIL"
    SKIPPED = "skip"


@dataclass(frozen=True)
class Finding:
    grade: Grade
    text: str
    fix: str = ""
    lines: tuple[str, ...] = ()  # that .env lacks
    is_blocked: bool = False  # it was skipped because another check failed


def ok(text: str) -> Finding:
    return Finding(Grade.OK, text)


def skipped(text: str) -> Finding:
    return Finding(Grade.SKIPPED, text)


def warning(text: str, fix: str) -> Finding:
    return Finding(Grade.WARNING, text, fix)


def failure(text: str, fix: str) -> Finding:
    return Finding(Grade.FAILURE, text, fix)


def command(words: str) -> str:
    """As a fix spells it. Without --pool it would change the pool `default`."""
    if pools.current() != pools.DEFAULT:
        words += f" --pool {pools.current()}"
    return f"`{settings.PROGRAM} {words}`"
