"""When a wake-up is due, read from a few words: a time, a schedule, or a figure and a value."""

import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from agent.models import WakeUp
from fleet.core.rules import schedule
from fleet.core.values.policy import Repeat
from fleet.errors import FleetError
from fleet.reports.status import Status
from fleet.text import numbers, times

LATEST = timedelta(days=366)
EXAMPLES = "2026-01-31T14:00; in 30 min; daily 08:00; mon,fri 08:00; every 6 h; pending < 100"
FIGURES: dict[str, Callable[[Status], float | None]] = {
    "pending": lambda now: now.demand.pending,
    "running": lambda now: now.demand.running,
    "oldest_minutes": lambda now: _oldest_minutes(now),
    "failed": lambda now: now.jobs.last_day.failed,
    "lost": lambda now: now.jobs.last_day.lost,
    "instances": lambda now: None if now.fleet.error else now.fleet.instances,
    "working": lambda now: None if now.fleet.error else now.fleet.phases.get("working", 0),
    "usd_per_hour": lambda now: now.spend.usd_per_hour,
    "usd_per_day": lambda now: now.spend.last_day_usd,
    "usd_per_month": lambda now: now.spend.month_usd,
    "credit_usd": lambda now: now.spend.credit_usd,
    "runway_hours": lambda now: now.spend.runway_hours,
}
OF_THE_QUEUE = ("pending", "running", "oldest_minutes")
FALL_WITH_THE_WORK = (*OF_THE_QUEUE, "instances", "working")
SYNONYMS = {"backlog": "pending", "queue": "pending", "credit": "credit_usd", "runway": "runway_hours"}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
IN_WORDS = {"under": "<", "below": "<", "over": ">", "above": ">", "==": "="}

CROSSING = re.compile(r"(?:when )?(?:the )?([a-z_]+) ?(?:is )?(<=|>=|==|<|>|=|under|below|over|above) ?(.+)")
INTERVAL = re.compile(r"hourly|(?:every|each) (\d{1,2})? ?h(?:(?:ou)?rs?)?")


def read(text: str, zone: str, now: datetime) -> WakeUp:
    """An unsaved wake-up. Times are in `zone`, unless the text ends in another. Raises FleetError."""
    if len(text) > times.MAX_CHARS:
        raise FleetError(f"The time of a wake-up can have {times.MAX_CHARS} characters, and this has {len(text):,}.")
    crossing = CROSSING.fullmatch(" ".join(text.lower().split()))
    if crossing:
        return _crossing(*crossing.groups())
    words, zone = times.in_zone(text, zone)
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


def following(wake_up: WakeUp, now: datetime) -> datetime:
    """A schedule's next time. One that daylight saving skips or repeats comes once."""
    weekdays = frozenset(map(times.WEEKDAYS.index, wake_up.days))
    starts = map(time.fromisoformat, wake_up.times)
    repeats = (Repeat(weekdays=weekdays, since=start, until=start, zone=wake_up.zone) for start in starts)
    return min(schedule.next_start(repeat, now) for repeat in repeats)


def times_a_day(wake_up: WakeUp) -> int:
    return len(wake_up.times) or 1


def reading(wake_up: WakeUp, current: Status) -> float | None:
    """None is unknown, which crosses nothing."""
    if current.stale:
        return None
    return FIGURES[wake_up.figure](current)


def is_past(wake_up: WakeUp, figure: float) -> bool:
    return bool(COMPARISONS[wake_up.comparison](figure, wake_up.value or 0))


def written(figure: float) -> str:
    return f"{figure:.2f}".removesuffix(".00")


def _oldest_minutes(current: Status) -> float | None:
    demand = current.demand
    if demand.pending == 0:
        return 0
    if demand.pending is None or demand.oldest_pending_seconds is None:
        return None
    return demand.oldest_pending_seconds / 60


def _crossing(name: str, comparison: str, number: str) -> WakeUp:
    name = SYNONYMS.get(name, name)
    comparison = IN_WORDS.get(comparison, comparison)
    if name not in FIGURES:
        raise FleetError(f"There is no figure {name}. The figures are {', '.join(FIGURES)}.")
    value = float(numbers.read(re.sub(r" ?jobs?$", "", number), name))
    if comparison == "<" and value <= 0 and name != "credit_usd":
        raise FleetError(f"{name} is never under {written(value)}. To wait for zero, write {name} = 0.")
    return WakeUp(when=f"when {name} {comparison} {written(value)}", figure=name, comparison=comparison, value=value)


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
        raise FleetError(f"A wake-up must be within the coming year. It is now {local:%Y-%m-%dT%H:%M} in {zone}.")
    words = f"on {moment.astimezone(ZoneInfo(zone)):%a %Y-%m-%d at %H:%M} {zone}"
    return WakeUp(when=words, next_at=moment.astimezone(UTC), zone=zone)


def _repeating(words: str, days: list[str], starts: list[time], zone: str, now: datetime) -> WakeUp:
    wake_up = WakeUp(when=words, days=days, times=[f"{start:%H:%M}" for start in starts], zone=zone)
    wake_up.next_at = following(wake_up, now)
    return wake_up
