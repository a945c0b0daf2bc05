"""What `serve` does about a cluster that doesn't watch. test_serve.py has the real processes."""

from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from django_q.models import Schedule

from agent.tasks import install_schedules
from fleet.models import FleetState
from fleetwarden import monitoring
from fleetwarden.serving import setup, supervisor


class SilentCluster:
    def is_alive(self):
        return True

    def kill(self):
        pass


@pytest.fixture
def supervising(yard, monkeypatch):
    monkeypatch.setattr(supervisor, "ClusterProcess", SilentCluster)
    supervising = supervisor.Supervisor(seconds=lambda: yard.clock.now().timestamp())
    supervising.check()
    return supervising


def test_a_cluster_that_keeps_the_database_locked_is_replaced(supervising, clock):
    def locked(*_):
        raise OperationalError("database is locked")

    frozen = supervising.cluster
    clock.advance(seconds=supervisor.FROZEN_AFTER_SECONDS + 1)
    with connection.execute_wrapper(locked):
        supervising.check()

    assert supervising.cluster is not frozen


def test_the_server_watches_in_a_silent_clusters_place_and_still_replaces_it(supervising, clock):
    silent, watched = supervising.cluster, set()
    for _ in range(13):
        clock.advance(seconds=30)
        supervising.check()
        watched.add(FleetState.current().watched_at)

    assert (len(watched), supervising.cluster is silent) == (1 + 4, False)


def test_a_clock_set_back_is_unhealthy_until_the_schedules_have_been_brought_back(yard):
    install_schedules()
    yard.clock.advance(hours=-1)
    assert "No watch" in monitoring.stall()

    setup.keep_schedules()
    assert {schedule.next_run for schedule in Schedule.objects.all()} == {yard.clock.now()}

    Schedule.objects.update(next_run=(due := yard.clock.now() + timedelta(minutes=5)))
    setup.keep_schedules()
    assert {schedule.next_run for schedule in Schedule.objects.all()} == {due}
