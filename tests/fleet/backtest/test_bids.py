"""Bids in closed loop with the simulated market."""

from dataclasses import replace

import pytest

from fleet.backtest import engine, rig, tuning
from fleet.backtest.peers import KEDA
from fleet.core.values.policy import PolicyValues
from fleet.core.values.steps import StepKind
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.instance import State
from tests.fleet.backtest.test_engine import scenario

SETTINGS = "jobs_per_gpu=72, scale_down_minutes=60, min_gpus=0"


def day(rate, *, use_bids=True):
    policy = PolicyValues(use_bids=use_bids)
    return scenario(Shape("steady", 400), 24, policy, evictions_per_hour=rate, bad_share=0, surprises=False)


def lived(each):
    world = each.new_world()
    ours = engine.Engine(world, each.policy)
    for _ in each.ticks(world):
        ours.tick()
    return world, ours


@pytest.fixture(scope="module")
def on_demand():
    return engine.replay(day(0.1, use_bids=False))


def test_with_bids_off_the_eviction_rate_changes_nothing(on_demand):
    assert engine.replay(day(2, use_bids=False)) == on_demand


def test_a_calm_market_is_cheaper_and_our_books_agree_with_its_own(on_demand):
    world, ours = lived(day(0.1))
    books, record = world.books, ours.snapshot.notes.bids
    assert books.spent() / books.jobs_done < 0.9 * on_demand.usd_per_job
    assert books.on_time_share(120) >= 0.95
    assert record.evictions == pytest.approx(books.evictions, abs=1) and books.evictions > 3
    assert record.hours == pytest.approx(books.bid_hours, rel=0.03)
    assert books.spent() * 0.98 <= ours.spent_usd <= books.spent() * 1.1
    assert not ours.snapshot.bans


def test_a_stormy_market_is_soon_left_alone_with_nothing_outbid_left_billing(on_demand):
    world, ours = lived(day(4))
    bids = [step for _, step in ours.sent if step.kind is StepKind.LAUNCH and step.quote.price.is_bid]
    assert 1 <= len(bids) <= 10
    assert world.books.spent() / world.books.jobs_done < 1.2 * on_demand.usd_per_job
    assert world.books.on_time_share(120) >= 0.95
    assert not any(instance.state is State.OUTBID for instance in world.instances.values())


def test_a_peer_that_bids_on_everything_gains_in_a_calm_market_and_loses_in_a_storm():
    rival, (calm,) = tuning.bidding(KEDA, SETTINGS, [day(0.1)])
    plain, stormy = rig.replay(day(0.1), replace(rival, bids=False)), rig.replay(day(4), rival)
    assert calm.usd_per_job < plain.usd_per_job < stormy.usd_per_job
    assert stormy.on_time < 0.95 <= calm.on_time
