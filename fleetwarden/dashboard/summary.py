"""The dashboard's first line, and the state of a rollout."""

from dataclasses import dataclass
from datetime import datetime

from fleet.core import rollout
from fleet.core.health import Rollout
from fleet.core.snapshot import Snapshot
from fleet.status import Status
from fleet.templatetags.display import minutes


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
    capacity = status.capacity
    if status.watched_at is None:
        return Verdict("busy", "Waiting for the first watch", "It comes within a minute of the server's start.")
    if status.stale:
        return Verdict("bad", "These figures are stale", "The watch has stopped, while instances go on billing.")
    if status.demand.pending is None:
        return Verdict("warn", "Demand is unknown", status.demand.error or "The queue hasn't been read lately.")
    if not status.demand.pending:
        return Verdict("good", "Work is on time", "No job is waiting.")
    allowed = minutes(capacity.max_wait_minutes)
    if capacity.wait_minutes is None:
        detail = f"No worker is there for the waiting jobs. They may wait {allowed}."
    else:
        detail = f"The longest wait should be {minutes(capacity.wait_minutes)}, of the {allowed} allowed."
    if capacity.late:
        return Verdict("bad", "Work will be late", detail)
    if capacity.wait_minutes is None or capacity.wait_minutes > capacity.max_wait_minutes:
        return Verdict("warn", "Work needs more capacity", detail)
    return Verdict("good", "Work is on time", detail)


def versions(snapshot: Snapshot, now: datetime) -> Versions:
    wanted = Rollout(version=snapshot.policy.worker_version, started_at=now)
    return Versions(len(rollout.old_workers(snapshot, wanted)), snapshot.rollout)
