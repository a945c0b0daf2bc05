"""The planner, with more work than the budget can buy, against the sandbox's own bills."""

from datetime import timedelta

from fleet.backtest.engine import Engine
from fleet.core.values.policy import PolicyValues
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World
from tests.conftest import START

DAY = timedelta(days=1)


def overloaded(hours, **policy):
    """Yields the world after each hour."""
    conditions = Conditions(bad_share=0, patience_hours=3)
    world = World(2, START, conditions=conditions, arrivals=Shape("steady", 900))
    engine = Engine(world, PolicyValues(**policy))
    for tick in range(1, hours * 12 + 1):
        world.advance(START + timedelta(minutes=5 * tick))
        engine.tick()
        if tick % 12 == 0:
            yield world


def test_the_bills_never_pass_the_day_limit_and_the_fleet_does_not_churn():
    limit, days = 12, []
    for world in overloaded(60, max_usd_per_day=limit):
        days.append(world.books.spent(world.now - DAY, world.now))
    assert 0.7 * limit < max(days) <= limit
    assert days[-1] > 0.6 * limit
    assert sum(instance.rented_at > 36 * 3600 for instance in world.books.instances) <= 3
    assert world.books.jobs_lost == 0


def test_the_bills_never_pass_the_month_limit():
    *_, world = overloaded(16, max_usd_per_month=4)
    assert 3 < world.books.spent() <= 4
