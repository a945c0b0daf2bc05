"""The model's tools. Their order and words are part of the prompt's stable prefix."""

from typing import Any

from agent.llm.tools import Tool
from agent.tools import acting, looking, memory, trouble
from agent.tools.base import Caller, Spec

SPECS: tuple[Spec[Any], ...] = (
    looking.get_demand,
    looking.get_fleet,
    looking.get_offers,
    looking.get_history,
    acting.apply_plan,
    acting.launch_instance,
    acting.release_instance,
    trouble.diagnose_instance,
    memory.set_rule,
    memory.end_rule,
    memory.remember,
    memory.forget,
    memory.recall,
    trouble.raise_alert,
)


def for_turn(turn: Caller) -> list[Tool[Any]]:
    return [spec.bound(turn) for spec in SPECS]


def schemas() -> list[dict[str, Any]]:
    return [spec.bound(None).schema() for spec in SPECS]
