from datetime import timedelta

import pytest

from fleet.account import connections
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.snark_market import SnarkTerms


@pytest.fixture
def market(make_world, clock):
    def market(depth=2000, **terms):
        world = make_world(Shape("steady", depth), snark_market=True, snark_terms=SnarkTerms(**terms), own_gpus=1)
        return world, world.queue.market

    return market


def wait(world, **span):
    world.advance(world.now + timedelta(**span))


def test_a_new_wallet_proves_fifty_challenges_for_each_slot(market):
    world, ledger = market()
    wait(world, minutes=45)
    assert (ledger.paid, ledger.challenges > 35) == (0, True)

    wait(world, hours=40)
    assert 9 * 50 <= ledger.challenges < 10 * 50
    assert ledger.fil == pytest.approx(ledger.paid * 0.005)
    assert ledger.paid + ledger.challenges == world.queue.completed


def test_a_proof_that_misses_its_deadline_is_unpaid_and_costs_a_slot(market):
    world, ledger = market(slots=20)
    wait(world, minutes=10)
    world.drain("own-1")
    wait(world, minutes=46)
    late, paid = world.queue.pending, ledger.paid

    world.resume("own-1")
    wait(world, minutes=late - 0.5)

    assert ledger.paid == paid
    wait(world, minutes=5)
    assert (ledger.missed, ledger.credit) == (late, -50 * late)


def test_the_price_moves_and_an_ask_above_it_gets_no_work(market):
    world, ledger = market(slots=20, price_swing=0.5, ask_fil=0.01)
    prices = [ledger.price(hour * 3600) for hour in range(200)]
    assert 0.0025 <= min(prices) < 0.0035 and 0.0065 < max(prices) <= 0.0075

    wait(world, hours=1)
    assert world.queue.completed == 0


def test_sales_reach_the_client_over_the_wire(market, clock, db):
    world, ledger = market(slots=4)
    clock.advance(minutes=30)

    sales = connections.demand_source().read().sales

    assert sales == world.demand().sales
    assert sales.days[-1].paid == ledger.paid > 0 and sales.challenges == ledger.challenges > 0
