"""What one watch could see, and how much time it can vouch for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from statistics import median_low

from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.policy import PolicyValues
from fleet.core.values.snapshot import Reading, Snapshot
from fleet.core.values.worker import Phase, Worker

# A longer gap between watches is a clock jump or a server that was off. No worker answers for the rest of it.
LONGEST_STEP_MINUTES = 15.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Sight:
    now: datetime
    started_at: datetime
    policy: PolicyValues
    gap_minutes: float  # since the last watch
    minutes: float  # the part of that gap that counts
    demand: Demand | None
    queue: Mapping[str, QueueWorker] | None  # by name; None when the queue lists no workers
    funded: bool
    unbroken: bool  # this reading of the queue closely follows another
    work_waited: bool  # at both readings
    queue_moved: bool  # somebody finished a job between them
    list_holds: bool = False  # most of our working instances are still in the queue's list, if there is one
    gpu_rate: float = math.inf  # what the fleet as a whole shows one GPU to do
    counted_gpu_rate: float = math.inf  # what the queue's own count leaves room for

    @property
    def fair(self) -> bool:
        """With the queue down or the credit gone, a healthy worker looks like a sick one."""
        return self.demand is not None and self.funded


def sight_of(snapshot: Snapshot, reading: Reading, now: datetime) -> Sight:
    before = snapshot.demand
    demand = reading.demand
    gap = max(minutes_between(snapshot.notes.watched_at or now, now), 0.0)
    credit = snapshot.credit if reading.credit is None else reading.credit
    if demand is None or demand.workers is None:
        queue = None
    else:
        queue = {entry.name: entry for entry in demand.workers}
    unbroken = work_waited = queue_moved = False
    if before is not None and demand is not None and 0 < gap <= LONGEST_STEP_MINUTES:
        unbroken = True
        untaken = snapshot.trend.untaken
        work_waited = min(before.pending, demand.pending) > (untaken.set_aside if untaken else 0)
        queue_moved = _moved(before, demand, queue or {})
    expected = snapshot.policy.expected_jobs_per_hour
    trend = snapshot.trend
    working = [worker for worker in snapshot.workers if worker.phase is Phase.WORKING]
    counted = math.inf
    if working and demand and demand.completed is not None:
        counted = max(trend.done_per_hour, trend.arrivals_per_hour or 0.0) / sum(w.host.num_gpus or 1 for w in working)
    listed = [worker.name in (queue or ()) for worker in working if worker.tally.output.listed]
    return Sight(
        list_holds=queue is not None and 2 * sum(listed) >= len(listed),
        gpu_rate=max(median_low([_gpu_rate(worker) for worker in working] or [0.0]), expected),
        counted_gpu_rate=max(counted, expected),
        now=now,
        started_at=reading.started_at,
        policy=snapshot.policy,
        gap_minutes=gap,
        minutes=min(gap, LONGEST_STEP_MINUTES),
        demand=demand,
        queue=queue,
        funded=credit is None or credit > 0,
        unbroken=unbroken,
        work_waited=work_waited,
        queue_moved=queue_moved,
    )


def minutes_between(start: datetime, end: datetime) -> float:
    return (end - start).total_seconds() / 60


def _gpu_rate(worker: Worker) -> float:
    if worker.busy_hours:
        measured = worker.busy_jobs / worker.busy_hours / (worker.host.num_gpus or 1)
    else:
        measured = 0.0
    return max(measured, worker.tally.output.claimed_rate)


def _moved(before: Demand, after: Demand, queue: Mapping[str, QueueWorker]) -> bool:
    if (after.completed or 0) > (before.completed or 0):
        return True
    earlier = (entry for entry in before.workers or () if entry.name in queue)
    return any((queue[entry.name].completed or 0) > (entry.completed or 0) for entry in earlier)
