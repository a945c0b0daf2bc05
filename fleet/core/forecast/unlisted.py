"""Who does the work of a queue that counts completions but lists no workers.

What the rented workers don't explain is put down first to their speed, which leaves with them. Only what no likely
speed explains, or what gets done with none of them up, is taken for the operator's own workers.
"""

from dataclasses import replace

from fleet.core.forecast import estimates
from fleet.core.values.average import PRIOR_HOURS, SPEED_MEMORY_HOURS, blend, shows_speed
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Unlisted
from fleet.core.values.tuning import Tuning
from fleet.core.values.worker import Phase

# A worker may take jobs before it is counted as working, and finishes some while it drains.
MAY_WORK = frozenset({Phase.WARMING, Phase.WORKING, Phase.DRAINING})


def updated(snapshot: Snapshot, demand: Demand, completed: int, hours: float, *, busy: bool) -> Unlisted:
    known = snapshot.trend.unlisted
    alone = not any(worker.phase in MAY_WORK for worker in snapshot.workers)
    working = [worker for worker in snapshot.workers if worker.phase is Phase.WORKING]
    jobs = completed - hours * sum(estimates.worker_rate(snapshot, w) for w in working if w.busy_hours)
    expected = hours * sum(estimates.worker_rate(snapshot, w) for w in working if not w.busy_hours)
    if shows_speed(expected + hours * known.own_rate, jobs, busy=busy):
        known = _measured(known, snapshot.tuning, jobs, expected, hours, alone=alone)
    if not alone:
        return known
    own = known.alone.value(0.0, PRIOR_HOURS)
    if busy and not completed and not demand.running:
        overdue = known.overdue_jobs + own * hours
    else:
        overdue = 0.0
    if overdue > snapshot.tuning.silent_jobs:
        return Unlisted(speed_share=known.speed_share)
    return replace(known, own_rate=own, overdue_jobs=overdue)


def _measured(known: Unlisted, tuning: Tuning, jobs: float, expected: float, hours: float, *, alone: bool) -> Unlisted:
    done = known.done.including(jobs, hours, SPEED_MEMORY_HOURS)
    guessed = known.guessed.including(expected / known.speed_share, hours, SPEED_MEMORY_HOURS)
    if alone:
        by_own = known.alone.including(jobs, hours, SPEED_MEMORY_HOURS)
    else:
        by_own = known.alone
    total, guess, own = (each.value(0.0, PRIOR_HOURS) for each in (done, guessed, by_own))
    own = max(min(own, total - tuning.slowest_share * guess), total - tuning.fastest_share * guess, 0.0)
    rented_jobs = (total - own) * (done.weight + PRIOR_HOURS)
    share = max(blend(rented_jobs, guessed.amount, 1.0, tuning.prior_jobs), tuning.slowest_share)
    return replace(known, done=done, guessed=guessed, alone=by_own, own_rate=own, speed_share=share)
