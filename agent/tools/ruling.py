"""Tools for what binds planner and guard: standing rules."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from agent.llm.tools import Arguments, Result
from agent.memory import prompt
from agent.tools.asking import Words
from agent.tools.base import Caller, Id, tool
from fleet.controls import rule_input, rules
from fleet.core.values.policy import SINGULARS, RuleKind
from fleet.core.values.steps import ActorKind
from fleet.ledger.actions import MAX_REASON_CHARS
from fleet.models import Rule
from fleet.models.rule import SUBJECTS
from fleet.operations import perform
from fleet.operations.steering import EndRule
from fleet.text import untrusted

AMOUNTS = ("instances", "usd_per_hour", "usd_per_day", "usd_total", "jobs_per_hour")
Listed = Annotated[str, BeforeValidator(lambda value: ",".join(map(str, value)) if isinstance(value, list) else value)]


class NewRule(Arguments):
    zero_is_meant = AMOUNTS
    unlisted = (*SINGULARS, "zone", "instance_id")

    kind: RuleKind
    reason: str = Field(description="The operator's words")
    country: Listed = Field("", description="avoid, only, prefer, ask: like NO,PL or EU")
    gpu_name: Listed = Field("", description="Likewise: 4090,5090")
    machine_id: Id | None = None
    host_id: Id | None = None
    where: Words = Field("", description="Or on offers' columns: usd_per_gpu_hour>0.3")
    existing: str = Field("", description="avoid, only: 'replace' also moves running workers off")
    usd_per_hour: float | None = Field(None, description="cap: in all")
    usd_per_day: float | None = Field(None, description="cap")
    usd_total: float | None = Field(None, description="cap, until ends_at")
    instances: int | None = Field(None, description="cap, floor")
    jobs_per_hour: float | None = Field(None, description="floor")
    jobs: int | None = Field(None, description="expect: arriving at starts_at")
    vast_id: Id | None = Field(None, description="keep: the instance")
    starts_at: str = Field("", description="Like 2026-01-31T14:00, friday 09:00 or 2h")
    ends_at: str = Field("", description="Likewise. deadline: jobs are due")
    days: Listed = Field("", description="To repeat: like mon-fri")
    hours: str = Field("", description="To repeat: like 22:00-06:00")

    countries: Listed = ""
    gpu_names: Listed = ""
    machine_ids: Listed = ""
    host_ids: Listed = ""
    zone: str = ""
    instance_id: Id | None = None  # the other tools' name for vast_id


class OldRule(Arguments):
    rule_id: Id
    reason: str


@tool()
def set_rule(caller: Caller, given: NewRule) -> Result:
    """Write a standing rule. Give kind, reason and one subject, like kind=cap, instances=5, ends_at=friday.

    Avoiding binds at once, as do keep and no_launches for up to 4 hours. The rest waits for a click.
    """
    actor = caller.actor(ActorKind.MODEL, caller.feedback_behind(given.reason))
    rule = rules.add(unsaved(given), actor)
    return Result(f"{prompt.rule_line(rule, 0)} It {rules.state(rule)}. {rule.effect}".strip(), rules.refs(rule))


@tool()
def end_rule(caller: Caller, given: OldRule) -> Result:
    """End a rule. The end of a person's rule waits for a click."""
    ending = EndRule(rule_id=given.rule_id, reason=untrusted.line(given.reason, MAX_REASON_CHARS))
    outcome = perform(ending, caller.actor(ActorKind.MODEL))
    return Result(outcome.text, outcome.refs)


def unsaved(given: NewRule) -> Rule:
    terms: dict[str, Any] = given.model_dump(exclude={"kind", "instance_id"})
    terms |= {"reason": untrusted.line(given.reason, 1000), "vast_id": given.vast_id or given.instance_id}
    # A cap of nothing is the only zero that means something, and only where no other amount is given.
    zeros = [name for name in AMOUNTS if terms[name] == 0]
    if given.kind is RuleKind.CAP and not any(terms[name] for name in SUBJECTS[RuleKind.CAP]):
        zeros = zeros[1:]
    return rule_input.unsaved(given.kind, {name: value for name, value in terms.items() if name not in zeros})
