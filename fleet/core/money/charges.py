"""Makes vast.ai's charges count against the limits, and learns from them the traffic that a job causes."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from fleet.core import estimates
from fleet.core.money import accrual
from fleet.core.values.snapshot import Snapshot, Update
from fleet.core.values.spend import Billed, Cost, Flow, JobTraffic, with_spent
from fleet.core.values.worker import Phase, Worker

ROUNDING_USD = 0.005  # vast.ai rounds each row to a tenth of a cent
# An estimate that moved with every comparison would cut a fleet that is at its hourly limit again and again.
STEADY_WITHIN = 0.1


@dataclass(frozen=True, slots=True, kw_only=True)
class Bill:
    """All that vast.ai has charged for one instance."""

    usd: float
    download_usd: float
    upload_usd: float
    booked_traffic_usd: float  # what our own books hold for its traffic

    @property
    def traffic_usd(self) -> float:
        return self.download_usd + self.upload_usd


def with_bills(snapshot: Snapshot, bills: Mapping[str, Bill], now: datetime) -> Update:
    """`bills` are by label, and `snapshot.workers` may include some that have gone. No count is ever lowered."""
    books = accrual.Books(snapshot, now)
    spend = snapshot.spend
    workers = []
    for worker in snapshot.workers:
        bill = bills.get(worker.label)
        if bill:
            before = worker.tally.billed or _before_first_bill(worker, bill, books)
            if worker.phase is Phase.GONE:
                until = min(worker.phase_since, now)
            else:
                until = now
            since = min(before.at, until)
            worker = _with_traffic(worker, bill, before, books, since, until)
            excess = _excess_usd(worker, bill, before, books)
            if excess:
                spend = with_spent(spend, excess, since, now, until=until)
            worker = _with_billed(worker, bill, replace(before, excess_usd=before.excess_usd + excess), now)
        workers.append(worker)
    trend = replace(snapshot.trend, traffic=_job_traffic(snapshot, bills, now))
    after = books.closed(replace(snapshot, spend=spend, trend=trend))
    expecting = tuple(_with_expected_traffic(after, worker) for worker in workers)
    return Update(snapshot=replace(after, workers=expecting), costs=tuple(books.costs))


def _before_first_bill(worker: Worker, bill: Bill, books: accrual.Books) -> Billed:
    """The first charges of an adopted instance hold all that it cost before it was ours."""
    if not worker.adopted:
        return Billed(at=worker.requested_at)
    return Billed(
        at=books.now,
        earlier_usd=max(bill.usd - worker.spent_usd, 0.0),
        earlier_traffic_usd=max(bill.traffic_usd - bill.booked_traffic_usd, 0.0),
    )


def _with_traffic(
    worker: Worker, bill: Bill, before: Billed, books: accrual.Books, since: datetime, until: datetime
) -> Worker:
    counted = bill.booked_traffic_usd + accrual.download_usd(worker, books) + before.earlier_traffic_usd
    missing = bill.traffic_usd - counted
    if missing < ROUNDING_USD:
        return worker
    books.enter_late(worker.host, Cost(label=worker.label, at=books.now, traffic=missing), since, until)
    return replace(worker, spent_usd=worker.spent_usd + missing)


def _excess_usd(worker: Worker, bill: Bill, before: Billed, books: accrual.Books) -> float:
    counted = worker.spent_usd + before.earlier_usd + before.excess_usd
    if worker.phase is not Phase.GONE:
        counted += accrual.unaccrued_usd(worker, books.download_gb, books.now)
    excess = bill.usd - counted
    if excess >= ROUNDING_USD:
        return excess
    return 0.0


def _with_billed(worker: Worker, bill: Bill, before: Billed, now: datetime) -> Worker:
    billed = replace(
        before,
        at=now,
        download_usd=max(bill.download_usd, before.download_usd),
        upload_usd=max(bill.upload_usd, before.upload_usd),
        jobs=worker.jobs,
    )
    return replace(worker, tally=replace(worker.tally, billed=billed))


def _job_traffic(snapshot: Snapshot, bills: Mapping[str, Bill], now: datetime) -> JobTraffic:
    down: list[Flow] = []
    up: list[Flow] = []
    for worker in snapshot.workers:
        bill = bills.get(worker.label)
        before = worker.tally.billed
        if bill is None or before is None or not _shows_job_traffic(snapshot, worker, before):
            continue
        jobs = _jobs_since(snapshot, worker, before, now)
        down += _flows(bill.download_usd - before.download_usd, worker.price.download_per_gb, jobs)
        up += _flows(bill.upload_usd - before.upload_usd, worker.price.upload_per_gb, jobs)
    known = estimates.job_traffic(snapshot)
    return JobTraffic(
        version=snapshot.policy.worker_version, down=known.down.after(_sum(down)), up=known.up.after(_sum(up))
    )


def _shows_job_traffic(snapshot: Snapshot, worker: Worker, before: Billed) -> bool:
    """Only once it has worked is its first download surely over, which would otherwise be laid to a few jobs."""
    if worker.version != snapshot.policy.worker_version and not worker.adopted:
        return False
    if worker.ready_at is None or worker.ready_at >= before.at:
        return False
    if worker.tally.output.source:
        return before.jobs > 0
    return worker.phase is Phase.WORKING


def _jobs_since(snapshot: Snapshot, worker: Worker, before: Billed, now: datetime) -> float:
    """Where nothing counts its jobs, it is taken to have worked all the time."""
    if worker.tally.output.source:
        return worker.jobs - before.jobs
    return estimates.worker_rate(snapshot, worker) * max((now - before.at).total_seconds(), 0.0) / 3600


def _flows(usd: float, usd_per_gb: float, jobs: float) -> list[Flow]:
    """A host that charges nothing for traffic doesn't show how much there was."""
    if usd_per_gb:
        return [Flow(gb=max(usd, 0.0) / usd_per_gb, jobs=jobs)]
    return []


def _sum(flows: Iterable[Flow]) -> Flow:
    total = Flow()
    for flow in flows:
        total = Flow(gb=total.gb + flow.gb, jobs=total.jobs + flow.jobs)
    return total


def _with_expected_traffic(snapshot: Snapshot, worker: Worker) -> Worker:
    """With what its traffic will cost an hour, which the limits reserve."""
    if worker.phase is Phase.GONE or (worker.version != snapshot.policy.worker_version and not worker.adopted):
        return worker
    usd = estimates.job_traffic(snapshot).usd_per_job(worker.price) * estimates.worker_rate(snapshot, worker)
    known = worker.tally.traffic_per_hour
    if abs(usd - known) <= STEADY_WITHIN * known:
        return worker
    return replace(worker, tally=replace(worker.tally, traffic_per_hour=usd))
