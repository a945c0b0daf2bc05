"""A run with a model, with none, and with one that fails."""

import pytest

from agent.models import Run
from agent.run.service import run_agent
from conversation.models import Kind, Message
from fleet.core.values.alert_kinds import AlertKind
from fleet.models import Action
from fleet.reports import machine_report
from fleet.sandbox.faults import ApiFault
from tests.agent.records import later, texts
from tests.agent.scripts import APPLY
from tests.fixtures.model import KEY, call, calls, fail, say

Ending = Run.Ending


def test_a_quiet_run_calls_no_model_and_writes_no_message(yard, model, data_dir):
    run = run_agent()
    assert (run.ending, model.requests, Message.objects.count()) == (Ending.QUIET, [], 0)
    assert "Nothing more is needed" in run.plan_reason
    assert (data_dir / machine_report.FILE_NAME).exists()


def test_with_no_model_the_planner_acts_and_says_so(busy):
    run = run_agent()
    assert run.ending == Ending.PLANNER
    assert len(busy.world.instances) == len(run.plan) == Action.objects.filter(run_id=run.id).count() > 0
    assert "No model is set" in texts(Kind.NOTE)[0]


def test_the_model_applies_the_plan_and_its_tokens_are_counted(busy, model):
    model.script = [APPLY, "Rented."]
    run = Run.objects.get(id=run_agent().id)
    assert (run.ending, run.model, run.model_calls, run.error) == (Ending.APPLIED, "fake", 1, "")
    assert run.prompt_tokens > run.completion_tokens > 0
    assert len(busy.world.instances) == len(run.plan)
    assert {action.message_id for action in Action.objects.all()} == {Message.objects.get(kind=Kind.TOOL_CALL).id}


@pytest.mark.parametrize("reply", [fail(401, f"Bad key {KEY}."), say(""), call("no_such_tool")])
def test_the_planner_stands_in_for_a_model_that_fails(busy, model, reply):
    model.script = lambda body: reply
    run = run_agent()
    assert run.ending == Ending.FALLBACK and busy.world.instances
    assert run.error and KEY not in run.error + "".join(texts(Kind.NOTE))
    assert "planner applied its plan" in texts(Kind.NOTE)[-1]
    assert AlertKind.MODEL_UNREACHABLE in busy.alerts()


def test_the_planner_stands_in_when_the_conversation_itself_breaks(busy, model, crash_at_request):
    model.script = [call("get_fleet")]
    crash_at_request(2)
    run = run_agent()
    assert run.ending == Ending.FALLBACK and busy.world.instances
    assert run.model_calls == 1 and run.prompt_tokens and run.completion_tokens


def test_an_interrupted_run_keeps_its_tokens(busy, model, crash_at_request):
    model.script = [call("get_fleet")]
    crash_at_request(2, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        run_agent()
    assert Run.objects.get().prompt_tokens


def test_a_model_that_fails_after_applying_the_plan_does_not_get_it_twice(busy, model):
    model.script = [APPLY, fail(401, "Bad key.")]
    run = run_agent(force=True)
    assert (run.ending, len(busy.world.instances)) == (Ending.APPLIED, len(run.plan))
    assert "Bad key" in run.error


def test_the_alert_about_the_model_resolves_even_in_a_calm_fleet(yard, model):
    model.script = [fail(401, "Bad key."), "I am back."]
    run_agent(force=True)
    assert later(yard).ending == Ending.QUIET and AlertKind.MODEL_UNREACHABLE in yard.alerts()
    assert later(yard, 30).ending == Ending.ANSWERED and not yard.alerts()


def test_the_alert_about_the_model_resolves_when_the_model_is_unset(yard, model, settings):
    model.script = [fail(401, "Bad key.")]
    run_agent(force=True)
    settings.LLM_MODEL = ""
    run_agent()
    assert not yard.alerts()


def test_a_paused_fleet_is_watched_but_has_no_run(busy, model):
    busy.set(mode="paused")
    lists = busy.world.calls["list"]
    assert run_agent(force=True) is None
    assert busy.world.calls["list"] > lists and not Run.objects.exists() and not model.requests


def test_unknown_demand_is_not_read_as_none(yard, model):
    workers = [yard.worker(), yard.worker()]
    yard.world.add_jobs(59)
    yard.world.inject(ApiFault.DEMAND_EMPTY)
    releases = [("release_instance", {"instance_id": each.instance_id, "reason": "No demand."}) for each in workers]
    model.script = [calls(*releases), "They were refused."]
    run_agent(force=True)
    assert "Demand: unknown" in texts(Kind.OBSERVATION)[0] and "need unknown" in texts(Kind.OBSERVATION)[0]
    assert all("Demand is unknown" in result for result in texts(Kind.TOOL_RESULT))
    yard.wait(40, every=20)
    assert len(yard.world.instances) == 2
