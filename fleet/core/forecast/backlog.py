"""The jobs that wait: when they arrived, which are still to come, and which no worker is ever given.

The queue tells at most the age of the oldest job, so the rest is worked out from one reading to the next.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core import curio
from fleet.core.values.demand import Demand
from fleet.core.values.market import RentalStatus
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Cohorts, Promise, Untaken
from fleet.core.values.worker import Phase, Worker

COHORT_SECONDS = 290
MOST_COHORTS = 48

UPCOMING_PATIENCE = timedelta(minutes=150)  # twice as far as the look-ahead sees

FEW_JOBS = 10  # more than this beside idle workers points at the workers, unless other jobs get done
PROOF_MINUTES = 15.0
WITNESSES = 2  # machines
TRIED_AGAIN_AFTER = timedelta(hours=24)


def first_cohorts(demand: Demand, now: datetime) -> Cohorts:
    """With no earlier reading, the jobs are taken to have arrived evenly since the oldest."""
    if demand.pending <= 0:
        return ()
    age = demand.oldest_pending_seconds or 0.0
    count = min(int(age / COHORT_SECONDS) + 1, MOST_COHORTS, demand.pending)
    return tuple((now.timestamp() - age * (1 - index / count), demand.pending / count) for index in range(count))


def next_cohorts(
    cohorts: Cohorts,
    arrived: float,
    demand: Demand,
    since: datetime,
    now: datetime,
    seen_at: datetime | None = None,
    scale: float = 1.0,
) -> Cohorts:
    """Jobs are taken to start in order, so the pending ones are the latest to have arrived."""
    if demand.pending <= 0:
        return ()
    arrived = max(arrived, demand.pending - sum(jobs for _, jobs in cohorts))
    at = (since.timestamp() + (seen_at or now).timestamp()) / 2
    if cohorts and at - cohorts[-1][0] < COHORT_SECONDS * scale:
        cohorts = (*cohorts[:-1], (cohorts[-1][0], cohorts[-1][1] + arrived))
    elif arrived > 0:
        cohorts = (*cohorts, (at, arrived))

    # An older job than ours may be a lone retry, but none can be older than the queue says.
    age = demand.oldest_pending_seconds
    earliest = 0.0 if age is None else now.timestamp() - age
    kept: list[tuple[float, float]] = []
    left = float(demand.pending)
    for at, jobs in reversed(cohorts):
        last = jobs >= left or at <= earliest
        kept.append((max(at, earliest), left if last else jobs))
        left -= jobs
        if last:
            break
    return _thinned(kept[::-1])


def _thinned(cohorts: list[tuple[float, float]]) -> Cohorts:
    """The closest neighbours merge, under the older time, so that no job comes to look younger than it is."""
    while len(cohorts) > MOST_COHORTS:
        index = min(range(1, len(cohorts)), key=lambda later: cohorts[later][0] - cohorts[later - 1][0])
        (at, jobs), (_, more) = cohorts[index - 1 : index + 1]
        cohorts[index - 1 : index + 1] = [(at, jobs + more)]
    return tuple(cohorts)


def next_promise(promise: Promise | None, demand: Demand, arrived: float, now: datetime) -> Promise | None:
    """Upcoming jobs that never come stop counting, or a stuck step before the queue would keep a fleet waiting."""
    if not demand.upcoming:
        return None
    if promise is None or now < promise.at:
        return Promise(at=now, jobs=demand.upcoming)
    promise = replace(promise, arrived=promise.arrived + arrived)
    if now - promise.at < UPCOMING_PATIENCE:
        return promise
    # Arrivals are partly guessed, so a small shortfall is no broken promise.
    missing = round(promise.jobs - promise.arrived)
    return Promise(at=now, jobs=demand.upcoming, overdue=missing if missing > promise.arrived else 0)


def overdue_upcoming(snapshot: Snapshot, demand: Demand) -> int:
    promise = snapshot.trend.promise
    if promise:
        return min(max(round(promise.overdue - promise.arrived), 0), demand.upcoming)
    return 0


def expected_upcoming(snapshot: Snapshot, demand: Demand) -> int:
    return demand.upcoming - overdue_upcoming(snapshot, demand)


def without_untaken(demand: Demand, untaken: Untaken | None) -> Demand:
    """The oldest job is an untaken one, so its age would make all the others look late."""
    if not untaken or not untaken.set_aside:
        return demand
    return replace(demand, pending=max(demand.pending - untaken.set_aside, 0), oldest_pending_seconds=None)


def next_untaken(snapshot: Snapshot, demand: Demand, now: datetime) -> Untaken | None:
    """Tells jobs that no worker is given from workers that take no jobs. Renting can't help the first."""
    known = snapshot.trend.untaken
    before = snapshot.demand
    if not demand.pending or curio.hides_its_backlog(demand) or (known and _has_left(known, demand, now)):
        return None
    if known:
        known = replace(known, jobs=min(known.jobs, demand.pending))
    if before is None or not before.pending or snapshot.demand_at is None:
        return known
    minutes = min(max((now - snapshot.demand_at) / timedelta(minutes=1), 0.0), PROOF_MINUTES)
    # A worker whose jobs fail rests between them, and that shows nothing about the jobs that wait.
    if _failed(demand) > _failed(before):
        takers = 0
    else:
        takers = _idle_takers(snapshot, demand)
    done = takers and _completed(demand) - _completed(before)
    # Workers that get through their jobs aren't idle, whatever they held at the two instants.
    if takers and _idle_takers(snapshot, before) and done <= 1 + takers * minutes * _jobs_a_minute(snapshot) / 2:
        known = known or Untaken(jobs=min(before.pending, demand.pending), since=snapshot.demand_at)
        return _witnessed(snapshot, known, minutes, done > 0 and _by_the_idle(before, demand), now)
    if known is None or known.proven_at:
        return known
    if known.minutes > minutes or not _running(demand):
        return replace(known, minutes=known.minutes - minutes)
    return None


def _has_left(known: Untaken, demand: Demand, now: datetime) -> bool:
    age = demand.oldest_pending_seconds
    started = age is not None and age + 60 < (now - known.since).total_seconds()
    return started or (known.proven_at is not None and abs(now - known.proven_at) >= TRIED_AGAIN_AFTER)


def _witnessed(snapshot: Snapshot, known: Untaken, minutes: float, overtaken: bool, now: datetime) -> Untaken:
    idle = (w.host.machine_id for w in snapshot.workers if _is_up(w) and not w.running)
    machines = tuple(dict.fromkeys([*known.machines, *idle]))[:WITNESSES]
    minutes = max(known.minutes, 0.0) + minutes
    overtaken = known.overtaken or overtaken
    proven = minutes >= PROOF_MINUTES and (overtaken or (known.jobs <= FEW_JOBS and len(machines) >= WITNESSES))
    return replace(known, minutes=minutes, machines=machines, overtaken=overtaken, proven_at=now if proven else None)


def _is_up(worker: Worker) -> bool:
    return worker.phase is Phase.WORKING and worker.status is RentalStatus.RUNNING


def _idle_takers(snapshot: Snapshot, demand: Demand) -> int:
    """How many of our workers could take a job, if most of them hold none. Otherwise zero."""
    ours = {worker.name for worker in snapshot.workers if _is_up(worker)}
    if demand.workers is None:
        if demand.running is not None and 2 * demand.running < len(ours):
            return len(ours)
        return 0
    idle = [entry.running == 0 for entry in demand.workers if entry.name in ours and not entry.cordoned]
    if 2 * sum(idle) > len(idle):
        return len(idle)
    return 0


def _by_the_idle(before: Demand, demand: Demand) -> bool:
    """Only a worker that finishes a job and is idle again proves that it would take the others."""
    idle = {entry.name: entry.completed for entry in before.workers or () if entry.running == 0}
    still_idle = (entry for entry in demand.workers or () if entry.running == 0 and entry.name in idle)
    return demand.workers is None or any(entry.completed != idle[entry.name] for entry in still_idle)


def _running(demand: Demand) -> bool:
    return bool(demand.running or any(entry.running for entry in demand.workers or ()))


def _completed(demand: Demand) -> int:
    if demand.completed is None:
        return sum(entry.completed or 0 for entry in demand.workers or ())
    return demand.completed


def _failed(demand: Demand) -> int:
    if demand.failed is None:
        return sum(entry.failed or 0 for entry in demand.workers or ())
    return demand.failed


def _jobs_a_minute(snapshot: Snapshot) -> float:
    return (snapshot.trend.best_gpu_rate or snapshot.policy.expected_jobs_per_hour) / 60
