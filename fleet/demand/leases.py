"""The server's side of the leases in Redis, which `fleet/workers/scripts/leases.py` describes."""

import json
from collections.abc import Sequence
from typing import Any

from fleet.demand.outcomes import Outcomes, commonest, counter, total
from fleet.demand.redis_server import Redis, text
from fleet.demand.report import MAX_PROCESSES, UPCOMING_SECONDS
from fleet.workers.scripts.leases import script

DRAIN_SECONDS = 7 * 24 * 3600
RECENT_ERROR_SECONDS = 1800
COUNTERS = ("completed", "failed", "lost", "run_again")
# Nothing is left in a queue that our workers have never used. A job in hand is covered too, if it mustn't run again.
LIMIT_RERUNS = """
if redis.call('EXISTS', KEYS[1]) == 0 then return end
redis.call('SET', KEYS[2], ARGV[1], 'EX', 604800)
for _, id in ipairs(ARGV[1] == '0' and redis.call('ZRANGE', KEYS[3], 0, 9999) or {}) do
  if redis.call('EXISTS', ARGV[2] .. id) == 1 then redis.call('HSET', ARGV[2] .. id, 'last', 1) end
end
"""


class Leases:
    def __init__(self, redis: Redis, prefix: str, queues: Sequence[str], *, rq: bool) -> None:
        self._redis = redis
        self._prefix = prefix
        self._queues = queues
        self._rq = rq

    def key(self, *parts: str) -> str:
        return f"{self._prefix}fleetwarden:{':'.join(parts)}"

    def limit_reruns(self, most: int) -> None:
        for queue in self._queues:
            keys = (self.key(queue, part) for part in ("used", "most", "leases"))
            self._redis.ask_if_allowed("EVAL", LIMIT_RERUNS, 3, *keys, most, self.key("hold", ""))

    def sweep(self) -> None:
        """Our workers do this too. When none is left, the operator's own would never get those jobs."""
        order = {"verb": "renew", "ids": [], "queues": self._queues, "prefix": self._prefix, "rq": self._rq}
        self._redis.ask_if_allowed("EVAL", script(self._rq), 0, json.dumps(order))

    def outcomes(self, now: float) -> Outcomes:
        rows = self._each("HMGET", "counts", *COUNTERS)
        counts = {name: total(counter(text(row[place])) for row in rows) for place, name in enumerate(COUNTERS)}
        held = sum(self._each("ZCARD", "leases"))
        silent = self._silent_reruns(now)
        return Outcomes(
            waiting=silent + sum(self._each("ZCOUNT", "timed", "-inf", now)),
            running=max(held - silent, 0),
            upcoming=sum(self._each("ZCOUNT", "timed", f"({now}", now + UPCOMING_SECONDS)),
            completed=counts["completed"],
            failed=counts["failed"],
            lost=counts["lost"],
            run_again=counts["run_again"],
            commonest_error=self._commonest_error(now),
            recorded=any(self._each("EXISTS", "used")),
        )

    def drain(self, worker: str) -> None:
        """The mark also stops a process that joins later, or starts again."""
        self._redis.ask("SET", self.key("drain", worker), 1, "EX", DRAIN_SECONDS)

    def resume(self, worker: str) -> None:
        self._redis.ask("DEL", self.key("drain", worker))

    def _each(self, command: str, part: str, *arguments: str | float) -> list[Any]:
        return self._redis.ask_all([(command, self.key(queue, part), *arguments) for queue in self._queues])

    def _silent_reruns(self, now: float) -> int:
        """They count as waiting before they are given back, since a new worker takes minutes to come."""
        silent = self._each("ZRANGEBYSCORE", "leases", "-inf", now, "LIMIT", 0, MAX_PROCESSES)
        holds = [self.key("hold", text(hold)) for holds in silent for hold in holds]
        return self._redis.ask_all([("HGET", hold, "last") for hold in holds]).count(b"0")

    def _commonest_error(self, now: float) -> str:
        entries = (text(entry).partition(" ") for entries in self._each("LRANGE", "errors", 0, 49) for entry in entries)
        return commonest(error for at, _, error in entries if (counter(at) or 0) > now - RECENT_ERROR_SECONDS)
