"""The periods of deadline and expect rules, and which deadline a job falls under.

A rule is gone once it has ended, but the jobs that missed a deadline are still late, and a batch that was announced is
still no reason for a reserve. So the trend remembers the periods of the past week.
"""

from collections.abc import Iterable
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from fleet.core import estimates
from fleet.core.values.policy import RuleKind
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Period
from fleet.core.values.words import rule_named

REMEMBERED = timedelta(days=7)
MOST_REMEMBERED = 100
# An arrival is known only to a few minutes. A batch that cron queues on the stroke must count for what begins then.
EDGE = timedelta(minutes=5)
HOUR = timedelta(hours=1)


def known(snapshot: Snapshot, now: datetime) -> tuple[Period, ...]:
    """Those of the rules, and those that ran to their end. One whose rule was ended early is forgotten."""
    ruled = (
        Period(
            rule_id=rule.id,
            starts_at=rule.starts_at,
            ends_at=rule.ends_at,
            jobs=rule.jobs,
            takes_backlog=rule.takes_backlog,
        )
        for rule in snapshot.rules
        if rule.kind in (RuleKind.DEADLINE, RuleKind.EXPECT) and rule.confirmed and rule.ends_at
    )
    passed = (period for period in snapshot.trend.periods if period.ends_at <= now)
    return tuple(dict.fromkeys([*passed, *ruled]))


def to_remember(snapshot: Snapshot, now: datetime) -> tuple[Period, ...]:
    begun = [period for period in known(snapshot, now) if period.starts_at <= now < period.ends_at + REMEMBERED]
    return tuple(begun[-MOST_REMEMBERED:])


def deadlines(snapshot: Snapshot, now: datetime) -> list[Period]:
    """The earliest end first. Writing a new one for the backlog lets it off those that it has already missed."""
    found = [period for period in known(snapshot, now) if period.jobs is None]
    fresh_starts = [period.starts_at for period in found if period.takes_backlog and period.starts_at <= now]
    binding = (period for period in found if all(start < period.ends_at for start in fresh_starts))
    return sorted(binding, key=lambda period: period.ends_at)


def covering(periods: Iterable[Period], arrived_at: float) -> Period | None:
    """The first of these that is for a job that arrived at that Unix time."""
    at = arrived_at + EDGE.total_seconds()
    for period in periods:
        if at < period.ends_at.timestamp() and (period.takes_backlog or period.starts_at.timestamp() <= at):
            return period
    return None


def deadline_for(snapshot: Snapshot, arrived_at: float, now: datetime) -> Period | None:
    return covering(deadlines(snapshot, now), arrived_at)


def hours_to_start(snapshot: Snapshot, deadline: Period, now: datetime) -> float:
    """Until its last job must start, to be finished by its end."""
    return (deadline.ends_at - now) / HOUR - estimates.job_hours(snapshot)


def margin_hours(snapshot: Snapshot, deadline: Period, arrived_at: float) -> float:
    """Plans end this much sooner, so that a worker that fails near the end can be replaced."""
    tuning = snapshot.tuning
    boot = estimates.typical_boot_minutes(snapshot) / 60
    allowed = (deadline.ends_at.timestamp() - max(arrived_at, deadline.starts_at.timestamp())) / 3600
    second_try = boot + estimates.job_hours(snapshot) + tuning.shortest_work_hours * estimates.time_scale(snapshot)
    if snapshot.policy.use_bids:
        second_try += boot  # several may be evicted at once, and their jobs are handed out again only later
    return min(second_try, tuning.deadline_margin * max(allowed - boot, 0.0))


def is_overdue(snapshot: Snapshot, arrived_at: float, now: datetime) -> bool:
    """Of a job that hasn't started."""
    deadline = deadline_for(snapshot, arrived_at, now)
    if deadline:
        return now >= deadline.ends_at
    return now.timestamp() - arrived_at > snapshot.policy.max_wait_minutes * 60


def by_deadline(snapshot: Snapshot, deadline: Period) -> str:
    return f"by {spoken(snapshot, deadline.ends_at)} ({rule_named(deadline.rule_id, 'deadline')})"


def spoken(snapshot: Snapshot, at: datetime) -> str:
    """On the operator's clock."""
    return f"{at.astimezone(ZoneInfo(snapshot.policy.time_zone)):%a %d %b %H:%M %Z}"
