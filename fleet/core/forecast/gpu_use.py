"""Notices a worker that uses one GPU however many its host has."""

from fleet.core.values.prover import gpus_with_ram
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Worker

MEASURED_HOURS = 0.2
USEFUL_SHARE = 0.4  # of a GPU's rate, that each further one must add


def one_gpu_version(snapshot: Snapshot) -> str | None:
    """The worker version that has shown this, until one of its instances shows otherwise."""
    version = snapshot.policy.worker_version
    known = version if snapshot.trend.one_gpu_version == version else None
    measured = [w for w in snapshot.workers if w.busy_hours >= MEASURED_HOURS and w.busy_jobs and w.version == version]
    # A host whose RAM has room for one job says nothing about the worker.
    large = [worker for worker in measured if gpus_with_ram(worker.host, snapshot.policy.min_ram_gb) > 1]
    if not large:
        return known
    singles = [worker.busy_jobs / worker.busy_hours for worker in measured if worker.host.num_gpus == 1]
    if singles:
        one = sum(singles) / len(singles)
    else:
        one = snapshot.policy.expected_jobs_per_hour
    if any(worker.tally.output.most_running > 1 for worker in large):
        return None
    slow = [worker for worker in large if _gains_nothing(worker, one)]
    # A worker that doesn't say how many jobs it holds may only be on a slow host.
    proof = any(worker.tally.output.most_running for worker in slow) or (len(slow) > 1 and bool(singles))
    if proof and 2 * len(slow) > len(large):
        return version
    return known


def _gains_nothing(worker: Worker, one: float) -> bool:
    return worker.busy_jobs / worker.busy_hours < one * (1 + USEFUL_SHARE * (worker.host.num_gpus - 1))
