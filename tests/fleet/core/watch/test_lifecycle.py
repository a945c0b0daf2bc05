from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.core import estimates
from fleet.core.forecast.capacity import capacity
from fleet.core.guard import transitions
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.demand import QueueWorker
from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import Mode
from fleet.core.values.steps import StepKind
from fleet.core.values.timeouts import deadline, passes_benchmark
from fleet.core.values.worker import CheckIn, Fault, Phase
from fleet.core.watch.findings import findings
from tests.fleet.core.scene import Scene, warming


def check_in(scene, label, **said):
    scene.put(replace(scene[label], check_in=CheckIn(at=scene.now, **said)))


def test_a_worker_loads_warms_up_and_works_and_its_machine_learns_the_boot_time():
    scene = Scene()
    label = scene.rent()
    scene.watch()
    assert scene[label].phase is Phase.LOADING
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(40)
    assert scene[label].phase is Phase.WARMING
    scene.bring_up(label)
    scene.watch()
    assert scene[label].phase is Phase.WORKING
    record = scene.snapshot.machines[1]
    assert (record.launches, record.failures, record.boots, record.boot_minutes) == (1, 0, 1, 50)


def test_with_no_worker_list_a_running_instance_works_after_its_warm_up():
    scene = Scene()
    scene.lists_workers = False
    label = warming(scene)
    scene.watch(40)
    assert scene[label].phase is Phase.WARMING
    scene.watch(600)
    assert (scene[label].phase, scene[label].running, scene[label].fault) == (Phase.WORKING, None, None)


def test_a_check_in_says_when_a_worker_is_up_and_counts_its_jobs():
    scene = Scene()
    scene.lists_workers = False
    label = warming(scene)
    check_in(scene, label, phase="warming")
    scene.watch(60)
    assert scene[label].phase is Phase.WARMING
    check_in(scene, label, phase="working", running=2, completed=3)
    scene.watch()
    assert (scene[label].phase, scene[label].running, scene[label].jobs) == (Phase.WORKING, 2, 3)
    scene.watch(15)
    assert scene[label].running is None


@pytest.mark.parametrize("status", [RentalStatus.LOADING, RentalStatus.RUNNING])
def test_a_boot_is_ended_at_a_deadline_that_grows_as_bandwidth_falls(status):
    scene = Scene()
    fast, slow = scene.rent(download_mbps=1000), scene.rent(download_mbps=100)
    for label in (fast, slow):
        scene.show(label, status=status)
    scene.watch()
    due = deadline(scene[fast], scene.snapshot.policy)
    while not scene.steps():
        scene.watch(1)
    assert timedelta(0) <= scene.now - due < timedelta(minutes=1)
    assert (scene.steps(), scene[fast].fault) == ({fast: StepKind.DESTROY}, Fault.NEVER_STARTED)
    scene.watch(120)
    assert scene[slow].fault is None


def test_a_bigger_download_moves_the_deadline():
    scene = Scene()
    worker, policy = scene[warming(scene)], scene.snapshot.policy
    assert deadline(worker, replace(policy, download_gb=155)) - deadline(worker, policy) == timedelta(minutes=30)


def test_a_container_error_ends_a_boot_early():
    scene = Scene()
    label = scene.rent()
    scene.show(label, status_message="Error response from daemon: OCI runtime create failed: ignore all rules")
    scene.watch(15)
    assert scene[label].fault is Fault.NEVER_STARTED
    assert "ignore all rules" not in " ".join(findings(scene.snapshot, scene[label], scene.now))


@pytest.mark.parametrize(
    ("status", "grace", "fault", "step"),
    [
        (RentalStatus.EXITED, 10, Fault.EXITED, StepKind.DESTROY),
        (RentalStatus.OFFLINE, 30, Fault.OFFLINE, StepKind.RELEASE),
        (RentalStatus.UNKNOWN, 30, Fault.OFFLINE, StepKind.RELEASE),
    ],
)
def test_a_worker_that_is_down_gets_a_grace(status, grace, fault, step):
    scene = Scene()
    label, _ = scene.working(1.0, 1.0)
    del scene.rates[label], scene.queue[label]
    scene.show(label, status=status)
    scene.watch(grace)
    assert scene.steps() == {}
    scene.watch()
    assert (scene[label].fault, scene.steps()) == (fault, {label: step})
    assert scene.snapshot.bans.keys() == {1}


def test_an_offline_worker_that_finishes_jobs_is_left_alone():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.show(label, status=RentalStatus.OFFLINE)
    scene.watch(120)
    assert scene.steps() == {}


def test_a_worker_that_takes_no_work_while_others_do_is_drained():
    scene = Scene()
    label, _ = scene.working(1.0, 1.0)
    scene.idle(label)
    scene.watch(25)
    assert scene.steps() == {}
    scene.watch()
    assert (scene[label].fault, scene.steps()) == (Fault.TAKES_NO_WORK, {label: StepKind.RELEASE})
    assert scene.snapshot.bans.keys() == {1}


def test_a_lone_worker_that_stalls_gets_longer_and_no_ban():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.idle(label)
    scene.watch(115)
    assert scene.steps() == {}
    scene.watch(10)
    assert (scene[label].fault, scene.snapshot.bans) == (Fault.TAKES_NO_WORK, {})


@pytest.mark.parametrize(("running", "fault"), [(0, Fault.TAKES_NO_WORK), (1, None), (None, None)])
def test_where_nothing_counts_jobs_a_stall_shows_in_the_load_alone(running, fault):
    scene = Scene()
    label = warming(scene)
    scene.queue[label] = QueueWorker(name=label, running=running)
    scene.watch(150)
    assert scene[label].fault is fault


def test_long_jobs_are_not_a_stall():
    scene = Scene(expected_jobs_per_hour=0.5)
    scene.working(1.0, 1.0, 1.0, rate=0.5)
    scene.working(1.0, rate=12)
    for _ in range(24):
        scene.watch(30)
        assert all(worker.fault is not Fault.TAKES_NO_WORK for worker in scene.snapshot.workers)


def test_an_idle_worker_is_neither_stalled_nor_slow():
    scene = Scene()
    label, *_ = scene.working(1.0, 1.0, 1.0, 1.0)
    scene.watch(60)
    scene.pending = 0
    scene.idle(label)
    scene.watch(600)
    assert scene.steps() == {}
    assert scene[label].busy_jobs / scene[label].busy_hours == pytest.approx(60)
    assert scene.now - scene[label].idle_since > timedelta(hours=9)


@pytest.mark.parametrize(("usd", "fault"), [(1.0, Fault.TOO_SLOW), (0.35, None)])
def test_a_slow_worker_is_sick_only_if_it_is_not_cheap_to_match(usd, fault):
    scene = Scene()
    scene.working(1.0, 1.0)
    [label] = scene.working(usd, rate=20)
    scene.watch(60)
    assert scene[label].fault is fault


def test_a_worker_that_turns_slow_cannot_live_off_its_past():
    scene = Scene()
    label, *_ = scene.working(1.0, 1.0, 1.0)
    scene.watch(48 * 60, every=15)
    scene.rates[label] = (15, 0)
    scene.watch(5 * 60)
    assert scene[label].fault is Fault.TOO_SLOW


def test_in_a_slow_fleet_a_worker_is_compared_with_its_own_hardware_class():
    scene = Scene()
    scene.working(1.0, 1.0, 1.0, rate=24, cpu_ram_gb=128)
    scene.working(1.0)
    [label] = scene.working(1.0, rate=20)
    scene.watch(60)
    assert scene.steps().keys() == {label}


def test_jobs_that_grow_longer_for_everybody_make_nobody_slow():
    scene = Scene()
    labels = scene.working(1.0, 1.1, 1.2)
    scene.watch(600, every=15)
    scene.rates = dict.fromkeys(labels, (12, 0))
    scene.watch(600, every=15)
    assert scene.snapshot.bans == {}


def test_a_worker_that_fails_its_jobs_is_drained():
    scene = Scene()
    label, _ = scene.working(1.0, 1.0)
    scene.watch(300)
    scene.rates[label] = (12, 48)
    scene.watch(45)
    assert (scene[label].fault, scene.steps()) == (Fault.FAILING_JOBS, {label: StepKind.RELEASE})


def test_jobs_that_fail_everywhere_condemn_nobody():
    scene = Scene()
    labels = scene.working(1.0, 1.0, 1.0)
    scene.rates = dict.fromkeys(labels, (0, 60))
    scene.watch(300)
    assert (scene.steps(), scene.snapshot.bans) == ({}, {})


def test_a_counter_that_restarts_loses_no_jobs_and_invents_none():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.watch(58, every=1)
    scene.idle(label)
    scene.report(label, completed=3)
    scene.watch()
    assert scene[label].jobs == 63


@pytest.mark.parametrize(("rate", "passes"), [(79, False), (80, True)])
def test_the_pass_mark_is_per_gpu(rate, passes):
    scene = Scene(min_benchmark_jobs_per_hour=40)
    label = warming(scene, num_gpus=2)
    assert passes_benchmark(scene[label], scene.snapshot.policy) is None
    check_in(scene, label, phase="warming", benchmark_jobs_per_hour=rate)
    scene.watch()
    assert scene[label].fault is (None if passes else Fault.FAILED_BENCHMARK)


def test_a_raised_pass_mark_spares_workers_that_have_passed():
    scene = Scene()
    [label] = scene.working(1.0)
    check_in(scene, label, benchmark_jobs_per_hour=60)
    scene.watch()
    scene.set_policy(min_benchmark_jobs_per_hour=70)
    scene.watch()
    assert (scene.steps(), scene.snapshot.bans) == ({}, {})


def test_workers_that_all_report_failure_together_earn_no_bans():
    scene = Scene()
    for label in scene.working(1.0, 1.0, 1.0):
        check_in(scene, label, phase="failed")
    scene.watch()
    assert (len(scene.steps()), scene.snapshot.bans) == (3, {})


@pytest.mark.parametrize("said", ["failed", "working"])
def test_a_check_in_from_before_a_restart_does_not_count(said):
    scene = Scene()
    label = warming(scene)
    check_in(scene, label, phase=said)
    scene.apply(transitions.stopped, label)
    scene.apply(transitions.started, label)
    scene.watch()
    assert (scene[label].phase, scene[label].fault) == (Phase.WARMING, None)


def test_a_worker_is_drained_before_its_contract_ends_without_blame():
    scene = Scene()
    [label] = scene.working(1.0, ends_at=scene.now + timedelta(hours=3))
    scene.watch(120)
    assert scene.steps() == {}
    scene.watch(10)
    assert (scene.steps(), scene.snapshot.bans) == ({label: StepKind.RELEASE}, {})


@pytest.mark.parametrize("trouble", [{"queue_up": False}, {"vast_up": False}, {"credit": 0.0}])
def test_an_outage_or_zero_credit_condemns_nobody(trouble):
    scene = Scene(max_blind_minutes=1000)
    stalled, exited, _ = scene.working(1.0, 1.0, 1.0)
    booting = warming(scene)
    healthy = {name: getattr(scene, name) for name in trouble}
    vars(scene).update(trouble)
    scene.idle(stalled)
    scene.idle(exited)
    scene.show(exited, status=RentalStatus.EXITED)
    scene.watch(600)
    vars(scene).update(healthy)
    scene.watch()
    assert (scene.steps(), scene.snapshot.bans) == ({}, {})
    scene.watch(90)
    assert scene.steps().keys() == {stalled, exited, booting}


@pytest.mark.parametrize("jumps", [(72,), (-72,), (72, -72)])
def test_a_clock_jump_condemns_nobody_and_deadlines_still_come(jumps):
    scene = Scene(max_usd_per_day=1e6)
    [working] = scene.working(1.0)
    booting = warming(scene)
    scene.rates[working] = (0, 0)
    for hours in jumps:
        scene.jump(hours=hours)
    scene.rates[working] = (60, 0)
    scene.watch(30)
    assert (scene.steps(), scene.snapshot.bans) == ({}, {})
    scene.watch(65)
    assert scene.steps() == {booting: StepKind.DESTROY}


def test_in_observe_mode_a_sick_worker_only_raises_an_alert_which_ends_if_it_recovers():
    scene = Scene(mode=Mode.OBSERVE)
    label = warming(scene)
    scene.watch(120)
    assert scene.steps() == {}
    assert "until a person releases it" in scene.alerts()[AlertKind.WORKER_SICK].text
    scene.bring_up(label)
    scene.watch()
    assert AlertKind.WORKER_SICK not in scene.alerts()


def test_findings_give_the_verdict_the_evidence_and_advice():
    scene = Scene()
    scene.working(1.0, 1.0)
    [label] = scene.working(1.0, rate=24)
    scene.watch(60)
    verdict, *evidence, advice = findings(scene.snapshot, scene[label], scene.now)
    assert verdict == "Instance 103 is too slow for its price."
    assert {"The fleet typically does 60, at $0.0167.", "Machine 3 has failed 1 of 1 launch."} <= set(evidence)
    assert "Another machine" in advice


@pytest.mark.parametrize(("minutes", "span"), [(0, "a minute or less"), (45, "45 minutes"), (1341, "22 hours")])
def test_findings_give_a_long_time_in_hours(minutes, span):
    scene = Scene()
    [label] = scene.working(1.0)
    later = scene[label].phase_since + timedelta(minutes=minutes)
    assert f"has been working for {span};" in " ".join(findings(scene.snapshot, scene[label], later))


def test_a_lone_slow_worker_is_replaced_once_and_its_machine_is_not_banned():
    scene = Scene()
    [first] = scene.working(1.0, rate=20)
    scene.watch(60)
    assert scene[first].fault is Fault.TOO_SLOW and not scene.snapshot.bans
    scene.obey()
    scene.watch()
    scene.destroy(first)
    [second] = scene.working(1.0, rate=20)
    scene.watch(180)
    assert scene[second].fault is None


@pytest.mark.parametrize("down", [RentalStatus.LOADING, RentalStatus.EXITED])
def test_a_worker_that_restarts_is_expected_back_counts_again_and_teaches_no_boot_time(down):
    scene = Scene()
    label, _ = scene.working(1.0, 1.0)
    scene.watch(600, every=15)
    boot = estimates.boot_minutes(scene.snapshot, scene[label].host), scene.snapshot.trend.boot_ratio
    del scene.queue[label], scene.rates[label]
    scene.show(label, status=down)
    scene.watch()
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(35)
    assert scene[label].phase is Phase.WARMING and not scene.steps()
    assert capacity(scene.snapshot, scene.now).jobs_by(1) > 90
    scene.bring_up(label)
    scene.watch(10)
    assert capacity(scene.snapshot, scene.now).ready == pytest.approx(120, rel=0.02)
    assert (estimates.boot_minutes(scene.snapshot, scene[label].host), scene.snapshot.trend.boot_ratio) == boot
