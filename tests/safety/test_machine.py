from collections import Counter

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from fleet.core.watch import reconcile, shedding
from fleet.sandbox.faults import ApiFault
from tests.safety.machine import LIMITS, FleetMachine


def explore(model, counts, *, number, episodes, steps):
    """A failure is printed as the steps that led to it. Shrinking them would take many minutes."""
    chosen = settings(
        max_examples=episodes,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(number)(lambda: FleetMachine(model, counts)), settings=chosen)


def test_no_fault_person_or_model_breaks_the_money_rules(db, model):
    counts = Counter()
    explore(model, counts, number=1, episodes=3, steps=15)
    assert counts["launches by a run"] and counts["destroys"]


@pytest.fixture
def machine(db, model):
    machine = FleetMachine(model, Counter())
    with machine.stack:
        yield machine


def begin(machine, **limits):
    roomy = {name: values[-1] for name, values in LIMITS.items()}
    machine.begin(seed=1, jobs_per_hour=600, queue={}, limits=roomy | limits)


def test_the_auditor_notices_a_watch_that_does_not_shed(machine, monkeypatch):
    monkeypatch.setattr(shedding, "cuts", lambda snapshot, now: [])
    begin(machine, max_usd_per_day=0.75, max_usd_per_month=0.75)
    machine.let_pass(6 * 60, every=60)
    with pytest.raises(AssertionError, match="in a day"):
        machine.the_money_rules_hold()


def test_the_auditor_notices_an_instance_that_nobody_tracks(machine, monkeypatch):
    monkeypatch.setattr(reconcile, "_unclaimed", lambda snapshot, rentals, now: {})
    begin(machine)
    machine.a_launch_goes_wrong({ApiFault.CREATE_TWICE})
    machine.a_watch(1)
    with pytest.raises(AssertionError, match="aren't tracked"):
        machine.the_money_rules_hold()
