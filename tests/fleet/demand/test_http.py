import traceback
from base64 import b64decode

import pytest

from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand import open_source
from fleet.demand.source import DemandError
from tests.fixtures.loopback import hang_up, reply, trickle

LOGIN_PAGE = "<!doctype html><form action='/demand?t=canary'>"


@pytest.fixture
def queue(loopback):
    return open_source(loopback.url.replace("//", "//me:canary%2Fp@ss@") + "/demand?t=canary")


def test_a_full_answer_is_read(queue, loopback):
    counts = {"pending": 59, "running": 12, "completed": 18210, "oldest_pending_seconds": 840, "upcoming": 3}
    counts |= {"self_limited": True, "market_pending": 8}
    worker = {"name": "fw-1", "running": 2, "completed": 311, "failed": 0}
    loopback.answers(counts | {"workers": [worker], "active": False})

    assert queue.read() == Demand(**counts, workers=(QueueWorker(**worker),))
    [asked] = loopback.asked
    assert (asked.path, asked.query) == ("/demand", {"t": "canary"})
    assert b64decode(asked.headers["Authorization"].removeprefix("Basic ")) == b"me:canary/p@ss"


@pytest.mark.parametrize(
    "body",
    ['{"pending": 59}', '\ufeff{"pending": 59.0}', '{"pending": "59", "upcoming": null, "workers": null}'],
)
def test_what_the_queue_does_not_say_stays_unknown(queue, loopback, body):
    loopback.answers(reply(body))

    assert queue.read() == Demand(pending=59, running=None, completed=None, workers=None)


def test_processes_that_share_a_name_are_one_worker(queue, loopback):
    processes = [{"name": "fw-1", "running": 2, "completed": 5}, {"name": "fw-1\x00", "running": 0}]
    loopback.answers({"pending": 0, "workers": processes})

    assert queue.read().workers == (QueueWorker(name="fw-1", running=2, completed=None),)


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ({}, "pending: Field required"),
        ({"pending": None}, "pending"),
        ({"pending": -1}, "pending.*greater than or equal to 0"),
        ({"pending": False}, "pending.*not true or false"),
        ({"pending": "canary"}, "pending"),
        ({"pending": 1.5}, "pending"),
        ({"pending": float("nan")}, "pending"),
        ({"pending": 10**30}, "pending"),
        ({"pending": 1, "oldest_pending_seconds": float("inf")}, "oldest_pending_seconds"),
        ({"pending": 1, "workers": {"fw-1": {}}}, "workers"),
        ({"pending": 1, "workers": [{"name": "a"}, {"name": "b", "running": -2}]}, "workers.1.running"),
        ({"pending": 1, "workers": [{"name": " "}]}, "workers.0.name"),
        (reply(""), "JSON object"),
        (reply("0"), "JSON object"),
        (reply(LOGIN_PAGE), "login page"),
        (reply("", 302, {"Location": "/login?next=canary"}), "redirect"),
        (reply(LOGIN_PAGE, 401), "401.*login"),
        (reply(LOGIN_PAGE, 404), "404.*path"),
        (reply({"pending": 0}, 503), "503"),
        (reply(b" " * 2_000_001), "limit of 2 MB"),
        (hang_up, "connection broke"),
    ],
)
def test_a_bad_answer_is_an_error_that_names_the_cause_and_no_secret(queue, loopback, answer, cause):
    loopback.answers(answer)

    with pytest.raises(DemandError, match=cause) as raised:
        queue.read()

    assert "canary" not in "".join(traceback.format_exception(raised.value))


def test_a_queue_that_is_slow_or_down_is_an_error(queue, loopback, closed_port, monkeypatch):
    monkeypatch.setattr("fleet.demand.http.REPLY_SECONDS", 0.05)
    loopback.answers(trickle(b'HTTP/1.0 200 OK\r\n\r\n{"pending": 0}'))

    with pytest.raises(DemandError, match="no complete answer"):
        queue.read()
    with pytest.raises(DemandError, match="refused"):
        open_source(f"http://127.0.0.1:{closed_port}").read()


def test_drain_and_resume_are_posted(queue, loopback):
    loopback.answers(reply("", 204))

    assert queue.drain("fw-1")
    assert queue.resume("fw-1")
    assert [(asked.method, asked.json) for asked in loopback.asked] == [
        ("POST", {"drain": "fw-1"}),
        ("POST", {"resume": "fw-1"}),
    ]


@pytest.mark.parametrize("status", [404, 405, 501])
def test_a_queue_may_be_unable_to_drain(queue, loopback, status):
    loopback.answers(reply("<html>", status))

    assert queue.drain("fw-1") is False


@pytest.mark.parametrize("answer", [reply("", 500), reply("", 403), reply("", 302), reply(LOGIN_PAGE), hang_up])
def test_a_failed_drain_is_not_taken_for_done(queue, loopback, answer):
    loopback.answers(answer)

    with pytest.raises(DemandError):
        queue.drain("fw-1")


@pytest.mark.parametrize(
    "url", ["", "redis://:canary@127.0.0.1", "http://me:canary#1@127.0.0.1", "http://me:[canary@127.0.0.1"]
)
def test_an_unusable_url_is_refused_without_being_shown(url):
    with pytest.raises(DemandError, match="DEMAND_URL") as raised:
        open_source(url)

    assert "canary" not in str(raised.value)


def test_a_job_from_a_clock_that_is_ahead_has_only_just_come(queue, loopback):
    loopback.answers({"pending": 1, "oldest_pending_seconds": -2.5}, {"pending": 1, "oldest_pending_seconds": -3600})

    assert queue.read().oldest_pending_seconds == 0
    with pytest.raises(DemandError, match="oldest_pending_seconds"):
        queue.read()


def test_outcomes_are_read_and_a_field_of_another_meaning_is_unknown(queue, loopback):
    loopback.answers({"pending": 0, "failed": 7, "run_again": 2, "lost": ["a"], "commonest_error": "CUDA\nerror"})

    demand = queue.read()

    assert (demand.failed, demand.run_again, demand.lost, demand.commonest_error) == (7, 2, None, "CUDA error")


@pytest.mark.parametrize(("status", "headers", "cause"), [(200, {"Age": "900"}, "15 minutes old"), (206, {}, "a part")])
def test_a_cached_or_partial_answer_is_no_reading(queue, loopback, status, headers, cause):
    loopback.answers(reply('{"pending": 0}', status, headers))

    with pytest.raises(DemandError, match=cause):
        queue.read()
