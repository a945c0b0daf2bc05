"""The database takes no writes, as on a full disk."""

import multiprocessing
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from fleet.account import connections
from fleet.controls import rules
from fleet.errors import StorageFailing
from fleet.ledger.actors import person
from fleet.models import Alert, Instance, Policy, Rule
from fleet.sandbox.faults import ApiFault
from fleet.watch import storage_failure, watch
from tests.fixtures.fleet import Yard
from tests.story import live_settings

READ_ONLY = {"sqlite": "PRAGMA query_only = {}", "postgresql": "SET default_transaction_read_only = {}"}


def set_read_only(value):
    with connection.cursor() as cursor:
        cursor.execute(READ_ONLY[connection.vendor].format(value))


@contextmanager
def no_writes():
    set_read_only("on")
    try:
        yield
    finally:
        set_read_only("off")


@pytest.fixture
def yard(transactional_db, world, clock, settings, sandbox_server, loopback):
    """A live account, whose calls are paced through the database, with two busy workers and one that isn't ours."""
    for name, value in live_settings(sandbox_server, "k" * 32).items():
        setattr(settings, name, value)
    yard = Yard(world, clock)
    yard.set(mode="auto", image="prover:1", max_usd_per_day=250)
    yard.worker()
    yard.worker()
    yard.stranger = world.create(world.search()[0].id, "somebody-else")
    world.add_jobs(5000)
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    return yard


def billing():
    return [rental.label for rental in connections.vast().rentals()]


def fail_for(yard, minutes):
    for _ in range(minutes // 5):
        yard.clock.advance(minutes=5)
        with pytest.raises(StorageFailing, match="can't write to its database"):
            watch()


def storage_alerts(loopback):
    return [asked.json["title"] for asked in loopback.asked if "Storage failing" in asked.json["title"]]


def test_a_shed_goes_on_without_losing_a_job_and_people_are_told_once_an_hour(yard, loopback):
    yard.set(max_instances=1)
    with no_writes():
        fail_for(yard, 30)
        storage_failure._told[:] = bytes(storage_failure.TOLD.size)  # as for another process
        fail_for(yard, 30)
        assert (len(billing()), yard.world.books.jobs_lost) == (2, 0)
        assert storage_alerts(loopback) == ["Fleetwarden, critical: Storage failing"]

    yard.wait(2, every=1)
    assert Instance.objects.live().managed().count() == 1
    assert Alert.objects.get(kind="storage_failing").resolved_at
    assert "since resolved" in storage_alerts(loopback)[-1]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_tasks_in_fresh_forks_tell_people_once_although_the_disk_takes_no_mark(settings, tmp_path, loopback):
    settings.DATA_DIR = tmp_path / "unmounted"
    earlier_task = multiprocessing.get_context("fork").Process(target=storage_failure._tell, args=["It has gone."])
    earlier_task.start()
    earlier_task.join()
    settings.ALERT_URLS = [loopback.url.replace("http", "json")]
    storage_failure._tell("It has gone.")
    assert earlier_task.exitcode == 0 and not loopback.asked


def test_spend_that_is_never_booked_still_counts_against_the_day(yard):
    ours = sum(row.worker.price.per_hour for row in Instance.objects.live().managed())
    yard.world.destroy(yard.stranger)
    yard.set(max_usd_per_day=round(limit := yard.world.books.spent() + 5 * ours, 2))
    with no_writes():
        for _ in range(14):
            yard.clock.advance(minutes=30)
            with suppress(StorageFailing):
                watch()
        assert billing() == []
    assert yard.world.books.spent() < limit


def test_a_worker_that_the_queue_cannot_drain_is_destroyed_at_its_deadline(yard):
    yard.set(max_instances=0, max_drain_minutes=20)
    yard.world.inject(ApiFault.DEMAND_DOWN)
    with no_writes():
        fail_for(yard, 15)
        assert len(billing()) == 3
        fail_for(yard, 10)
        assert billing() == ["somebody-else"]


def test_a_sick_worker_that_a_rule_keeps_is_not_released(yard):
    kept, other = Instance.objects.live().managed()
    rules.add(Rule(kind="keep", vast_id=kept.instance_id, ends_at=yard.clock.now() + timedelta(hours=3)), person("ann"))
    Instance.objects.managed().update(fault="too_slow")
    with no_writes():
        fail_for(yard, 40)
        assert kept.label in billing() and other.label not in billing()


def test_a_fleet_that_has_been_blind_too_long_shrinks(yard):
    yard.set(max_blind_minutes=20)
    yard.world.inject(ApiFault.DEMAND_DOWN)
    yard.wait(5)
    with no_writes():
        fail_for(yard, 60)
        assert billing() == ["somebody-else"]


def test_observe_mode_only_alerts(yard, loopback):
    Instance.objects.update(purpose="demand")
    yard.set(mode="observe", max_instances=0)
    with no_writes():
        fail_for(yard, 45)
        assert (len(billing()), len(storage_alerts(loopback))) == (3, 1)


def test_an_emergency_stop_drains_and_destroys_all_that_is_ours(yard):
    with no_writes(), pytest.raises(CommandError, match="Nothing is billing now"):
        call_command("drain_all")

    assert (billing(), yard.world.books.jobs_lost) == (["somebody-else"], 0)


def test_an_emergency_stop_is_recorded_as_soon_as_it_can_be(yard, monkeypatch):
    def sleep(seconds, sleep=yard.clock.sleep):
        if seconds > 30:
            set_read_only("off")
        sleep(seconds)

    monkeypatch.setattr(yard.clock, "sleep", sleep)
    with no_writes():
        call_command("drain_all")

    assert Policy.current().mode == "paused"
    assert {row.phase for row in Instance.objects.managed()} == {"gone"}
