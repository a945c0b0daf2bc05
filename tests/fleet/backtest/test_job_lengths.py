"""Jobs of a minute and jobs of hours, in closed loop with the simulated world."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

import pytest

from fleet.backtest import engine
from fleet.backtest.scenario import Scenario
from fleet.core.values.policy import PolicyValues
from fleet.core.watch.concerns import concerns
from fleet.sandbox.arrivals import Series, Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World
from tests.conftest import START

SMALL_HOSTS = PolicyValues(min_ram_gb=16, min_vram_gb=8, min_cpu_cores=4, min_cuda=12, disk_gb=40)
QUICK = {"warmup_minutes": 2, "download_gb": 3}
SHORT = replace(SMALL_HOSTS, max_wait_minutes=13, max_drain_minutes=3, **QUICK)


def scenario(arrivals, hours, policy, seed=1, **conditions):
    conditions = Conditions(gpu_jobs_per_hour=policy.expected_jobs_per_hour, **conditions)
    return Scenario(partial(World, seed, START, conditions=conditions, arrivals=arrivals), hours, policy)


@pytest.mark.parametrize(
    ("days", "usd_per_thousand"),
    [
        (scenario(Shape("daily", 300), 48, PolicyValues()), 4.17),
        (scenario(Shape("bursty", 150), 14, SHORT, ram_sets_speed=False, **QUICK), 3.55),
        (scenario(Shape("daily", 300), 48, PolicyValues(use_bids=True), evictions_per_hour=0.1), 2.73),
        (scenario(Shape("daily", 300), 48, PolicyValues(use_bids=True), evictions_per_hour=2), 4.59),
    ],
    ids=["a wait of two hours", "a wait of 13 minutes", "bids in a calm market", "bids in a stormy market"],
)
def test_the_cost_of_a_job_has_not_risen(days, usd_per_thousand):
    """A small change moves one replay by a few percent. If this fails, judge the change by `bench planner`."""
    result = engine.replay(days)
    assert result.on_time >= 0.95
    assert 1000 * result.usd_per_job <= 1.05 * usd_per_thousand


def test_after_a_burst_of_short_jobs_the_fleet_leaves_within_minutes():
    result = engine.replay(scenario(Series((0, 60)), 0.75, SHORT, ram_sets_speed=False, bad_share=0, **QUICK))
    assert result.jobs == 60 and result.series[-1].workers <= 1


@pytest.mark.parametrize("wait", [13, 120])
@pytest.mark.parametrize(("jobs", "seed"), [(1, 1), (3, 1), (3, 2)])
def test_no_more_gpus_are_rented_than_there_are_long_jobs(jobs, seed, wait):
    policy = replace(SMALL_HOSTS, expected_jobs_per_hour=0.25, max_wait_minutes=wait, max_drain_minutes=900, **QUICK)
    days = scenario(Series((0, jobs)), 2.5, policy, seed, ram_sets_speed=False, bad_share=0, surprises=False, **QUICK)
    world = days.new_world()
    fleet = engine.Engine(world, policy)
    for _ in days.ticks(world):
        fleet.tick()
    assert len(world.books.instances) <= jobs
    assert sum(world.share_of(instance).size for instance in world.books.instances) <= 1.5 * jobs
    assert world.demand().running + world.books.jobs_done == jobs


@pytest.mark.parametrize("gpus_used", [1, None])
def test_gpus_that_the_worker_leaves_idle_are_noticed_and_no_longer_paid_for(gpus_used):
    days = scenario(Shape("steady", 600), 5, PolicyValues(), gpus_used=gpus_used, bad_share=0)
    world = days.new_world()
    fleet = engine.Engine(world, days.policy)
    for _ in days.ticks(world):
        fleet.tick()
    said = [concern.text for concern in concerns(fleet.snapshot, world.now)]
    assert any("max_gpus_per_instance" in text for text in said) == bool(gpus_used)
    lately = [step.quote.host for at, step in fleet.sent if step.quote and at > START + timedelta(hours=1.5)]
    if gpus_used:
        assert lately and sum(host.num_gpus > 1 for host in lately) <= len(lately) / 4


def test_a_burst_that_takes_the_best_offers_searches_again_before_they_expire():
    policy = replace(SHORT, max_instances=60, max_usd_per_hour=40, max_usd_per_day=600)
    burst = scenario(Series((600,)), 0.1, policy, ram_sets_speed=False, **QUICK)
    world, searches = burst.new_world(), set()
    fleet = engine.Engine(world, policy)
    for _ in burst.ticks(world):
        fleet.tick()
        searches.add(fleet.snapshot.quoted_at)
    assert len(searches - {None}) == 2
