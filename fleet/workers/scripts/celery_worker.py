"""The Celery preset's additions to a worker. They run in the user's image, with whatever release of Celery is there.

Celery's own consumer prefetches tasks, and either loses the one in hand or starts a long one twice. So it consumes
nothing here. The keeper takes one task for each free thread, holds it under a lease, and passes it to Celery.
"""

import multiprocessing
import threading
import time
from contextlib import suppress

import kombu
from celery import signals
from celery.app.task import Context
from celery.bootsteps import StartStopStep
from celery.exceptions import Ignore, Reject, Retry, Terminated, WorkerLostError
from celery.utils.time import maybe_iso8601, maybe_make_aware
from celery.worker.state import task_ready
from kombu.serialization import prepare_accept_content

from fleet.workers.scripts.slot import BEAT_SECONDS, IDLE_SECONDS, Slot, describe, start_keeper

TICK_SECONDS = 0.025
UNREADABLE = "The task is unknown to this worker, or can't be read."


class Keeper:
    """Does all the talking to the broker. An order waits through an outage, so a finished task isn't run again."""

    def __init__(self, holds, pipe):
        self.holds = holds
        self.pipe = pipe
        self.orders = []
        self.begun = set()
        self.connected = False
        self.next_beat = 0

    def tend(self):
        if not self.orders:
            self.listen(min(BEAT_SECONDS, 0.5))
        try:
            if not self.connected:
                self.holds.connect()
                self.connected = True
            if time.monotonic() >= self.next_beat:
                self.holds.renew()
                self.next_beat = time.monotonic() + BEAT_SECONDS
            if self.orders:
                self.obey(*self.orders[0])
                del self.orders[0]
        except Exception:
            self.connected = False
            with suppress(Exception):
                self.holds.connection.collect()
            raise

    def listen(self, seconds):
        while self.pipe.poll(seconds):
            self.orders.append(self.pipe.recv())
            seconds = 0

    def obey(self, order, lane, detail):
        if order == "take":
            # A large task fills the pipe, and the leases can't wait until the worker reads it.
            answer = (lane, *self.holds.take(lane, detail, self.due_in))
            threading.Thread(target=self.pipe.send, args=(answer,), daemon=True).start()
        elif order == "begin":
            self.begun.add(lane)
        else:
            self.holds.finish(lane, order, detail)
            self.begun.discard(lane)

    def due_in(self, fields):
        """In seconds. Celery would keep such a task in the worker's memory, where a released host takes it along."""
        app = self.holds.app
        with suppress(Exception):
            eta = Delivery(accept=prepare_accept_content(app.conf.accept_content), **fields).field("eta")
            return maybe_make_aware(maybe_iso8601(eta), app.timezone).timestamp() - time.time()
        return 0

    def leave(self):
        self.listen(0)
        if not self.connected:
            self.holds.connect()
        for order in self.orders:
            if order[0] != "take":
                self.obey(*order)
        for lane in list(self.holds.holds):
            self.holds.finish(lane, "abandoned" if lane in self.begun else "undone", "")


class Delivery(kombu.Message):
    """The keeper has acknowledged it."""

    request = None

    def ack(self, *args, **kwargs):
        pass

    reject = ack

    def field(self, name):
        """The first protocol keeps in the body what the second keeps in headers."""
        return (self.headers if "task" in self.headers else self.decode()).get(name)


class Feeder(StartStopStep):
    requires = ("celery.worker.consumer.tasks:Tasks",)

    def __init__(self, consumer, **options):
        super().__init__(consumer, **options)
        self.consumer = consumer
        self.lock = threading.RLock()
        self.lanes = {}  # the tasks in hand
        self.asking = False
        self.next_ask = 0
        self.turn = 0
        self.marked = False  # the broker has a drain for this instance
        self.ticker = None
        signals.task_received.connect(self.follow, weak=False)
        signals.task_revoked.connect(self.drop, weak=False)

    def start(self, consumer):
        consumer.task_consumer.consume = lambda *args, **kwargs: None
        self.ticker = consumer.timer.call_repeatedly(TICK_SECONDS, self.tick)
        self.holds.announce(consumer.task_consumer.channel, self.queues())
        # When it connects again, Celery forgets a task that waited for its rate limit.
        for lane, delivery in list(self.lanes.items()):
            if not delivery.request.time_start:
                self.end(lane, delivery, "undone")

    def stop(self, consumer):
        if self.ticker:
            self.ticker.cancel()

    def info(self, consumer):
        with self.lock:
            counts = {"running": len(self.lanes), "completed": self.slot.completed, "failed": self.slot.failed}
        return {"fleetwarden": dict(counts, cordoned=self.marked or self.slot.drained())}

    def queues(self):
        return [queue.name for queue in self.consumer.task_consumer.queues]

    def tell(self, *order):
        with self.lock:
            self.pipe.send(order)

    def tick(self):
        if self.pipe.poll():
            lane, kind, fields = self.pipe.recv()
            self.asking = False
            self.marked = kind == "drained"
            if kind in ("job", "lost"):
                self.receive(lane, kind, Delivery(accept=self.consumer.task_consumer.accept, **fields))
            elif kind != "timed":
                self.next_ask = time.monotonic() + IDLE_SECONDS
        free = [lane for lane in range(self.consumer.pool.num_processes) if lane not in self.lanes]
        queues = self.queues()
        if free and queues and not self.asking and time.monotonic() >= self.next_ask and self.slot.may_take():
            self.asking = True
            self.turn += self.consumer.app.conf.broker_transport_options.get("queue_order_strategy") != "priority"
            first = self.turn % len(queues)
            self.tell("take", free[0], queues[first:] + queues[:first])

    def receive(self, lane, kind, delivery):
        app = self.consumer.app
        if kind == "lost":
            request = Context(delivery.properties, **delivery.headers)
            with suppress(Exception):
                request.update(delivery.decode()[2])  # its chord and its error callbacks
            error = WorkerLostError("The task's host vanished, and it won't run again.")
            return app.backend.mark_as_failure(delivery.field("id"), error, request=request)
        with self.lock:
            self.lanes[lane] = delivery
            self.slot.write(len(self.lanes))
        self.tell("begin", lane, "")
        self.arriving = (lane, delivery)
        try:
            return self.consumer.task_consumer.on_message(delivery)
        finally:
            if not delivery.request:
                self.end(lane, delivery, "rejected", UNREADABLE)

    def end(self, lane, delivery, outcome, error=""):
        with self.lock:
            if self.lanes.get(lane) is delivery:
                self.tell(outcome, lane, error)
                self.slot.count(outcome.replace("rejected", "failed"))
                self.slot.write(len(self.lanes) - 1)
                del self.lanes[lane]

    def drop(self, request, **_):
        """A task that was revoked, or has expired."""
        for lane, delivery in list(self.lanes.items()):
            if delivery.field("id") == request.id:
                self.end(lane, delivery, "")

    def follow(self, request, **_):
        """Hears of the task's end in every pool. The signals for that are sent in the process that ran it."""
        lane, delivery = self.arriving
        delivery.request = request
        succeeded = request.on_success
        failed = request.on_failure
        execute = request.execute_using_pool

        def on_success(result, **options):
            succeeded(result, **options)
            self.end(lane, delivery, "completed")

        def on_failure(info, *args, **options):
            outcome, error = judged(request, info.exception)
            try:
                if outcome != "abandoned":
                    failed(info, *args, **options)
            finally:
                task_ready(request)
                self.end(lane, delivery, outcome, error)

        def on_thread_done(future):
            if future.exception():
                task_ready(request)
                self.end(lane, delivery, "failed", describe(future.exception()))

        def execute_using_pool(*args, **options):
            result = execute(*args, **options)
            if hasattr(result, "f"):
                result.f.add_done_callback(on_thread_done)
            return result

        request.on_success = on_success
        request.on_failure = on_failure
        request.execute_using_pool = execute_using_pool


def judged(request, error):
    """The outcome of a task that didn't return, and its error."""
    if type(error).__name__ == "ExceptionWithTraceback":
        error = error.exc
    late = request.task.acks_late
    if isinstance(error, WorkerLostError):
        return "abandoned", ""
    if isinstance(error, Terminated):
        return "undone" if getattr(request, "_already_cancelled", False) else "", ""
    if isinstance(error, Reject) and late and error.requeue:
        return "undone", ""
    if isinstance(error, Retry) and error.exc:
        return "failed", describe(error.exc)
    if isinstance(error, (Retry, Ignore)):
        return "", ""
    rejected = late and (isinstance(error, Reject) or not request.task.acks_on_failure_or_timeout)
    return "rejected" if rejected else "failed", describe(error)


@signals.worker_init.connect
def take_over(sender, **_):
    app = sender.app
    # The image has only its own broker's driver.
    if app.connection_for_read().transport.driver_type == "redis":
        from fleet.workers.scripts.redis_holds import Holds
    else:
        from fleet.workers.scripts.amqp_holds import Holds
    Feeder.slot = Slot()
    Feeder.pipe, far_end = multiprocessing.Pipe()
    Feeder.holds = Holds(app, Feeder.slot.worker)
    keeper = Keeper(Feeder.holds, far_end)
    start_keeper(keeper.tend, keeper.leave)
    app.steps["consumer"].add(Feeder)


@signals.celeryd_after_setup.connect
def answer_in_json(instance, **_):
    """Remote control answers in the format of the app's tasks, and the server reads only JSON."""
    mailbox = instance.app.control.mailbox
    mailbox.serializer = "json"
    mailbox.accept = [*mailbox.accept, "json"]
