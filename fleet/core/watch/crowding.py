"""Notices when too many workers share a GPU, and when too few do.

A worker that fails at a number of our choosing has a setback, which lowers the number for a while. It is no fault of
the machine or of the image, so neither the records nor the breaker hear of it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime, timedelta
from statistics import fmean

from fleet.core import slots
from fleet.core.guard.transitions import with_tally
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.market import Rental
from fleet.core.values.slots import GpuUse, Setback
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.words import plural
from fleet.core.values.worker import ACTIVE, Fault, Launch, Phase, Worker
from fleet.core.watch.faults import has_failures
from fleet.core.watch.sight import Sight

# Strain is the evidence that a worker fails more often than those with fewer on a GPU: a sum of log likelihood ratios.
LEAST_FAILURE_SHARE = 0.01
MOST_FAILURE_SHARE = 0.4
EXTRA_FAILURE_SHARE = 0.1
TRIALS_STRAIN = 9.0  # four failures close together, where jobs seldom fail
MOST_STRAIN = 25.0  # ten
MEMORY_ERRORS = ("out of memory", "outofmemory", "memoryerror", "resource_exhausted", "alloc_failed")
# Workers that don't fit may also crash as they load their model, or hang.
AILMENTS = (Fault.NEVER_STARTED, Fault.EXITED, Fault.TAKES_NO_WORK, Fault.FAILING_JOBS, Fault.TOO_SLOW)
FIRST_SETBACK = timedelta(days=1)
MEMORY_SETBACK = timedelta(days=7)
LONGEST_SETBACK = timedelta(days=60)
SETBACK_GROWTH = 4
REFUTED_AFTER = timedelta(minutes=15)
SETBACK_IS_NEWS = timedelta(hours=6)
MOST_SETBACKS = 20

USE_MEMORY_HOURS = 12.0
LEAST_USE_HOURS = 1.0
IDLE_BELOW = 0.5
IDLE_UNTIL = 0.6  # or the suggestion would come and go


def judged(before: Snapshot, after: Snapshot, sight: Sight) -> Snapshot:
    """Call once the faults are known, and before anybody is blamed for them."""
    if not after.notes.setbacks and all(worker.workers_per_gpu == 1 for worker in after.workers):
        return after
    earlier = {worker.label: worker for worker in before.workers}
    workers = (_strained(after, earlier.get(worker.label, worker), worker) for worker in after.workers)
    after = replace(after, workers=tuple(workers))
    if slots.is_searching(after) and sight.can_judge_workers:
        for worker in [worker for worker in after.workers if _is_crowded(after, worker, sight.now)]:
            after = _set_back(after, worker, sight.now)
    return replace(after, notes=replace(after.notes, setbacks=_standing_setbacks(after, sight.now)))


def _strained(snapshot: Snapshot, before: Worker, worker: Worker) -> Worker:
    failed = worker.failed_jobs - before.failed_jobs
    if worker.workers_per_gpu == 1 or not (failed or worker.tally.strain):
        return worker
    if _jobs_are_bad(snapshot, worker):
        return with_tally(worker, strain=0.0)
    usual = _usual_failure_share(snapshot, worker)
    crowded = 2 * usual + EXTRA_FAILURE_SHARE
    strain = worker.tally.strain + failed * math.log(crowded / usual)
    strain += (worker.jobs - before.jobs) * math.log((1 - crowded) / (1 - usual))
    return with_tally(worker, strain=min(max(strain, 0.0), 2 * MOST_STRAIN))


def _usual_failure_share(snapshot: Snapshot, worker: Worker) -> float:
    measurements = snapshot.trend.slots.measurements
    shares = [each.failure_share for each in measurements if each.workers_per_gpu < worker.workers_per_gpu]
    return min(max(fmean(shares or [0.0]), LEAST_FAILURE_SHARE), MOST_FAILURE_SHARE)


def _jobs_are_bad(snapshot: Snapshot, worker: Worker) -> bool:
    """Whether most other machines fail too. Against a want of memory, only those with one worker can show that."""
    peers = [peer for peer in _peers(snapshot, worker) if peer.tally.output.recent_done or has_failures(peer)]
    if _memory_is_short(snapshot):
        peers = [peer for peer in peers if peer.workers_per_gpu == 1]
    elif _is_new_number(snapshot, worker):
        peers = [peer for peer in peers if not _is_new_number(snapshot, peer)]
    troubled = sum(map(has_failures, peers))
    return troubled > 0 and 2 * troubled >= len(peers)


def _is_new_number(snapshot: Snapshot, worker: Worker) -> bool:
    return worker.workers_per_gpu > slots.proven(snapshot, worker.host.gpu_name)


def _peers(snapshot: Snapshot, worker: Worker) -> Iterator[Worker]:
    for peer in snapshot.workers:
        elsewhere = peer.host.machine_id != worker.host.machine_id
        if elsewhere and peer.phase is Phase.WORKING and peer.version == worker.version:
            yield peer


def _memory_is_short(snapshot: Snapshot) -> bool:
    """A host wrote these words, so they only decide how soon a worker that does fail is given up, and for how long."""
    if snapshot.demand is None:
        return False
    error = snapshot.demand.commonest_error.lower()
    return any(words in error for words in MEMORY_ERRORS)


def _is_overstrained(snapshot: Snapshot, worker: Worker) -> bool:
    if _is_new_number(snapshot, worker) or _memory_is_short(snapshot):
        return worker.tally.strain >= TRIALS_STRAIN
    return worker.tally.strain >= MOST_STRAIN


def _is_crowded(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    if worker.workers_per_gpu == 1 or worker.phase not in ACTIVE or worker.tally.judged:
        return False
    if worker.fault in (Fault.FAILING_JOBS, None):
        fails = worker.fault is not None or _is_overstrained(snapshot, worker)
        return fails and not _jobs_are_bad(snapshot, worker) and not _is_machines_own(snapshot, worker, now)
    has_started = worker.phase in (Phase.WARMING, Phase.WORKING)
    return worker.fault in AILMENTS and has_started and slots.is_trial(snapshot, worker)


def _is_machines_own(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    """It is sick although it has been given fewer workers, and another machine does well with as many."""
    machines = (each.machine_id for each in snapshot.notes.setbacks if each.holds(worker.version, now))
    had_setback = worker.host.machine_id in machines
    return worker.fault is not None and had_setback and _is_refuted(snapshot, _setback(snapshot, worker, now))


def _setback(snapshot: Snapshot, worker: Worker, now: datetime) -> Setback:
    lacked_memory = worker.failed_jobs > 0 and _memory_is_short(snapshot)
    length = FIRST_SETBACK
    if lacked_memory:
        length = MEMORY_SETBACK
    repeats = sum(
        each.until <= now and not each.hosts_own and not each.has_less_than(worker.host, worker.workers_per_gpu)
        for each in snapshot.notes.setbacks
        if each.version == worker.version
    )
    return Setback(
        machine_id=worker.host.machine_id,
        gpu_name=worker.host.gpu_name,
        version=worker.version,
        workers_per_gpu=worker.workers_per_gpu,
        vram_gb=worker.host.gpu_ram_gb / worker.workers_per_gpu,
        at=now,
        until=now + min(length * SETBACK_GROWTH ** min(repeats, 3), LONGEST_SETBACK),
        lacked_memory=lacked_memory,
    )


def _set_back(snapshot: Snapshot, worker: Worker, now: datetime) -> Snapshot:
    crowded = with_tally(replace(worker, fault=Fault.CROWDED), judged=True)
    if worker.unproven:
        crowded = with_tally(crowded, launch=Launch.FAILED)
    attempts = tuple(attempt for attempt in snapshot.health.attempts if attempt.label != worker.label)
    return replace(
        snapshot,
        workers=tuple(crowded if other is worker else other for other in snapshot.workers),
        health=replace(snapshot.health, attempts=attempts),
        notes=replace(snapshot.notes, setbacks=(*snapshot.notes.setbacks, _setback(snapshot, worker, now))),
    )


def _standing_setbacks(snapshot: Snapshot, now: datetime) -> tuple[Setback, ...]:
    """One that has ended is remembered, so that the next lasts longer. One on a sick machine showed nothing."""
    sick = {w.host.machine_id for w in snapshot.workers if w.fault in AILMENTS and w.phase is not Phase.LOADING}
    standing = []
    for setback in snapshot.notes.setbacks[-MOST_SETBACKS:]:
        if setback.machine_id in sick or abs(now - setback.at) > 2 * LONGEST_SETBACK:
            continue
        # A peer that looks sound at first may be about to meet the same jobs.
        is_refuted = not setback.hosts_own and now - setback.at >= REFUTED_AFTER and _is_refuted(snapshot, setback)
        standing.append(replace(setback, hosts_own=setback.hosts_own or is_refuted))
    return tuple(standing)


def _is_refuted(snapshot: Snapshot, setback: Setback) -> bool:
    return any(
        peer.workers_per_gpu > 1
        and peer.version == setback.version
        and peer.host.machine_id != setback.machine_id
        and slots.is_measured(peer)
        and peer.tally.output.busy
        and not (peer.tally.strain or has_failures(peer))
        and not setback.has_less_than(peer.host, peer.workers_per_gpu)
        for peer in snapshot.workers
    )


def with_gpu_use(before: Snapshot, after: Snapshot, rentals: Mapping[int, Rental]) -> Snapshot:
    """Only time with work waiting counts, since a worker without a job leaves its GPU idle at any number."""
    policy = after.policy
    setup = f"{policy.worker_version} {policy.workers_per_gpu}"
    use = after.notes.gpu_use
    if use.setup != setup:
        use = GpuUse(setup=setup)
    average = use.average
    earlier = {worker.label: worker.busy_hours for worker in before.workers}
    for worker in after.workers:
        rental = rentals.get(worker.instance_id or 0)
        hours = worker.busy_hours - earlier.get(worker.label, worker.busy_hours)
        is_current = (worker.version, worker.workers_per_gpu) == (policy.worker_version, policy.workers_per_gpu)
        # A host that has never shown any use may not measure it.
        if hours > 0 and is_current and rental and rental.gpu_use is not None and (rental.gpu_use or average.amount):
            average = average.including(rental.gpu_use * hours, hours, USE_MEMORY_HOURS)
    bound = IDLE_UNTIL if use.mostly_idle else IDLE_BELOW
    mostly_idle = average.weight >= LEAST_USE_HOURS and average.amount < bound * average.weight
    use = replace(use, average=average, mostly_idle=mostly_idle)
    if use == after.notes.gpu_use:
        return after
    return replace(after, notes=replace(after.notes, gpu_use=use))


def concerns(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    if slots.is_searching(snapshot):
        yield from _setback_concerns(snapshot, now)
        yield from _no_room(snapshot)
    elif slots.may_share(snapshot):
        yield from _suggestions(snapshot)


def _setback_concerns(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    version = snapshot.policy.worker_version
    news = [each for each in snapshot.notes.setbacks if each.holds(version, now) and now - each.at < SETBACK_IS_NEWS]
    latest = next((each for each in reversed(news) if not each.hosts_own), None)
    if latest:
        text = (
            f"Machine {latest.machine_id} failed with {latest.workers_per_gpu} workers on each GPU, which left each "
            f"{latest.vram_gb:.1f} GB. Until {latest.until:%d %b %H:%M} UTC, new workers on such cards get more. "
            "If jobs need more than vram_per_worker_gb says, raise it. Run any failed jobs again."
        )
        yield Concern(kind=AlertKind.WORKERS_PER_GPU, subject="setback", text=text)


def _no_room(snapshot: Snapshot) -> Iterator[Concern]:
    """A filter that was meant for a prover would otherwise stop the search without a word."""
    policy = snapshot.policy
    hosts = [worker.host for worker in snapshot.workers if worker.phase is Phase.WORKING]
    unfiltered = replace(policy, min_ram_gb=0, min_cpu_cores=0)
    is_full = all(slots.room_for(policy, host) <= policy.workers_per_gpu for host in hosts)
    could_hold_more = any(slots.room_for(unfiltered, host) > policy.workers_per_gpu for host in hosts)
    if snapshot.notes.gpu_use.mostly_idle and is_full and could_hold_more:
        text = (
            "The GPUs of busy workers are mostly idle, but their hosts have no room for more workers, going by "
            f"min_ram_gb ({policy.min_ram_gb:g}) and min_cpu_cores ({policy.min_cpu_cores:g}). "
            "Lower those if your jobs need less."
        )
        yield Concern(kind=AlertKind.WORKERS_PER_GPU, severity=Severity.INFO, subject="room", text=text)


def _suggestions(snapshot: Snapshot) -> Iterator[Concern]:
    strained = [worker for worker in snapshot.workers if worker.phase in ACTIVE and _is_overstrained(snapshot, worker)]
    use = snapshot.notes.gpu_use
    if strained:
        text = (
            f"Jobs fail on {plural(len(strained), 'instance')} with several workers on each GPU. If they lack memory, "
            "lower workers_per_gpu, or set vram_per_worker_gb so that each card gets only as many as fit."
        )
        yield Concern(kind=AlertKind.WORKERS_PER_GPU, subject="failures", text=text)
    elif use.mostly_idle:
        text = (
            f"vast.ai shows the GPUs of busy workers in use for only {use.average.value(0.0, 0.0):.0%} of the time, "
            "so more workers on each GPU may make jobs cheaper. Set vram_per_worker_gb in Policy to the most GPU "
            "memory that one job needs, and Fleetwarden will find the best number."
        )
        yield Concern(kind=AlertKind.WORKERS_PER_GPU, severity=Severity.INFO, subject="idle", text=text)
