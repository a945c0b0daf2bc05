"""What the fleet can do, and from when. Times are hours from now."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from datetime import datetime

from fleet.core import estimates
from fleet.core.forecast.speeds import own_rate
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.timeouts import hours_under_contract
from fleet.core.values.worker import ACTIVE, Worker

LONG_JOBS_PER_HOUR = 4  # in one slot
WEEK_MINUTES = 7 * 24 * 60


@dataclass(frozen=True, slots=True)
class Source:
    rate: float  # discounted by the chance that it never starts
    start: float
    end: float
    at_once: float = 0.0  # jobs that it takes as it starts, however long they are


@dataclass(frozen=True, slots=True, kw_only=True)
class Capacity:
    """In jobs an hour."""

    ready: float
    booting: float
    proposed: float
    own: float
    instances: int
    steady: float  # the part that works now, with no end in sight
    changing: tuple[Source, ...]  # the rest
    free_slots: int = 0  # that hold no job, booting and proposed ones included

    @property
    def planned(self) -> float:
        return self.ready + self.booting + self.proposed + self.own

    def jobs_by(self, hours: float) -> float:
        jobs = self.steady * max(hours, 0.0)
        for source in self.changing:
            if hours > source.start:
                jobs += source.at_once + source.rate * (min(hours, source.end) - source.start)
        return jobs

    def hours_for(self, jobs: float) -> float | None:
        """Until that many have started, to the minute. None if it takes over a week."""
        minutes = bisect_left(range(WEEK_MINUTES), jobs, key=lambda minute: self.jobs_by(minute / 60))
        if minutes < WEEK_MINUTES:
            return minutes / 60
        return None


def serving(snapshot: Snapshot) -> list[Worker]:
    """The workers that count, taking every proposal as approved."""
    proposed = {step.label: step.kind for step in snapshot.proposals}
    return [
        worker
        for worker in snapshot.workers
        if worker.fault is None
        and (worker.phase in ACTIVE or proposed.get(worker.label) in (StepKind.RESUME, StepKind.START))
        and proposed.get(worker.label) not in (StepKind.RELEASE, StepKind.DESTROY, StepKind.STOP)
    ]


def capacity(snapshot: Snapshot, now: datetime) -> Capacity:
    demand = snapshot.known_demand(now)
    workers = serving(snapshot)
    trust = estimates.trust(demand, snapshot.tuning)
    ready = booting = proposed = steady = 0.0
    changing = []
    free = 0
    for worker in workers:
        if _counted_as_own(worker, demand) or _is_missing(snapshot, worker):
            continue
        rate = estimates.worker_rate(snapshot, worker)
        end = _hours_left(snapshot, worker, now)
        if worker.busy_hours:
            sure = rate
        else:
            sure = rate * min(trust, estimates.class_trust(snapshot, worker.host))
        if worker.ready_at is None:
            booting += rate
            start, chance = _boot_ahead(snapshot, worker, now)
            slots = estimates.worker_slots(snapshot, worker)
            changing.append(Source(sure * chance, start, max(end, start), _at_once(slots, rate) * chance))
            free += slots
            continue
        ready += rate
        if worker.running is not None:
            free += max(estimates.worker_slots(snapshot, worker) - worker.running, 0)
        if end < math.inf:
            changing.append(Source(sure, 0.0, end))
        else:
            steady += sure

    quotes = [step.quote for step in snapshot.proposals if step.quote]
    for quote in quotes:
        rate = estimates.host_rate(snapshot, quote.host)
        proposed += rate
        chance = min(trust, estimates.class_trust(snapshot, quote.host))
        chance *= 1 - estimates.failure_chance(snapshot, quote.host)
        slots = estimates.host_slots(snapshot, quote.host)
        boot = estimates.boot_minutes(snapshot, quote.host) / 60
        changing.append(Source(rate * chance, boot, math.inf, _at_once(slots, rate) * chance))
        free += slots

    own = own_rate(snapshot, demand) if demand else 0.0
    return Capacity(
        ready=ready,
        booting=booting,
        proposed=proposed,
        own=own,
        instances=len(workers) + len(quotes),
        steady=steady + own,
        changing=tuple(changing),
        free_slots=free,
    )


def _at_once(slots: int, rate: float) -> float:
    """Each slot starts one job as soon as it is up. That matters only for long jobs, where the rate would miss it."""
    if rate < LONG_JOBS_PER_HOUR * slots:
        return slots
    return 0.0


def _is_missing(snapshot: Snapshot, worker: Worker) -> bool:
    """The queue has stopped listing it, for longer than a hiccup."""
    patience = snapshot.policy.max_wait_minutes / 12
    return worker.ready_at is not None and worker.has_left_queue and worker.tally.output.stalled_minutes > patience


def _counted_as_own(worker: Worker, demand: Demand | None) -> bool:
    """If it works at all, the queue lists it under a name that we don't know."""
    return worker.unmatched and demand is not None and demand.workers is not None


def _hours_left(snapshot: Snapshot, worker: Worker, now: datetime) -> float:
    if worker.ends_at is None:
        return math.inf
    hours = hours_under_contract(worker.ends_at, snapshot.policy, now)
    if hours < 24:
        return max(hours, 0.0)
    return math.inf


def _boot_ahead(snapshot: Snapshot, worker: Worker, now: datetime) -> tuple[float, float]:
    """The hours until it should be ready, and the chance that it ever is."""
    boot = estimates.boot_minutes(snapshot, worker.host) / 60
    if worker.restarted:
        boot = estimates.restart_minutes(snapshot.policy) / 60
    left = boot - (now - (worker.tally.restarted_at or worker.requested_at)).total_seconds() / 3600
    failure = estimates.failure_chance(snapshot, worker.host)
    spread = snapshot.tuning.boot_spread * boot
    still_booting = (1 - failure) * math.exp(min(left / spread, 0.0))
    return max(left, spread / 2), still_booting / (still_booting + failure)
