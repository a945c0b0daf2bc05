"""Workers that were just released go back to work when jobs arrive, through the real watch and ledger."""

import pytest

from agent import tasks
from fleet import pools
from fleet.controls import operations
from fleet.controls import pools as pool_controls
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.worker import Purpose
from fleet.ledger import actions, planning, proposals
from fleet.models import Action, Instance
from fleet.sandbox.instance import State
from fleet.watch import watch
from tests.fixtures.fleet import ANN, PLANNER


def release(instances, actor=PLANNER, purpose=Purpose.WORK):
    for instance in instances:
        step = Step(kind=StepKind.RELEASE, label=instance.label, reason="A test.", purpose=purpose)
        assert actions.submit(step, actor).status == "done"


def jobs_arrive(yard, jobs, **options):
    yard.clock.advance(seconds=30)
    yard.world.advance(yard.clock.now())
    yard.world.add_jobs(jobs, **options)
    yard.clock.advance(seconds=30)


def minutes_pass(yard, minutes):
    """With no run: only the minute's task."""
    for _ in range(minutes):
        watch()
        tasks.between_runs()
        yard.clock.advance(minutes=1)


def phases(instances):
    return [Instance.objects.get(id=instance.id).phase for instance in instances]


@pytest.fixture
def three(yard):
    yard.set(max_gpus_per_instance=1, max_usd_per_day=300)
    return [yard.worker() for _ in range(3)]


@pytest.mark.parametrize("wait", [10, 120])
@pytest.mark.parametrize("jobs", [600, 100_000])
def test_released_workers_are_taken_back_before_any_is_rented(yard, three, wait, jobs):
    yard.set(max_wait_minutes=wait)
    release(three)
    jobs_arrive(yard, jobs)
    minutes_pass(yard, 4)

    assert phases(three) == ["working"] * 3
    assert not Action.objects.filter(kind="destroy").exists()
    assert all(Instance.objects.get(id=instance.id).running for instance in three)


@pytest.mark.parametrize("jobs", [1, 40])
def test_only_as_many_come_back_as_the_jobs_need(yard, three, jobs):
    release(three)
    jobs_arrive(yard, jobs)
    minutes_pass(yard, 3)
    yard.run_planner()

    assert sorted(phases(three)) == ["gone", "gone", "working"]
    assert Instance.objects.count() == 3


def test_with_no_jobs_they_go_at_the_first_watch(yard, three):
    release(three)
    yard.wait(1)

    assert phases(three) == ["gone"] * 3


@pytest.mark.parametrize(("jobs", "then"), [(300, "loading"), (0, "gone")])
def test_one_that_is_still_loading_keeps_its_progress(yard, jobs, then):
    instance = yard.rent().instance
    release([instance])
    yard.clock.advance(seconds=5)
    watch()
    jobs_arrive(yard, jobs)
    minutes_pass(yard, 2)

    assert phases([instance]) == [then]


@pytest.mark.parametrize("by", ["a person", "a person, afterwards", "a limit", "a rollout", "a fault"])
def test_one_that_was_released_for_any_other_cause_stays_released(yard, three, by):
    if by == "a person":
        release(three, ANN)
    elif by == "a person, afterwards":
        release(three)
        release(three, ANN)
    elif by == "a limit":
        yard.set(max_instances=0)
        watch()
        yard.set(max_instances=30)
    elif by == "a rollout":
        release(three, purpose=Purpose.MAKING_WAY)
    else:
        release(three)
        for instance in three:
            yard.world.force(instance.instance_id, State.EXITED)
    jobs_arrive(yard, 600)
    minutes_pass(yard, 1)
    yard.run_planner()
    minutes_pass(yard, 4)

    assert phases(three) == ["gone"] * 3
    assert not Action.objects.filter(kind="resume").exists()


def test_the_guard_refuses_a_run_what_a_person_released_but_not_that_person(yard, three):
    release(three, ANN)
    resume = Step(kind=StepKind.RESUME, label=three[0].label, reason="A test.")

    assert "a person, a fault or a limit released it" in actions.submit(resume, PLANNER).outcome
    assert actions.submit(resume, ANN).status == "done"


def test_the_limits_decide_how_many_come_back(yard, three):
    release(three)
    yard.set(max_usd_per_hour=0.01)
    jobs_arrive(yard, 600)
    minutes_pass(yard, 1)

    assert phases(three) == ["gone"] * 3


@pytest.mark.parametrize("mode", ["observe", "paused"])
def test_where_no_run_acts_none_is_kept_waiting(yard, three, mode):
    release(three)
    yard.set(mode=mode)
    jobs_arrive(yard, 600)
    minutes_pass(yard, 1)

    assert phases(three) == ["gone"] * 3


def test_an_emergency_stop_spares_none(yard, three):
    release(three)
    jobs_arrive(yard, 600)
    watch()
    operations.drain_all("ann")
    yard.wait(2, every=1)

    assert phases(three) == ["gone"] * 3


def test_in_approve_mode_they_wait_for_the_click_but_not_for_long(yard, three):
    release(three)
    yard.set(mode="approve")
    jobs_arrive(yard, 600)
    minutes_pass(yard, 10)
    asked = Action.objects.filter(kind="resume", status="proposed")
    assert (phases(three), asked.count()) == (["draining"] * 3, 3)

    proposals.approve(asked.first().id, "ann")
    minutes_pass(yard, 6)
    assert sorted(phases(three)) == ["gone", "gone", "working"]


def test_a_held_plan_is_left_to_the_run(yard, three):
    release(three)
    jobs_arrive(yard, 600)
    yard.wait(2, every=1)
    planning.hold(planning.make_plan()[1], "auto")
    minutes_pass(yard, 2)

    assert phases(three) == ["draining"] * 3


def test_a_planner_that_fails_does_not_stop_the_watch(yard, three, monkeypatch):
    release(three)
    monkeypatch.setattr("fleet.core.planner.warm.plan", lambda *_: 1 / 0)
    jobs_arrive(yard, 600)
    watch()

    assert phases(three) == ["gone"] * 3


def test_each_pool_takes_back_only_for_its_own_jobs(yard, three):
    pool_controls.add("render", {}, "ann")
    with pools.use("render"):
        yard.wait(1)
        renderer = yard.worker()
    release([*three, renderer])
    jobs_arrive(yard, 600, pool="render")
    minutes_pass(yard, 3)

    assert phases([*three, renderer]) == ["gone", "gone", "gone", "working"]
