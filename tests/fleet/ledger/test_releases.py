"""Releases and stops through the real watch and ledger."""

from dataclasses import replace

import pytest

from fleet import store
from fleet.controls import operations
from fleet.core.values.steps import Step, StepKind
from fleet.ledger import actions, proposals
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from tests.fixtures.fleet import ANN, PLANNER, Yard


def release(instance, actor=PLANNER):
    return actions.submit(Step(kind=StepKind.RELEASE, label=instance.label, reason="A test."), actor)


def phase(instance):
    instance.refresh_from_db()
    return instance.phase


@pytest.mark.parametrize("queue_is_down", [False, True])
@pytest.mark.parametrize("state", ["loading", "outbid"])
def test_an_instance_released_before_it_runs_is_gone_at_once_and_takes_no_job(yard, clock, state, queue_is_down):
    instance = yard.rent().instance if state == "loading" else yard.worker(bid=True)
    if state == "outbid":
        yard.set(mode="observe")  # or the watch might give it up first
        yard.world.evict(instance.instance_id, minutes=4)
        yard.wait(3, every=1)
    assert phase(instance) == state
    if queue_is_down:
        yard.world.inject(ApiFault.DEMAND_DOWN)
    assert "destroyed before it could take a job" in release(instance, ANN).outcome
    yard.world.add_jobs(50)
    clock.advance(hours=2)
    yard.world.advance(clock.now())
    assert (phase(instance), yard.world.instances, yard.world.queue.pending) == ("gone", {}, 50)


def test_one_that_came_up_since_the_last_listing_drains_like_any_other(yard):
    instance = yard.rent().instance
    yard.world.force(instance.instance_id, State.WORKING)
    yard.world.add_jobs(50)
    assert "gets no more work" in release(instance, ANN).outcome
    yard.wait(5, every=1)
    assert (phase(instance), yard.world.queue.completed, yard.world.queue.run_again) == ("gone", 1, 0)


@pytest.mark.parametrize("how", ["auto", "approved", "drain_all"])
def test_a_long_job_outlasts_the_planners_release_but_not_an_emergency_stop(make_world, db, clock, how):
    yard = Yard(make_world(gpu_jobs_per_hour=0.5), clock)
    yard.set(expected_jobs_per_hour=0.5, max_drain_minutes=10, mode="approve" if how == "approved" else "auto")
    instance = yard.worker()
    yard.world.add_jobs(1)
    yard.wait(1)
    action = release(instance)
    if how == "approved":
        proposals.approve(action.id, "ann")
    yard.wait(30)
    assert phase(instance) == "draining" and "long_drain" in yard.alerts()
    if how == "drain_all":
        operations.drain_all("ann")
    yard.wait(15 if how == "drain_all" else 240, every=15)
    assert (phase(instance), yard.world.queue.completed) == ("gone", int(how != "drain_all"))


def test_a_cordon_that_we_did_not_ask_for_is_lifted(yard):
    instance = yard.worker()
    yard.world.drain(instance.name)
    yard.world.add_jobs(3)
    yard.wait(10, every=1)
    assert (phase(instance), yard.world.queue.completed) == ("working", 3)


@pytest.mark.parametrize("has_inbox", [True, False])
def test_a_bid_that_somebody_stops_in_the_console_keeps_its_disk(make_world, db, clock, has_inbox):
    yard = Yard(make_world(has_inbox=has_inbox, evictions_per_hour=0), clock)
    instance = yard.worker(bid=True)
    yard.world.evict(instance.instance_id, minutes=5)  # an earlier eviction says nothing about this stop
    yard.wait(90)
    assert phase(instance) == "working"
    evictions = instance.evictions
    yard.world.stop(instance.instance_id)
    yard.wait(5, every=1)
    yard.rent()
    yard.wait(4 * 60, every=15)
    assert (phase(instance), instance.evictions) == ("stopped", evictions)
    assert "vast.ai's console" in yard.alerts()["instance_stopped"].text


@pytest.mark.parametrize(
    ("has_inbox", "rival", "expected"),
    [(True, "on demand", "outbid"), (False, "bids", "outbid"), (False, "on demand", "stopped")],
)
def test_an_eviction_is_told_by_its_notice_or_else_by_the_offers_price(
    make_world, db, clock, has_inbox, rival, expected
):
    yard = Yard(make_world(has_inbox=has_inbox), clock)
    instance = yard.worker(bid=True)
    yard.set(mode="observe")  # or the watch might give it up at once
    yard.world.evict(instance.instance_id)
    if rival == "bids":
        rivals = yard.world.auction.rivals
        rivals[-1] = replace(rivals[-1], bid_per_gpu=2 * float(instance.gpu_per_hour))
    yard.wait(5, every=1)
    assert (phase(instance), store.load().notes.bids.evictions) == (expected, int(expected == "outbid"))
    assert ("vast.ai's console" in yard.alerts()["instance_stopped"].text) is (expected == "stopped")
