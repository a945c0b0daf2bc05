"""When a wake-up is due, read from a few words: a time, a schedule, or a figure and a value."""

import operator
import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from cronsim import CronSim

from agent.models import WakeUp
from fleet.errors import FleetError
from fleet.reports.status import Status
from fleet.text import numbers, times, zones

MAX_CHARS = 100
LATEST = timedelta(days=366)
EXAMPLES = "2026-01-31T14:00; in 30 min; daily 08:00; mon,fri 08:00; every 6 h; pending < 100"
FIGURES: dict[str, Callable[[Status], float | None]] = {
    "pending": lambda now: now.demand.pending,
    "running": lambda now: now.demand.running,
    "oldest_minutes": lambda now: None if now.demand.pending is None else _oldest_minutes(now),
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
INTERVAL = re.compile(r"hourly|every (\d{1,2})? ?h(?:ours?)?")
ON_DAYS = re.compile(
    r"(?!in |at |today|tomorrow|every \d)(?P<every>every |each |on )?(?P<days>[a-z][a-z, -]*?)(?: at)? (?P<time>\d.*)"
)


def read(text: str, zone: str, now: datetime) -> WakeUp:
    """An unsaved wake-up. Times are in `zone`, unless the text ends in another. Raises FleetError."""
    if len(text) > MAX_CHARS:
        raise FleetError(f"The time of a wake-up can have {MAX_CHARS} characters, and this has {len(text):,}.")
    words = " ".join(text.lower().split())
    if crossing := CROSSING.fullmatch(words):
        return _crossing(*crossing.groups())
    if own_zone := zones.named(words.rpartition(" ")[2]):
        words, zone = words.rpartition(" ")[0], own_zone
    local = now.astimezone(ZoneInfo(zone))
    if interval := INTERVAL.fullmatch(words):
        hours = int(interval[1] or 1)
        if not hours or 24 % hours:
            raise FleetError("A wake-up can repeat every 1, 2, 3, 4, 6, 8, 12 or 24 hours.")
        return _repeating(f"{local.minute} {local.hour % hours}-23/{hours} * * *", f"every {hours} h", zone, now)
    if at := ON_DAYS.fullmatch(words):
        return _on_days(at, zone, now)
    try:
        moment = times.moment(words.removeprefix("at "), zone, now)
    except FleetError as error:
        raise FleetError(f"{error} For a schedule write daily 08:00, and for a figure pending < 100.") from error
    return _once(moment, zone, now)


def following(wake_up: WakeUp, now: datetime) -> datetime:
    """A schedule's next time. One that daylight saving skips or repeats comes once."""
    return next(CronSim(wake_up.cron, now.astimezone(ZoneInfo(wake_up.zone)))).astimezone(UTC)


def times_a_day(wake_up: WakeUp) -> int:
    return len(CronSim(wake_up.cron, wake_up.created_at).hours) if wake_up.cron else 1


def reading(wake_up: WakeUp, current: Status) -> float | None:
    """None is unknown, which crosses nothing."""
    return None if current.stale else FIGURES[wake_up.figure](current)


def is_past(wake_up: WakeUp, figure: float) -> bool:
    return bool(COMPARISONS[wake_up.comparison](figure, wake_up.value or 0))


def written(figure: float) -> str:
    return f"{figure:.2f}".removesuffix(".00")


def _oldest_minutes(current: Status) -> float | None:
    seconds = current.demand.oldest_pending_seconds if current.demand.pending else 0
    return None if seconds is None else seconds / 60


def _crossing(name: str, comparison: str, number: str) -> WakeUp:
    name, comparison = SYNONYMS.get(name, name), IN_WORDS.get(comparison, comparison)
    if name not in FIGURES:
        raise FleetError(f"There is no figure {name}. The figures are {', '.join(FIGURES)}.")
    value = float(numbers.read(re.sub(r" ?jobs?$", "", number), name))
    if comparison == "<" and value <= 0 and name != "credit_usd":
        raise FleetError(f"{name} is never under {written(value)}. To wait for zero, write {name} = 0.")
    return WakeUp(when=f"when {name} {comparison} {written(value)}", figure=name, comparison=comparison, value=value)


def _on_days(at: re.Match[str], zone: str, now: datetime) -> WakeUp:
    days = times.days(["daily"] if at["days"] in ("day", "morning", "evening") else re.split(",| and ", at["days"]))
    time = times.time_of_day(at["time"])
    name = "daily" if len(days) == len(times.WEEKDAYS) else f"every {','.join(days)}"
    schedule = _repeating(
        f"{time.minute} {time.hour} * * {','.join(days)}", f"{name} at {time:%H:%M} {zone}", zone, now
    )
    # "Friday 09:00" is one Friday, unlike "every Friday" and "Fridays".
    is_one_day = len(days) == 1 and at["every"] in (None, "on ") and not at["days"].endswith("days")
    return _once(following(schedule, now), zone, now) if is_one_day else schedule


def _once(moment: datetime, zone: str, now: datetime) -> WakeUp:
    if not now < moment <= now + LATEST:
        local = now.astimezone(ZoneInfo(zone))
        raise FleetError(f"A wake-up must be within the coming year. It is now {local:%Y-%m-%dT%H:%M} in {zone}.")
    words = f"on {moment.astimezone(ZoneInfo(zone)):%a %Y-%m-%d at %H:%M} {zone}"
    return WakeUp(when=words, next_at=moment.astimezone(UTC), zone=zone)


def _repeating(cron: str, words: str, zone: str, now: datetime) -> WakeUp:
    wake_up = WakeUp(when=words, cron=cron, zone=zone)
    wake_up.next_at = following(wake_up, now)
    return wake_up
