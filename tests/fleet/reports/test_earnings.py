"""From payments in Curio's database, through the watch, to the report."""

from datetime import timedelta

import pytest

from fleet import clock as fleet_clock
from fleet import store
from fleet.account import charges, connections
from fleet.core.values.snapshot import Snapshot
from fleet.models import CostEntry, Earning
from fleet.reports import earnings

DAY = timedelta(days=1)


@pytest.fixture
def seller(curio, settings, db):
    settings.DEMAND_URL = curio.url
    curio.sell()
    return curio


@pytest.fixture
def spend(yard):
    instance = yard.rent().instance
    CostEntry.objects.all().delete()

    def spend(day, usd, jobs):
        CostEntry.objects.create(instance=instance, day=day, machine_id=1, working=usd, jobs=jobs)

    return spend


def book():
    charges.book_sales(Snapshot(demand=connections.demand_source().read()))


def report(last, days=9):
    return earnings.by_day(last - days * DAY, last)


def today_of(curio):
    return curio.sql("SELECT (now() AT TIME ZONE 'UTC')::date").fetchone()[0]


def test_any_queue_shows_its_profit_once_a_job_has_a_value(yard, spend):
    today = fleet_clock.now().date()
    spend(today - DAY, 10, 2000)
    spend(today, 6, 500)
    assert not earnings.total(report(today).values()).known

    yard.set(usd_earned_per_job="0.01")

    assert [day.profit_usd for day in report(today).values()] == [10, -1]
    assert str(report(today)[today]) == "Earned $5.00 for $6.00: a loss of $1.00, or $0.0020 a job."
    assert earnings.total(report(today).values()).margin_usd_per_job == pytest.approx(9 / 2500)


def test_a_day_whose_jobs_nobody_counted_is_no_loss(yard, spend):
    today = fleet_clock.now().date()
    yard.set(usd_earned_per_job="0.01")
    spend(today - DAY, 10, 2000)
    spend(today, 6, 0)

    assert report(today)[today].profit_usd is None
    assert earnings.total(report(today).values()).profit_usd == 10


def test_the_watch_books_past_days_too_and_shows_fil_until_there_is_a_rate(yard, spend, seller):
    today = today_of(seller)
    seller.pay(10, 0.01, at=seller.ago(days=3))
    seller.pay(20, 0.005)
    seller.insert("proofshare_queue", 5, compute_done=True, was_pow=True)
    spend(today, "0.10", 25)

    yard.wait(2, every=1)

    assert [day.revenue_fil for day in report(today, 5).values()] == [0.1, 0, 0, 0.1]
    assert str(report(today)[today]) == "Earned 0.100 FIL for $0.10. Set usd_per_fil to see the profit."
    assert store.load().demand.sales.fil_per_proof == 0.005
    yard.set(usd_per_fil="3")
    assert str(report(today)[today]) == "Earned $0.30 (0.100 FIL) for $0.10: a profit of $0.20, or $0.0080 a job."


def test_days_that_passed_while_the_server_was_down_are_filled_in(seller):
    today = today_of(seller)
    seller.pay(4, 0.01, at=seller.ago(days=4))
    seller.pay(1, 0.01, at=seller.ago(days=2))
    Earning.objects.create(day=today - 4 * DAY, fil="0.01", paid_proofs=1)

    book()

    assert [day.paid_proofs for day in report(today).values()] == [4, 0, 1, 0, 0]


def test_what_the_operators_own_gpus_sold_is_not_the_rented_fleets_revenue(seller):
    today = today_of(seller)
    seller.node("home", "10.0.0.1:1")
    seller.node("fw-1", "10.0.0.2:1")
    for address in ["10.0.0.1:1"] + ["10.0.0.2:1"] * 3:
        seller.attempt(address, "PSProve")
    seller.pay(4, 0.01)

    book()

    assert report(today)[today].revenue_fil == pytest.approx(0.03)


def test_jobs_beside_the_markets_earn_their_own_value(yard, spend):
    today = fleet_clock.now().date()
    Earning.objects.create(day=today, fil=1, paid_proofs=100, challenge_proofs=50)
    spend(today, 1, 160)

    yard.set(usd_earned_per_job="0.1")
    assert report(today)[today].revenue_usd == pytest.approx(11)
    yard.set(usd_per_fil="3")
    assert report(today)[today].revenue_usd == pytest.approx(4)


def test_a_cluster_that_does_not_sell_has_no_revenue_in_fil(seller):
    seller.sql("UPDATE proofshare_meta SET enabled = false")

    book()

    assert report(today_of(seller)) == {}
