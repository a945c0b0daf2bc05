"""When a wake-up is due, read from a few words: a time or a schedule, conditions on figures, or both."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from agent.models import WakeUp
from agent.triggers import figures
from agent.triggers.figures import Condition
from fleet.core.rules import schedule
from fleet.core.values.policy import Repeat
from fleet.errors import FleetError
from fleet.text import times

LATEST = timedelta(days=366)
MAX_CHARS = 400
MOST_CONDITIONS = 4
EXAMPLES = "2026-01-31T14:00; daily 08:00; every 6 h; pending<100 until 17:00; after 2h if running=0 for 9 min"
ABOUT_ONE_INSTANCE = "15:20 if minutes_since_job of 123>15"

INTERVAL = re.compile(r"hourly|(?:every|each) (\d{1,2})? ?h(?:(?:ou)?rs?)?")
TAKEN_OUT = "\0"
LASTING = re.compile(rf"{TAKEN_OUT} for (?:at least )?((?:{times.LENGTH.pattern})\b)")
CONNECTED = re.compile(rf"(?:(?:\b(?:and|if|when|once)|[,;]) ?){{0,3}}{TAKEN_OUT}(?:[,;]| and\b)?")
EITHER = re.compile(rf"{TAKEN_OUT},? or\b|\bor (?:if |when |once )?{TAKEN_OUT}")
END = re.compile(r"\b(?:until|before) ")
START = re.compile(r"(?:after|from) ")


def read(text: str, zone: str, now: datetime) -> WakeUp:
    """An unsaved wake-up. Times are in `zone`, unless they end in another. Raises FleetError."""
    conditions, lasting, rest = parts(text)
    start, *ends = _start_and_end(rest)
    if conditions and not start:
        wake_up = WakeUp(zone=zone)
    elif conditions and START.match(start):
        wake_up = _watching_from(START.sub("", start, count=1), zone, now)
    else:
        wake_up = _timed(start, zone, now)
    wake_up.conditions = [list(each) for each in conditions]
    if conditions:
        wake_up.waits = wake_up.next_at is None
        joint = "if" if wake_up.next_at else "when"
        wake_up.when = f"{wake_up.when} {joint} {' and '.join(map(str, conditions))}".strip()
    if lasting:
        if wake_up.next_at:
            raise FleetError("At a set time the figures are read once. To wait until they last, write after 18:00 if.")
        wake_up.lasting = lasting
        wake_up.when += f" for {lasting // timedelta(minutes=1)} min"
    if ends:
        _give_end(wake_up, ends[0], zone, now)
    return wake_up


def is_over(text: str, zone: str, now: datetime) -> bool:
    """Whether its one time, or its end, has passed."""
    with suppress(FleetError):
        return times.moment(_start_and_end(parts(text)[2])[-1], zone, now) < now
    return False


def parts(text: str) -> tuple[list[Condition], timedelta | None, str]:
    """The conditions, for how long they must hold, and the other words."""
    if len(text) > MAX_CHARS:
        raise FleetError(f"The time of a wake-up can have {MAX_CHARS} characters, and this has {len(text):,}.")
    words = " ".join(text.lower().replace(TAKEN_OUT, " ").split())
    conditions = [figures.condition(found) for found in figures.CONDITION.finditer(words)]
    if len(conditions) > MOST_CONDITIONS:
        raise FleetError(f"A wake-up can have {MOST_CONDITIONS} conditions.")
    words = figures.CONDITION.sub(TAKEN_OUT, words)
    if EITHER.search(LASTING.sub(TAKEN_OUT, words)):
        raise FleetError("All conditions of a wake-up must hold together. For one or the other, set two wake-ups.")
    if re.search(rf"\b(?:until|before|unless) {TAKEN_OUT}", words):
        raise FleetError("Write each condition as what must be true when the wake-up comes, like if pending > 100.")
    lengths = {times.length_of(found[1]) for found in LASTING.finditer(words)}
    if len(lengths) > 1:
        raise FleetError("All conditions of a wake-up must last equally long, so give one length.")
    rest = " ".join(CONNECTED.sub(" ", LASTING.sub(TAKEN_OUT, words)).split())
    return conditions, next(iter(lengths), None), rest


def conditions_of(wake_up: WakeUp) -> list[Condition]:
    return [Condition(*each) for each in wake_up.conditions]


def following(wake_up: WakeUp, now: datetime) -> datetime:
    """A schedule's next time. One that daylight saving skips or repeats comes once."""
    weekdays = frozenset(map(times.WEEKDAYS.index, wake_up.days))
    starts = map(time.fromisoformat, wake_up.times)
    repeats = (Repeat(weekdays=weekdays, since=start, until=start, zone=wake_up.zone) for start in starts)
    return min(schedule.next_start(repeat, now) for repeat in repeats)


def times_a_day(wake_up: WakeUp) -> int:
    return len(wake_up.times) or 1


def _start_and_end(words: str) -> list[str]:
    return [each.strip(" ,;") for each in END.split(words, maxsplit=1)]


def _timed(text: str, zone: str, now: datetime) -> WakeUp:
    words, zone = times.in_zone(text, zone)
    if words == "now":
        return WakeUp(when="now", next_at=now, zone=zone)
    interval = INTERVAL.fullmatch(words)
    if interval:
        return _every(int(interval[1] or 1), zone, now)
    try:
        weekly = times.weekly(words)
        if weekly:
            return _on_days(weekly, zone, now)
        moment = times.moment(words, zone, now)
    except FleetError as error:
        raise FleetError(f"{error} For a schedule write daily 08:00, and for a figure pending < 100.") from error
    return _once(moment, zone, now)


def _watching_from(text: str, zone: str, now: datetime) -> WakeUp:
    if is_over(text, zone, now):
        return WakeUp(zone=zone)
    start = _timed(text, zone, now)
    if start.repeats:
        raise FleetError("A wake-up waits for its figures once. To read them each day, write daily 18:00 if.")
    return WakeUp(when=f"after {start.when.removeprefix('on ')}", starts_at=start.next_at, zone=start.zone)


def _give_end(wake_up: WakeUp, text: str, zone: str, now: datetime) -> None:
    if wake_up.next_at and not wake_up.repeats:
        raise FleetError("This wake-up is for one time, so it has no end. To wait from that time on, write after.")
    end = _timed(text, zone, now)
    if end.next_at is None or end.repeats or end.next_at <= (wake_up.starts_at or wake_up.next_at or now):
        raise FleetError("A wake-up's end must be one time, later than its start. Give its day too.")
    wake_up.ends_at = end.next_at
    wake_up.when += f" until {end.when.removeprefix('on ')}"


def _every(hours: int, zone: str, now: datetime) -> WakeUp:
    if not hours or 24 % hours:
        raise FleetError("A wake-up can repeat every 1, 2, 3, 4, 6, 8, 12 or 24 hours.")
    local = now.astimezone(ZoneInfo(zone))
    starts = [time(hour, local.minute) for hour in range(local.hour % hours, 24, hours)]
    return _repeating(f"every {hours} h", list(times.WEEKDAYS), starts, zone, now)


def _on_days(weekly: times.Weekly, zone: str, now: datetime) -> WakeUp:
    name = "daily" if len(weekly.days) == len(times.WEEKDAYS) else f"every {','.join(weekly.days)}"
    return _repeating(f"{name} at {weekly.at:%H:%M} {zone}", weekly.days, [weekly.at], zone, now)


def _once(moment: datetime, zone: str, now: datetime) -> WakeUp:
    if not now < moment <= now + LATEST:
        local = now.astimezone(ZoneInfo(zone))
        problem = f"A wake-up must be within the coming year. It is now {local:%Y-%m-%dT%H:%M} in {zone}."
        if moment <= now:
            raise FleetError(f"That time has passed. {problem}")
        raise FleetError(problem)
    words = f"on {moment.astimezone(ZoneInfo(zone)):%a %Y-%m-%d at %H:%M} {zone}"
    return WakeUp(when=words, next_at=moment.astimezone(UTC), zone=zone)


def _repeating(words: str, days: list[str], starts: list[time], zone: str, now: datetime) -> WakeUp:
    wake_up = WakeUp(when=words, days=days, times=[f"{start:%H:%M}" for start in starts], zone=zone)
    wake_up.next_at = following(wake_up, now)
    return wake_up
