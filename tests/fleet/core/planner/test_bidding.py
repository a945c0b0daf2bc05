from dataclasses import replace
from datetime import timedelta

from fleet.core.forecast import evictions, need
from fleet.core.guard import transitions
from fleet.core.planner import ranking
from fleet.core.values.policy import RuleKind
from fleet.core.values.records import BidRecord, LaunchHealth, TrackRecord
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Phase
from tests.fleet.core.desk import Desk
from tests.fleet.core.scene import offer

LAUNCH, RELEASE = StepKind.LAUNCH, StepKind.RELEASE
CALM, STORMY = (500, 20), (5, 10)  # hours of bids, and evictions


def market(seen=None, *, days_ago=0, floor=0.15, **policy):
    desk = Desk(**{"use_bids": True, "max_launches_per_run": 20, **policy})
    desk.offers(*(offer(900 + index, 0.30 + index / 1000, min_bid=floor) for index in range(20)))
    if seen:
        at = desk.now - timedelta(days=days_ago)
        chances = evictions.chances_after(BidRecord(), *seen, at)
        record = BidRecord(chances=chances, learned_at=at, hours=seen[0], evictions=seen[1])
        desk.change(notes=replace(desk.snapshot.notes, bids=record))
    return desk


def launches(desk, pending=600, **demand):
    """Whether each is a bid."""
    desk.read(pending=pending, **demand)
    kinds = [step.quote.price.is_bid for step in desk.plan().steps if step.quote]
    assert kinds
    return kinds


def test_in_a_calm_market_the_lowest_bid_is_placed_and_the_reason_says_so():
    desk = market(CALM)
    assert all(launches(desk))
    step = desk.plan().steps[0]
    assert (step.quote.price.gpu_per_hour, step.quote.price.on_demand_per_hour) == (0.15, 0.30)
    assert "It is a bid, and would cost $0.30/h on demand." in step.reason
    assert sorted(desk.ranked()) == list(range(900, 920))


def test_nothing_is_bid_with_bids_off_or_without_a_discount_worth_the_evictions():
    for desk in (market(CALM, use_bids=False), *(market(CALM, floor=floor) for floor in (None, 0.315, 0.4))):
        assert not any(launches(desk))


def test_an_unknown_market_gets_only_a_few_bids():
    kinds = launches(market(), 1200)
    assert 1 <= sum(kinds) <= 5 < len(kinds) / 2


def test_a_stormy_market_gets_no_bids_until_one_is_tried_again():
    assert not any(launches(market(STORMY)))
    assert 1 <= sum(launches(market(STORMY, days_ago=3))) <= 2


def test_a_machine_that_evicts_often_is_passed_over():
    desk = market(CALM)
    desk.change(machines={900: TrackRecord(bid_hours=2, evictions=4), 919: TrackRecord(bid_hours=200)})
    desk.read(pending=600)
    assert (desk.ranked()[0], desk.ranked()[-1]) == (919, 900)


def test_an_eviction_is_priced_at_the_start_of_another_bid():
    snapshot = market((500, 100)).snapshot
    cheap, dear = (ranking.full_price(snapshot, offer(900, price).at_bid(0.15)).gpu_per_hour for price in (0.3, 0.6))
    assert cheap == dear > 0.17


def test_jobs_that_are_too_long_to_survive_go_on_demand():
    seen = (500, 60)
    assert all(launches(market(seen), 10))
    assert not any(launches(market(seen, expected_jobs_per_hour=0.05), 10))


def test_work_near_its_deadline_goes_on_demand():
    assert not any(launches(market(CALM), oldest_pending_seconds=110 * 60))


def test_a_floor_that_is_about_to_start_goes_on_demand_and_a_standing_one_does_not():
    soon = market(CALM)
    soon.rule(RuleKind.FLOOR, in_minutes=60, instances=2)
    assert launches(soon, 0) == [False, False]
    assert launches(market(CALM, min_instances=2), 0) == [True, True]


def test_a_fleet_of_bids_grows_sooner_than_one_on_demand():
    def missing(**terms):
        desk = market(CALM)
        desk.working(5, **terms)
        desk.flow(300, 6, pending=600, waited_minutes=110)
        return need.gap(desk.snapshot, desk.now).for_work

    assert missing(bid=0.15) > missing() + 30


def test_a_probe_of_our_own_image_is_not_a_bid():
    desk = market(CALM)
    desk.change(health=LaunchHealth(halted_at=desk.now))
    assert launches(desk) == [False]


def test_a_floor_that_echoes_our_bid_is_not_driven_up():
    desk, bids = market(CALM), [0.15]
    for gpu in range(8):
        desk.offers(offer(900 + gpu, 0.30, min_bid=round(bids[-1], 3), machine_id=1, gpu_ids=(gpu,)))
        desk.read(pending=2000)
        (step,) = desk.plan().steps
        desk.carry_out(step)
        bids.append(step.quote.price.gpu_per_hour)
    assert set(bids) == {0.15}


def test_a_cheap_bid_replaces_a_dear_worker():
    desk = market(CALM)
    desk.working(4)
    desk.flow(235, 30)
    (step,) = desk.plan().steps
    assert step.quote.price.is_bid and "Moving work to a cheaper one" in step.reason


def test_an_outbid_worker_is_replaced_only_once_the_work_needs_it():
    desk = market(CALM)
    desk.working(3, bid=0.15)
    desk.offers()
    desk.flow(100, 3)
    desk.put("fw-1", phase=Phase.OUTBID)
    desk.offers(offer(900, 0.30))
    assert desk.steps() == []
    desk.put("fw-2", phase=Phase.OUTBID)
    desk.put("fw-3", phase=Phase.OUTBID)
    desk.read(30, pending=50)
    assert desk.steps() == [(LAUNCH, 900)]


def test_turning_bids_off_moves_the_work_to_on_demand_the_new_before_the_old():
    desk = market(CALM, use_bids=False)
    bid = desk.working(bid=0.15)
    desk.flow(55, 3)
    (step,) = desk.plan().steps
    assert not step.quote.price.is_bid and "is a bid and use_bids is off" in step.reason
    desk.carry_out(step)
    assert desk.steps() == []
    successor = transitions.entered(desk.snapshot.workers[-1], Phase.WORKING, desk.now)
    desk.put(successor, ready_at=desk.now, busy_hours=1.0, busy_jobs=60)
    assert desk.steps() == [(RELEASE, bid)]


def test_after_a_burst_the_first_successors_of_bids_only_match_them():
    desk = market(CALM, use_bids=False)
    desk.working(4, bid=0.15)
    desk.flow(100, 3)
    desk.read(5, pending=350)
    assert desk.snapshot.trend.arrivals_per_hour > 480 and not need.gap(desk.snapshot, desk.now).is_open
    steps = desk.plan().steps
    assert [step.kind for step in steps] == [LAUNCH] * 4
    for step in steps:
        desk.carry_out(step)
    assert desk.steps() == []


def test_a_bid_that_a_person_adopted_stays_with_bids_off():
    desk = market(use_bids=False)
    desk.put(desk.working(bid=0.15), adopted=True)
    desk.flow(55, 3)
    assert desk.steps() == []
