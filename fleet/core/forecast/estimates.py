"""What to expect of a host: its speed, its boot time, its chance of failing and its cost per job.

Each estimate starts from the policy, moves toward the hardware class's record, and from there toward the machine's own,
in proportion to the evidence. A class's speed starts from that of its GPU model.
"""

import math
from collections import defaultdict
from datetime import datetime

from fleet.core.values.demand import Demand
from fleet.core.values.market import Host, Price, class_parts, ram_tier
from fleet.core.values.policy import PolicyValues
from fleet.core.values.records import TrackRecord
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import expected_warmup_minutes
from fleet.core.values.worker import Worker

# How much evidence a prior is worth.
PRIOR_GPU_HOURS = 0.25
PRIOR_LAUNCHES = 4.0
PRIOR_FLEET_LAUNCHES = 20.0
PRIOR_BOOTS = 1.0
PRIOR_CLASSES = 0.33
CLASS_HOURS_PER_LAUNCH = 0.75
PLAUSIBLE_RATIO = 2.0  # an expected rate further than this from the best measured one was a bad guess

TYPICAL_HOST = Host(machine_id=0, download_mbps=800.0)
FAILURE_CHANCE = 0.08  # of a perfectly reliable host, on a market of strangers
# The cheapest offers, which win while all seem equally fast, tend to be the slow ones.
UNMEASURED_SHARE = 0.75
UNTRIED_CLASS_HOPE = 1.1  # and so the classes that are left once those have been measured tend to be faster
UNCHECKED_SHARE = 0.55
SLOWEST_JOBS_PER_HOUR = 0.01
SCARCE_RAM_POWER = 1.3  # speed falls faster than RAM does
LEAST_RAM_SHARE = 0.1
LEAST_USEFUL_GPUS = 0.75
FAILED_BOOTS = 1.5  # a dud bills until its deadline
UNTRIED = TrackRecord()


def host_rate(snapshot: Snapshot, host: Host) -> float:
    """Jobs an hour, for all of the host's GPUs."""
    trend = snapshot.trend
    per_gpu = trend.gpu_rates.get(host.gpu_name) or _guessed_rate(snapshot.policy, trend.best_gpu_rate)
    per_gpu *= _ram_share(snapshot.policy, host.ram_gb_per_gpu) * trend.unlisted.speed_share
    if (kind := snapshot.classes.get(host.hardware_class)) and kind.busy_gpu_hours > 0:
        per_gpu += (kind.busy_jobs / kind.busy_gpu_hours - per_gpu) * _credence(kind)
    elif trend.best_gpu_rate:
        per_gpu *= UNTRIED_CLASS_HOPE
    if record := snapshot.machines.get(host.machine_id):
        per_gpu = (record.busy_jobs + per_gpu * PRIOR_GPU_HOURS) / (record.busy_gpu_hours + PRIOR_GPU_HOURS)
    return max(per_gpu * max(host.num_gpus, 1), SLOWEST_JOBS_PER_HOUR)


def gpu_rates(snapshot: Snapshot) -> dict[str, float]:
    """Of each GPU model that has been measured with enough RAM."""
    guess = _guessed_rate(snapshot.policy, best_gpu_rate(snapshot))
    jobs, weights = defaultdict[str, float](float), defaultdict[str, float](float)
    for name, kind in snapshot.classes.items():
        gpu_name, tier = class_parts(name)
        if kind.busy_gpu_hours > 0 and tier >= ram_tier(snapshot.policy.min_ram_gb):
            jobs[gpu_name] += _credence(kind) * kind.busy_jobs / kind.busy_gpu_hours
            weights[gpu_name] += _credence(kind)
    return {name: (jobs[name] + guess * PRIOR_CLASSES) / (weights[name] + PRIOR_CLASSES) for name in jobs}


def _guessed_rate(policy: PolicyValues, best: float | None) -> float:
    expected = policy.expected_jobs_per_hour
    return min(max(expected, best / PLAUSIBLE_RATIO), best * PLAUSIBLE_RATIO) if best else expected


def _ram_share(policy: PolicyValues, ram_gb_per_gpu: float) -> float:
    """Of full speed. An offer can pass the filter with RAM that its several GPUs must share. Zero is unknown."""
    if not 0 < ram_gb_per_gpu < policy.min_ram_gb:
        return 1.0
    return max(math.pow(ram_gb_per_gpu / policy.min_ram_gb, SCARCE_RAM_POWER), LEAST_RAM_SHARE)


def _credence(kind: TrackRecord) -> float:
    """However long one machine was watched, it is one sample of its class, and may be a sick one."""
    hours = min(kind.busy_gpu_hours, CLASS_HOURS_PER_LAUNCH * max(kind.launches - kind.failures, 1))
    return hours / (hours + PRIOR_GPU_HOURS)


def trust(demand: Demand | None) -> float:
    """The share of a guessed rate to count on. Where the queue counts nothing, no guess is ever put right."""
    if demand is None or demand.completed is not None or demand.workers == ():
        return 1.0
    return 1.0 if any(worker.completed is not None for worker in demand.workers or ()) else UNCHECKED_SHARE


def class_trust(snapshot: Snapshot, host: Host) -> float:
    """The same, for new hardware while Policy's rate is all that there is to go on."""
    measured = snapshot.trend.best_gpu_rate or snapshot.classes.get(host.hardware_class, UNTRIED).busy_gpu_hours
    return 1.0 if measured else UNMEASURED_SHARE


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
    return policy.provisioning_minutes + expected_warmup_minutes(host, policy)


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


def start_usd(snapshot: Snapshot, host: Host, price: Price) -> float:
    """What it costs to get one such worker working, failed attempts included."""
    failure = failure_chance(snapshot, host)
    boot = boot_minutes(snapshot, host) / 60 * price.per_hour
    download = snapshot.policy.download_gb * price.download_per_gb
    return boot + download + failure / (1 - failure) * (FAILED_BOOTS * boot + download)


def useful(snapshot: Snapshot, rate: float) -> float:
    """As much of one worker's rate as there is work for. Speed beyond that is paid for and never used."""
    most = snapshot.trend.most_work
    return rate if most is None else min(rate, max(most, least_useful(snapshot.policy)))


def least_useful(policy: PolicyValues) -> float:
    return LEAST_USEFUL_GPUS * policy.expected_jobs_per_hour


def usd_per_job(snapshot: Snapshot, worker: Worker) -> float:
    """From here on, while it has work: what its boot cost is spent either way."""
    return worker.price.per_hour / useful(snapshot, worker_rate(snapshot, worker))


def worst_first(snapshot: Snapshot, now: datetime) -> list[Worker]:
    """The workers in the order in which to give them up: the sick, then by cost per job."""
    return sorted(snapshot.workers, key=lambda worker: (worker.fault is None, -usd_per_job(snapshot, worker)))
