"""How the queue's jobs ended. `watch.outcomes` keeps the record up to date."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime

OUTCOMES = ("done", "failed", "lost", "run_again")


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
