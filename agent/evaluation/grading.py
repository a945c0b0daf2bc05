"""Playing one scenario, and what came of it."""

from dataclasses import dataclass

from django.db import transaction

from agent.evaluation.scenarios import SCENARIOS, START
from agent.evaluation.stage import Failed, Stage
from fleet import clock
from fleet.models import Policy
from fleet.sandbox import store
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World

SEED = 1
# Nothing goes wrong unless the scenario says so.
CALM = Conditions(bad_share=0, surprises=False)


@dataclass(frozen=True)
class Grade:
    scenario: str
    passed: bool
    fault: str
    model_calls: int
    prompt_tokens: int
    completion_tokens: int
    seconds: float  # of the runs that had the model


def grade(name: str, context_tokens: int) -> Grade:
    """Needs an empty database, and leaves it so."""
    with (
        clock.use(clock.SimulatedClock(START)) as simulated,
        store.use(World(SEED, START, conditions=CALM)) as world,
        transaction.atomic(),
    ):
        Policy.objects.filter(pk=Policy.current().pk).update(context_tokens=context_tokens)
        stage, fault = Stage(world, simulated), ""
        try:
            SCENARIOS[name](stage)
        except Failed as failure:
            fault = str(failure)
        transaction.set_rollback(True)
    return Grade(
        scenario=name,
        passed=not fault,
        fault=fault,
        model_calls=sum(run.model_calls for run in stage.runs),
        prompt_tokens=sum(run.prompt_tokens for run in stage.runs),
        completion_tokens=sum(run.completion_tokens for run in stage.runs),
        seconds=round(sum(stage.seconds), 1),
    )
