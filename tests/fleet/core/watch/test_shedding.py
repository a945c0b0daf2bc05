import random
from datetime import timedelta
from itertools import combinations

import pytest

from fleet.core.estimates import worker_rate
from fleet.core.money.limits import launch_refusal
from fleet.core.values.policy import RuleKind
from fleet.core.values.spend import spent_today, with_spent
from fleet.core.values.worker import ACTIVE
from fleet.core.watch import shedding
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import Scene, offer


def test_outbid_bids_do_not_take_the_room_of_a_worker_that_fits():
    scene = Scene(use_bids=True)
    outbid = scene.working(1.0, 1.0, bid=0.2)
    [fits] = scene.working(0.5, rate=30)
    [best] = scene.working(0.8, rate=120)
    for label in outbid:
        scene.halt(label)
    scene.watch(30)
    scene.set_policy(max_usd_per_hour=0.6)
    assert {cut.worker.label for cut in shedding.cuts(scene.snapshot, scene.now)} == {*outbid, best}
    assert fits not in scene.steps()


@pytest.mark.parametrize("limit", [{"max_usd_per_hour": 1.2}, {"max_instances": 1}, {"max_usd_per_day": 6}])
def test_one_that_is_still_loading_goes_before_one_that_works(limit):
    scene = Scene()
    scene.working(1.0)
    loading = scene.rent(0.9)
    scene.watch(1)
    scene.set_policy(**limit)
    assert scene.steps().keys() == {loading}


def test_two_limits_lowered_together_keep_the_worker_that_fits_both():
    scene = Scene()
    [large] = scene.working(1.5, rate=200)
    scene.working(0.6)
    scene.watch(30)
    scene.set_policy(max_instances=1, max_usd_per_hour=1.0)
    assert scene.steps().keys() == {large}


@pytest.mark.parametrize("seed", range(40))
def test_what_stays_does_nearly_the_most_work_of_any_set_that_fits(seed):
    dice = random.Random(seed)
    limit = dice.uniform(0.2, 5)
    desk = Desk(max_usd_per_hour=limit)
    for _ in range(dice.randint(2, 9)):
        desk.working(1, dice.uniform(0.2, 1.9), rate=dice.randint(30, 240))
    workers = desk.snapshot.workers
    leaving = {cut.worker.label for cut in shedding.cuts(desk.snapshot, desk.now)}
    kept = [worker for worker in workers if worker.label not in leaving]

    def work(chosen):
        fits = sum(worker.price.per_hour for worker in chosen) <= limit
        return sum(worker_rate(desk.snapshot, worker) for worker in chosen) if fits else -1000

    best = max(work(chosen) for size in range(len(workers) + 1) for chosen in combinations(workers, size))
    assert work(kept) >= 0.95 * best


def test_a_large_fleet_is_cut_to_its_best_value_and_leaves_no_room_unused():
    desk = Desk(max_usd_per_hour=50, max_instances=300, max_usd_per_day=10**6)
    for number in range(300):
        desk.working(1, 0.25 + number % 3 / 4)
    leaving = [cut.worker.price.per_hour for cut in shedding.cuts(desk.snapshot, desk.now)]
    assert sorted(leaving) == [0.5] * 50 + [0.75] * 100


@pytest.mark.parametrize("starts_in_hours", [3, 10, 20])
def test_a_daily_cap_that_starts_later_is_planned_for_and_the_work_never_stops(starts_in_hours):
    scene = Scene()
    starts_at = scene.now + timedelta(hours=starts_in_hours)
    scene.add_rule(RuleKind.CAP, usd_per_day=40, starts_at=starts_at)
    for _ in range(40 * 4):
        while not launch_refusal(scene.snapshot, offer(900, 0.4), scene.now):
            scene.bring_up(scene.rent(0.4))
        scene.watch(15, every=15)
        scene.obey()
        assert any(worker.phase in ACTIVE for worker in scene.snapshot.workers)
        assert scene.now < starts_at or spent_today(scene.snapshot.spend, scene.now) <= 40
    assert "cap rule 1" in launch_refusal(scene.snapshot, offer(900, 1.9), scene.now).sentence


def test_spend_that_will_have_left_the_day_does_not_count_against_a_later_cap():
    scene = Scene()
    scene.working(1.0)
    long_ago = scene.now - timedelta(hours=22)
    scene.change(spend=with_spent(scene.snapshot.spend, 100, long_ago, long_ago))
    scene.add_rule(RuleKind.CAP, usd_per_day=40, starts_at=scene.now + timedelta(hours=3))
    assert (launch_refusal(scene.snapshot, offer(), scene.now), scene.steps()) == (None, {})
