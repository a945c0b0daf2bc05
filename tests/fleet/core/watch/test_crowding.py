"""Several workers on a GPU: the number that a launch gets, what is learned from it, and backing off."""

from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.core import estimates, slots
from fleet.core.forecast.capacity import capacity
from fleet.core.guard import eligibility, transitions
from fleet.core.money import limits
from fleet.core.values.alert_kinds import AlertKind, Severity
from fleet.core.values.curio import Cluster
from fleet.core.values.market import RentalStatus
from fleet.core.values.spend import Flow, JobTraffic
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Fault
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import Scene, launch_of, offer

SMALL_JOBS = {"min_ram_gb": 16, "min_vram_gb": 8, "min_cpu_cores": 4, "max_usd_per_day": 5000}
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


@pytest.fixture
def scene():
    """It searches, and its image has worked."""
    scene = Scene(**SMALL_JOBS, vram_per_worker_gb=5)
    scene.working(1.0)
    scene.watch(15)
    return scene


def number(scene, machine=900, **host):
    return slots.for_launch(scene.snapshot, offer(machine, **host).host)


def rent(scene, workers, **host):
    label = scene.rent(**host)
    scene.put(replace(scene[label], workers_per_gpu=workers))
    return label


def start(scene, workers, rate, failures=0.0, **host):
    label = rent(scene, workers, **host)
    scene.bring_up(label, rate, failures)
    scene.report(label, running=scene[label].slots)
    return label


def is_blameless(scene):
    snapshot = scene.snapshot
    failures = sum(record.failures for record in snapshot.machines.values())
    attempts = any(attempt.failed for attempt in snapshot.health.attempts)
    return not (snapshot.bans or snapshot.notes.suspects or failures or attempts or snapshot.health.halted_at)


@pytest.mark.parametrize(
    ("host", "most"),
    [
        ({"gpu_ram_gb": 16}, 3),
        ({"gpu_ram_gb": 10}, 2),
        ({"gpu_ram_gb": 9.9}, 1),
        ({"cpu_ram_gb": 40}, 2),
        ({"cpu_ram_gb": 64, "num_gpus": 4}, 1),
        ({"cpu_cores": 4}, 2),
        ({"cpu_cores": 8, "num_gpus": 8}, 1),
    ],
)
def test_no_more_are_tried_than_the_vram_the_ram_and_the_cores_allow(scene, host, most):
    assert number(scene, **host) == most


def test_a_card_that_cannot_hold_one_job_is_not_rented():
    scene = Scene(**SMALL_JOBS, vram_per_worker_gb=20)
    assert "under 20" in str(eligibility.exclusion(scene.snapshot, offer(gpu_ram_gb=16), scene.now))


@pytest.mark.parametrize("workers", [1, 3])
def test_without_the_field_the_number_is_policys_whatever_was_measured(scene, workers):
    start(scene, 4, 240)
    scene.watch(60)
    scene.set_policy(vram_per_worker_gb=None, workers_per_gpu=workers)
    assert number(scene, gpu_ram_gb=80) == workers


def test_curio_is_left_alone(scene):
    scene.set_policy(workers_per_gpu=3)
    scene.change(demand=replace(scene.snapshot.demand, cluster=Cluster()))
    assert number(scene) == 1


def test_a_new_image_is_tested_with_policys_number_and_then_one_trial_a_model_runs_at_a_time(scene):
    assert number(Scene(**SMALL_JOBS, vram_per_worker_gb=5)) == 1
    for machine, gpu in enumerate(["A", "A", "B", "C", "D"], start=50):
        step = launch_of(offer(machine, gpu_name=gpu))
        scene.snapshot = transitions.with_step(scene.snapshot, step, scene.now, label=f"fw-{machine}")
    assert [worker.workers_per_gpu > 1 for worker in scene.snapshot.workers[1:]] == [True, False, True, True, False]


def test_a_number_that_has_worked_needs_no_trial_until_the_worker_changes(scene):
    start(scene, 3, 140)
    scene.watch(30)
    rent(scene, 4)
    assert number(scene, gpu_ram_gb=16) == 3
    scene.set_policy(worker_version="next")
    assert number(scene, gpu_ram_gb=16) == 1


def test_offers_are_rated_by_the_workers_that_they_hold_and_an_instance_by_its_own(scene):
    (alone,) = scene.working(1.0)
    shared = [start(scene, 3, 150) for _ in range(2)]
    scene.watch(120)
    large, small = (estimates.host_rate(scene.snapshot, offer(gpu_ram_gb=gb).host) for gb in (16, 9))
    assert (large, small) == (pytest.approx(150, rel=0.12), pytest.approx(60, rel=0.12))
    scene.set_policy(vram_per_worker_gb=None, workers_per_gpu=8)
    rates = [estimates.worker_rate(scene.snapshot, scene[label]) for label in (alone, *shared)]
    assert rates == pytest.approx([60, 150, 150], rel=0.05)


def test_each_gpu_model_gets_its_own_number(scene):
    for _ in range(5):
        for workers, roomy, cramped in ((1, 60, 60), (3, 170, 52)):
            start(scene, workers, roomy, gpu_name="H100")
            start(scene, workers, cramped, gpu_name="T4")
    scene.watch(120)
    assert number(scene, gpu_name="T4") == 1 and number(scene, gpu_name="H100") >= 3


def test_one_worker_among_faster_shared_ones_is_not_slow_but_one_among_its_like_is(scene):
    *_, slow = (start(scene, 4, rate) for rate in (220, 220, 220, 70))
    scene.watch(120)
    assert {worker.label: worker.fault for worker in scene.snapshot.workers if worker.fault} == {slow: Fault.TOO_SLOW}


def test_free_slots_are_places_for_jobs_unless_the_worker_never_fills_them():
    scene = Scene(**SMALL_JOBS)
    label = start(scene, 3, 240, num_gpus=2)
    rent(scene, 4)
    scene.watch(10)
    scene.report(label, running=2)
    scene.watch(5)
    assert capacity(scene.snapshot, scene.now).free_slots == 4 + 4
    assert not scene[label].tally.output.busy and scene[label].idle_since is None
    deaf = start(scene, 3, 60)
    scene.report(deaf, running=1)
    scene.watch(15)
    assert estimates.worker_slots(scene.snapshot, scene[deaf]) == 1


def test_many_fast_slots_are_believed():
    scene = Scene(**SMALL_JOBS)
    scene.working(1.0, 1.0)
    label = start(scene, 12, 660)
    scene.watch(60, every=1)
    assert scene[label].jobs == 660 and AlertKind.ODD_READING not in scene.alerts()


@pytest.mark.parametrize("error", [NO_MEMORY, "OSError: Address already in use"])
@pytest.mark.parametrize(("rate", "failures"), [(0, 240), (120, 120), (120, 30)])
def test_a_number_at_which_jobs_fail_is_given_up_soon_and_nobody_is_blamed(scene, rate, failures, error):
    scene.says = {"commonest_error": error}
    label = start(scene, 4, rate, failures)
    while not scene[label].fault and scene[label].failed_jobs < 50:
        scene.watch(1, every=1)
    assert scene[label].fault is Fault.CROWDED and scene[label].failed_jobs <= 6
    assert scene.steps() == {label: StepKind.RELEASE}
    assert "4 workers on each GPU" in scene.alerts()[AlertKind.WORKERS_PER_GPU].text
    scene.destroy(label)
    scene.watch(60)
    assert is_blameless(scene)
    assert 1 < number(scene) <= 3
    assert number(scene, gpu_name="Small", gpu_ram_gb=16) == 2  # three would have less than those four had


def test_trials_that_fail_in_a_row_do_not_halt_launching(scene):
    for workers in (4, 3, 2):
        label = rent(scene, workers)
        scene.show(label, status=RentalStatus.RUNNING)
        scene.watch(5)
        while not scene[label].fault:
            scene.watch(5)
        assert scene[label].fault is Fault.CROWDED
        scene.destroy(label)
    assert is_blameless(scene) and number(scene) == 1
    scene.jump(hours=25)
    assert number(scene) > 1


def test_a_container_that_never_starts_is_the_machines_fault_at_any_number(scene):
    label = rent(scene, 4)
    scene.watch(180)
    assert scene[label].fault is Fault.NEVER_STARTED and scene[label].host.machine_id in scene.snapshot.bans
    assert not scene.snapshot.notes.setbacks


def test_a_machine_that_also_fails_with_one_worker_is_blamed_and_the_number_is_cleared(scene):
    for workers in (4, 1):
        label = start(scene, workers, 0, 240, machine_id=77)
        scene.watch(3, every=1)
        scene.destroy(label)
    scene.watch(10)
    assert 77 in scene.snapshot.bans and not scene.snapshot.notes.setbacks


def test_one_failing_host_does_not_lower_a_number_that_others_do_well_with(scene):
    start(scene, 3, 150, gpu_ram_gb=16)
    scene.watch(60)
    label = start(scene, 3, 0, 240, gpu_ram_gb=16, machine_id=77)
    scene.watch(3, every=1)
    scene.destroy(label)
    scene.watch(20)
    assert (number(scene, gpu_ram_gb=16), number(scene, 77, gpu_ram_gb=16)) == (3, 2)


@pytest.mark.parametrize(("error", "most"), [(NO_MEMORY, 1), ("RuntimeError: CUDA error: unknown error", 3)])
def test_a_failure_on_a_large_card_undoes_other_models_numbers_only_if_memory_ran_out(scene, error, most):
    earlier = start(scene, 3, 150, gpu_ram_gb=16)
    scene.watch(60)
    scene.destroy(earlier)
    scene.says = {"commonest_error": error}
    start(scene, 3, 0, 240, gpu_name="L40S", gpu_ram_gb=46)
    scene.watch(3, every=1)
    assert number(scene, gpu_ram_gb=16) == most


def test_jobs_that_fail_everywhere_are_not_put_down_to_the_number(scene):
    shared = [start(scene, 3, 150) for _ in range(3)]
    scene.watch(60)
    start(scene, 4, 0, 240)
    scene.rates |= dict.fromkeys(["fw-1", *shared], (0, 240))
    scene.watch(20, every=1)
    assert not scene.snapshot.notes.setbacks and not any(scene[label].fault for label in shared)


def test_jobs_that_outgrow_a_proven_number_lower_it(scene):
    shared = [start(scene, 3, 150) for _ in range(3)]
    scene.watch(60)
    scene.says = {"commonest_error": NO_MEMORY}
    scene.rates |= dict.fromkeys(shared, (100, 120))
    scene.watch(4, every=1)
    assert [scene[label].fault for label in shared] == [Fault.CROWDED] * 3
    assert is_blameless(scene) and number(scene) <= 2
    assert scene.snapshot.notes.setbacks[0].until > scene.now + timedelta(days=6)


def test_a_share_of_failures_that_one_worker_has_too_is_no_setback():
    scene = Scene(**SMALL_JOBS, vram_per_worker_gb=5)
    start(scene, 1, 60, 9)
    scene.watch(60)
    label = start(scene, 3, 150, 22)
    scene.watch(240, every=1)
    assert scene[label].fault is None and slots.proven(scene.snapshot, "RTX 4090") == 3


def test_a_number_that_a_person_chose_is_kept_and_an_alert_names_it():
    scene = Scene(**SMALL_JOBS, workers_per_gpu=4)
    scene.says = {"commonest_error": NO_MEMORY}
    start(scene, 4, 120, 30)
    scene.watch(30)
    assert number(scene) == 4 and "lower workers_per_gpu" in scene.alerts()[AlertKind.WORKERS_PER_GPU].text


@pytest.mark.parametrize(
    ("use", "pending", "policy", "suggested"),
    [
        (0.4, 50, {}, True),
        (0.9, 50, {}, False),
        (0.1, 0, {}, False),
        (None, 50, {}, False),
        (0.0, 50, {}, False),
        (0.4, 50, {"vram_per_worker_gb": 5}, False),
        (0.4, 50, {"shares_gpus": False}, False),
    ],
)
def test_the_field_is_suggested_when_busy_workers_leave_their_gpus_mostly_idle(use, pending, policy, suggested):
    scene = Scene(**SMALL_JOBS, **policy)
    scene.pending = pending
    (label,) = scene.working(1.0)
    scene.show(label, gpu_use=use)
    scene.watch(90)
    alert = scene.alerts().get(AlertKind.WORKERS_PER_GPU)
    assert bool(alert) == suggested
    if suggested:
        assert alert.severity is Severity.INFO and "40%" in alert.text and "vram_per_worker_gb" in alert.text


def test_a_filter_that_leaves_the_search_no_room_is_named():
    scene = Scene(vram_per_worker_gb=5)
    (label,) = scene.working(1.0)
    scene.show(label, gpu_use=0.4)
    scene.watch(90)
    assert number(scene) == 1 and "min_ram_gb (240)" in scene.alerts()[AlertKind.WORKERS_PER_GPU].text


@pytest.mark.parametrize(("workers_per_gpu", "fits"), [(1, True), (4, False)])
def test_a_worker_comes_back_only_if_the_traffic_of_its_own_slots_fits(workers_per_gpu, fits):
    desk = Desk(max_usd_per_hour=1.0)
    label = desk.working(per_gb=0.01)
    desk.put(label, workers_per_gpu=workers_per_gpu)
    desk.change(trend=replace(desk.snapshot.trend, traffic=JobTraffic(down=Flow(gb=10_000, jobs=10_000))))
    assert (limits.return_refusal(desk.snapshot, desk.snapshot.worker(label), desk.now) is None) is fits
