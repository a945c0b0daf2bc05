"""How a Celery task on RabbitMQ outlives its host. The server reads the same queues.

A delivery that stays unacknowledged is taken back after RabbitMQ's consumer time-out, or when the connection drops for
a moment, though the task still runs. So a worker acknowledges at once and, in the same transaction, puts a copy into a
queue of its own. It replaces that copy while it lives. A copy that expires moves to a second queue, whose time runs
only while RabbitMQ does, and from there RabbitMQ itself gives it back.

Queues, after `fleetwarden.QUEUE.`:
    ID, ID.silent                       a hold's two stages
    holders                             names the holds that are in use
    back                                tasks that run again, which our workers take first
    completed, failed, run_again, lost  one message for each, which the server adds up
    errors                              the latest errors
    unreported                          lost tasks whose result is still to be written
    timed.SECONDS                       tasks that aren't due, which return after that long
    most.NUMBER                         holds a message while the server allows a task to run again that often
    present                             has a consumer for each of our workers
"""

import time
import uuid
from types import SimpleNamespace
from typing import Any

import amqp

from fleet.workers.scripts.slot import (
    BEAT_SECONDS,
    GRACE_SECONDS,
    LEASE_SECONDS,
    MOST_RERUNS,
    QUIET_SECONDS,
    USUAL_RERUNS,
    Replaced,
)

RERUNS = "fleetwarden_reruns"
STEPS = [4**power for power in range(9)]
COUNTERS = ("completed", "failed", "run_again", "lost")
MOST_PUT_ASIDE = 20
WEEK = 7 * 86400


def named(queue: str, part: str) -> str:
    return f"fleetwarden.{queue}.{part}"


def declare(channel: Any, name: str, ttl=None, then=None, most=None, unused=None) -> Any:
    """A message expires after `ttl` seconds, and `then` goes to an exchange with a key. Returns how many there are."""
    arguments = {"x-queue-type": "classic", "x-message-ttl": ttl and int(ttl * 1000), "x-max-length": most}
    arguments["x-expires"] = unused and unused * 1000
    arguments.update(zip(("x-dead-letter-exchange", "x-dead-letter-routing-key"), then or ()))
    arguments = {key: value for key, value in arguments.items() if value is not None}
    return channel.queue_declare(name, durable=True, auto_delete=False, arguments=arguments).message_count


def drain_mark(channel: Any, worker: str) -> Any:
    """A queue that holds a message while the instance must take no job, and whether it does."""
    name = named("drain", worker)
    return name, declare(channel, name, most=1, unused=WEEK)


def rerun_marks(channel: Any, queue: str) -> Any:
    """Each limit that the server may set, its queue, and whether it is set."""
    names = {most: named(queue, f"most.{most}") for most in (USUAL_RERUNS, 0)}
    return [(most, name, declare(channel, name, most=1, unused=WEEK)) for most, name in names.items()]


def copied(message: Any, **headers: Any) -> Any:
    """RabbitMQ drops a message whose history has a circle, and refuses one that names another user."""
    properties = {key: value for key, value in message.properties.items() if key not in ("expiration", "user_id")}
    kept = {key: value for key, value in (message.headers or {}).items() if "-death" not in key}
    kept.pop("x-delivery-count", None)
    return amqp.Message(message.body, **dict(properties, application_headers=dict(kept, **headers), delivery_mode=2))


class Holds:
    def __init__(self, app, worker):
        self.app = app
        self.worker = worker
        self.holds = {}
        self.most_reruns = {}

    def announce(self, channel, queues):
        """So that the server knows how many workers should answer it."""
        for queue in queues:
            declare(channel, named(queue, "present"), unused=WEEK)
            channel.basic_consume(named(queue, "present"), no_ack=True, callback=id)

    def connect(self):
        self.connection = self.app.connection_for_read(heartbeat=30, transport_options={"confirm_publish": False})
        self.channel = self.connection.channel()
        self.channel.auto_decode = False
        self.channel.tx_select()
        self.prepared = set()
        # New ones, since a take whose answer went missing may have left a task in the old.
        self.places = {}
        self.next_look = 0

    def send(self, name, body="", **properties):
        self.channel.basic_publish(amqp.Message(body, delivery_mode=2, **properties), routing_key=name)

    def prepare(self, queue):
        if queue in self.prepared:
            return
        for part in (*COUNTERS, "holders"):
            declare(self.channel, named(queue, part), most=10**6)
        declare(self.channel, named(queue, "errors"), ttl=1800, most=50)
        declare(self.channel, named(queue, "unreported"), ttl=WEEK, most=10**4)
        declare(self.channel, named(queue, "back"), ttl=6 * 3600, then=("", queue))
        for fate, target in (("run_again", "back"), ("lost", "unreported")):
            self.channel.exchange_declare(named(queue, fate), "fanout", durable=True, auto_delete=False)
            for part in (fate, target):
                self.channel.queue_bind(named(queue, part), named(queue, fate))
        self.prepared.add(queue)

    def take(self, lane, queues, due_in):
        sources = [(queue, queue) for queue in queues]
        # Each look costs a round trip, so the rare things aren't looked for before every task.
        if time.monotonic() >= self.next_look:
            if drain_mark(self.channel, self.worker)[1]:
                return "drained", None
            for queue in queues:
                self.most_reruns.update((queue, most) for most, _, is_set in rerun_marks(self.channel, queue) if is_set)
            sources[:0] = [(queue, named(queue, part)) for queue in queues for part in ("unreported", "back")]
        for queue, source in sources:
            self.prepare(queue)
            if source == queue and len(sources) > len(queues):
                self.next_look = time.monotonic() + BEAT_SECONDS / 4
            kind, fields = self.take_from(lane, queue, source, due_in)
            if kind:
                return kind, fields
        return "", None

    def take_from(self, lane, queue, source, due_in):
        """Tasks that aren't due are put aside in one transaction, since each commit waits for the disk."""
        for put_aside in range(MOST_PUT_ASIDE):
            message = self.channel.basic_get(source)
            if not message:
                if not put_aside:
                    return "", None
                break
            self.channel.basic_ack(message.delivery_tag)
            fields = {name: message.properties.get(name) for name in ("content_type", "content_encoding")}
            route = message.delivery_info if source == queue else {"exchange": "", "routing_key": queue}
            fields.update(body=message.body, headers=message.headers, properties=message.properties)
            fields.update(delivery_info=route)
            if source == named(queue, "unreported"):
                self.channel.tx_commit()
                return "lost", fields
            wait = due_in(fields)
            if wait <= 0:
                hold = self.hold(lane, queue, message)
                self.channel.tx_commit()
                self.holds[lane] = hold
                return "job", fields
            self.put_aside(queue, message, wait)
        self.channel.tx_commit()
        return "timed", None

    def put_aside(self, queue, message, wait):
        step = max(step for step in STEPS if step <= max(wait, 1))
        name = named(queue, f"timed.{step}")
        if name not in self.prepared:
            declare(self.channel, name, ttl=step, then=("", queue))
            self.prepared.add(name)
        self.channel.basic_publish(copied(message), routing_key=name)

    def hold(self, lane, queue, message):
        reruns = (message.headers or {}).get(RERUNS, 0)
        fate = named(queue, "run_again" if reruns < self.most_reruns.get(queue, MOST_RERUNS) else "lost")
        place = self.places.setdefault((lane, fate), SimpleNamespace(name=named(queue, uuid.uuid4().hex), told=0))
        copy = copied(message, **{RERUNS: reruns + 1})
        hold = SimpleNamespace(queue=queue, message=message, copy=copy, fate=fate, place=place)
        self.put(hold)
        return hold

    def put(self, hold):
        name = hold.place.name
        hold.sent = time.time()
        if time.time() > hold.place.told + LEASE_SECONDS:
            self.prepare(hold.queue)
            declare(self.channel, name, ttl=QUIET_SECONDS, then=("", name + ".silent"), unused=86400)
            declare(self.channel, name + ".silent", ttl=GRACE_SECONDS, then=(hold.fate, ""), unused=86400)
            notice = f"{hold.fate.rpartition('.')[2]} {name}"
            self.send(named(hold.queue, "holders"), notice, expiration=str(int(LEASE_SECONDS * 3000)))
            hold.place.told = time.time()
        self.channel.basic_publish(hold.copy, routing_key=name)

    def lift(self, hold):
        """Takes the copy away, once the transaction is committed."""
        if not hold.place.told:
            return
        try:
            copy = self.channel.basic_get(hold.place.name) or self.channel.basic_get(hold.place.name + ".silent")
        except amqp.NotFound:
            hold.place.told = 0  # RabbitMQ has lost its data, and the task goes on
            raise
        if copy:
            self.channel.basic_ack(copy.delivery_tag)
        elif time.time() < hold.sent + LEASE_SECONDS:
            raise LookupError("the task's copy is still with the last connection")
        else:
            raise Replaced

    def renew(self):
        self.connection.connection.send_heartbeat()
        for hold in self.holds.values():
            self.lift(hold)
            self.put(hold)
            self.channel.tx_commit()

    def finish(self, lane, outcome, detail):
        hold = self.holds.get(lane)
        if not hold:
            return
        queue = hold.queue
        self.prepare(queue)
        self.lift(hold)
        if outcome == "abandoned":
            self.channel.basic_publish(hold.copy, hold.fate)
        if outcome == "undone":
            self.channel.basic_publish(copied(hold.message), routing_key=named(queue, "back"))
        if outcome == "rejected":
            self.dead_letter(hold)
            outcome = "failed"
        if outcome in COUNTERS:
            self.send(named(queue, outcome))
        if outcome == "failed":
            self.send(named(queue, "errors"), detail.encode(errors="replace"))
        self.channel.tx_commit()
        del self.holds[lane]

    def dead_letter(self, hold):
        """As RabbitMQ would, had the task not been acknowledged."""
        arguments = self.app.amqp.queues[hold.queue].queue_arguments or {}
        if "x-dead-letter-exchange" in arguments:
            key = arguments.get("x-dead-letter-routing-key", hold.message.delivery_info["routing_key"])
            then = (arguments["x-dead-letter-exchange"], key)
            name = named(hold.queue, uuid.uuid5(uuid.NAMESPACE_URL, str(then)).hex)
            # Through a queue, since publishing to an exchange that is missing would fail for ever.
            declare(self.channel, name, ttl=0, then=then, unused=WEEK)
            self.channel.basic_publish(copied(hold.message), routing_key=name)
