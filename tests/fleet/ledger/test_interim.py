"""Planning at every watch, where the wait is short."""

import pytest

from agent import tasks
from agent.models import Run
from fleet.core.values.steps import ActorKind
from fleet.ledger import interim, planning
from fleet.ledger.actors import Actor
from fleet.models import Instance
from fleet.store import leases

QUICK = {"max_wait_minutes": 13, "warmup_minutes": 2, "download_gb": 3, "provisioning_minutes": 3}


def a_minute_with_work(yard):
    yard.world.add_jobs(8)
    yard.clock.advance(minutes=1)
    tasks.watch_scheduled()


@pytest.mark.parametrize(
    ("policy", "rents"),
    [(QUICK, True), ({**QUICK, "mode": "observe"}, False), ({**QUICK, "max_wait_minutes": 60}, False)],
)
def test_a_short_wait_is_planned_for_at_the_watch_without_a_run(yard, policy, rents):
    yard.set(**policy)
    a_minute_with_work(yard)
    assert Instance.objects.exists() == rents
    assert not Run.objects.exists()


def test_a_run_that_waits_for_its_model_delays_no_launch_and_repeats_none(yard):
    yard.set(**QUICK)
    with leases.held(tasks.service.RUN_LEASE, tasks.service.RUN_LEASE_DURATION):
        yard.world.add_jobs(8)
        yard.wait(1)
        _, shown = planning.make_plan()
        rented = interim.plan()
        assert len(rented) == len(shown.steps) > 0
        assert interim.submit_agreed(shown, Actor(kind=ActorKind.PLANNER)) == []
    assert Instance.objects.count() == len(rented)


def test_a_release_that_the_model_holds_stays_held_between_runs(yard):
    yard.set(**QUICK)
    yard.worker()
    yard.wait(10)
    assert interim.plan(held=True) == []
    assert [action.kind for action in interim.plan()] == ["release"]
