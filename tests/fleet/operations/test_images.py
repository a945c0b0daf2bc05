"""A switch of image goes back by itself if the new one is worse."""

import pytest

from fleet.core.values.alert_kinds import AlertKind
from fleet.models import Change, FleetState, Instance, Policy
from fleet.operations import perform
from fleet.operations.images import SwitchImage
from fleet.sandbox.machines import Nature
from tests.fixtures.fleet import ANN


@pytest.fixture
def switched(yard):
    yard.set(image="worker:1", min_instances=1)
    old = yard.worker()
    Instance.objects.filter(id=old.id).update(jobs=600, busy_jobs=600, busy_hours=10 / old.num_gpus)
    perform(SwitchImage(image="worker:2"), ANN)
    return old


def test_a_canary_that_never_works_brings_the_old_image_back(yard, switched):
    yard.world.next_natures.append(Nature.DUD)
    assert [action.purpose for action in yard.run_planner()] == ["canary"]
    yard.wait(120, every=10)
    assert Policy.current().image == "worker:1" and "worker:2 did worse" in yard.alerts()[AlertKind.WENT_BACK].text
    assert Change.objects.filter(operation="switch_image", via="automatic", author="ann").count() == 1
    assert list(yard.world.instances) == [switched.instance_id] and not FleetState.current().image_trial


@pytest.mark.parametrize(
    ("record", "image"),
    [
        ({"busy_jobs": 40}, "worker:1"),
        ({"busy_jobs": 58}, "worker:2"),
        ({"busy_jobs": 10}, "worker:2"),  # too few to tell
        ({"busy_jobs": 60, "jobs": 60, "failed_jobs": 15}, "worker:1"),
    ],
)
def test_it_is_judged_by_its_speed_and_its_failures(yard, switched, record, image):
    new = yard.worker()
    Instance.objects.filter(id=new.id).update(gpu_name=switched.gpu_name, busy_hours=1 / new.num_gpus, **record)
    yard.wait(1)
    assert Policy.current().image == image


def test_a_persons_later_change_ends_the_trial(yard, switched):
    yard.set(image="worker:3")
    yard.wait(1)
    assert Policy.current().image == "worker:3" and not FleetState.current().image_trial
