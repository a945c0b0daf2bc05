"""The tool that answers what would be."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pydantic import Field

from agent.llm.text import row
from agent.llm.tools import Arguments
from agent.tools.asking import Words
from agent.tools.base import Caller, Id, tool
from fleet import clock
from fleet.backtest import what_if as simulation
from fleet.controls import rule_input
from fleet.core.values.words import dollars, plural
from fleet.errors import FleetError
from fleet.models import Policy, Pool, Rule
from fleet.text import assignments, times

MOST_RULES = 20
NOTABLE_SHARE = 0.02  # of all the jobs
ASSIGNED = re.compile(r"""["']?\b([A-Za-z_]+)["']? ?[=:] ?""")
# Conditions have signs of their own, so they run up to the next term that says when or how the rule applies.
WHERE = re.compile(
    r"""(?s)["']?\bwhere\b["']?(?: ?[=:] ?| (?=\w+ ?[<>=!~]))(.*?)"""
    r"""(?=["']?\b(?:existing|starts_at|ends_at|days|hours|zone|reason|pool|kind)["']? ?[=:]|\Z)"""
)
FIGURES = {
    "cost, $": "usd",
    "jobs started": "jobs_started",
    "late jobs": "jobs_late",
    "still waiting at the end": "jobs_waiting",
    "longest wait, min": "longest_wait_minutes",
    "most instances": "most_instances",
    "binding limit": "binding_limit",
}


class Supposition(Arguments):
    policy: Words = Field("", description="Like max_usd_per_day=125, use_bids=true")
    rule: Words = Field("", description="set_rule's terms, like cap instances=2 hours=22:00-06:00")
    without_rule_id: Id | None = None
    jobs: int = Field(0, description="An extra batch")
    jobs_at: str = Field("", description="When it arrives. Omit for now")
    hours: float | None = Field(None, description="To simulate. Omit for 24")


@tool(read_only=True)
def what_if(caller: Caller, given: Supposition) -> str:
    """Simulate cost and lateness, also with other Policy values, a rule or more jobs."""
    answer = simulation.ask(_question(given))
    shown = {"as it is": answer.without}
    if given.policy or given.rule or given.without_rule_id or given.jobs:
        shown["with the change"] = answer.changed
    if answer.announced:
        shown["also with an expect rule"] = answer.announced
    figures = dict(FIGURES)
    if answer.evictions_per_hour is not None:
        figures["evictions"] = "evictions"
    rows = [
        [title, *(_figure(getattr(each, name), name) for each in shown.values())] for title, name in figures.items()
    ]
    rows.append(["cost of the jobs still waiting, $", *(_cost_of_the_rest(each, answer) for each in shown.values())])
    opening = (
        f"This simulates the next {plural(answer.hours, 'hour')}, starting from the present fleet. Nothing was changed."
    )
    if Pool.several():
        opening += " The other pools are taken to go on at their present cost, and the figures leave them out."
    return "\n".join([opening, row(["figure", *shown]), *map(row, rows), *_remarks(answer)])


def undone_work(before: simulation.Outcome, after: simulation.Outcome) -> str:
    """A fleet that does less always looks cheaper, and the jobs that it leaves may not be late yet."""
    more = after.jobs_waiting - before.jobs_waiting
    usd_per_job = after.usd_per_job or before.usd_per_job
    if not usd_per_job or more < NOTABLE_SHARE * (before.jobs_started + before.jobs_waiting):
        return ""
    usd = more * usd_per_job
    return (
        f"That leaves {more:,} more jobs undone, which would cost about {dollars(usd)} later and may be late by then. "
        f"With them, it comes to {dollars(after.usd + usd)} against {dollars(before.usd)}."
    )


def _question(given: Supposition) -> simulation.Question:
    unread, changes = pairs(given.policy)
    if unread:
        raise FleetError("Write policy like max_usd_per_day=125. To list the names, query the policy table.")
    if given.jobs_at and not given.jobs and given.jobs_at.strip().casefold() != "now":
        raise FleetError("jobs_at says when a batch arrives. Also give its size in jobs, or leave jobs_at out.")
    rules = _rules(given.rule)
    question = simulation.Question(policy=changes, rules=rules, jobs=given.jobs, hours=given.hours)
    if given.without_rule_id:
        question = replace(question, without_rules=[given.without_rule_id])
    if given.jobs_at:
        question = replace(question, jobs_at=times.moment(given.jobs_at, Policy.current().time_zone, clock.now()))
    return question


def _cost_of_the_rest(outcome: simulation.Outcome, answer: simulation.Answer) -> str:
    usd_per_job = outcome.usd_per_job or answer.without.usd_per_job
    if outcome.jobs_waiting and not usd_per_job:
        return "unknown"
    return f"{outcome.jobs_waiting * (usd_per_job or 0):.2f}"


def _remarks(answer: simulation.Answer) -> Iterator[str]:
    if answer.backlog_without:
        yield f"As it is: {answer.backlog_without}"
    if answer.backlog_changed not in ("", answer.backlog_without):
        yield f"With the change: {answer.backlog_changed}"
    undone = undone_work(answer.without, answer.changed)
    if undone:
        yield undone
    arrivals = "as in the last 24 hours"
    if not answer.repeats_yesterday:
        arrivals = f"at {answer.arrivals_per_hour:,.0f} an hour, which leaves out what looks like one batch"
    yield f"The simulation assumes that jobs arrive {arrivals}, that today's offers stay, and that no host fails."
    yield "It also assumes auto mode, and that the credit never runs out."
    if answer.evictions_per_hour is not None:
        yield f"Each bid is assumed to have {answer.evictions_per_hour:.2f} evictions an hour."
    if answer.credit is not None and answer.credit < answer.changed.usd:
        yield f"The credit is {dollars(answer.credit)}, which doesn't cover this cost."
    if answer.cut_short:
        yield "The simulation was cut short to answer in time, so later effects are missing."


def pairs(text: str, assigned: re.Pattern[str] = ASSIGNED) -> tuple[str, dict[str, str]]:
    """What comes before the first NAME=VALUE, and the pairs."""
    text = text.strip(" {}")
    before, *parts = assigned.split(WHERE.sub("", text))
    for conditions in WHERE.findall(text):
        parts += ["where", conditions]
    values = (re.sub(r"([,;]| and)$", "", value.strip()).strip("'\"") for value in parts[1::2])
    return before.strip(" ,:"), assignments.by_name(zip(parts[::2], values, strict=True))


def _rules(text: str) -> list[Rule]:
    texts = [each for each in text.split(";") if each.strip()]
    if len(texts) > MOST_RULES:
        raise FleetError(f"At most {MOST_RULES} rules can be tried at once, and these are {len(texts)}.")
    return [_rule(each) for each in texts]


def _rule(text: str) -> Rule:
    kind, terms = pairs(re.sub(r"^\s*(\w+):(?= \w+ ?=)", r"\1", text))
    return rule_input.unsaved(terms.pop("kind", kind), terms)


def _figure(value: Any, name: str) -> str:
    if isinstance(value, str):
        return value.replace("rule 0", "being tried") or "none"  # a rule that isn't saved has no number
    if name == "usd":
        return f"{value:.2f}"
    return f"{value:.0f}"
