"""A tool is a function of its caller and its arguments. Its name and docstring are what the model reads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto
from inspect import getdoc
from typing import Annotated, Generic, Protocol, get_type_hints

from pydantic import Field

from agent.llm.loop import Outcome
from agent.llm.text import fitted
from agent.llm.tools import Given, Result, Tool
from agent.tools.pooling import with_pool
from fleet.core.values.steps import ActorKind, Plan
from fleet.errors import FleetError
from fleet.ledger import approvals
from fleet.ledger.actors import Actor
from fleet.models import Action, Approval

# The most that a database column holds.
Id = Annotated[int, Field(ge=1, lt=2**63)]

OUTCOME_TOKENS = 700
ONLY_PROPOSALS = "Not run: a review changes nothing by itself. Call propose instead."


class Decision(Enum):
    """What the model has made of the plan."""

    APPLIED = auto()
    HELD = auto()


class Caller(Protocol):
    """The model that calls a tool: the agent's own in a run, or an outside assistant."""

    plan: Plan  # as it was shown
    decision: Decision | None
    opening_id: int  # the first message of this exchange
    cause_id: int | None  # the message that the next step answers to

    @property
    def run_id(self) -> int | None: ...

    @property
    def seconds_left(self) -> float: ...

    @property
    def applying_ends(self) -> datetime: ...

    @property
    def may_only_propose(self) -> bool: ...

    def actor(self, kind: ActorKind, message_id: int | None = None) -> Actor: ...

    def feedback_behind(self, words: str, *, least_share: float = 0.0) -> int | None: ...

    def check_lease(self) -> None: ...

    def count(self, outcome: Outcome) -> None: ...


Function = Callable[[Caller, Given], str | Result]


@dataclass(frozen=True)
class Spec(Generic[Given]):
    function: Function[Given]
    moves_money: bool
    read_only: bool
    decides_plan: bool = False
    only_asks: bool = False  # nothing changes before a person has seen it
    explained_by: Callable[[bool], str] | None = None  # more of its description, by whether there are several pools

    def bound(self, turn: Caller | None, *, several_pools: bool = False) -> Tool[Given]:
        """Without a caller, the tool is good for its schema only."""

        def run(given: Given) -> str | Result:
            assert turn is not None
            if not self.read_only:
                turn.check_lease()
            if turn.may_only_propose and not (self.read_only or self.only_asks):
                raise FleetError(ONLY_PROPOSALS)
            return self.function(turn, given)

        name = self.function.__name__
        description = " ".join((getdoc(self.function) or "").split())
        if self.explained_by:
            description += f" {self.explained_by(several_pools)}"
        arguments = get_type_hints(self.function)["given"]
        bound = Tool(name, description, arguments, run, self.moves_money, self.read_only, self.decides_plan)
        if several_pools:
            return with_pool(bound)
        return bound


def tool(
    *,
    moves_money: bool = False,
    read_only: bool = False,
    decides_plan: bool = False,
    only_asks: bool = False,
    explained_by: Callable[[bool], str] | None = None,
) -> Callable[[Function[Given]], Spec[Given]]:
    return lambda function: Spec(function, moves_money, read_only, decides_plan, only_asks, explained_by)


def outcomes(actions: Sequence[Action]) -> list[str]:
    return fitted([action.summary for action in actions], OUTCOME_TOKENS)


def refs(actions: Sequence[Action]) -> dict[str, list[int]]:
    found = {"actions": [a.id for a in actions], "instances": [a.instance_id for a in actions if a.instance_id]}
    proposed = [action.id for action in actions if action.status == Action.Status.PROPOSED]
    if proposed:
        found["approvals"] = approvals.waiting_ids([Approval.Kind.STEP], proposed)
    return {name: ids for name, ids in found.items() if ids}
