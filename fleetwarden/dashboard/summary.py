"""The dashboard's first line, and the state of a rollout."""

from dataclasses import dataclass
from datetime import datetime

from fleet import clock
from fleet.core.guard import rollout
from fleet.core.guard.breaker import Rollout
from fleet.core.values.snapshot import Snapshot
from fleet.reports.status import Capacity, Status
from fleet.templatetags.display import duration, minutes


@dataclass(frozen=True)
class Verdict:
    tone: str
    headline: str
    detail: str


@dataclass(frozen=True)
class Versions:
    outdated: int
    rollout: Rollout | None

    @property
    def total(self) -> int:
        return self.outdated + (self.rollout.passed if self.rollout else 0)


def verdict(status: Status) -> Verdict:
    if status.watched_at is None:
        return Verdict("busy", "Waiting for the first watch", "It comes within a minute of the server's start.")
    if status.stale:
        silence = duration(clock.now() - status.watched_at)
        return Verdict("bad", "These figures are stale", f"No watch has run for {silence}. Instances go on billing.")
    if status.demand.pending is None:
        return Verdict("warn", "Demand is unknown", status.demand.error or "The queue hasn't been read lately.")
    if not status.demand.pending:
        return Verdict("good", "Work is on time", "No job is waiting.")
    return _on_waiting_jobs(status.capacity, (status.demand.oldest_pending_seconds or 0) / 60)


def versions(snapshot: Snapshot, now: datetime) -> Versions:
    wanted = Rollout(version=snapshot.policy.worker_version, started_at=now)
    return Versions(len(rollout.old_workers(snapshot, wanted)), snapshot.rollout)


def _on_waiting_jobs(capacity: Capacity, oldest_minutes: float) -> Verdict:
    allowed = f"of the {minutes(capacity.max_wait_minutes)} allowed"
    if oldest_minutes > capacity.max_wait_minutes:
        return Verdict("bad", "Work is late", f"The oldest job has waited {minutes(oldest_minutes)}, {allowed}.")
    if capacity.wait_minutes is None:
        detail = "No worker is ready or booting."
        return Verdict("bad", "Work will be late", detail) if capacity.late else Verdict("warn", "Work waits", detail)
    expected = f"The longest wait should be {minutes(capacity.wait_minutes)}, {allowed}."
    if capacity.late:
        return Verdict("bad", "Work will be late", expected)
    if capacity.wait_minutes > capacity.max_wait_minutes:
        return Verdict("warn", "Work may be late", expected)
    return Verdict("good", "Work is on time", expected)
