"""Alerts, feedback and outcomes reach the model, once and in time."""

import pytest

from agent.models import Run
from agent.run.service import run_agent
from agent.triggers import feedback
from conversation.models import Kind
from fleet import alerts
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.ledger import proposals
from fleet.models import Alert, Rule
from fleet.sandbox.faults import ApiFault
from tests.agent.records import later, queued, texts
from tests.agent.scripts import APPLY, HOLD
from tests.fixtures.model import call, fail, say

Ending = Run.Ending
CRITICAL = Concern(kind=AlertKind.ROLLOUT_HALTED, severity=Severity.CRITICAL, text="The canary died.")


def test_a_new_alert_is_put_to_the_model_once(yard, model):
    yard.world.inject(ApiFault.DEMAND_DOWN)
    assert [later(yard).ending for _ in range(3)] == [Ending.BLIND, Ending.ANSWERED, Ending.BLIND]
    assert "New alert (warning): Demand has been unknown" in texts(Kind.OBSERVATION)[0]
    assert Alert.objects.get().observed_at


def test_feedback_during_a_run_is_read_before_money_moves(busy, model, meanwhile):
    meanwhile(lambda: feedback.send("Stop, those jobs are a mistake.", "ann"))
    model.script = [APPLY, HOLD, "I will wait."]
    assert run_agent().ending == Ending.HELD and not busy.world.instances
    assert "those jobs are a mistake" in model.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("arrives", "trigger"),
    [(lambda: feedback.send("Hello?", "ann"), "feedback"), (lambda: alerts.raise_alert(CRITICAL), "alert")],
)
def test_news_that_a_run_missed_queues_one_more(
    yard, model, meanwhile, django_capture_on_commit_callbacks, arrives, trigger
):
    meanwhile(arrives)
    model.script = [say(""), fail(401), fail(401)]
    with django_capture_on_commit_callbacks() as callbacks:
        run = run_agent(force=True)
    callbacks[-1]()
    assert queued() == [("agent.tasks.run_queued", trigger, run.id)]

    with django_capture_on_commit_callbacks(execute=True):
        assert run_agent(force=True).ending == Ending.FALLBACK
    assert len(queued()) == 1, "a model that is down must not be asked again without a pause"


def test_the_observation_tells_what_became_of_earlier_actions(yard, model):
    proposed = yard.proposals(jobs=100)[0]
    run_agent(force=True)
    instance = proposals.approve(proposed.id, "ann").instance
    yard.wait(90, every=30)
    run_agent(force=True)
    observation = texts(Kind.OBSERVATION)[-1]
    assert f"Launch instance {instance.instance_id}: done." in observation
    assert f"began to work since the last observation: {instance.instance_id}." in observation


def test_the_first_request_after_a_reset_holds_the_observation(yard, model):
    run_agent(force=True)
    feedback.reset_conversation("ann")
    run_agent(force=True)
    assert [message["role"] for message in model.requests[-1]["messages"]] == ["system", "user"]
    assert "Plan: no change" in model.requests[-1]["messages"][1]["content"]


def test_feedback_is_put_again_when_the_model_fails_before_its_answer(yard, model):
    said = feedback.send("Never rent in Norway.", "ann")
    model.script = [
        call("get_demand"),
        fail(401),
        call("set_rule", kind="avoid", country="NO", reason="Told."),
        "Done.",
    ]
    assert [later(yard).ending for _ in range(3)] == [Ending.FALLBACK, Ending.ANSWERED, Ending.QUIET]
    assert "before you had answered" in texts(Kind.OBSERVATION)[-1]
    assert Rule.objects.get().message_id == said.id


def test_alerts_that_do_not_fit_one_observation_are_in_the_next(yard, model):
    for number in range(4):
        alerts.raise_alert(
            Concern(kind=AlertKind.INSTANCE_FOUND, subject=str(number), text=f"No. {number} {'я' * 300}")
        )
    assert [run_agent().ending for _ in range(3)] == [Ending.ANSWERED, Ending.ANSWERED, Ending.QUIET]
    assert "".join(texts(Kind.OBSERVATION)).count("New alert") == 4
