"""What a period cost and got done, for pages, the API, the metrics and the model. None is unknown, never zero."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import Any, TypeVar

from django.db.models import Manager, Max

from fleet import clock, pools
from fleet.core.values.demand import Outcomes
from fleet.core.values.records import BidRecord
from fleet.core.values.snapshot import STALE_AFTER
from fleet.models import Earning, FleetState, Instance, Policy, Pool, PoolState, columns
from fleet.models.history import COST_CATEGORIES, BidDay, QueueDay
from fleet.reports import earnings
from fleet.reports.earnings import Earnings
from fleet.store import costs
from fleet.store.costs import Totals

Row = TypeVar("Row", QueueDay, BidDay, Earning)

MOST_UNTIMED = 0.05  # for each timed job. Beyond it, the share that was on time would flatter.


@dataclass(frozen=True, kw_only=True)
class Spending:
    usd: float
    spent_on: dict[str, float]  # by category
    charge_difference: float  # what vast.ai charged above our count
    jobs: int | None  # finished by rented workers
    usd_per_job: float | None


@dataclass(frozen=True, kw_only=True)
class PoolSpending(Spending):
    pool: str


@dataclass(frozen=True, kw_only=True)
class GpuSpending(Spending):
    gpu_name: str


@dataclass(frozen=True, kw_only=True)
class MachineSpending(GpuSpending):
    machine_id: int


@dataclass(frozen=True, kw_only=True)
class Results(Spending):
    """These counts are of the whole queue, with the jobs that the operator's own GPUs ran.

    On time, late and untimed add up to done, failed and lost, wherever the jobs that are done are counted.
    """

    jobs_done: int | None = None
    jobs_failed: int | None = None  # each try that raised an error
    jobs_lost: int | None = None  # whose host vanished, and that won't run again
    jobs_run_again: int | None = None  # whose host vanished, and that went back into the queue
    jobs_untimed: int | None = None  # whose wait is unknown, because the queue couldn't be read
    jobs_on_time: int | None
    jobs_late: int | None
    on_time_share: float | None  # of the jobs whose wait is known. None when there are none, or too many are untimed.
    revenue_usd: float | None
    profit_usd: float | None
    margin_usd_per_job: float | None
    revenue_fil: float | None
    bid_hours: float = 0.0  # for which bids held their GPUs
    evictions: int = 0
    bids_saved_usd: float = 0.0  # an estimate: the discount, less the boots that evictions wasted

    @property
    def usd_outside_profit(self) -> float:
        """The cost of the pools and days whose revenue is unknown, which no profit is reckoned on."""
        if self.revenue_usd is None or self.profit_usd is None:
            return 0.0
        return round(float(self.usd) - (self.revenue_usd - self.profit_usd), 2)

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(
            done=self.jobs_done, failed=self.jobs_failed, lost=self.jobs_lost, run_again=self.jobs_run_again
        )


@dataclass(frozen=True, kw_only=True)
class Day(Results):
    day: date
    unread_minutes: int  # in which the queue wasn't read, so that the day's counts of jobs may be short


class Figures:
    """Days are UTC, as vast.ai's are, and both ends count. Each part is read when it is first asked for.

    They are the chosen pool's, or else the sum of all.
    """

    def __init__(self, first: date, last: date) -> None:
        self.first = first
        self.last = last

    @property
    def dates(self) -> list[date]:
        """Those on which something was spent or earned, or the queue was read, oldest first."""
        return sorted({*self._spent, *self._earned, *self._queue})

    @cached_property
    def days(self) -> list[Day]:
        return [self.day(day) for day in self.dates]

    def day(self, day: date) -> Day:
        queues = self._queue.get(day, [])
        return Day(
            day=day,
            unread_minutes=self._unread_minutes(day),
            **_spending(self._spent.get(day, Totals())),
            **_outcomes(queues),
            **_punctuality(queues),
            **_profit(self._earned.get(day, Earnings())),
            **_bidding(self._bids.get(day, [])),
        )

    @cached_property
    def total(self) -> Results:
        sums: dict[str, Any] = {name: sum(getattr(day, name) for day in self._spent.values()) for name in costs.SUMMED}
        queues = [row for rows in self._queue.values() for row in rows]
        return Results(
            **_spending(Totals(**sums)),
            **_outcomes(queues),
            **_punctuality(queues),
            **_profit(self.earned),
            **_bidding([record for records in self._bids.values() for record in records]),
        )

    @cached_property
    def earned(self) -> Earnings:
        return earnings.total(self._earned.values())

    @cached_property
    def gpus(self) -> list[GpuSpending]:
        """The dearest first."""
        spent = costs.by_gpu(self.first, self.last)
        return [GpuSpending(gpu_name=name, **_spending(totals)) for name, totals in spent.items()]

    def machines(self, limit: int | None = None) -> list[MachineSpending]:
        """The dearest first."""
        spent = costs.by_machine(self.first, self.last, limit)
        rented = Instance.objects.filter(machine_id__in=columns.among(spent)).order_by()
        names = dict(rented.values_list("machine_id").annotate(Max("gpu_name")))
        return [
            MachineSpending(machine_id=machine_id, gpu_name=names.get(machine_id, ""), **_spending(totals))
            for machine_id, totals in spent.items()
        ]

    def _unread_minutes(self, day: date) -> int:
        """The time before the first watch is no gap, nor is that since the last one, or between it and midnight."""
        queue = max(self._queue.get(day, []), key=lambda row: row.read_minutes, default=None)
        start = datetime.combine(day, time.min, UTC)
        end = min(clock.now(), datetime.combine(day, time.max, UTC))
        began = self._first_watched_at or clock.now()
        # An upgraded installation has only its oldest sample to go by, and its books may be older.
        if began.date() <= day or not (queue or day in self._spent):
            start = max(start, began)
        unread = (end - start).total_seconds() / 60 - (queue.read_minutes if queue else 0)
        if unread > STALE_AFTER.total_seconds() / 60:
            return round(unread)
        return 0

    @cached_property
    def _first_watched_at(self) -> datetime | None:
        if pools.current() != pools.DEFAULT:
            return PoolState.objects.values_list("first_watched_at", flat=True).get(pool_id=pools.current())
        return FleetState.objects.values_list("first_watched_at", flat=True).first()

    @cached_property
    def _spent(self) -> dict[date, Totals]:
        return costs.by_day(self.first, self.last)

    @cached_property
    def _bids(self) -> dict[date, list[BidRecord]]:
        rows = self._of_each_day(BidDay.of_all_pools)
        return {day: [costs.bid_record(row) for row in rows[day]] for day in rows}

    @cached_property
    def _earned(self) -> dict[date, Earnings]:
        if len(self._pools) == 1:
            return earnings.by_day(self.first, self.last, self._spent)
        earning = {row.pool for rows in self._of_each_day(Earning.of_all_pools).values() for row in rows}
        earning.update(policy.pool for policy in Policy.of_each_pool() if policy.usd_earned_per_job is not None)
        parts = defaultdict(list)
        for name in sorted(earning):
            with pools.use(name):
                for day, earned in earnings.by_day(self.first, self.last).items():
                    parts[day].append(earned)
        return {day: earnings.total(parts[day]) for day in parts}

    @cached_property
    def _queue(self) -> dict[date, list[QueueDay]]:
        return self._of_each_day(QueueDay.of_all_pools)

    @cached_property
    def _pools(self) -> list[str]:
        if pools.chosen():
            return [pools.chosen()]
        return Pool.all_names()

    @cached_property
    def by_pool(self) -> list[PoolSpending]:
        """The dearest first. Empty unless these figures are the sum of several."""
        if len(self._pools) == 1:
            return []
        spent = costs.by_pool(self.first, self.last)
        return [PoolSpending(pool=name, **_spending(totals)) for name, totals in spent.items()]

    def _of_each_day(self, table: "Manager[Row]") -> dict[date, list[Row]]:
        rows = defaultdict(list)
        for row in table.filter(pool__in=self._pools, day__range=(self.first, self.last)):
            rows[row.day].append(row)
        return dict(rows)


def _spending(totals: Totals) -> dict[str, Any]:
    return {
        "usd": float(totals.usd),
        "spent_on": {category: float(getattr(totals, category)) for category in COST_CATEGORIES},
        "charge_difference": float(totals.charge_difference),
        "jobs": totals.jobs if totals.jobs_are_counted else None,
        "usd_per_job": None if totals.usd_per_job is None else float(totals.usd_per_job),
    }


def _outcomes(days: Collection[QueueDay]) -> dict[str, Any]:
    total = sum((day.outcomes for day in days), Outcomes())
    # A loss of the day before may have been taken back.
    return {f"jobs_{name}": count and max(count, 0) for name, count in asdict(total).items()}


def _punctuality(days: Collection[QueueDay]) -> dict[str, Any]:
    if not days:
        return dict.fromkeys(("jobs_on_time", "jobs_late", "jobs_untimed", "on_time_share"))
    # A day's sum is negative if a wrong reading of the day before was taken back.
    started = sum(max(round(day.started), 0) for day in days)
    late = sum(max(min(round(day.late), round(day.started)), 0) for day in days)
    untimed = sum(max(round(day.untimed), 0) for day in days)
    share = None
    if started and untimed <= MOST_UNTIMED * started:
        share = (started - late) / started
    return {"jobs_on_time": started - late, "jobs_late": late, "jobs_untimed": untimed, "on_time_share": share}


def _bidding(days: Collection[BidRecord]) -> dict[str, Any]:
    return {
        "bid_hours": sum((day.hours for day in days), 0.0),
        "evictions": sum(day.evictions for day in days),
        "bids_saved_usd": sum((day.saved_usd for day in days), 0.0),
    }


def _profit(earned: Earnings) -> dict[str, Any]:
    return {name: getattr(earned, name) for name in ("revenue_usd", "profit_usd", "margin_usd_per_job", "revenue_fil")}
