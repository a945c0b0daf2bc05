"""One reading of the work queue. None always means that the source doesn't say."""

from dataclasses import dataclass, field
from datetime import date, datetime

SNARK_MARKET_TASK = "PSProve"


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueWorker:
    """A worker that the queue knows, rented or the operator's own. Counters grow, or restart from zero."""

    name: str
    running: int | None = None
    completed: int | None = None
    failed: int | None = None
    cordoned: bool | None = None
    summed: bool = False  # its counters add up several processes, so a fall is no restart from zero


@dataclass(frozen=True, slots=True, kw_only=True)
class TaskType:
    """One of the kinds of work that a reading adds up."""

    name: str
    pending: int = 0
    upcoming: int = 0
    done_last_hour: int = 0
    workers: tuple[str, ...] = ()  # the names of those that run it


@dataclass(frozen=True, slots=True, kw_only=True)
class Storage:
    """Curio's storage paths, which a node that can't reach them strikes from the sector index."""

    paths: int = 0
    silent: int = 0  # paths whose own node has stopped sending heartbeats
    unreached: int = 0  # paths that failed their last check by another node
    unreached_minutes: float = 0.0  # since the earliest of those began to fail


@dataclass(frozen=True, slots=True, kw_only=True)
class Cluster:
    """What only a Curio cluster says."""

    task_types: tuple[TaskType, ...] = ()
    fetcher: str = ""  # the worker that fetches the Snark Market's jobs for all the others
    nodes: tuple[str, ...] = ()  # all that are up, whatever they run
    relays: tuple[str, ...] = ()  # workers that run at home, and only send their proofs to a rented GPU
    seals: bool = False  # a node seals or keeps sectors
    storage: Storage | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class SalesDay:
    day: date  # in UTC
    paid: int = 0  # proofs
    fil: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Sales:
    """What all of the queue's workers have sold on the Snark Market. Counters restart at midnight UTC."""

    challenges: int = 0  # the unpaid proofs that earn work slots
    by_worker: tuple[tuple[str, int], ...] = ()  # proofs, paid or not
    ask_fil: float = 0.0  # the least that the seller takes for a proof
    days: tuple[SalesDay, ...] | None = None  # yesterday and today
    fil_per_proof: float | None = None  # of the latest payments
    paid_seconds_ago: float | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    pending: int
    running: int | None = None
    # Counters, which grow or restart from zero. A job is in at most one of the first three.
    completed: int | None = None  # it succeeded
    failed: int | None = None  # it raised an error
    lost: int | None = None  # its host vanished, and it won't run again
    run_again: int | None = None  # its host vanished, and it went back into the queue
    commonest_error: str = field(default="", compare=False)  # a host's words, which only a diagnosis may read
    oldest_pending_seconds: float | None = None
    upcoming: int = 0  # jobs expected within about 75 minutes
    workers: tuple[QueueWorker, ...] | None = None
    # Curio's Snark Market hands out 5-8 jobs however many it holds, and none while no worker is up.
    self_limited: bool = False
    market_pending: int = 0  # the part of `pending` that came from that market
    resumable: bool = True  # False if a drained worker stops for good
    # A worker that doesn't answer is left out of `workers`, though it may hold a job.
    drops_silent: bool = field(default=False, compare=False)
    # The jobs in each rented worker's hand, from a queue that can't tell whether it is alive.
    held_by: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    # Two readings of the same work are equal, whatever else the source saw.
    cluster: Cluster | None = field(default=None, compare=False)
    sales: Sales | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Promise:
    """The jobs that the queue called upcoming at one time, and how many have come since. It is stored as JSON."""

    at: datetime
    jobs: int = 0
    arrived: float = 0.0
    overdue: int = 0  # of the promise before this one
