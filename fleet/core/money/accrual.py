"""What each worker has cost. Where the bill is uncertain, the estimate errs high."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime

from fleet.core.values.market import Hardware, Host, RentalStatus
from fleet.core.values.records import TrackRecord
from fleet.core.values.snapshot import STALE_AFTER, Snapshot
from fleet.core.values.spend import Cost, counting, with_spent
from fleet.core.values.worker import BOOTING, HALTED, Launch, Phase, Worker

DAY_HOURS = 24
_GPU_IS_FREE = frozenset({RentalStatus.LOADING, RentalStatus.STOPPED, RentalStatus.OFFLINE})


@dataclass(slots=True)
class _Earned:
    usd: float = 0.0
    jobs: int = 0
    busy_gpu_hours: float = 0.0
    shared_hours: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    busy_jobs: int = 0


class Books:
    """Collects one watch's costs, so that the totals and each record are rewritten only once."""

    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.now = now
        self.download_gb = snapshot.policy.download_gb
        self.costs: list[Cost] = []
        self._usd_by_span: defaultdict[tuple[datetime, datetime], float] = defaultdict(float)
        self._machines: defaultdict[int, _Earned] = defaultdict(_Earned)
        self._classes: defaultdict[Hardware, _Earned] = defaultdict(_Earned)

    def enter(self, worker: Worker, cost: Cost, since: datetime, until: datetime, busy_hours: float = 0.0) -> None:
        """A download counts at the end of the span."""
        self._usd_by_span[since, until] += cost.usd - cost.traffic
        self._usd_by_span[until, until] += cost.traffic
        self._record(worker.host, cost, busy_hours, worker.workers_per_gpu)

    def enter_late(self, host: Host, cost: Cost, since: datetime, until: datetime) -> None:
        """For a cost that only vast.ai's charges have shown, and that arose at any time in the span."""
        self._usd_by_span[since, until] += cost.usd
        self._record(host, cost, 0.0)

    def _record(self, host: Host, cost: Cost, busy_hours: float, workers_per_gpu: int = 1) -> None:
        usd = cost.usd
        if not (usd or cost.jobs or cost.failed or cost.failed_jobs or busy_hours):
            return
        self.costs.append(cost)
        for earned in (self._machines[host.machine_id], self._classes[host.hardware]):
            earned.usd += usd
            earned.jobs += cost.jobs
            if busy_hours:
                earned.busy_gpu_hours += busy_hours * host.num_gpus
                earned.busy_jobs += cost.jobs
            if busy_hours and workers_per_gpu > 1:
                earned.shared_hours[workers_per_gpu] += busy_hours * host.num_gpus

    def closed(self, snapshot: Snapshot) -> Snapshot:
        spend = counting(snapshot.spend, snapshot.rules, self.now)
        for (since, until), usd in self._usd_by_span.items():
            if usd:
                spend = with_spent(spend, usd, since, self.now, until=until)
        machines = {key: _plus(snapshot.machines.get(key), earned) for key, earned in self._machines.items()}
        classes = {key: _plus(snapshot.classes.get(key), earned) for key, earned in self._classes.items()}
        return replace(
            snapshot, spend=spend, machines={**snapshot.machines, **machines}, classes={**snapshot.classes, **classes}
        )


def _plus(record: TrackRecord | None, earned: _Earned) -> TrackRecord:
    record = record or TrackRecord()
    shared = dict(record.shared_hours)
    for workers_per_gpu, hours in earned.shared_hours.items():
        shared[workers_per_gpu] = shared.get(workers_per_gpu, 0.0) + hours
    return replace(
        record,
        spent_usd=record.spent_usd + earned.usd,
        jobs=record.jobs + earned.jobs,
        busy_gpu_hours=record.busy_gpu_hours + earned.busy_gpu_hours,
        shared_hours=tuple(shared.items()),
        busy_jobs=record.busy_jobs + earned.busy_jobs,
    )


def hourly_usd(worker: Worker) -> float:
    """What it costs, or will once it has booted."""
    if worker.phase in HALTED:
        return worker.price.disk_per_hour
    return worker.price.per_hour


def reserved_usd(worker: Worker) -> float:
    """What the limits count it at, an hour. A bid can start again unasked, and one listing can be wrong."""
    if worker.phase in HALTED and not (worker.price.is_bid or worker.tally.stop_in_doubt):
        return worker.price.disk_per_hour
    return worker.price.per_hour + worker.tally.traffic_per_hour


def unbooked_usd(worker: Worker, download_gb: float, now: datetime) -> float:
    """What it may have cost, or soon will, beyond the books. Its jobs' traffic is booked from vast.ai's charges."""
    usd = unaccrued_usd(worker, download_gb, now)
    tally = worker.tally
    if tally.traffic_per_hour and tally.billed and worker.phase is Phase.WORKING:
        hours = (accrued_until(worker) - tally.billed.at).total_seconds() / 3600
        usd += min(max(hours, 0.0), DAY_HOURS) * tally.traffic_per_hour
    return usd


def unaccrued_usd(worker: Worker, download_gb: float, now: datetime) -> float:
    """The time since the last watch, and a download that is still to be booked."""
    since, until = span(worker, now)
    hours = (until - since).total_seconds() / 3600
    if worker.tally.download_due:
        download = download_gb * worker.price.download_per_gb
    else:
        download = 0.0
    return hours * reserved_usd(worker) + download


def accrued_until(worker: Worker) -> datetime:
    return worker.tally.accrued_until or worker.requested_at


def span(worker: Worker, now: datetime) -> tuple[datetime, datetime]:
    """The period to accrue. Servers' clocks differ a little; a bigger step back starts the count afresh."""
    since = accrued_until(worker)
    if since <= now and worker.tally.ending:
        return since, min(max(worker.tally.ending.at, since), now)
    if since <= now:
        return since, now
    if since - now <= STALE_AFTER:
        return (since, since)
    return (now, now)


def cost(worker: Worker, status: RentalStatus | None, hours: float, jobs: int, traffic: float, now: datetime) -> Cost:
    """The cost of `hours` that began as `worker` and ended in `status`, which is None when unknown."""
    if status is None:
        free = worker.phase in HALTED and worker.status is not RentalStatus.RUNNING
    else:
        free = status in _GPU_IS_FREE and (worker.status is None or worker.status in _GPU_IS_FREE)
    if free and not _may_have_run_unseen(worker, status, hours):
        gpu = 0.0
    else:
        gpu = hours * worker.price.gpu_per_hour
    disk = hours * worker.price.disk_per_hour
    label = worker.label
    if jobs:
        return Cost(label=label, at=now, working=gpu, disk=disk, traffic=traffic, jobs=jobs)
    if worker.fault or worker.status is RentalStatus.EXITED:
        return Cost(label=label, at=now, failed=gpu, disk=disk, traffic=traffic)
    if worker.phase in BOOTING or worker.ready_at is None:
        return Cost(label=label, at=now, booting=gpu, disk=disk, traffic=traffic)
    if worker.running == 0:
        return Cost(label=label, at=now, idle=gpu, disk=disk, traffic=traffic)
    return Cost(label=label, at=now, working=gpu, disk=disk, traffic=traffic)


def _may_have_run_unseen(worker: Worker, status: RentalStatus | None, hours: float) -> bool:
    """In a long gap an instance can boot, work and halt. A bid can also start again by itself at any time."""
    halted_bid = worker.price.is_bid and worker.status is RentalStatus.STOPPED
    if status is None:
        return halted_bid
    changed = status is not (worker.status or RentalStatus.LOADING)
    return hours * 3600 > STALE_AFTER.total_seconds() and (changed or halted_bid)


def with_failures(worker: Worker, cost: Cost, failures: int) -> Cost:
    """Jobs that failed take their share of the time since the last job ended. That time was no work."""
    if not failures:
        return cost
    share = failures / (failures + cost.jobs)
    idle = cost.idle * share  # a job that fails at once is never seen in hand
    working = (job_usd_today(worker, cost.at) + cost.working) * share
    return replace(
        cost,
        working=cost.working - working,
        idle=cost.idle - idle,
        failed=cost.failed + working + idle,
        failed_jobs=failures,
    )


def job_usd_today(worker: Worker, now: datetime) -> float:
    if accrued_until(worker).date() == now.date():
        return worker.tally.job_usd
    return 0.0


def booting_today(worker: Worker, now: datetime) -> float:
    if accrued_until(worker).date() == now.date():
        return worker.tally.booting_usd
    return 0.0


def download_usd(worker: Worker, books: Books) -> float:
    """It is booked when it is surely over, so it never leaves our rolling day before it leaves vast.ai's."""
    if worker.tally.download_due:
        return books.download_gb * worker.price.download_per_gb
    return 0.0


def settle(worker: Worker, books: Books) -> Worker:
    """The last accrual. A launch that rented nothing costs nothing, and one that never ran downloaded nothing."""
    if worker.in_doubt:
        return worker
    since, until = span(worker, books.now)
    hours = (until - since).total_seconds() / 3600
    never_ran = worker.status is RentalStatus.LOADING and not worker.tally.ending
    traffic = 0.0 if never_ran else download_usd(worker, books)
    last = cost(worker, None, hours, 0, traffic, books.now)
    if worker.tally.launch is Launch.FAILED:
        wasted = booting_today(worker, books.now)
        last = replace(last, booting=last.booting - wasted, failed=last.failed + wasted)
    books.enter(worker, last, since, until)
    tally = replace(worker.tally, accrued_until=until, download_due=False, booting_usd=0.0)
    return replace(worker, spent_usd=worker.spent_usd + last.usd, tally=tally)
