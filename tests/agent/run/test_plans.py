"""What becomes of a plan: held, overruled, rejected, or overtaken while the model thinks."""

from dataclasses import replace
from datetime import timedelta

import pytest

from agent.models import Run
from agent.run.service import run_agent
from agent.triggers import feedback
from conversation.models import Kind
from fleet import store
from fleet.core.forecast import need
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.timeouts import REJECTION_STANDS
from fleet.ledger import planning, proposals
from fleet.models import Action
from tests.agent.records import later, texts
from tests.agent.scripts import APPLY, HOLD, accepting, holding
from tests.fixtures.model import call

Ending = Run.Ending


def test_a_held_plan_is_not_put_to_the_model_again_for_15_minutes(busy, model):
    busy.set(max_launches_per_run=1)
    model.script = holding
    endings = [run_agent().ending, *(later(busy).ending for _ in range(3))]
    assert endings == [Ending.HELD, Ending.WAITING, Ending.WAITING, Ending.HELD]
    assert len(model.requests) == 2 and not busy.world.instances
    assert "Runs that didn't need you since the last observation: 2." in texts(Kind.OBSERVATION)[-1]


@pytest.mark.parametrize(
    "change",
    [
        lambda yard: yard.world.add_jobs(400),
        lambda yard: yard.set(mode="approve"),
        lambda yard: feedback.reset_conversation("ann"),
        lambda yard: feedback.send("Go ahead.", "ann"),
    ],
    ids=["a larger plan", "another mode", "a reset", "feedback"],
)
def test_a_hold_ends_early_when_things_change(busy, model, change):
    model.script = holding
    assert run_agent().ending == Ending.HELD
    change(busy)
    model.script = accepting
    assert later(busy).ending == Ending.APPLIED


def test_holds_are_overruled_before_they_make_work_late(busy, model):
    model.script = holding
    endings = [run_agent().ending]
    while not busy.world.instances and len(endings) < 12:
        endings.append(later(busy, 10).ending)
    assert endings[0] == Ending.HELD and endings[-1] == Ending.OVERRULED
    assert AlertKind.HOLD_OVERRULED in busy.alerts() and "can't hold the plan any longer" in texts(Kind.NOTE)[-1]
    later(busy, 10)
    busy.wait(110, every=110)
    assert busy.world.books.on_time_share(120) > 0.9


def test_a_hold_that_keeps_an_idle_worker_for_an_hour_is_overruled(yard, model):
    model.script = holding
    yard.worker()
    endings = [later(yard, 10).ending for _ in range(9)]
    assert Ending.OVERRULED in endings and not yard.world.instances


def test_in_observe_mode_nothing_is_sent_and_the_same_plan_is_not_recorded_every_run(yard, model):
    yard.set(mode="observe")
    yard.world.add_jobs(100, waited_minutes=60)
    model.script = [APPLY, "Recorded.", HOLD]
    run_agent()
    yard.wait(1)
    asked = len(model.requests)
    assert run_agent().ending in (Ending.WAITING, Ending.HELD)
    assert run_agent().ending == Ending.WAITING and len(model.requests) <= asked + 1
    assert {action.status for action in Action.objects.all()} == {Action.Status.OBSERVED}
    assert not yard.world.instances


def test_a_rejected_plan_is_not_proposed_again_at_once(busy, model):
    busy.set(mode="approve")
    model.script = accepting
    run_agent()
    rejected = [proposals.reject(action.id, "ann") for action in proposals.waiting()]
    run = later(busy)
    assert run.ending == Ending.QUIET and "A person has just rejected" in run.plan_reason

    model.script = [call("launch_instance", offer_id=rejected[0].offer_id, reason="Please."), "Sorry."]
    run_agent(force=True)
    assert "has just rejected" in texts(Kind.TOOL_RESULT)[-1] and not proposals.waiting()

    model.script = accepting
    later(busy, REJECTION_STANDS / timedelta(minutes=1))
    assert proposals.waiting()


def test_a_plan_that_a_person_has_met_meanwhile_is_not_applied(busy, model, meanwhile):
    meanwhile(lambda: [busy.rent() for _ in range(4)])
    model.script = [APPLY, "Oh."]
    run_agent()
    assert len(busy.world.instances) == 4
    assert "Things have changed" in texts(Kind.TOOL_RESULT)[0]


def test_a_plan_follows_the_rule_that_the_model_has_just_set(busy, model):
    busy.wait(1)
    planned = [step.quote.host.machine_id for step in planning.make_plan()[1].steps]
    model.script = [call("set_rule", kind="avoid", machine_id=planned[0], reason="Not that one."), APPLY, "Done."]
    run_agent()
    rented = [instance.machine_id for instance in busy.world.instances.values()]
    assert 0 < len(rented) <= len(planned) and planned[0] not in rented


def test_apply_plan_does_no_more_than_the_model_was_shown(yard, model, meanwhile):
    meanwhile(lambda: (yard.world.add_jobs(300), yard.wait(1)))
    model.script = [APPLY, "Done."]
    assert run_agent(force=True).ending == Ending.ANSWERED and not yard.world.instances


def test_a_model_that_fills_the_gap_with_its_own_choice_has_not_held(yard, model):
    yard.set(min_instances=1)
    model.script = [call("launch_instance", offer_id=yard.best_offer().id, reason="This one."), "Rented."]
    assert (run_agent().ending, len(yard.world.instances)) == (Ending.ANSWERED, 1)


def test_a_reset_during_a_run_is_no_hold(busy, model, meanwhile):
    meanwhile(lambda: feedback.reset_conversation("ann"))
    model.script = [APPLY]
    run_agent()
    assert not busy.world.instances
    model.script = accepting
    assert later(busy).ending == Ending.APPLIED


def test_it_holds_at_97_percent_of_the_need_with_three_loading(yard, model):
    for _ in range(3):
        yard.rent()
    yard.wait(1)
    snapshot, now = store.load(), yard.clock.now()

    def share_covered(jobs):
        outlook = need.outlook(replace(snapshot, demand=replace(snapshot.demand, pending=jobs)), now)
        return outlook.booting / outlook.need

    yard.world.add_jobs(next(jobs for jobs in range(50, 2000) if share_covered(jobs) <= 0.97))
    run = run_agent()
    assert run.ending == Ending.QUIET and "97% of the need" in run.plan_reason
    assert len(yard.world.instances) == 3 and not model.requests
