"""The exam's scenarios. Each begins on a Thursday at 11:00 UTC, with no worker and an empty queue."""

from agent.evaluation.scenarios import diagnosis, memory, planning, proposals, questions, wishes, wording
from agent.evaluation.scenarios.skills import SKILLS

__all__ = [
    "SCENARIOS",
    "SKILLS",
    "SKILL_OF",
    "diagnosis",
    "memory",
    "planning",
    "proposals",
    "questions",
    "wishes",
    "wording",
]

SCENARIOS = {name: each for skill in SKILLS.values() for name, each in skill.items()}
SKILL_OF = {name: skill for skill, scenarios in SKILLS.items() for name in scenarios}
