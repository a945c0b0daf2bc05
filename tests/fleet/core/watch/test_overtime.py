from datetime import timedelta

import pytest

from fleet.core.guard import transitions
from fleet.core.values.alert_kinds import AlertKind, Severity
from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import Mode, RuleKind
from fleet.core.values.spend import spent_today
from fleet.core.values.steps import ActorKind, Disposition, StepKind
from fleet.core.values.worker import Fault, Phase
from fleet.core.watch.enforce import enforce
from tests.fleet.core.scene import Scene, step_on


def ask(scene, kind, label, actor):
    verdict = scene.judge(step_on(kind, label), actor)
    assert verdict.disposition is Disposition.SEND, verdict.refusal
    scene.snapshot = transitions.with_step(scene.snapshot, verdict.step, scene.now)


def on_a_long_job(actor=ActorKind.PLANNER, others=(), cordoned=True, **policy):
    scene = Scene(**policy)
    label, *_ = scene.working(1.0, *others)
    scene.pending = 0
    scene.says = {"running": 0}
    del scene.rates[label]
    ask(scene, StepKind.RELEASE, label, actor)
    scene.report(label, cordoned=cordoned)
    return scene, label


@pytest.mark.parametrize("cordoned", [True, None])
def test_a_worker_that_the_planner_released_finishes_its_job_with_an_alert_once_that_is_long(cordoned):
    scene, label = on_a_long_job(others=[1.0], cordoned=cordoned)
    scene.watch(40)
    assert (scene.steps(), scene.alerts()) == ({}, {})
    scene.watch(5)
    assert "released 45 minutes ago" in scene.alerts()[AlertKind.LONG_DRAIN].text
    scene.watch(6 * 60)
    assert (scene.steps(), scene.alerts()[AlertKind.LONG_DRAIN].severity) == ({}, Severity.CRITICAL)
    scene.report(label, running=0)
    scene.watch(1)
    assert scene.steps() == {label: StepKind.DESTROY}


@pytest.mark.parametrize("actor", [ActorKind.PERSON, ActorKind.WATCH])
def test_other_drains_end_on_time(actor):
    scene, label = on_a_long_job(actor)
    scene.watch(30)
    assert scene.steps() == {label: StepKind.DESTROY}


def test_a_persons_release_gives_it_one_more_drain_and_the_watchs_repeat_takes_nothing_away():
    scene, label = on_a_long_job()
    ask(scene, StepKind.RELEASE, label, ActorKind.WATCH)
    scene.watch(60)
    assert scene.steps() == {}
    ask(scene, StepKind.RELEASE, label, ActorKind.PERSON)
    scene.watch(25)
    assert scene.steps() == {}
    scene.watch(5)
    assert scene.steps() == {label: StepKind.DESTROY}


@pytest.mark.parametrize("limit", [{"max_usd_per_hour": 1.0}, {"max_instances": 1}, {"max_offer_usd_per_hour": 0.9}])
def test_a_lowered_limit_ends_the_overtime_and_costs_no_other_worker(limit):
    scene, label = on_a_long_job(others=[0.5])
    scene.watch(60)
    scene.set_policy(**limit)
    [step] = enforce(scene.snapshot, scene.now)
    assert (step.kind, step.label) == (StepKind.DESTROY, label) and next(iter(limit)) in step.reason


def test_the_overtime_ends_just_before_a_cap_starts():
    scene, label = on_a_long_job()
    scene.add_rule(RuleKind.CAP, instances=0, starts_at=scene.now + timedelta(minutes=100))
    scene.watch(85)
    assert scene.steps() == {}
    scene.watch(5)
    assert scene.steps() == {label: StepKind.DESTROY}


def test_a_job_that_never_ends_uses_the_days_limit_and_never_passes_it():
    scene, _ = on_a_long_job(others=[0.1], max_usd_per_day=10, max_unattended_hours=None)
    for _ in range(12 * 12):
        scene.watch(5)
        scene.obey()
    assert 8.5 < spent_today(scene.snapshot.spend, scene.now) <= 10


def test_an_outage_of_the_queue_does_not_cut_the_job_off():
    scene, label = on_a_long_job()
    scene.queue_up = False
    scene.watch(170)
    assert scene.steps() == {}
    scene.watch(20)
    assert scene.steps() == {label: StepKind.DESTROY}


@pytest.mark.parametrize("trouble", ["takes more jobs", "fails", "is offline", "has gone silent"])
def test_there_is_no_overtime_for_a_worker_that(trouble):
    scene, label = on_a_long_job(cordoned=trouble != "takes more jobs")
    scene.says = {"drops_silent": True}
    if trouble in ("takes more jobs", "fails"):
        scene.rates[label] = (0, 60) if trouble == "fails" else (60, 0)
    if trouble == "is offline":
        scene.show(label, status=RentalStatus.OFFLINE)
    if trouble == "has gone silent":
        del scene.queue[label]
    scene.watch(35)
    assert scene.steps() == {label: StepKind.DESTROY}


def stuck(**policy):
    scene = Scene(**policy)
    [label] = scene.working(1.0)
    scene.pending = 0
    scene.idle(label)
    scene.report(label, cordoned=True)
    return scene, label


def test_a_working_worker_that_takes_no_jobs_is_resumed_even_at_the_limits():
    scene, label = stuck(max_instances=1, max_usd_per_hour=1.0)
    scene.watch(2, every=1)
    assert scene.steps() == {}
    scene.watch(1)
    assert scene.steps() == {label: StepKind.RESUME}
    ask(scene, StepKind.RESUME, label, ActorKind.WATCH)
    scene.watch(1)
    assert (scene.steps(), scene[label].phase) == ({}, Phase.WORKING)
    scene.report(label, cordoned=False)
    scene.watch(60)
    assert scene.steps() == {}


@pytest.mark.parametrize("resumable", [True, False])
def test_one_that_cannot_be_resumed_is_replaced_without_blame(resumable):
    scene, label = stuck()
    scene.says = {"resumable": resumable}
    scene.watch(16, every=1)
    assert (scene[label].fault, scene.steps()) == (Fault.TAKES_NO_WORK, {label: StepKind.RELEASE})
    assert not scene.snapshot.bans


def test_the_watch_resumes_nobody_in_a_pause_and_never_a_released_worker():
    scene, label = stuck(mode=Mode.PAUSED)
    scene.watch(10)
    assert scene.steps() == {}
    scene.apply(transitions.released, label)
    assert scene.judge(step_on(StepKind.RESUME, label), ActorKind.WATCH).refusal
