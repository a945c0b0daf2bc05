import json
import os
import signal
import statistics
import time
import traceback

import pytest
import redis

from fleet.demand import open_source
from fleet.demand.source import DemandError
from tests.fixtures.installation import eventually
from tests.fixtures.jobs import CELERY_APP
from tests.fixtures.queue_servers import PASSWORD

NAME = "fw-3fa9c1-0badf00d"
on_both = pytest.mark.parametrize("application", ["celery", "celery on rabbitmq"], indirect=True)
on_redis = pytest.mark.parametrize("application", ["celery"], indirect=True)
PICKLING = json.dumps({"task_serializer": "pickle", "accept_content": ["pickle", "json"]})


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("fleet.demand.celery.control.ANSWER_SECONDS", 1.0)


def start_plain_worker(application, *options, **variables):
    command = ["celery", "--app", "tasks", "worker", "--queues", application.queue, "--without-mingle", *options]
    return application.spawn(*command, **application.variables, **variables, C_FORCE_ROOT="1")


@on_both
def test_waiting_tasks_of_every_priority_are_counted(application):
    assert application.queue in application.source.advice()[0].text
    assert application.source.read().pending == 0
    for priority in (0, 3, 6, 9):
        application.add("job", priority=priority)
    application.add("job", queue="mail")

    demand = application.source.read()

    assert (demand.pending, demand.running, demand.workers, demand.oldest_pending_seconds) == (4, 0, (), None)
    assert application.source.advice() == [] and demand.drops_silent


@on_both
def test_the_script_keeps_one_process_for_each_gpu_and_drains_and_resumes_them(application):
    application.start_instance(NAME, gpus=2)
    eventually(lambda: application.listed(NAME, running=0, completed=0, cordoned=False))
    application.add("later", countdown=1800)
    application.add_held("a", "b", "c")
    eventually(lambda: len(application.jobs("began")) == 2)
    demand = application.source.read()
    assert (demand.pending, demand.running, demand.upcoming, demand.resumable) == (1, 2, 1, True)

    assert application.source.drain(NAME)
    eventually(lambda: application.listed(NAME, cordoned=True))
    in_hand = application.source.read().workers[0].running
    application.add("left")
    application.let_go("a", "b", "c")
    eventually(lambda: application.listed(NAME, running=0, completed=in_hand, cordoned=True))
    assert "left" not in application.jobs("began")

    assert application.source.resume(NAME)
    eventually(lambda: application.listed(NAME, running=0, completed=4, cordoned=False))
    assert application.jobs("ended") == ["a", "b", "c", "left"]
    processes = {(process, gpu) for _, process, gpu in application.journal("began")}
    assert sorted(gpu for _, gpu in processes) == ["0", "1"]
    assert not application.source.drain("fw-3fa9c1-00000000")


NOTE_NAPS = """
from kombu.asynchronous.hub import Hub

def noted(hub, fire_timers=Hub.fire_timers, **options):
    seconds = fire_timers(hub, **options)
    with open("journal", "a") as journal:
        print("napped", seconds, file=journal)
    return seconds

Hub.fire_timers = noted
"""


@on_redis
def test_a_busy_worker_keeps_looking_for_the_end_of_its_task(application):
    """Celery's own loop naps for up to a second, and the end of a task doesn't wake it."""
    (application.folder / "tasks.py").write_text(CELERY_APP + NOTE_NAPS)
    application.add_held("a")
    application.start_instance(NAME)
    eventually(application.in_hand)
    before = len(application.journal("napped"))
    eventually(lambda: len(application.journal("napped")) > before + 10)

    assert statistics.median(float(seconds) for (seconds,) in application.journal("napped")[before:][:10]) <= 0.1


@on_redis
def test_one_silent_process_makes_its_instances_load_unknown(application, impatient):
    application.add_held("a")
    application.start_instance(NAME, gpus=2, APP_SETTINGS=PICKLING)
    eventually(lambda: application.listed(NAME, running=1) and application.jobs("began"))
    os.kill(int(application.journal("began")[0][1]), signal.SIGSTOP)

    with pytest.raises(DemandError, match="Some of the instance's Celery workers"):
        application.source.drain(NAME)
    eventually(lambda: application.listed(NAME, running=None, completed=None, cordoned=False))
    assert application.source.read().running is None
    assert "of 2 Celery workers didn't answer" in application.source.advice()[0].text


@on_both
def test_a_pickled_answer_is_not_unpacked(application, impatient):
    application.add("a")
    start_plain_worker(application, "--pool", "threads", APP_SETTINGS=PICKLING)
    eventually(lambda: application.jobs("ended"))

    demand = application.source.read()

    assert (demand.workers, demand.running) == ((), None)
    with pytest.raises(DemandError, match="didn't answer"):
        application.source.drain(NAME)
    eventually(lambda: "don't answer in JSON" in application.source.advice()[0].text)


@on_redis
def test_prefetched_tasks_still_wait_and_transport_options_are_followed(application, redis_client):
    options = {"global_keyprefix": "shop:", "sep": ":", "priority_steps": list(range(10))}
    application.celery.conf.broker_transport_options = options
    application.add_held(*"abcdef")
    application.add("g", priority=7)
    settings = json.dumps({"broker_transport_options": options})
    start_plain_worker(application, "--hostname", "celery@office", "--concurrency", "1", APP_SETTINGS=settings)
    with pytest.raises(DemandError, match="&sep="):
        open_source(f"{application.demand_url}&prefix=shop:").read()
    application.demand_url += "&prefix=shop:&sep=:"

    eventually(lambda: application.jobs("began") and application.listed("office", running=5))
    demand = application.source.read()

    assert (demand.pending, demand.running, demand.completed, demand.failed) == (6, 1, None, None)
    assert demand.hides_failures
    assert not redis_client.keys("*reply.celery.pidbox")


def test_rabbitmq_over_tls_checks_the_certificate(rabbitmq, certificate):
    url = f"celery+{rabbitmq.tls_url}?queue=none"
    assert open_source(f"{url}&ssl_ca_certs={certificate}").read().pending == 0
    assert open_source(f"{url}&ssl_cert_reqs=none").read().pending == 0
    for untrusted in (url, f"{url}&ssl_ca_certs={certificate}".replace("localhost", "127.0.0.1")):
        with pytest.raises(DemandError, match="certificate"):
            open_source(untrusted).read()


def test_rabbitmqs_failures_name_their_cause_and_not_the_password(rabbitmq, closed_port, loopback, monkeypatch):
    monkeypatch.setattr("fleet.demand.celery.on_rabbitmq.CONNECT_SECONDS", 1)
    elsewhere = f"amqp://fleet:{PASSWORD}@127.0.0.1"
    causes = {
        rabbitmq.url.replace(PASSWORD, f"{PASSWORD}2"): "refused the login",
        rabbitmq.url.removesuffix("/") + "shop": "vhost shop not found",
        f"{elsewhere}:{closed_port}": "refused",
        f"{elsewhere}:{loopback.server_port}": "no answer in time",
    }
    for url, cause in causes.items():
        with pytest.raises(DemandError, match=cause) as raised:
            open_source(f"celery+{url}").read()
        assert PASSWORD not in "".join(traceback.format_exception(raised.value))


@on_redis
def test_a_task_that_a_lost_worker_held_counts_as_waiting_once_a_new_worker_would_get_it(application):
    broker = redis.Redis.from_url(application.variables["CELERY_BROKER_URL"])
    two_hours_ago = time.time() - 7200
    for tag, queue, eta, taken_at in (
        ("lost", application.queue, None, two_hours_ago),
        ("just taken", application.queue, None, time.time()),
        ("not due", application.queue, "2999-01-01T00:00:00+00:00", two_hours_ago),
        ("another queue", "mail", None, two_hours_ago),
    ):
        broker.hset("unacked", tag, json.dumps([{"headers": {"eta": eta}}, "", queue]))
        broker.zadd("unacked_index", {tag: taken_at})
    broker.hset("unacked", "garbled", b"\x80\x04")
    broker.zadd("unacked_index", {"garbled": two_hours_ago})
    assert application.source.read().pending == 1

    broker.set("fleetwarden:visibility_timeout", 43200)
    assert application.source.read().pending == 0
    assert open_source(f"{application.demand_url}&visibility_timeout=600").read().pending == 1


@on_both
def test_tasks_that_are_not_due_do_not_wait_and_looking_keeps_their_order(application):
    with application.celery.producer_or_acquire() as producer:
        for _ in range(300):
            application.celery.send_task("work", queue=application.queue, countdown=86400, producer=producer)
    for name in "abc":
        application.add(name)

    assert application.reads(pending=3, upcoming=0) and application.reads(pending=3)

    application.start_instance(NAME)
    eventually(lambda: len(application.jobs("ended")) == 3)
    assert [job for job, *_ in application.journal("began")] == list("abc")
    eventually(lambda: application.reads(pending=0, completed=3))


@pytest.mark.parametrize("application", ["celery on rabbitmq"], indirect=True)
def test_looking_uses_up_no_deliveries_of_a_quorum_queue(application):
    arguments = {"x-queue-type": "quorum", "x-delivery-limit": 2}
    with application.celery.connection_for_write() as connection:
        connection.default_channel.queue_declare(
            application.queue, durable=True, auto_delete=False, arguments=arguments
        )
        connection.Producer().publish([], routing_key=application.queue, headers={"task": "work"})

    for _ in range(4):
        eventually(lambda: application.reads(pending=1))
