import pytest

from fleet.core.values.policy import Mode
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Purpose
from fleet.core.watch.findings import trial_result
from tests.fleet.core.scene import Scene, warming


@pytest.mark.parametrize(("mode", "released"), [(Mode.OBSERVE, True), (Mode.PAUSED, True), (Mode.AUTO, False)])
def test_a_trial_is_followed_to_its_first_job(mode, released):
    scene = Scene(mode=mode)
    label = warming(scene, purpose=Purpose.TRIAL)
    scene.bring_up(label, rate=6)
    scene.watch()
    assert (trial_result(scene.snapshot, scene[label], scene.now), scene.steps()) == ("", {})
    scene.watch()
    assert trial_result(scene.snapshot, scene[label], scene.now).startswith("The trial passed")
    assert (label in scene.steps()) is released


def test_a_trial_that_joined_the_fleet_outlasts_a_later_pause():
    scene = Scene()
    scene.working(1.0, purpose=Purpose.TRIAL)
    scene.set_policy(mode=Mode.PAUSED)
    scene.watch()
    assert scene.steps() == {}


def test_a_failed_trial_is_explained_and_destroyed_even_in_observe_mode():
    scene = Scene(mode=Mode.OBSERVE)
    label = warming(scene, purpose=Purpose.TRIAL)
    scene.watch(100)
    assert scene.steps() == {label: StepKind.DESTROY}
    assert "never started" in trial_result(scene.snapshot, scene[label], scene.now)


def test_a_trial_ends_when_there_is_no_work_for_it():
    scene = Scene(mode=Mode.OBSERVE)
    scene.pending = 0
    [label] = scene.working(1.0, rate=0, purpose=Purpose.TRIAL)
    scene.idle(label)
    scene.watch(40)
    assert "there was no work for it" in trial_result(scene.snapshot, scene[label], scene.now)
    assert scene.steps() == {label: StepKind.RELEASE}


def test_a_trial_does_not_outlast_the_blind_limit_in_observe_mode():
    scene = Scene(mode=Mode.OBSERVE)
    label = warming(scene, purpose=Purpose.TRIAL)
    scene.queue_up = False
    scene.watch(190)
    assert scene.steps() == {label: StepKind.RELEASE}
