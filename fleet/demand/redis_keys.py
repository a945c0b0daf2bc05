"""Demand from a plain Redis list, or from a stream's consumer group."""

import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from fleet.core.values.demand import Demand
from fleet.demand import urls
from fleet.demand.redis_server import Redis, text, visit
from fleet.demand.report import LAUNCH_NAME, MAX_PROCESSES, checked, worker_of
from fleet.demand.source import Advice, CannotDrain, DemandError, DemandSource, never_seen

# Counts on the server, so that the entries needn't be fetched. Gives the count and the last id.
COUNT = """
local entries = redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', ARGV[3])
return {#entries, #entries > 0 and entries[#entries][1] or ''}
"""
LAST_DELETED = """
local fields = redis.call('XINFO', 'STREAM', KEYS[1])
for place = 1, #fields, 2 do
  if fields[place] == 'max-deleted-entry-id' then return fields[place + 1] end
end
"""
COUNTED_IN_A_STEP = 2000  # Redis serves nobody else meanwhile
COUNT_SECONDS = 10
# A consumer stays listed after its death, and before Redis 7.2 one that finds no work looks just as silent.
SILENT_SECONDS = 10 * 60
SILENT_SECONDS_WITH_A_JOB = 3600
SILENT_SECONDS_IF_RENTED = 7 * 24 * 3600  # vast.ai tells whether those are alive


def list_or_stream(url: str) -> DemandSource:
    broker = urls.broker(url)
    if "list" in broker.options:
        return ListSource(broker)
    return StreamSource(broker)


class ListSource(CannotDrain):
    def __init__(self, broker: urls.Broker) -> None:
        self._broker = broker
        self._key = broker.options["list"]

    def read(self) -> Demand:
        with visit(self._broker) as redis:
            pending = redis.ask("LLEN", self._key)
            if not self._broker.options.get("processing"):
                return Demand(pending=pending)
            held = self._held(redis, self._broker.options["processing"])
        return Demand(pending=pending, running=sum(held.values()), held_by=_by_launch(held.items()))

    def advice(self) -> list[Advice]:
        with visit(self._broker) as redis:
            if redis.ask("EXISTS", self._key):
                return []
            return [never_seen(self._broker.title, f"the list {self._key!r}")]

    def _held(self, redis: Redis, pattern: str) -> dict[str, int]:
        """The length of each list of jobs in hand."""
        keys, cursor = (set(), None) if "*" in pattern else ({pattern.encode()}, b"0")
        while cursor != b"0":
            cursor, found = redis.ask("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 10_000, "TYPE", "list")
            keys.update(found)
        lists = sorted(keys - {self._key.encode()})
        return dict(zip(map(text, lists), redis.ask_all([("LLEN", key) for key in lists]), strict=True))


class StreamSource(CannotDrain):
    def __init__(self, broker: urls.Broker) -> None:
        self._broker = broker
        self._key = broker.options["stream"]
        self._group = broker.options["group"]

    def read(self) -> Demand:
        with visit(self._broker) as redis:
            if not redis.ask("EXISTS", self._key):
                return Demand(pending=0, running=0, workers=())
            group = self._find_group(redis)
            delivered = text(group["last-delivered-id"])
            oldest = redis.ask("XRANGE", self._key, f"({delivered}", "+", "COUNT", 1)
            if oldest:
                waiting = self._waiting(redis, group.get("lag"), delivered)
            else:
                waiting = 0
            consumers = list(map(_fields, redis.ask("XINFO", "CONSUMERS", self._key, self._group)))
            now = redis.now()
        alive = list(filter(_seems_alive, consumers))
        if len(alive) > MAX_PROCESSES:
            raise DemandError(f"{self._broker.title} lists more than the limit of {MAX_PROCESSES:,} consumers.")
        held = [(text(consumer["name"]), consumer["pending"]) for consumer in alive]
        abandoned = sum(consumer["pending"] for consumer in consumers if not _seems_alive(consumer))
        # Redis counts entries that were deleted unread as read, once the group has passed them.
        if group.get("lag") == waiting:
            read = group.get("entries-read")
        else:
            read = None
        figures = {
            "pending": waiting + abandoned,
            "running": sum(count for _, count in held),
            "completed": None if read is None else max(read - group["pending"], 0),
            "oldest_pending_seconds": _age(oldest[0][0], now) if oldest else None,
            "workers": [{"name": worker_of(name), "running": count} for name, count in held],
        }
        return replace(checked(figures, self._broker.title), held_by=_by_launch(held))

    def advice(self) -> list[Advice]:
        with visit(self._broker) as redis:
            seen = redis.ask("EXISTS", self._key)
        if seen:
            return []
        return [never_seen(self._broker.title, f"the stream {self._key!r}")]

    def _find_group(self, redis: Redis) -> dict[str, Any]:
        for group in map(_fields, redis.ask("XINFO", "GROUPS", self._key)):
            if text(group["name"]) == self._group:
                return group
        raise DemandError(
            f"The stream {self._key!r} has no group {self._group!r}. "
            f"Check DEMAND_URL, or create it: XGROUP CREATE {self._key} {self._group} 0"
        )

    def _waiting(self, redis: Redis, lag: int | None, delivered: str) -> int:
        """Redis 6 has no lag. Redis 7 loses it or misstates it after a deletion, and overstates it after a trim."""
        length = int(redis.ask("XLEN", self._key))
        if lag is not None and not self._has_gaps(redis):
            return min(lag, length)
        # One of the two sides is usually short, so both are counted in turns.
        starts = {"+": f"({delivered}", delivered: "-"}
        counts: Counter[str] = Counter()
        give_up_at = time.monotonic() + COUNT_SECONDS
        while time.monotonic() < give_up_at:
            for end, start in starts.items():
                count, last = redis.ask("EVAL", COUNT, 1, self._key, start, end, COUNTED_IN_A_STEP)
                counts[end] += count
                starts[end] = f"({text(last)}"
                if count < COUNTED_IN_A_STEP:
                    if end == "+":
                        return counts[end]
                    return max(length - counts[end], 0)
        raise DemandError(
            f"Redis can't say how many of the {length:,} entries in {self._key!r} wait, and they are too many to "
            "count. Trim the entries that are done, with XTRIM."
        )

    def _has_gaps(self, redis: Redis) -> bool:
        """Asked through a script, since the whole answer has two entries in it, of any size."""
        return redis.ask_if_allowed("EVAL", LAST_DELETED, 1, self._key) not in (None, b"0-0")


def _by_launch(held: Iterable[tuple[str, int]]) -> tuple[tuple[str, int], ...]:
    return tuple((worker_of(name), count) for name, count in held if count and LAUNCH_NAME.search(name))


def _fields(flat: list[Any]) -> dict[str, Any]:
    return dict(zip(map(text, flat[::2]), flat[1::2], strict=True))


def _age(entry_id: bytes, now: float) -> float | None:
    """An id starts with the time in milliseconds, unless the producer numbers its entries itself."""
    age = now - int(entry_id.partition(b"-")[0]) / 1000
    if -60 < age < 365 * 24 * 3600:
        return max(age, 0.0)
    return None


def _seems_alive(consumer: dict[str, Any]) -> bool:
    if consumer["pending"]:
        limit = SILENT_SECONDS_WITH_A_JOB
    else:
        limit = SILENT_SECONDS
    silent_seconds: float = consumer["idle"] / 1000
    return silent_seconds <= (SILENT_SECONDS_IF_RENTED if LAUNCH_NAME.search(text(consumer["name"])) else limit)
