import time
import traceback

import pytest

from fleet.core.values.demand import Demand
from fleet.demand import open_source
from fleet.demand.source import DemandError
from tests.fixtures.queue_servers import PASSWORD

NAME = "fw-3fa9c1-0badf00d"


@pytest.fixture
def stream(redis_url, redis_client):
    """Five entries, of ten minutes ago."""
    for number in range(5):
        redis_client.xadd("jobs", {"number": number}, id=f"{int(time.time() - 600) * 1000}-{number}")
    redis_client.xgroup_create("jobs", "gpus", 0)
    return open_source(f"{redis_url}?stream=jobs&group=gpus")


def take(client, consumer):
    return client.xreadgroup("gpus", consumer, {"jobs": ">"}, count=1)[0][1][0][0]


def test_a_list_tells_its_length_and_nothing_else(redis_url, redis_client):
    source = open_source(f"{redis_url}?list=jobs#1")
    assert "'jobs#1'" in source.advice()[0].text
    redis_client.rpush("jobs#1", *"abc")

    assert source.read() == Demand(pending=3)
    assert source.advice() == []
    assert not source.drain(NAME)


@pytest.mark.parametrize(("processing", "running"), [("jobs:a", 1), ("jobs*", 3), ("none", 0)])
def test_jobs_that_were_moved_to_other_lists_are_running(redis_url, redis_client, processing, running):
    for key, count in {"jobs": 4, "jobs:a": 1, "jobs:b": 2}.items():
        redis_client.rpush(key, *range(count))
    redis_client.set("jobs:total", 7)

    assert open_source(f"{redis_url}?list=jobs&processing={processing}").read() == Demand(pending=4, running=running)


def test_a_stream_tells_its_groups_progress_and_consumers(stream, redis_client):
    redis_client.xack("jobs", "gpus", take(redis_client, "office"))
    take(redis_client, f"{NAME}.gpu0")
    take(redis_client, f"{NAME}.gpu1")

    demand = stream.read()

    assert (demand.pending, demand.running, demand.completed) == (2, 2, 1)
    assert demand.oldest_pending_seconds == pytest.approx(600, abs=30)
    assert {worker.name: worker.running for worker in demand.workers} == {"office": 0, NAME: 2}


def test_own_consumers_that_fell_silent_are_no_capacity(stream, redis_client, monkeypatch):
    for consumer in ("office", NAME):
        redis_client.xack("jobs", "gpus", take(redis_client, consumer))
    monkeypatch.setattr("fleet.demand.redis_keys.SILENT_SECONDS", -1)

    assert [worker.name for worker in stream.read().workers] == [NAME]


def test_deleted_and_trimmed_entries_do_not_wait(stream, redis_client):
    take(redis_client, "office")
    redis_client.xdel("jobs", redis_client.xrange("jobs")[3][0])
    assert redis_client.xinfo_groups("jobs")[0]["lag"] is None
    assert stream.read().pending == 3
    redis_client.xtrim("jobs", 1, approximate=False)
    assert stream.read().pending == 1


def test_a_misspelt_stream_is_warned_of_and_a_misspelt_group_refused(stream, redis_url):
    assert "'job'" in open_source(f"{redis_url}?stream=job&group=gpus").advice()[0].text
    assert stream.advice() == []
    with pytest.raises(DemandError, match="no group 'gpu'"):
        open_source(f"{redis_url}?stream=jobs&group=gpu").read()


def test_what_is_read_is_bounded_in_size_and_time(stream, redis_client, monkeypatch):
    redis_client.xgroup_createconsumer("jobs", "gpus", "x" * 200_000)
    assert len(stream.read().workers[0].name) == 256
    monkeypatch.setattr("fleet.demand.redis_server.MAX_VISIT_BYTES", 100_000)
    with pytest.raises(DemandError, match=r"limit of 0\.1 MB"):
        stream.read()
    monkeypatch.setattr("fleet.demand.redis_server.VISIT_SECONDS", 0.1)
    redis_client.client_pause(400)
    with pytest.raises(DemandError, match="no answer in time"):
        stream.read()


def test_tls_checks_the_certificate(redis_process, redis_client, certificate):
    redis_client.rpush("jobs", 1)
    url = f"{redis_process.tls_url}?list=jobs"
    assert open_source(f"{url}&ssl_ca_certs={certificate}").read().pending == 1
    assert open_source(f"{url}&ssl_cert_reqs=CERT_NONE").read().pending == 1
    for untrusted in (url, f"{url}&ssl_ca_certs={certificate}".replace("localhost", "127.0.0.1")):
        with pytest.raises(DemandError, match="certificate"):
            open_source(untrusted).read()


def test_a_password_works_as_typed(redis_url, redis_client):
    redis_client.execute_command("ACL", "SETUSER", "reader", "on", ">p@ss/w#r?d:", "~*", "+@read", "+select")
    assert open_source(redis_url.replace(f":{PASSWORD}", "reader:p@ss/w#r?d:") + "?list=jobs").read().pending == 0


def test_failures_name_their_cause_and_not_the_password(stream, redis_url, closed_port, loopback):
    elsewhere = f"redis://:{PASSWORD}@127.0.0.1"
    causes = {
        redis_url: "a key of the wrong type",
        redis_url.replace(PASSWORD, f"{PASSWORD}2"): "refused the login",
        redis_url.replace(f":{PASSWORD}@", ""): "refused the login",
        f"{redis_url}00": "out of range",
        f"{elsewhere}:{closed_port}": "refused",
        f"{elsewhere}:{loopback.server_port}": "Check the port",
    }
    for url, cause in causes.items():
        with pytest.raises(DemandError, match=cause) as raised:
            open_source(f"{url}?list=jobs").read()
        assert PASSWORD not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("read", [1, 150_000])
def test_a_long_stream_is_counted_whole_after_a_deletion(redis_url, redis_client, read):
    redis_client.eval("for n = 1, 200000 do redis.call('XADD', 'jobs', n .. '-0', 'n', n) end", 0)
    redis_client.xgroup_create("jobs", "gpus", f"{read}-0")
    redis_client.xdel("jobs", "199000-0")

    demand = open_source(f"{redis_url}?stream=jobs&group=gpus").read()

    assert (demand.pending, demand.completed) == (199_999 - read, None)


def test_what_a_silent_consumer_holds_waits_and_rented_holders_are_named(stream, redis_client, monkeypatch):
    take(redis_client, "office")
    take(redis_client, f"{NAME}.gpu0")
    monkeypatch.setattr("fleet.demand.redis_keys.SILENT_SECONDS_WITH_A_JOB", -1)

    demand = stream.read()

    assert (demand.pending, demand.running, demand.held_by) == (4, 1, ((NAME, 1),))


def test_a_list_names_the_rented_workers_that_hold_jobs(redis_url, redis_client):
    redis_client.rpush(f"jobs:{NAME}.gpu0", "a")

    assert open_source(f"{redis_url}?list=jobs&processing=jobs:*").read().held_by == ((NAME, 1),)


def test_a_replica_without_its_primary_is_no_reading(stream, redis_client, closed_port):
    redis_client.replicaof("127.0.0.1", closed_port)
    try:
        with pytest.raises(DemandError, match="lost its primary"):
            stream.read()
    finally:
        redis_client.replicaof("NO", "ONE")
