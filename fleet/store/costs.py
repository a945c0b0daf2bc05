"""The books: what each instance cost on each day, and what it was spent on.

The days up to some day are closed: each has its sum in a CostDay. Whoever changes an entry calls `reopen` for its day.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from django.db.models import F, Max, QuerySet, Sum

from fleet import clock, pools
from fleet.core.values.records import BidRecord
from fleet.core.values.snapshot import Update
from fleet.core.values.worker import HALTED, Phase
from fleet.models import CostEntry, FleetState, Instance, PoolState, Sample, columns
from fleet.models.history import COST_CATEGORIES, BidDay, CostDay

SUMMED = (*COST_CATEGORIES, "jobs", "failed_jobs", "charge_difference")
BID_SUMS = ("hours", "evictions", "discount_usd", "lost_usd")


@dataclass(frozen=True, kw_only=True)
class Totals:
    working: Decimal = Decimal(0)
    booting: Decimal = Decimal(0)
    idle: Decimal = Decimal(0)
    failed: Decimal = Decimal(0)
    disk: Decimal = Decimal(0)
    traffic: Decimal = Decimal(0)
    jobs: int = 0
    failed_jobs: int = 0
    charge_difference: Decimal = Decimal(0)

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(**{name: getattr(self, name) + getattr(other, name) for name in SUMMED})

    @property
    def usd(self) -> Decimal:
        return sum((getattr(self, category) for category in COST_CATEGORIES), Decimal(0))

    @property
    def jobs_are_counted(self) -> bool:
        """Workers that worked and ended nothing are workers whose jobs nobody counts."""
        return bool(self.jobs or self.failed_jobs or not self.working)

    @property
    def usd_per_job(self) -> Decimal | None:
        if self.jobs:
            return self.usd / self.jobs
        return None


def is_stopped(instance: Instance) -> bool:
    return instance.phase in HALTED or (instance.phase == Phase.DRAINING and instance.worker.is_stopped)


def hourly_usd(instance: Instance) -> float:
    """What it bills now, or did while it ran."""
    return float(instance.disk_per_hour + (0 if is_stopped(instance) else instance.gpu_per_hour))


def totals(first: date, last: date) -> Totals:
    """Days are UTC, as vast.ai's are, and both ends count."""
    return sum(by_day(first, last).values(), Totals())


def by_day(first: date, last: date) -> dict[date, Totals]:
    parts = _closed_and_open(first, last)
    return {
        row["day"]: _totals(row) for part in parts for row in part.values("day").annotate(**_sums()).order_by("day")
    }


def by_machine(first: date, last: date, limit: int | None = None) -> dict[int, Totals]:
    """The dearest first."""
    return _dearest("machine_id", first, last, limit)


def by_gpu(first: date, last: date) -> dict[str, Totals]:
    """The dearest first."""
    return _dearest("instance__gpu_name", first, last, None)


def by_pool(first: date, last: date) -> dict[str, Totals]:
    """The dearest first."""
    spent: dict[str, Totals] = defaultdict(Totals)
    for part, column in zip(_closed_and_open(first, last), ("pool", "instance__pool"), strict=True):
        for row in part.values(column).annotate(**_sums()):
            spent[row[column]] += _totals(row)
    return dict(sorted(spent.items(), key=lambda item: (-item[1].usd, item[0])))


def close_days(today: date) -> None:
    """Call under the lock. Yesterday stays open, since a watch after midnight still books to it."""
    entries = CostEntry.objects.filter(day__gt=_last_closed(), day__lt=today - timedelta(days=1))
    rows = entries.values("day", "instance__pool").annotate(**_sums())
    CostDay.objects.bulk_create(
        CostDay(day=row["day"], pool=row["instance__pool"], **vars(_totals(row))) for row in rows
    )


def reopen(first: date) -> None:
    """Call under the lock. This day and all later ones are read from their entries, until they are closed again."""
    CostDay.objects.filter(day__gte=first).delete()


def recent(span: timedelta) -> tuple[float, int]:
    """Dollars spent and jobs finished by all pools' rented workers, over as much of the span as has been sampled."""
    running_totals = ("total_usd", "total_jobs")
    latest = [(pools.DEFAULT, *row) for row in FleetState.objects.values_list(*running_totals)]
    latest += PoolState.objects.values_list("pool_id", *running_totals)
    usd = Decimal(0)
    jobs = 0
    for pool, total_usd, total_jobs in latest:
        first = Sample.of_all_pools.filter(pool=pool, at__gte=clock.now() - span).values_list(*running_totals).first()
        if first:
            usd += total_usd - first[0]
            jobs += total_jobs - first[1]
    return float(usd), jobs


def book_differences(found: Mapping[Instance, Decimal]) -> None:
    """Call under the lock."""
    today = clock.now().date()
    reopen(today)
    stored = {entry.instance_id: entry for entry in CostEntry.objects.filter(day=today)}
    entries = []
    for instance, usd in found.items():
        entry = stored.get(instance.id) or CostEntry(instance=instance, day=today, machine_id=instance.machine_id)
        entry.charge_difference += usd
        entries.append(entry)
    CostEntry.objects.bulk_create(
        entries, update_conflicts=True, unique_fields=["id"], update_fields=["charge_difference"]
    )


def book(update: Update, rows: Mapping[str, Instance]) -> None:
    costs = update.costs
    if not costs:
        return
    reopen(min(cost.at.date() for cost in costs))
    machine_ids = {worker.label: worker.host.machine_id for worker in (*update.snapshot.workers, *update.gone)}
    stored = CostEntry.objects.filter(
        instance__in={rows[cost.label].id for cost in costs}, day__in={cost.at.date() for cost in costs}
    )
    entries = {(entry.instance_id, entry.day): entry for entry in stored}
    for cost in costs:
        instance_id, day = key = rows[cost.label].id, cost.at.date()
        if key not in entries:
            entries[key] = CostEntry(instance_id=instance_id, day=day, machine_id=machine_ids[cost.label])
        entry = entries[key]
        entry.jobs += cost.jobs
        entry.failed_jobs += cost.failed_jobs
        for category in COST_CATEGORIES:
            setattr(entry, category, getattr(entry, category) + columns.money(getattr(cost, category)))
    CostEntry.objects.bulk_create(
        entries.values(),
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=[*COST_CATEGORIES, "jobs", "failed_jobs"],
    )
    FleetState.change(
        total_usd=F("total_usd") + columns.money(sum(cost.usd for cost in costs)),
        total_jobs=F("total_jobs") + sum(cost.jobs for cost in costs),
    )


def book_bids(before: BidRecord, after: BidRecord) -> None:
    """The core keeps running totals, and today gets what they have grown by. Call under the lock."""
    grown = {name: getattr(after, name) - getattr(before, name) for name in BID_SUMS}
    if any(grown.values()):
        today = BidDay.objects.filter(day=clock.now().date())
        if not today.update(**{name: F(name) + amount for name, amount in grown.items()}):
            BidDay.objects.create(day=clock.now().date(), **grown)


def bid_record(day: BidDay) -> BidRecord:
    return BidRecord(**{name: getattr(day, name) for name in BID_SUMS})


def _last_closed() -> date:
    return CostDay.objects.aggregate(day=Max("day"))["day"] or date.min


def _closed_and_open(first: date, last: date) -> tuple[QuerySet[Any], QuerySet[Any]]:
    """The sums of the closed days, and the entries of the days after them."""
    last_closed = _last_closed()
    closed = CostDay.objects.filter(day__range=(first, min(last, last_closed)))
    if pools.chosen():
        closed = closed.filter(pool=pools.chosen())
    return closed, _entries(max(first, last_closed + timedelta(days=1)), last)


def _entries(first: date, last: date) -> QuerySet[CostEntry]:
    """The whole account's, unless a pool was named."""
    entries = CostEntry.objects.filter(day__range=(first, last))
    if pools.chosen():
        return entries.filter(instance__pool=pools.chosen())
    return entries


def _dearest(column: str, first: date, last: date, limit: int | None) -> dict[Any, Totals]:
    rows = _entries(first, last).values(column).annotate(**_sums())
    spent = sum((F(f"sum_{category}") for category in COST_CATEGORIES[1:]), F("sum_working") + 0)
    return {row[column]: _totals(row) for row in rows.order_by(spent.desc(), column)[:limit]}


def _sums() -> dict[str, Sum]:
    return {f"sum_{name}": Sum(name, default=0) for name in SUMMED}


def _totals(row: Mapping[str, Any]) -> Totals:
    return Totals(**{name: row[f"sum_{name}"] for name in SUMMED})
