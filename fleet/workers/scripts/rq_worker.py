"""The RQ preset's worker class. It runs in the user's image, with whatever release of RQ is there."""

import importlib
import os
import sys
import time
import uuid
from contextlib import suppress
from datetime import datetime, timezone

from redis import exceptions
from redis.backoff import ConstantBackoff
from redis.retry import Retry
from rq import SimpleWorker
from rq.exceptions import NoSuchJobError
from rq.scheduler import RQScheduler
from rq.timeouts import JobTimeoutException
from rq.utils import utcformat

from fleet.workers.scripts.leases import Leases
from fleet.workers.scripts.slot import (
    BEAT_SECONDS,
    CALL_SECONDS,
    GRACE_SECONDS,
    IDLE_SECONDS,
    MOST_RERUNS,
    QUIET_SECONDS,
    Replaced,
    Slot,
    describe,
    start_keeper,
)

MAINTENANCE_SECONDS = 12 * BEAT_SECONDS
LISTED_SECONDS = int(QUIET_SECONDS) + 1
YEAR_SECONDS = 365 * 86400

if os.environ.get("PRELOAD"):
    importlib.import_module(os.environ["PRELOAD"])


class Worker(SimpleWorker):
    """Runs jobs without forking, so that a model loads once, and holds each under a lease."""

    outcome = None  # of the job in hand: empty until it has one

    def bootstrap(self, *args, **kwargs):
        self.slot = Slot()
        self.hold = uuid.uuid4().hex
        self.prefix = self.redis_worker_namespace_prefix[: -len("worker:")]
        self.drain_key = f"{self.prefix}fleetwarden:drain:{self.slot.worker}"
        terms = {"quiet": QUIET_SECONDS, "grace": GRACE_SECONDS, "most": MOST_RERUNS}
        self.leases = Leases(self.connection, prefix=self.prefix, rq=True, worker=self.slot.worker, **terms)
        self.maintenance_interval = MAINTENANCE_SECONDS
        self.next_beat = 0
        super().bootstrap(*args, **kwargs)
        start_keeper(self.tend, self.leave)
        self.outlast_outages()

    def outlast_outages(self):
        """RQ would take an error of Redis for the job's own, or quit, and a finished job would run again."""
        errors = (exceptions.ConnectionError, exceptions.TimeoutError, OSError)
        self.connection.set_retry(Retry(ConstantBackoff(1), -1, errors))
        self.connection.connection_pool.connection_kwargs["retry_on_error"] = list(errors)

    def register_birth(self):
        super().register_birth()
        running, completed, failed = self.slot.read()
        fields = {"successful_job_count": completed, "failed_job_count": failed, "fleetwarden": LISTED_SECONDS}
        self.connection.hset(self.key, mapping=dict(fields, state="busy" if running else "idle"))
        self.heartbeat()

    def heartbeat(self, timeout=None, pipeline=None):
        super().heartbeat(LISTED_SECONDS, pipeline)

    def get_heartbeat_ttl(self, *args, **kwargs):
        """The lease says when the job is abandoned. No other worker's clean-up may fail it or retry it."""
        return YEAR_SECONDS

    def handle_payload(self, message):
        """RQ's own shutdown would only make the start script start another worker."""
        if b'"shutdown"' in message["data"]:
            self.connection.set(self.drain_key, 1, ex=7 * 86400)
        else:
            super().handle_payload(message)

    def unsubscribe(self):
        """RQ's own waits for a minute, and the process is about to end anyway."""

    def dequeue_job_and_maintain_ttl(self, *args, **kwargs):
        """RQ's own way loses a job that Redis hands to a host that has just vanished."""
        self.set_state("idle")
        unanswered = False
        while True:
            self.check_for_suspension(False)
            if self.should_run_maintenance_tasks:
                self.spare_living_workers()
                self.run_maintenance_tasks()
            if unanswered or self.slot.may_take():
                try:
                    with self.death_penalty_class(CALL_SECONDS, JobTimeoutException):
                        found = self.take()
                except JobTimeoutException:
                    unanswered = True
                    continue
                unanswered = False
                if found:
                    return found
            time.sleep(IDLE_SECONDS)

    def take(self):
        while True:
            kind, item = self.leases.take(self.hold, [queue.name for queue in self._ordered_queues], [""])
            if kind != "job":
                return None
            with suppress(NoSuchJobError):
                job = self.job_class.fetch(item.decode(), connection=self.connection, serializer=self.serializer)
                queue = next((queue for queue in self.queues if queue.name == job.origin), self.queues[0])
                self.reorder_queues(queue)
                self.log.info("%s: %s", queue.name, job.id)
                return job, queue
            self.leases.finish(self.hold, "")

    def spare_living_workers(self):
        """A plain SimpleWorker lets its entry expire during a long job, which our clean-up would then start again."""
        for name in self.queue_names():
            started = f"{self.prefix}wip:{name}"
            for entry in self.connection.zrangebyscore(started, 2, time.time() + 60):
                worker = self.connection.hget(f"{self.prefix}job:{entry.decode().split(':')[0]}", "worker_name")
                if worker and self.connection.pubsub_numsub(f"{self.prefix}pubsub:{worker.decode()}")[0][1]:
                    self.connection.zadd(started, {entry: time.time() + 90}, xx=True)

    def execute_job(self, job, queue):
        self.outcome = ""
        self.slot.write(1)
        super().execute_job(job, queue)
        if not self.outcome:
            self.leases.finish(self.hold, "")
        self.slot.count(self.outcome)
        self.slot.write(0)
        self.outcome = None

    def handle_execution_ended(self, *args, **kwargs):
        """A job that was given away meanwhile must not get a second result."""
        if not self.leases.renew([self.hold], []):
            os._exit(1)
        super().handle_execution_ended(*args, **kwargs)

    def increment_successful_job_count(self, pipeline=None):
        super().increment_successful_job_count(pipeline)
        self.end("completed", "", pipeline)

    def increment_failed_job_count(self, pipeline=None):
        """RQ also calls this for a job that asks for a retry, and for other workers' jobs that it clears away."""
        error = sys.exc_info()[1]
        if error and self.outcome is not None:
            super().increment_failed_job_count(pipeline)
            self.end("failed", describe(error), pipeline)

    def end(self, outcome, error, pipeline):
        """In the transaction that stores the result, so that no death can come between the two."""
        self.outcome = outcome
        self.leases.finish(self.hold, outcome, error, pipeline)

    # The rest runs in the keeper.

    def tend(self):
        if time.monotonic() >= self.next_beat:
            if not self.leases.renew([self.hold], self.queue_names()):
                raise Replaced
            self.next_beat = time.monotonic() + BEAT_SECONDS
        self.stay_listed()
        self.schedule()
        time.sleep(min(BEAT_SECONDS, 1))

    def stay_listed(self):
        """Through a long job, and after Redis has lost its data."""
        if not self.connection.hexists(self.key, "birth"):
            self.connection.delete(self.key)
            self.register_birth()
        with self.connection.pipeline() as pipeline:
            self.heartbeat(pipeline=pipeline)
            if self.slot.drained() or self.connection.exists(self.drain_key):
                pipeline.hsetnx(self.key, "shutdown_requested_date", utcformat(datetime.now(timezone.utc)))
            else:
                pipeline.hdel(self.key, "shutdown_requested_date")
            pipeline.execute()

    def schedule(self):
        """Every worker is a scheduler, and holds the lock only while it moves jobs. So none has to be taken over."""
        due = [
            name
            for name in self.queue_names()
            if self.connection.zcount(f"{self.prefix}scheduled:{name}", 0, int(time.time()))
        ]
        if due:
            scheduler = RQScheduler(due, self.connection, logging_level="WARNING", serializer=self.serializer)
            scheduler.acquire_locks()
            try:
                scheduler.enqueue_scheduled_jobs()
            finally:
                scheduler.release_locks()

    def leave(self):
        self.leases.finish(self.hold, "abandoned")
        self.register_death()
