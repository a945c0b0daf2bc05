"""Takes what each worker has finished into the record, and chooses the numbers for the next launches."""

from dataclasses import replace
from datetime import datetime
from itertools import accumulate

from fleet.core.slots import choice, curves
from fleet.core.values.slots import ANY_GPU, Curve, Measurement, SlotRecord
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase, Worker

LEAST_JOBS = 10
LEAST_JOBS_A_SLOT = 3
LEAST_HOURS = 0.1
# A worker is measured again each time that its jobs have tripled, until more would tell nothing new.
GROWTH = 3
ENOUGH_JOBS = 200
MOST_MEASUREMENTS = 100
# The number is drawn by its chance of being the best, without the unlikely ones at either end.
UNLIKELY = 0.1
FIRST_DRAW = 0.75
GOLDEN_RATIO = 0.6180339887  # its multiples spread evenly


def learned(snapshot: Snapshot, now: datetime) -> SlotRecord:
    record = snapshot.trend.slots
    searching = choice.is_searching(snapshot)
    if not searching and all(worker.workers_per_gpu == 1 for worker in snapshot.workers):
        return record
    measurements = _measurements(snapshot)
    if measurements != record.measurements:
        record = replace(record, measurements=measurements, curves=curves.fitted(measurements))
    record = replace(record, version=snapshot.policy.worker_version, proven=_proven(snapshot, now))
    return replace(record, aims=_aims(record, now))


def is_measured(worker: Worker) -> bool:
    """We don't know the number of an instance that we didn't see launched."""
    enough = worker.busy_jobs >= max(LEAST_JOBS, LEAST_JOBS_A_SLOT * worker.slots) and worker.busy_hours >= LEAST_HOURS
    return enough and worker.tally.launch is not None and worker.phase is Phase.WORKING and not worker.fault


def _measurements(snapshot: Snapshot) -> tuple[Measurement, ...]:
    by_label = {each.label: each for each in snapshot.trend.slots.measurements}
    # Or a fleet that is larger than the record would push itself out of it, and be measured again at every watch.
    for worker in snapshot.workers[-MOST_MEASUREMENTS // 2 :]:
        last = by_label.get(worker.label)
        is_due = last is None or (last.jobs < ENOUGH_JOBS and worker.busy_jobs >= GROWTH * last.jobs)
        if is_due and is_measured(worker):
            by_label[worker.label] = Measurement(
                label=worker.label,
                machine_id=worker.host.machine_id,
                hardware=worker.host.hardware,
                version=worker.version,
                workers_per_gpu=worker.workers_per_gpu,
                slots=worker.slots,
                gpu_hours=round(worker.busy_hours * max(worker.host.num_gpus, 1), 4),
                jobs=worker.busy_jobs,
                failure_share=round(worker.failed_jobs / (worker.failed_jobs + worker.jobs), 4),
            )
    return _within_bounds(list(by_label.values()))


def _within_bounds(measurements: list[Measurement]) -> tuple[Measurement, ...]:
    """The commonest number gives up its oldest. Forgetting the rare ones would start the search all over."""
    while len(measurements) > MOST_MEASUREMENTS:
        numbers = [each.workers_per_gpu for each in measurements]
        del measurements[numbers.index(max(sorted(set(numbers)), key=numbers.count))]
    return tuple(measurements)


def _proven(snapshot: Snapshot, now: datetime) -> dict[str, int]:
    version = snapshot.policy.worker_version
    proven = {gpu_name: choice.proven(snapshot, gpu_name) for gpu_name in snapshot.trend.slots.proven}
    for worker in snapshot.workers:
        if worker.version == version and is_measured(worker) and not worker.tally.strain:
            gpu_name = worker.host.gpu_name
            proven[gpu_name] = max(proven.get(gpu_name, 1), worker.workers_per_gpu)
    for setback in snapshot.notes.setbacks:
        if setback.holds(version, now) and not setback.hosts_own and setback.gpu_name in proven:
            proven[setback.gpu_name] = min(proven[setback.gpu_name], setback.workers_per_gpu - 1)
    return proven


def _aims(record: SlotRecord, now: datetime) -> dict[str, int]:
    """Always taking the likeliest number would never show that another is better. The draw changes every hour."""
    if all(each.workers_per_gpu == 1 for each in record.measurements):
        return {ANY_GPU: _drawn(curves.GUESS, FIRST_DRAW)}
    draw = UNLIKELY + (1 - 2 * UNLIKELY) * (now.timestamp() // 3600 * GOLDEN_RATIO % 1)
    return {gpu_name: _drawn(curve, draw) for gpu_name, curve in record.curves.items()}


def _drawn(curve: Curve, draw: float) -> int:
    return 1 + sum(chance < draw for chance in accumulate(curve.chances))
