"""Bids through the real ledger, watch and client, against the sandbox on a loopback port."""

import pytest

from fleet import store
from fleet.account import adoption, offers
from fleet.controls import operations
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.worker import Phase
from fleet.ledger import actions, proposals
from fleet.models import Action, Instance, Machine, Offer
from fleet.sandbox.auction import Rival
from fleet.sandbox.faults import ApiFault
from fleet.sandbox.instance import State
from tests.fixtures.fleet import ANN, Yard
from tests.story import live_settings

Status = Action.Status


@pytest.fixture
def yard(db, settings, make_world, clock, sandbox_server):
    for name, value in live_settings(sandbox_server).items():
        setattr(settings, name, value)
    yard = Yard(make_world(evictions_per_hour=0), clock)
    yard.set(mode="auto", image="prover:1", min_instances=1, max_usd_per_day=250)
    return yard


def fresh(instance):
    return Instance.objects.get(id=instance.id)


def raise_floor(world, quote):
    share = world.market.share(quote.id)
    rival = Rival(machine_id=share.machine.id, positions=share.positions, bid_per_gpu=quote.min_bid * 1.05, until=1e9)
    world.auction.rivals.append(rival)


def test_a_bid_is_billed_at_its_price_and_keeps_its_on_demand_price(yard):
    instance = yard.worker(bid=True)
    yard.wait(60, every=15)
    rented, instance = yard.world.instances[instance.instance_id], fresh(instance)
    assert rented.gpu_per_hour == instance.price.gpu_per_hour < instance.price.on_demand_per_hour
    assert instance.price.on_demand_per_hour == pytest.approx(rented.on_demand_per_hour)
    assert instance.price.per_hour == pytest.approx(yard.world.books.usd_per_hour)
    assert "with a bid of" in instance.actions.get().outcome


def test_a_trial_is_rented_on_demand(yard):
    yard.set(use_bids=True, min_instances=0)
    assert yard.best_offer().price.is_bid
    assert not yard.world.instances[operations.try_one_worker("ann").instance.instance_id].is_bid


def test_with_bids_off_a_bid_is_refused(yard):
    quote = yard.best_offer()
    action = actions.submit(Step(kind=StepKind.LAUNCH, quote=quote.at_bid(quote.min_bid), reason="Cheap."), ANN)
    assert (action.status, yard.world.instances) == (Status.REFUSED, {})
    assert "use_bids is off" in action.outcome


def test_an_evicted_worker_is_outbid_not_sick_and_works_again_when_it_returns(yard):
    instance = yard.worker(bid=True)
    yard.set(mode="observe")  # so that it is waited for
    yard.world.evict(instance.instance_id, minutes=10)
    yard.wait(6, every=2)
    outbid, machine = fresh(instance), Machine.objects.get(id=instance.machine_id)
    assert (outbid.phase, outbid.fault, outbid.evictions) == (Phase.OUTBID, "", 1)
    assert (machine.evictions, machine.failures, machine.ban) == (1, 0, None)

    yard.wait(70, every=10)
    assert fresh(instance).phase == Phase.WORKING
    told = [event.text for event in instance.events.all()]
    assert told.index("Another renter took its GPUs.") < told.index("It won its GPUs back.")


def test_an_outbid_worker_that_was_replaced_is_destroyed_before_it_can_return(yard):
    instance = yard.worker(bid=True)
    yard.world.evict(instance.instance_id, minutes=30)
    yard.wait(4, every=2)
    [launch] = yard.run_planner()
    yard.wait(4, every=2)
    assert list(yard.world.instances) == [launch.instance.instance_id]


def test_a_bid_that_a_person_stops_is_not_counted_as_evicted(yard):
    instance = yard.worker(bid=True)
    operations.act_on(instance, StepKind.STOP, ANN)
    yard.wait(10)
    assert (fresh(instance).phase, store.load().notes.bids.evictions) == (Phase.STOPPED, 0)


@pytest.mark.parametrize(
    ("faults", "leftovers"),
    [
        ([ApiFault.BID_TOO_LOW], 0),
        ([ApiFault.BID_LEFT_STOPPED], 0),
        ([ApiFault.BID_LEFT_STOPPED, ApiFault.DESTROY_IGNORED], 1),
        ([ApiFault.BID_LEFT_STOPPED, ApiFault.CREATE_APPEARS_LATE], 1),
        ([ApiFault.BID_LEFT_STOPPED_UNNAMED], 1),
        ([ApiFault.BID_LEFT_STOPPED_UNNAMED, ApiFault.CREATE_APPEARS_LATE], 1),
        ([ApiFault.BID_LEFT_STOPPED_UNNAMED, ApiFault.CREATE_TWICE], 2),
    ],
)
def test_a_bid_that_was_too_low_leaves_nothing_billing_and_blames_nobody(yard, faults, leftovers):
    yard.set(mode="observe")  # in which the watch does least
    for fault in faults:
        yard.world.inject(fault, times=1)
    action = yard.bid()
    assert (action.status, len(yard.world.instances)) == (Status.FAILED, leftovers)
    assert not Offer.objects.current().filter(id=action.offer_id).exists()

    yard.wait(45 if ApiFault.CREATE_APPEARS_LATE in faults else 10)
    snapshot = store.load()
    assert (yard.world.instances, snapshot.workers, snapshot.bans) == ({}, (), {})
    assert snapshot.notes.bids.evictions == 0
    assert not Machine.objects.filter(failures__gt=0).exists()
    assert not Action.objects.filter(status__in=Action.OPEN).exists()


def test_a_leftover_whose_answer_was_lost_is_destroyed_too(yard):
    yard.world.inject(ApiFault.BID_LEFT_STOPPED, times=1)
    yard.world.inject(ApiFault.CREATE_NO_ANSWER, times=1)
    assert yard.bid().status == Status.DOUBTFUL
    yard.wait(6, every=2)
    assert (yard.world.instances, store.load().workers) == ({}, ())


def proposed_bid(yard):
    yard.set(use_bids=True, max_wait_minutes=600)
    return next(proposal for proposal in yard.proposals(jobs=2000) if proposal.is_bid)


def test_an_approved_bid_is_placed_as_it_was_proposed(yard):
    proposal = proposed_bid(yard)
    yard.wait(1)
    done = proposals.approve(proposal.id, "ann")
    rented = yard.world.instances[done.instance.instance_id]
    assert (rented.is_bid, rented.gpu_per_hour) == (True, proposal.quote.price.gpu_per_hour)


@pytest.mark.parametrize("seen_by", ["the click", "the watch"])
def test_a_proposed_bid_is_not_raised_to_meet_a_floor_that_has_risen(yard, seen_by):
    proposal = proposed_bid(yard)
    raise_floor(yard.world, proposal.quote)
    if seen_by == "the click":
        proposals.approve(proposal.id, "ann")
    else:
        offers.refresh(force=True)
        yard.wait(1)
    proposal.refresh_from_db()
    assert (proposal.status, yard.world.instances) == (Status.EXPIRED, {})
    assert "lowest bid" in proposal.outcome


def test_a_bid_that_somebody_placed_by_hand_stays_a_bid_when_it_is_adopted(yard):
    quote = yard.world.search()[0]
    yard.world.force(yard.world.create(quote.id, "mine", bid=quote.min_bid), State.WORKING)
    yard.wait(1)
    adopted = adoption.adopt(adoption.foreign().get(), "mine")
    assert (adopted.is_bid, adopted.on_demand_usd_per_hour) == (True, None)
    yard.world.evict(adopted.instance_id)
    yard.wait(2, every=2)
    assert fresh(adopted).phase == Phase.OUTBID
