"""Moments, days and hours as people and models write them."""

import re
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from fleet.errors import FleetError

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY_GROUPS = {"weekday": "mon-fri", "weeknight": "mon-fri", "weekend": "sat-sun", "daily": "mon-sun", "all": "mon-sun"}
UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
SPAN = re.compile(r"(?:in |\+)?(\d{1,5}(?:\.\d+)?) ?(m|h|d|w)(?:ins?|inutes?|rs?|ours?|ays?|eeks?)?(?: from now)?")
CLOCK = re.compile(r"(\d\d?)(?:[:.]?(\d\d))?(?::00)? ?(?:([ap])m)?")
RANGE = re.compile(r" ?(?:[-\u2013\u2014]| to ) ?")
FURTHEST = timedelta(days=3660)


def moment(text: str, zone: str, now: datetime) -> datetime:
    """In UTC, from "2026-01-31T14:00", "tomorrow 09:00", "14:00" or "friday 09:00" (the next one) or "2h"."""
    words, local = " ".join(text.casefold().split()), now.astimezone(ZoneInfo(zone))
    first, _, rest = words.partition(" ")
    if words == "now":
        return now
    if span := SPAN.fullmatch(words):
        at = now + timedelta(**{UNITS[span[2]]: float(span[1])})
    elif first in ("today", "tomorrow") and rest:
        on = local.date() + timedelta(days=first == "tomorrow")
        at = datetime.combine(on, time_of_day(rest.removeprefix("at ")), local.tzinfo)
    elif first in DAY_NAMES:
        on = local.date() + timedelta(days=(DAY_NAMES.index(first) - local.weekday()) % 7)
        at = datetime.combine(on, time_of_day(rest.removeprefix("at ") or "midnight"), local.tzinfo)
        at += timedelta(weeks=at <= local)
    elif CLOCK.fullmatch(words) and not words.isdecimal():
        at = datetime.combine(local.date(), time_of_day(words), local.tzinfo)
        at += timedelta(days=at <= local)
    else:
        try:
            at = datetime.fromisoformat(words.upper().replace(" UTC", "Z"))
        except ValueError:
            raise FleetError(f"{text[:60]!r} is not a time. Write one like {local:%Y-%m-%d}T14:00, or 2h.") from None
    at = at if at.tzinfo else at.replace(tzinfo=local.tzinfo)
    if abs(at.year - now.year) > 20 or abs(at - now) > FURTHEST:
        raise FleetError(f"{at:%Y-%m-%d} is too far from now, which is {local:%Y-%m-%dT%H:%M}.")
    return at.astimezone(UTC)


def written(at: datetime, zone: str) -> str:
    return f"{at.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M} {zone}"


def past_moment(text: str, zone: str, now: datetime) -> datetime:
    """Like `moment`, but "2h" is two hours ago, "14:00" is the last one, and a day is its start."""
    words, today = text.casefold().strip(" -").removesuffix(" ago"), now.astimezone(ZoneInfo(zone)).date()
    if words.isalpha() and words != "now":
        return datetime.combine(day(words, today), time(), ZoneInfo(zone))
    if words.partition(" ")[0] in DAY_NAMES:
        return moment(words, zone, now - timedelta(weeks=1))
    at = moment(words, zone, now)
    return now - (at - now) if SPAN.fullmatch(words) else at - timedelta(days=bool(CLOCK.fullmatch(words)))


def day(text: str, today: date) -> date:
    """A day up to today, from "2026-01-31", "yesterday", "friday" (the last one) or "7d" (ago)."""
    words = text.casefold().strip().removeprefix("last ").removeprefix("-").removesuffix(" ago")
    if words in ("today", "yesterday"):
        return today - timedelta(days=words == "yesterday")
    if (span := SPAN.fullmatch(words)) and (back := timedelta(**{UNITS[span[2]]: float(span[1])})) <= FURTHEST:
        return today - back
    try:
        found = (
            today - timedelta(days=(today.weekday() - _weekday(words)) % 7)
            if words.isalpha()
            else datetime.fromisoformat(words.upper()).date()
        )
    except (ValueError, FleetError):
        found = date.min
    if abs(found - today) > FURTHEST:
        raise FleetError(f"{text[:60]!r} is not a day. Write one like {today}, yesterday, friday or 7d.")
    return found


def days(texts: list[str]) -> list[str]:
    """Some of WEEKDAYS, in order, from names, ranges like "mon-fri" and words like "weekends"."""
    chosen: set[int] = set()
    for text in (text.casefold().strip() for text in texts):
        first, *last = map(_weekday, RANGE.split(DAY_GROUPS.get(text.removesuffix("s"), text), maxsplit=1))
        chosen |= {(first + step) % 7 for step in range(((last[0] if last else first) - first) % 7 + 1)}
    return [WEEKDAYS[index] for index in sorted(chosen)]


def hours(text: str) -> tuple[time, time]:
    """From "22:00-06:00" or "10pm to 6am"."""
    if len(ends := RANGE.split(text.casefold().strip())) != 2:
        raise FleetError(f"{text[:60]!r} is not a span of hours. Write one like 22:00-06:00.")
    return time_of_day(ends[0]), time_of_day(ends[1])


def with_end(text: str, lasting: timedelta) -> str:
    """Makes a span of hours out of a lone time of day."""
    if not text.strip() or RANGE.search(text):
        return text
    start = datetime.combine(date.min, time_of_day(text.casefold().strip()))
    return f"{start:%H:%M}-{start + min(lasting, timedelta(hours=23)):%H:%M}"


def _weekday(text: str) -> int:
    for index, name in enumerate(DAY_NAMES):
        if len(text) >= 2 and f"{name}s".startswith(text):
            return index
    raise FleetError(f"{text[:60]!r} is not a day. Write days like mon, sat or mon-fri.")


def time_of_day(text: str) -> time:
    """From "06:00", "6pm" or "noon", in lower case."""
    if parts := CLOCK.fullmatch({"midnight": "0", "noon": "12"}.get(text, text)):
        hour, minute = int(parts[1]), int(parts[2] or 0)
        if minute < 60 and (1 <= hour <= 12 if parts[3] else hour * 60 + minute <= 24 * 60):
            return time(hour % 12 + 12 * (parts[3] == "p") if parts[3] else hour % 24, minute)
    raise FleetError(f"{text[:60]!r} is not a time of day. Write one like 06:00.")
