"""What to expect of a host: its speed, its boot time, its chance of failing and its cost per job.

Each estimate starts from the policy, moves toward the hardware class's record, and from there toward the machine's own,
in proportion to the evidence. A class's speed starts from that of its GPU model. Speeds are compared as they
would be with one worker on each GPU, and `slots` says what further workers add.
"""

import math
from collections import defaultdict

from fleet.core import slots
from fleet.core.values.average import blend
from fleet.core.values.curio import gpus_with_ram
from fleet.core.values.demand import Demand
from fleet.core.values.market import Host, Price, ram_tier
from fleet.core.values.policy import PolicyValues
from fleet.core.values.records import TrackRecord
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import JobTraffic
from fleet.core.values.timeouts import expected_warmup_minutes
from fleet.core.values.tuning import TUNING, Tuning
from fleet.core.values.worker import Worker

TYPICAL_HOST = Host(machine_id=0, download_mbps=800.0)
SLOWEST_JOBS_PER_HOUR = 0.01
MOST_BENCHMARK_RATIO = 4.0
QUICKEST_BOOT_MINUTES = 1.0  # Policy may say 0, but only the next watch finds a worker ready
RESTART_MINUTES = 5
UNTRIED = TrackRecord()
UNMEASURED = JobTraffic()


def host_rate(snapshot: Snapshot, host: Host, workers_per_gpu: int | None = None) -> float:
    """Jobs an hour, for all of the host's GPUs. By default with as many workers as a launch would get now."""
    trend = snapshot.trend
    per_gpu = trend.gpu_rates.get(host.gpu_name) or _guessed_rate(snapshot, trend.best_gpu_rate)
    per_gpu *= _gpu_share(snapshot, host) * trend.unlisted.speed_share
    kind = snapshot.classes.get(host.hardware)
    if kind and kind.busy_gpu_hours > 0:
        per_gpu += (_gpu_rate(snapshot, host.gpu_name, kind) - per_gpu) * _class_weight(kind, snapshot.tuning)
    elif trend.best_gpu_rate:
        per_gpu *= snapshot.tuning.untried_class_hope
    per_gpu *= gpus_used(snapshot, host) / max(host.num_gpus, 1)
    record = snapshot.machines.get(host.machine_id)
    if record:
        hours = slots.one_worker_hours(snapshot, host.gpu_name, record)
        per_gpu = blend(record.busy_jobs, hours, per_gpu, snapshot.tuning.prior_gpu_hours)
    per_gpu *= slots.gain(snapshot, host.gpu_name, workers_per_gpu or slots.for_launch(snapshot, host))
    return max(per_gpu * max(host.num_gpus, 1), SLOWEST_JOBS_PER_HOUR)


def _gpu_rate(snapshot: Snapshot, gpu_name: str, record: TrackRecord) -> float:
    return record.busy_jobs / slots.one_worker_hours(snapshot, gpu_name, record)


def host_slots(snapshot: Snapshot, host: Host) -> int:
    """How many jobs a launch would hold at once."""
    return gpus_used(snapshot, host) * slots.for_launch(snapshot, host)


def worker_slots(snapshot: Snapshot, worker: Worker) -> int:
    """A start script of the operator's may ignore the number. Slots that stay empty while work waits aren't there."""
    gpus = gpus_used(snapshot, worker.host)
    most_running = worker.tally.output.most_running
    if worker.busy_hours and most_running:
        return min(max(most_running, gpus), gpus * worker.workers_per_gpu)
    return gpus * worker.workers_per_gpu


def gpus_used(snapshot: Snapshot, host: Host) -> int:
    if snapshot.trend.one_gpu_version is None:
        return max(host.num_gpus, 1)
    return 1


def gpu_rates(snapshot: Snapshot) -> dict[str, float]:
    """Of each GPU model that has been measured with enough RAM."""
    guess = _guessed_rate(snapshot, best_gpu_rate(snapshot))
    jobs = defaultdict[str, float](float)
    weights = defaultdict[str, float](float)
    for hardware, kind in snapshot.classes.items():
        gpu_name = hardware.gpu_name
        if kind.busy_gpu_hours > 0 and hardware.ram_tier_gb >= ram_tier(snapshot.policy.min_ram_gb):
            hours = slots.one_worker_hours(snapshot, gpu_name, kind)
            jobs[gpu_name] += _class_weight(kind, snapshot.tuning) * kind.busy_jobs / hours
            weights[gpu_name] += _class_weight(kind, snapshot.tuning)
    return {name: blend(jobs[name], weights[name], guess, snapshot.tuning.prior_classes) for name in jobs}


def _guessed_rate(snapshot: Snapshot, best: float | None) -> float:
    expected = snapshot.policy.expected_jobs_per_hour
    ratio = snapshot.tuning.plausible_ratio
    if best:
        return min(max(expected, best / ratio), best * ratio)
    return expected


def _gpu_share(snapshot: Snapshot, host: Host) -> float:
    """Curio can't make do with less RAM, so a prover uses only the GPUs that it has enough for."""
    if snapshot.demand and snapshot.demand.cluster:
        return gpus_with_ram(host, snapshot.policy.min_ram_gb) / max(host.num_gpus, 1)
    return _ram_share(snapshot.policy, snapshot.tuning, host.ram_gb_per_gpu)


def _ram_share(policy: PolicyValues, tuning: Tuning, ram_gb_per_gpu: float) -> float:
    """Of full speed. An offer can pass the filter with RAM that its several GPUs must share. Zero is unknown."""
    if not 0 < ram_gb_per_gpu < policy.min_ram_gb:
        return 1.0
    return max(math.pow(ram_gb_per_gpu / policy.min_ram_gb, tuning.scarce_ram_power), tuning.least_ram_share)


def _class_weight(kind: TrackRecord, tuning: Tuning) -> float:
    """Each launch counts for only so many hours, or one sick machine would spoil the estimate for its class."""
    hours = min(kind.busy_gpu_hours, tuning.class_hours_per_launch * max(kind.launches - kind.failures, 1))
    return hours / (hours + tuning.prior_gpu_hours)


def trust(demand: Demand | None, tuning: Tuning = TUNING) -> float:
    """The share of a guessed rate to count on. Where the queue counts nothing, no guess is ever put right."""
    if demand is None or demand.completed is not None or demand.workers == ():
        return 1.0
    if any(worker.completed is not None for worker in demand.workers or ()):
        return 1.0
    return tuning.unchecked_share


def class_trust(snapshot: Snapshot, host: Host) -> float:
    """The same, for new hardware while Policy's rate is all that there is to go on."""
    measured = snapshot.trend.best_gpu_rate or snapshot.classes.get(host.hardware, UNTRIED).busy_gpu_hours
    if measured:
        return 1.0
    return snapshot.tuning.unmeasured_share


def best_gpu_rate(snapshot: Snapshot) -> float | None:
    """Of the fastest hardware class that has been measured."""
    rates = (
        _gpu_rate(snapshot, hardware.gpu_name, kind)
        for hardware, kind in snapshot.classes.items()
        if kind.busy_gpu_hours >= 1 and kind.busy_jobs
    )
    return max(rates, default=None)


def worker_rate(snapshot: Snapshot, worker: Worker) -> float:
    """Jobs an hour when it has work. Only its busy time counts, so an idle worker is not a slow one."""
    benchmark = worker.check_in and worker.check_in.benchmark_jobs_per_hour
    prior = host_rate(snapshot, worker.host, worker.workers_per_gpu)
    if benchmark:  # It is capped, or a host that lies about its speed would get honest workers released.
        benchmark *= slots.gain(snapshot, worker.host.gpu_name, worker.workers_per_gpu)
        prior = min(
            benchmark, MOST_BENCHMARK_RATIO * max(prior, snapshot.policy.expected_jobs_per_hour * worker.host.num_gpus)
        )
    rate = blend(worker.busy_jobs, worker.busy_hours, prior, snapshot.tuning.prior_gpu_hours)
    return max(rate, SLOWEST_JOBS_PER_HOUR)


def job_hours(snapshot: Snapshot) -> float:
    """How long a job takes. On a GPU that several workers share, it may take as many times as long."""
    sharing = max([snapshot.policy.workers_per_gpu, *(worker.workers_per_gpu for worker in snapshot.workers)])
    rate = snapshot.trend.best_gpu_rate or snapshot.policy.expected_jobs_per_hour
    return sharing / max(rate, SLOWEST_JOBS_PER_HOUR)


def nominal_boot_minutes(policy: PolicyValues, host: Host) -> float:
    return max(policy.provisioning_minutes + expected_warmup_minutes(host, policy), QUICKEST_BOOT_MINUTES)


def restart_minutes(policy: PolicyValues) -> float:
    """A worker that starts again finds its image and its download on its disk."""
    return RESTART_MINUTES + policy.warmup_minutes


def typical_boot_minutes(snapshot: Snapshot) -> float:
    """Of the next launch, before its offer is known."""
    return nominal_boot_minutes(snapshot.policy, TYPICAL_HOST) * snapshot.trend.boot_ratio


def time_scale(snapshot: Snapshot) -> float:
    """A wait of 13 minutes with boots of 6 is the same problem as two hours with boots of 55, only faster."""
    tuning = snapshot.tuning
    wait = snapshot.policy.max_wait_minutes / tuning.full_wait_minutes
    if wait >= 1:
        return 1.0
    return min(max(wait, typical_boot_minutes(snapshot) / tuning.full_boot_minutes), 1.0)


def boot_minutes(snapshot: Snapshot, host: Host) -> float:
    """From the request to the first job."""
    record = snapshot.machines.get(host.machine_id, UNTRIED)
    prior = nominal_boot_minutes(snapshot.policy, host) * snapshot.trend.boot_ratio
    return blend(record.boot_minutes, record.boots, prior, snapshot.tuning.prior_boots)


def failure_chance(snapshot: Snapshot, host: Host) -> float:
    """That a launch never comes to work."""
    record = snapshot.machines.get(host.machine_id, UNTRIED)
    if snapshot.trend.failure_share is None:
        usual = snapshot.tuning.failure_chance
    else:
        usual = snapshot.trend.failure_share
    prior = min(usual + (1 - (host.reliability or snapshot.policy.min_reliability)), 0.5)
    return min(blend(record.failures, record.launches, prior, snapshot.tuning.prior_launches), 0.9)


def failure_share(snapshot: Snapshot) -> float:
    """Of all our launches."""
    launches = sum(kind.launches for kind in snapshot.classes.values())
    failures = sum(kind.failures for kind in snapshot.classes.values())
    return blend(failures, launches, snapshot.tuning.failure_chance, snapshot.tuning.prior_fleet_launches)


def start_usd(snapshot: Snapshot, host: Host, price: Price) -> float:
    """What it costs to get one such worker working, failed attempts included."""
    failure = failure_chance(snapshot, host)
    boot = boot_minutes(snapshot, host) / 60 * price.per_hour
    download = snapshot.policy.download_gb * price.download_per_gb
    return (boot + download) / (1 - failure)


def job_traffic(snapshot: Snapshot) -> JobTraffic:
    """Another version of the worker may move other data, so it is measured anew."""
    traffic = snapshot.trend.traffic
    if traffic.version == snapshot.policy.worker_version:
        return traffic
    return UNMEASURED


def traffic_per_hour(snapshot: Snapshot, host: Host, price: Price, workers_per_gpu: int | None = None) -> float:
    """What the traffic of its jobs would cost while it has work."""
    per_job = job_traffic(snapshot).usd_per_job(price)
    return per_job and per_job * host_rate(snapshot, host, workers_per_gpu)


def usable_rate(snapshot: Snapshot, rate: float) -> float:
    """As much of one worker's rate as there is work for. Speed beyond that is paid for and never used."""
    most = snapshot.trend.most_work
    if most is None:
        return rate
    return min(rate, max(most, least_useful(snapshot.policy, snapshot.tuning)))


def least_useful(policy: PolicyValues, tuning: Tuning = TUNING) -> float:
    return tuning.least_useful_gpus * policy.expected_jobs_per_hour


def usd_per_job(snapshot: Snapshot, worker: Worker) -> float:
    """From here on, while it has work: what its boot cost is spent either way."""
    rent = worker.price.per_hour / usable_rate(snapshot, worker_rate(snapshot, worker))
    return rent + job_traffic(snapshot).usd_per_job(worker.price)


def worst_first(snapshot: Snapshot) -> list[Worker]:
    """The order in which to give workers up: the sick, then by cost per job, and last one that others need."""

    def place(worker: Worker) -> tuple[bool, bool, float]:
        return worker.fault is None, snapshot.others_depend_on(worker), -usd_per_job(snapshot, worker)

    return sorted(snapshot.workers, key=place)
