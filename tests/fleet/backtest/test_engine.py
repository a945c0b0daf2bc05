"""The planner in closed loop with the simulated world."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from agent.run.service import run_agent
from fleet import store
from fleet.backtest import engine
from fleet.backtest.scenario import Scenario
from fleet.core.values.demand import Demand
from fleet.core.values.policy import Mode, PolicyValues, RuleKind, RuleTerms
from fleet.core.values.steps import StepKind
from fleet.models import Action
from fleet.sandbox.arrivals import Series, Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World
from tests.conftest import START
from tests.fixtures.installation import only_on_sqlite


def scenario(arrivals, hours, policy=None, rules=(), **conditions):
    new_world = partial(World, 1, START, conditions=Conditions(**conditions), arrivals=arrivals)
    return Scenario(new_world, hours, policy or PolicyValues(), rules)


def test_a_day_is_on_time_with_few_plans_and_the_fleet_follows_it():
    day = scenario(Shape("daily", 600), 30)
    result = engine.replay(day)
    workers = [point.workers for point in result.series[24:]]
    assert result.on_time >= 0.95
    assert result.plans <= 0.2 * day.tick_count
    assert min(workers) <= max(workers) / 2
    assert result.waste.boot + result.waste.idle + result.waste.dud < 0.35 * result.usd


def test_a_replay_gives_the_same_result_each_time_whatever_the_mode():
    batch = scenario(Series((300,)), 4)
    assert engine.replay(batch) == engine.replay(replace(batch, policy=PolicyValues(mode=Mode.OBSERVE)))


def test_a_batch_is_finished_on_time_and_the_fleet_is_given_up():
    result = engine.replay(scenario(Series((600,)), 6, bad_share=0))
    assert (result.jobs, result.series[-1].workers) == (600, 0)
    assert result.on_time >= 0.95


def test_beside_own_gpus_that_suffice_nothing_is_rented():
    for lists_workers in (True, False):
        result = engine.replay(scenario(Shape("steady", 500), 8, own_gpus=10, lists_workers=lists_workers))
        assert (result.launches, result.on_time) == (0, 1)


class Terse(World):
    def demand(self, pool=None):
        return Demand(pending=self.queue.pending)


def test_own_gpus_that_the_queue_does_not_show_are_noticed():
    new_world = partial(Terse, 1, START, conditions=Conditions(own_gpus=6), arrivals=Shape("steady", 250))
    result = engine.replay(Scenario(new_world, 24, PolicyValues()))
    assert result.launches <= 1
    assert result.on_time == 1


def test_a_wait_of_many_hours_is_kept():
    policy = PolicyValues(max_wait_minutes=720)
    assert engine.replay(scenario(Series((4000,) + (2,) * 200), 18, policy)).on_time >= 0.95


def test_a_queue_that_reports_only_pending_is_served_on_time_and_left():
    arrivals = Series((25,) * 12 * 8)
    new_world = partial(Terse, 1, START, conditions=Conditions(bad_share=0), arrivals=arrivals)
    result = engine.replay(Scenario(new_world, 16, PolicyValues()))
    assert (result.jobs, result.series[-1].workers) == (sum(arrivals.counts), 0)
    assert result.on_time >= 0.95


def test_a_floor_is_working_at_its_start_and_gone_after_its_end():
    start = START + timedelta(hours=3)
    floor = RuleTerms(kind=RuleKind.FLOOR, starts_at=start, ends_at=start + timedelta(hours=1), jobs_per_hour=400)
    series = engine.replay(scenario(Series(), 7, rules=(floor,), bad_share=0)).series
    assert (series[12].workers, series[-1].workers) == (0, 0)
    assert series[36].at == start
    assert series[36].usd_per_hour == series[40].usd_per_hour
    assert series[36].capacity == series[40].capacity > 0


def market(jobs_per_hour, hours, **policy):
    snark = scenario(Shape("steady", jobs_per_hour), hours, PolicyValues(**policy), snark_market=True, bad_share=0)
    return engine.replay(snark)


def test_an_empty_snark_market_keeps_one_worker_up():
    result = market(0, 6)
    assert (result.launches, result.series[-1].workers) == (1, 1)


@pytest.mark.parametrize("jobs_per_hour", [150, 500])
def test_the_fleet_grows_into_the_snark_market_and_stops_at_its_size(jobs_per_hour):
    result = market(jobs_per_hour, 26, max_usd_per_job=0.012)
    last_hours = result.series[-72:]
    capacity = sum(point.capacity for point in last_hours) / len(last_hours)
    assert 0.75 * jobs_per_hour <= capacity <= 1.2 * jobs_per_hour + 60
    assert result.on_time >= 0.99


def test_growth_into_the_snark_market_stops_at_the_price_of_a_job():
    most = 0.0045
    result = market(5000, 20, max_usd_per_job=most)
    last = result.series[-1]
    assert 0 < last.capacity < market(5000, 20, max_usd_per_job=0.012).series[-1].capacity
    assert last.usd_per_hour / last.capacity <= 1.1 * most


@pytest.mark.django_db
@only_on_sqlite  # a minute on PostgreSQL, where the taxi day covers the same path
def test_the_backtest_and_run_agent_make_the_same_decisions_over_a_day(make_world, clock):
    live = make_world(Shape("daily", 300), bad_share=0.2, surprises=True)
    replayed = World(live.seed, live.start, conditions=live.conditions, arrivals=live.arrivals)
    backtest = engine.Engine(replayed, store.load().policy)
    for _ in range(24 * 12):
        run_agent()
        replayed.advance(clock.now())
        backtest.tick()
        clock.advance(minutes=5)

    def decisions(steps):
        return sorted((at, step.kind, step.quote and step.quote.id, step.reason) for at, step in steps)

    sent = Action.objects.filter(status=Action.Status.DONE)
    assert decisions((action.created_at, action.step) for action in sent) == decisions(backtest.sent)
    assert {step.kind for _, step in backtest.sent} >= {StepKind.LAUNCH, StepKind.RELEASE, StepKind.DESTROY}
    assert live.books.spent() == pytest.approx(replayed.books.spent())
