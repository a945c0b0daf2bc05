import os
import signal
from datetime import timedelta

import pytest
from django.db import connection

from fleet import store
from fleet.controls import policy
from fleet.models import Policy
from fleet.store import leases
from tests.forking import fork, outcome_of

pytestmark = pytest.mark.django_db
MINUTE = timedelta(minutes=1)


def test_a_lease_has_one_holder_and_is_free_afterwards(clock):
    with (
        leases.held("run", MINUTE) as first,
        leases.held("run", MINUTE) as second,
        leases.held("watch", MINUTE) as other,
    ):
        assert (bool(first), bool(second), bool(other)) == (True, False, True)

    assert not leases.is_held("run")


def test_a_former_holder_neither_renews_nor_frees_its_successors_lease(clock):
    former = leases.held("run", MINUTE)
    hold = former.__enter__()
    clock.advance(minutes=2)

    with leases.held("run", MINUTE) as successor:
        with pytest.raises(leases.LeaseLost):
            hold.renew()
        former.__exit__(None, None, None)
        successor.check()
        assert leases.is_held("run")


def test_a_clock_set_back_does_not_block_the_lease(clock):
    with leases.held("run", MINUTE):
        clock.advance(days=-1)
        with leases.held("run", MINUTE) as successor:
            assert successor


@pytest.mark.django_db(transaction=True)
def test_the_lease_of_a_process_killed_on_this_host_is_free_at_once(clock):
    def die_holding():
        with leases.held("run", MINUTE):
            os.kill(os.getpid(), signal.SIGKILL)

    outcome_of(fork(die_holding))

    assert leases.is_held("run")
    with leases.held("run", MINUTE) as successor:
        assert successor


@pytest.mark.django_db(transaction=True)
@pytest.mark.skipif(connection.vendor != "postgresql", reason="only on PostgreSQL")
def test_a_process_that_freezes_inside_the_lock_loses_it_and_its_changes(clock, monkeypatch):
    def freeze_in_lock():
        monkeypatch.setattr("fleet.store.snapshots.LONGEST_SILENCE_IN_LOCK", "1s")
        with store.locked():
            Policy.objects.update(min_instances=9)
            os.kill(os.getpid(), signal.SIGSTOP)

    Policy.current()
    frozen = fork(freeze_in_lock)
    try:
        assert os.WIFSTOPPED(os.waitpid(frozen, os.WUNTRACED)[1])
        connection.cursor().execute("SET lock_timeout = '10s'")
        policy.change({"max_instances": 3}, "ann")
    finally:
        os.kill(frozen, signal.SIGKILL)
        outcome_of(frozen)
        connection.close()

    assert (Policy.current().min_instances, Policy.current().max_instances) == (0, 3)
