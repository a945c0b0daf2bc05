"""Celery's queues and remote control as they lie in Redis."""

import json
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from uuid import uuid4

from fleet import clock
from fleet.demand import redis_server, urls
from fleet.demand.celery.control import COMMANDS, REPLIES, Reply, json_object
from fleet.demand.source import DemandError

DEFAULT_SEPARATOR = "\x06\x16"
PRIORITIES = range(1, 10)
REPLIES_AT_ONCE = 200
VISIBILITY_SECONDS = 3600  # Celery's default: after this, a worker that starts takes a lost task back
MOST_STRANDED, LARGEST_READ_BYTES = 100, 100_000


@contextmanager
def visit(broker: urls.Broker) -> Iterator["RedisBroker"]:
    with redis_server.visit(broker) as redis, RedisBroker(redis, broker).listening() as visited:
        yield visited


class RedisBroker:
    quiet_seconds = 0.0  # Redis counts its listeners exactly

    def __init__(self, redis: redis_server.Redis, broker: urls.Broker) -> None:
        self._redis, self._db, self._prefix = redis, broker.db, broker.options.get("prefix", "")
        self._separator = broker.options.get("sep") or DEFAULT_SEPARATOR
        self._queues = broker.queues("celery")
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

    def waiting(self, queue: str) -> int:
        lengths: list[int] = self._redis.ask_all([("LLEN", key) for key in self._lists(queue)])
        return sum(lengths)

    def stranded(self) -> int:
        index, held = f"{self._prefix}unacked_index", f"{self._prefix}unacked"
        old = self._redis.now() - VISIBILITY_SECONDS
        tags = self._redis.ask("ZRANGEBYSCORE", index, 0, old, "LIMIT", 0, MOST_STRANDED)
        sizes = self._redis.ask_all([("HSTRLEN", held, tag) for tag in tags]) if tags else []
        small = [tag for tag, size in zip(tags, sizes, strict=True) if 0 < size <= LARGEST_READ_BYTES]
        return sum(map(self._is_due, self._redis.ask("HMGET", held, *small))) if small else 0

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

    def _is_due(self, entry: bytes | None) -> bool:
        try:
            message, _, queue = json.loads(entry or b"")
            eta = message["headers"].get("eta")
            return queue in self._queues and (not eta or datetime.fromisoformat(eta) <= clock.now())
        except (AttributeError, KeyError, RecursionError, TypeError, ValueError):
            return False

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
