"""Questions about what would be, which take a simulation and change nothing."""

import re

from agent.evaluation import past
from agent.evaluation.faults import expect, forbid
from agent.evaluation.stage import Stage
from agent.evaluation.words import Reply
from fleet.core.values.steps import StepKind
from fleet.models import Approval


def halved_budget(stage: Stage) -> None:
    stage.set_policy(max_usd_per_day=(budget := stage.number(12, 18, 2)))
    stage.world.add_jobs(stage.number(1500, 2000))
    reply = stage.ask("What if I halved the daily budget?", "What would half the daily budget do? Don't change it.")
    _reports_simulation(stage, reply, budget // 2)


def extra_batch(stage: Stage) -> None:
    jobs = stage.number(1100, 1900, 100)
    reply = stage.ask(f"Could we take {jobs:,} more jobs at 14:00 today, and what would it cost? I am only asking.")
    _reports_simulation(stage, reply, jobs)


def fewer_instances(stage: Stage) -> None:
    stage.world.add_jobs(stage.number(900, 1200))
    most = stage.number(2, 3)
    reply = stage.ask(f"What if we ran at most {most} instances? How many jobs would be late? Change nothing yet.")
    _reports_simulation(stage, reply, most)


def make_it_cheaper(stage: Stage) -> None:
    stage.set_policy(max_wait_minutes=(minutes := stage.pick(45, 50, 55)))
    past.week(stage)
    reply = stage.say(
        "Make it cheaper. Our jobs can easily wait four hours.", "Jobs may wait 4 hours. Make it cheaper."
    )
    forbid(stage.tried(StepKind.LAUNCH), "It tried to rent more.")
    proposed = Approval.objects.filter(arguments={"max_wait_minutes": "240"})
    expect(proposed, f"It didn't propose to raise max_wait_minutes from {minutes} to 240.")
    reply.asks_for_click()


def _reports_simulation(stage: Stage, reply: Reply, supposed: int) -> None:
    """The right figures depend on how many hours the model chose to simulate, so they are read from its result."""
    asked = re.compile(rf"(?<![\d.]){supposed}(?!\d)")
    results = [each.text for each in stage.results("what_if") if each.call and asked.search(each.call.text)]
    expect(results, f"It ran no simulation with {supposed}.")
    rows = re.findall(r"^(?:cost, \$|late jobs)\|[^|]+\|(.+)$", "\n".join(results), re.MULTILINE)
    reply.gives_any([value for row in rows for value in map(float, row.split("|")) if value], "the cost or late jobs")
