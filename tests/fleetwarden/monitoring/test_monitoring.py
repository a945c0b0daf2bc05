from django.db import OperationalError, connection

from agent.run import service
from fleet.sandbox.faults import ApiFault
from tests.fixtures.pages import scrape


def test_healthz_fails_when_runs_have_stopped(client, yard):
    service.run_agent()
    assert client.get("/healthz").json() == {"healthy": True, "problem": ""}
    yard.wait(20)
    response = client.get("/healthz")
    assert response.status_code == 503 and "has not run" in response.json()["problem"]


def test_a_paused_fleet_is_healthy_for_as_long_as_it_is_watched(client, yard):
    yard.set(mode="paused")
    yard.wait(30)
    assert client.get("/healthz/").status_code == 200
    yard.clock.advance(minutes=11)
    assert client.head("/healthz").status_code == 503


def test_healthz_fails_without_the_database_and_says_no_more(client, db):
    def down(*_):
        raise OperationalError("connection to db.internal refused")

    with connection.execute_wrapper(down):
        response = client.get("/healthz")
    assert (response.status_code, response.json()["problem"]) == (503, "The database can't be read.")


def test_metrics_agree_with_the_world(program_as, yard):
    yard.worker()
    yard.world.add_jobs(500)
    yard.wait(10)
    service.run_agent()
    figures = scrape(program_as("viewer"))
    assert figures["queue_jobs:pending"] == yard.world.queue.pending
    assert figures["jobs_completed_total"] == yard.world.books.jobs_done > 0
    assert (figures["instances:working"], figures["mode:auto"], figures["mode:paused"]) == (1, 1, 0)
    assert figures["healthy"] == 1 and figures["spent_usd_total"] > 0


def test_an_unknown_figure_has_no_sample(program_as, yard):
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(20)
    figures = scrape(program_as("viewer"))
    assert (figures["demand_known"], figures["healthy"]) == (0, 0)
    assert not {"queue_jobs:pending", "need_jobs_per_hour", "spend_limit_usd:month"} & figures.keys()
