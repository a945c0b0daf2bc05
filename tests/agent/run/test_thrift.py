"""What keeps the model cheap, and a message answered although the model or its server misbehaves."""

from datetime import timedelta

import pytest
from django.urls import reverse

from agent import tasks
from agent.llm import usage
from agent.memory import knowledge
from agent.models import Run, WakeUp
from agent.run.service import run_agent
from agent.triggers import feedback, news, wakeups
from conversation import requests
from conversation.models import Kind, Message, Request
from fleet.controls import rules
from fleet.core.values.alert_kinds import AlertKind
from fleet.models import Alert, Approval, Rule
from tests.agent.records import later, texts
from tests.agent.scripts import HOLD, accepting
from tests.fixtures.fleet import ANN
from tests.fixtures.model import call, calls, fail, prompt_tokens, say
from tests.fixtures.pages import text_of

Ending = Run.Ending


def test_a_routine_plan_takes_one_request_and_then_one_short_line(busy, model):
    busy.set(max_launches_per_run=1)
    busy.world.add_jobs(400)
    model.script = accepting
    runs = [later(busy) for _ in range(4)]
    assert [(run.ending, run.model_calls, run.broke_off) for run in runs] == [(Ending.APPLIED, 1, False)] * 4
    _, opening = model.requests[-1]["messages"]
    assert opening["content"].splitlines()[4:7] == ["Mon 12:05 launch 1", "Mon 12:10 launch 1", "Mon 12:15 launch 1"]
    assert requests.rebuilt(Request.objects.latest("id"))["messages"] == model.requests[-1]["messages"]
    assert AlertKind.MODEL_UNREACHABLE not in busy.alerts()


def test_a_message_that_comes_during_a_routine_run_finds_every_tool(busy, model, meanwhile):
    meanwhile(lambda: feedback.send("Remind me at five.", "ann"))
    model.script = [HOLD, "Which five?"]
    run_agent()
    routine, asked = ({tool["function"]["name"] for tool in body["tools"]} for body in model.requests)
    assert asked - routine == {"what_if", "show", "wake", "undo"} and texts(Kind.REPLY) == ["Which five?"]


def test_a_hold_stands_when_the_model_fails_later(busy, model):
    model.script = [HOLD, fail(401)]
    run_agent()
    feedback.send("How are things?", "ann")
    assert later(busy, 2).ending == Ending.FALLBACK and not busy.world.instances
    assert "stays held" in texts(Kind.NOTE)[-1]


def test_past_the_daily_limit_the_planner_acts_and_messages_are_still_answered(busy, model):
    busy.set(tokens_per_day=1000, max_launches_per_run=1)
    busy.world.add_jobs(400)
    model.script = accepting
    assert [run_agent().ending, later(busy).ending] == [Ending.APPLIED, Ending.PLANNER]
    assert len(model.requests) == 1 and len(busy.world.instances) == 2 and AlertKind.TOKEN_LIMIT in busy.alerts()
    feedback.send("How are things?", "ann")
    assert later(busy).reply_id
    Run.objects.update(started_at=busy.clock.now() - timedelta(hours=25))
    assert later(busy).model and AlertKind.TOKEN_LIMIT not in busy.alerts()


def test_past_the_daily_limit_a_wake_up_goes_out_on_time(yard, model):
    yard.set(tokens_per_day=0)
    wakeups.add("in 5 min", "Tea", "ann")
    later(yard)
    assert AlertKind.WAKE_UP in yard.alerts() and not model.requests


def test_tokens_have_a_cost_once_they_have_a_price(yard, model, as_viewer):
    run = run_agent(force=True)
    Run.objects.update(prompt_tokens=2_000_000, completion_tokens=500_000)
    assert usage.usd(1, 1) is None
    yard.set(usd_per_million_prompt_tokens="0.40")
    assert usage.usd(2_000_000, 500_000) == pytest.approx(1.0)
    yard.set(usd_per_million_reply_tokens="2")
    assert "for about $1.8" in text_of(as_viewer.get(f"/admin/agent/run/{run.id}/change/"))
    assert "for about $1.80" in text_of(as_viewer.get(reverse("admin:costs")))


@pytest.mark.parametrize(
    "refusal", [fail(400, "Eingabe zu groß."), fail(422, "E1043"), fail(500, "oops"), {"error": "no"}]
)
def test_an_overflow_in_any_words_loses_no_message(yard, model, refusal):
    model.script = lambda body: refusal if prompt_tokens(body) > 9000 else "Noted. " + "12345 " * 150
    for number in range(9):
        said = feedback.send(f"Message {number}.", "ann")
        assert later(yard).ending == Ending.ANSWERED and not Message.objects.get(id=said.id).is_unread
    assert texts(Kind.SUMMARY)


def test_a_refusal_that_is_no_overflow_summarises_nothing(yard, model):
    model.script = ["12345 " * 400]
    run_agent(force=True)
    model.script = lambda body: fail(400, "No such model.")
    assert "No such model" in run_agent(force=True).error and not texts(Kind.SUMMARY)


@pytest.mark.parametrize("ceiling", [100_000, 6000])
def test_a_model_that_thinks_too_long_gets_more_room_and_keeps_it(yard, model, ceiling):
    def thinker(body):
        if body["max_tokens"] > ceiling:
            return fail(400, f"The reply may be {ceiling} tokens at most.")
        return "Done thinking." if body["max_tokens"] > 4000 else say(None, "length", reasoning_content="Hmm.")

    model.script = thinker
    assert [run_agent(force=True).model_calls, later(yard).model_calls, run_agent(force=True).model_calls] == [2, 0, 1]
    assert texts(Kind.REPLY)[-1] == "Done thinking."


def test_a_message_that_is_put_off_says_until_when_and_run_now_tries_it(yard, model, as_operator):
    feedback.send("How is the fleet?", "ann")
    model.script = [call("get_demand"), fail(401)] * 3 + ["Fine."]
    *_, last = [later(yard) for _ in range(3)]
    assert "tried again from 2026-03-02 12:35 UTC" in texts(Kind.NOTE)[-1]
    assert not later(yard).model and "Try now" in text_of(as_operator.get("/conversation/"))
    tasks.run_queued("person", last.id)
    assert texts(Kind.REPLY)[-1] == "Fine." and not news.has_open_feedback()


@pytest.mark.parametrize(
    ("when", "about", "ends_at"),
    [("in 30 min", "Tea", "2h"), ("in 30 min", "Your tea", "2 h"), ("12:30", "Tea", "14:00")],
)
def test_a_retry_makes_no_rule_or_wake_up_twice(yard, model, when, about, ends_at):
    def wishes(when, about, ends_at):
        rule = {"kind": "cap", "instances": 2, "ends_at": ends_at, "reason": about}
        return calls(("wake", {"when": when, "about": about}), ("set_rule", rule))

    feedback.send("Two instances for two hours, and remind me of my tea in half an hour and to go at five.", "ann")
    other = call("wake", when="17:00", about="Go home")
    model.script = [wishes("in 30 min", "Tea", "2h"), fail(401), wishes(when, about, ends_at), other, "All set."]
    run_agent()
    assert later(yard).reply_id
    assert Rule.objects.count() == 1 and sorted(WakeUp.objects.values_list("about", flat=True)) == ["Go home", "Tea"]


def test_what_is_meant_for_the_model_stays_folded(busy, model, as_viewer):
    model.script = [call("hold_plan", why="x"), say("Cut o", "length"), "I agree.", HOLD]
    run_agent()
    page = as_viewer.get("/conversation/").text
    assert page.count("A reminder to the model") == 2 and "This call wasn't run." in page


@pytest.fixture
def next_day(yard):
    run_agent()
    yard.clock.advance(hours=24)
    yard.wait(1)
    Alert.objects.update(observed_at=yard.clock.now())


def test_the_review_comes_once_a_day_and_is_silent_if_it_finds_nothing(yard, model, next_day, as_viewer):
    knowledge.add("Invoices go to Porto.", "ann")
    model.script = ["Nothing found."]
    assert [later(yard).trigger for _ in range(2)] == [Run.Trigger.REVIEW, Run.Trigger.COMMAND]
    assert len(model.requests) == 1 and "notes on its review" in as_viewer.get("/conversation/").text


def test_the_review_sees_a_costly_filter_and_old_rules_and_can_only_propose(yard, model, next_day):
    yard.set(gpu_names="L40S")
    rules.add(Rule(kind="cap", instances=9, reason="For the audit."), ANN)
    model.script = [
        call("set_rule", kind="avoid", country="NO", reason="I would."),
        call("propose_policy", field="gpu_names", value="", reason="Other GPUs cost less."),
        "The list of GPUs costs much.",
    ]
    later(yard)
    seen = texts(Kind.OBSERVATION)[-1]
    assert "With gpu_names=empty, a job on the best offer should cost" in seen and "0 days old" in seen
    assert Rule.objects.count() == 1 and Approval.objects.waiting().get().operation == "set_policy"
    assert not Message.objects.get(kind=Kind.REPLY).refs
