from datetime import timedelta

import pytest

from fleet.account import connections
from fleet.account.connections import SharedPacer
from fleet.vast.client import VastClient
from fleet.vast.errors import RateLimited, SearchQuotaSpent
from fleet.vast.transport import Endpoint
from tests.fixtures.loopback import reply
from tests.fleet.vast.samples import DONE, KEY, POLICY, SPEC, refusal

pytestmark = pytest.mark.django_db


@pytest.fixture
def wait_for(clock, monkeypatch):
    """How long a new process would wait. The clock stands still, as if all of them asked at once."""
    slept = []
    monkeypatch.setattr(clock, "sleep", slept.append)

    def wait(endpoint):
        slept.clear()
        SharedPacer().wait(endpoint)
        return sum(slept)

    return wait


def test_processes_take_turns_at_an_endpoint_and_leave_the_others_free(wait_for, clock):
    assert [wait_for(Endpoint.CREATE) for _ in range(3)] == [0, 4.5, 9]
    assert wait_for(Endpoint.LIST) == 0

    clock.advance(seconds=14)
    assert wait_for(Endpoint.CREATE) == 0


@pytest.mark.parametrize("called_before", [False, True])
def test_two_processes_cannot_take_the_same_turn(wait_for, monkeypatch, clock, called_before):
    if called_before:
        wait_for(Endpoint.CREATE)
        clock.advance(minutes=1)
    swap = connections._swap

    def overtaken(*turn):
        monkeypatch.setattr(connections, "_swap", swap)
        SharedPacer().wait(Endpoint.CREATE)
        return swap(*turn)

    monkeypatch.setattr(connections, "_swap", overtaken)

    assert wait_for(Endpoint.CREATE) == 4.5


def test_other_calls_let_waiting_destroys_pass(wait_for):
    assert [wait_for(Endpoint.DESTROY) for _ in range(3)] == [0, 3, 6]
    assert wait_for(Endpoint.SEARCH) == 7
    assert wait_for(Endpoint.DESTROY) == 9


def test_after_a_429_everyone_waits_and_a_destroy_goes_first(wait_for):
    SharedPacer().hold(10)
    SharedPacer().hold(2)

    assert (wait_for(Endpoint.LIST), wait_for(Endpoint.DESTROY)) == (11, 10)


def test_a_turn_too_far_off_is_refused_and_not_taken(wait_for, clock):
    assert [wait_for(Endpoint.SEARCH) for _ in range(6)][-1] == 30
    with pytest.raises(RateLimited, match="36 s"):
        wait_for(Endpoint.SEARCH)

    clock.advance(seconds=36)
    assert wait_for(Endpoint.SEARCH) == 0


def test_a_clock_set_back_blocks_nothing(wait_for, clock):
    wait_for(Endpoint.DESTROY)
    SharedPacer().hold(10)
    clock.advance(hours=-1)

    assert [wait_for(Endpoint.DESTROY) for _ in range(2)] == [0, 3]


def test_one_clients_429_holds_back_another_but_a_spent_quota_does_not(loopback, clock):
    first, second = (VastClient(loopback.url, KEY, pacer=SharedPacer()) for _ in range(2))
    start = clock.now()
    loopback.answers(reply(refusal("search_quota_exceeded", retry_after=9000), 429), DONE)
    with pytest.raises(SearchQuotaSpent):
        first.search(POLICY)
    second.destroy(1)
    assert clock.now() == start

    loopback.answers(reply("", 429, {"Retry-After": 12}), DONE)
    with pytest.raises(RateLimited):
        first.create(7, SPEC)
    second.destroy(2)
    assert clock.now() - start == timedelta(seconds=12)


def test_a_create_that_pacing_holds_back_is_never_sent(loopback, clock):
    SharedPacer().hold(60)

    with pytest.raises(RateLimited):
        VastClient(loopback.url, KEY, pacer=SharedPacer()).create(7, SPEC)

    assert not loopback.asked
