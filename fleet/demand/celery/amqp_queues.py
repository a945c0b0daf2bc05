"""What RabbitMQ holds for Celery: the queues, and what `fleet/workers/scripts/amqp_holds.py` keeps beside them."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import amqp
from amqp.spec import Basic

from fleet.demand.celery.control import json_object
from fleet.demand.celery.timing import Backlog, backlog
from fleet.demand.outcomes import Outcomes, commonest, counter, total
from fleet.demand.report import MAX_PROCESSES
from fleet.demand.source import DemandError
from fleet.fetch import MEGABYTE
from fleet.workers.scripts.amqp_holds import COUNTERS, STEPS, copied, declare, drain_mark, named, rerun_marks

LOCK_SECONDS = 8
LOOK_SECONDS = 2.0  # for which waiting tasks are kept from the workers, in all queues together
MOST_LOOKED_AT = 5000
MOST_LOOKED_BYTES = 8 * MEGABYTE
MOST_IN_A_STEP = 250
STEP_BYTES = MEGABYTE
LONGEST_UPCOMING_STEP = 1024  # the next step holds tasks that are due in up to four and a half hours
# Counters are emptied into their total this rarely. Those whose messages are whole tasks are emptied at once.
FOLDED_AT = {"completed": 1000, "failed": 1000, "run_again": 1, "lost": 1}


class Queues:
    def __init__(self, connection: Any, names: Sequence[str]) -> None:
        self._connection = connection
        self._names = names
        self._asking: Any = None

    def look_up(self, queue: str) -> Any:
        """Its counts of messages and consumers, or None. A missing queue closes the channel."""
        self._asking = self._asking or self._connection.channel()
        try:
            return self._asking.queue_declare(queue, passive=True)
        except (amqp.NotFound, amqp.AccessRefused):
            self._asking = None
            return None

    def consumers(self, queue: str) -> int:
        found = self.look_up(queue)
        if found:
            return int(found.consumer_count)
        return 0

    def read(self) -> tuple[Backlog, Outcomes]:
        try:
            with self._alone():
                outcomes = self._outcomes()
                backlogs = [self._backlog(queue) for queue in self._names]
        except amqp.AccessRefused:
            return Backlog(sum(map(self._length, self._names))), Outcomes()
        return Backlog(sum(each.due for each in backlogs), sum(each.upcoming for each in backlogs)), outcomes

    def mark(self, worker: str, *, drained: bool) -> None:
        """A login that may not do this has only plain workers, which wouldn't look."""
        with suppress(amqp.AccessRefused), self._channel() as channel:
            name, _ = drain_mark(channel, worker)
            if drained:
                channel.basic_publish(amqp.Message("", delivery_mode=2), routing_key=name)
                channel.tx_commit()
            else:
                channel.queue_purge(name)

    def limit_reruns(self, most: int) -> None:
        for queue in self._names:
            if not self.look_up(named(queue, "holders")):
                continue
            with suppress(amqp.AccessRefused), self._channel() as channel:
                for limit, name, is_set in rerun_marks(channel, queue):
                    if limit == most and not is_set:
                        channel.basic_publish(amqp.Message("", delivery_mode=2), routing_key=name)
                        channel.tx_commit()
                    if limit != most and is_set:
                        channel.queue_purge(name)

    @contextmanager
    def _channel(self) -> Iterator[Any]:
        """What was fetched and not acknowledged goes back when it closes."""
        with self._connection.channel() as channel:
            channel.auto_decode = False
            channel.tx_select()
            yield channel

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """A second reader would miss the messages that the first is looking at, and take the queue for empty."""
        lock = named(min(self._names), "reader")
        give_up_at = time.monotonic() + LOCK_SECONDS
        while True:
            channel = self._connection.channel()
            with suppress(amqp.ResourceLocked):
                channel.queue_declare(lock, exclusive=True)
                break
            if time.monotonic() > give_up_at:
                raise DemandError("Another Fleetwarden process is reading RabbitMQ, and hasn't finished.")
            time.sleep(0.1)
        yield
        channel.queue_delete(lock)

    def _length(self, queue: str) -> int:
        found = self.look_up(queue)
        if found:
            return int(found.message_count)
        return 0

    def _fetch(self, channel: Any, queue: str, most: int, seconds: float = LOOK_SECONDS) -> list[Any]:
        messages: list[Any] = []
        bytes_left = MOST_LOOKED_BYTES
        stop_at = time.monotonic() + seconds
        step = 1
        while len(messages) < most and bytes_left > 0 and time.monotonic() < stop_at:
            asked = min(step, most - len(messages))
            got = _get_several(channel, queue, asked)
            messages += got
            if len(got) < asked:
                break
            size = sum(len(message.body) + len(str(message.headers)) for message in got)
            bytes_left -= size
            step = min(4 * step, MOST_IN_A_STEP, 1 + STEP_BYTES * asked // size)
        return messages

    def _texts(self, queue: str, most: int) -> list[str]:
        with self._channel() as channel:
            messages = self._fetch(channel, queue, min(self._length(queue), most))
        return [bytes(message.body or b"").decode(errors="replace") for message in messages]

    def _backlog(self, queue: str) -> Backlog:
        """AMQP can't show a message without delivering it. Only its headers are read, and it keeps its place."""
        length = self._length(queue)
        with self._channel() as channel:
            messages = self._fetch(channel, queue, min(length, MOST_LOOKED_AT), LOOK_SECONDS / len(self._names))
            if length:
                length = len(messages) + self._length(queue)  # without those that expired as they were reached
            headers = [message.headers or {} for message in messages]
            for message, header in zip(messages, headers, strict=True):
                # A quorum queue drops a message that was delivered too often. A copy starts from zero.
                if header.get("x-delivery-count"):
                    channel.basic_publish(copied(message), routing_key=queue)
                    channel.basic_ack(message.delivery_tag)
            channel.tx_commit()
        return backlog(length, ((header.get("eta"), header.get("expires")) for header in headers))

    def _outcomes(self) -> Outcomes:
        used = [queue for queue in self._names if self.look_up(named(queue, "holders"))]
        held: Counter[str] = Counter()
        for queue in used:
            self._pass_on(queue)
            held += self._held(queue)
        counts = [self._counts(queue) for queue in used]
        timed = (named(queue, f"timed.{step}") for queue in used for step in STEPS if step <= LONGEST_UPCOMING_STEP)
        return Outcomes(
            waiting=held["waiting"] + sum(self._length(named(queue, "back")) for queue in used),
            running=held["running"],
            upcoming=sum(map(self._length, timed)),
            completed=total(each["completed"] for each in counts),
            failed=total(each["failed"] for each in counts),
            lost=total(each["lost"] for each in counts),
            run_again=total(each["run_again"] for each in counts),
            commonest_error=commonest(error for queue in used for error in self._texts(named(queue, "errors"), 50)),
            recorded=bool(used),
        )

    def _pass_on(self, queue: str) -> None:
        """Only our workers look for tasks that run again. Plain ones get them, unless that would be slower."""
        ours_are_nearer = self.consumers(named(queue, "present")) and self._length(queue)
        if self.consumers(queue) and not ours_are_nearer:
            with self._channel() as channel:
                for message in self._fetch(channel, named(queue, "back"), self._length(named(queue, "back"))):
                    channel.basic_reject(message.delivery_tag, requeue=False)
                channel.tx_commit()

    def _held(self, queue: str) -> Counter[str]:
        held: Counter[str] = Counter()
        for notice in set(self._texts(named(queue, "holders"), MAX_PROCESSES)):
            fate, _, hold = notice.partition(" ")
            if hold.startswith(named(queue, "")) and len(hold.encode()) < 240:
                fresh = self._length(hold)
                silent = 0 if fresh else self._length(f"{hold}.silent")
                held["running"] += fresh
                held["waiting" if fate == "run_again" else "running"] += silent
        return held

    def _counts(self, queue: str) -> dict[str, int | None]:
        totals = named(queue, "totals")
        with self._channel() as channel:
            declare(channel, totals, most=1)
            stored = channel.basic_get(totals)
            folded = json_object(stored.body) if stored else {}
            counts = {name: counter(str(folded.get(name, 0))) or 0 for name in COUNTERS}
            lengths = {name: self._length(named(queue, name)) for name in COUNTERS}
            full = [name for name in COUNTERS if lengths[name] >= FOLDED_AT[name]]
            for name in full:
                counts[name] += channel.queue_purge(named(queue, name))
                lengths[name] = 0
            if full:
                channel.basic_publish(amqp.Message(json.dumps(counts), delivery_mode=2), routing_key=totals)
                if stored:
                    channel.basic_ack(stored.delivery_tag)
                channel.tx_commit()
        return {name: counts[name] + lengths[name] for name in COUNTERS}


def _get_several(channel: Any, queue: str, count: int) -> list[Any]:
    """As `basic_get`, in one round trip. A consumer won't do: its end deletes a queue that is `auto_delete`."""
    for _ in range(count):
        channel.send_method(Basic.Get, "Bsb", (0, queue, False))
    answers = [channel.wait([Basic.GetOk, Basic.GetEmpty], returns_tuple=True) for _ in range(count)]
    messages = []
    for answer in answers:
        if len(answer) > 1:
            answer[-1].delivery_info = {"delivery_tag": answer[0]}
            messages.append(answer[-1])
    return messages
