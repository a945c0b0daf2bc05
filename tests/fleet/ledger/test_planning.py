"""The one path of a plan, in runs and at every watch where the wait is short."""

from datetime import timedelta

import pytest

from agent import tasks
from agent.models import Run
from fleet.core.values.policy import Mode
from fleet.ledger import planning
from fleet.models import Action, FleetState, Instance
from fleet.store import leases
from tests.fixtures.fleet import PLANNER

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
        planning.plan_between_runs()
        rented = list(Instance.objects.all())
        assert len(rented) == len(shown.steps) > 0
        assert planning.plan_and_apply(PLANNER, shown).actions == []
    assert Instance.objects.count() == len(rented)


def test_a_release_that_the_model_holds_stays_held_between_runs(yard):
    yard.set(**QUICK)
    yard.worker()
    yard.wait(10)
    planning.hold(planning.make_plan()[1], Mode.AUTO)
    planning.plan_between_runs()
    assert not Action.objects.filter(kind="release")
    yard.wait(15)
    planning.plan_between_runs()
    assert Action.objects.filter(kind="release")


def test_a_plan_is_not_carried_out_beside_another_and_nobody_waits(yard):
    yard.set(**QUICK, min_instances=1)
    before = yard.clock.now()
    with leases.held(planning.LEASE, planning.LEASE_DURATION):
        planning.plan_between_runs()
        with pytest.raises(planning.Busy):
            planning.plan_and_apply(PLANNER)
    assert not Instance.objects.exists() and yard.clock.now() == before


def test_a_hold_from_a_clock_that_was_ahead_does_not_stand(yard):
    yard.set(min_instances=1)
    plan = planning.make_plan()[1]
    planning.hold(plan, Mode.AUTO)
    assert planning.is_held(plan, Mode.AUTO) and not planning.is_held(plan, Mode.APPROVE)
    FleetState.change(held_until=yard.clock.now() + timedelta(days=3))
    assert not planning.is_held(plan, Mode.AUTO)
