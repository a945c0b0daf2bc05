"""What is done to a reading of the queue before anything sees it: figures are bounded, and a frozen one is unknown."""

from dataclasses import replace
from datetime import datetime

from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.doubts import Stillness
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase
from fleet.core.watch.sight import LONGEST_STEP_MINUTES, minutes_between

# Sums of valid figures can pass what a column holds.
MOST_JOBS, MOST_COUNTED = 10**9, 10**15
OLDEST_SECONDS = 366 * 86_400  # beyond this, a timestamp was missing
FROZEN_AGE_MINUTES = 20  # an age must tick
FROZEN_MINUTES, FROZEN_JOBS = 10, 20  # or the time that several workers take for this many jobs
LONE_MINUTES = 180  # one worker may simply hang, and is given the time to be found out first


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


def stillness(snapshot: Snapshot, demand: Demand | None, now: datetime) -> Stillness | None:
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
    minutes = still.minutes + (min(max(step, 0.0), LONGEST_STEP_MINUTES) if ticks or working else 0.0)
    rate = min(snapshot.policy.expected_jobs_per_hour, snapshot.trend.best_gpu_rate or float("inf"))
    allowed = max(FROZEN_MINUTES if busy > 1 else LONE_MINUTES, 60 * max(FROZEN_JOBS / max(busy, 1), 2) / rate)
    hides_its_work = demand.self_limited and demand.completed is None and not busy
    frozen = minutes >= (min(FROZEN_AGE_MINUTES, allowed) if ticks else allowed) and not hides_its_work
    return Stillness(figures=figures, minutes=minutes, frozen=frozen)


def _fits(counts: Demand | QueueWorker) -> bool:
    return (counts.running or 0) <= MOST_JOBS and (counts.completed or 0) <= MOST_COUNTED


def _bounded_worker(entry: QueueWorker) -> QueueWorker:
    return replace(entry, running=_at_most(entry.running, MOST_JOBS), completed=_at_most(entry.completed, MOST_COUNTED))


def _at_most(count: int | None, most: int) -> int | None:
    return count and min(count, most)
