"""Each pool has a queue of its own, in memory, in the file and on the wire."""

from datetime import timedelta

import pytest
import requests
from pydantic import TypeAdapter

from fleet import clock
from fleet.sandbox import adapter, store
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.instance import State
from fleet.sandbox.world import World
from tests.conftest import START

LABEL = "fw-3fa9c1-render-hd-9b2e01aa"


@pytest.fixture
def world():
    world = World(1, START, conditions=Conditions(bad_share=0))
    world.force(world.create(world.search()[0].id, LABEL), State.WORKING)
    world.add_jobs(5)
    world.add_jobs(7, pool="render-hd")
    return world


def test_a_worker_serves_only_the_pool_in_its_label_also_once_the_world_is_stored(world):
    world.add_pool("speech", Shape("steady", 100))
    world = TypeAdapter(World).validate_json(TypeAdapter(World).dump_json(world))
    world.advance(START + timedelta(hours=1))
    assert (world.demand().pending, world.demand().workers) == (5, ())
    assert world.demand("render-hd").completed == world.books.jobs_done == 7
    assert 60 < world.demand("speech").pending < 140


def test_a_pools_queue_is_read_drained_and_fails_at_its_own_address(world):
    session = adapter.session()
    url = adapter.queue_url("render-hd")
    with store.use(world), clock.use(clock.SimulatedClock(START)):
        session.post(adapter.QUEUE_URL, json={"drain": LABEL})
        assert not session.get(url).json()["workers"][0]["cordoned"]
        session.post(url, json={"drain": LABEL})
        assert session.get(url).json()["workers"][0]["cordoned"]
        world.queues_down.add("render-hd")
        assert session.get(adapter.queue_url("default")).json()["pending"] == 5
        with pytest.raises(requests.ConnectionError):
            session.get(url)


def test_a_pool_that_is_added_to_a_new_installations_sandbox_gets_work():
    world = store.new_world(START)
    world.demand("render")
    world.advance(START + timedelta(minutes=30))
    assert world.demand("render").pending > 0
