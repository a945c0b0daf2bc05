"""max_idle_minutes: the operator's own word on how long a worker may idle."""

import pytest

from fleet.models import Instance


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
