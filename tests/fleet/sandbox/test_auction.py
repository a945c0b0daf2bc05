from statistics import quantiles

import pytest

from fleet.core.values.market import RentalStatus
from fleet.sandbox import store
from fleet.sandbox.account import GpuConflict
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.instance import State
from tests.fleet.sandbox.test_world import rent, status, wait


def steady_offer(world, hours=2, siblings=False):
    """One GPU, on a machine whose prices and other renters stay as they are for a while."""
    offers = world.search()
    pairs = {quote.host.machine_id for quote in offers if quote.host.num_gpus == 2 and quote.id // 10 % 10 == 0}
    return next(
        quote
        for quote in offers
        if quote.host.num_gpus == 1
        and world.market.machines[quote.host.machine_id].next_change(world.time) > world.time + hours * 3600
        and (not siblings or quote.host.machine_id in pairs)
    )


def bid_on(world, offer, factor=1.0, label="w"):
    return world.instances[world.create(offer.id, label, bid=offer.min_bid * factor)]


def bid_everywhere(world, factor=1.0):
    offered = world.with_floors(world.market.offers(world.time, 150, world.unavailable()))
    offers = {quote.host.machine_id: quote for quote in offered}
    return [bid_on(world, offer, factor, label="") for offer in list(offers.values())[:120]]


def test_floors_are_spread_around_two_thirds_of_the_price_and_move(world):
    def shares():
        return {q.id: q.min_bid / q.price.gpu_per_hour for q in world.market.offers(world.time, 150, {})}

    before = shares()
    deciles = quantiles(before.values(), n=10)
    assert 0.3 < deciles[0] < 0.5 < deciles[4] < 0.75 < 0.9 < deciles[8] < 1.15
    assert max(before.values()) > 1
    wait(world, hours=11)
    assert all(share != before.get(offer) for offer, share in shares().items())


def test_a_bid_below_the_floor_rents_nothing_unless_it_asks_to_wait(world):
    offer = steady_offer(world)
    assert world.create(offer.id, "w", bid=offer.min_bid - 0.001) is None
    assert not world.instances
    leftover = world.instances[world.create(offer.id, "w", bid=offer.min_bid - 0.001, even_if_too_low=True)]
    wait(world, hours=1)
    assert status(world, leftover) is RentalStatus.STOPPED
    assert world.spent_usd == pytest.approx(offer.price.disk_per_hour)


def test_a_bid_against_our_own_instance_is_refused(world):
    offer = steady_offer(world)
    bid_on(world, offer)
    with pytest.raises(GpuConflict):
        bid_on(world, offer, 2)


def test_a_machines_floor_echoes_our_bid_late_but_a_lower_one_still_runs(make_world):
    world = make_world(evictions_per_hour=0)
    offer = steady_offer(world, siblings=True)
    ours = bid_on(world, offer, 1.5)
    assert world.quote(offer.id + 10).min_bid == offer.min_bid
    wait(world, minutes=21)
    echoed = round(offer.min_bid * 1.5, 3)
    assert next(q for q in world.search() if q.id == offer.id + 10).min_bid == echoed
    world.destroy(ours.id)
    assert world.quote(offer.id).min_bid == echoed
    world.destroy(bid_on(world, offer).id)
    wait(world, minutes=21)
    assert world.quote(offer.id).min_bid == pytest.approx(offer.min_bid, abs=0.001)


def test_an_eviction_loses_the_job_shows_late_bills_only_disk_and_ends_unasked(make_world):
    world = make_world(evictions_per_hour=0, warmup_minutes=5)
    offer = steady_offer(world)
    instance = bid_on(world, offer)
    world.force(instance.id, State.WORKING)
    world.add_jobs(500)
    wait(world, minutes=10)
    assert world.books.usd_per_hour == pytest.approx(offer.min_bid + offer.price.disk_per_hour)
    before = world.demand()

    world.evict(instance.id, minutes=30)
    assert (world.rentals()[0].status, world.demand().workers) == (RentalStatus.RUNNING, ())
    wait(world, seconds=91)
    assert (world.rentals()[0].status, world.rentals()[0].is_bid) == (RentalStatus.STOPPED, True)
    assert world.books.usd_per_hour == offer.price.disk_per_hour
    assert world.quote(offer.id) is None
    assert (world.demand().pending, world.demand().running) == (before.pending, 1)
    wait(world, minutes=9)
    assert (world.demand().pending, world.demand().running) == (before.pending + 1, 0)

    world.stop(instance.id)  # which does not keep it from coming back
    wait(world, minutes=50)
    (worker,) = world.demand().workers
    assert worker.name == "w"
    assert 0 < worker.completed == world.books.jobs_done - before.completed
    assert (world.books.evictions, world.books.jobs_evicted, world.books.jobs_lost) == (1, 1, 0)


@pytest.mark.parametrize(("rate", "hours"), [(0.1, 3), (2, 0.15)])
def test_bids_are_evicted_at_the_rate_of_the_conditions(make_world, rate, hours):
    world = make_world(evictions_per_hour=rate)
    for _ in range(8):
        bids = bid_everywhere(world)
        wait(world, hours=hours / 2)
        for instance in bids:
            world.destroy(instance.id)
    evictions, held = world.books.evictions, world.books.bid_hours
    assert evictions / held == pytest.approx(rate, rel=0.3)


def test_a_storm_evicts_booting_bids_however_high_and_some_never_return(make_world):
    world = make_world(evictions_per_hour=0, stormy_from_hour=0.25)
    bids = bid_everywhere(world, factor=10)
    wait(world, minutes=15)
    assert world.books.evictions == 0
    wait(world, minutes=15)
    assert sum(instance.evictions and instance.ready_at is None for instance in bids) > 10
    assert all(rival.bid_per_gpu is None for rival in world.auction.rivals)
    wait(world, hours=12)
    assert max(instance.evictions for instance in bids) >= 3
    assert any(instance.state is State.OUTBID and instance.contest_at is None for instance in bids)


def test_a_higher_bid_raises_the_floor_and_leaves_the_offer_on_demand(make_world):
    world = make_world(evictions_per_hour=4)
    bids = bid_everywhere(world)
    wait(world, minutes=5)
    offers = [(i, world.quote(i.offer_id)) for i in bids if i.state is State.OUTBID]
    assert {offer is None for _, offer in offers} == {True, False}
    assert all(offer.min_bid > instance.gpu_per_hour for instance, offer in offers if offer)


def test_without_bids_the_eviction_rate_changes_nothing(make_world):
    def outcome(rate):
        world = make_world(Shape("bursty", 200), surprises=True, evictions_per_hour=rate)
        rent(world)
        wait(world, hours=12)
        return world.books.instances, world.queue, world.search()

    assert outcome(0) == outcome(4)


def test_a_world_with_bids_goes_on_alike_after_being_stored_or_read_often(make_world):
    often, stored = (make_world(Shape("bursty", 200), evictions_per_hour=1) for _ in range(2))
    for world in (often, stored):
        for offer in list({quote.host.machine_id: quote for quote in world.search()}.values())[:8]:
            bid_on(world, offer, label=f"w{offer.id}")
    for _ in range(6):
        wait(stored, hours=1)
        stored = store._format().validate_json(store._format().dump_json(stored))
        for _ in range(20):
            wait(often, minutes=3)
            often.rentals(), often.search()
    assert often.books.evictions > 3
    assert (often.instances, often.queue, often.rentals()) == (stored.instances, stored.queue, stored.rentals())
