from collections import Counter

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.safety.machine import FleetMachine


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
    explore(model, counts, number=1, episodes=5, steps=30)
    assert counts["launches by a run"] and counts["destroys"]
