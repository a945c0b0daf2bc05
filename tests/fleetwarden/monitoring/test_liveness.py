import pytest

from agent.models import Run
from fleet.models import FleetState
from fleetwarden import monitoring


@pytest.fixture
def run(yard, clock):
    def record(ending=Run.Ending.QUIET):
        Run.objects.create(started_at=clock.now(), ending=ending)

    record()
    return record


def test_a_stopped_watch_is_delivered_once_and_resolves_itself(yard, run, clock, settings, loopback):
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    serving_since = clock.now()
    clock.advance(minutes=10)
    monitoring.keep_alert(serving_since)
    assert "agent_not_running" not in yard.alerts()

    for _ in range(2):
        clock.advance(minutes=1)
        monitoring.keep_alert(serving_since)
    assert yard.alerts()["agent_not_running"].severity == "critical"
    [delivery] = loopback.asked
    assert "No watch has run since 2026-03-02 12:00 UTC" in delivery.json["message"]

    yard.wait(1)
    monitoring.keep_alert(serving_since)
    assert "agent_not_running" not in yard.alerts()


def test_a_server_that_was_off_for_days_gets_time_to_start(yard, run, clock):
    clock.advance(days=3)
    monitoring.keep_alert(clock.now())
    assert monitoring.stall()
    assert "agent_not_running" not in yard.alerts()


def test_runs_that_stop_beside_a_working_watch_are_a_stall(yard, run):
    yard.wait(15)
    assert monitoring.stall() == ""
    yard.wait(1)
    assert "The agent has not run since" in monitoring.stall()


def test_a_pause_excuses_the_runs_but_not_the_watch(yard, run, clock):
    yard.set(mode="paused")
    yard.wait(60, every=30)
    assert monitoring.stall() == ""
    yard.set(mode="auto")
    assert monitoring.stall() == ""
    yard.set(mode="paused")
    clock.advance(minutes=11)
    assert "No watch" in monitoring.stall()


def test_runs_that_keep_failing_are_a_stall_unless_an_outage_explains_them(run):
    run(Run.Ending.FAILED)
    run(Run.Ending.ABANDONED)
    assert monitoring.stall() == ""
    run(Run.Ending.FAILED)
    assert "last 3 runs have failed" in monitoring.stall()
    FleetState.change(vast_error="vast.ai answered 502.")
    assert monitoring.stall() == ""
