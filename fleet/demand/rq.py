"""Demand from RQ. Its own library would unpickle jobs that a rented host can write, so this reads the keys."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from fleet.core.values.demand import Demand
from fleet.demand import schemes, urls
from fleet.demand.leases import Leases
from fleet.demand.outcomes import counter, total
from fleet.demand.redis_server import Redis, text, visit
from fleet.demand.report import LAUNCH_NAME, MAX_PROCESSES, UPCOMING_SECONDS, WorkerReport, by_name, worker_of
from fleet.demand.source import Advice, DemandError, never_seen

FIELDS = (
    "state",
    "birth",
    "death",
    "shutdown_requested_date",
    "successful_job_count",
    "failed_job_count",
    "queues",
    "fleetwarden",  # our own workers say here for how many seconds each heartbeat keeps their hash
)
SHUTDOWN = '{"command": "shutdown"}'
TOLD_SECONDS = 7 * 24 * 3600
FRESH_SECONDS = 5  # our own workers send a heartbeat every second
NEWBORN_SECONDS = 600
MOST_CHECKED = 20_000  # of a queue's jobs, for whether they still exist
UNLEASED_SECONDS = 180 * 24 * 3600  # the entry of a job under one of our leases expires later than this

# Adds what a plain worker has done since the last reading to the queue's counters, which outlive it.
ADD_GROWTH = """
for place, name in ipairs({'completed', 'failed'}) do
  local now = tonumber(ARGV[place])
  local before = tonumber(redis.call('HGET', KEYS[1], name) or (ARGV[3] == '1' and 0 or now))
  if now > before then redis.call('HINCRBY', KEYS[2], name, now - before) end
  redis.call('HSET', KEYS[1], name, math.max(now, before))
end
return redis.call('EXPIRE', KEYS[1], 604800)
"""


@dataclass(frozen=True, kw_only=True)
class Process:
    name: str
    birth: str
    queues: frozenset[str]
    ours: bool  # it runs the preset's worker class
    busy: bool
    stopping: bool
    completed: int | None
    failed: int | None

    def report(self) -> WorkerReport:
        counts = {"running": int(self.busy), "completed": self.completed, "failed": self.failed}
        return WorkerReport(name=worker_of(self.name), cordoned=self.stopping, **counts)


class RqSource:
    def __init__(self, url: str, most_reruns: int | None = None) -> None:
        self._most_reruns = most_reruns
        self._broker = urls.broker(url)
        self._queues = schemes.queues(url)
        self._rq = self._broker.options.get("prefix", "").removesuffix(":") or "rq"

    def read(self) -> Demand:
        with visit(self._broker) as redis:
            if redis.ask("EXISTS", f"{self._rq}:suspended"):
                raise DemandError("RQ is suspended, so no worker would take a job. `rq resume` ends that.")
            leases = self._leases(redis)
            if self._most_reruns is not None:
                leases.limit_reruns(self._most_reruns)
            leases.sweep()
            now = redis.now()
            processes = self._processes(redis)
            plain = [process for process in processes if not process.ours]
            all_counted = sum(self._add_growth(redis, process, now) for process in plain) == len(plain)
            outcomes = leases.outcomes(now)
            losses_known = outcomes.recorded or not plain
            due = self._count(redis, "ZCOUNT", "scheduled", "-inf", now) + self._count(redis, "ZCARD", "ready")
            return Demand(
                pending=self._waiting(redis) + due + outcomes.waiting + self._abandoned_retries(redis, now, plain),
                running=outcomes.running + self._running_unleased(redis, now, plain),
                completed=outcomes.completed if all_counted else None,
                failed=outcomes.failed if all_counted else None,
                lost=outcomes.lost if losses_known else None,
                run_again=outcomes.run_again if losses_known else None,
                commonest_error=outcomes.commonest_error,
                oldest_pending_seconds=self._oldest(redis, now),
                upcoming=self._count(redis, "ZCOUNT", "scheduled", f"({now}", now + UPCOMING_SECONDS),
                workers=by_name((process.report() for process in processes), summed=True),
                resumable=not any(LAUNCH_NAME.search(process.name) for process in plain),
            )

    def drain(self, name: str) -> bool:
        with visit(self._broker) as redis:
            self._leases(redis).drain(name)
            processes = self._processes_of(redis, name)
            heard = [process.ours or process.stopping or self._shut_down(redis, process) for process in processes]
        if not all(heard):
            raise DemandError("One of the instance's RQ workers holds a job, but isn't listening for commands.")
        return bool(processes)

    def resume(self, name: str) -> bool:
        """A plain worker can't take a shutdown back."""
        with visit(self._broker) as redis:
            self._leases(redis).resume(name)
            processes = self._processes_of(redis, name)
        return bool(processes) and all(process.ours for process in processes)

    def advice(self) -> list[Advice]:
        with visit(self._broker) as redis:
            return [
                never_seen(self._broker.title, f"the RQ queue {queue!r}")
                for queue in self._queues
                if not redis.ask("SISMEMBER", f"{self._rq}:queues", f"{self._rq}:queue:{queue}")
                and not redis.ask("EXISTS", f"{self._rq}:workers:{queue}", f"{self._rq}:scheduled:{queue}")
            ]

    def _leases(self, redis: Redis) -> Leases:
        return Leases(redis, f"{self._rq}:", self._queues, rq=True)

    def _job(self, entry: bytes) -> str:
        """The key of a job. The entry of a started one has its execution after a colon."""
        return f"{self._rq}:job:{text(entry).partition(':')[0]}"

    def _count(self, redis: Redis, command: str, key: str, *bounds: str | float) -> int:
        counts: list[int] = redis.ask_all([(command, f"{self._rq}:{key}:{queue}", *bounds) for queue in self._queues])
        return sum(counts)

    def _waiting(self, redis: Redis) -> int:
        """A job whose `ttl` has passed leaves its id in the queue."""
        waiting = 0
        most = MOST_CHECKED // len(self._queues)
        for queue in self._queues:
            key = f"{self._rq}:queue:{queue}"
            length, first = redis.ask_all([("LLEN", key), ("LRANGE", key, 0, most - 1)])
            if first:
                existing = redis.ask("EXISTS", *(f"{self._rq}:job:{text(job)}" for job in first))
            else:
                existing = 0
            waiting += existing + max(length - most, 0)
        return waiting

    def _running_unleased(self, redis: Redis, now: float, plain: list[Process]) -> int:
        """A job's entry expires under a plain worker that sends no heartbeat while it works."""
        busy = sum(process.busy for process in plain if process.queues <= set(self._queues))
        return max(self._count(redis, "ZCOUNT", "wip", now, now + UNLEASED_SECONDS), busy)

    def _abandoned_retries(self, redis: Redis, now: float, plain: list[Process]) -> int:
        """Jobs of plain workers that died, which the next worker to come will put back because they have a Retry."""
        expired = ("-inf", now, "LIMIT", 0, MAX_PROCESSES)
        entries = redis.ask_all([("ZRANGEBYSCORE", f"{self._rq}:wip:{queue}", *expired) for queue in self._queues])
        fields = ("status", "retries_left", "worker_name")
        jobs = redis.ask_all([("HMGET", self._job(entry), *fields) for found in entries for entry in found])
        busy = {process.name for process in plain if process.busy}
        return sum(
            status == b"started" and bool(counter(text(retries))) and text(worker) not in busy
            for status, retries, worker in jobs
        )

    def _add_growth(self, redis: Redis, process: Process, now: float) -> bool:
        """False if its jobs can't be counted. What an old worker did before we met it isn't news."""
        if total([process.completed, process.failed]) is None:
            return False
        leases = self._leases(redis)
        keys = (leases.key("seen", process.name, process.birth), leases.key(self._queues[0], "counts"))
        newborn = now - (_timestamp(process.birth) or 0) < NEWBORN_SECONDS
        counts = (process.completed or 0, process.failed or 0, int(newborn))
        return bool(redis.ask_if_allowed("EVAL", ADD_GROWTH, 2, *keys, *counts))

    def _oldest(self, redis: Redis, now: float) -> float | None:
        """A job can be put at the front, so the oldest may be at either end. A scheduled one waits once it is due."""
        ends = redis.ask_all(
            [("LINDEX", f"{self._rq}:queue:{queue}", end) for queue in self._queues for end in (0, -1)]
        )
        stamps = redis.ask_all([("HGET", f"{self._rq}:job:{text(job)}", "enqueued_at") for job in ends if job])
        times = list(filter(None, (_timestamp(text(stamp)) for stamp in stamps)))
        for queue in self._queues:
            first = redis.ask("ZRANGEBYSCORE", f"{self._rq}:scheduled:{queue}", 1, now, "WITHSCORES", "LIMIT", 0, 1)
            times += map(float, first[1:])
        if times:
            return max(now - min(times), 0.0)
        return None

    def _processes_of(self, redis: Redis, name: str) -> list[Process]:
        return [process for process in self._processes(redis) if worker_of(process.name) == name]

    def _processes(self, redis: Redis) -> list[Process]:
        keys = sorted(redis.ask("SUNION", *(f"{self._rq}:workers:{queue}" for queue in self._queues)))
        if len(keys) > MAX_PROCESSES:
            raise DemandError(f"{self._broker.title} lists more than the limit of {MAX_PROCESSES:,} RQ workers.")
        names = [text(key).removeprefix(f"{self._rq}:worker:") for key in keys]
        hashes = redis.ask_all([("HMGET", f"{self._rq}:worker:{name}", *FIELDS) for name in names])
        lives = redis.ask_all([("TTL", f"{self._rq}:worker:{name}") for name in names])
        listeners = redis.ask("PUBSUB", "NUMSUB", *(f"{self._rq}:pubsub:{name}" for name in names))[1::2]
        found = (_process(*row) for row in zip(names, hashes, lives, listeners, strict=True))
        return [process for process in found if process]

    def _shut_down(self, redis: Redis, process: Process) -> bool:
        """A second shutdown kills the job in hand, so each process is told once, whoever asks and however often."""
        told = self._leases(redis).key("told", process.name, process.birth)
        if not redis.ask("SET", told, 1, "NX", "EX", TOLD_SECONDS):
            return True
        if redis.ask("PUBLISH", f"{self._rq}:pubsub:{process.name}", SHUTDOWN):
            return True
        redis.ask("DEL", told)
        return False


def _process(name: str, values: list[bytes | None], seconds_left: int, listeners: int) -> Process | None:
    state, birth, death, shutdown, completed, failed, queues, kept_seconds = map(text, values)
    # A killed worker's hash lives on for minutes, but it stops listening at once. One that was busy is believed
    # all the same, since it may only have lost its connection. One that listens outlives its hash during a long job.
    busy = state == "busy" or bool(listeners and not state)
    fresh = bool(kept_seconds) and (counter(kept_seconds) or 0) - seconds_left <= FRESH_SECONDS
    if death or not (listeners or busy or fresh):
        return None
    return Process(
        name=name,
        birth=birth,
        queues=frozenset(queues.split(",")),
        ours=bool(kept_seconds),
        busy=busy,
        stopping=bool(shutdown),
        completed=counter(completed) if birth else None,
        failed=counter(failed) if birth else None,
    )


def _timestamp(written: str) -> float | None:
    with suppress(ValueError):
        return datetime.fromisoformat(written).replace(tzinfo=UTC).timestamp()
    return None
