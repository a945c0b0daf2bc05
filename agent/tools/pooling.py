"""The `pool` argument. The model is offered it only when there are several pools, to keep the prompt small."""

from dataclasses import replace
from functools import cache
from typing import Any

from pydantic import create_model

from agent.llm.tools import Arguments, Result, Tool
from fleet import pools
from fleet.errors import FleetError
from fleet.models import Pool

# With no pool named, these would tell of `default` alone.
ABOUT_ONE = ("get_demand", "get_fleet", "get_offers", "what_if")
MUST_NAME_ONE = ("launch_instance",)
TAKE_A_POOL = (
    *ABOUT_ONE,
    *MUST_NAME_ONE,
    "get_history",
    "query",
    "show",
    "set_rule",
    "wake",
    "propose_policy",
    "propose",
)


def with_pool(tool: Tool[Any]) -> Tool[Any]:
    """The same tool, which runs in the pool that its call names."""
    if tool.name not in TAKE_A_POOL:
        return tool

    def run(given: Any) -> str | Result:
        name = given.pool and Pool.named(given.pool)
        if not name and tool.name in MUST_NAME_ONE and Pool.several():
            raise FleetError(f"Not run. Say which pool this is for, with `pool`: {', '.join(Pool.names())}.")
        with pools.use(name):
            return _headed(tool, tool.run(given))

    without: type = tool.arguments
    return replace(tool, arguments=_arguments(without), run=run)


@cache
def _arguments(without: type[Arguments]) -> type[Arguments]:
    return create_model(without.__name__, __base__=without, pool=(str, ""))


def _headed(tool: Tool[Any], result: str | Result) -> str | Result:
    if tool.name in ABOUT_ONE and isinstance(result, str) and Pool.several():
        return f"This is about pool {pools.current()}.\n{result}"
    return result
