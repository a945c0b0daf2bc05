from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.core.guard import transitions
from fleet.core.guard.eligibility import exclusion
from fleet.core.money.limits import launch_refusal, return_refusal
from fleet.core.rules import same_gpu
from fleet.core.values.alert_kinds import AlertKind, Severity
from fleet.core.values.market import Price, RentalStatus
from fleet.core.values.policy import Mode, RuleKind
from fleet.core.values.records import Ban
from fleet.core.values.spend import spent_this_month, spent_today, with_spent
from fleet.core.values.steps import StepKind
from tests.conftest import START
from tests.fleet.core.scene import Scene, offer


def refusal(scene, usd=1.0, **terms):
    refused = launch_refusal(scene.snapshot, offer(900, usd, **terms), scene.now)
    return refused.sentence if refused else ""


def excluded(scene, quote):
    return str(exclusion(scene.snapshot, quote, scene.now) or "")


def spend(scene, usd, hours_ago=0):
    at = scene.now - timedelta(hours=hours_ago)
    scene.change(spend=with_spent(scene.snapshot.spend, usd, at, at))


def test_the_hourly_limit_counts_booting_draining_stopped_and_perhaps_rented_instances():
    scene = Scene(max_usd_per_hour=4.0)
    draining, stopped = scene.working(0.9, 0.9, disk=0.1)
    scene.apply(transitions.released, draining)
    scene.apply(transitions.stopped, stopped)
    scene.rent()
    scene.request()
    assert refusal(scene, 0.9) == ""
    assert "$0.90/h is left of $4.00/h (max_usd_per_hour)" in refusal(scene, 0.91)


@pytest.mark.parametrize(
    ("policy", "named"),
    [
        ({"max_instances": 1}, "max_instances"),
        ({"max_offer_usd_per_hour": 0.99}, "max_offer_usd_per_hour"),
        ({"max_usd_per_job": 0.016}, "max_usd_per_job"),
        ({"max_usd_per_day": 16}, "max_usd_per_day"),
        ({"max_usd_per_month": 48}, "max_usd_per_month"),
    ],
)
def test_a_refusal_names_its_limit(policy, named):
    scene = Scene(**policy)
    scene.request()
    assert named in refusal(scene)


def test_nothing_is_launched_without_credit():
    scene = Scene()
    scene.credit = 0
    scene.watch()
    assert "no credit" in refusal(scene)


@pytest.mark.parametrize(("unattended", "limit"), [(None, 3), (3, 6), (23, 6)])
def test_a_lone_worker_needs_only_its_download_warm_up_an_hour_its_drain_and_the_reserve(unattended, limit):
    scene = Scene(max_usd_per_day=limit, max_unattended_hours=unattended)
    assert refusal(scene) == ""
    assert "max_usd_per_day" in refusal(scene, per_gb=0.01)
    assert "max_usd_per_day" in refusal(scene, download_mbps=100)


@pytest.mark.parametrize(("hours_ago", "admitted"), [(23.5, True), (12, False)])
def test_spend_that_is_about_to_leave_the_rolling_day_makes_room(hours_ago, admitted):
    scene = Scene(max_usd_per_day=20)
    spend(scene, 18, hours_ago)
    assert (refusal(scene) == "") is admitted


def test_the_months_limit_starts_afresh_at_its_end():
    scene = Scene(max_usd_per_month=100)
    scene.jump(days=29, hours=11)
    spend(scene, 93.5)
    assert refusal(scene) == ""
    spend(scene, 1)
    assert "max_usd_per_month" in refusal(scene)


def test_lowering_the_hourly_limit_sheds_the_worst_value_and_the_gap_is_not_refilled():
    scene = Scene()
    _, worst, _ = scene.working(1.0, 1.5, 0.5)
    scene.set_policy(max_usd_per_hour=2.5)
    scene.watch()
    assert scene.steps() == {worst: StepKind.RELEASE}
    assert "max_usd_per_hour" in scene.alerts()[AlertKind.BUDGET_REACHED].text
    scene.obey()
    assert scene.steps() == {}
    assert return_refusal(scene.snapshot, scene[worst], scene.now)
    scene.destroy(worst)
    scene.watch(300)
    assert "stays at that size" in refusal(scene, 0.5)
    scene.set_policy(max_usd_per_hour=2.6)
    assert refusal(scene, 0.5) == ""


def test_shedding_keeps_a_small_worker_that_still_fits():
    scene = Scene()
    scene.working(0.2, rate=9)
    [big] = scene.working(1.2)
    scene.working(1.0)
    scene.watch(30)
    scene.set_policy(max_usd_per_hour=1.5)
    assert scene.steps() == {big: StepKind.RELEASE}


def test_over_the_instance_limit_a_stopped_instance_goes_before_a_working_one():
    scene = Scene()
    stopped, worst, _ = scene.working(0.5, 1.5, 1.0)
    scene.show(stopped, status=RentalStatus.STOPPED)
    scene.watch()
    scene.set_policy(max_instances=1)
    assert scene.steps() == {stopped: StepKind.DESTROY, worst: StepKind.RELEASE}


def test_no_healthy_worker_is_shed_where_removing_a_sick_one_is_enough():
    scene = Scene()
    sick, _ = scene.working(0.5, 1.5)
    scene.idle(sick)
    scene.watch(30)
    scene.set_policy(max_instances=1)
    assert scene.steps().keys() == {sick}


@pytest.mark.parametrize(("usd", "shed"), [(1.5, False), (2.5, True)])
def test_a_price_rise_raises_an_alert_and_past_the_offer_limit_sheds_and_bans(usd, shed):
    scene = Scene()
    [label] = scene.working(1.0)
    scene.show(label, price=Price(gpu_per_hour=usd))
    scene.watch()
    assert f"now costs ${usd:.2f}/h" in scene.alerts()[AlertKind.PRICE_ROSE].text
    assert (label in scene.steps(), 1 in scene.snapshot.bans) == (shed, shed)


def test_in_observe_mode_a_passed_limit_only_raises_a_critical_alert():
    scene = Scene(mode=Mode.OBSERVE, max_usd_per_hour=0.5)
    scene.working(1.0)
    assert (scene.steps(), scene.alerts()[AlertKind.BUDGET_REACHED].severity) == ({}, Severity.CRITICAL)


def greedy(scene, hours):
    """Rents whenever the limits allow, and uses every drain to the full. Yields after each watch."""
    for _ in range(hours * 6):
        while not refusal(scene, per_gb=0.002):
            scene.bring_up(scene.rent(per_gb=0.002))
        scene.watch(10, every=10)
        scene.obey()
        yield


def test_under_the_day_limit_a_greedy_fleet_is_cut_once_and_then_settles():
    scene, sizes = Scene(max_usd_per_day=100), []
    for _ in greedy(scene, 4 * 24):
        assert spent_today(scene.snapshot.spend, scene.now) <= 100
        sizes.append(len(scene.snapshot.workers))
    assert min(sizes) >= 1
    assert set(sizes[30 * 6 :]) == {3}
    assert len({worker.phase_since for worker in scene.gone.values()}) == 1


def test_a_day_limit_too_small_for_one_worker_buys_one_shift_a_day():
    scene = Scene(max_usd_per_day=8, max_unattended_hours=None)
    for _ in greedy(scene, 3 * 24):
        assert spent_today(scene.snapshot.spend, scene.now) <= 8
    assert len(scene.gone) == 3
    assert min(worker.spent_usd for worker in scene.gone.values()) > 7


def test_even_the_last_worker_leaves_the_money_for_a_dead_server():
    scene = Scene(max_usd_per_day=8)
    for _ in greedy(scene, 20):
        until_the_timers_fire = 3 * sum(worker.price.per_hour for worker in scene.snapshot.workers)
        assert spent_today(scene.snapshot.spend, scene.now) + until_the_timers_fire <= 8
    assert min(worker.spent_usd for worker in scene.gone.values()) > 4


def test_the_month_limit_is_used_but_never_passed():
    scene = Scene(max_usd_per_month=80)
    for _ in greedy(scene, 4 * 24):
        assert spent_this_month(scene.snapshot.spend, scene.now) <= 80
    assert spent_this_month(scene.snapshot.spend, scene.now) > 75
    assert {worker.requested_at for worker in scene.gone.values()} == {START}


def test_a_cap_rule_tightens_policy_but_never_loosens_it():
    scene = Scene(max_usd_per_hour=2, max_instances=5)
    scene.add_rule(RuleKind.CAP, usd_per_hour=50)
    scene.add_rule(RuleKind.CAP, instances=50)
    scene.request(1.5)
    assert "max_usd_per_hour" in refusal(scene)
    scene.add_rule(RuleKind.CAP, instances=1)
    assert "cap rule 3" in refusal(scene, 0.1)


def test_a_cap_rule_binds_only_once_confirmed_and_until_its_end():
    scene = Scene()
    scene.add_rule(RuleKind.CAP, usd_per_hour=0.5, confirmed=False)
    assert refusal(scene) == ""
    scene.add_rule(RuleKind.CAP, usd_per_hour=0.5, ends_at=scene.now + timedelta(hours=1))
    assert "cap rule 2" in refusal(scene)
    scene.watch(60)
    assert refusal(scene) == ""


def test_the_fleet_drains_in_time_for_a_cap_that_starts_later():
    scene = Scene()
    _, worst = scene.working(1.0, 1.5)
    scene.add_rule(RuleKind.CAP, usd_per_hour=2, starts_at=scene.now + timedelta(hours=4))
    assert refusal(scene) == ""
    scene.watch(195)
    assert scene.steps() == {}
    assert "cap rule 1" in refusal(scene)
    scene.watch()
    assert scene.steps() == {worst: StepKind.RELEASE}


@pytest.mark.parametrize(
    ("terms", "why"),
    [
        ({"cpu_ram_gb": 128}, "RAM"),
        ({"gpu_ram_gb": 8}, "VRAM"),
        ({"cpu_cores": 8}, "cores"),
        ({"download_mbps": 50}, "Mbit/s"),
        ({"cuda": 12.4}, "CUDA"),
        ({"reliability": 0.5}, "reliability"),
        ({"verified": False}, "verified"),
        ({"gpu_name": "RTX 4090 D"}, "GPU models"),
        ({"usd": 2.5}, "max_offer_usd_per_hour"),
        ({"ends_at": START + timedelta(hours=3)}, "contract"),
    ],
)
def test_an_offer_outside_the_filter_is_excluded(terms, why):
    scene = Scene(gpu_names=("rtx_4090",))
    assert excluded(scene, offer()) == ""
    assert why in excluded(scene, offer(**terms))


@pytest.mark.parametrize(
    ("wanted", "name", "same"),
    [
        ("H100", "H100 SXM", True),
        ("NVIDIA GeForce RTX 4090", "RTX 4090", True),
        ("H100 NVL", "H100 SXM", False),
        ("RTX 3090", "RTX 3090 Ti", False),
    ],
)
def test_gpu_names_match_as_people_write_them(wanted, name, same):
    assert same_gpu(wanted, name) is same


def test_an_offer_with_too_little_disk_is_excluded():
    assert "disk" in excluded(Scene(), replace(offer(), disk_gb=100))


def test_a_ban_excludes_until_it_expires():
    scene = Scene()
    scene.change(bans={900: Ban(reason="slow", until=scene.now + timedelta(minutes=5))})
    assert "banned: slow" in excluded(scene, offer())
    scene.watch()
    assert excluded(scene, offer()) == ""


@pytest.mark.parametrize(("gpu_ids", "shared"), [((2, 3), True), ((), True), ((3, 4), False)])
def test_an_offer_that_may_share_our_gpus_is_excluded(gpu_ids, shared):
    scene = Scene()
    scene.request(machine_id=900, gpu_ids=(1, 2))
    assert bool(excluded(scene, offer(gpu_ids=gpu_ids))) is shared


@pytest.mark.parametrize(
    "subject", [{"countries": ("no",)}, {"gpu_names": ("5090",)}, {"machine_ids": (5,)}, {"host_ids": (6,)}]
)
def test_an_avoid_rule_excludes_its_subject_alone(subject):
    scene = Scene()
    scene.add_rule(RuleKind.AVOID, **subject)
    assert excluded(scene, offer(5, host_id=6, country="NO", gpu_name="RTX 5090")) == "avoided by rule 1"
    assert excluded(scene, offer()) == ""


@pytest.mark.parametrize(
    ("confirmed", "pending", "elsewhere", "yields"),
    [(False, 5000, False, True), (True, 5000, False, False), (False, 0, False, False), (False, 5000, True, False)],
)
def test_an_unconfirmed_avoid_rule_yields_only_when_it_would_make_work_late(confirmed, pending, elsewhere, yields):
    scene = Scene(max_wait_minutes=30)
    scene.pending = pending
    scene.watch(30)
    scene.add_rule(RuleKind.AVOID, countries=("NO",), confirmed=confirmed)
    norwegian = offer(country="NO")
    scene.show_offers(norwegian, *[offer(901)] * elsewhere)
    assert (excluded(scene, norwegian) == "") is yields


@pytest.mark.parametrize(("credit", "severity"), [(30, None), (20, "warning"), (3, "critical"), (0, "critical")])
def test_low_credit_is_judged_by_its_runway(credit, severity):
    scene = Scene()
    scene.credit = credit
    scene.working(1.0)
    alert = scene.alerts().get(AlertKind.CREDIT_LOW)
    assert (alert and alert.severity) == severity


def test_the_refusal_of_a_price_knows_its_limit():
    scene = Scene()
    assert launch_refusal(scene.snapshot, offer(900, 2.5), scene.now).limit == "max_offer_usd_per_hour"
