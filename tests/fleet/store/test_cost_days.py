"""The sums of closed days always agree with the entries that they stand for."""

from datetime import timedelta
from decimal import Decimal

import pytest
from django.db.models import Sum

from fleet import pools, store
from fleet.controls import pools as pool_controls
from fleet.core.values.snapshot import Update
from fleet.core.values.spend import Cost
from fleet.models import CostEntry
from fleet.models.history import CostDay
from fleet.store import costs


def days_ago(yard, days):
    return yard.clock.now().date() - timedelta(days=days)


def books(yard):
    read = {}
    for pool in ("", "default", "render"):
        for first, last in ((30, 0), (8, 6), (3, 1), (0, 0)):
            period = (days_ago(yard, first), days_ago(yard, last))
            with pools.use(pool):
                read[pool, first] = (
                    list(costs.by_day(*period).items()),
                    list(costs.by_pool(*period).items()),
                    costs.totals(*period),
                )
    return read


@pytest.fixture
def workers(yard):
    pool_controls.add("render", {}, "ann")
    workers = [yard.worker(), yard.worker()]
    with pools.use("render"):
        workers.append(yard.worker())
    for number, worker in enumerate(workers, 1):
        for back in (1, 2, 3, 6, 9):
            usd = {"working": number * back, "disk": Decimal("0.000000123"), "charge_difference": Decimal("-0.25")}
            CostEntry.objects.create(instance=worker, machine_id=1, day=days_ago(yard, back), jobs=back, **usd)
    return workers


def test_closing_changes_no_figure_and_may_be_repeated(yard, workers):
    before = books(yard)
    for today in (days_ago(yard, 4), days_ago(yard, 0), days_ago(yard, 0)):
        costs.close_days(today)
        assert books(yard) == before

    assert CostDay.objects.count() == 2 * 4


def test_the_watch_closes_days_whose_entries_are_then_not_read(yard, workers):
    period = (days_ago(yard, 30), days_ago(yard, 2))
    entries = (
        CostEntry(instance=worker, machine_id=1, day=days_ago(yard, back), working=1)
        for worker in workers
        for back in range(10, 30)
    )
    CostEntry.objects.bulk_create(entries)
    before = costs.by_day(*period)
    yard.wait(60, every=15)
    CostEntry.objects.filter(day__range=period).delete()

    assert costs.by_day(*period) == before


def test_a_cost_that_is_booked_to_a_closed_day_is_counted(yard, workers):
    costs.close_days(days_ago(yard, 0))
    late = Cost(label=workers[0].label, at=yard.clock.now() - timedelta(days=6), working=100.0)
    with store.locked():
        snapshot = store.load()
        store.save(snapshot, Update(snapshot=snapshot, costs=(late,)))

    for _ in range(2):
        total = costs.totals(days_ago(yard, 30), days_ago(yard, 0))
        assert total.working == pytest.approx(CostEntry.objects.aggregate(usd=Sum("working"))["usd"])
        costs.close_days(days_ago(yard, 0))
