"""How fast the workers really boot and work: the rented ones, and the operator's own."""

from dataclasses import replace
from datetime import datetime

from fleet.core import curio, estimates, slots
from fleet.core.values.average import PACE_HOURS, PRIOR_HOURS, SPEED_MEMORY_HOURS, blend, shows_speed
from fleet.core.values.curio import gpus_with_ram
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Unlisted
from fleet.core.values.tuning import Tuning
from fleet.core.values.worker import Fault, Phase, Worker

MEASURED_HOURS = 0.2
USEFUL_SHARE = 0.4  # of a GPU's rate, that each further one must add

# A worker may take jobs before it is counted as working, and finishes some while it drains.
MAY_WORK = frozenset({Phase.WARMING, Phase.WORKING, Phase.DRAINING})


def own_rate(snapshot: Snapshot, demand: Demand) -> float:
    """Jobs an hour that get done without renting."""
    trend = snapshot.trend
    if demand.workers is None:
        return trend.unlisted.own_rate
    speed = trend.own_speed.value(snapshot.policy.expected_jobs_per_hour, PRIOR_HOURS)
    return curio.usable_own_rate(snapshot, demand, speed)


def newly_ready(snapshot: Snapshot, since: datetime) -> list[Worker]:
    ready = (worker for worker in snapshot.workers if worker.ready_at and worker.ready_at >= since)
    return [worker for worker in ready if not worker.adopted and not worker.restarted]


def boot_ratio(snapshot: Snapshot, since: datetime) -> float:
    # Of many launched together the slow ones come up last, and must not be all that is remembered.
    ratio = snapshot.trend.boot_ratio
    longest = snapshot.tuning.launch_memory / estimates.time_scale(snapshot)
    for worker in newly_ready(snapshot, since):
        if worker.boot_minutes is None:
            continue
        # A plain mean at first, so that a wrong warmup_minutes is soon put right.
        memory = min(sum(kind.boots for kind in snapshot.classes.values()) + 2, longest)
        seen = worker.boot_minutes / estimates.nominal_boot_minutes(snapshot.policy, worker.host)
        ratio += (min(seen, ratio * 2) - ratio) / memory  # capped, so one stuck boot can't hasten every launch
    return ratio


def slow_gpu_rate(snapshot: Snapshot) -> float | None:
    slow = snapshot.trend.slow_gpu_rate
    for worker in snapshot.workers:
        output = worker.tally.output
        if output.recent_busy_hours >= PACE_HOURS:
            rate = output.recent_busy_jobs / output.recent_busy_hours / max(worker.host.num_gpus, 1)
            rate /= slots.gain(snapshot, worker.host.gpu_name, worker.workers_per_gpu)
            if worker.fault is Fault.TOO_SLOW:
                slow = rate
            elif slow and rate > 2 * slow:
                slow = None
    return slow


def one_gpu_version(snapshot: Snapshot) -> str | None:
    """The worker version that uses one GPU however many its host has, until one of its instances shows otherwise."""
    version = snapshot.policy.worker_version
    known = version if snapshot.trend.one_gpu_version == version else None
    measured = [w for w in snapshot.workers if w.busy_hours >= MEASURED_HOURS and w.busy_jobs and w.version == version]
    # A host whose RAM has room for one job says nothing about the worker.
    large = [worker for worker in measured if gpus_with_ram(worker.host, snapshot.policy.min_ram_gb) > 1]
    # Nor does one that holds a job for each GPU, and only ignores the number of workers that it was given.
    large = [w for w in large if not w.host.num_gpus <= w.tally.output.most_running <= w.workers_per_gpu]
    if not large:
        return known
    singles = [_one_worker_rate(snapshot, worker) for worker in measured if worker.host.num_gpus == 1]
    if singles:
        one = sum(singles) / len(singles)
    else:
        one = snapshot.policy.expected_jobs_per_hour
    if any(worker.tally.output.most_running > worker.workers_per_gpu for worker in large):
        return None
    slow = [worker for worker in large if _gains_nothing(snapshot, worker, one)]
    # A worker that doesn't say how many jobs it holds may only be on a slow host.
    proof = any(worker.tally.output.most_running for worker in slow) or (len(slow) > 1 and bool(singles))
    if proof and 2 * len(slow) > len(large):
        return version
    return known


def _one_worker_rate(snapshot: Snapshot, worker: Worker) -> float:
    return worker.busy_jobs / worker.busy_hours / slots.gain(snapshot, worker.host.gpu_name, worker.workers_per_gpu)


def _gains_nothing(snapshot: Snapshot, worker: Worker, one: float) -> bool:
    return _one_worker_rate(snapshot, worker) < one * (1 + USEFUL_SHARE * (worker.host.num_gpus - 1))


def next_unlisted(snapshot: Snapshot, demand: Demand, completed: int, hours: float, *, busy: bool) -> Unlisted:
    """Who does the work of a queue that counts completions but lists no workers.

    Unexplained jobs are put down first to the rented workers' speed, and only then to the operator's own workers.
    Otherwise we would count on workers that don't exist, and release the ones that do the work.
    """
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
