"""How much capacity the work needs, and how much of it is missing or to spare."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum

from fleet.core import curio, estimates
from fleet.core.forecast import evictions, periods, recurring, sizing
from fleet.core.forecast.capacity import Capacity, capacity
from fleet.core.forecast.sizing import Deadlines, cohorts, deadlines
from fleet.core.rules import bounds
from fleet.core.values.demand import Demand
from fleet.core.values.policy import RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Period
from fleet.core.values.tuning import Tuning
from fleet.core.values.words import plural, rule_named
from fleet.core.values.worker import Worker

TOLERANCE = Tuning.tolerance


class Timeliness(StrEnum):
    """Whether work is late. Alerts, pages, commands, metrics and the model all go by this."""

    UNKNOWN = "unknown"  # the queue can't be read
    ON_TIME = "on_time"
    WAITING = "waiting"  # no worker is ready or booting, but a launch would still be in time
    AT_RISK = "at_risk"  # the present fleet would start some jobs late
    WILL_BE_LATE = "will_be_late"  # even with a launch now
    LATE = "late"  # the oldest job has already waited too long


@dataclass(frozen=True, slots=True, kw_only=True)
class Outlook:
    """Rates are jobs an hour."""

    need: float | None  # None while demand is unknown
    ready: float
    booting: float
    proposed: float
    own: float
    wait_minutes: float | None  # the longest that a pending job should wait; None if unknown or nothing will take it
    timeliness: Timeliness
    deadline: Period | None = None  # of the pending jobs

    @property
    def late(self) -> bool:
        return self.timeliness in (Timeliness.WILL_BE_LATE, Timeliness.LATE)


@dataclass(frozen=True, slots=True, kw_only=True)
class Floor:
    instances: int = 0
    jobs_per_hour: float = 0.0
    hours: float = math.inf  # until the first one that is still ahead starts
    source: str = ""
    rule_id: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Gap:
    """What is missing now, if anything."""

    capacity: Capacity
    floor: Floor
    for_work: float  # jobs an hour
    first_miss: float | None  # hours until a job would be late without it
    room: float = math.inf  # the jobs an hour of as many more GPUs as there are jobs for
    tolerance: float = Tuning.tolerance
    deadline: Period | None = None  # of the pending jobs

    @property
    def for_floor(self) -> float:
        return max(self.floor.jobs_per_hour - self.capacity.planned, 0.0)

    @property
    def instances(self) -> int:
        return max(self.floor.instances - self.capacity.instances, 0)

    @property
    def jobs_per_hour(self) -> float:
        return max(self.for_work, self.for_floor)

    @property
    def rule_id(self) -> int | None:
        """The floor rule that asks for more than the work does, if there is one."""
        if self.instances or self.for_floor >= self.for_work:
            return self.floor.rule_id
        return None

    @property
    def is_open(self) -> bool:
        worth_closing = self.for_work > self.tolerance * (self.capacity.planned + self.for_work)
        return worth_closing or self.for_floor > 0 or self.instances > 0


def outlook(snapshot: Snapshot, now: datetime) -> Outlook:
    missing = gap(snapshot, now)
    demand = snapshot.known_demand(now)
    have = missing.capacity
    need = None
    wait = None
    timeliness = Timeliness.UNKNOWN
    if demand is not None:
        need = _need(snapshot, demand, missing, now)
        wait = _longest_wait_minutes(snapshot, demand, have, now)
        timeliness = _timeliness(snapshot, demand, have, wait, now)
    rates = {"ready": have.ready, "booting": have.booting, "proposed": have.proposed, "own": have.own}
    return Outlook(need=need, wait_minutes=wait, timeliness=timeliness, deadline=missing.deadline, **rates)


def gap(snapshot: Snapshot, now: datetime) -> Gap:
    """While demand is unknown only the floors can be short."""
    snapshot = curio.without_market_jobs(snapshot)
    have = capacity(snapshot, now)
    demand = snapshot.known_demand(now)
    boot = estimates.typical_boot_minutes(snapshot) / 60
    least = floor(snapshot, now, boot * snapshot.tuning.floor_lead)
    # What was released for idling would otherwise be rented again at once, for the jobs that are expected.
    if demand is None or (snapshot.policy.max_idle_minutes and not demand.pending):
        return Gap(capacity=have, floor=least, for_work=0.0, first_miss=None)
    short, due = sizing.shortfall(snapshot, demand, have, now)
    room = sizing.room(snapshot, demand, have)
    short = max(min(short, room), sizing.reserve(snapshot, demand, 1, now) - have.planned, 0.0)
    doubt = snapshot.trend.doubt
    if doubt:
        short = min(short, max(doubt.ceiling - have.planned, 0.0))
    miss = due.first_miss(have) if short else None
    if miss and _can_wait(snapshot, demand, have, short, miss, now):
        short = 0.0
        miss = None
    return Gap(
        capacity=have,
        floor=least,
        for_work=short,
        first_miss=miss,
        room=room,
        tolerance=snapshot.tuning.tolerance,
        deadline=sizing.deadline_in_hand(snapshot, demand, now),
    )


def floor(snapshot: Snapshot, now: datetime, lead_hours: float) -> Floor:
    """The highest floors that bind now or within the lead."""
    policy = snapshot.policy
    demand = snapshot.known_demand(now)
    least = Floor(instances=policy.min_instances, source="min_instances")
    if not least.instances and demand:
        source = curio.reason_for_one_worker(snapshot, demand, now)
        if source:
            least = Floor(instances=1, source=source)
    for rule in bounds.floors(snapshot, now, timedelta(hours=lead_hours)):
        starts = max(rule.starts_at, now)
        instances = rule.instances or 0
        rate = floor_rate(snapshot, rule, now)
        if instances > least.instances or rate > least.jobs_per_hour:
            least = Floor(
                instances=max(instances, least.instances),
                jobs_per_hour=max(rate, least.jobs_per_hour),
                hours=min((starts - now).total_seconds() / 3600 or math.inf, least.hours),
                source=floor_source(rule.id)
                if rule.jobs is None
                else f"{rule_named(rule.id)}, for {plural(rule.jobs, 'job')}",
                rule_id=rule.id,
            )
    return least


def floor_rate(snapshot: Snapshot, rule: RuleTerms, now: datetime) -> float:
    """The jobs an hour that it asks for. A batch comes on top of the steady work, and all of it must start in time."""
    if rule.jobs is None:
        return rule.jobs_per_hour or 0.0
    deadline = periods.deadline_for(snapshot, rule.starts_at.timestamp(), now)
    hours = snapshot.policy.max_wait_minutes / 60
    if deadline:
        hours = periods.hours_to_start(snapshot, deadline, rule.starts_at)
    for_batch = bounds.batch_rate(rule.jobs, hours)
    # Once the batch may have come, the backlog speaks for the other work.
    if now >= rule.starts_at:
        return for_batch
    return recurring.steady_rate(snapshot.trend) + for_batch


def floor_source(rule_id: int) -> str:
    """How the reason of a step names the rule that it is for."""
    return rule_named(rule_id, "floor")


def to_keep(snapshot: Snapshot, demand: Demand, now: datetime) -> float:
    """The ready capacity worth paying for. It is above what launches aim at, so that the two never alternate."""
    trend = snapshot.trend
    scale = estimates.time_scale(snapshot)
    rate = recurring.unbroken_rate(trend)
    rate += min(snapshot.tuning.keep_swings * scale * trend.swing(), snapshot.tuning.most_kept_share * rate)
    wait = snapshot.policy.max_wait_minutes / 60 * snapshot.tuning.keep_wait_share - evictions.wait_in_hand(snapshot)
    due = deadlines(snapshot, demand, now, wait=wait)
    for_backlog = _steady_rate(snapshot, due) / estimates.trust(demand, snapshot.tuning)
    return max(rate, for_backlog, reserve_to_keep(snapshot, demand, now))


def reserve_to_keep(snapshot: Snapshot, demand: Demand, now: datetime) -> float:
    return sizing.reserve(snapshot, demand, 3, now) * (1 + snapshot.tuning.tolerance)


def can_spare(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    """Whether the work and the floors can do without this worker."""
    demand = snapshot.known_demand(now)
    if demand is None or snapshot.trend.doubt:
        return False
    rest = without(snapshot, worker)
    left = gap(rest, now)
    if left.capacity == capacity(snapshot, now):
        return True
    due = sizing.allowed(rest, demand, now)
    enough = left.capacity.planned + 1 > (snapshot.trend.arrivals_per_hour or 0.0)
    return enough and not left.jobs_per_hour and not left.instances and due.first_miss(left.capacity) is None


def without(snapshot: Snapshot, worker: Worker) -> Snapshot:
    return replace(snapshot, workers=tuple(other for other in snapshot.workers if other.label != worker.label))


def _can_wait(snapshot: Snapshot, demand: Demand, have: Capacity, short: float, miss: float, now: datetime) -> bool:
    """A boot for each stray job would cost more than the job. They wait while a failed launch could be repeated."""
    boot = estimates.typical_boot_minutes(snapshot) / 60
    spare = miss - boot - snapshot.tuning.shortest_work_hours * estimates.time_scale(snapshot)
    if short < snapshot.tuning.worth_a_start_gpus * snapshot.policy.expected_jobs_per_hour and spare > boot:
        return True
    return spare > 0 and not have.planned and _unseen_help(snapshot, demand, now)


def _unseen_help(snapshot: Snapshot, demand: Demand, now: datetime) -> bool:
    """Whether workers that the queue neither lists nor counts have lately taken jobs, and so may take these."""
    helped_at = snapshot.trend.helped_at
    unseen = demand.workers is None and demand.completed is None
    return unseen and helped_at is not None and abs(now - helped_at) < snapshot.tuning.help_lasts


def _steady_rate(snapshot: Snapshot, due: Deadlines) -> float:
    soonest = 0.25 * estimates.time_scale(snapshot) ** 2
    return max((jobs / max(hours, soonest) for hours, jobs in due.points), default=0.0)


def _need(snapshot: Snapshot, demand: Demand, missing: Gap, now: datetime) -> float:
    if missing.for_work:
        return max(missing.capacity.planned + missing.for_work, missing.floor.jobs_per_hour)
    wait = sizing.planned_wait(snapshot, demand)
    due = deadlines(snapshot, demand, now, wait=wait)
    for_backlog = min(_steady_rate(snapshot, due), missing.capacity.planned)
    return max(snapshot.trend.arrivals_per_hour or 0.0, for_backlog, missing.floor.jobs_per_hour)


def _timeliness(snapshot: Snapshot, demand: Demand, have: Capacity, wait: float | None, now: datetime) -> Timeliness:
    if not demand.pending:
        return Timeliness.ON_TIME
    if _oldest_is_late(snapshot, demand, now):
        return Timeliness.LATE
    if _will_be_late(snapshot, demand, have, now):
        return Timeliness.WILL_BE_LATE
    if wait is None:
        return Timeliness.WAITING
    if sizing.deadline_in_hand(snapshot, demand, now):
        at_risk = sizing.allowed(snapshot, demand, now).first_miss(have) is not None
    else:
        at_risk = wait > snapshot.policy.max_wait_minutes
    if at_risk:
        return Timeliness.AT_RISK
    return Timeliness.ON_TIME


def _oldest_is_late(snapshot: Snapshot, demand: Demand, now: datetime) -> bool:
    """A deadline that has passed needs no age from the queue."""
    deadline = sizing.deadline_of_oldest(snapshot, demand, now)
    if deadline and not demand.market_pending:
        return now >= deadline.ends_at
    return (demand.oldest_pending_seconds or 0) / 60 > curio.allowed_wait_minutes(snapshot, demand)


def _will_be_late(snapshot: Snapshot, demand: Demand, have: Capacity, now: datetime) -> bool:
    """Plans use nearly all of the wait, so a miss within their tolerance is no news."""
    wait = snapshot.policy.max_wait_minutes / 60 * (1 + snapshot.tuning.tolerance)
    due = deadlines(snapshot, demand, now, wait=wait, margin=False)
    missed = due.missed(have, estimates.typical_boot_minutes(snapshot) / 60)
    return missed >= max(snapshot.tuning.tolerance * demand.pending, 1)


def _longest_wait_minutes(snapshot: Snapshot, demand: Demand, have: Capacity, now: datetime) -> float | None:
    longest = ahead = 0.0
    for at, jobs in cohorts(snapshot, demand, now):
        ahead += jobs
        start = have.hours_for(ahead)
        if start is None:
            return None
        longest = max(longest, (now.timestamp() - at) / 60 + start * 60)
    return longest
