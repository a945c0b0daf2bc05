import pytest

from fleet import store
from fleet.account import offers
from fleet.core.planner import searching
from fleet.errors import FleetError
from fleet.ledger import planning
from fleet.models import FleetState
from fleet.sandbox.faults import ApiFault


def test_one_search_serves_everybody_for_ten_minutes(yard):
    offers.refresh()
    yard.clock.advance(minutes=9)
    offers.refresh()
    assert yard.world.calls["search"] == 1

    yard.clock.advance(minutes=1)
    offers.refresh()
    assert yard.world.calls["search"] == 2


def test_a_plan_with_no_launch_in_question_searches_nothing(yard):
    planning.make_plan()

    assert "search" not in yard.world.calls


def test_refreshing_by_hand_leaves_the_planner_its_share_of_the_quota(yard, monkeypatch):
    monkeypatch.setattr(offers, "DAILY_ROWS", 72 * 100 + 200)  # the clock stands at noon
    offers.refresh(force=True)
    offers.refresh(force=True)

    with pytest.raises(FleetError, match="kept for the planner"):
        offers.refresh(force=True)
    yard.clock.advance(minutes=10)
    offers.refresh()
    assert yard.world.calls["search"] == 3


def test_a_search_keeps_the_best_value_from_beyond_the_cheapest_hundred(yard):
    offers.refresh()

    kept, offered = [quote.id for quote in store.load().quotes], yard.world.search(limit=999)
    assert len(kept) == 100 and kept[:30] == [quote.id for quote in offered[:30]]
    beyond = [quote for quote in offered[100:] if quote.id in kept]
    dropped = [quote for quote in offered[:100] if quote.id not in kept]
    per_gpu = [max(quote.price.per_hour / quote.host.num_gpus for quote in each) for each in (beyond, dropped)]
    assert per_gpu[0] < per_gpu[1]


def test_deep_searches_leave_rows_for_a_search_every_ten_minutes_until_midnight(yard, monkeypatch):
    monkeypatch.setattr(offers, "DAILY_ROWS", 6 * 100 + 2500 + 450)
    yard.clock.advance(hours=11)
    spent = []
    for _ in range(6):
        offers.refresh()
        spent.append(FleetState.current().search_rows)
        yard.clock.advance(minutes=10)

    assert spent == [400, 650, 750, 850, 950, 1050]


def test_searches_that_fail_do_not_use_up_the_days_rows(yard, monkeypatch):
    monkeypatch.setattr(offers, "DAILY_ROWS", 100)
    yard.world.inject(ApiFault.SEARCH_500)
    with pytest.raises(FleetError, match="500"):
        offers.refresh()
    yard.world.clear()

    assert offers.refresh()


def test_a_spent_quota_is_not_asked_again_until_it_resets(yard):
    yard.world.add_jobs(300, waited_minutes=30)
    yard.world.inject(ApiFault.SEARCH_QUOTA)
    for _ in range(3):
        yard.wait(10)
        assert "quota" in planning.make_plan()[1].reason
    assert (yard.world.calls["search"], "search_quota" in yard.alerts()) == (1, True)

    yard.world.clear()
    yard.wait(12 * 60, every=12 * 60)

    assert planning.make_plan()[1].steps


def test_with_bids_on_a_low_bid_is_seen_though_its_offer_is_too_dear_on_demand(yard):
    most = round(yard.world.search()[0].price.per_hour - 0.002, 3)
    yard.set(max_offer_usd_per_hour=most)
    offers.refresh()
    assert not store.load().quotes

    yard.set(use_bids=True)
    yard.world.add_jobs(100)
    yard.wait(2, every=1)
    rented = [action.instance for action in yard.run_planner() if action.status == "done"]

    assert rented
    assert all(each.is_bid and each.price.per_hour <= most < each.price.on_demand.per_hour for each in rented)


def test_the_lowest_bids_are_seen_from_far_down_the_list_for_no_more_rows(yard, monkeypatch):
    monkeypatch.setattr(offers.ranking, "rows_to_ask", lambda *_: 10)
    yard.set(use_bids=True)
    offers.refresh()

    offered = yard.world.search(limit=9999)
    lowest = sorted(offered, key=lambda quote: quote.min_bid)[:5]
    assert any(quote in lowest for quote in offered[10:])
    kept = [quote.id for quote in store.load().quotes]
    assert {quote.id for quote in (*lowest, *offered[:5])} <= set(kept)
    assert (FleetState.current().search_rows, yard.world.rows_searched[1]) == (10, 10)
    replayed = searching.among(store.load().policy, offered, 10)
    assert len({quote.id for quote in replayed} ^ set(kept)) <= 2  # the halves overlap by a price


def test_the_cheapest_offers_serve_when_the_search_for_bids_is_refused(yard):
    yard.set(use_bids=True)
    yard.world.rows_searched = (yard.clock.now().toordinal(), 19_999)
    offers.refresh()

    assert store.load().quotes
    assert FleetState.current().search_blocked_until
