"""Demand from RQ. Its own library would unpickle jobs that a rented host can write, so this reads the keys."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from fleet.core.values.demand import Demand
from fleet.demand import schemes, urls
from fleet.demand.redis_server import Redis, text, visit
from fleet.demand.report import MAX_PROCESSES, UPCOMING_SECONDS, WorkerReport, by_name, worker_of
from fleet.demand.source import Advice, DemandError, never_seen

FIELDS = ("state", "birth", "death", "shutdown_requested_date", "successful_job_count", "failed_job_count", "queues")
SHUTDOWN = '{"command": "shutdown"}'
TOLD_SECONDS = 7 * 24 * 3600


@dataclass(frozen=True, kw_only=True)
class Process:
    name: str
    birth: str
    queues: frozenset[str]
    busy: bool
    stopping: bool
    completed: int | None
    failed: int | None

    def report(self) -> WorkerReport:
        counts = {"running": int(self.busy), "completed": self.completed, "failed": self.failed}
        return WorkerReport(name=worker_of(self.name), cordoned=self.stopping, **counts)


class RqSource:
    def __init__(self, url: str) -> None:
        self._broker, self._queues = urls.broker(url), schemes.queues(url)
        self._rq = self._broker.options.get("prefix", "").removesuffix(":") or "rq"

    def read(self) -> Demand:
        with visit(self._broker) as redis:
            if redis.ask("EXISTS", f"{self._rq}:suspended"):
                raise DemandError("RQ is suspended, so no worker would take a job. `rq resume` ends that.")
            now, processes = redis.now(), self._processes(redis)
            waiting = self._count(redis, "LLEN", "queue")
            due = self._count(redis, "ZCOUNT", "scheduled", "-inf", now)
            upcoming = self._count(redis, "ZCOUNT", "scheduled", f"({now}", now + UPCOMING_SECONDS)
            # A job's entry expires under a worker that sends no heartbeat while it works.
            busy = sum(process.busy for process in processes if process.queues <= set(self._queues))
            return Demand(
                pending=waiting + due,
                running=max(self._count(redis, "ZCOUNT", "wip", now, "+inf"), busy),
                oldest_pending_seconds=self._oldest(redis, now),
                upcoming=upcoming,
                workers=by_name((process.report() for process in processes), summed=True),
                resumable=False,
            )

    def drain(self, name: str) -> bool:
        with visit(self._broker) as redis:
            processes = [process for process in self._processes(redis) if worker_of(process.name) == name]
            heard = [process.stopping or self._shut_down(redis, process) for process in processes]
        if not all(heard):
            raise DemandError("One of the instance's RQ workers holds a job, but isn't listening for commands.")
        return bool(processes)

    def resume(self, name: str) -> bool:
        """RQ can't take a shutdown back."""
        return False

    def advice(self) -> list[Advice]:
        with visit(self._broker) as redis:
            return [
                never_seen(self._broker.title, f"the RQ queue {queue!r}")
                for queue in self._queues
                if not redis.ask("SISMEMBER", f"{self._rq}:queues", f"{self._rq}:queue:{queue}")
                and not redis.ask("EXISTS", f"{self._rq}:workers:{queue}", f"{self._rq}:scheduled:{queue}")
            ]

    def _count(self, redis: Redis, command: str, key: str, *bounds: str | float) -> int:
        counts: list[int] = redis.ask_all([(command, f"{self._rq}:{key}:{queue}", *bounds) for queue in self._queues])
        return sum(counts)

    def _oldest(self, redis: Redis, now: float) -> float | None:
        """A job can be put at the front, so the oldest may be at either end."""
        ends = redis.ask_all(
            [("LINDEX", f"{self._rq}:queue:{queue}", end) for queue in self._queues for end in (0, -1)]
        )
        stamps = redis.ask_all([("HGET", f"{self._rq}:job:{text(job)}", "enqueued_at") for job in ends if job])
        times = []
        for stamp in stamps:
            with suppress(ValueError):
                times.append(datetime.fromisoformat(text(stamp)).replace(tzinfo=UTC).timestamp())
        return max(now - min(times), 0.0) if times else None

    def _processes(self, redis: Redis) -> list[Process]:
        keys = sorted(redis.ask("SUNION", *(f"{self._rq}:workers:{queue}" for queue in self._queues)))
        if len(keys) > MAX_PROCESSES:
            raise DemandError(f"{self._broker.title} lists more than the limit of {MAX_PROCESSES:,} RQ workers.")
        names = [text(key).removeprefix(f"{self._rq}:worker:") for key in keys]
        hashes = redis.ask_all([("HMGET", f"{self._rq}:worker:{name}", *FIELDS) for name in names])
        listeners = redis.ask("PUBSUB", "NUMSUB", *(f"{self._rq}:pubsub:{name}" for name in names))[1::2]
        found = (_process(*row) for row in zip(names, hashes, listeners, strict=True))
        return [process for process in found if process]

    def _shut_down(self, redis: Redis, process: Process) -> bool:
        """A second shutdown kills the job in hand, so each process is told once, whoever asks and however often."""
        told = f"{self._rq}:fleetwarden:told:{process.name}:{process.birth}"
        if not redis.ask("SET", told, 1, "NX", "EX", TOLD_SECONDS):
            return True
        if redis.ask("PUBLISH", f"{self._rq}:pubsub:{process.name}", SHUTDOWN):
            return True
        redis.ask("DEL", told)
        return False


def _process(name: str, values: list[bytes | None], listeners: int) -> Process | None:
    state, birth, death, shutdown, completed, failed, queues = map(text, values)
    # A killed worker's hash lives on for minutes, but it stops listening at once. One that was busy is believed
    # all the same, since it may only have lost its connection. One that listens outlives its hash during a long job.
    busy = state == "busy" or bool(listeners and not state)
    if death or not (listeners or busy):
        return None
    return Process(
        name=name,
        birth=birth,
        queues=frozenset(queues.split(",")),
        busy=busy,
        stopping=bool(shutdown),
        completed=_counter(completed) if birth else None,
        failed=_counter(failed) if birth else None,
    )


def _counter(written: str) -> int | None:
    """It is absent until the first job."""
    return int(written or 0) if len(written) < 13 and (written or "0").isdecimal() else None
