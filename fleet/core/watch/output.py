"""What a worker holds and has finished, from the queue's counters or its own check-in."""

import math
from dataclasses import dataclass

from fleet.core.values.average import growth, next_peak
from fleet.core.values.demand import QueueWorker
from fleet.core.values.snapshot import STALE_AFTER
from fleet.core.values.worker import CheckIn, Output, Phase, Worker
from fleet.core.watch.sight import Sight

RECENT_ATTEMPTS = 20
RECENT_BUSY_HOURS = 3.0
# While nobody finishes anything, the queue may be stuck or the jobs long, so a stall counts for less.
LONE_STALL_WEIGHT = 0.25
# A worker is believed up to this many times the fleet's pace, and may get ahead by that much of an hour and a few jobs.
LEEWAY = 4.0
AHEAD_HOURS = 0.25
AHEAD_JOBS = 10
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
    entry = sight.entry(worker)
    count = _count(worker, entry)
    claim = _checked_claim(worker, count, sight)
    done = claim.done
    failures = count.new_failures
    running = _running(worker, entry, sight)
    present = before.present
    cordoned = before.cordoned
    if sight.queue is not None:
        present = entry is not None
        cordoned = bool(entry and entry.cordoned)

    # A slot that is free shows that what is pending isn't work for it.
    full = running is None or running >= max(min(before.most_running, worker.slots), 1)
    busy = count.was_read and worker.phase is Phase.WORKING and full and not cordoned
    in_a_row = 0 if done else before.failures_in_a_row + failures
    # Time in which jobs mostly fail would teach that the hardware is slow.
    spoiled = in_a_row >= 2 or failures > max(done, 1) or before.recent_failed > max(before.recent_done, 1)
    busy_hours = 0.0
    if busy and before.busy and sight.work_waited and not (claim.is_odd or spoiled):
        busy_hours = sight.minutes / 60
    busy_jobs = done if busy_hours else 0

    # What happens in an outage of ours, or without credit, is not held against the worker.
    answerable = sight.follows_last_reading and sight.has_credit
    answerable_failures = failures if answerable else 0
    stalled = before.stalled_minutes
    if done or failures:
        stalled = 0.0
    elif runs and answerable and worker.phase is Phase.WORKING:
        stalled = max(stalled + sight.minutes * _stall_weight(before, entry, running, sight), 0.0)

    attempts_kept = 1.0
    if before.recent_done + before.recent_failed > RECENT_ATTEMPTS and done + failures:
        attempts_kept = 0.5
    busy_kept = 1.0
    if before.recent_busy_hours > RECENT_BUSY_HOURS:
        busy_kept = 0.5
    output = Output(
        source=count.source,
        completed=count.completed,
        failed=count.failed,
        peaks=(
            next_peak(before.completed, count.completed, before.peaks[0]),
            next_peak(before.failed, count.failed, before.peaks[1]),
        ),
        counts_failures=count.counts_failures,
        failures_in_a_row=in_a_row,
        own_failures=before.own_failures + answerable_failures,
        cordoned_minutes=_cordoned_minutes(worker, cordoned, sight),
        claimed_rate=claim.rate,
        excess=claim.excess,
        odd_at=sight.now if claim.is_odd else before.odd_at,
        last_job_at=sight.now if done else before.last_job_at,
        listed=before.listed or entry is not None,
        present=present,
        cordoned=cordoned,
        busy=busy,
        most_running=max(before.most_running, running or 0),
        stalled_minutes=stalled,
        recent_done=before.recent_done * attempts_kept + done,
        recent_failed=before.recent_failed * attempts_kept + answerable_failures,
        recent_busy_hours=before.recent_busy_hours * busy_kept + busy_hours,
        recent_busy_jobs=before.recent_busy_jobs * busy_kept + busy_jobs,
    )
    return Progress(output, running, done, failures, busy_hours)


@dataclass(slots=True)
class _Count:
    """A worker's counters, and what they have gained since the last watch."""

    source: str
    completed: int
    failed: int
    counts_failures: bool
    was_read: bool = False
    new_jobs: int = 0
    new_failures: int = 0


def _count(worker: Worker, entry: QueueWorker | None) -> _Count:
    before = worker.tally.output
    source, counters = _counters(worker, entry)
    if counters is None:
        return _Count(source, before.completed, before.failed, before.counts_failures)
    count = _Count(source, counters.completed or 0, counters.failed or 0, counters.failed is not None, was_read=True)
    # What an instance did before we met it, or what another source has already counted, isn't new.
    if source == before.source or (not before.source and worker.tally.launch is not None):
        summed = bool(entry and entry.summed)
        count.new_jobs = _growth(before.completed, count.completed, before.peaks[0], summed=summed)
        count.new_failures = min(_growth(before.failed, count.failed, before.peaks[1], summed=summed), MOST_FAILURES)
    return count


@dataclass(slots=True)
class _Claim:
    """How many of the jobs that a worker reports are believed."""

    done: int
    rate: float  # as reported, for each slot
    excess: float
    is_odd: bool = False


def _checked_claim(worker: Worker, count: _Count, sight: Sight) -> _Claim:
    """A host that inflates its counter must not pass for the best value in the fleet."""
    before = worker.tally.output
    hours = sight.gap_minutes / 60
    slot_rate = sight.slot_rate
    if count.source != "queue":
        slot_rate = min(slot_rate, sight.counted_slot_rate)
    most = LEEWAY * worker.slots * slot_rate
    # Time in which its counter stood still is in its favour, since the counter may only have gone unread.
    excess = before.excess - most * hours
    done = count.new_jobs
    if not done:
        return _Claim(0, before.claimed_rate, excess)
    rate = done / worker.slots / max(hours, 1 / 60)
    is_odd = excess + done > most * AHEAD_HOURS + AHEAD_JOBS
    if is_odd:
        done = min(done, math.ceil(most / LEEWAY * hours))
    if done:
        excess = max(excess + done, 0.0)
    return _Claim(done, rate, excess, is_odd)


def _cordoned_minutes(worker: Worker, cordoned: bool, sight: Sight) -> float:
    before = worker.tally.output
    if not (cordoned and before.cordoned) or worker.phase is not Phase.WORKING:
        return 0.0
    if sight.follows_last_reading:
        return before.cordoned_minutes + sight.minutes
    return before.cordoned_minutes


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
    if 2 * now <= before and not summed:
        return now
    return 0


def _running(worker: Worker, entry: QueueWorker | None, sight: Sight) -> int | None:
    if entry is not None and entry.running is not None:
        return entry.running
    check_in = worker.check_in
    if check_in and check_in.running is not None and abs(sight.now - check_in.at) <= STALE_AFTER:
        return check_in.running
    # The queue lists a worker once it is up, so one of ours that it has never listed holds nothing.
    never_up = entry is None and worker.ready_at is None and not worker.tally.output.listed
    if never_up and sight.queue is not None and worker.name and not worker.adopted:
        return 0
    return None


def _stall_weight(before: Output, entry: QueueWorker | None, running: int | None, sight: Sight) -> float:
    """What a minute without a finished job adds to its stall. With no work for it, the stall shrinks instead."""
    dropped = before.listed and entry is None and sight.queue is not None
    if not dropped and not before.source:
        # Where nothing counts its jobs, holding one is the only sign of work.
        if running is None:
            return 0.0
        if running:
            return -math.inf
    if not (dropped or running or sight.work_waited):
        return -1.0
    if sight.queue_moved:
        return 1.0
    return LONE_STALL_WEIGHT
