"""Times and numbers as people and spreadsheets spell them.

The grammar is strict on purpose: a parser that guesses would read "2026-01-05 10:00 12" as a time, and lose the 12.
"""

import calendar
import re
from datetime import UTC, datetime, timedelta, timezone

MONTHS = {name[:length].lower(): number for number, name in enumerate(calendar.month_name) for length in (3, 4, 9)}
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)

WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?"
YEAR = r"(?P<year>\d{4}|\d\d)"
CLOCK = (
    r"(?P<hour>\d\d?)[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d)(?:[.,]\d+)?)? ?(?:(?P<half>[ap])\.?m\.?)? ?"
    r"(?:z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<east_hours>\d\d?):?(?P<east_minutes>\d\d)?(?: utc)?)?"
)
DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?{YEAR}",
    rf"(?P<former>\d\d?)[-/](?P<latter>\d\d?)[-/]{YEAR}",
    rf"{DAY}[ /-]?(?P<month>[a-z]{{3,9}})\.?,?[ /-]?{YEAR}",
    rf"(?P<month>[a-z]{{3,9}})\.?[ -]{DAY},?[ -]{YEAR}",
)
SPELLINGS = [re.compile(rf"{WEEKDAY}{date}(?:(?:t|_|,? | at ){CLOCK})?", re.ASCII) for date in DATES]
YEAR_LAST = re.compile(r"\D*\d\d?[-/]")  # which leaves the order of day and month open
TIME_OF_DAY = re.compile(rf"(?=\d+:){CLOCK}", re.ASCII)
COMPACT = re.compile(r"((?:19|20)\d\d)(\d\d)(\d\d)(?:[t _]?(\d\d):?(\d\d):?(\d\d)?z?)?", re.ASCII)
UNIX_TIME = re.compile(r"([12]\d{9})(?:\d{3}){0,3}(?:[.,]\d+)?", re.ASCII)  # seconds down to nanoseconds
SPREADSHEET_DAYS = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?", re.ASCII)

NUMBERS = {
    point: re.compile(
        rf"\+?(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)(?:[{point}]\d*)?(?:e[+-]?\d\d?)?", re.ASCII
    )
    for point, group in (".,", ",.")
}


def read_time(text: str, *, day_first: bool) -> datetime | None:
    """In UTC, which is also what a time without a zone is taken for."""
    text = text.lower()
    if match := COMPACT.fullmatch(text):
        text = "{}-{}-{} {}:{}:{}".format(*match.groups("00"))
    if match := UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(int(match[1]), UTC)
    if SPREADSHEET_DAYS.fullmatch(text):
        return SPREADSHEET_EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86_400))
    for spelling in SPELLINGS:
        if match := spelling.fullmatch(text):
            try:
                return _moment(match.groupdict(), day_first)
            except (ValueError, KeyError, OverflowError):
                return None
    return None


def could_be_time(text: str) -> bool:
    return any(read_time(text, day_first=day_first) for day_first in (True, False))


def is_time(text: str) -> bool:
    """A spreadsheet's day number looks like any other count, so it needs a column name to vouch for it."""
    return could_be_time(text) and not SPREADSHEET_DAYS.fullmatch(text)


def is_time_of_day(text: str) -> bool:
    return bool(TIME_OF_DAY.fullmatch(text.lower()))


def read_count(text: str, *, point: str) -> float | None:
    if not NUMBERS[point].fullmatch(text.lower()):
        return None
    return float(re.sub(rf"[^\de+\-{point}]", "", text.lower()).replace(point, "."))


def is_count(text: str) -> bool:
    return any(read_count(text, point=point) is not None for point in NUMBERS)


def _moment(parts: dict[str, str], day_first: bool) -> datetime:
    if "former" in parts:
        day, month = (parts["former"], parts["latter"])[:: 1 if day_first else -1]
    else:
        day, month = parts["day"], parts["month"]
    east = timedelta(hours=int(parts["east_hours"] or 0), minutes=int(parts["east_minutes"] or 0))
    moment = datetime(
        int(parts["year"]) + (2000 if len(parts["year"]) == 2 else 0),
        int(month) if month.isdigit() else MONTHS[month],
        int(day),
        _hour(int(parts["hour"] or 0), parts["half"]),
        int(parts["minute"] or 0),
        int(parts["second"] or 0),
        tzinfo=timezone(-east if parts["sign"] == "-" else east),
    )
    if not 1970 <= moment.year < 3000:
        raise ValueError(moment)
    return moment.astimezone(UTC)


def _hour(hour: int, half: str | None) -> int:
    if half and not 1 <= hour <= 12:
        raise ValueError(hour)
    return hour % 12 + (12 if half == "p" else 0) if half else hour
