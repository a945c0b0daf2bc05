from dataclasses import replace
from datetime import timedelta
from itertools import combinations
from statistics import fmean, median

import pytest

from fleet.core.values.policy import PolicyValues
from fleet.sandbox.arrivals import SHAPES, Shape
from fleet.sandbox.machines import Nature


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_default_filter_finds_plenty_of_gpus_of_about_sixty_jobs_an_hour(make_world, seed):
    world = make_world(seed=seed)
    singles = [quote for quote in world.search(limit=500) if quote.host.num_gpus == 1]
    assert len(singles) > 60
    assert median(world.true_rate(quote.host) for quote in singles) == pytest.approx(60, rel=0.1)


def test_most_workers_take_30_to_75_minutes(make_world):
    world = make_world(surprises=True)
    for quote in world.search():
        if quote.host.num_gpus == 1:
            world.create(quote.id, "")
    world.advance(world.start + timedelta(minutes=80))
    minutes = [instance.ready_at / 60 for instance in world.instances.values() if instance.ready_at]
    assert min(minutes) > 25
    assert 0.8 < sum(30 <= boot <= 75 for boot in minutes) / len(world.instances) < 1


def test_ram_moves_a_provers_rate_and_no_other(make_world):
    def rates(world):
        quotes = world.search(PolicyValues(min_ram_gb=0, min_cpu_cores=0, gpu_names=("RTX 4090",)), 500)
        return {q.host.hardware.name: world.typical_rate(q.host) / q.host.num_gpus for q in quotes}

    prover = rates(make_world())
    assert prover["RTX 4090 / 512+ GB"] / prover["RTX 4090 / 128+ GB"] == pytest.approx(90 / 24)
    assert len(set(rates(make_world(ram_sets_speed=False)).values())) == 1


def test_renting_an_offer_removes_its_siblings(world):
    one, other = next(
        pair for pair in combinations(world.search(), 2) if set(pair[0].host.gpu_ids) & set(pair[1].host.gpu_ids)
    )
    instance_id = world.create(one.id, "a")
    assert world.quote(other.id) is None
    assert {one.id, other.id}.isdisjoint(quote.id for quote in world.search())
    world.destroy(instance_id)
    assert other in world.search()


def test_prices_drift_and_other_renters_come_and_go(world):
    before = {quote.id: quote.price for quote in world.search(limit=500)}
    world.advance(world.start + timedelta(days=2))
    after = {quote.id: quote.price for quote in world.search(limit=500)}
    assert before.keys() - after.keys() and after.keys() - before.keys()
    moves = [abs(after[key].per_hour / before[key].per_hour - 1) for key in before.keys() & after.keys()]
    assert 0.02 < fmean(moves) < 0.15


def test_a_search_never_serves_a_stale_offer(world):
    for step in range(60):
        world.advance(world.start + timedelta(minutes=37 * step))
        assert all(world.quote(quote.id) == quote for quote in world.search(limit=25))


@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_the_share_of_bad_hosts_is_as_asked(make_world, share):
    machines = make_world(bad_share=share, machines=1000).market.machines.values()
    assert fmean(machine.nature.is_bad for machine in machines) == pytest.approx(share, abs=0.03)


def test_bad_hosts_look_like_any_other(make_world):
    good, bad = make_world(bad_share=0), make_world(bad_share=1)
    assert good.search() == bad.search() != make_world(seed=2).search()
    assert {replace(machine, nature=Nature.HEALTHY) for machine in bad.market.machines.values()} == set(
        good.market.machines.values()
    )


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("jobs_per_hour", [6, 3000])
def test_a_shape_keeps_its_mean(clock, name, jobs_per_hour):
    shape, steps = Shape(name, jobs_per_hour), 28 * 288
    mean = sum(shape.count(step, 1, clock.now()) for step in range(steps)) / steps * 12
    assert mean == pytest.approx(jobs_per_hour, rel=0.12)
