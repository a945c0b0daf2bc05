"""Celery's queues and remote control as they lie in Redis."""

import json
import time
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from uuid import uuid4

from fleet.demand import redis_server, urls
from fleet.demand.celery.control import COMMANDS, REPLIES, Reply, json_object
from fleet.demand.celery.timing import Backlog, Times, backlog
from fleet.demand.leases import Leases
from fleet.demand.outcomes import Outcomes, counter
from fleet.demand.redis_server import text
from fleet.demand.source import DemandError
from fleet.fetch import MEGABYTE

DEFAULT_SEPARATOR = "\x06\x16"
PRIORITIES = range(1, 10)
REPLIES_AT_ONCE = 200
VISIBILITY_SECONDS = 3600  # Celery's default: after this, a worker that starts takes a plain worker's task back
LOOK_SECONDS = 4.0
ENOUGH_DUE = 20_000  # no plan changes if some of the tasks behind these aren't due
MOST_STRANDED = 5000
STEP_BYTES = 2 * MEGABYTE  # Redis serves nobody else during a step
MOST_IN_A_STEP = 1000

# These pick the times out of tasks on the server, so that the tasks needn't be fetched.
TIMES = """
local found, bytes = {}, 0
local function look(task)
  bytes = bytes + #task
  local eta, expires = task:match('"eta": ?"([^"]*)"'), task:match('"expires": ?"([^"]*)"')
  table.insert(found, (eta or ''):sub(1, 40) .. ' ' .. (expires or ''):sub(1, 40))
end
"""
TIMES_IN_LIST = f"""{TIMES}
for _, task in ipairs(redis.call('LRANGE', KEYS[1], ARGV[1], ARGV[2])) do look(task) end
return {{bytes, found}}
"""
TIMES_OF_STRANDED = f"""{TIMES}
for _, tag in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], 0, ARGV[1], 'LIMIT', 0, {MOST_STRANDED})) do
  local task = redis.call('HGET', KEYS[2], tag) or ''
  for place = 2, #ARGV do
    if task:sub(-#ARGV[place]) == ARGV[place] then look(task) end
  end
  if bytes > {50 * STEP_BYTES} then break end
end
return found
"""


@contextmanager
def visit(broker: urls.Broker) -> Iterator["RedisBroker"]:
    with redis_server.visit(broker) as redis, RedisBroker(redis, broker).listening() as visited:
        yield visited


class RedisBroker:
    quiet_seconds = 0.0  # Redis counts its listeners exactly

    def __init__(self, redis: redis_server.Redis, broker: urls.Broker) -> None:
        self._redis = redis
        self._db = broker.db
        self._prefix = broker.options.get("prefix", "")
        self._separator = broker.options.get("sep") or DEFAULT_SEPARATOR
        self._queues = broker.queues("celery")
        self._visibility_seconds = broker.options.get("visibility_timeout", "")
        self._leases = Leases(redis, self._prefix, self._queues, rq=False)
        self._fetched: list[bytes] = []
        self.reply_key = str(uuid4())
        self._inbox = f"{self.reply_key}.{REPLIES}"

    @contextmanager
    def listening(self) -> Iterator["RedisBroker"]:
        self._check_separator()
        route = (self._bindings(REPLIES), self._separator.join([self.reply_key, "", self._inbox]))
        self._redis.ask("SADD", *route)
        try:
            yield self
        finally:
            self._redis.ask_all([("SREM", *route), ("DEL", self._prefix + self._inbox)])

    def read(self) -> tuple[Backlog, Outcomes]:
        self._leases.sweep()
        keys = [key for queue in self._queues for key in self._lists(queue)]
        lengths = dict(zip(keys, self._redis.ask_all([("LLEN", key) for key in keys]), strict=True))
        stop_at = time.monotonic() + LOOK_SECONDS
        times = [times for key, length in lengths.items() for times in self._times(key, length, stop_at)]
        return backlog(sum(lengths.values()), times), self._leases.outcomes(self._redis.now())

    def stranded(self) -> int:
        """Our workers record the time-out of the app, and it is theirs that decides when they bring a task back."""
        recorded = text(self._redis.ask("GET", self._leases.key("visibility_timeout")))
        seconds = counter(self._visibility_seconds) or counter(recorded) or VISIBILITY_SECONDS
        keys = (f"{self._prefix}unacked_index", f"{self._prefix}unacked")
        endings = (f"{json.dumps(queue)}]" for queue in self._queues)
        found = self._redis.ask("EVAL", TIMES_OF_STRANDED, 2, *keys, self._redis.now() - seconds, *endings)
        return backlog(len(found), map(_split, found)).due

    def mark(self, worker: str, *, drained: bool) -> None:
        if drained:
            self._leases.drain(worker)
        else:
            self._leases.resume(worker)

    def limit_reruns(self, most: int) -> None:
        self._leases.limit_reruns(most)

    def knows(self, queue: str) -> bool:
        return bool(self._redis.ask("EXISTS", self._bindings(queue), *self._lists(queue)))

    def broadcast(self, body: str) -> int:
        route = {"exchange": COMMANDS, "routing_key": ""}
        envelope = {
            "body": b64encode(body.encode()).decode(),
            "content-type": "application/json",
            "content-encoding": "utf-8",
            "headers": {},
            "properties": {"body_encoding": "base64", "delivery_info": route, "delivery_tag": str(uuid4())},
        }
        return int(self._redis.ask("PUBLISH", f"{self._prefix}/{self._db}.{COMMANDS}", json.dumps(envelope)))

    def next_reply(self) -> Reply | None:
        if not self._fetched:
            self._fetched = self._redis.ask("LRANGE", self._prefix + self._inbox, -REPLIES_AT_ONCE, -1)
            if not self._fetched:
                return None
            self._redis.ask("LTRIM", self._prefix + self._inbox, 0, -len(self._fetched) - 1)
        envelope = json_object(self._fetched.pop())
        try:
            is_json = envelope["content-type"] == "application/json"
            return Reply(envelope["headers"]["ticket"], b64decode(envelope["body"]) if is_json else None)
        except (KeyError, TypeError, ValueError):
            return Reply(None, None)

    def _times(self, key: str, length: int, stop_at: float) -> Iterator[Times]:
        """From the end that workers take from, in steps that grow as far as the size of the tasks allows."""
        seen = 0
        untimed = 0
        step = 10
        while seen < length and untimed < ENOUGH_DUE and time.monotonic() < stop_at:
            size, found = self._redis.ask("EVAL", TIMES_IN_LIST, 1, key, -min(seen + step, length), -seen - 1)
            if not found:
                return
            yield from map(_split, found)
            seen += step
            untimed += found.count(b" ")
            step = min(1 + STEP_BYTES * len(found) // (size + 1), MOST_IN_A_STEP)

    def _lists(self, queue: str) -> list[str]:
        """One for each priority."""
        return [self._prefix + queue, *(f"{self._prefix}{queue}{self._separator}{step}" for step in PRIORITIES)]

    def _bindings(self, exchange: str) -> str:
        return f"{self._prefix}_kombu.binding.{exchange}"

    def _check_separator(self) -> None:
        """With the wrong one, jobs that have a priority would go uncounted, and no worker could answer."""
        for routes in self._redis.ask_all([("SMEMBERS", self._bindings(name)) for name in (COMMANDS, *self._queues)]):
            if routes and not any(self._separator.encode() in route for route in routes):
                raise DemandError("Celery's transport option `sep` differs from DEMAND_URL's. Give it as in &sep=:")


def _split(times: bytes) -> Times:
    eta, _, expires = text(times).partition(" ")
    return eta, expires
