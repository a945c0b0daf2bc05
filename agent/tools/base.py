"""A tool is a function of the run and its arguments. Its name and docstring are what the model reads."""

from collections.abc import Callable
from dataclasses import dataclass
from inspect import getdoc
from typing import Annotated, Generic, get_type_hints

from pydantic import Field

from agent.llm.tools import Given, Result, Tool
from agent.run.turn import Turn

# The most that a database column holds.
Id = Annotated[int, Field(ge=1, lt=2**63)]

Function = Callable[[Turn, Given], str | Result]


@dataclass(frozen=True)
class Spec(Generic[Given]):
    function: Function[Given]
    moves_money: bool
    read_only: bool

    def bound(self, turn: Turn | None) -> Tool[Given]:
        """Without a run, the tool is good for its schema only."""

        def run(given: Given) -> str | Result:
            assert turn is not None
            if not self.read_only:
                turn.lease.check()
            return self.function(turn, given)

        name, description = self.function.__name__, " ".join((getdoc(self.function) or "").split())
        arguments = get_type_hints(self.function)["given"]
        return Tool(name, description, arguments, run, moves_money=self.moves_money, read_only=self.read_only)


def tool(*, moves_money: bool = False, read_only: bool = False) -> Callable[[Function[Given]], Spec[Given]]:
    return lambda function: Spec(function, moves_money, read_only)
