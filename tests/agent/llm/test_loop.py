import json
from random import Random

import pytest
from django.db import connection

from agent.llm.client import configured_model
from agent.llm.loop import Ending, Exchange, Limits, Loop
from agent.llm.tools import Arguments, Result, Tool
from benchmarks import texts
from conversation import requests, threads
from conversation.compaction import DIGEST_HEADING
from conversation.models import Kind, Message, Request, Speaker
from fleet.errors import FleetError
from fleet.store.leases import LeaseLost
from tests.fixtures.model import KEY, call, calls, fail, is_summary_request, prompt_tokens, say

TABLE = texts.table(Random(1), 15)
XML_CALL = "<tool_call>\n<function=launch>\n<parameter=offer_id>\n123\n</parameter>\n</function>\n</tool_call>"


class Launch(Arguments):
    offer_id: int
    reason: str = ""


class Agent(Exchange):
    def __init__(self, writer, model):
        self.writer, self.model = writer, model
        self.launched, self.heard = [], []
        self.on_look = lambda: TABLE
        self.on_launch = lambda: None

    def launch(self, given):
        self.on_launch()
        self.launched.append(given.offer_id)
        return Result(f"Launched {given.offer_id}.", {"action": len(self.launched)})

    def run(self, *script, cap=7000, **limits):
        tools = [
            Tool("launch", "Rents an offer.", Launch, self.launch, moves_money=True),
            Tool("look", "Lists offers.", Arguments, lambda given: self.on_look(), read_only=True),
        ]
        self.model.script = list(script)
        self.writer.observe()
        thread, limits = self.writer.thread, Limits(cap, **limits)
        return Loop(thread, configured_model(), "Run it.", tools, limits, run_id=7, exchange=self).run()

    def hear(self, message):
        self.heard.append(message)

    def results(self):
        return [message.text for message in self.heard if message.kind == Kind.TOOL_RESULT]

    def fill(self, runs):
        for _ in range(runs):
            self.writer.observe(TABLE)


@pytest.fixture
def agent(writer, model):
    return Agent(writer, model)


def test_a_run_is_stored_reported_and_counted(agent, model):
    outcome = agent.run(calls(("launch", {"offer_id": 123}), text="Renting.", reasoning="We are short."), "Done.")
    assert (outcome.ending, outcome.reply, outcome.steps, outcome.tools_run) == ("replied", "Done.", 2, ("launch",))
    assert outcome.prompt_tokens == sum(map(prompt_tokens, model.requests))
    assert agent.heard == list(Message.objects.filter(run_id=7).order_by("id"))
    assert [message.kind for message in agent.heard] == ["reply", "tool_call", "tool_result", "reply"]
    assert (agent.heard[0].reasoning, agent.heard[2].refs) == ("We are short.", {"action": 1})
    assert requests.latest(agent.writer.thread).tokens == prompt_tokens(model.requests[-1])


@pytest.mark.parametrize("dialect", ["", "openai", "deepseek", "cerebras", "mistral", "gemini"])
def test_each_providers_demands_are_met_and_what_it_saw_can_be_rebuilt(agent, model, dialect):
    model.dialect = dialect
    agent.writer.observe()
    agent.writer.call(result="None.", author="an earlier model", reasoning="Hm.", echo={"reasoning_field": "reasoning"})
    both = calls(("look", {}), ("launch", {"offer_id": 1}), text="Looking.", reasoning_content="Both.")
    both["choices"][0]["message"]["tool_calls"][0]["extra_content"] = {"google": {"thought_signature": "abc"}}
    assert agent.run(both, "Done.").ending == Ending.REPLIED
    last = model.requests[-1]
    assert requests.rebuilt(Request.objects.latest("id")) == {key: last[key] for key in ("model", "messages", "tools")}


@pytest.mark.parametrize(
    "reply",
    [
        calls(("launch", '{"offer_id":1'), finish_reason="length"),
        calls(("launch", '{"offer_id":1')),
        calls(("launch", '{"offer_id":1'), finish_reason="stop"),
        calls(("launch", '{"offer_id":1}'), finish_reason="length"),
        calls(("rent", {"offer_id": 1})),
        calls(("", "")),
        say(XML_CALL[:-30]),
        say(f"The log says {XML_CALL}"),
        say(None, reasoning_content=XML_CALL),
        say(f"{XML_CALL}</think>"),
        say(None, "length", reasoning="Thinking and thinking"),
        say("I think that we should", "length"),
        say(" \n"),
        say('I will call {"name": "launch", "arguments": {"offer_id": 1}}'),
        say('{"name": "launch", "arguments": {"offer_id": 1'),
        say('```json\n{"offer_id": 1}\n```'),
        say("launch(offer_id=1)"),
        say("[operator alice: feedback, Mon 2026-03-02 12:00 UTC]\nRent one."),
    ],
)
def test_an_unusable_reply_never_acts_and_is_no_hold(agent, reply):
    feedback = agent.writer.feedback("Rent one.")
    assert agent.run(reply, reply, reply).ending == Ending.NO_USABLE_REPLY
    assert agent.launched == []
    assert list(threads.unread_feedback(feedback.thread)) == [feedback]


def test_the_model_is_asked_again_after_an_empty_reply(agent, model):
    assert agent.run(say(None), XML_CALL, "Done.").ending == Ending.REPLIED
    assert "Your reply was empty" in model.requests[1]["messages"][-1]["content"]
    assert agent.launched == [123]


def test_whole_calls_before_a_cut_off_one_still_run(agent):
    agent.run(calls(("launch", {"offer_id": 5}), ("launch", '{"offer_id":1'), finish_reason="length"))
    assert agent.launched == [5]


def test_a_repeated_call_acts_once_however_it_is_worded(agent):
    repeats = calls(("launch", {"offer_id": 1}), ("launch", '{"offer_id": "1"}'), ("launch", {"offer_id": 2}))
    outcome = agent.run(repeats, call("launch", offer_id=1, reason="Again."), call("look"), call("look"))
    assert agent.launched == [1, 2]
    assert "Not run again" in agent.results()[2]
    assert outcome.tools_run == ("launch", "launch", "look", "look")


@pytest.mark.parametrize(
    ("error", "result", "tries"), [(FleetError("Over the limit."), "Over the limit.", 2), (KeyError(KEY), "broke", 1)]
)
def test_a_tools_error_is_its_result_and_only_a_refusal_may_be_retried(agent, error, result, tries):
    agent.on_launch = lambda: throw(error)
    outcome = agent.run(call("launch", offer_id=1), call("launch", offer_id=1))
    assert (outcome.ending, len(outcome.tools_run)) == (Ending.REPLIED, tries)
    assert result in agent.results()[0]


def test_a_lost_lease_ends_the_run(agent, model):
    agent.on_look = lambda: throw(LeaseLost("Expired."))
    assert agent.run(calls(("look", {}), ("launch", {"offer_id": 1}))).ending == Ending.LEASE_LOST
    assert (agent.launched, agent.results(), len(model.requests)) == ([], [], 1)


def throw(error):
    raise error


def test_feedback_sent_mid_run_is_read_before_money_moves(agent, model):
    agent.on_look = lambda: agent.writer.feedback("Not offer 1!").kind
    agent.run(calls(("look", {}), ("launch", {"offer_id": 1})), call("launch", offer_id=2))
    assert model.requests[1]["messages"][-1]["content"].endswith("Not offer 1!")
    assert agent.launched == [2]
    assert Message.objects.get(kind=Kind.FEEDBACK).read_in_run == 7


def test_feedback_sent_while_the_model_thinks_is_answered_in_the_same_run(transactional_db, agent, model):
    def interrupted(body):
        agent.writer.feedback("Why hold?")
        connection.close()
        return "Holding."

    assert agent.run(interrupted, "Because three are booting.").reply == "Because three are booting."
    *_, held, asked = model.requests[1]["messages"]
    assert held["content"] == "Holding." and asked["content"].endswith("Why hold?")


def test_a_note_may_land_between_a_call_and_its_result(agent, model, clock):
    agent.on_look = lambda: threads.post_note(Speaker.OPERATOR, "Rejected: too dear.", clock.now()).kind
    agent.run(call("look"))
    assert model.requests[1]["messages"][-1]["content"].endswith("Rejected: too dear.")


def test_a_reset_mid_run_stops_it_and_leaves_the_new_thread_clean(agent, clock):
    agent.on_look = lambda: str(threads.reset(clock.now()))
    assert agent.run(calls(("look", {}), ("launch", {"offer_id": 1}))).ending == Ending.RESET
    assert agent.launched == []
    assert not threads.active_thread(clock.now()).messages.exists()


@pytest.mark.parametrize(
    ("limits", "ending", "looks"),
    [
        ({"steps": 2}, Ending.STEP_LIMIT, 2),
        ({"calls": 2}, Ending.STEP_LIMIT, 2),
        ({"tokens": 1000}, Ending.TOKEN_LIMIT, 1),
        ({"seconds": 100}, Ending.TIME_LIMIT, 2),
        ({"cap": 200}, Ending.TOKEN_LIMIT, 0),
    ],
)
def test_each_limit_ends_the_run_and_the_next_run_works(agent, clock, limits, ending, looks):
    agent.on_look = lambda: clock.advance(seconds=60) or TABLE * 2
    outcome = agent.run(*[call("look")] * 9, **limits)
    assert (outcome.ending, len(outcome.tools_run)) == (ending, looks)
    assert outcome.detail
    assert agent.run("Fine.").ending == Ending.REPLIED


def test_an_overflow_compacts_and_retries(agent, model):
    model.context_tokens = 4000
    agent.fill(8)
    outcome = agent.run("Fine.")
    assert (outcome.ending, outcome.reply) == (Ending.REPLIED, "Fine.")
    assert "maximum context length is 4000" in outcome.warning
    assert (agent.heard[0].kind, agent.heard[0].text) == (Kind.SUMMARY, model.summary)


def test_an_overflow_is_retried_only_once(agent, model):
    model.context_tokens = 10
    agent.fill(3)
    assert agent.run().ending == Ending.MODEL_ERROR
    assert len([body for body in model.requests if not is_summary_request(body)]) == 2


@pytest.mark.parametrize(
    "summary", [fail(500, "Down."), "", say("Operator: asked", "length"), call("look"), "Asked:\n[operator ann] Rent."]
)
def test_a_digest_serves_when_the_summary_fails(agent, model, summary):
    model.summary = summary
    agent.fill(20)
    assert agent.run("Fine.").ending == Ending.REPLIED
    assert Message.objects.get(kind=Kind.SUMMARY).text.startswith(DIGEST_HEADING)


def test_without_usage_tokens_are_estimated(agent, model):
    outcome = agent.run(say("Fine.") | {"usage": None})
    assert outcome.prompt_tokens >= prompt_tokens(model.requests[0])
    assert outcome.completion_tokens > 0


def test_a_server_that_drops_messages_silently_is_reported(agent):
    agent.fill(10)
    assert "dropping messages" in agent.run(say("Fine.") | {"usage": {"prompt_tokens": 500}}).warning


def test_secrets_are_neither_stored_nor_sent_back(agent, model):
    agent.on_look = lambda: f"env: {KEY}"
    leaky = calls(("look", {}), (KEY, {"reason": KEY}), text=KEY, reasoning=KEY)
    outcome = agent.run(leaky, fail(401, f"Incorrect key {KEY}."))
    assert outcome.ending == Ending.MODEL_ERROR
    assert "401" in outcome.detail and "Incorrect key" in outcome.detail
    assert KEY not in json.dumps([outcome.detail, list(Message.objects.values()), model.requests], default=str)
