"""What a watch, a quiet run and each page ask of the database doesn't grow with the history or with the fleet."""

from datetime import timedelta

import pytest
from django.db import connection

from agent import tasks
from agent.run import service
from fleet.models import FleetState
from fleet.watch import watch
from tests.scale.fleet import add_workers, pages
from tests.scale.history import History

STEPS_PER_TICK = 100
SLACK = 10_000  # a list counts up to a thousand rows past its page


class Work:
    """Counts queries, and on SQLite the steps of its engine, which show a scan that a count of queries hides."""

    def __init__(self, function):
        self.queries = self.steps = 0
        on_sqlite = connection.vendor == "sqlite"
        if on_sqlite:
            connection.connection.set_progress_handler(self._tick, STEPS_PER_TICK)
        try:
            with connection.execute_wrapper(self._query):
                function()
        finally:
            if on_sqlite:
                connection.connection.set_progress_handler(None, 0)

    def _tick(self):
        self.steps += STEPS_PER_TICK

    def _query(self, execute, *arguments):
        self.queries += 1
        return execute(*arguments)


@pytest.fixture
def measure(db, make_world, clock, as_admin, program_as):
    world = make_world()
    as_admin.defaults["HTTP_AUTHORIZATION"] = f"Bearer {program_as('admin').secret}"

    def quiet_run():
        assert service.run_agent(watch_lasts=tasks.WATCH_LASTS).ending == "quiet"

    def next_minute():
        clock.advance(minutes=1)
        FleetState.change(housekept_at=None)  # so that the watch does its hourly work too

    def grow_and_measure(days, workers):
        History(days, clock.now() - timedelta(days=40), world.search()).write()
        add_workers(world, workers)
        for _ in range(2):
            next_minute()
            service.run_agent()
        next_minute()
        work = {"watch": Work(watch), "quiet run": Work(quiet_run)}
        return work | {route: Work(lambda url=url: as_admin.get(url)) for route, url in pages().items()}

    return grow_and_measure


def test_work_stays_the_same_with_more_history_and_more_instances(measure):
    small, large = measure(days=1, workers=3), measure(days=7, workers=3)
    assert {"/admin/", "/conversation/", "/api/v1/status", "/metrics"} < small.keys() == large.keys()
    assert {name: work.queries for name, work in large.items() if work.queries > small[name].queries} == {}
    assert {name: work.steps for name, work in large.items() if work.steps > 2 * small[name].steps + SLACK} == {}


@pytest.mark.parametrize("listed", ["instance", "action"])
def test_a_search_for_an_instances_id_reads_none_of_the_history(yard, as_viewer, listed):
    url = f"/admin/fleet/{listed}/?q={yard.worker().instance_id}"
    short = Work(lambda: as_viewer.get(url))
    History(3, yard.clock.now(), yard.world.search()).write()
    long = Work(lambda: as_viewer.get(url))
    assert long.queries <= short.queries and long.steps <= short.steps + 5 * STEPS_PER_TICK
