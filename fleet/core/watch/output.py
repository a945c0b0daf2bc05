"""What a worker holds and has finished, from the queue's counters or its own check-in."""

import math
from dataclasses import dataclass

from fleet.core.values.average import growth
from fleet.core.values.demand import QueueWorker
from fleet.core.values.snapshot import STALE_AFTER
from fleet.core.values.worker import CheckIn, Output, Phase, Worker
from fleet.core.watch.sight import Sight

RECENT_ATTEMPTS = 20
RECENT_BUSY_HOURS = 3.0
# While nobody finishes anything, the queue may be stuck or the jobs long, so a stall counts for less.
LONE_STALL_WEIGHT = 0.25
# A worker is believed up to this many times the fleet's pace, and may get ahead by that much of an hour and a few jobs.
LEEWAY, AHEAD_HOURS, AHEAD_JOBS = 4.0, 0.25, 10
MOST_FAILURES = 10**6  # between two readings


@dataclass(slots=True)
class Progress:
    """Since the last watch."""

    output: Output
    running: int | None
    done: int
    failed: int
    busy_hours: float


def progress(worker: Worker, sight: Sight, *, runs: bool) -> Progress:
    """`runs` says that this watch's listing showed the instance running."""
    before = worker.tally.output
    entry = sight.queue.get(worker.name) if sight.queue and worker.name else None
    source, counters = _counters(worker, entry)
    completed = before.completed
    failed = before.failed
    done = failures = 0
    if counters is not None:
        completed, failed = counters.completed or 0, counters.failed or 0
        # What an instance did before we met it, or what another source has already counted, isn't new.
        if source == before.source or (not before.source and worker.tally.launch is not None):
            summed = bool(entry and entry.summed)
            done = _growth(before.completed, completed, before.peaks[0], summed=summed)
            failures = min(_growth(before.failed, failed, before.peaks[1], summed=summed), MOST_FAILURES)

    hours, gpus = sight.gap_minutes / 60, max(worker.host.num_gpus, 1)
    claimed_rate = done / gpus / max(hours, 1 / 60) if done else before.claimed_rate
    most = LEEWAY * gpus * (sight.gpu_rate if source == "queue" else min(sight.gpu_rate, sight.counted_gpu_rate))
    # Time in which its counter stood still is in its favour, since the counter may only have gone unread.
    excess = before.excess - most * hours
    if odd := done > 0 and excess + done > most * AHEAD_HOURS + AHEAD_JOBS:
        done = min(done, math.ceil(most / LEEWAY * hours))
    if done:
        excess = max(excess + done, 0.0)

    running = _running(worker, entry, sight)
    cordoned = before.cordoned if sight.queue is None else bool(entry and entry.cordoned)
    # A GPU that is free shows that what is pending isn't work for it.
    full = running is None or running >= max(min(before.most_running, gpus), 1)
    busy = counters is not None and worker.phase is Phase.WORKING and full and not cordoned
    in_a_row = 0 if done else before.failures_in_a_row + failures
    # Time in which jobs mostly fail would teach that the hardware is slow.
    spoiled = in_a_row >= 2 or failures > max(done, 1) or before.recent_failed > max(before.recent_done, 1)
    busy_hours = sight.minutes / 60 if busy and before.busy and sight.work_waited and not (odd or spoiled) else 0.0
    stalled = 0.0 if done or failures else before.stalled_minutes
    if (
        not (done or failures)
        and runs
        and sight.follows_last_reading
        and sight.has_credit
        and worker.phase is Phase.WORKING
    ):
        stalled = max(stalled + sight.minutes * _stall_weight(before, entry, running, sight), 0.0)

    attempts_kept = 0.5 if before.recent_done + before.recent_failed > RECENT_ATTEMPTS and done + failures else 1.0
    answerable_failures = failures if sight.follows_last_reading and sight.has_credit else 0
    busy_kept = 0.5 if before.recent_busy_hours > RECENT_BUSY_HOURS else 1.0
    output = Output(
        source=source,
        completed=completed,
        failed=failed,
        peaks=(
            before.completed if completed < before.completed else before.peaks[0],
            before.failed if failed < before.failed else before.peaks[1],
        ),
        counts_failures=before.counts_failures if counters is None else counters.failed is not None,
        failures_in_a_row=in_a_row,
        own_failures=before.own_failures + answerable_failures,
        cordoned_minutes=_cordoned_minutes(worker, cordoned, sight),
        claimed_rate=claimed_rate,
        excess=excess,
        odd_at=sight.now if odd else before.odd_at,
        listed=before.listed or entry is not None,
        present=before.present if sight.queue is None else entry is not None,
        cordoned=cordoned,
        busy=busy,
        most_running=max(before.most_running, running or 0),
        stalled_minutes=stalled,
        recent_done=before.recent_done * attempts_kept + done,
        recent_failed=before.recent_failed * attempts_kept + answerable_failures,
        recent_busy_hours=before.recent_busy_hours * busy_kept + busy_hours,
        recent_busy_jobs=before.recent_busy_jobs * busy_kept + (done if busy_hours else 0),
    )
    return Progress(output, running, done, failures, busy_hours)


def _cordoned_minutes(worker: Worker, cordoned: bool, sight: Sight) -> float:
    before = worker.tally.output
    if not (cordoned and before.cordoned) or worker.phase is not Phase.WORKING:
        return 0.0
    return before.cordoned_minutes + (sight.minutes if sight.follows_last_reading else 0.0)


def _counters(worker: Worker, entry: QueueWorker | None) -> tuple[str, QueueWorker | CheckIn | None]:
    source = worker.tally.output.source
    if entry is not None and entry.completed is not None:
        return "queue", entry
    if source != "queue" and worker.check_in and worker.check_in.completed is not None:
        return "check_in", worker.check_in
    return source, None


def _growth(before: int, now: int, peak: int, *, summed: bool) -> int:
    """A counter that fell most of the way has restarted from zero."""
    grown = growth(before, now, peak)
    if grown is not None:
        return grown
    return now if 2 * now <= before and not summed else 0


def _running(worker: Worker, entry: QueueWorker | None, sight: Sight) -> int | None:
    if entry is not None and entry.running is not None:
        return entry.running
    check_in = worker.check_in
    if check_in and check_in.running is not None and abs(sight.now - check_in.at) <= STALE_AFTER:
        return check_in.running
    # The queue lists a worker once it is up, so one of ours that it has never listed holds nothing.
    never_up = entry is None and worker.ready_at is None and not worker.tally.output.listed
    return 0 if never_up and sight.queue is not None and worker.name and not worker.adopted else None


def _stall_weight(before: Output, entry: QueueWorker | None, running: int | None, sight: Sight) -> float:
    """How much a minute without a finished job tells against it. Rightful idleness counts in its favour."""
    dropped = before.listed and entry is None and sight.queue is not None
    if not dropped and not before.source:
        # Where nothing counts its jobs, holding one is the only sign of work.
        if running is None:
            return 0.0
        if running:
            return -math.inf
    if not (dropped or running or sight.work_waited):
        return -1.0
    return 1.0 if sight.queue_moved else LONE_STALL_WEIGHT
