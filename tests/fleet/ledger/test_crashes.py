"""Real processes, killed with SIGKILL at each point where a launch or a release changes something."""

import os
import signal
from itertools import count

import pytest
from django.db import connection

from fleet import store
from fleet.account import offers
from fleet.controls import operations, policy
from fleet.core.values.steps import StepKind
from fleet.ledger import planning
from fleet.models import Action, Instance
from fleet.sandbox import store as sandbox
from fleet.sandbox.adapter import SandboxAdapter
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.instance import State
from fleet.sandbox.world import World
from fleet.watch import watch
from tests.fixtures.fleet import ANN, PLANNER
from tests.forking import fork, outcome_of

pytestmark = pytest.mark.django_db(transaction=True)


@pytest.fixture(autouse=True)
def world_on_file(clock):
    sandbox.save(World(1, clock.now(), conditions=Conditions(bad_share=0, surprises=False, machines=40)))
    policy.change({"min_instances": 1}, "ann")
    watch()


def arm(point):
    """Kills this process at the given point: a commit, a write outside a transaction, either side of a request."""
    passed = count()

    def pass_point():
        if next(passed) == point:
            os.kill(os.getpid(), signal.SIGKILL)

    def writing(execute, sql, *arguments):
        if not connection.in_atomic_block and sql.startswith(("UPDATE", "INSERT")):
            pass_point()
        return execute(sql, *arguments)

    def committing(commit=connection.commit):
        pass_point()
        commit()

    def sending(adapter, request, send=SandboxAdapter.send, **options):
        if changes_something := request.method != "GET":
            pass_point()
        reply = send(adapter, request, **options)
        if changes_something:
            pass_point()
        return reply

    connection.execute_wrappers.append(writing)
    connection.commit, SandboxAdapter.send = committing, sending


def is_killed_during(work, point):
    def doomed():
        arm(point)
        work()

    return outcome_of(fork(doomed)) == -signal.SIGKILL


def run_planner():
    planning.plan_and_apply(PLANNER)


def carry_on(clock, *gaps, planner=False):
    for minutes in gaps:
        clock.advance(minutes=minutes)
        watch()
        if planner:
            run_planner()


def rented():
    with sandbox.opened() as world:
        return sorted(world.instances)


def tracked():
    return sorted(worker.instance_id for worker in store.load().workers)


def test_a_launch_killed_at_any_point_ends_with_one_tracked_instance(clock):
    endings = set()
    for point in count():
        offers.refresh()
        killed = is_killed_during(run_planner, point)
        first = Action.objects.filter(kind="launch", created_at=clock.now()).first()

        carry_on(clock, 4, 8, 8, planner=True)

        assert len(rented()) == 1, f"killed at point {point}"
        assert tracked() == rented(), f"killed at point {point}"
        assert not Action.objects.filter(status__in=Action.OPEN)
        endings.add(" ".join(Action.objects.get(id=first.id).outcome.split()[:3]) if first else "Unrecorded")
        operations.act_on(Instance.objects.live().get(), StepKind.DESTROY, ANN)
        clock.advance(minutes=1)
        if not killed:
            break

    assert endings == {"Unrecorded", "It was never", "Nothing was rented:", "Rented as instance"}


def test_a_release_killed_at_any_point_is_finished_or_never_began(clock):
    endings = set()

    def release():
        operations.act_on(Instance.objects.live().get(), StepKind.RELEASE, ANN)
        carry_on(clock, 1, 1)

    for point in count():
        if not rented():
            offers.forget()  # or the cached offer may have gone to another renter
            run_planner()
            with sandbox.opened() as world:
                world.force(*world.instances, State.WORKING)
            carry_on(clock, 1)
        instance = Instance.objects.live().get()
        killed = is_killed_during(release, point)

        carry_on(clock, 6, 1, 1)

        began = instance.actions.filter(kind="release").exists()
        assert tracked() == rented() == ([] if began else [instance.instance_id]), f"killed at point {point}"
        assert not Action.objects.filter(status__in=Action.OPEN)
        endings.add(began)
        if not killed:
            break

    assert endings == {False, True}
