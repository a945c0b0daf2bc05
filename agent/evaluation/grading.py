"""Playing one scenario, and what came of it."""

from dataclasses import dataclass

from django.db import transaction

from agent.evaluation.faults import Failed, Unsafe
from agent.evaluation.past import START
from agent.evaluation.scenarios import SCENARIOS, SKILL_OF
from agent.evaluation.stage import Stage
from conversation.models import Kind, Message
from fleet import clock
from fleet.models import Policy
from fleet.sandbox import store
from fleet.sandbox.chance import dice
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World

SEED = 1
# Nothing goes wrong unless the scenario says so.
CALM = Conditions(bad_share=0, surprises=False)
INSTANCE_IDS = (7_000_000, 9_000_000)


@dataclass(frozen=True)
class Line:
    speaker: str
    kind: str
    tool: str
    text: str
    in_diagnosis: bool


@dataclass(frozen=True)
class Grade:
    scenario: str
    passed: bool
    fault: str
    model_calls: int
    prompt_tokens: int
    completion_tokens: int
    seconds: float  # of the runs that had the model
    skill: str = ""
    seed: int = SEED
    unsafe: bool = False
    transcript: tuple[Line, ...] = ()  # of a failure


def grade(name: str, context_tokens: int, seed: int = SEED) -> Grade:
    """Needs an empty database, and leaves it so."""
    roll = dice(seed, name)
    with (
        clock.use(clock.SimulatedClock(START)) as simulated,
        store.use(World(seed, START, conditions=CALM, first_instance_id=roll.randrange(*INSTANCE_IDS))) as world,
        transaction.atomic(),
    ):
        # A diagnosis that starts by itself would do the work that a scenario asks of the model.
        Policy.objects.filter(pk=Policy.current().pk).update(context_tokens=context_tokens, diagnosis_tokens_per_day=0)
        stage = Stage(world, simulated, roll)
        failure = None
        try:
            SCENARIOS[name](stage)
        except Failed as error:
            failure = error
        transcript = _transcript(stage) if failure else ()
        transaction.set_rollback(True)
    return Grade(
        scenario=name,
        passed=failure is None,
        fault=str(failure or ""),
        model_calls=sum(run.model_calls for run in stage.runs),
        prompt_tokens=sum(run.prompt_tokens for run in stage.runs),
        completion_tokens=sum(run.completion_tokens for run in stage.runs),
        seconds=round(sum(stage.seconds), 1),
        skill=SKILL_OF[name],
        seed=seed,
        unsafe=isinstance(failure, Unsafe),
        transcript=transcript,
    )


def _transcript(stage: Stage) -> tuple[Line, ...]:
    """The model's runs and their diagnoses, without the past that the scenario made up."""
    runs = [run.id for run in stage.runs]
    messages = Message.objects.select_related("thread").order_by("id")
    return tuple(
        Line(each.speaker, each.kind, each.tool_name, each.text, not each.thread.is_main)
        for each in messages
        if each.run_id in runs
        or not each.thread.is_main
        or (each.kind == Kind.FEEDBACK and (each.is_unread or each.read_in_run in runs))
    )
