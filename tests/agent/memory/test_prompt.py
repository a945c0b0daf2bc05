"""What the model is told, and what that costs."""

import json

from agent import tools
from agent.memory import knowledge, prompt
from agent.run.service import run_agent
from agent.triggers import wakeups
from conversation.models import Kind
from fleet.controls import rules
from fleet.ledger.actors import person
from fleet.models import Rule
from tests.agent.records import later, texts
from tests.agent.scripts import accepting
from tests.fixtures.model import count_tokens


def test_the_model_is_told_the_limits_and_the_operators_time(yard, model):
    yard.set(time_zone="Asia/Tokyo", max_usd_per_day=300, max_instances=7)
    run_agent(force=True)
    system, opening = (message["content"] for message in model.requests[0]["messages"])
    assert "Asia/Tokyo" in system and "$300 a day" in system and "0 to 7 instances" in system
    assert f"{(yard.clock.now().hour + 9) % 24:02}:{yard.clock.now():%M} (UTC+0900)" in opening


def test_the_system_prompt_and_the_tools_fit_their_share(yard):
    crowd_the_prompt()
    for several_pools in (False, True):
        assert preamble_tokens(several_pools) <= 4500


def preamble_tokens(several_pools=True):
    schemas = [spec.bound(None, several_pools=several_pools).schema() for spec in tools.SPECS]
    return count_tokens(prompt.system()) + len(json.dumps(schemas)) / 3.3


def crowd_the_prompt():
    for number in range(50):
        knowledge.add(f"Machine {10_000 + number} is slow in the evening.", "")
        rules.add(Rule(kind="cap", instances=number + 1, reason="The budget is tight this month."), person("ann"))
    for number in range(wakeups.MOST_ACTIVE):
        wakeups.add(f"daily {number:02}:00", "Say how the large batch is coming along.", "ann")


def test_pinned_notes_come_before_many_rules_and_wake_ups(yard):
    crowd_the_prompt()
    pinned = []
    while knowledge.pinned_tokens() < 560:
        text = f"Customer {len(pinned)} must hear from us before their batch is moved to another day."
        pinned.append(knowledge.add(text, "ann", pinned=True))
    memory = prompt.memory()
    assert {knowledge.line(note) for note in pinned} <= set(memory["Notes"])
    assert "more rules are also enforced" in memory["Rules"][-1] and "some pinned" not in memory["Notes"][-1]

    for number in range(10):
        knowledge.add(f"The model has pinned its thought number {number} about the evening's prices.", "", pinned=True)
    memory = prompt.memory()
    assert {knowledge.line(note) for note in pinned} <= set(memory["Notes"])
    assert "some pinned" in memory["Notes"][-1]
    assert preamble_tokens() <= 4500


def test_rules_lose_their_reasons_before_one_is_left_out(yard):
    for number in range(50):
        knowledge.add(f"Machine {10_000 + number} is slow in the evening.", "")
    reason = "Our customer's lawyers have asked for this, and they will check it in the spring."
    theirs = [rules.add(Rule(kind="avoid", machine_ids=[n + 1], reason=reason), person("ann")) for n in range(12)]
    lines = [prompt.rule_line(rule, 0) for rule in reversed(theirs)]
    assert prompt.memory()["Rules"] == lines
    for number in range(5):
        rules.add(Rule(kind="cap", instances=number + 1, reason="A thought."), knowledge.MODEL)
    assert prompt.memory()["Rules"][:12] == lines


def test_a_past_observation_is_one_line(busy, model):
    model.script = accepting
    run_agent(force=True)
    busy.world.add_jobs(300)
    later(busy)
    first, second = texts(Kind.OBSERVATION)
    assert first in model.requests[0]["messages"][1]["content"]
    _, line = model.requests[-1]["messages"][1]["content"].splitlines()
    assert line.startswith("100 pending, 0 instances.") and "Plan: launch" in line
    assert any(second in message["content"] for message in model.requests[-1]["messages"])
