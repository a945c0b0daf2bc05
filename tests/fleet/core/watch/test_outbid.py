from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.core import estimates
from fleet.core.forecast import evictions
from fleet.core.forecast.capacity import capacity
from fleet.core.guard import transitions
from fleet.core.guard.eligibility import repriced
from fleet.core.money import limits
from fleet.core.values.alert_kinds import AlertKind
from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import Mode, RuleKind
from fleet.core.values.steps import ActorKind, Disposition, StepKind
from fleet.core.values.worker import Phase
from fleet.core.watch.enforce import enforce
from tests.fleet.core.scene import Scene, launch_of, offer, step_on, warming

BID = {"bid": 0.6, "disk": 0.01, "per_gb": 0.01}


def bidding(count=1, terms=BID, **policy):
    scene = Scene(use_bids=True, **policy)
    labels = scene.working(*[1.0] * count, **terms)
    scene.watch(5)
    return scene, *labels


def evict(scene, *labels):
    for label in labels:
        scene.halt(label)
    scene.watch(2, every=1)


def reason(scene):
    (step,) = enforce(scene.snapshot, scene.now)
    assert step.kind is StepKind.DESTROY
    assert scene.judge(step, ActorKind.WATCH).disposition is Disposition.SEND
    return step.reason


def test_an_eviction_is_no_fault_and_raises_no_alert():
    scene, label = bidding()
    evict(scene, label)
    scene.watch(60)
    worker, record = scene[label], scene.snapshot.machines[1]
    assert (worker.phase, worker.evictions, worker.fault) == (Phase.OUTBID, 1, None)
    assert (record.evictions, record.failures, record.bid_hours) == (1, 0, pytest.approx(8 / 60))
    assert not scene.snapshot.bans and not scene.steps() and not scene.alerts()
    assert capacity(scene.snapshot, scene.now).planned == 0


def test_evictions_during_boot_do_not_halt_launching_and_leave_nothing_billing():
    scene = Scene(use_bids=True)
    labels = [scene.rent(**BID), scene.rent(**BID), warming(scene, **BID), warming(scene, **BID)]
    evict(scene, *labels)
    assert [scene[label].phase for label in labels] == [Phase.OUTBID] * 4
    assert (scene.snapshot.health.halted_at, scene.snapshot.health.attempts, scene.snapshot.bans) == (None, (), {})
    assert scene.steps() == dict.fromkeys(labels, StepKind.DESTROY)


@pytest.mark.parametrize("cause", ["our stop", "our stop, unanswered", "no credit", "contract", "on demand"])
def test_other_stops_are_not_evictions(cause):
    scene, label = bidding(terms={} if cause == "on demand" else BID)
    if cause.startswith("our stop"):
        scene.snapshot = transitions.with_step(scene.snapshot, step_on(StepKind.STOP, label), scene.now)
    if cause == "our stop":
        scene.apply(transitions.stopped, label)
    if cause == "no credit":
        scene.credit = 0.0
    if cause == "contract":
        scene.show(label, ends_at=scene.now + timedelta(seconds=30))
    evict(scene, label)
    scene.watch(30)
    assert (scene[label].phase, scene[label].evictions, scene.snapshot.notes.bids.evictions) == (Phase.STOPPED, 0, 0)


def test_a_stop_that_the_next_reading_of_the_credit_explains_keeps_its_disk():
    scene, label = bidding()
    scene.halt(label)
    scene.watch(1)
    scene.credit = 0.0
    scene.watch(240)
    assert scene[label].phase is Phase.STOPPED and not scene.steps()


def test_a_bid_that_drops_from_the_queue_unseen_does_not_get_its_machine_banned():
    scene, label, *_ = bidding(3)
    scene.halt(label)
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(35)
    assert scene.steps() == {label: StepKind.RELEASE} and not scene.snapshot.bans


def test_a_worker_that_comes_back_counts_again_and_teaches_nothing_about_boots():
    scene, label = bidding()
    ratio, boots = scene.snapshot.trend.boot_ratio, scene.snapshot.machines[1].boot_minutes
    evict(scene, label)
    scene.watch(100)
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(30)
    coming = capacity(scene.snapshot, scene.now)
    assert scene[label].phase is Phase.WARMING and coming.jobs_by(1) > 0.7 * coming.booting > 0
    jobs = scene[label].jobs
    scene.bring_up(label)
    scene.watch(5, every=1)
    assert (scene[label].phase, scene[label].jobs, scene[label].fault) == (Phase.WORKING, jobs + 5, None)
    assert capacity(scene.snapshot, scene.now).ready > 50
    assert (scene.snapshot.trend.boot_ratio, scene.snapshot.machines[1].boot_minutes) == (ratio, boots)
    assert scene.snapshot.notes.bids.returns == 1


def test_a_container_that_restarts_while_warming_is_no_slow_boot():
    scene = Scene()
    label = warming(scene)
    scene.show(label, status=RentalStatus.EXITED)
    scene.watch(5)
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(70)
    scene.bring_up(label)
    scene.watch(10)
    assert (scene[label].phase, scene.snapshot.trend.boot_ratio) == (Phase.WORKING, 1.0)


def test_only_the_disk_bills_but_the_limits_count_the_running_price():
    scene, label = bidding(max_usd_per_hour=2.0)
    evict(scene, label)
    before = scene[label].spent_usd
    scene.watch(60)
    assert (scene[label].spent_usd - before, limits.usd_per_hour(scene.snapshot)) == pytest.approx((0.01, 0.01))
    assert "$1.39/h is left" in scene.judge(launch_of(offer(usd=1.5))).refusal


def test_one_listing_that_says_stopped_frees_no_room_and_destroys_nothing():
    scene = Scene(max_usd_per_hour=2.5, use_bids=True)
    plain, bid = *scene.working(1.0), *scene.working(2.0, bid=1.0)
    for label in (plain, bid):
        scene.show(label, status=RentalStatus.STOPPED)
    scene.watch(1)
    assert "max_usd_per_hour" in scene.judge(launch_of(offer(usd=1.0))).refusal
    assert not scene.steps()
    scene.watch(1)
    assert not scene.judge(launch_of(offer(usd=1.0))).refusal


def test_over_a_limit_the_outbid_go_before_the_working():
    scene, _, outbid = bidding(2)
    scene.halt(outbid)
    scene.watch(1)
    for limit in ({"max_usd_per_hour": 1.0}, {"max_usd_per_hour": 9.0, "max_instances": 1}):
        scene.set_policy(**limit)
        assert scene.steps() == {outbid: StepKind.DESTROY}


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda scene: scene.rent(), "another has been rented since"),
        (lambda scene: scene.watch(180), "hasn't come back in 3 hours"),
        (lambda scene: scene.set_policy(use_bids=False), "use_bids is off"),
        (lambda scene: scene.set_policy(max_instances=1), "its room under max_instances"),
        (lambda scene: scene.set_policy(max_usd_per_hour=1.2), "its room under max_usd_per_hour"),
        (lambda scene: scene.set_policy(worker_version="new"), "old version"),
        (lambda scene: scene.add_rule(RuleKind.AVOID, countries=("US",)), "rule 1 rules out its host"),
    ],
)
def test_an_outbid_worker_is_waited_for_until(change, why):
    scene, label = bidding()
    evict(scene, label)
    assert not scene.steps()
    change(scene)
    assert why in reason(scene)


def test_a_dear_disk_is_not_waited_for_as_long():
    scene, label = bidding(terms={**BID, "disk": 0.15})
    evict(scene, label)
    assert not scene.steps()
    scene.watch(90)
    assert "its disk, at $0.150/h, costs more" in reason(scene)


def test_the_limits_hold_when_a_wait_cannot_be_priced(monkeypatch):
    scene, first, second, outbid = bidding(3)
    evict(scene, outbid)
    monkeypatch.setattr(estimates, "start_usd", lambda *_: 1 / 0)
    assert not scene.steps()
    scene.set_policy(max_instances=0)
    assert set(scene.steps()) == {first, second, outbid}


def test_in_observe_mode_an_outbid_worker_is_reported_instead():
    scene, label = bidding(mode=Mode.OBSERVE)
    evict(scene, label)
    scene.watch(240)
    assert not scene.steps() and "was outbid" in scene.alerts()[AlertKind.INSTANCE_STOPPED].text


def test_the_leftover_of_a_bid_that_was_too_low_is_destroyed():
    scene = Scene(use_bids=True)
    label = scene.request(**BID)
    scene.list_rental(label, RentalStatus.STOPPED)
    scene.change(workers=())
    scene.watch(1)
    assert "hadn't finished its boot" in reason(scene)


def test_the_saving_is_net_of_the_boot_that_an_eviction_throws_away():
    scene = Scene(use_bids=True)
    label = scene.rent(**BID)
    scene.show(label, status=RentalStatus.RUNNING)
    scene.watch(55)
    scene.bring_up(label)
    scene.watch(545)
    assert scene.snapshot.notes.bids.saved_usd == pytest.approx(10 * 0.4)
    scene.halt(label)
    scene.watch(65)
    assert scene.snapshot.notes.bids.saved_usd == pytest.approx(10 * 0.4 - 1.01 - 0.8 - 0.01)


def test_evidence_that_comes_late_turns_a_stop_into_an_eviction():
    scene, label = bidding()
    scene.halt(label, outbid=False)
    scene.watch(10)
    assert (scene[label].phase, scene.steps()) == (Phase.STOPPED, {})
    scene.show(label, outbid=True)
    scene.watch(1)
    assert (scene[label].phase, scene.snapshot.notes.bids.evictions, scene.alerts()) == (Phase.OUTBID, 1, {})


def test_the_saving_is_measured_against_the_offers_that_would_have_been_rented():
    scene = Scene(use_bids=True, warmup_minutes=0, download_gb=0, provisioning_minutes=1)
    scene.show_offers(offer(800, 0.7), offer(801, 0.8))
    for number in (1, 2, 3):
        step = launch_of(offer(number, 1.0, bid=0.6))
        scene.snapshot = transitions.with_step(scene.snapshot, step, scene.now, label=f"fw-{number}")
        scene.put(transitions.created(scene[f"fw-{number}"], scene.list_rental(f"fw-{number}"), scene.now))
        scene.bring_up(f"fw-{number}")
    scene.watch(60)
    assert scene.snapshot.notes.bids.saved_usd == pytest.approx(3 * (0.7 - 0.6))


def test_the_rate_is_learned_and_a_turn_is_noticed_within_a_few_evictions():
    scene, *labels = bidding(8)
    scene.watch(2 * 24 * 60, every=15)
    assert evictions.market_rate(scene.snapshot, scene.now) < 0.05
    for label in labels[:6]:
        scene.halt(label)
        scene.watch(5)
    assert evictions.market_rate(scene.snapshot, scene.now) > 1
    assert evictions.machine_factor(scene.snapshot, 1) > 1 > evictions.machine_factor(scene.snapshot, 8)


@pytest.mark.parametrize("actor", [ActorKind.PLANNER, ActorKind.MODEL, ActorKind.PERSON])
@pytest.mark.parametrize(
    ("use_bids", "quote", "refusal"),
    [
        (True, offer(bid=0.6), ""),
        (False, offer(bid=0.6), "use_bids is off"),
        (True, offer(bid=1.01), "above its on-demand price of $1.000/h"),
        (True, offer(bid=0.5, min_bid=0.6), "under its lowest bid of $0.600/h"),
        (True, offer(bid=float("nan"), min_bid=0.6), "under its lowest bid"),
        (True, offer().at_bid(0.6), "names no lowest bid"),
    ],
)
def test_which_bids_the_guard_admits(actor, use_bids, quote, refusal):
    verdict = Scene(use_bids=use_bids).judge(launch_of(quote), actor)
    assert refusal in verdict.refusal and bool(refusal) == (verdict.disposition is Disposition.REFUSE)


def test_reading_an_offer_again_never_raises_a_bid():
    chosen = offer(bid=0.6)
    assert repriced(chosen, offer(min_bid=0.6), 1.1) == (chosen, "")
    assert repriced(chosen, offer(usd=2, min_bid=0.5), 1.1) == (replace(offer(usd=2, bid=0.6), min_bid=0.5), "")
    assert "under its lowest bid" in repriced(chosen, offer(min_bid=0.61), 1.1)[1]
    assert "above its on-demand price" in repriced(chosen, offer(usd=0.55, min_bid=0.3), 1.1)[1]
    assert "gone up" in repriced(chosen, offer(min_bid=0.6, disk=0.1), 1.1)[1]
    assert "gone up" in repriced(offer(), offer(usd=1.2, min_bid=0.6), 1.1)[1]


@pytest.mark.parametrize("gap", ["vast.ai is down", "this server is off"])
def test_an_outbid_worker_that_nobody_could_see_is_booked_as_if_it_had_come_back(gap):
    scene, label = bidding()
    evict(scene, label)
    before = scene[label].spent_usd
    scene.watch(5)
    assert scene[label].spent_usd - before == pytest.approx(0.01 * 5 / 60)

    before, scene.vast_up = scene[label].spent_usd, gap != "vast.ai is down"
    scene.watch(60, every=60 if scene.vast_up else 5)
    assert scene[label].spent_usd - before == pytest.approx(0.61)


@pytest.mark.parametrize("terms", [BID, {}], ids=["bid", "on demand"])
def test_a_worker_that_booted_and_halted_while_this_server_was_off_is_booked_as_running(terms):
    scene = Scene(use_bids=True)
    label = scene.rent(**terms)
    scene.halt(label)
    scene.jump(hours=10)
    assert scene[label].spent_usd >= 10 * scene[label].price.per_hour - 1e-9


@pytest.mark.parametrize("adopted", [False, True])
def test_with_bids_off_only_a_bid_that_a_person_adopted_is_waited_for(adopted):
    scene, label = bidding()
    scene.apply(lambda worker, now: replace(worker, adopted=adopted), label)
    scene.snapshot = replace(scene.snapshot, policy=replace(scene.snapshot.policy, use_bids=False))
    evict(scene, label)
    assert scene.steps() == ({} if adopted else {label: StepKind.DESTROY})
