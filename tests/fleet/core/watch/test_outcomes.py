import random
from dataclasses import replace

import pytest

from fleet.core import planner
from fleet.core.values.alert_kinds import AlertKind, Severity
from fleet.core.values.demand import Outcomes, QueueWorker
from fleet.core.values.steps import ActorKind
from fleet.core.values.worker import CheckIn
from fleet.core.watch.outcomes import failing_jobs
from tests.fleet.core.scene import Scene, launch_of, offer, warming


def totals(scene):
    return scene.snapshot.trend.outcomes.totals


def read(scene, minutes=1, **counters):
    scene.says = scene.says | counters
    scene.watch(minutes, every=minutes)


def counting_queue():
    scene = Scene()
    scene.lists_workers = False
    read(scene, completed=1000, failed=500, lost=7, run_again=9)
    return scene


def test_what_the_queue_counted_before_we_met_it_is_no_news():
    scene = counting_queue()
    read(scene, completed=1010, failed=501, run_again=11)
    assert totals(scene) == Outcomes(done=10, failed=1, lost=0, run_again=2)
    assert not scene.alerts()


def test_a_queue_that_counts_nothing_leaves_every_outcome_unknown():
    scene = Scene()
    scene.lists_workers = False
    warming(scene)
    scene.watch(120)
    assert totals(scene) == Outcomes()


def test_without_totals_the_counters_of_rented_and_own_workers_are_added_up_also_across_an_outage():
    scene = Scene()
    [label] = scene.working(1.0)
    scene.queue["own"] = QueueWorker(name="own", completed=900, failed=90)
    scene.watch(1)
    scene.rates[label] = (60, 6)
    scene.queue_up = False
    scene.watch(75)
    scene.report("own", completed=940, failed=91)
    scene.queue_up = True
    scene.watch(5)
    assert totals(scene) == Outcomes(done=83 + 40, failed=8 + 1)


def test_what_a_plain_celery_worker_has_ended_is_not_called_done():
    scene = Scene()
    scene.queue["own"] = QueueWorker(name="own", completed=0)
    read(scene, hides_failures=True)
    scene.report("own", completed=40)
    scene.watch(1)
    assert totals(scene) == Outcomes()


def test_only_the_worker_whose_jobs_fail_is_told_to_slow_down():
    scene = Scene()
    healthy, broken = scene.working(1.0, 1.0)
    scene.rates = {healthy: (60, 0), broken: (6, 600)}
    scene.watch(2)
    record = scene.snapshot.trend.outcomes
    assert record.mostly_failing
    assert [failing_jobs(scene[label], record) for label in (healthy, broken)] == [0, 20]


def test_check_ins_count_where_the_queue_tells_nothing_even_while_it_is_down():
    scene = Scene()
    scene.lists_workers = False
    label = warming(scene)
    for failed in (1, 3, 6):
        scene.put(replace(scene[label], check_in=CheckIn(at=scene.now, phase="working", completed=0, failed=failed)))
        scene.watch(1)
        scene.queue_up = False
    assert totals(scene) == Outcomes(done=0, failed=6)
    assert AlertKind.JOBS_FAILING in scene.alerts()


@pytest.mark.parametrize("wild", [0, 10**12])
def test_one_wild_reading_invents_no_jobs(wild):
    scene = counting_queue()
    read(scene, completed=wild, failed=wild, lost=wild, run_again=wild)
    read(scene, completed=1003, failed=500, lost=7, run_again=9)
    assert totals(scene) == Outcomes(done=3, failed=0, lost=0, run_again=0)


def test_counters_that_restart_go_on_counting():
    scene = counting_queue()
    for count in (0, 0, 2):
        read(scene, completed=10 * count, failed=count)
    assert (totals(scene).done, totals(scene).failed) == (20, 2)


@pytest.mark.parametrize("rates", [(0, 60), (26 * 6, 70 * 6), (600, 400)])
def test_a_high_share_of_failures_is_critical_within_five_minutes_however_long_the_good_past(rates):
    scene = Scene(expected_jobs_per_hour=600)
    [label] = scene.working(1.0, rate=600)
    scene.watch(600, every=15)
    scene.says = {"commonest_error": "KeyError: 'voice'"}
    scene.rates[label] = rates
    scene.watch(5, every=1)
    alert = scene.alerts()[AlertKind.JOBS_FAILING]
    assert alert.severity is Severity.CRITICAL
    assert "KeyError: 'voice'" in alert.hosts_words and "KeyError" not in alert.text
    scene.rates[label] = (600, 0)
    scene.watch(3, every=1)
    assert AlertKind.JOBS_FAILING not in scene.alerts()


def test_one_failure_in_twenty_raises_no_alert_in_a_day():
    scene, dice = counting_queue(), random.Random(1)
    for _ in range(24 * 60):
        failed = sum(dice.random() < 0.05 for _ in range(5))
        read(scene, completed=scene.says["completed"] + 5 - failed, failed=scene.says["failed"] + failed)
        assert not scene.snapshot.trend.outcomes.failing


def test_the_failures_of_a_doubted_reading_are_weighed_against_its_successes():
    scene = counting_queue()
    read(scene, completed=3000, failed=520)
    assert scene.snapshot.trend.doubt and AlertKind.JOBS_FAILING not in scene.alerts()


def test_the_alert_ends_an_hour_after_the_queue_has_emptied():
    scene = counting_queue()
    scene.pending = 0
    read(scene, failed=540)
    scene.watch(55)
    assert "40 of 40 jobs have failed" in scene.alerts()[AlertKind.JOBS_FAILING].text
    scene.watch(5)
    assert not scene.alerts()


def test_a_lost_job_raises_an_alert_and_a_later_one_is_news_again():
    scene = counting_queue()
    scene.pending = 0
    read(scene, lost=8)
    first = scene.alerts()[AlertKind.JOBS_LOST]
    scene.watch(120)
    assert scene.alerts()[AlertKind.JOBS_LOST] == first and "1 job has been lost" in first.text
    read(scene, lost=10)
    assert scene.alerts()[AlertKind.JOBS_LOST].subject != first.subject


def test_a_lost_job_that_turns_up_is_taken_back():
    scene = counting_queue()
    read(scene, lost=8)
    read(scene, lost=7)
    assert totals(scene).lost == 0 and not scene.alerts()
    read(scene, lost=8)
    assert totals(scene).lost == 1


def test_the_fleet_does_not_grow_to_fail_faster_and_learns_no_speed_from_it():
    scene = Scene()
    labels = scene.working(1.0, 1.0)
    scene.watch(60)
    scene.rates = dict.fromkeys(labels, (0, 120))
    scene.pending = 5000
    scene.watch(120, every=1)
    scene.show_offers(offer(900), offer(901))
    plan = planner.plan(scene.snapshot, scene.now)
    assert not plan.steps and "may not grow past 2" in plan.reason
    assert "Most jobs are failing" in scene.judge(launch_of(offer()), ActorKind.MODEL).refusal
    assert not scene.judge(launch_of(offer()), ActorKind.PERSON).refusal
    [record] = scene.snapshot.classes.values()
    assert record.busy_jobs / record.busy_gpu_hours == pytest.approx(60)

    scene.set_policy(worker_version="mended")
    assert len(planner.plan(scene.snapshot, scene.now).steps) == 1
    scene.rates = dict.fromkeys(labels, (60, 0))
    scene.watch(3, every=1)
    assert len(planner.plan(scene.snapshot, scene.now).steps) == 2


@pytest.mark.parametrize(("rates", "share"), [((0, 600), 1.0), ((0, 2), 1.0), ((180, 60), 0.25)])
def test_the_time_of_jobs_that_fail_is_booked_as_failed(rates, share):
    scene = Scene(expected_jobs_per_hour=2)
    labels = scene.working(1.0, 1.0)
    scene.costs.clear()
    scene.rates = dict.fromkeys(labels, rates)
    scene.watch(60, every=1)
    assert sum(cost.failed for cost in scene.costs) == pytest.approx(2 * share, abs=0.05)
    assert sum(cost.usd for cost in scene.costs) == pytest.approx(2)
