"""Demand from a plain Redis list, or from a stream's consumer group."""

from typing import Any

from fleet.core.values.demand import Demand
from fleet.demand import urls
from fleet.demand.redis_server import Redis, text, visit
from fleet.demand.report import LAUNCH_NAME, MAX_PROCESSES, checked, worker_of
from fleet.demand.source import Advice, CannotDrain, DemandError, DemandSource, never_seen

# Counts on the server, so that the entries needn't be fetched.
COUNT_AFTER = "return #redis.call('XRANGE', KEYS[1], '(' .. ARGV[1], '+', 'COUNT', ARGV[2])"
MAX_COUNTED = 50_000
# A consumer stays listed after its death, and before Redis 7.2 one that finds no work looks just as silent.
SILENT_SECONDS = 10 * 60
SILENT_SECONDS_WITH_A_JOB = 3600
SILENT_SECONDS_IF_RENTED = 7 * 24 * 3600  # vast.ai tells whether those are alive


def list_or_stream(url: str) -> DemandSource:
    broker = urls.broker(url)
    return ListSource(broker) if "list" in broker.options else StreamSource(broker)


class ListSource(CannotDrain):
    def __init__(self, broker: urls.Broker) -> None:
        self._broker, self._key = broker, broker.options["list"]

    def read(self) -> Demand:
        with visit(self._broker) as redis:
            return Demand(pending=redis.ask("LLEN", self._key), running=self._running(redis))

    def advice(self) -> list[Advice]:
        with visit(self._broker) as redis:
            return [] if redis.ask("EXISTS", self._key) else [never_seen(self._broker.title, f"the list {self._key!r}")]

    def _running(self, redis: Redis) -> int | None:
        if not (pattern := self._broker.options.get("processing")):
            return None
        keys, cursor = (set(), None) if "*" in pattern else ({pattern.encode()}, b"0")
        while cursor != b"0":
            cursor, found = redis.ask("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 10_000, "TYPE", "list")
            keys.update(found)
        lengths: list[int] = redis.ask_all([("LLEN", key) for key in keys - {self._key.encode()}])
        return sum(lengths)


class StreamSource(CannotDrain):
    def __init__(self, broker: urls.Broker) -> None:
        self._broker, self._key, self._group = broker, broker.options["stream"], broker.options["group"]

    def read(self) -> Demand:
        with visit(self._broker) as redis:
            if not redis.ask("EXISTS", self._key):
                return Demand(pending=0, running=0, workers=())
            group = self._find_group(redis)
            delivered, read = text(group["last-delivered-id"]), group.get("entries-read")
            oldest = redis.ask("XRANGE", self._key, f"({delivered}", "+", "COUNT", 1)
            consumers = map(_fields, redis.ask("XINFO", "CONSUMERS", self._key, self._group))
            figures = {
                "pending": self._waiting(redis, group.get("lag"), delivered) if oldest else 0,
                "running": group["pending"],
                "completed": None if read is None else max(read - group["pending"], 0),
                "oldest_pending_seconds": _age(oldest[0][0], redis.now()) if oldest else None,
                "workers": [
                    {"name": worker_of(text(consumer["name"])), "running": consumer["pending"]}
                    for consumer in consumers
                    if _seems_alive(consumer)
                ],
            }
        if len(figures["workers"]) > MAX_PROCESSES:
            raise DemandError(f"{self._broker.title} lists more than the limit of {MAX_PROCESSES:,} consumers.")
        return checked(figures, self._broker.title)

    def advice(self) -> list[Advice]:
        with visit(self._broker) as redis:
            seen = redis.ask("EXISTS", self._key)
        return [] if seen else [never_seen(self._broker.title, f"the stream {self._key!r}")]

    def _find_group(self, redis: Redis) -> dict[str, Any]:
        for group in map(_fields, redis.ask("XINFO", "GROUPS", self._key)):
            if text(group["name"]) == self._group:
                return group
        raise DemandError(
            f"The stream {self._key!r} has no group {self._group!r}. "
            f"Check DEMAND_URL, or create it: XGROUP CREATE {self._key} {self._group} 0"
        )

    def _waiting(self, redis: Redis, lag: int | None, delivered: str) -> int:
        """Redis 6 has no lag. Redis 7 loses it when an unread entry is deleted, and overstates it after a trim."""
        if lag is None:
            return int(redis.ask("EVAL", COUNT_AFTER, 1, self._key, delivered, MAX_COUNTED))
        return min(lag, int(redis.ask("XLEN", self._key)))


def _fields(flat: list[Any]) -> dict[str, Any]:
    return dict(zip(map(text, flat[::2]), flat[1::2], strict=True))


def _age(entry_id: bytes, now: float) -> float | None:
    """An id starts with the time in milliseconds, unless the producer numbers its entries itself."""
    age = now - int(entry_id.partition(b"-")[0]) / 1000
    return max(age, 0.0) if -60 < age < 365 * 24 * 3600 else None


def _seems_alive(consumer: dict[str, Any]) -> bool:
    limit = SILENT_SECONDS_WITH_A_JOB if consumer["pending"] else SILENT_SECONDS
    silent_seconds: float = consumer["idle"] / 1000
    return silent_seconds <= (SILENT_SECONDS_IF_RENTED if LAUNCH_NAME.search(text(consumer["name"])) else limit)
