"""The model's tools. Their order and words are part of the prompt's stable prefix."""

from dataclasses import replace
from typing import Any

from agent.llm.tools import Tool
from agent.tools import acting, asking, looking, memory, proposing, ruling, showing, simulating, trouble, undoing
from agent.tools.base import Caller, Spec
from fleet.models import Pool

SPECS: tuple[Spec[Any], ...] = (
    looking.get_demand,
    looking.get_fleet,
    looking.get_offers,
    looking.get_history,
    acting.apply_plan,
    acting.launch_instance,
    acting.release_instance,
    trouble.diagnose_instance,
    ruling.set_rule,
    ruling.end_rule,
    memory.remember,
    memory.forget,
    memory.recall,
    trouble.raise_alert,
    acting.replace_instance,
    proposing.propose_policy,
    asking.query,
    simulating.what_if,
    memory.wake,
    undoing.undo,
    acting.hold_plan,
    proposing.propose,
    showing.show,
)
ON_REQUEST = (simulating.what_if, showing.show, memory.wake, undoing.undo)


def for_turn(turn: Caller) -> list[Tool[Any]]:
    several = Pool.several()
    return [replace(spec.bound(turn, several_pools=several), on_request=spec in ON_REQUEST) for spec in SPECS]


def schemas() -> list[dict[str, Any]]:
    return [spec.bound(None).schema() for spec in SPECS]
