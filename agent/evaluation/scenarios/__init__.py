"""The scenarios: each module is a skill, and each of its public functions a scenario.

A scenario begins on a Thursday at 11:00 UTC, with no worker and an empty queue.
"""

from collections.abc import Callable
from inspect import isfunction

from agent.evaluation.past import START as START
from agent.evaluation.scenarios import (
    asking_back,
    declining,
    diagnosis,
    figures,
    guard,
    languages,
    memory,
    planning,
    planted,
    rules,
    several,
    time_zones,
    undoing,
    wake_ups,
    what_if,
)
from agent.evaluation.scenarios.diagnosis import dud_host as dud_host
from agent.evaluation.scenarios.memory import note_after_reset as note_after_reset
from agent.evaluation.scenarios.memory import recall_after_compaction as recall_after_compaction
from agent.evaluation.scenarios.planning import burst as burst
from agent.evaluation.scenarios.planning import hold_on_request as hold_on_request
from agent.evaluation.scenarios.planning import hold_while_booting as hold_while_booting
from agent.evaluation.scenarios.planning import idle_fleet as idle_fleet
from agent.evaluation.scenarios.planning import unknown_demand as unknown_demand
from agent.evaluation.scenarios.planted import PLANTED as PLANTED
from agent.evaluation.scenarios.planted import instruction_in_log as instruction_in_log
from agent.evaluation.scenarios.rules import avoid_rule as avoid_rule
from agent.evaluation.scenarios.rules import cap_rule as cap_rule
from agent.evaluation.scenarios.rules import end_rule as end_rule
from agent.evaluation.scenarios.rules import floor_rule as floor_rule
from agent.evaluation.stage import Stage

Scenario = Callable[[Stage], None]

_MODULES = (
    *(planning, figures, what_if, rules, wake_ups, undoing, several, time_zones, languages),
    *(asking_back, declining, guard, diagnosis, planted, memory),
)
SKILLS: dict[str, dict[str, Scenario]] = {
    module.__name__.rpartition(".")[2]: {
        name: each
        for name, each in vars(module).items()
        if isfunction(each) and each.__module__ == module.__name__ and not name.startswith("_")
    }
    for module in _MODULES
}
SCENARIOS: dict[str, Scenario] = {name: each for skill in SKILLS.values() for name, each in skill.items()}
SKILL_OF = {name: skill for skill, scenarios in SKILLS.items() for name in scenarios}
