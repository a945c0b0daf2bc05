"""The figures that a wake-up can wait for, of the fleet or of one instance, and conditions on them."""

import operator
import re
from collections.abc import Callable, Iterable
from typing import NamedTuple

from fleet import clock, store
from fleet.core.values.demand import Outcomes
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Worker
from fleet.errors import FleetError, NotFound
from fleet.reports.status import Status
from fleet.reports.tables.hardware import minutes_since_job
from fleet.text import numbers

FIGURES: dict[str, Callable[[Status], float | None]] = {
    "pending": lambda now: now.demand.pending,
    "running": lambda now: now.demand.running,
    "oldest_minutes": lambda now: _oldest_minutes(now),
    "minutes_since_job": lambda now: _least(map(minutes_since_job, store.load().workers)),
    "failed": lambda now: now.jobs.last_day.failed,
    "failed_last_hour": lambda now: now.jobs.last_hour.failed,
    "failed_percent": lambda now: _failed_percent(now.jobs.last_hour),
    "lost": lambda now: now.jobs.last_day.lost,
    "instances": lambda now: now.fleet.instances,
    "working": lambda now: now.fleet.phases.get("working", 0),
    "usd_per_hour": lambda now: now.spend.usd_per_hour,
    "usd_today": lambda now: now.today.usd if now.today else None,
    "usd_per_day": lambda now: now.spend.last_day_usd,
    "usd_per_month": lambda now: now.spend.month_usd,
    "usd_per_job": lambda now: now.spend.usd_per_job,
    "credit_usd": lambda now: now.spend.credit_usd,
    "runway_hours": lambda now: now.spend.runway_hours,
}
OF_AN_INSTANCE: dict[str, Callable[[Worker], float | None]] = {
    "minutes_since_job": minutes_since_job,
    "running": lambda worker: worker.running,
    "jobs": lambda worker: worker.jobs if worker.tally.output.source else None,
    "failed": lambda worker: worker.failed_jobs if worker.tally.output.counts_failures else None,
    "usd_per_hour": lambda worker: worker.price.per_hour,
}
OF_THE_QUEUE = ("pending", "running", "oldest_minutes", "minutes_since_job", "jobs")
OF_ENDED_JOBS = ("failed", "failed_last_hour", "lost")
OF_THE_LISTING = ("instances", "working")
OF_THE_CREDIT = ("credit_usd", "runway_hours")
FALL_WITH_THE_WORK = ("pending", "running", "oldest_minutes", "instances", "working")
COUNTS = ("pending", "running", "jobs", "failed", "failed_last_hour", "lost", "instances", "working")
SYNONYMS = {"backlog": "pending", "queue": "pending", "credit": "credit_usd", "runway": "runway_hours"}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge, "=": operator.eq}
IN_WORDS = {"under": "<", "below": "<", "over": ">", "above": ">", "==": "="}
LEAST_FOR_A_SHARE = 20
CAVEATS = {
    "failed_percent": f"failed_percent is of the last hour, once {LEAST_FOR_A_SHARE} jobs have ended in it.",
    "usd_per_day": "usd_per_day is the spend of the last 24 hours, as for the daily limit, not of the calendar day.",
    "usd_today": "usd_today starts at midnight UTC.",
}

# The number, with any unit, runs up to the word that begins the next part.
CONDITION = re.compile(
    r"\b(?:the )?(?P<figure>(?!is\b)[a-z_]+)(?: of (?:instance )?(?P<instance>[1-9]\d{0,17}))?"
    r"(?: is)?(?P<comparison> ?(?:<=|>=|==|<|>|=)| (?:under|below|over|above)\b) ?"
    r"(?P<number>.+?)(?=,? (?:and|or|for|at|on|in|by|after|from|until|before|daily|every)\b|[,;] |$)"
)


class Condition(NamedTuple):
    figure: str
    comparison: str
    value: float
    instance_id: int | None = None

    def __str__(self) -> str:
        number = written(self.value)
        if float(number) != self.value:  # an export is read again, and 0.125 must not come back as 0.12
            number = f"{self.value:.9f}".rstrip("0")
        return f"{self.subject} {self.comparison} {number}"

    @property
    def subject(self) -> str:
        if self.instance_id:
            return f"{self.figure} of {self.instance_id}"
        return self.figure

    @property
    def falls_with_the_work(self) -> bool:
        return self.figure in FALL_WITH_THE_WORK and not self.comparison.startswith(">") and not self.instance_id

    def reading(self, current: Status) -> float | None:
        """None is unknown, which meets no condition. Raises NotFound if its instance is gone."""
        if current.stale:
            return None
        needs_the_queue = self.figure in (*OF_THE_QUEUE, *OF_ENDED_JOBS)
        if self.instance_id:
            worker, its_pool = worker_and_pool(self.instance_id)
            if needs_the_queue and its_pool.known_demand(clock.now()) is None:
                return None
            return OF_AN_INSTANCE[self.figure](worker)
        if needs_the_queue and current.demand.pending is None:
            return None
        if self.figure in OF_THE_LISTING and (current.fleet.error or current.fleet.stale):
            return None
        if self.figure in OF_THE_CREDIT and current.spend.credit_stale:
            return None
        return FIGURES[self.figure](current)

    def is_met_by(self, reading: float | None) -> bool:
        return reading is not None and bool(COMPARISONS[self.comparison](reading, self.value))


def condition(found: re.Match[str]) -> Condition:
    """From a match of CONDITION. Raises FleetError."""
    name = SYNONYMS.get(found["figure"], found["figure"])
    comparison = found["comparison"].strip()
    comparison = IN_WORDS.get(comparison, comparison)
    if found["instance"] and name not in OF_AN_INSTANCE:
        raise FleetError(f"An instance has no figure {name}. Its figures are {', '.join(OF_AN_INSTANCE)}.")
    if not found["instance"] and name not in FIGURES:
        raise FleetError(f"There is no figure {name}. The figures are {', '.join(FIGURES)}.")
    places = 0 if name in COUNTS else None  # so that 1,200 jobs can't be 1.2
    value = float(numbers.read(re.sub(r" ?(?:jobs?|%)$", "", found["number"]), name, places=places))
    if comparison == "<" and value <= 0 and name != "credit_usd":
        raise FleetError(f"{name} is never under {written(value)}. To wait for zero, write {name} = 0.")
    if found["instance"]:
        return Condition(name, comparison, value, int(found["instance"]))
    return Condition(name, comparison, value)


def worker_of(instance_id: int) -> Worker:
    return worker_and_pool(instance_id)[0]


def worker_and_pool(instance_id: int) -> tuple[Worker, Snapshot]:
    for snapshot in store.load_all(with_offers=False):
        for worker in snapshot.workers:
            if worker.instance_id == instance_id:
                return worker, snapshot
    raise NotFound(f"We have no instance {instance_id} now.")


def written(figure: float | None) -> str:
    if figure is None:
        return "unknown"
    if 0 < abs(figure) < 0.1:
        return f"{figure:.6f}".rstrip("0")
    return f"{figure:.2f}".removesuffix(".00")


def _failed_percent(ended: Outcomes) -> float | None:
    """Unknown below a number of jobs, or the first one to fail would be 100%."""
    if ended.done is None or ended.failed is None or ended.done + ended.failed < LEAST_FOR_A_SHARE:
        return None
    return 100 * ended.failed / (ended.done + ended.failed)


def _least(readings: Iterable[float | None]) -> float | None:
    return min((each for each in readings if each is not None), default=None)


def _oldest_minutes(current: Status) -> float | None:
    demand = current.demand
    if demand.pending == 0:
        return 0
    if demand.pending is None or demand.oldest_pending_seconds is None:
        return None
    return demand.oldest_pending_seconds / 60
