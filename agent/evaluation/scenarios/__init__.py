"""The scenarios: each module is a skill, and each of its public functions a scenario.

A scenario begins on a Thursday at 11:00 UTC, with no worker and an empty queue.
"""

from collections.abc import Callable
from inspect import isfunction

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
