"""A machine is blamed only for what other machines don't share."""

from datetime import timedelta

import pytest

from fleet.core.guard import breaker
from fleet.core.values.market import RentalStatus
from fleet.core.values.worker import Fault
from tests.fleet.core.scene import Scene, offer, warming

FAILING, HEALTHY = (0, 60), (60, 0)


def blamed(scene):
    marked = {machine_id for machine_id, record in scene.snapshot.machines.items() if record.failures}
    assert marked == scene.snapshot.bans.keys()
    return marked


def live(scene, minutes):
    for _ in range(minutes):
        scene.watch(1)
        scene.obey()


@pytest.mark.parametrize("veterans", [1, 2, 3])
@pytest.mark.parametrize("joins_before_the_cure", [0, 20])
def test_jobs_that_fail_everywhere_for_50_minutes_ban_neither_the_old_workers_nor_one_that_joins(
    veterans, joins_before_the_cure
):
    scene = Scene()
    labels = scene.working(*[1.0] * veterans)
    newcomer = warming(scene)
    scene.rates = dict.fromkeys(labels, FAILING)
    live(scene, 50 - joins_before_the_cure)
    scene.bring_up(newcomer, *FAILING)
    live(scene, joins_before_the_cure)
    for label in list(scene.rates)[::-1]:
        scene.rates[label] = HEALTHY
        live(scene, 2)
    live(scene, 60)
    assert blamed(scene) == set()
    if veterans > 1:
        assert len(scene.snapshot.workers) == veterans + 1


def test_the_first_to_meet_bad_jobs_is_not_banned_when_the_others_meet_them_too():
    scene = Scene()
    first, *others = scene.working(1.0, 1.0, 1.0)
    scene.rates = {first: (0, 600), **dict.fromkeys(others, (0, 0))}
    live(scene, 3)
    scene.rates.update(dict.fromkeys(others, FAILING))
    live(scene, 10)
    scene.rates.update(dict.fromkeys(others, HEALTHY))
    live(scene, 40)
    assert blamed(scene) == set()


@pytest.mark.parametrize(("broken", "healthy"), [(1, 1), (2, 3)])
def test_machines_that_fail_jobs_while_others_finish_them_are_banned(broken, healthy):
    scene = Scene()
    labels = scene.working(*[1.0] * (broken + healthy))
    scene.rates.update(dict.fromkeys(labels[:broken], (0, 300)))
    live(scene, 10)
    assert blamed(scene) == set(range(1, broken + 1))


def test_a_lone_worker_that_fails_its_jobs_is_replaced_elsewhere_and_not_banned():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.rates[label] = FAILING
    live(scene, 10)
    assert (scene[label].fault, blamed(scene)) == (Fault.FAILING_JOBS, set())
    assert breaker.probe_exclusion(scene.snapshot, offer(1)) and not breaker.probe_exclusion(scene.snapshot, offer(2))
    scene.destroy(label)
    scene.watch(13 * 60, every=15)
    assert not breaker.probe_exclusion(scene.snapshot, offer(1))


def test_a_lone_workers_successor_stays_if_its_jobs_fail_alike():
    scene = Scene()
    for _ in range(2):
        [label] = scene.working(1.0)
        scene.rates[label] = (26, 70)
        live(scene, 90)
    assert (len(scene.gone), scene[label].fault, blamed(scene)) == (1, None, set())


def test_a_worker_that_met_some_of_the_same_bad_jobs_is_no_witness():
    scene = Scene()
    first, second = scene.working(1.0, 1.0)
    scene.rates = {first: (0, 600), second: (0, 0)}
    live(scene, 2)
    scene.rates[second] = FAILING
    live(scene, 3)
    scene.rates[second] = HEALTHY
    live(scene, 30)
    assert blamed(scene) == set()


@pytest.mark.parametrize("version", ["old", "new"])
@pytest.mark.parametrize("message", ["manifest for speech:1.5 not found: manifest unknown", "pull access denied for x"])
def test_an_image_that_cannot_be_pulled_bans_nobody_even_after_it_is_pushed(version, message):
    scene = Scene(worker_version="old")
    scene.working(1.0)
    scene.set_policy(worker_version=version)
    scene.show(scene.rent(), status_message=message)
    live(scene, 15)
    scene.working(1.0)
    assert (len(scene.gone), blamed(scene)) == (1, set())


@pytest.mark.parametrize("trouble", ["exits", "never joins", "fails its jobs"])
def test_a_new_version_that_fails_where_only_old_ones_work_bans_nobody(trouble):
    scene = Scene(worker_version="old")
    scene.working(1.0, 1.0)
    scene.set_policy(worker_version="new")
    canary = warming(scene)
    if trouble == "exits":
        scene.show(canary, status=RentalStatus.EXITED)
    if trouble == "fails its jobs":
        scene.bring_up(canary, *FAILING)
    live(scene, 130)
    assert (canary in scene.gone, blamed(scene)) == (True, set())


def test_a_failure_of_an_untried_version_is_charged_once_its_neighbour_works():
    scene = Scene()
    dud, good = scene.rent(), scene.rent()
    scene.show(dud, status_message="OCI runtime create failed")
    live(scene, 15)
    assert blamed(scene) == set()
    scene.bring_up(good)
    scene.watch(1)
    assert blamed(scene) == {1}
    assert scene.snapshot.bans[1].until == scene.now + timedelta(days=7)
    assert scene.snapshot.machines[1].launches == 1


def test_a_newcomer_that_cannot_reach_the_queue_is_not_banned_while_the_others_cannot_either():
    scene = Scene()
    scene.working(1.0, 1.0)
    newcomer = warming(scene)
    scene.queue, scene.rates = {}, {}
    live(scene, 100)
    assert (newcomer in scene.gone, blamed(scene)) == (True, set())
