"""The RQ and Celery presets' own workers, on real brokers, with a lease of seconds in place of minutes."""

import json
import os
import signal
import time
from datetime import timedelta

import kombu
import pytest
import rq

from fleet.demand import open_source
from fleet.workers.scripts.slot import Slot
from tests.fixtures.installation import eventually, only_on_sqlite
from tests.fixtures.jobs import CELERY_APP
from tests.fixtures.relay import relay_to
from tests.fixtures.storm import Storm

pytestmark = only_on_sqlite
NAME = "fw-3fa9c1-0badf00d"
OTHER = "fw-3fa9c1-00c0ffee"
SHORT = {"JOB_LEASE_SECONDS": "2"}  # for a host that the test kills
SAFE = {"JOB_LEASE_SECONDS": "4"}  # for one that must outlast a loaded machine's pauses
on_all = pytest.mark.parametrize("application", ["rq", "celery", "celery on rabbitmq"], indirect=True)
on_celery = pytest.mark.parametrize("application", ["celery", "celery on rabbitmq"], indirect=True)
on_each_broker = pytest.mark.parametrize("application", ["rq", "celery on rabbitmq"], indirect=True)
on_rq = pytest.mark.parametrize("application", ["rq"], indirect=True)


@pytest.fixture(autouse=True)
def quick_reads(monkeypatch):
    monkeypatch.setattr("fleet.demand.celery.on_rabbitmq.RabbitBroker.quiet_seconds", 0.1)


def vanish(host):
    os.killpg(host.pid, signal.SIGKILL)


@on_all
def test_every_job_ends_and_is_counted_while_hosts_are_killed(application):
    storm = Storm(application, seed=2, variables=SAFE)
    storm.run(20, hosts=2, kills=1, seconds=(0.02, 0.1), patience=120)
    storm.check()


@on_all
def test_a_long_job_is_not_started_again_beside_a_plain_worker(application):
    """It holds the interpreter's lock for longer than the lease, the visibility time-out and the consumer time-out."""
    options = {"visibility_timeout": 1, "unacked_restore_interval": 1, "unacked_restore_throttle": 1}
    settings = json.dumps({"task_acks_late": True, "broker_transport_options": options})
    application.add("greedy", 6, **{"job_timeout": -1} if application.preset == "rq" else {})
    application.start_instance(NAME, gpus=2, APP_SETTINGS=settings, **SAFE)
    eventually(application.in_hand)
    application.start_plain_worker(APP_SETTINGS=settings)

    eventually(lambda: application.jobs("ended"))

    eventually(lambda: application.reads(pending=0, running=0, run_again=0))
    assert application.jobs("began") == ["greedy"]


@on_each_broker
def test_a_plain_worker_gets_the_job_of_the_last_rented_one(application):
    application.add_held("a")
    host = application.start_instance(NAME, **SHORT)
    eventually(application.in_hand)
    vanish(host)
    application.let_go("a")
    application.start_plain_worker()

    eventually(lambda: application.reads(run_again=1) and application.jobs("ended"))


@on_each_broker
def test_a_job_that_crashes_its_process_runs_four_times_and_is_lost(application):
    application.add("crash")
    application.add("next")
    application.start_instance(NAME, RESTART_SECONDS="0", **SAFE)

    eventually(lambda: application.reads(pending=0, running=0, completed=1, failed=0, run_again=3, lost=1))

    assert application.jobs("began") == [*["crash"] * 4, "next"]


@on_each_broker
@pytest.mark.parametrize("retried", [True, False])
def test_a_running_worker_follows_a_change_of_retry_lost_jobs(application, retried):
    application.add("first")
    host = application.start_instance(NAME, FLEET_RETRY_LOST_JOBS=str(int(not retried)), **SHORT)
    eventually(lambda: application.reads(completed=1))
    open_source(application.demand_url, retry_lost_jobs=not retried).read()
    open_source(application.demand_url, retry_lost_jobs=retried).read()
    application.add("second")
    eventually(lambda: application.reads(completed=2))
    application.add_held("a")
    eventually(lambda: "a" in application.jobs("began"))
    vanish(host)

    eventually(lambda: application.reads(running=0, lost=int(not retried), run_again=int(retried)))


@on_all
def test_a_job_that_must_not_run_twice_is_lost_and_ends_as_failed(application):
    results = {"APP_SETTINGS": json.dumps({"result_backend": f"file://{application.folder}"})}
    (application.folder / "hold-a").touch()
    job = application.add("a")
    host = application.start_instance(NAME, FLEET_RETRY_LOST_JOBS="0", **SHORT)
    eventually(application.in_hand)
    vanish(host)

    eventually(lambda: application.reads(pending=0, running=0, lost=1, run_again=0))

    application.start_instance(OTHER, **results)
    if application.preset == "rq":
        eventually(lambda: job.get_status() == "failed")
    else:
        result = application.folder / f"celery-task-meta-{job.id}"
        eventually(lambda: result.exists() and "WorkerLostError" in result.read_text())
    assert application.jobs("began") == ["a"]


@on_all
def test_a_host_keeps_its_job_through_a_short_outage(application):
    with relay_to(application.broker) as line:
        application.add_held("a")
        application.start_instance(NAME, **{application.broker_variable: line.url})
        eventually(application.in_hand)
        line.cut = True
        time.sleep(0.2)
        application.let_go("a")
        eventually(lambda: application.jobs("ended"))
        time.sleep(0.5)
        line.cut = False
        application.add("b")

        eventually(lambda: application.reads(pending=0, running=0, completed=2, failed=0, run_again=0))

    assert application.jobs("began") == ["a", "b"]


@on_each_broker
def test_a_host_that_comes_back_too_late_gives_its_job_up(application):
    with relay_to(application.broker) as line:
        application.add_held("a")
        application.start_instance(NAME, RESTART_SECONDS="600", **{application.broker_variable: line.url}, **SHORT)
        eventually(application.in_hand)
        line.cut = True
        application.start_instance(OTHER, **SAFE)
        eventually(lambda: application.jobs("began") == ["a", "a"])
        line.cut = False
        eventually(lambda: "status 137" in (application.folder / "output").read_text())
        application.let_go("a")

        eventually(lambda: application.reads(pending=0, running=0, completed=1, run_again=1))

    assert application.jobs("ended") == ["a"]


@on_each_broker
def test_an_early_drain_holds_and_failing_jobs_slow_a_worker_down(application):
    assert not application.source.drain(NAME)
    for number in range(30):
        application.add(f"bad-{number}")
    application.start_instance(NAME)
    eventually(lambda: application.listed(NAME, running=0, cordoned=True))
    assert not application.jobs("began")

    assert application.source.resume(NAME)
    eventually(lambda: len(application.jobs("began")) >= 8)

    starts = [float(at) for _, _, at in application.journal("on")]
    assert starts[7] - starts[4] >= 0.5 + 1.0 + 1.5
    demand = application.source.read()
    assert (demand.completed, demand.commonest_error[:16]) == (0, "ValueError: bad-")
    assert demand.failed >= 7 and demand.workers[0].failed >= 7
    [slot] = application.folder.glob("*/slot.0")
    assert int(slot.read_text().split()[2]) >= 7


@on_celery
def test_timed_tasks_wait_in_the_broker_and_outlive_the_worker_that_met_them(application):
    application.add("tomorrow", countdown=86400)
    application.add("soon", countdown=1800)
    application.add("expired", expires=-1)
    assert application.reads(pending=0, upcoming=1)
    application.add("now")
    application.add("shortly", countdown=2)
    application.celery.send_task("unknown", queue=application.queue)
    host = application.start_instance(NAME)

    eventually(lambda: application.reads(pending=0, running=0, completed=2, failed=1, upcoming=1))
    vanish(host)

    assert application.jobs("began") == ["now", "shortly"]
    assert application.reads(pending=0, upcoming=1, lost=0, run_again=0)


@pytest.mark.parametrize("application", ["celery"], indirect=True)
def test_a_forked_pool_counts_its_tasks_and_runs_a_crashed_one_again(application):
    for name in ("crash", "bad", "a", "b"):
        application.add(name)
    application.add("slow", 600, time_limit=1)
    application.start_instance(NAME, CELERY_OPTIONS="--pool prefork --concurrency 2")

    eventually(lambda: application.reads(pending=0, running=0, completed=2, failed=2, run_again=3, lost=1))


def test_a_forked_pool_whose_tasks_keep_crashing_slows_down(tmp_path, monkeypatch):
    for name, value in {"FLEET_STATE": tmp_path, "FLEET_SLOT": 0, "FLEET_WORKER_NAME": NAME}.items():
        monkeypatch.setenv(name, str(value))
    slot = Slot()
    for _ in range(40):
        slot.count("abandoned")
    assert not slot.may_take() and slot.failed == 0


@on_rq
def test_a_scheduled_job_needs_no_scheduler_to_be_taken_over(application):
    first = application.start_instance(NAME)
    eventually(lambda: application.listed(NAME))
    application.start_instance(OTHER)
    eventually(lambda: application.listed(OTHER))
    vanish(first)
    assert not application.rq.connection.keys("rq:scheduler-lock:*")

    application.rq.enqueue_in(timedelta(seconds=1), "speech.work", "timed")

    eventually(lambda: application.jobs("ended"))


@on_rq
def test_sigterm_lets_the_job_in_hand_finish_and_takes_no_other(application):
    application.add_held("a", "b")
    host = application.start_instance(NAME)
    eventually(application.in_hand)
    host.terminate()
    eventually(lambda: application.listed(NAME, running=1, cordoned=True))
    application.let_go("a")

    host.wait(timeout=45)

    assert application.reads(pending=1, running=0, completed=1, run_again=0)


@on_rq
def test_rqs_own_features_keep_working(application):
    first = rq.Queue(application.queue, connection=application.rq.connection, serializer="json")
    second = rq.Queue("second", connection=application.rq.connection, serializer="json")
    dependent = second.enqueue("speech.work", "b", depends_on=first.enqueue("speech.work", "a"))
    retried = first.enqueue("speech.work", "bad", retry=rq.Retry(max=1))
    too_slow = first.enqueue("speech.work", "slow", 600, job_timeout=1)
    application.demand_url += ",second"
    application.start_instance(NAME, RQ_SERIALIZER="json", FLEET_QUEUES=f"{application.queue},second")

    eventually(lambda: application.reads(pending=0, running=0, completed=2, failed=3, run_again=0))

    assert [job.get_status() for job in (dependent, retried, too_slow)] == ["finished", "failed", "failed"]


DEAD_LETTERS = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
ODD_TASKS = f"""
import kombu
from celery.exceptions import Ignore, Reject

app.conf.task_queues = [kombu.Queue(os.environ["FLEET_QUEUES"], queue_arguments={DEAD_LETTERS})]

@app.task(name="end", acks_late=True, autoretry_for=(ValueError,), max_retries=1, default_retry_delay=0)
def end(how):
    raise eval(how)
"""


@pytest.mark.parametrize("application", ["celery on rabbitmq"], indirect=True)
def test_every_way_in_which_a_task_ends_frees_the_worker(application):
    (application.folder / "tasks.py").write_text(CELERY_APP + ODD_TASKS)
    application.celery.conf.task_queues = [kombu.Queue(application.queue, queue_arguments=DEAD_LETTERS)]
    with application.celery.connection_for_write() as connection:
        dead = kombu.Queue("dead", channel=connection.default_channel)
        dead.declare()
        for how in ("ValueError()", "SystemExit()", "MemoryError()", "Reject('no')", "Ignore()"):
            application.celery.send_task("end", (how,), queue=application.queue)
        application.add("a", compression="gzip")
        application.start_instance(NAME)

        eventually(lambda: application.reads(pending=0, running=0, completed=1, failed=5, run_again=0))

        eventually(lambda: dead.queue_declare(passive=True).message_count == 1)
