import pytest

from agent.models import Run
from agent.run import service
from agent.triggers import feedback
from fleet.models import Action, Rule
from tests.fixtures.model import call


@pytest.fixture
def proposal(yard):
    """One launch that a run with no model has proposed."""
    yard.set(mode="approve", max_launches_per_run=1)
    yard.world.add_jobs(300, waited_minutes=30)
    service.run_agent()
    return Action.objects.get(status=Action.Status.PROPOSED)


@pytest.fixture
def draft(yard, model):
    """A cap that the model has drafted."""
    feedback.send("Stay under $3 an hour.", "ann")
    model.script = [call("set_rule", kind="cap", usd_per_hour=3, reason="Stay under $3 an hour."), "Drafted."]
    service.run_agent()
    return Rule.objects.get()


@pytest.fixture
def quiet_runs(db, clock):
    def add(count):
        for _ in range(count):
            clock.advance(minutes=5)
            Run.objects.create(started_at=clock.now(), ending=Run.Ending.QUIET, plan_reason="The fleet suffices.")
        clock.advance(minutes=5)

    return add
