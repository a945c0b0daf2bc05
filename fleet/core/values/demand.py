"""One reading of the work queue, and how its jobs ended. None always means that the source doesn't say."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

from fleet.core.values.curio import Cluster, Sales

OUTCOMES = ("done", "failed", "lost", "run_again")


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
    # Some worker counts the jobs that it failed as completed, which shows its pace but not how many were done.
    hides_failures: bool = field(default=False, compare=False)
    # The jobs in each rented worker's hand, from a queue that can't tell whether it is alive.
    held_by: tuple[tuple[str, int], ...] = field(default=(), compare=False)
    # Two readings of the same work are equal, whatever else the source saw.
    cluster: Cluster | None = field(default=None, compare=False)
    sales: Sales | None = field(default=None, compare=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcomes:
    """None is unknown: neither the queue nor a worker counts such jobs."""

    done: int | None = None
    failed: int | None = None  # each try that raised an error
    lost: int | None = None  # its host vanished, and it won't run again
    run_again: int | None = None  # its host vanished, and it went back into the queue

    def __add__(self, other: Outcomes) -> Outcomes:
        return Outcomes(**{name: _sum(getattr(self, name), getattr(other, name)) for name in OUTCOMES})

    @property
    def undone(self) -> int:
        return (self.failed or 0) + (self.lost or 0)

    @property
    def known(self) -> bool:
        return self != Outcomes()


@dataclass(frozen=True, slots=True, kw_only=True)
class Mark:
    """Where a counter stood when it was last read."""

    count: int
    peak: int = 0  # before it last fell


@dataclass(frozen=True, slots=True, kw_only=True)
class Failures:
    """A spell in which jobs fail more often than chance explains."""

    since: datetime
    last_at: datetime  # of the latest failure
    fleet_size: int = 0  # when it began
    version: str = ""  # of the worker, then
    done: int = 0
    failed: int = 0
    excess: float = 0.0  # failures beyond the tolerated share. The spell is over once successes have used it up.
    lead: int = 0  # of failures over successes, among the last few jobs
    alarming: bool = False
    commonest_error: str = ""  # a host's words

    @property
    def prevail(self) -> bool:
        """Most jobs fail now."""
        return self.alarming and self.lead > 0


@dataclass(frozen=True, slots=True, kw_only=True)
class Losses:
    since: datetime
    last_at: datetime
    jobs: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class OutcomeRecord:
    """It is stored as JSON, within the Trend."""

    latest: Outcomes = field(default_factory=Outcomes)  # what the last watch found
    untimed: float = 0.0  # those of them whose wait nobody saw
    totals: Outcomes = field(default_factory=Outcomes)  # since the installation began
    counted_at: dict[str, datetime] = field(default_factory=dict)  # when each outcome was last known
    marks: dict[str, Mark] = field(default_factory=dict)  # of the queue's totals, and of workers that aren't ours
    failures: Failures | None = None
    losses: Losses | None = None

    @property
    def failing(self) -> Failures | None:
        if self.failures and self.failures.alarming:
            return self.failures
        return None

    @property
    def mostly_failing(self) -> bool:
        return self.failures is not None and self.failures.prevail


def _sum(first: int | None, second: int | None) -> int | None:
    if first is None and second is None:
        return None
    return (first or 0) + (second or 0)
