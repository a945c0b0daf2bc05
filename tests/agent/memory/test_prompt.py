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
    for number in range(50):
        knowledge.add(f"Machine {10_000 + number} is slow in the evening.", "")
        rules.add(Rule(kind="cap", instances=number + 1, reason="The budget is tight this month."), person("ann"))
    for number in range(wakeups.MOST_ACTIVE):
        wakeups.add(f"daily {number:02}:00", "Say how the large batch is coming along.", "ann")
    for several_pools in (False, True):
        schemas = [spec.bound(None, several_pools=several_pools).schema() for spec in tools.SPECS]
        assert count_tokens(prompt.system()) + len(json.dumps(schemas)) / 3.3 <= 4500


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
