"""Real processes that reach for the same money at the same moment."""

from contextlib import suppress
from functools import partial
from multiprocessing import Barrier

import pytest

from fleet.account import offers
from fleet.controls import policy
from fleet.core import guard
from fleet.core.values.steps import ActorKind, Step, StepKind
from fleet.errors import FleetError
from fleet.ledger import actions, planning, proposals
from fleet.ledger.actors import Actor
from fleet.models import Action
from fleet.sandbox import store as sandbox
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World
from fleet.watch import watch
from tests.fixtures.fleet import ANN, PLANNER
from tests.forking import fork, outcome_of

pytestmark = pytest.mark.django_db(transaction=True)
MODEL = Actor(kind=ActorKind.MODEL)


@pytest.fixture(autouse=True)
def busy_world_on_file(clock):
    world = World(1, clock.now(), conditions=Conditions(bad_share=0, surprises=False))
    world.add_jobs(2000, waited_minutes=30)
    sandbox.save(world)
    watch()


@pytest.fixture(autouse=True)
def slow_guard(monkeypatch):
    """Keeps each process between its read and its write until another gets there too, unless the lock forbids it."""
    company, judge = Barrier(2), guard.judge

    def judge_and_linger(*arguments, **options):
        verdict = judge(*arguments, **options)
        if verdict.disposition == "send":
            with suppress(RuntimeError):
                company.wait(timeout=0.5)
        return verdict

    monkeypatch.setattr(guard, "judge", judge_and_linger)


def at_once(jobs):
    start = Barrier(len(jobs))

    def child(job):
        start.wait()
        job()

    for process in [fork(partial(child, job)) for job in jobs]:
        outcome_of(process)


def rentals():
    with sandbox.opened() as world:
        return world.rentals()


def test_people_and_the_model_racing_cannot_pass_a_limit():
    policy.change({"max_instances": 1}, "ann")
    offers.refresh()
    quotes = {offer.quote.host.machine_id: offer.quote for offer in offers.ranked() if not offer.excluded}
    steps = [Step(kind=StepKind.LAUNCH, quote=quote, reason="race") for quote in quotes.values()]

    at_once([partial(actions.submit, step, actor) for step, actor in zip(steps, [ANN, MODEL] * 3, strict=False)])

    assert len(rentals()) == 1
    assert Action.objects.filter(status="refused", outcome__contains="max_instances").count() == 5


def test_four_simultaneous_clicks_approve_once():
    policy.change({"mode": "approve"}, "ann")
    proposal = planning.plan_and_apply(PLANNER).actions[0]

    def click():
        with suppress(FleetError):
            proposals.approve(proposal.id, "ann")

    at_once([click] * 4)

    proposal.refresh_from_db()
    assert (len(rentals()), proposal.status, proposal.attempts) == (1, "done", 1)
