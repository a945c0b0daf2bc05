"""The machine's clock is wrong for a while, and the market's is not."""

from contextlib import contextmanager
from datetime import timedelta
from email.utils import format_datetime

import pytest

from fleet import clock as fleet_clock
from fleet import store
from fleet.controls import rules
from fleet.core.values import spend
from fleet.models import Action, CostEntry, FleetState, Instance, Machine, Rule, Sample
from fleet.sandbox.adapter import SandboxAdapter
from fleet.sandbox.world import World
from fleet.store import costs
from tests.fixtures.fleet import ANN

DAY = timedelta(days=1)


class Wrong:
    def __init__(self, true, by):
        self.true, self.by, self.sleep = true, by, true.sleep

    def now(self):
        return self.true.now() + self.by


@pytest.fixture
def wrong_by(yard, monkeypatch):
    monkeypatch.setattr(World, "advance", lambda world, _, advance=World.advance: advance(world, yard.clock.now()))

    @contextmanager
    def wrong(by):
        with fleet_clock.use(Wrong(yard.clock, by)):
            yield

    return wrong


@pytest.fixture
def vast_tells_the_time(yard, monkeypatch):
    def send(*arguments, send=SandboxAdapter.send, **options):
        response = send(*arguments, **options)
        response.headers["Date"] = format_datetime(yard.clock.now(), usegmt=True)
        return response

    monkeypatch.setattr(SandboxAdapter, "send", send)
    monkeypatch.setattr(fleet_clock, "is_real", lambda: True)


@pytest.fixture
def spending(yard):
    """A fleet that has spent for an hour, and has shrunk since."""
    workers = [yard.worker() for _ in range(3)]
    yard.wait(60, every=20)
    yard.world.destroy(workers[0].instance_id)
    yard.wait(2, every=1)
    return yard


def totals():
    now, snapshot = fleet_clock.now(), store.load()
    return {
        "day": spend.spent_today(snapshot.spend, now),
        "month": spend.spent_this_month(snapshot.spend, now),
        "lifetime": float(FleetState.current().total_usd),
        "today's entries": float(costs.totals(now.date(), now.date()).usd),
        "instances": float(sum(row.spent_usd for row in Instance.objects.all())),
        "machines": float(sum(row.spent_usd for row in Machine.objects.all())),
    }


def totals_after(minutes):
    """If the fleet stays as it is."""
    rate = sum(worker.price.per_hour for worker in store.load().workers)
    return {name: pytest.approx(usd + rate * minutes / 60, abs=0.02) for name, usd in totals().items()}


@pytest.mark.parametrize("by", [timedelta(hours=3), 2 * DAY, 500 * DAY])
def test_a_clock_that_was_ahead_leaves_no_trace_but_an_alert(spending, wrong_by, by):
    spending.set(max_usd_per_day=1000)
    rule = rules.add(Rule(kind="cap", instances=9, ends_at=spending.clock.now() + timedelta(hours=2)), ANN)
    expected, samples = totals_after(15), Sample.objects.count()
    with wrong_by(by):
        spending.wait(10)

    spending.wait(5)

    assert totals() == expected
    assert Sample.objects.count() > samples
    assert not CostEntry.objects.filter(day__gt=spending.clock.now()).exists()
    assert Rule.objects.get(id=rule.id).status == "active"
    assert "jumped back" in spending.alerts()["clock_wrong"].text
    spending.wait(60, every=20)
    assert "clock_wrong" not in spending.alerts()


def test_what_is_rented_under_the_wrong_clock_is_stamped_and_billed_rightly(spending, wrong_by):
    with wrong_by(2 * DAY):
        spending.wait(5)
        rented = spending.rent()
    spending.wait(10)

    assert abs(Action.objects.get(id=rented.id).created_at - spending.clock.now()) <= timedelta(minutes=10)
    assert totals()["day"] == pytest.approx(totals()["lifetime"], abs=0.01)


@pytest.mark.parametrize("by", [timedelta(hours=-1), -2 * DAY])
def test_a_clock_that_was_behind_bills_no_time_twice(spending, wrong_by, by):
    expected = totals_after(15)
    with wrong_by(by):
        spending.wait(10)
        assert "jumped back" in spending.alerts()["clock_wrong"].text

    spending.wait(5)

    assert [totals()[name] for name in ("day", "month", "lifetime")] == [expected["day"]] * 3


def test_a_real_outage_is_billed_and_is_no_alert(spending):
    spending.set(max_unattended_hours=None)
    spending.wait(1)
    expected = totals_after(600)
    spending.wait(595, every=595)
    spending.wait(5)
    assert (totals()["day"], "clock_wrong" in spending.alerts()) == (expected["day"], False)


def test_a_jump_that_vast_ais_clock_shows_frees_no_budget_and_is_an_alert_while_it_lasts(
    vast_tells_the_time, spending, wrong_by
):
    expected, later, samples = totals_after(90), totals_after(95), Sample.objects.count()
    with wrong_by(500 * DAY):
        spending.wait(90, every=18)
        assert [totals()[name] for name in ("day", "month", "lifetime")] == [expected["day"]] * 3
        assert "500 days ahead of vast.ai's" in spending.alerts()["clock_wrong"].text
        assert Sample.objects.count() > samples

    spending.wait(5)
    assert totals() == later


def test_an_outage_that_vast_ais_clock_confirms_is_billed(vast_tells_the_time, spending):
    spending.set(max_unattended_hours=None)
    spending.wait(1)
    expected = totals_after(600)
    spending.wait(600, every=600)
    assert (totals()["day"], "clock_wrong" in spending.alerts()) == (expected["day"], False)


def test_a_clock_that_is_known_to_be_ahead_ends_no_rule(vast_tells_the_time, yard, wrong_by):
    yard.worker()
    rules.add(Rule(kind="cap", instances=1, ends_at=yard.clock.now() + timedelta(hours=12)), ANN)
    yard.world.add_jobs(900)
    yard.wait(2, 1)
    with wrong_by(timedelta(days=2)):
        yard.wait(1)
        assert yard.run_planner() == [] and Rule.objects.get().status == "active"
