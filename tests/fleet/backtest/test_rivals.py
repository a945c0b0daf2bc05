from dataclasses import replace
from functools import partial

import pytest

from fleet.backtest import rig, tuning
from fleet.backtest.peers import KEDA, SKYPILOT, VAST_SERVERLESS, Fixed
from fleet.backtest.result import lower_bound
from fleet.backtest.study import compare
from fleet.core.values.demand import Demand
from fleet.core.values.policy import PolicyValues
from fleet.sandbox.arrivals import Series, Shape
from fleet.sandbox.machines import Nature
from tests.fleet.backtest.test_engine import scenario


def fixed(gpus):
    return rig.Rival(name="fixed", settings="", new_rule=partial(Fixed, gpus))


def test_keda_follows_the_queue_up_at_once_and_down_after_its_window():
    rule = KEDA.rule({**KEDA.defaults, "scale_down_minutes": 10})
    assert rule.wanted(Demand(pending=45, running=5), 0) == 10
    assert rule.wanted(Demand(pending=54), 10) == 10
    assert [rule.wanted(Demand(pending=0), 10) for _ in range(3)] == [10, 10, 0]


def test_skypilot_adds_one_replica_in_five_minutes_and_drops_all_after_twenty():
    rule = SKYPILOT.rule(SKYPILOT.defaults)
    assert [rule.wanted(Demand(pending=900), 0) for _ in range(3)] == [1, 2, 3]
    assert [rule.wanted(Demand(pending=0), 3) for _ in range(4)] == [3, 3, 3, 0]


def test_vast_serverless_keeps_the_load_at_its_target_utilisation():
    rule = VAST_SERVERLESS.rule(VAST_SERVERLESS.defaults)
    wanted = [rule.wanted(Demand(pending=0, completed=45 * tick), 0) for tick in range(30)]
    assert wanted[-1] == pytest.approx(540 / 0.9, abs=2)


@pytest.mark.parametrize("nature", [Nature.DUD, Nature.STALLS, Nature.FAILS_JOBS, Nature.EXITS])
def test_a_rival_replaces_a_sick_host_and_does_not_rent_it_again(nature):
    steady = scenario(Shape("steady", 100), 10, bad_share=0, surprises=False)
    world = steady.new_world()
    world.next_natures.append(nature)
    rig.replay(replace(steady, new_world=lambda: world), fixed(1))
    assert [instance.nature for instance in world.books.instances] == [nature, Nature.HEALTHY]
    assert len(world.instances) == 1


def test_a_rival_drains_and_keeps_to_the_limits():
    batch = scenario(Series((400,)), 8, PolicyValues(max_instances=4), bad_share=0, surprises=False)
    world = batch.new_world()
    result = rig.replay(replace(batch, new_world=lambda: world), KEDA.at_defaults())
    assert max(point.workers for point in result.series) == 4
    assert (result.jobs, world.books.jobs_lost, len(world.instances)) == (400, 0, 0)


def test_the_best_fixed_fleet_is_the_smallest_that_is_on_time():
    steady = scenario(Shape("steady", 300), 12)
    best = tuning.best_fixed_fleet(steady)
    assert best.on_time >= 0.95 > rig.replay(steady, fixed(int(best.settings.split()[0]) - 1)).on_time


def test_the_bound_spreads_a_batch_over_the_allowed_wait():
    patient, hurried = (scenario(Series((900,)), 8, PolicyValues(max_wait_minutes=wait)) for wait in (360, 30))
    assert lower_bound(patient).jobs == lower_bound(hurried).jobs == 900
    assert lower_bound(patient).usd < lower_bound(hurried).usd


def test_tuning_helps_each_peer_and_nobody_beats_the_bound():
    shares = []
    ours, fleet, bound, *peers = compare(scenario(Series((20,) * 48), 8), peers=True, progress=shares.append)
    assert all(result.usd_per_job > bound.usd_per_job for result in (ours, fleet, *peers))
    for default, tuned in zip(peers[::2], peers[1::2], strict=True):
        assert tuned.on_time >= 0.95
        assert tuned.usd_per_job < default.usd_per_job
    assert shares == sorted(shares)
    assert shares[-1] == 1
    waste = ours.waste
    assert waste.boot + waste.idle + waste.dud + waste.dear + bound.usd_per_job * ours.jobs == pytest.approx(ours.usd)


def test_no_demand_costs_nothing():
    assert [(result.usd, result.on_time) for result in compare(scenario(Series(), 2))] == [(0, 1)] * 3
