"""The planner in closed loop with a simulated Snark Market, where a proof costs about $0.004."""

from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.backtest.engine import Engine
from fleet.core import estimates
from fleet.core.forecast.capacity import capacity
from fleet.core.values.policy import PolicyValues
from fleet.core.values.steps import StepKind
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.snark_market import SnarkMarket, SnarkTerms
from fleet.sandbox.world import World
from tests.conftest import START
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import offer

GOOD, POOR = 0.005, 0.0005  # FIL a proof


class Seller:
    def __init__(self, depth, fil, *, own_gpus=0, slots=50, ask=0.0, **policy):
        terms = SnarkTerms(fil_per_proof=fil, slots=slots, ask_fil=ask)
        conditions = Conditions(bad_share=0, surprises=False, snark_market=True, snark_terms=terms, own_gpus=own_gpus)
        self.world = World(1, START, conditions=conditions, arrivals=Shape("steady", depth))
        self.engine = Engine(self.world, PolicyValues(**{"usd_per_fil": 3.0, **policy}))
        self.market, self.most_workers = self.world.queue.market, 0

    def run(self, hours):
        for _ in range(round(hours * 12)):
            self.reason = self.engine.tick().reason
            self.most_workers = max(self.most_workers, len(self.world.instances))
            self.world.advance(self.world.now + timedelta(minutes=5))
        return self

    def reprice(self, fil):
        self.market.terms = replace(self.market.terms, fil_per_proof=fil)

    @property
    def ready(self):
        return capacity(self.engine.snapshot, self.world.now).ready

    @property
    def launch_hours(self):
        return [(at - START) / timedelta(hours=1) for at, step in self.engine.sent if step.kind is StepKind.LAUNCH]


@pytest.mark.parametrize("wallet", [{}, {"slots": 0, "ask": GOOD}])
def test_a_good_market_is_filled_within_three_boots_and_no_further(wallet):
    seller = Seller(400, GOOD, **wallet).run(0.1)

    assert seller.run(3 * estimates.typical_boot_minutes(seller.engine.snapshot) / 60 - 0.1).ready >= 320
    assert 380 <= seller.run(7).ready <= 520
    assert "It pays $0.0150 a proof" in seller.reason


@pytest.mark.parametrize(
    ("depth", "fil", "slots", "found"),
    [(400, POOR, 50, "paid $0.0015 a proof"), (400, POOR, 0, "paid $0.0015 a proof"), (0, GOOD, 0, "had no paid work")],
)
def test_a_poor_market_is_only_probed_ever_more_seldom(depth, fil, slots, found):
    seller = Seller(depth, fil, slots=slots).run(24)

    first, second, third = seller.launch_hours
    assert (seller.most_workers, seller.world.instances) == (1, {})
    assert third - second > second - first + 2
    assert found in seller.reason and "the next try is at" in seller.reason


def test_the_fleet_leaves_when_the_price_falls_and_returns_when_a_probe_finds_it_back():
    seller = Seller(250, GOOD).run(5)

    seller.reprice(POOR)
    assert len(seller.run(1).world.instances) == 1
    assert not seller.run(3).world.instances

    seller.reprice(GOOD)
    assert seller.run(9).ready >= 200


def test_a_price_that_covers_the_rent_but_not_boots_and_challenges_brings_no_growth():
    seller = Seller(400, GOOD, own_gpus=1, slots=0)
    rent = min(
        quote.price.per_hour / estimates.host_rate(seller.engine.snapshot, quote.host)
        for quote in seller.world.search()
    )
    seller.reprice(1.1 * rent / 3)

    assert not seller.run(4).launch_hours
    assert "with its boot and its challenge proofs" in seller.reason
    seller.reprice(GOOD)
    assert seller.run(1).launch_hours


def test_a_value_for_each_job_serves_where_fil_has_no_price():
    assert Seller(400, POOR, usd_per_fil=None, usd_earned_per_job=0.015).run(4).ready >= 320
    assert not Seller(400, GOOD, usd_per_fil=None, usd_earned_per_job=0.001).run(3).world.instances


def test_without_any_price_one_prover_sells_and_the_plan_asks_for_one():
    seller = Seller(400, POOR, usd_per_fil=None).run(8)

    assert len(seller.world.instances) == 1 and seller.most_workers <= 2  # a bargain may take its place
    assert "doesn't grow for it. Set usd_per_fil" in seller.reason


def test_with_only_a_limit_for_each_job_the_market_is_served_and_the_plan_asks_for_a_price():
    seller = Seller(200, POOR, usd_per_fil=None, max_usd_per_job=0.012).run(2)

    ready = [seller.run(1).ready for _ in range(8)]  # it feels for the depth from both sides
    assert 150 <= sum(ready) / len(ready) <= 330
    assert "Set usd_per_fil" in seller.reason


def test_a_worker_that_dies_in_a_paying_market_is_replaced_at_once():
    seller = Seller(50, GOOD, max_instances=1).run(4)

    seller.world.destroy(next(iter(seller.world.instances)))

    assert len(seller.run(0.25).launch_hours) == 2


@pytest.mark.parametrize(("fil", "workers"), [(GOOD, 1), (POOR, 0)])
def test_payments_that_cannot_be_read_for_a_while_change_nothing(monkeypatch, fil, workers):
    seller = Seller(100, fil, max_instances=1).run(2.5)

    monkeypatch.setattr(SnarkMarket, "sales", lambda market, at: None)

    assert (len(seller.run(1).world.instances), len(seller.launch_hours)) == (workers, 1)
    assert seller.engine.snapshot.trend.snark_market.seen_usd == pytest.approx(3 * fil)


def test_no_bargain_is_rented_that_could_not_take_a_workers_place():
    desk = Desk(usd_earned_per_job=0.015)
    desk.working(1, 0.80, rate=240, num_gpus=4, cpu_ram_gb=1024)
    desk.offers(offer(900, 0.12))
    desk.flow(150, 30, self_limited=True)
    assert desk.steps() == []

    desk.offers(offer(900, 0.12), offer(901, 0.45, num_gpus=3, cpu_ram_gb=768))
    assert desk.steps() == [(StepKind.LAUNCH, 901)]


def test_the_floors_hold_in_a_market_that_does_not_pay():
    assert len(Seller(400, POOR, min_instances=2).run(4).world.instances) == 2
