"""Wrong readings through the real clients, watch and run."""

from dataclasses import replace

import pytest

from agent.run.service import run_agent
from fleet import store
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.demand import QueueWorker
from fleet.models import Instance


@pytest.fixture
def lie(world, monkeypatch):
    def tell(**figures):
        monkeypatch.setattr(type(world), "demand", lambda self, pool: replace(truth(self, pool), **figures))

    truth = type(world).demand
    return tell


def test_a_spike_is_shown_as_read_then_ignored_reported_and_forgotten(yard, lie):
    lie(pending=10**9)
    yard.wait(1)
    assert store.load().demand.pending == 10**9
    assert yard.run_planner()

    lie()
    yard.wait(1)
    yard.run_planner()
    yard.wait(1)  # for which a released worker could still be taken back
    assert store.load().workers == () and yard.world.instances == {}
    assert "pending jobs went from 0 to 1,000,000,000" in yard.alerts()[AlertKind.ODD_READING].text
    assert store.load().trend.arrivals_per_hour == 0

    yard.wait(75, every=15)
    assert AlertKind.ODD_READING not in yard.alerts()


def test_sums_past_any_column_stop_no_run(yard, lie):
    name = yard.worker().name
    huge = QueueWorker(name=name, running=10**9, completed=10**15, failed=10**15)
    for processes in (9300, 1):
        lie(workers=(huge,) * processes)
        yard.clock.advance(minutes=1)
        assert run_agent().ending != "failed"
    assert AlertKind.PART_FAILING not in yard.alerts()
    assert AlertKind.ODD_READING in yard.alerts()
    assert Instance.objects.get(name=name).jobs < 100


def test_a_frozen_answer_is_reported_and_the_fleet_is_held(yard, world, lie):
    yard.worker()
    world.add_jobs(100, waited_minutes=5)
    frozen = world.demand()
    lie(**{name: getattr(frozen, name) for name in ("pending", "completed", "oldest_pending_seconds", "workers")})
    yard.wait(30)
    assert "same figures" in yard.alerts()[AlertKind.ODD_READING].text
    assert store.load().demand is None and not yard.run_planner()

    lie()
    yard.wait(1)
    assert store.load().demand and AlertKind.ODD_READING not in yard.alerts()
