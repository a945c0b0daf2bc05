from datetime import UTC, datetime, timedelta

import pytest

from fleet.core.guard import transitions
from fleet.core.money import limits
from fleet.core.values.market import Charge, RentalStatus
from fleet.core.values.spend import Spend, spent_this_month, spent_today, with_charges, with_spent
from tests.conftest import START
from tests.fleet.core.scene import Scene

HOUR = timedelta(hours=1)


def total(scene, category):
    return sum(getattr(cost, category) for cost in scene.costs)


def charge(usd, start, end):
    return Charge(instance_id=1, label="fw-1", start=start, end=end, usd=usd)


def test_money_leaves_the_rolling_day_late_rather_than_early():
    spend = with_spent(Spend(), 6.0, START, START + HOUR)
    assert spent_today(spend, START + 24.2 * HOUR) == pytest.approx(6)
    assert spent_today(spend, START + 24.5 * HOUR) == pytest.approx(3)
    assert spent_today(spend, START + 25 * HOUR) == 0


def test_a_long_gap_is_spread_over_its_days_and_months():
    now = datetime(2026, 4, 3, tzinfo=UTC)
    spend = with_spent(Spend(), 240.0, now - 240 * HOUR, now)
    assert (spent_today(spend, now), spent_this_month(spend, now)) == pytest.approx((24, 48))


def test_putting_the_clock_back_forgets_no_spend():
    march = datetime(2026, 3, 31, 23, tzinfo=UTC)
    spend = with_spent(with_spent(Spend(), 5.0, march, march), 2.0, march + 2 * HOUR, march + 2 * HOUR)
    assert (spent_today(spend, march), spent_this_month(spend, march)) == (7, 5)


@pytest.mark.parametrize(("billed", "expected"), [(10.0, 10.0), (1.0, 4.0)])
def test_charges_raise_the_totals_and_never_lower_them(billed, expected):
    now, charges = START + 10 * HOUR, [charge(billed, START, START + 10 * HOUR)]
    spend = with_charges(with_spent(Spend(), 4.0, START, START + 4 * HOUR), charges, charges, now)
    assert (spent_today(spend, now), spent_this_month(spend, now)) == pytest.approx((expected, expected))


def test_time_that_charges_cover_is_not_counted_again():
    charges = [charge(10.0, START, START + 10 * HOUR)]
    spend = with_spent(with_charges(Spend(), charges, charges, START + 10 * HOUR), 11.0, START, START + 11 * HOUR)
    assert spent_today(spend, START + 11 * HOUR) == pytest.approx(11)


def test_each_hour_of_a_workers_life_goes_to_its_category():
    scene = Scene()
    label = scene.rent(1.2, disk=0.06, per_gb=0.01)
    scene.watch(60)
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(30)
    scene.bring_up(label)
    scene.watch(60)
    scene.pending = 0
    scene.idle(label)
    scene.watch(30)
    scene.destroy(label)
    totals = [total(scene, name) for name in ("booting", "working", "idle", "failed", "disk", "traffic", "jobs")]
    assert totals == pytest.approx([0.6, 1.3, 0.5, 0, 0.18, 0.8, 60])
    books = (scene.gone[label], scene.snapshot.machines[1], *scene.snapshot.classes.values())
    assert [book.spent_usd for book in books] == pytest.approx([spent_today(scene.snapshot.spend, scene.now)] * 3)


def test_the_boot_of_a_worker_that_never_worked_counts_as_failed():
    scene = Scene()
    scene.show(scene.rent(), status=RentalStatus.RUNNING)
    scene.watch(120)
    scene.obey()
    assert (total(scene, "booting"), total(scene, "failed")) == pytest.approx((0, 2))


def test_a_stopped_instance_costs_its_disk():
    scene = Scene()
    [label] = scene.working(1.0, disk=0.05)
    scene.apply(transitions.stopped, label)
    scene.show(label, status=RentalStatus.STOPPED)
    scene.watch()
    before = scene[label].spent_usd
    scene.watch(600)
    assert (scene[label].spent_usd - before, limits.usd_per_hour(scene.snapshot)) == pytest.approx((0.5, 0.05))


def test_while_listings_fail_a_loading_instance_is_taken_to_bill():
    scene = Scene()
    label = scene.rent()
    scene.watch()
    scene.vast_up = False
    scene.watch(120)
    assert scene[label].spent_usd == pytest.approx(2)


def test_forecast_and_runway_follow_the_fleet():
    scene = Scene()
    assert limits.runway_hours(scene.snapshot) is None
    scene.working(1.5, 0.5)
    assert limits.runway_hours(scene.snapshot) == 500
    assert limits.month_forecast(scene.snapshot, scene.now) == pytest.approx(2 * 29.5 * 24)
