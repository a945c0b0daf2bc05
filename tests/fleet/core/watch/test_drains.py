import pytest

from fleet.core.guard import transitions
from fleet.core.values.policy import Mode
from fleet.core.values.steps import ActorKind, StepKind
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import Scene, released_as_surplus, step_on, warming


def test_a_drain_ends_when_the_work_in_hand_is_done():
    scene = Scene(mode=Mode.OBSERVE)
    [label] = scene.working(1.0)
    scene.apply(transitions.released, label)
    scene.report(label, cordoned=True)
    scene.watch(20)
    assert scene.steps() == {}
    scene.idle(label)
    scene.watch(1)
    assert scene.steps() == {label: StepKind.DESTROY}


def test_an_idle_worker_is_not_destroyed_before_it_can_have_noticed_the_cordon():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.idle(label)
    scene.report(label, cordoned=True)
    scene.apply(transitions.released, label)
    scene.watch(0.5)
    assert scene.steps() == {}
    scene.watch(0.5)
    assert scene.steps() == {label: StepKind.DESTROY}


def test_a_moment_between_two_jobs_does_not_end_a_drain_that_the_queue_ignores():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.apply(transitions.released, label)
    scene.report(label, running=0)
    scene.watch(20)
    assert scene.steps() == {}


@pytest.mark.parametrize("unknown", ["lists_workers", "queue_up"])
def test_a_worker_of_unknown_load_gets_the_whole_drain(unknown):
    scene = Scene()
    [label] = scene.working(1.0)
    scene.idle(label)
    scene.watch()
    scene.apply(transitions.released, label)
    setattr(scene, unknown, False)
    scene.watch(25)
    assert (scene.steps(), scene[label].idle_since) == ({}, None)
    scene.watch()
    assert scene.steps() == {label: StepKind.DESTROY}


def test_a_worker_that_comes_up_after_its_release_is_cordoned_again():
    scene = Scene()
    label = warming(scene)
    scene.apply(transitions.released, label)
    scene.bring_up(label)
    scene.watch(1)
    assert scene.steps() == {label: StepKind.RELEASE}
    assert scene.judge(step_on(StepKind.RELEASE, label), ActorKind.WATCH).disposition == "send"
    scene.watch(1)
    assert scene.steps() == {}


def test_a_cordon_that_the_queue_forgets_is_asked_for_again():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.apply(transitions.released, label)
    for queue_up, cordoned in ((True, True), (False, False), (True, False)):
        assert scene.steps() == {}
        scene.queue_up = queue_up
        scene.report(label, cordoned=cordoned)
        scene.watch(1)
    assert scene.steps() == {label: StepKind.RELEASE}


def test_a_destroy_that_failed_is_asked_for_on_every_watch():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.apply(transitions.condemned, label)
    for _ in range(3):
        scene.watch(1)
        assert scene.steps() == {label: StepKind.DESTROY}


def test_after_the_blind_limit_the_fleet_drains_to_its_minimum_worst_first():
    scene = Scene(min_instances=1)
    dear, _, dearer = scene.working(1.0, 0.5, 1.5)
    scene.queue_up = False
    scene.watch(180)
    assert scene.steps() == {}
    scene.watch()
    assert scene.steps() == {dearer: StepKind.RELEASE, dear: StepKind.RELEASE}
    scene.obey()
    assert scene.steps() == {}


def test_one_failed_read_after_a_long_gap_is_not_blindness():
    scene = Scene()
    scene.working(1.0)
    scene.queue_up = False
    scene.jump(hours=8)
    assert scene.steps() == {}


@pytest.mark.parametrize(("drops_silent", "steps"), [(False, [StepKind.DESTROY]), (True, [])])
def test_a_worker_that_exits_after_its_last_job_is_destroyed_unless_it_may_only_be_silent(drops_silent, steps):
    scene = Scene(max_drain_minutes=240)
    scene.says = {"drops_silent": drops_silent}
    label, _ = scene.working(1.0, 1.0)
    scene.apply(transitions.released, label)
    scene.watch(1)
    del scene.queue[label], scene.rates[label]
    scene.watch(1)
    assert list(scene.steps().values()) == steps
    assert not scene[label].resumable


def test_a_list_that_loses_everybody_ends_no_drain():
    scene = Scene()
    label, _ = scene.working(1.0, 1.0)
    scene.apply(transitions.released, label)
    scene.queue, scene.rates = {}, {}
    scene.watch(3, every=1)
    assert scene.steps() == {}


@pytest.mark.parametrize("resumable", [True, False])
def test_a_draining_worker_is_taken_back_only_where_the_queue_can(resumable):
    desk = Desk()
    label = desk.working()
    desk.put(released_as_surplus(desk.snapshot.worker(label), desk.now))
    desk.read(pending=300, oldest_pending_seconds=1800, resumable=resumable)
    assert (StepKind.RESUME in desk.kinds()) == resumable
