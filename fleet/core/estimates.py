"""What to expect of a host: its speed, its boot time, its chance of failing and its cost per job.

Each estimate starts from the policy, moves toward the hardware class's record, and from there toward the machine's own,
in proportion to the evidence.
"""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

from fleet.core.demand import Demand
from fleet.core.lifecycle import expected_warmup_minutes
from fleet.core.market import Host
from fleet.core.policy import PolicyValues
from fleet.core.records import TrackRecord
from fleet.core.worker import Worker

if TYPE_CHECKING:
    from fleet.core.snapshot import Snapshot

# How much evidence a prior is worth.
PRIOR_GPU_HOURS = 0.25
PRIOR_LAUNCHES = 4.0
PRIOR_FLEET_LAUNCHES = 20.0
PRIOR_BOOTS = 1.0
CLASS_HOURS_PER_LAUNCH = 0.75
PLAUSIBLE_RATIO = 2.0  # an expected rate further than this from the best measured one was a bad guess

PROVISIONING_MINUTES = 12.0  # scheduling and pulling the image
TYPICAL_HOST = Host(machine_id=0, download_mbps=800.0)
FAILURE_CHANCE = 0.08  # of a perfectly reliable host, on a market of strangers
# The cheapest offers, which win while all seem equally fast, tend to be the slow ones.
UNMEASURED_SHARE = 0.85
UNCHECKED_SHARE = 0.55
SLOWEST_JOBS_PER_HOUR = 0.01
UNTRIED = TrackRecord()


def host_rate(snapshot: Snapshot, host: Host) -> float:
    """Jobs an hour, for all of the host's GPUs."""
    per_gpu = snapshot.policy.expected_jobs_per_hour
    if best := snapshot.trend.best_gpu_rate:
        per_gpu = min(max(per_gpu, best / PLAUSIBLE_RATIO), best * PLAUSIBLE_RATIO)
    if (kind := snapshot.classes.get(host.hardware_class)) and kind.busy_gpu_hours > 0:
        # However long one machine was watched, it is one sample of its class, and may be a sick one.
        weight = min(kind.busy_gpu_hours, CLASS_HOURS_PER_LAUNCH * max(kind.launches - kind.failures, 1))
        per_gpu += (kind.busy_jobs / kind.busy_gpu_hours - per_gpu) * weight / (weight + PRIOR_GPU_HOURS)
    if record := snapshot.machines.get(host.machine_id):
        per_gpu = (record.busy_jobs + per_gpu * PRIOR_GPU_HOURS) / (record.busy_gpu_hours + PRIOR_GPU_HOURS)
    return max(per_gpu * max(host.num_gpus, 1), SLOWEST_JOBS_PER_HOUR)


def trust(demand: Demand | None) -> float:
    """The share of a guessed rate to count on. Where the queue counts nothing, no guess is ever put right."""
    if demand is None or demand.completed is not None or demand.workers == ():
        return 1.0
    return 1.0 if any(worker.completed is not None for worker in demand.workers or ()) else UNCHECKED_SHARE


def class_trust(snapshot: Snapshot, host: Host) -> float:
    """The same, for hardware that hasn't been measured yet."""
    return 1.0 if snapshot.classes.get(host.hardware_class, UNTRIED).busy_gpu_hours else UNMEASURED_SHARE


def best_gpu_rate(snapshot: Snapshot) -> float | None:
    """Of the fastest hardware class that has been measured."""
    measured = (kind for kind in snapshot.classes.values() if kind.busy_gpu_hours >= 1 and kind.busy_jobs)
    return max((kind.busy_jobs / kind.busy_gpu_hours for kind in measured), default=None)


def worker_rate(snapshot: Snapshot, worker: Worker) -> float:
    """Jobs an hour when it has work. Only its busy time counts, so an idle worker is not a slow one."""
    benchmark = worker.check_in.benchmark_jobs_per_hour if worker.check_in else None
    prior = benchmark or host_rate(snapshot, worker.host)
    rate = (worker.busy_jobs + prior * PRIOR_GPU_HOURS) / (worker.busy_hours + PRIOR_GPU_HOURS)
    return max(rate, SLOWEST_JOBS_PER_HOUR)


def nominal_boot_minutes(policy: PolicyValues, host: Host) -> float:
    return PROVISIONING_MINUTES + expected_warmup_minutes(host, policy)


def typical_boot_minutes(snapshot: Snapshot) -> float:
    """Of the next launch, before its offer is known."""
    return nominal_boot_minutes(snapshot.policy, TYPICAL_HOST) * snapshot.trend.boot_ratio


def boot_minutes(snapshot: Snapshot, host: Host) -> float:
    """From the request to the first job."""
    record = snapshot.machines.get(host.machine_id, UNTRIED)
    prior = nominal_boot_minutes(snapshot.policy, host) * snapshot.trend.boot_ratio
    return (record.boot_minutes + prior * PRIOR_BOOTS) / (record.boots + PRIOR_BOOTS)


def failure_chance(snapshot: Snapshot, host: Host) -> float:
    """That a launch never comes to work."""
    record = snapshot.machines.get(host.machine_id, UNTRIED)
    usual = FAILURE_CHANCE if snapshot.trend.failure_share is None else snapshot.trend.failure_share
    prior = min(usual + (1 - (host.reliability or snapshot.policy.min_reliability)), 0.5)
    return min((record.failures + prior * PRIOR_LAUNCHES) / (record.launches + PRIOR_LAUNCHES), 0.9)


def failure_share(snapshot: Snapshot) -> float:
    """Of all our launches."""
    launches = sum(kind.launches for kind in snapshot.classes.values())
    failures = sum(kind.failures for kind in snapshot.classes.values())
    return (failures + FAILURE_CHANCE * PRIOR_FLEET_LAUNCHES) / (launches + PRIOR_FLEET_LAUNCHES)


def usd_per_job(snapshot: Snapshot, worker: Worker) -> float:
    """From here on, while it has work: what its boot cost is spent either way."""
    return worker.price.per_hour / worker_rate(snapshot, worker)


def worst_first(snapshot: Snapshot, now: datetime) -> list[Worker]:
    """The workers in the order in which to give them up: the sick, then by cost per job."""
    return sorted(snapshot.workers, key=lambda worker: (worker.fault is None, -usd_per_job(snapshot, worker)))
