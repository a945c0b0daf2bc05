from dataclasses import replace

import pytest

from fleet.core.forecast import need
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Purpose
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import offer

LAUNCH, RELEASE = StepKind.LAUNCH, StepKind.RELEASE


def test_the_worst_value_leaves_first_not_the_highest_price():
    desk = Desk()
    desk.working(usd=0.60, rate=200)
    slow = desk.working(usd=0.25, rate=30)
    desk.working(usd=0.30, rate=60)
    desk.flow(255, 3)
    assert desk.steps() == [(RELEASE, slow)]


def test_a_large_worst_worker_does_not_shield_idle_small_ones_for_ever():
    desk = Desk()
    desk.working(usd=1.6, rate=240)
    small = desk.working(usd=0.3)
    desk.flow(200, 3)
    assert desk.steps() == [(RELEASE, small)]


def test_an_idle_worker_waits_a_while_for_more_work_and_then_leaves():
    desk = Desk()
    desk.working()
    desk.flow(60, 2, pending=20)
    desk.flow(0, 0.5)
    assert desk.steps() == []
    desk.flow(0, 3)
    assert desk.kinds() == [RELEASE]


def test_it_waits_longer_where_work_has_kept_coming_back():
    def leaves_after_lulls_of(hours):
        desk = Desk()
        desk.working()
        for _ in range(6):
            desk.flow(0, hours)
            desk.flow(60, 1)
        desk.flow(0, 2.5)
        return desk.kinds() == [RELEASE]

    assert not leaves_after_lulls_of(3)
    assert leaves_after_lulls_of(12)


def test_a_cheap_worker_stands_by_between_bursts_until_they_stop_coming():
    def leaves(idle_hours):
        desk = Desk()
        desk.working(usd=0.20)
        for _ in range(5):
            desk.flow(0, 7)
            desk.flow(600, 0.5)
        desk.flow(0, idle_hours)
        desk.change(trend=replace(desk.snapshot.trend, launch_usd_per_job=0.012, start_usd_per_rate=0.02))
        return desk.kinds() == [RELEASE]

    assert not leaves(11)
    assert leaves(20)


def test_nobody_stands_by_after_one_long_plateau():
    desk = Desk()
    desk.working(usd=0.20)
    desk.flow(600, 48)
    desk.flow(0, 4)
    desk.change(trend=replace(desk.snapshot.trend, launch_usd_per_job=0.012, start_usd_per_rate=0.02))
    assert desk.kinds() == [RELEASE]


def test_only_arrivals_that_swing_keep_some_capacity_in_hand():
    def kept_after(*rates):
        desk = Desk()
        desk.working(4)
        for rate in (*rates, *rates, *rates, 170):
            desk.flow(rate, 1)
        return need.to_keep(desk.snapshot, desk.snapshot.demand, desk.now)

    assert kept_after(170, 170) == pytest.approx(170, abs=3)
    assert 185 < kept_after(100, 190) < 205


def test_a_trial_and_an_unmatched_instance_are_never_released():
    desk = Desk()
    desk.put(desk.booting(), purpose=Purpose.TRIAL)
    desk.put(desk.working(), adopted=True, name="")
    desk.flow(0, 4)
    assert desk.steps() == []


def test_only_capacity_beyond_the_need_can_be_spared():
    desk = Desk()
    desk.working(3)
    desk.flow(100, 2)
    assert need.can_spare(desk.snapshot, desk.snapshot.workers[0], desk.now)
    desk.flow(170, 3)
    assert not need.can_spare(desk.snapshot, desk.snapshot.workers[0], desk.now)


def busy_desk(hours, *offers):
    desk = Desk()
    desk.working(usd=0.30)
    dear = desk.working(usd=0.50)
    desk.offers(*offers)
    desk.flow(118, hours, pending=60, waited_minutes=30)
    return desk, dear


def test_a_worker_is_replaced_when_the_saving_repays_the_warm_up():
    desk, dear = busy_desk(30, offer(900, 0.20))
    (step,) = desk.plan().steps
    assert (step.kind, step.quote.id) == (LAUNCH, 900)
    assert "should save" in step.reason

    desk.carry_out(step)
    assert desk.steps() == []
    desk.change(workers=desk.snapshot.workers[:-1])
    desk.working(usd=0.20)
    desk.offers()
    desk.flow(118, 1)
    assert desk.steps() == [(RELEASE, dear)]


def test_a_worker_far_too_large_for_the_work_gives_way_to_a_small_one():
    desk = Desk()
    large = desk.working(usd=0.60, rate=240)
    desk.offers(offer(900, 0.25))
    desk.flow(40, 30)
    assert desk.steps() == [(LAUNCH, 900)]
    desk.working(usd=0.25)
    desk.flow(40, 1)
    assert desk.steps() == [(RELEASE, large)]


def test_a_small_saving_replaces_nobody():
    desk, _ = busy_desk(30, offer(900, 0.48))
    assert desk.steps() == []


def test_a_dear_download_can_outweigh_the_saving():
    desk, _ = busy_desk(30, offer(900, 0.20, per_gb=0.2))
    assert desk.steps() == []


def test_work_that_has_only_just_begun_replaces_nobody():
    desk, _ = busy_desk(1, offer(900, 0.20))
    assert desk.steps() == []
