from datetime import timedelta

from fleet.core.guard import breaker, transitions
from fleet.core.guard.rollout import next_move
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.market import RentalStatus
from fleet.core.values.records import Ban, Rollout
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Purpose
from tests.fleet.core.scene import Scene, offer


def fail(scene, *labels):
    for label in labels:
        scene.show(label, status_message="OCI runtime create failed")
    scene.watch(15)
    scene.obey()
    assert set(labels) <= scene.gone.keys()


def allowed(scene):
    return breaker.launches_allowed(scene.snapshot, scene.now)


def halted_scene():
    scene = Scene()
    scene.working(1.0)
    fail(scene, scene.rent(), scene.rent(), scene.rent())
    return scene


def test_a_failure_bans_its_machine_for_longer_each_time():
    scene, lengths = Scene(), []
    scene.working(1.0)
    for _ in range(2):
        fail(scene, scene.rent(machine_id=7))
        lengths.append(scene.snapshot.bans[7].until - scene.now)
    assert lengths == [timedelta(days=7), timedelta(days=14)]
    assert scene.snapshot.machines[7].failures == 2


def test_three_failures_in_a_row_halt_launching_and_lift_their_bans_while_older_workers_are_healthy():
    scene = Scene()
    scene.working(1.0)
    first, second, third = scene.rent(), scene.rent(), scene.rent()
    fail(scene, third, first)
    assert scene.snapshot.bans.keys() == {2, 4}
    fail(scene, second)
    assert (allowed(scene), scene.snapshot.bans) == (0, {})
    assert not any(record.failures for record in [*scene.snapshot.machines.values(), *scene.snapshot.classes.values()])
    assert AlertKind.LAUNCHES_FAILING in scene.alerts()


def test_a_persons_ban_is_neither_replaced_nor_lifted():
    scene = Scene()
    scene.change(bans={1: Ban(reason="rude")})
    fail(scene, scene.rent(), scene.rent(), scene.rent())
    assert scene.snapshot.bans == {1: Ban(reason="rude")}


def test_a_row_is_counted_in_launch_order_not_in_the_order_of_failing():
    scene = Scene()
    labels = [scene.rent() for _ in range(4)]
    scene.bring_up(labels.pop(1))
    fail(scene, *labels)
    assert (scene.snapshot.health.halted_at, scene.snapshot.bans.keys()) == (None, {1, 3, 4})


def test_three_failures_on_one_owners_machines_are_that_owners():
    scene = Scene()
    scene.working(1.0)
    fail(scene, *[scene.rent(host_id=5) for _ in range(3)])
    assert (scene.snapshot.health.halted_at, allowed(scene), len(scene.snapshot.bans)) == (None, 1, 3)


def test_a_failure_of_an_untried_version_is_not_replaced_until_the_rest_of_its_round_is_known():
    scene = Scene()
    first, second, _ = scene.rent(), scene.rent(), scene.rent()
    fail(scene, first)
    assert allowed(scene) == 0
    scene.bring_up(second)
    scene.watch()
    assert allowed(scene) is None


def test_after_a_lone_failure_only_enough_launches_follow_to_show_whose_fault_it_was():
    scene, left = Scene(), []
    fail(scene, scene.rent())
    for _ in range(3):
        left.append(allowed(scene))
        scene.rent()
    assert left == [2, 1, 0]


def test_one_failure_of_a_proven_version_holds_nothing_up():
    scene = Scene()
    scene.working(1.0)
    first, *_ = scene.rent(), scene.rent(), scene.rent()
    fail(scene, first)
    assert allowed(scene) is None


def test_duds_hold_nothing_up_once_a_later_container_has_started():
    scene = Scene()
    scene.working(1.0)
    earlier, first, _, second, later = (scene.rent() for _ in range(5))
    scene.show(earlier, status=RentalStatus.RUNNING)
    fail(scene, first, second)
    assert allowed(scene) == 0
    scene.show(later, status=RentalStatus.RUNNING)
    scene.watch()
    assert allowed(scene) is None


def test_a_running_container_excuses_no_failure_of_a_version_that_has_never_worked():
    scene = Scene()
    first, later = scene.rent(), scene.rent()
    scene.show(later, status=RentalStatus.RUNNING)
    scene.rent()
    fail(scene, first)
    assert allowed(scene) == 0


def test_containers_that_start_and_then_exit_still_hold_launches_up():
    scene = Scene()
    first, later = scene.rent(), scene.rent()
    for label in (first, later):
        scene.show(label, status=RentalStatus.RUNNING)
    scene.watch()
    scene.show(first, status=RentalStatus.EXITED)
    scene.rent()
    scene.watch(15)
    assert allowed(scene) == 0


def test_probes_come_one_at_a_time_at_growing_intervals_and_ban_nobody():
    scene, waits = halted_scene(), []
    for _ in range(6):
        began = scene.now
        while not allowed(scene):
            scene.watch(15, every=15)
        waits.append((scene.now - began) / timedelta(hours=1))
        probe = scene.rent(purpose=Purpose.PROBE)
        assert allowed(scene) == 0
        fail(scene, probe)
    assert (waits, scene.snapshot.bans) == ([0.5, 1, 2, 4, 8, 8], {})


def test_a_probe_needs_an_untried_host():
    snapshot = halted_scene().snapshot
    assert breaker.probe_exclusion(snapshot, offer(50, host_id=3))
    assert not breaker.probe_exclusion(snapshot, offer(50))


def test_a_changed_worker_version_allows_one_probe_at_once():
    scene = halted_scene()
    scene.set_policy(worker_version="mended")
    assert allowed(scene) == 1
    fail(scene, scene.rent(purpose=Purpose.PROBE))
    assert allowed(scene) == 0


def test_a_probe_that_works_ends_the_halt():
    scene = halted_scene()
    scene.watch(30)
    scene.working(1.0, purpose=Purpose.PROBE)
    assert allowed(scene) is None
    assert AlertKind.LAUNCHES_FAILING not in scene.alerts()


def test_an_image_that_comes_up_but_fails_every_job_halts_launching_too():
    scene = Scene()
    for label in [scene.rent() for _ in range(3)]:
        scene.bring_up(label, rate=0, failures=60)
    scene.watch(15)
    assert (allowed(scene), scene.snapshot.bans, len(scene.steps())) == (0, {}, 3)


def test_workers_that_all_go_offline_together_earn_no_bans():
    scene = Scene()
    for label in scene.working(1.0, 1.0, 1.0):
        scene.idle(label)
        scene.show(label, status=RentalStatus.OFFLINE)
    scene.watch(40)
    assert (len(scene.steps()), scene.snapshot.bans) == (3, {})


def rolling_scene(**policy):
    scene = Scene(worker_version="old", **policy)
    scene.working(1.0, 1.2, 0.8)
    scene.set_policy(worker_version="new")
    scene.change(rollout=Rollout(version="new", started_at=scene.now))
    return scene


def follow(scene):
    moves = []
    while move := next_move(scene.snapshot, scene.now):
        moves.append(move.label or move.purpose)
        if move.kind is StepKind.LAUNCH:
            label = scene.rent(purpose=move.purpose)
            scene.watch()
            assert next_move(scene.snapshot, scene.now) is None
            scene.bring_up(label)
        else:
            scene.destroy(move.label)
        scene.watch()
    return moves


def test_a_rollout_starts_with_a_canary_and_replaces_the_worst_first():
    scene = rolling_scene()
    assert follow(scene) == ["canary", "fw-2", "replacement", "fw-1", "replacement", "fw-3"]
    assert scene.snapshot.rollout is None


def test_at_a_limit_a_rollout_makes_room_one_worker_at_a_time():
    scene = rolling_scene(max_instances=3)
    assert follow(scene) == ["fw-2", "canary", "fw-1", "replacement", "fw-3"]


def test_a_rollout_that_cannot_launch_releases_no_second_worker():
    scene = rolling_scene(max_instances=3)
    scene.watch()
    scene.apply(transitions.released, next_move(scene.snapshot, scene.now).label)
    scene.set_policy(max_instances=2)
    scene.watch(35)
    scene.obey()
    assert next_move(scene.snapshot, scene.now).kind is StepKind.LAUNCH


def test_a_failed_canary_halts_the_rollout_and_the_old_workers_stay():
    scene = rolling_scene()
    fail(scene, scene.rent(purpose=Purpose.CANARY))
    assert (next_move(scene.snapshot, scene.now), len(scene.snapshot.workers)) == (None, 3)
    assert "never started" in scene.alerts()[AlertKind.ROLLOUT_HALTED].text


def test_another_change_of_version_ends_a_rollout():
    scene = rolling_scene()
    scene.set_policy(worker_version="newer")
    assert next_move(scene.snapshot, scene.now) is None
    scene.watch()
    assert scene.snapshot.rollout is None
