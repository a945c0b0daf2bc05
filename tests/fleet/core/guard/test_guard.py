from dataclasses import replace

import pytest

from fleet.core.guard import transitions
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import Mode, RuleKind
from fleet.core.values.records import Ban, Rollout
from fleet.core.values.steps import ActorKind, Disposition, Step, StepKind
from fleet.core.values.worker import Fault, Purpose
from tests.fleet.core.guard.test_health import halted_scene
from tests.fleet.core.scene import Scene, launch_of, offer, released_as_surplus, step_on

PLANNER, MODEL, WATCH, PERSON = ActorKind
LAUNCH = launch_of(offer())


def quiet(**policy):
    scene = Scene(**policy)
    scene.pending = 0
    scene.watch(180, every=15)
    scene.show_offers(offer())
    return scene


def swamped(*prices, **policy):
    scene = Scene(**policy)
    scene.pending = 2000
    labels = scene.working(*prices)
    scene.show_offers(offer())
    return scene, labels


def release(label):
    return step_on(StepKind.RELEASE, label)


@pytest.mark.parametrize(
    ("mode", "run", "watch"),
    [
        (Mode.OBSERVE, "observe", "observe"),
        (Mode.APPROVE, "propose", "send"),
        (Mode.AUTO, "send", "send"),
        (Mode.PAUSED, "refuse", "send"),
    ],
)
def test_the_mode_decides_what_becomes_of_a_step(mode, run, watch):
    scene, [label] = swamped(1.0, mode=mode)
    assert [scene.judge(LAUNCH, actor).disposition for actor in (PLANNER, MODEL, PERSON)] == [run, run, "send"]
    assert scene.judge(release(label), WATCH).disposition == watch
    scene.apply(transitions.released, label)
    assert scene.judge(step_on(StepKind.DESTROY, label), WATCH).disposition == "send"


@pytest.mark.parametrize("actor", [PLANNER, MODEL, PERSON])
def test_everybody_keeps_to_limits_bans_and_rules(actor):
    scene, _ = swamped(1.0, max_usd_per_hour=1.5)
    assert "max_usd_per_hour" in scene.judge(LAUNCH, actor).refusal
    scene.change(bans={7: Ban(reason="slow")})
    assert "banned" in scene.judge(launch_of(offer(7, 0.1)), actor).refusal
    scene.add_rule(RuleKind.AVOID, countries=("US",))
    assert "avoided" in scene.judge(launch_of(offer(8, 0.1)), actor).refusal


@pytest.mark.parametrize(
    ("actor", "kind"),
    [(MODEL, "stop"), (PLANNER, "stop"), (WATCH, "stop"), (MODEL, "destroy"), (PLANNER, "destroy")],
)
def test_only_people_stop_and_no_run_skips_the_drain(actor, kind):
    scene, [label] = swamped(1.0)
    step = step_on(StepKind(kind), label)
    assert "may not" in scene.judge(step, actor).refusal
    assert scene.judge(step, PERSON).disposition is Disposition.SEND


def test_a_step_needs_an_offer_or_an_instance_of_ours():
    scene = Scene()
    assert "needs an offer" in scene.judge(Step(kind=StepKind.LAUNCH, reason=""), PERSON).refusal
    assert "neither rented nor adopted" in scene.judge(step_on(StepKind.DESTROY, "theirs"), PERSON).refusal


@pytest.mark.parametrize("kind", [StepKind.START, StepKind.RESUME])
def test_a_step_must_fit_the_phase(kind):
    scene, [label] = swamped(1.0)
    assert "is working" in scene.judge(step_on(kind, label), PERSON).refusal


def test_a_perhaps_rented_instance_can_be_released_but_not_destroyed():
    scene = Scene()
    label = scene.request()
    assert "may or may not have been rented" in scene.judge(step_on(StepKind.DESTROY, label), PERSON).refusal
    assert scene.judge(release(label), PERSON).disposition is Disposition.SEND


@pytest.mark.parametrize("actor", [PLANNER, MODEL, WATCH])
def test_only_a_person_releases_an_unmatched_instance(actor):
    scene = quiet()
    label = scene.adopt("")
    assert "only a person" in scene.judge(release(label), actor).refusal
    assert scene.judge(release(label), PERSON).disposition is Disposition.SEND


def test_a_run_leaves_trials_and_stopped_instances_alone():
    scene = quiet()
    trial, stopped = scene.rent(purpose=Purpose.TRIAL), scene.rent()
    scene.apply(transitions.stopped, stopped)
    assert "trial" in scene.judge(release(trial)).refusal
    assert "stopped on purpose" in scene.judge(release(stopped)).refusal


def test_nothing_is_proposed_twice_and_a_proposal_reserves_no_money():
    scene, [label] = swamped(1.0, mode=Mode.APPROVE, max_usd_per_hour=2)
    scene.change(proposals=(LAUNCH, release(label)))
    for step in (LAUNCH, launch_of(offer(901, machine_id=900)), release(label)):
        assert "already proposed" in scene.judge(step).refusal
    assert scene.judge(launch_of(offer(902))).disposition is Disposition.PROPOSE
    assert scene.judge(LAUNCH, PERSON).disposition is Disposition.SEND


def test_a_stale_listing_stops_launches_but_not_releases():
    scene, [label] = swamped(1.0)
    scene.vast_up = False
    scene.watch(15)
    assert "hasn't listed" in scene.judge(LAUNCH, PERSON).refusal
    assert scene.judge(release(label), PERSON).disposition is Disposition.SEND


def test_three_open_doubts_pause_launches():
    scene = Scene()
    for _ in range(3):
        assert not scene.judge(LAUNCH).refusal
        scene.request()
    assert "may or may not" in scene.judge(LAUNCH).refusal
    assert AlertKind.LAUNCHES_IN_DOUBT in scene.alerts()


def test_a_run_makes_only_so_many_launches():
    scene = Scene()
    assert not scene.judge(LAUNCH, launches=4).refusal
    assert "max_launches_per_run" in scene.judge(LAUNCH, launches=5).refusal


def test_during_a_halt_a_run_may_only_probe_an_untried_host_when_it_is_due():
    scene = halted_scene()
    assert "next test launch is due" in scene.judge(LAUNCH).refusal
    assert scene.judge(LAUNCH, PERSON).disposition is Disposition.SEND
    scene.watch(30)
    assert "hasn't been tried" in scene.judge(launch_of(offer(3))).refusal
    verdict = scene.judge(LAUNCH)
    assert (verdict.disposition, verdict.step.purpose) == (Disposition.SEND, Purpose.PROBE)
    scene.change(proposals=(verdict.step,))
    assert "only one test launch" in scene.judge(launch_of(offer(901))).refusal


def test_past_the_blind_limit_no_rule_lifts_the_fleet_above_its_minimum():
    scene = Scene(min_instances=1)
    scene.add_rule(RuleKind.FLOOR, instances=5)
    scene.queue_up = False
    scene.watch(190)
    assert not scene.judge(LAUNCH).refusal
    scene.rent()
    assert "max_blind_minutes" in scene.judge(LAUNCH).refusal


def test_a_sick_or_condemned_worker_is_not_resumed():
    scene, [sick, condemned] = swamped(1.0, 1.0)
    scene.put(replace(transitions.released(scene[sick], scene.now), fault=Fault.TOO_SLOW))
    scene.apply(transitions.condemned, condemned)
    for label in (sick, condemned):
        assert "sick or already being destroyed" in scene.judge(step_on(StepKind.RESUME, label), PERSON).refusal


def test_a_run_does_not_resume_what_a_rollout_released():
    scene, [label] = swamped(1.0)
    scene.apply(released_as_surplus, label)
    assert not scene.judge(step_on(StepKind.RESUME, label)).refusal
    scene.change(rollout=Rollout(version="new", started_at=scene.now))
    assert "rollout" in scene.judge(step_on(StepKind.RESUME, label)).refusal


def test_a_stopped_instance_that_was_released_is_not_resumed_by_a_run():
    scene, [label] = swamped(1.0)
    scene.show(label, status=RentalStatus.STOPPED)
    scene.watch()
    scene.apply(transitions.released, label)
    assert "is stopped" in scene.judge(step_on(StepKind.RESUME, label)).refusal


def test_a_start_keeps_to_the_limits():
    scene, [label, _] = swamped(1.0, 1.0)
    scene.apply(transitions.stopped, label)
    scene.set_policy(max_usd_per_hour=1.5)
    assert "max_usd_per_hour" in scene.judge(step_on(StepKind.START, label), PERSON).refusal


def test_the_model_does_not_rent_while_a_draining_worker_could_be_resumed():
    scene, [label] = swamped(1.0)
    scene.apply(released_as_surplus, label)
    assert "resumes a draining worker" in scene.judge(LAUNCH, MODEL).refusal


def test_the_models_launch_is_extra_only_past_the_plan_whatever_it_claims():
    trial = launch_of(offer(), Purpose.TRIAL)
    assert swamped(1.0)[0].judge(trial, MODEL).step.purpose is Purpose.WORK
    verdict = quiet().judge(trial, MODEL)
    assert (verdict.disposition, verdict.step.purpose) == (Disposition.SEND, Purpose.EXTRA)


def test_the_model_may_have_one_worker_past_the_plan():
    rented, proposed = quiet(), quiet()
    rented.rent(purpose=Purpose.EXTRA)
    proposed.change(proposals=(launch_of(offer(5), Purpose.EXTRA),))
    for scene in (rented, proposed):
        assert "the one extra worker" in scene.judge(LAUNCH, MODEL).refusal


@pytest.mark.parametrize(("used", "disposition"), [(2, "send"), (3, "refuse")])
def test_the_model_may_launch_past_the_plan_three_times_a_day(used, disposition):
    scene = quiet()
    scene.change(extra_launches=used)
    assert scene.judge(LAUNCH, MODEL).disposition == disposition


@pytest.mark.parametrize("actor", [PLANNER, MODEL])
def test_no_run_releases_while_demand_is_unknown(actor):
    scene = quiet()
    [label] = scene.working(1.0, rate=0)
    assert not scene.judge(release(label), actor).refusal
    scene.queue_up = False
    scene.watch(1)
    assert "Demand is unknown" in scene.judge(release(label), actor).refusal


def test_no_run_releases_below_a_confirmed_floor():
    scene = quiet()
    [label] = scene.working(1.0)
    scene.add_rule(RuleKind.FLOOR, instances=1, confirmed=False)
    assert not scene.judge(release(label)).refusal
    scene.add_rule(RuleKind.FLOOR, instances=1)
    assert "must keep 1" in scene.judge(release(label)).refusal


def test_the_model_cannot_release_what_the_work_needs_unless_it_is_sick():
    scene, [label] = swamped(1.0)
    assert "The work needs instance 101" in scene.judge(release(label), MODEL).refusal
    scene.put(replace(scene[label], fault=Fault.FAILING_JOBS))
    assert not scene.judge(release(label), MODEL).refusal


def test_a_queue_that_gives_no_ages_still_shows_late_work():
    scene = Scene()
    assert AlertKind.WORK_LATE not in scene.alerts()
    scene.watch(150)
    assert AlertKind.WORK_LATE in scene.alerts()


def test_work_that_has_waited_too_long_raises_an_alert():
    scene = Scene()
    for minutes, severity in ((119, None), (121, "warning"), (241, "critical")):
        scene.change(demand=replace(scene.snapshot.demand, oldest_pending_seconds=minutes * 60))
        alert = scene.alerts().get(AlertKind.WORK_LATE)
        assert (alert and alert.severity) == severity


def test_after_a_rejected_launch_the_models_next_offer_is_extra():
    scene = Scene()
    scene.show_offers(offer(900), offer(901))
    assert scene.judge(launch_of(offer(901)), MODEL).step.purpose is Purpose.WORK
    scene.change(rejections=(launch_of(offer(900)),))
    assert "just rejected" in scene.judge(launch_of(offer(900)), MODEL).refusal
    assert "just rejected" in scene.judge(launch_of(offer(901)), PLANNER).refusal
    assert scene.judge(launch_of(offer(901)), MODEL).step.purpose is Purpose.EXTRA
