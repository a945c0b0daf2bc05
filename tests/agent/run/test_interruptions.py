"""Runs that overlap, freeze, die or run out of time."""

import pytest
from django_q.exceptions import TimeoutException

from agent.models import Run
from agent.run.service import run_agent
from agent.triggers import queueing
from conversation.models import Kind
from fleet.core.values.alert_kinds import AlertKind
from fleet.models import Action
from fleet.store import leases
from tests.agent.records import texts
from tests.agent.scripts import APPLY, accepting
from tests.fixtures.model import call, say

Ending = Run.Ending


def test_a_run_under_way_stops_another_but_not_the_watch(busy):
    lists = busy.world.calls["list"]
    with leases.held(queueing.RUN_LEASE, queueing.RUN_LEASE_DURATION):
        assert run_agent() is None
    assert busy.world.calls["list"] > lists and not busy.world.instances


def test_a_run_that_froze_past_its_lease_cannot_act(busy, model, meanwhile):
    def freeze_while_another_runs():
        busy.clock.advance(minutes=6)
        model.script = accepting
        run_agent()

    meanwhile(freeze_while_another_runs)
    model.script = [APPLY]
    frozen = run_agent()
    second = Run.objects.first()
    assert (frozen.ending, second.ending) == (Ending.ABANDONED, Ending.APPLIED)
    assert set(Action.objects.values_list("run_id", flat=True)) == {second.id}
    assert AlertKind.MODEL_UNREACHABLE not in busy.alerts()


def test_an_abandoned_run_is_closed_and_the_thread_told(yard, clock):
    dead = Run.objects.create(started_at=clock.now())
    run_agent()
    dead.refresh_from_db()
    assert dead.ending == Ending.ABANDONED and dead.ended_at
    assert f"{dead} was cut off" in texts(Kind.NOTE)[0]


def test_a_task_that_times_out_leaves_a_failed_run_and_a_free_lease(busy, model, meanwhile):
    def time_out():
        raise TimeoutException("Task exceeded maximum timeout value")

    meanwhile(time_out)
    with pytest.raises(TimeoutException):
        run_agent()
    assert Run.objects.get().ending == Ending.FAILED and not leases.is_held(queueing.RUN_LEASE)


def test_a_slow_model_is_stopped_in_time_for_the_planner_to_act(busy, model, meanwhile, settings):
    meanwhile(lambda: busy.clock.advance(seconds=200))
    model.script = [call("get_demand")]
    run = run_agent()
    assert run.ending == Ending.FALLBACK and busy.world.instances
    assert (run.ended_at - run.started_at).total_seconds() < settings.Q_CLUSTER["timeout"]


def test_no_step_starts_when_the_tasks_time_is_nearly_up(busy, model, meanwhile):
    meanwhile(lambda: busy.clock.advance(seconds=240))
    model.script = [say("")]
    assert run_agent().ending == Ending.FALLBACK and not busy.world.instances
    assert "no time was left" in texts(Kind.NOTE)[-1]
