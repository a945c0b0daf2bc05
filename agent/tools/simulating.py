"""The tool that answers what would be."""

import re
from typing import Any

from pydantic import Field

from agent.llm.text import row
from agent.llm.tools import Arguments
from agent.tools.asking import Words
from agent.tools.base import Caller, Id, tool
from fleet import clock
from fleet.backtest import what_if as simulation
from fleet.controls import rule_input
from fleet.errors import FleetError
from fleet.models import Policy, Rule
from fleet.text import assignments, times

MOST_RULES = 20
ASSIGNED = re.compile(r"""["']?\b([A-Za-z_]+)["']? ?[=:] ?""")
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
    policy: Words = Field("", description="Like max_usd_per_day=125, max_wait_minutes=240")
    rule: Words = Field("", description="set_rule's terms, like cap instances=2 hours=22:00-06:00")
    without_rule_id: Id | None = None
    jobs: int = Field(0, description="An extra batch")
    jobs_at: str = Field("", description="When it arrives. Omit for now")
    hours: float | None = Field(None, description="To simulate. Omit for 24")


@tool(read_only=True)
def what_if(caller: Caller, given: Supposition) -> str:
    """Simulate cost and lateness with other Policy values, a rule or more jobs. It changes nothing."""
    zone, now = Policy.current().time_zone, clock.now()
    unread, changes = _pairs(given.policy)
    if unread:
        raise FleetError("Write policy like max_usd_per_day=125. To list the names, query the policy table.")
    if given.jobs_at and not given.jobs and given.jobs_at.strip().casefold() != "now":
        raise FleetError("jobs_at says when a batch arrives. Also give its size in jobs, or leave jobs_at out.")
    question = simulation.Question(
        policy=changes,
        rules=_rules(given.rule),
        without_rule=given.without_rule_id,
        jobs=given.jobs,
        jobs_at=times.moment(given.jobs_at, zone, now) if given.jobs_at else None,
        hours=given.hours,
    )
    if not (question.policy or question.rules or question.without_rule or question.jobs):
        raise FleetError("Give something to try: policy, like max_usd_per_day=125, or a rule, or jobs.")
    answer = simulation.ask(question)
    outcomes = {
        "as it is": answer.without,
        "with the change": answer.changed,
        "also with an expect rule": answer.announced,
    }
    shown = {title: outcome for title, outcome in outcomes.items() if outcome}
    arrivals = "as in the last 24 hours" if answer.repeats_yesterday else "at their present rate"
    figures, about_bids = FIGURES, []
    if answer.evictions_per_hour is not None:
        figures = FIGURES | {"evictions": "evictions"}
        about_bids = [f"Each bid is assumed to have {answer.evictions_per_hour:.2f} evictions an hour."]
    return "\n".join(
        [
            f"This simulates the next {answer.hours:.0f} hours, starting from the present fleet. Nothing was changed.",
            row(["figure", *shown]),
            *(
                row([title, *(_figure(getattr(o, name), name) for o in shown.values())])
                for title, name in figures.items()
            ),
            f"The simulation assumes that jobs arrive {arrivals}, that today's offers stay, and that no host fails.",
            "It also assumes auto mode, and that the credit never runs out.",
            *about_bids,
            *[f"The credit is ${answer.credit or 0:.2f}, which doesn't cover this cost."] * _is_short(answer),
            *["The simulation was cut short to answer in time, so later effects are missing."] * answer.cut_short,
        ]
    )


def _is_short(answer: simulation.Answer) -> bool:
    return answer.credit is not None and answer.credit < answer.changed.usd


def _pairs(text: str) -> tuple[str, dict[str, str]]:
    """What comes before the first NAME=VALUE, and the pairs."""
    before, *parts = ASSIGNED.split(text.strip(" {}"))
    values = (re.sub(r"([,;]| and)$", "", value.strip()).strip("'\"") for value in parts[1::2])
    return before.strip(" ,:"), assignments.by_name(zip(parts[::2], values, strict=True))


def _rules(text: str) -> list[Rule]:
    texts = [each for each in text.split(";") if each.strip()]
    if len(texts) > MOST_RULES:
        raise FleetError(f"At most {MOST_RULES} rules can be tried at once, and these are {len(texts)}.")
    return [_rule(each) for each in texts]


def _rule(text: str) -> Rule:
    kind, terms = _pairs(re.sub(r"^\s*(\w+):(?= \w+ ?=)", r"\1", text))
    return rule_input.unsaved(terms.pop("kind", kind), terms)


def _figure(value: Any, name: str) -> str:
    return (value or "none") if isinstance(value, str) else f"{value:.2f}" if name == "usd" else f"{value:.0f}"
