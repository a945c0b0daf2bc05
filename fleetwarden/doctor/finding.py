from dataclasses import dataclass
from enum import StrEnum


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


def ok(text: str) -> Finding:
    return Finding(Grade.OK, text)


def skipped(text: str) -> Finding:
    return Finding(Grade.SKIPPED, text)


def warning(text: str, fix: str) -> Finding:
    return Finding(Grade.WARNING, text, fix)


def failure(text: str, fix: str) -> Finding:
    return Finding(Grade.FAILURE, text, fix)
