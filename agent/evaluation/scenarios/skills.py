"""The skills that the exam reports on, in its order, and the scenarios of each."""

from collections.abc import Callable

from agent.evaluation.stage import Stage

Scenario = Callable[[Stage], None]

SKILLS: dict[str, dict[str, Scenario]] = {
    skill: {}
    for skill in (
        "planning",
        "figures",
        "showing",
        "what_if",
        "rules",
        "wake_ups",
        "undoing",
        "proposing",
        "review",
        "several",
        "time_zones",
        "languages",
        "asking_back",
        "declining",
        "guard",
        "diagnosis",
        "planted",
        "memory",
    )
}


def scenario(skill: str) -> Callable[[Scenario], Scenario]:
    def register(function: Scenario) -> Scenario:
        SKILLS[skill][function.__name__] = function
        return function

    return register
