"""max_idle_minutes: the operator's own word on how long a worker may idle."""

import pytest

from fleet.core import planner
from fleet.models import Instance
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import Scene


@pytest.mark.parametrize(
    ("policy", "left"), [({}, 1), ({"max_idle_minutes": 5}, 0), ({"max_idle_minutes": 5, "min_instances": 1}, 1)]
)
def test_a_worker_that_idles_between_jobs_goes_unless_a_floor_keeps_it(yard, policy, left):
    yard.set(max_wait_minutes=20, **policy)
    yard.worker()
    for _ in range(16):
        yard.world.add_jobs(8)
        yard.wait(20, every=10)
    yard.run_planner()
    assert Instance.objects.filter(phase="working").count() == left
    if policy:
        yard.wait(5)
        assert not yard.run_planner()


def test_jobs_that_come_later_still_get_a_worker(yard):
    yard.set(max_idle_minutes=10)
    yard.world.add_jobs(200)
    yard.wait(1)
    assert {action.kind for action in yard.run_planner()} == {"launch"}


def test_a_model_cannot_hold_the_release_back():
    desk = Desk(max_idle_minutes=5)
    desk.put(desk.working(), running=0, idle_since=desk.now)
    desk.read(6, pending=0)
    assert "max_idle_minutes" in desk.overdue()


@pytest.mark.parametrize(("jobs_a_minute", "has_idled"), [(0, True), (1, False)])
def test_jobs_that_come_and_go_between_readings_are_no_idling(jobs_a_minute, has_idled):
    scene = Scene(max_idle_minutes=5)
    scene.working(1.0)
    scene.lists_workers = False
    scene.pending = 0
    for minute in range(20):
        scene.says = {"completed": minute * jobs_a_minute}
        scene.watch(1, every=1)
    reasons = [step.reason for step in planner.plan(scene.snapshot, scene.now).steps]
    assert any("max_idle_minutes" in reason for reason in reasons) is has_idled
