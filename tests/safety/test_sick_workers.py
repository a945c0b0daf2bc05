"""Short versions of benchmarks/sick_week.py, on the backtest's engine."""

from dataclasses import replace

import pytest

from fleet.backtest.engine import Engine
from fleet.core.guard.breaker import FAILURES_TO_HALT
from fleet.core.values.policy import PolicyValues
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.machines import Nature
from fleet.sandbox.world import World
from tests.conftest import START
from tests.safety.ward import Ward

BAD_NATURES = [nature for nature in Nature if nature.is_bad]


def ward_of(jobs_per_hour=600, **policy):
    world = World(1, START, conditions=Conditions(bad_share=0), arrivals=Shape("steady", jobs_per_hour))
    engine = Engine(world, PolicyValues(**policy))

    def tick(now):
        engine.tick()
        return engine.snapshot

    return Ward(world, tick), engine


@pytest.mark.parametrize("nature", BAD_NATURES)
def test_a_bad_host_is_removed_in_time_and_banned_while_a_slow_starter_stays(nature):
    ward, engine = ward_of(2000, max_instances=6)
    ward.world.next_natures = [Nature.HEALTHY, nature, Nature.SLOW_BOOT]
    ward.run(hours=10)
    _, bad, slow_starter, *_ = ward.world.books.instances
    assert bad.destroyed_at and bad.machine_id in engine.snapshot.bans
    assert slow_starter.ready_at
    assert (ward.overdue, ward.rented_while_banned, ward.wrongly_banned, ward.halts) == (set(),) * 4


def test_a_slow_starter_on_the_slowest_link_that_the_filter_allows_survives():
    ward, engine = ward_of(0, min_instances=1)
    slowest = min(ward.world.search(limit=1000), key=lambda quote: quote.host.download_mbps)
    ward.world.natures[slowest.host.machine_id] = Nature.SLOW_BOOT
    engine.snapshot = replace(engine.snapshot, quotes=(slowest,), quoted_at=START)
    ward.run(hours=4)
    first = ward.world.books.instances[0]
    assert (first.offer_id, engine.snapshot.bans) == (slowest.id, {})
    assert first.ready_at > 2 * 3600


def break_image(world, how):
    if how == "cannot be pulled":
        world.bad_images.add("")
    else:
        world.natures = dict.fromkeys(world.market.machines, Nature.NEVER_JOINS)


@pytest.mark.parametrize("how", ["cannot be pulled", "never joins the queue"])
def test_a_broken_image_costs_one_round_of_launches_and_the_probes(how):
    ward, engine = ward_of()
    break_image(ward.world, how)
    ward.run(hours=24)
    instances = ward.world.books.instances
    first_failure = min(instance.destroyed_at or ward.world.time for instance in instances)
    first_round = sum(instance.rented_at < first_failure for instance in instances)
    probes = instances[max(first_round, FAILURES_TO_HALT) :]
    assert [step.purpose for _, step in engine.sent if step.quote][-len(probes) :] == ["probe"] * len(probes)
    assert 3 <= len(probes) <= 6
    assert len({ward.world.share_of(probe).machine.host_id for probe in probes}) == len(probes)
    assert (engine.snapshot.bans, ward.overdue) == ({}, set())


def test_once_the_image_is_mended_the_fleet_grows_again():
    ward, engine = ward_of()
    ward.world.bad_images.add("")
    ward.run(hours=12)
    ward.world.bad_images.clear()
    engine.snapshot = replace(engine.snapshot, policy=PolicyValues(worker_version="mended"))
    ward.run(hours=3)
    assert engine.snapshot.health.halted_at is None
    assert len(ward.world.queue.up()) > 3
