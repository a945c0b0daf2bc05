"""Who does the work of a queue that counts completions but lists no workers.

What the rented workers don't explain is put down first to their speed, which leaves with them. Only what no likely
speed explains, or what gets done with none of them up, is taken for the operator's own workers.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fleet.core import estimates
from fleet.core.average import PRIOR_HOURS, SPEED_MEMORY_HOURS, Average, shows_speed
from fleet.core.worker import Phase

if TYPE_CHECKING:
    from fleet.core.snapshot import Snapshot

SLOWEST_SHARE, FASTEST_SHARE = 0.25, 1.3  # of the guessed speed
PRIOR_JOBS = 10.0  # the evidence that the guess is worth


@dataclass(frozen=True, slots=True, kw_only=True)
class Unlisted:
    """Rates are jobs an hour. It is stored as JSON, so every field has a default."""

    done: Average = field(default_factory=Average)  # by all but the rented workers that count their own jobs
    guessed: Average = field(default_factory=Average)  # for the other rented ones, over the same time
    alone: Average = field(default_factory=Average)  # done while none of those was up
    own_rate: float = 0.0
    speed_share: float = 1.0  # the rented workers' real speed over the guess


def updated(snapshot: Snapshot, completed: int, hours: float, *, busy: bool) -> Unlisted:
    before = snapshot.trend.unlisted
    working = [worker for worker in snapshot.workers if worker.phase is Phase.WORKING]
    jobs = completed - hours * sum(estimates.worker_rate(snapshot, w) for w in working if w.busy_hours)
    expected = hours * sum(estimates.worker_rate(snapshot, w) for w in working if not w.busy_hours)
    if not shows_speed(expected + hours * before.own_rate, jobs, busy=busy):
        return before
    done = before.done.including(jobs, hours, SPEED_MEMORY_HOURS)
    guessed = before.guessed.including(expected / before.speed_share, hours, SPEED_MEMORY_HOURS)
    alone = before.alone if expected else before.alone.including(jobs, hours, SPEED_MEMORY_HOURS)
    total, guess, own = (each.value(0.0, PRIOR_HOURS) for each in (done, guessed, alone))
    own = max(min(own, total - SLOWEST_SHARE * guess), total - FASTEST_SHARE * guess, 0.0)
    rented_jobs = (total - own) * (done.weight + PRIOR_HOURS)
    share = max((rented_jobs + PRIOR_JOBS) / (guessed.amount + PRIOR_JOBS), SLOWEST_SHARE)
    return Unlisted(done=done, guessed=guessed, alone=alone, own_rate=own, speed_share=share)
