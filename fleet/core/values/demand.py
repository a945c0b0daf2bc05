"""One reading of the work queue. None always means that the source doesn't say."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class QueueWorker:
    """A worker that the queue knows, rented or the operator's own. Counters grow, or restart from zero."""

    name: str
    running: int | None = None
    completed: int | None = None
    failed: int | None = None
    cordoned: bool | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Demand:
    pending: int
    running: int | None = None
    completed: int | None = None
    oldest_pending_seconds: float | None = None
    upcoming: int = 0  # jobs expected within about 75 minutes
    workers: tuple[QueueWorker, ...] | None = None
    # Curio's Snark Market hands out 5-8 jobs however many it holds, and none while no worker is up.
    self_limited: bool = False
    market_pending: int = 0  # the part of `pending` that came from that market
    resumable: bool = True  # False if a drained worker stops for good
