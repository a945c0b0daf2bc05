import os
import signal
import time
from datetime import UTC, datetime, timedelta

import pytest

from fleet.core.values.demand import Demand
from fleet.demand import open_source
from fleet.demand.source import DemandError
from tests.fixtures.installation import eventually

pytestmark = pytest.mark.parametrize("application", ["rq"], indirect=True)
NAME = "fw-3fa9c1-0badf00d"


def start_plain_worker(application, name):
    worker = application.spawn("rq", "worker", "--name", name, application.queue, **application.variables)
    eventually(lambda: application.source.read().workers)
    return worker


def test_waiting_jobs_are_counted_over_the_named_queues_with_those_that_are_due(application, redis_client):
    now = datetime.now(UTC)
    first = application.add("first")
    redis_client.hset(first.key, "enqueued_at", (now - timedelta(minutes=14)).strftime("%Y-%m-%dT%H:%M:%S.%fZ"))
    application.add("urgent", at_front=True)
    redis_client.rpush("rq:queue:second", "expired", "second")
    redis_client.hset("rq:job:second", "status", "queued")
    redis_client.rpush("rq:queue:mail", "not-ours")
    for minutes in (-1, 30, 600):
        application.rq.enqueue_at(now + timedelta(minutes=minutes), "speech.work", "timed")
    redis_client.rpush(f"rq:queue:{application.queue}", redis_client.lpop(f"rq:queue:{application.queue}"))

    demand = open_source(f"{application.demand_url},second").read()

    assert (demand.pending, demand.running, demand.upcoming, demand.workers) == (4, 0, 1, ())
    assert demand.oldest_pending_seconds == pytest.approx(840, abs=30)


def test_an_unknown_queue_reads_as_empty_with_a_warning(application):
    assert application.source.read() == Demand(
        pending=0, running=0, completed=0, failed=0, lost=0, run_again=0, workers=()
    )
    assert application.queue in application.source.advice()[0].text
    application.add("one")
    assert application.source.advice() == []


def test_a_suspended_rq_is_no_reason_to_rent(application, redis_client):
    application.add("one")
    redis_client.set("rq:suspended", 1)
    with pytest.raises(DemandError, match="rq resume"):
        application.source.read()


def test_the_script_keeps_one_process_for_each_gpu_and_drains_them_without_killing_a_job(application):
    application.add_held("a", "b")
    application.start_instance(NAME, gpus=2)
    eventually(lambda: application.jobs("began") == ["a", "b"])
    assert application.listed(NAME, running=2, cordoned=False, summed=True)
    application.let_go("a")
    application.add("bad")
    application.add_held("c")
    eventually(lambda: application.listed(NAME, running=2, completed=1, failed=1) and "c" in application.jobs("began"))
    application.add("left")

    assert application.source.drain(NAME)
    eventually(lambda: application.listed(NAME, running=2, cordoned=True))
    assert application.source.drain(NAME)
    application.let_go("b", "c")

    eventually(lambda: application.listed(NAME, running=0, completed=3, cordoned=True))
    assert application.jobs("ended") == ["a", "b", "c"]
    assert application.source.read().pending == 1
    processes = {(process, gpu) for _, process, gpu in application.journal("began")}
    assert sorted(gpu for _, gpu in processes) == ["0", "1"]

    assert application.reads(resumable=True) and application.source.resume(NAME)
    eventually(lambda: application.listed(NAME, running=0, completed=4, cordoned=False))


def test_the_scripts_worker_comes_back_after_a_crash_and_after_redis_lost_its_data(application, redis_client):
    application.add("a")
    application.start_instance(NAME, RESTART_SECONDS="1")
    eventually(lambda: application.listed(NAME, running=0, completed=1))
    os.kill(int(application.journal("ended")[0][1]), signal.SIGKILL)
    application.add_held("b")
    eventually(lambda: "b" in application.jobs("began"))
    eventually(lambda: application.listed(NAME, running=1))

    redis_client.flushall()
    eventually(lambda: application.listed(NAME, running=1, completed=1))


def test_a_plain_worker_is_told_to_shut_down_only_once(application, redis_client):
    application.add_held("a")
    start_plain_worker(application, f"{NAME}-7")
    eventually(lambda: application.jobs("began"))
    assert not application.source.drain("fw-3fa9c1-00000000")

    assert application.source.drain(NAME)
    eventually(lambda: application.listed(NAME, running=1, cordoned=True))
    # As if the worker had been too busy to say that it heard. RQ kills the job at a second order a second later.
    redis_client.hdel(f"rq:worker:{NAME}-7", "shutdown_requested_date")
    time.sleep(1.1)
    assert application.source.drain(NAME)
    assert application.reads(resumable=False) and not application.source.resume(NAME)
    time.sleep(0.3)
    application.let_go("a")

    eventually(lambda: not application.source.read().workers)
    assert application.jobs("ended") == ["a"]


def test_a_killed_idle_worker_is_dropped_at_once(application, redis_client):
    worker = start_plain_worker(application, "office")
    eventually(lambda: application.listed("office", running=0, completed=0))
    os.killpg(worker.pid, signal.SIGKILL)

    eventually(lambda: not application.source.read().workers)
    assert redis_client.exists("rq:worker:office")


def test_a_busy_worker_that_cannot_hear_is_neither_idle_nor_drained(application, redis_client):
    redis_client.sadd(f"rq:workers:{application.queue}", f"rq:worker:{NAME}")
    fields = {"state": "busy", "birth": "2026-03-02T12:00:00Z", "successful_job_count": b"\x80\x04junk"}
    redis_client.hset(f"rq:worker:{NAME}", mapping=fields)

    assert application.listed(NAME, running=1, completed=None, cordoned=False)
    for _ in range(2):
        with pytest.raises(DemandError, match="isn't listening"):
            application.source.drain(NAME)


def test_a_jobs_data_is_never_fetched(application, redis_client):
    job = application.add("large")
    redis_client.hset(job.key, "data", b"x" * 1_000_000)
    before = redis_client.info("stats")["total_net_output_bytes"]

    assert application.source.read().pending == 1
    assert redis_client.info("stats")["total_net_output_bytes"] - before < 20_000


def test_a_plain_workers_jobs_are_counted_once_and_stay_counted(application):
    for name in ("a", "bad", "b"):
        application.add(name)
    worker = start_plain_worker(application, "office")
    eventually(lambda: application.reads(completed=2, failed=1, lost=None))
    os.killpg(worker.pid, signal.SIGKILL)

    eventually(lambda: application.reads(workers=(), completed=2, failed=1))


def test_a_dead_plain_workers_job_waits_only_if_it_will_be_retried(application, redis_client):
    for name, retries in (("retried", 3), ("doomed", 0)):
        redis_client.hset(f"rq:job:{name}", mapping={"status": "started", "retries_left": retries})
        redis_client.zadd(f"rq:wip:{application.queue}", {f"{name}:execution": time.time() - 60})

    assert application.reads(pending=1, running=0)


def test_a_login_that_may_only_read_still_gives_a_reading(application, redis_client):
    application.add("a")
    rights = ["~*", "&*", "+@read", "+select", "+time", "+pubsub"]
    redis_client.execute_command("ACL", "SETUSER", "watcher", "on", ">secret", *rights)
    url = f"rq+redis://watcher:secret@{application.demand_url.rpartition('@')[2]}"

    assert open_source(url).read().pending == 1
