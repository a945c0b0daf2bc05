"""Whatever else raises, a fleet that is over its budget is shed, and people hear of the failure."""

import inspect
import pkgutil
from importlib import import_module

import pytest

from fleet import signals
from fleet.controls import operations
from fleet.core import forecast
from fleet.models import Action, Alert, FleetState, Instance, Policy
from fleet.sandbox.faults import ApiFault
from tests.fixtures.loopback import reply

PARTS = (
    "fleet.core.forecast.need.outlook",
    "fleet.core.forecast.learning.updated",
    "fleet.core.watch.concerns.concerns",
    "fleet.watch.service_concerns.concerns",
    "fleet.watch.readings.sample",
    "fleet.watch.clock_steps.allow_for",
    "fleet.account.adoption.list_others",
    "fleet.controls.rules.close_finished",
    "fleet.ledger.proposals.expire",
    "fleet.store.history.thin",
    "fleet.account.charges.compare",
    "fleet.alerts.delivery.deliver_alerts",
    "fleet.alerts.delivery.ping_heartbeat",
)


def explode(*args, **kwargs):
    raise ZeroDivisionError


@pytest.fixture
def over_budget(yard):
    """Two workers, and a day's limit that pays for neither."""
    yard.worker()
    yard.worker()
    Policy.objects.update(max_usd_per_day="0.01")
    FleetState.change(housekept_at=None)
    return yard


@pytest.fixture
def no_forecast(monkeypatch):
    """Breaks every function of the package, also where it has been imported by name."""

    def break_all():
        for listed in pkgutil.iter_modules(forecast.__path__):
            module = import_module(f"{forecast.__name__}.{listed.name}")
            for _, function in inspect.getmembers(module, inspect.isfunction):
                if function.__module__ == module.__name__ and not function.__closure__:
                    monkeypatch.setattr(function, "__code__", explode.__code__)

    return break_all


def assert_shed(yard):
    yard.wait(4, every=1)
    assert yard.world.books.usd_per_hour == 0
    assert not Instance.objects.live().exists()
    assert Alert.objects.filter(kind="part_failing", text__contains="ZeroDivisionError").exists()


@pytest.mark.parametrize("part", PARTS)
def test_a_part_that_raises_stops_no_other(over_budget, monkeypatch, part):
    monkeypatch.setattr(part, explode)
    assert_shed(over_budget)


def test_a_receiver_that_raises_stops_nothing(over_budget):
    signals.alert_raised.connect(explode)
    try:
        assert_shed(over_budget)
    finally:
        signals.alert_raised.disconnect(explode)


def test_the_failure_is_delivered_once_and_resolves_when_it_is_mended(yard, monkeypatch, settings, loopback):
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    loopback.answers(reply({}))
    with monkeypatch.context() as patch:
        patch.setattr("fleet.watch.readings.sample", explode)
        yard.wait(3, every=1)
    assert ["Recording the history failed" in asked.json["message"] for asked in loopback.asked] == [True]

    yard.wait(1)
    assert "part_failing" not in yard.alerts()


def test_an_outage_is_announced_although_the_fleet_cannot_be_judged(yard, monkeypatch):
    yard.worker()
    yard.world.set_credit(0.05)
    yard.wait(1)
    monkeypatch.setattr("fleet.core.watch.concerns.concerns", explode)
    yard.world.inject(ApiFault.VAST_DOWN)

    yard.wait(10)

    assert {"credit_low", "part_failing", "vast_unreachable"} <= yard.alerts().keys()


def test_the_limits_need_no_forecast(over_budget, no_forecast):
    no_forecast()
    assert_shed(over_budget)


def test_an_emergency_stop_needs_no_forecast(yard, no_forecast):
    yard.worker()
    no_forecast()

    operations.drain_all("ann")

    assert Action.objects.get(kind="release").status == "done"
    assert_shed(yard)


@pytest.mark.parametrize("part", ["fleet.core.watch.observe.observe_fleet", "fleet.store.costs.book"])
def test_the_fleet_is_shed_even_if_the_reading_cannot_be_booked(over_budget, monkeypatch, part):
    monkeypatch.setattr(part, explode)

    over_budget.wait(3, every=1)

    assert over_budget.world.books.usd_per_hour == 0
    assert over_budget.alerts()["part_failing"].severity == "critical"
