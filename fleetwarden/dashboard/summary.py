"""The dashboard's first line, and the states of a pause and a rollout."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import datetime

from fleet import clock, pools
from fleet.controls import policy
from fleet.core.forecast.need import Timeliness
from fleet.core.guard import rollout
from fleet.core.values.policy import Mode
from fleet.core.values.records import Rollout
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.words import held_back_by
from fleet.ledger import billing
from fleet.models import Action, FleetState, Policy
from fleet.reports import freshness
from fleet.reports.pool_rows import PoolRow
from fleet.reports.status import Status
from fleet.reports.status_text import HEADLINES, outcome_counts, pool_headline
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
    can_go_back: bool = False
    blocked_by: str = ""

    @property
    def total(self) -> int:
        return self.outdated + (self.rollout.passed if self.rollout else 0)


@dataclass(frozen=True)
class Pause:
    billing: str
    mode_before: str


def verdict(status: Status) -> Verdict:
    if status.watched_at is None:
        return Verdict("busy", "Waiting for the first watch", "It comes within a minute of the server's start.")
    if status.stale:
        silence = duration(clock.now() - status.watched_at)
        return Verdict("bad", "These figures are stale", f"No watch has run for {silence}. Instances go on billing.")
    if status.fleet.listed_at is None and _account_is_listed():
        return Verdict("busy", "Waiting for this pool's first watch", "It comes within a minute.")
    if status.fleet.listed_at is None:
        return Verdict("bad", "The vast.ai account has never been read", "What runs and bills there is unknown.")
    if status.pools and not pools.chosen():
        return _of_all_pools(status.pools)
    if status.jobs.failing and status.demand.pending is not None:
        return Verdict("bad", "Jobs are failing", f"In the last 24 hours: {outcome_counts(status.jobs.last_day)}.")
    timeliness = status.capacity.timeliness
    if status.capacity.late:
        tone = "bad"
    else:
        tone = "good" if timeliness is Timeliness.ON_TIME else "warn"
    return _with_cause(Verdict(tone, HEADLINES[timeliness], _waits(status)), status, timeliness)


def _account_is_listed() -> bool:
    with pools.use(pools.DEFAULT):
        return not freshness.of(FleetState.current()).listing.stale


def _with_cause(verdict: Verdict, status: Status, timeliness: Timeliness) -> Verdict:
    if timeliness in (Timeliness.ON_TIME, Timeliness.UNKNOWN):
        return verdict
    cause = held_back_by(status.mode, launches_wait=status.capacity.proposed > 0)
    if cause and not Policy.current().can_launch:
        cause = "Nothing can be rented until the worker is described, under Going live."
    return replace(verdict, detail=f"{verdict.detail} {cause}".strip())


def of_pool(row: PoolRow) -> Verdict:
    tone = "warn"
    if row.jobs_failing or row.timeliness in (Timeliness.LATE, Timeliness.WILL_BE_LATE):
        tone = "bad"
    elif row.timeliness is Timeliness.ON_TIME:
        tone = "good"
    return Verdict(tone, pool_headline(row), row.name)


def _of_all_pools(rows: list[PoolRow]) -> Verdict:
    """The worst news comes first, so that a healthy pool can't hide a sick one."""
    verdicts = [of_pool(row) for row in rows if not row.archived]
    worst = min(verdicts, key=lambda verdict: ("bad", "warn", "good").index(verdict.tone))
    names = [verdict.detail for verdict in verdicts if verdict.headline == worst.headline]
    if len(names) == len(verdicts):
        where = "In every pool."
    elif len(names) == 1:
        where = f"In the pool {names[0]}."
    else:
        where = f"In the pools {', '.join(names)}."
    unread = [row.name for row in rows if row.name in names and row.pending is None]
    if unread:
        with pools.use(unread[0]):
            where += f" {pools.in_own_terms(freshness.of(FleetState.current()).queue.error)}"
    return Verdict(worst.tone, worst.headline, where.strip())


def steps_of(run_id: int) -> str:
    """What became of a run's steps, which its plan doesn't tell. Like "3 done, 2 failed"."""
    statuses = Counter(Action.objects.filter(run_id=run_id).values_list("status", flat=True))
    return ", ".join(f"{count} {status}" for status, count in statuses.most_common())


def pause(snapshot: Snapshot) -> Pause | None:
    if snapshot.policy.mode is not Mode.PAUSED:
        return None
    return Pause(billing.still_billing(snapshot), policy.mode_before_pause())


def versions(snapshot: Snapshot, now: datetime) -> Versions:
    wanted = Rollout(version=snapshot.policy.worker_version, started_at=now)
    outdated = len(rollout.old_workers(snapshot, wanted))
    back = policy.way_back(snapshot.health)
    return Versions(outdated, snapshot.rollout, back is not None, FleetState.current().blocked_by)


def _waits(status: Status) -> str:
    demand = status.demand
    capacity = status.capacity
    allowed = f"of the {minutes(capacity.max_wait_minutes)} allowed"
    if demand.pending is None:
        return demand.error or "The queue hasn't been read lately."
    if not demand.pending:
        return "No job is waiting."
    if capacity.has_deadline and capacity.timeliness is Timeliness.LATE:
        return f"The oldest job has waited {minutes((demand.oldest_pending_seconds or 0) / 60)}, and is overdue."
    if capacity.has_deadline and capacity.wait_minutes is not None:
        return "The waiting jobs have a deadline."
    if capacity.timeliness is Timeliness.LATE:
        waited = minutes((demand.oldest_pending_seconds or 0) / 60)
        return f"The oldest job has waited {waited}. Only {minutes(capacity.max_wait_minutes)} is allowed."
    if capacity.wait_minutes is None:
        return "No worker is ready or booting."
    forecast = f"With the workers that are ready or booting, a job would wait up to {minutes(capacity.wait_minutes)}"
    if capacity.wait_minutes > capacity.max_wait_minutes:
        return f"{forecast}. Only {minutes(capacity.max_wait_minutes)} is allowed."
    return f"{forecast}, {allowed}."
