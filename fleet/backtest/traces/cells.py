"""Times and numbers as people and spreadsheets spell them."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from dateutil import parser

from fleet.text import numbers

SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
LONGEST_CELL = 80

# dateutil gets only what has this outline. It would read "2026-01-05 10:00 12" as a time, and lose the 12.
PART = r"(?:(?:\d{4}|\d\d?)(?!\d)(?:st|nd|rd|th)?|[a-z]{3,9}+)"
OUTLINE = re.compile(
    rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?+(?!\d+[ ,]+\d)(?P<date>{PART}(?:[-/., ]{{0,3}}{PART}){{2}})"
    r"(?:(?:t|_|,? | at )(?P<clock>\d\d?(?:[:.]\d\d){1,2})(?:[.,]\d+)?(?P<half> ?[ap]\.?m\.?)? ?(?:z|utc|gmt)? ?"
    r"(?:(?P<sign>[+-])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?: utc)?)?)?",
    re.ASCII,
)
YEAR_LAST = re.compile(r"\D*\d\d?[-/]")  # which leaves the order of day and month open
TIME_OF_DAY = re.compile(r"\d\d?:\d\d.*")
ISO = re.compile(r"(20\d\d-\d\d-\d\d[t ]\d\d:\d\d(?::\d\d)?)(?:\.\d+)?z?", re.ASCII)  # most files, so it is quick
COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _]?(\d\d):?(\d\d):?(\d\d)?z?)?", re.ASCII)
UNIX_TIME = re.compile(r"([12]\d{9})(?:\d{3}){0,3}(?:[.,]\d+)?", re.ASCII)  # seconds down to nanoseconds
SPREADSHEET_DAYS = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?", re.ASCII)


def read_time(text: str, *, day_first: bool) -> datetime | None:
    """In UTC, which is also what a time without a zone is taken for."""
    if len(text := text.lower()) > LONGEST_CELL:
        return None
    if match := ISO.fullmatch(text):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{match[1]}Z")
    if match := COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*match.groups("00"))
    if match := UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(int(match[1]), UTC)
    if SPREADSHEET_DAYS.fullmatch(text):
        return SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    if not (match := OUTLINE.fullmatch(text)):
        return None
    zone = f"{match['sign']}{match['hours']}:{match['minutes'] or '00'}" if match["sign"] else "UTC"
    clock = f"{(match['clock'] or '0:00').replace('.', ':')}{match['half'] or ''} {zone}"
    try:
        return datetime.combine(_date(match["date"], day_first), _parsed(clock).timetz()).astimezone(UTC)
    except (ValueError, OverflowError):
        return None


def could_be_time(text: str) -> bool:
    return any(read_time(text, day_first=day_first) for day_first in (True, False))


def is_time(text: str) -> bool:
    """A spreadsheet's day number looks like any other count, so it needs a column name to vouch for it."""
    return could_be_time(text) and not SPREADSHEET_DAYS.fullmatch(text)


def is_time_of_day(text: str) -> bool:
    return bool(TIME_OF_DAY.fullmatch(text)) and could_be_time(f"2026-01-01 {text}")


def is_count(text: str) -> bool:
    return any(numbers.in_column(text, point) is not None for point in ".,")


def _date(text: str, day_first: bool) -> datetime:
    """dateutil swaps day and month where only that fits, and a column must keep to one order."""
    if not (start := re.match(r"(\d\d?)([-/.]) ?\d", text)):
        date = _parsed(text)
    else:
        day_first = day_first or start[2] == "."
        date = _parsed(text.replace(" ", ""), day_first)
        if int(start[1]) != (date.day if day_first else date.month):
            raise ValueError(text)
    if not 1970 <= date.year < 3000:
        raise ValueError(text)
    return date


@lru_cache(maxsize=100_000)  # a file has few days, and a day has 86,400 seconds
def _parsed(text: str, day_first: bool = False) -> datetime:
    return parser.parse(text, dayfirst=day_first, default=datetime(1900, 1, 1, tzinfo=UTC))
