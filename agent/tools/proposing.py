"""Tools that put a card before a person."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from agent.llm.tools import Arguments, Result
from agent.tools.base import Caller, tool
from fleet.core.values.steps import ActorKind
from fleet.ledger.actions import MAX_REASON_CHARS
from fleet.operations import decisions, read
from fleet.text import untrusted


class Change(Arguments):
    field: str = Field(description="Like max_usd_per_day")
    value: Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, bool) else value)]
    reason: str


@tool()
def propose_policy(caller: Caller, given: Change) -> Result:
    """Raise or lower a budget, a limit or another Policy field. An admin must accept it."""
    actor = caller.actor(ActorKind.MODEL, caller.feedback_behind(given.reason))
    change = read("set_policy", {given.field: given.value, "reason": untrusted.line(given.reason, MAX_REASON_CHARS)})
    outcome = decisions.request(change, actor)
    return Result(outcome.text, outcome.refs)
