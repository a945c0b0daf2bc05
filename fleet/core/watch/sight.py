"""What one watch could see, and how much time it can vouch for. A reading of the queue is cleaned here before use."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from statistics import median_low

from fleet.core import curio
from fleet.core.pools import all_workers
from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.policy import PolicyValues
from fleet.core.values.snapshot import Reading, Snapshot
from fleet.core.values.trend import Stillness
from fleet.core.values.worker import Phase, Worker

# A longer gap between watches is a clock jump or a server that was off. No worker answers for the rest of it.
LONGEST_STEP_MINUTES = 15.0


# Sums of valid figures can pass what a column holds.
MOST_JOBS = 10**9
MOST_COUNTED = 10**15
OLDEST_SECONDS = 366 * 86_400  # beyond this, a timestamp was missing
FROZEN_AGE_MINUTES = 20  # a live queue's oldest job gets older with every reading
FROZEN_MINUTES = 10
FROZEN_JOBS = 20  # where several workers take longer than that for this many jobs, their time counts
LONE_MINUTES = 180  # one worker may simply hang, and is given the time to be found out first


@dataclass(frozen=True, slots=True, kw_only=True)
class Sight:
    now: datetime
    started_at: datetime
    policy: PolicyValues
    gap_minutes: float  # since the last watch
    minutes: float  # the part of that gap that counts
    demand: Demand | None
    queue: Mapping[str, QueueWorker] | None  # by name; None when the queue lists no workers
    has_credit: bool
    follows_last_reading: bool  # this reading of the queue closely follows another
    work_waited: bool  # at both readings
    queue_moved: bool  # somebody finished a job between them
    lists_most_workers: bool = False  # most of our working instances are still in the queue's list, if there is one
    slot_rate: float = math.inf  # what the fleet as a whole shows one slot to do
    counted_slot_rate: float = math.inf  # what the queue's own count leaves room for

    @property
    def can_judge_workers(self) -> bool:
        """With the queue down or the credit gone, a healthy worker looks like a sick one."""
        return self.demand is not None and self.has_credit

    def entry(self, worker: Worker) -> QueueWorker | None:
        """What the queue says about this worker."""
        if self.queue and worker.name:
            return self.queue.get(worker.name)
        return None


def sight_of(snapshot: Snapshot, reading: Reading, now: datetime) -> Sight:
    before = snapshot.demand
    demand = reading.demand
    gap = max(minutes_between(snapshot.notes.watched_at or now, now), 0.0)
    credit = snapshot.credit if reading.credit is None else reading.credit
    if demand is None or demand.workers is None:
        queue = None
    else:
        queue = {entry.name: entry for entry in demand.workers}
    follows_last_reading = work_waited = queue_moved = False
    if before is not None and demand is not None and 0 < gap <= LONGEST_STEP_MINUTES:
        follows_last_reading = True
        untaken = snapshot.trend.untaken
        work_waited = min(before.pending, demand.pending) > (untaken.set_aside if untaken else 0)
        queue_moved = _moved(before, demand, queue or {})
    expected = snapshot.policy.expected_jobs_per_hour
    trend = snapshot.trend
    working = [worker for worker in snapshot.workers if worker.phase is Phase.WORKING]
    counted = math.inf
    if working and demand and demand.completed is not None:
        counted = max(trend.done_per_hour, trend.arrivals_per_hour or 0.0) / sum(worker.slots for worker in working)
    listed = [worker.name in (queue or ()) for worker in working if worker.tally.output.listed]
    return Sight(
        lists_most_workers=queue is not None and 2 * sum(listed) >= len(listed),
        slot_rate=max(median_low([_slot_rate(worker) for worker in working] or [0.0]), expected),
        counted_slot_rate=max(counted, expected),
        now=now,
        started_at=reading.started_at,
        policy=snapshot.policy,
        gap_minutes=gap,
        minutes=min(gap, LONGEST_STEP_MINUTES),
        demand=demand,
        queue=queue,
        has_credit=credit is None or credit > 0,
        follows_last_reading=follows_last_reading,
        work_waited=work_waited,
        queue_moved=queue_moved,
    )


def minutes_between(start: datetime, end: datetime) -> float:
    return (end - start).total_seconds() / 60


def _slot_rate(worker: Worker) -> float:
    claimed = worker.tally.output.claimed_rate
    if not worker.busy_hours:
        return claimed
    return max(worker.busy_jobs / worker.busy_hours / worker.slots, claimed)


def _moved(before: Demand, after: Demand, queue: Mapping[str, QueueWorker]) -> bool:
    if (after.completed or 0) > (before.completed or 0):
        return True
    earlier = (entry for entry in before.workers or () if entry.name in queue)
    return any((queue[entry.name].completed or 0) > (entry.completed or 0) for entry in earlier)


def with_orphans_pending(demand: Demand, snapshot: Snapshot) -> Demand:
    """The queue can't know that an instance is gone or stopped. We do, and its jobs need another worker."""
    if not demand.held_by:
        return demand
    alive = {worker.name for worker in all_workers(snapshot) if not worker.is_stopped}
    gone = {name for name, _ in demand.held_by if name.startswith(snapshot.label_prefix) and name not in alive}
    jobs = sum(count for name, count in demand.held_by if name in gone)
    return replace(
        demand,
        pending=demand.pending + jobs,
        running=demand.running and demand.running - jobs,
        workers=demand.workers and tuple(worker for worker in demand.workers if worker.name not in gone),
        held_by=(),
    )


def bounded(demand: Demand) -> Demand:
    age = demand.oldest_pending_seconds
    workers = demand.workers
    counts_fit = max(demand.pending, demand.upcoming) <= MOST_JOBS and _fits(demand) and all(map(_fits, workers or ()))
    if counts_fit and 0 <= (age or 0) <= OLDEST_SECONDS:
        return demand
    return replace(
        demand,
        pending=min(demand.pending, MOST_JOBS),
        upcoming=min(demand.upcoming, MOST_JOBS),
        running=_at_most(demand.running, MOST_JOBS),
        completed=_at_most(demand.completed, MOST_COUNTED),
        oldest_pending_seconds=max(age, 0.0) if age is not None and age <= OLDEST_SECONDS else None,
        workers=workers and tuple(map(_bounded_worker, workers)),
    )


def stillness_of(snapshot: Snapshot, demand: Demand | None, now: datetime) -> Stillness | None:
    """An exporter that has stopped goes on serving its last answer, and every worker then seems to stall."""
    still = snapshot.trend.stillness
    if demand is None:
        return still
    workers = demand.workers or ()
    age = demand.oldest_pending_seconds
    busy = sum(bool(entry.running) for entry in workers)
    if not (demand.pending or demand.running or busy):
        return None
    done = sum((entry.completed or 0) + (entry.failed or 0) for entry in workers) + (demand.failed or 0)
    figures = (demand.pending, demand.running, demand.completed, age, demand.upcoming, len(workers), busy, float(done))
    if still is None or still.figures != figures:
        return Stillness(figures=figures)
    step = minutes_between(snapshot.notes.watched_at or now, now)
    ticks = bool(age and demand.pending)
    # Nothing need move while the first workers boot.
    working = busy or (demand.workers is None and any(worker.phase is Phase.WORKING for worker in snapshot.workers))
    minutes = still.minutes
    if ticks or working:
        minutes += min(max(step, 0.0), LONGEST_STEP_MINUTES)
    rate = min(snapshot.policy.expected_jobs_per_hour, snapshot.trend.best_gpu_rate or float("inf"))
    least = FROZEN_MINUTES if busy > 1 else LONE_MINUTES
    allowed = max(least, 60 * max(FROZEN_JOBS / max(busy, 1), 2) / rate)
    if ticks:
        allowed = min(allowed, FROZEN_AGE_MINUTES)
    hides_its_work = curio.hides_its_backlog(demand) and demand.completed is None and not busy
    frozen = minutes >= allowed and not hides_its_work
    return Stillness(figures=figures, minutes=minutes, frozen=frozen)


def _fits(counts: Demand | QueueWorker) -> bool:
    return (counts.running or 0) <= MOST_JOBS and (counts.completed or 0) <= MOST_COUNTED


def _bounded_worker(entry: QueueWorker) -> QueueWorker:
    return replace(entry, running=_at_most(entry.running, MOST_JOBS), completed=_at_most(entry.completed, MOST_COUNTED))


def _at_most(count: int | None, most: int) -> int | None:
    return count and min(count, most)
