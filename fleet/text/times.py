"""Moments, days and hours as people and models write them. What could mean two things is refused."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from fleet.errors import FleetError
from fleet.text import numbers, zones

MAX_CHARS = 100
DAY = timedelta(days=1)
NOON = 12 * 60
MIDNIGHT = 24 * 60
FURTHEST = timedelta(days=3660)

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
DAY_NAMES = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
DAY_GROUPS = {"weekday": "mon-fri", "workday": "mon-fri", "weekend": "sat-sun"}
ANY_DAY = ("daily", "day", "days", "all")
COMPOUNDS = {
    "weeknight": "weekday night",
    "weeknights": "weekdays night",
    "nightly": "daily night",
    "tonight": "today night",
    "everyday": "daily",
}
FILLERS = ("every", "each", "on", "and", "or", "in", "the", "at", "from")
# The minutes after the day's start that each covers. A night runs on into the next day.
PARTS_OF_DAY = {
    "morning": range(NOON),
    "afternoon": range(NOON, MIDNIGHT),
    "evening": range(NOON + 60, MIDNIGHT + 60),
    "night": range(18 * 60, MIDNIGHT + 6 * 60),
}
UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}

LENGTH = re.compile(r"(\d{1,5}(?:[.,]\d{1,9})?|an?(?= )) ?(m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)")
SPAN = re.compile(rf"(?:in |\+)?((?:{LENGTH.pattern}(?: and | )?){{1,3}})(?: ?from now)?")
CLOCK = re.compile(
    r"(?P<hour>\d\d?)(?:[:.]?(?P<minute>\d\d))?(?::00)?(?: ?(?P<half>[ap])\.?m\.?| o'?clock)?|noon|midday|midnight"
)
CLOCK_IN_WORDS = re.compile(rf"(?<![^ ])(?:{CLOCK.pattern})(?![^ ]| days?\b)")  # "every 7 days" holds no 07:00
RANGE = re.compile(r" ?(?:[-\u2013\u2014]|\.\.| (?:to|until|till|through|thru) ) ?")
DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Clock:
    """A time of day as it was written."""

    minutes: int  # after the day's start, so that midnight and 24:00 are its end
    is_open: bool  # like 8 or 8:30, which may be before noon or after it

    @property
    def readings(self) -> list[int]:
        if not self.is_open:
            return [self.minutes]
        return [self.minutes % NOON, self.minutes % NOON + NOON]

    @property
    def is_doubtful(self) -> bool:
        """Whoever writes "at 5" or "at 5:30" seldom means the early morning, though a 24-hour clock says so."""
        return self.is_open and self.minutes < 6 * 60


@dataclass(frozen=True)
class Weekly:
    """Some days of the week, and a time on each."""

    days: list[str]
    at: time


def moment(text: str, zone: str, now: datetime) -> datetime:
    """In UTC, from "2026-01-31T14:00", "tomorrow 09:00", "14:00" or "fri 9am" (the next one) or "2h"."""
    words, zone = in_zone(text, zone)
    local = now.astimezone(ZoneInfo(zone))
    if words == "now":
        return now
    length = length_of(words)
    if length is None:
        at = _in_iso(words) or _in_words(words, local)
    else:
        at = now.astimezone(UTC) + length
    if at is None:
        raise FleetError(f"{text[:60]!r} is not a time. Write one like {local:%Y-%m-%d}T14:00, fri 9am or 2h.")
    is_exact = _has_offset(words)  # as a program writes it, and so no slip in the year
    at = at.replace(tzinfo=at.tzinfo or local.tzinfo)
    if not 2000 <= at.year < 3000 or (abs(at - now) > FURTHEST and not is_exact):
        raise FleetError(f"{at:%Y-%m-%d} is too far from now, which is {local:%Y-%m-%dT%H:%M}.")
    return at.astimezone(UTC)


def past_moment(text: str, zone: str, now: datetime) -> datetime:
    """Like `moment`, but "2h" is two hours ago, "14:00" is the last one, and a day is its start."""
    words, zone = in_zone(text, zone)
    words = words.strip(" -").removesuffix(" ago").removeprefix("last ")
    local = now.astimezone(ZoneInfo(zone))
    if words.isalpha() and words != "now" and not CLOCK.fullmatch(words):
        return datetime.combine(day(words, local.date()), time(), ZoneInfo(zone))
    at = moment(words, zone, now)
    if length_of(words) is not None:
        return now - (at - now)
    last = _in_words(words, local, past=True)
    if last is None or _in_iso(words):
        return at
    return last.astimezone(UTC)


def written(at: datetime, zone: str) -> str:
    return f"{at.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M} {zone}"


def in_zone(text: str, zone: str) -> tuple[str, str]:
    """The words and their zone, which is `zone` unless they end in another."""
    words = _words(text)
    rest, _, last = words.rpartition(" ")
    if rest and zones.named(last):
        return rest, zones.named(last)
    return words, zone


def day(text: str, today: date) -> date:
    """A day up to today, from "2026-01-31", "yesterday", "friday" (the last one) or "7d" (ago)."""
    words = _words(text).removeprefix("last ").removeprefix("-").removesuffix(" ago")
    back = length_of(words)
    weekday = _weekday(words)
    exact = _in_iso(words)
    if words == "today":
        return today
    if words == "yesterday":
        return today - DAY
    if back is not None and back <= FURTHEST:
        return today - back
    if weekday is not None:
        return today - DAY * ((today.weekday() - weekday) % 7)
    if exact and abs(exact.date() - today) <= FURTHEST:
        return exact.date()
    raise FleetError(f"{text[:60]!r} is not a day. Write one like {today}, yesterday, friday or 7d.")


def days(text: str, hours_text: str = "") -> list[str]:
    """Some of WEEKDAYS, from "mon-fri", "Mon Wed Fri" or "weekends": those on which a rule's hours begin."""
    words, part = _without_part(_words(text))
    if not text.strip():
        return []
    if not part:
        return _days(words)
    if not hours_text.strip():
        raise FleetError(
            f"{text[:60]!r} doesn't say when the {part} begins and ends. Also give hours, like 22:00-06:00."
        )
    since, _ = _ends(hours_text, part)
    return _days(words or "daily", later=since // MIDNIGHT)


def hours(text: str, days_text: str = "") -> tuple[time, time]:
    """From "22:00-06:00", "10pm to 6am" or "1-5pm". Days like "weeknights" settle which 10-6 is meant."""
    _, part = _without_part(_words(days_text))
    since, until = _ends(text, part)
    return _time(since), _time(until)


def with_end(text: str, lasting: timedelta, days_text: str = "") -> str:
    """Makes a span of hours out of a lone time of day."""
    words = _words(text)
    if not words or RANGE.search(words):
        return text
    _, part = _without_part(_words(days_text))
    since = _settled(_clock(words.removeprefix("at ")), part)
    minutes = min(lasting, timedelta(hours=23)) // timedelta(minutes=1)
    return f"{_time(since):%H:%M}-{_time(since + minutes):%H:%M}"


def weekly(text: str) -> Weekly | None:
    """From "daily 08:00", "every evening at 8" or "Fridays at noon". None if it names one moment, like "fri 9am"."""
    if length_of(_words(text)) is not None:  # the 30 of "in 30 min" is no time of day
        return None
    words, part = _without_part(_words(text))
    words, clock = _without_clock(words)
    names = [name for name in words.split() if name not in FILLERS]
    says_every = not {"every", "each"}.isdisjoint(words.split()) or f"{part}s" in text.casefold().split()
    if not says_every and not _are_several_days(names):
        return None
    if clock is None:
        raise FleetError(f"{text[:60]!r} names no time of day. Write it like daily 08:00.")
    minutes = _settled(clock, part)
    if not names and not part:
        raise FleetError(f"{text[:60]!r} names no days. Write it like daily 08:00, or every 6 h.")
    return Weekly(_days(" ".join(names) or "daily", later=minutes // MIDNIGHT), _time(minutes))


def _words(text: str) -> str:
    if len(text) > MAX_CHARS:
        raise FleetError(f"A time can have {MAX_CHARS} characters, and this one has {len(text):,}.")
    return " ".join(text.casefold().replace("\u2019", "'").split())


def length_of(words: str) -> timedelta | None:
    """From "in 30 min" or "1h 30m", in lower case. None for any other words."""
    span = SPAN.fullmatch(words)
    if not span:
        return None
    total = timedelta()
    for amount, unit in LENGTH.findall(span[1]):
        count = 1.0 if amount.isalpha() else float(numbers.read(amount))
        total += timedelta(**{UNITS[unit[0]]: count})
    return min(total, 10 * FURTHEST)  # which is refused all the same, and can still be added to a date


def _in_iso(words: str) -> datetime | None:
    """Also as we write it ourselves, like "on tue 2026-03-24 at 12:15", unless the weekday is another."""
    first, _, rest = words.removeprefix("on ").partition(" ")
    weekday = _weekday(first)
    if weekday is not None:
        words = rest
    words = words.removeprefix("on ").replace(" at ", " ")
    if not _is_iso(words):
        return None
    try:
        at = datetime.fromisoformat(words.upper())
    except ValueError:
        return None
    if weekday not in (None, at.weekday()):
        raise FleetError(f"{at:%Y-%m-%d} is a {at:%A}, not a {DAY_NAMES[weekday].capitalize()}.")
    return at


def _has_offset(words: str) -> bool:
    at = _in_iso(words)
    return at is not None and at.tzinfo is not None


def _is_iso(words: str) -> bool:
    """Python takes any character before the time, and so would read 2026-01-31-05 as five in the morning."""
    return bool(re.match(r"\d{4}-?\d\d-?\d\d(?:$|[t ])", words))


def _in_words(words: str, local: datetime, *, past: bool = False) -> datetime | None:
    """A day, a time, or both. Where the date is left open, it is the next one, or the last one."""
    words, part = _without_part(words)
    words, clock = _without_clock(words)
    name = " ".join(each for each in words.split() if each not in ("on", "at", "in", "the", "this"))
    weekday = _weekday(name)
    if clock is None and (part or weekday is None):
        return None
    today = local.date()
    named = {"yesterday": today - DAY, "today": today, "tomorrow": today + DAY}
    exact = DATE.fullmatch(name) and _in_iso(name)
    if exact and abs(exact.date() - today) <= FURTHEST:
        named[name] = exact.date()
    if name and name not in named and weekday is None:
        return None
    minutes = _settled(clock, part) if clock else 0

    def on(each: date) -> datetime:
        return datetime.combine(each + DAY * (minutes // MIDNIGHT), _time(minutes), local.tzinfo)

    if name in named:
        return on(named[name])
    around = (today + DAY * step for step in range(-8, 9))
    # In UTC, since Python compares two times of one zone by the clock's face, which repeats an hour in autumn.
    candidates = [on(each).astimezone(UTC) for each in around if weekday in (None, each.weekday())]
    if past:
        return max(each for each in candidates if each <= local)
    return min(each for each in candidates if each > local)


def _without_part(words: str) -> tuple[str, str]:
    """The other words, and the part of the day that they name."""
    spelt_out = " ".join(COMPOUNDS.get(word, word) for word in words.replace(",", " ").split()).split()
    part = next((word.removesuffix("s") for word in spelt_out if word.removesuffix("s") in PARTS_OF_DAY), "")
    return " ".join(word for word in spelt_out if not part or word.removesuffix("s") != part), part


def _without_clock(words: str) -> tuple[str, Clock | None]:
    found = CLOCK_IN_WORDS.search(words)
    if not found or words.isdecimal():  # a number alone may be a length of time
        return words, None
    return f"{words[: found.start()]} {words[found.end() :]}", _clock(found[0])


def _clock(words: str) -> Clock:
    parts = CLOCK.fullmatch(words)
    if parts and not parts["hour"]:
        return Clock(MIDNIGHT if words == "midnight" else NOON, is_open=False)
    if parts and int(parts["minute"] or 0) < 60:
        hour = int(parts["hour"])
        minutes = hour * 60 + int(parts["minute"] or 0)
        if parts["half"] and 1 <= hour <= 12:
            return Clock(minutes % NOON + (NOON if parts["half"] == "p" else 0), is_open=False)
        if not parts["half"] and minutes <= MIDNIGHT:
            is_open = 1 <= hour <= 12 and not words.startswith("0")
            return Clock(minutes, is_open)
    raise FleetError(f"{words[:60]!r} is not a time of day. Write one like 06:00.")


def _settled(clock: Clock, part: str) -> int:
    """Minutes after the day's start, and more than a day's for a time in the night that follows it."""
    if not part:
        if clock.is_doubtful:
            either = " or ".join(f"{_time(each):%H:%M}" for each in clock.readings)
            typed = f"{clock.minutes // 60}:{clock.minutes % 60:02}".removesuffix(":00")
            raise FleetError(f"{typed} could mean {either}. Write the one that you mean.")
        return clock.minutes
    for minutes in clock.readings:
        for candidate in (minutes, minutes + MIDNIGHT):
            if candidate in PARTS_OF_DAY[part]:
                return candidate
    raise FleetError(f"{_time(clock.minutes):%H:%M} is not in the {part}. Write the days and the time alone.")


def _ends(text: str, part: str) -> tuple[int, int]:
    words = _words(text).removeprefix("from ")
    if words.startswith("between "):
        words = words.removeprefix("between ").replace(" and ", "-")
    ends = RANGE.split(words)
    if len(ends) != 2:
        raise FleetError(f"{text[:60]!r} is not a span of hours. Write one like 22:00-06:00.")
    since, until = map(_clock, ends)
    names_a_half = any(re.search("[ap]\\.?m|noon|midday", end) for end in ends)
    starts = since.readings
    if part:
        starts = [_settled(since, part)]
    elif not names_a_half:
        _check_24_hours(text, since, until)
        return since.minutes, until.minutes
    # "1-5pm" and "9am-5" mean the shorter of the spans that they could.
    spans = [(start, end) for start in starts for end in until.readings]
    return min(spans, key=lambda span: (span[1] - span[0]) % MIDNIGHT or MIDNIGHT)


def _check_24_hours(text: str, since: Clock, until: Clock) -> None:
    if re.fullmatch(r"\d\d:\d\d\D+\d\d:\d\d", text.strip()):
        return
    runs_backwards = until.is_open and until.minutes <= since.minutes < NOON + 60
    may_be_evening = since.is_open and "midnight" in text.casefold()
    if runs_backwards or may_be_evening or (since.is_doubtful and until.is_open):
        raise FleetError(f"{text[:60]!r} could mean morning or afternoon. Write it like 09:00-17:00 or 9am-5pm.")


def _time(minutes: int) -> time:
    return time(*divmod(minutes % MIDNIGHT, 60))


def _are_several_days(names: list[str]) -> bool:
    if not names or any(name in ("today", "tomorrow", "yesterday") or name[0].isdigit() for name in names):
        return False
    try:
        return len(_days(" ".join(names))) > 1 or any(name.endswith("days") or name in ANY_DAY for name in names)
    except FleetError:
        return False


def _days(words: str, later: int = 0) -> list[str]:
    chosen: set[int] = set()
    names = [name for name in re.split(r"[ ,;/&+]+", RANGE.sub("-", words)) if name and name not in FILLERS]
    # Beside other days these add none: "all weekdays" and "every day mon-fri" leave out the weekend.
    narrower = [name for name in names if name not in ANY_DAY]
    if names and not narrower:
        return list(WEEKDAYS)
    for name in narrower or [words]:
        ends = DAY_GROUPS.get(name.removesuffix("s"), name).split("-")
        first = _weekday(ends[0])
        last = _weekday(ends[-1])
        if first is None or last is None or len(ends) > 2:
            unknown = next((end for end in ends if end and _weekday(end) is None), name)
            raise FleetError(f"{unknown[:60]!r} is not a day. Write days like mon, sat or mon-fri.")
        chosen |= {(first + step + later) % 7 for step in range((last - first) % 7 + 1)}
    return [WEEKDAYS[index] for index in sorted(chosen)]


def _weekday(text: str) -> int | None:
    word = text.removesuffix(".").replace("weds", "wed")
    return next((index for index, name in enumerate(DAY_NAMES) if len(word) >= 2 and f"{name}s".startswith(word)), None)
