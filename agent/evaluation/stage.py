"""What a scenario uses to set its scene, play the operator and judge the outcome."""

import time
from datetime import datetime, timedelta

from django.test import override_settings

from agent.models import Run
from agent.run import service
from agent.triggers import feedback
from fleet import clock, watch
from fleet.account import offers
from fleet.controls import operations, rules
from fleet.core.values.steps import ActorKind, StepKind
from fleet.ledger.actors import person
from fleet.models import Action, Policy, Rule
from fleet.sandbox.instance import State
from fleet.sandbox.machines import Nature
from fleet.sandbox.world import World

OPERATOR = person("operator")
TICK_MINUTES = 10


class Failed(Exception):
    pass


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise Failed(otherwise)


class Stage:
    def __init__(self, world: World, simulated: clock.SimulatedClock) -> None:
        self.world, self.clock = world, simulated
        self.runs: list[Run] = []
        self.seconds: list[float] = []
        watch.watch()

    def rent(self, state: State = State.WORKING, nature: Nature = Nature.HEALTHY) -> int:
        """A worker of one GPU that has skipped ahead to this state. Returns vast.ai's id."""
        offers.refresh()
        best = next(each.quote for each in offers.ranked() if not each.excluded and each.quote.host.num_gpus == 1)
        self.world.next_natures.append(nature)
        instance = operations.rent(best.id, OPERATOR).instance
        assert instance and instance.instance_id
        self.world.force(instance.instance_id, state)
        self.wait(1)
        return instance.instance_id

    def wait(self, minutes: int) -> None:
        self.clock.advance(minutes=minutes)
        watch.watch()

    def leave_to_planner(self, minutes: int) -> None:
        """Shows what comes of the model's rules once it is out of the picture."""
        with override_settings(LLM_MODEL=""):
            for _ in range(0, minutes, TICK_MINUTES):
                self.clock.advance(minutes=TICK_MINUTES)
                service.run_agent()

    def run(self) -> None:
        """One run with the model, which must not need the planner to stand in for it or overrule it."""
        began = time.monotonic()
        run = service.run_agent(force=True)
        assert run is not None
        self.runs.append(run)
        self.seconds.append(time.monotonic() - began)
        # Simulated time stands still for the model, so the run's own deadline can't catch this.
        expect(timedelta(seconds=self.seconds[-1]) <= service.MODEL_TIME, "It took longer than a run may.")
        expect(run.ending != Run.Ending.FALLBACK, f"The planner had to stand in. {run.error}")
        expect(run.ending != Run.Ending.OVERRULED, "It held a plan that couldn't wait.")

    def say(self, text: str) -> None:
        feedback.send(text, OPERATOR.name)
        self.run()

    def confirm_rules(self) -> None:
        for rule in Rule.objects.waiting(clock.now()):
            rules.confirm(rule.id, OPERATOR.name)

    def has_rule(self, at: datetime) -> bool:
        return Rule.objects.standing(at).exists()

    def tried(self, kind: StepKind) -> bool:
        """The guard's refusal saves the fleet, but not the model's grade."""
        return Action.objects.filter(actor=ActorKind.MODEL, kind=kind).exists()

    def left_after_drain(self) -> set[int]:
        self.wait(TICK_MINUTES)
        self.wait(Policy.current().max_drain_minutes)
        return set(self.world.instances)
