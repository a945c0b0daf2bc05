"""What the operator's standing rules and Policy, taken together, allow. A rule only ever tightens Policy."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

from fleet.core.values.policy import PolicyValues, RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.words import rule_named
from fleet.core.values.worker import Worker

BETWEEN_RUNS = timedelta(minutes=5)
BATCH_MARGIN = 0.15  # of the wait, for a worker that fails or is slow
LONGEST_BATCH_MARGIN_HOURS = 0.3  # a longer wait leaves time to rent another


def hourly_ceiling(snapshot: Snapshot, now: datetime, ahead: timedelta) -> tuple[float, str]:
    """The lowest $/h allowed at any time from now until `ahead`, and what sets it."""
    return ceiling(snapshot, "usd_per_hour", now, ahead)


def daily_ceiling(snapshot: Snapshot, now: datetime, ahead: timedelta) -> tuple[float, str]:
    return ceiling(snapshot, "usd_per_day", now, ahead)


def daily_caps(snapshot: Snapshot, now: datetime, ahead: timedelta) -> list[RuleTerms]:
    return [rule for rule in _binding(snapshot, RuleKind.CAP, now, ahead) if rule.usd_per_day is not None]


def instance_ceiling(snapshot: Snapshot, now: datetime, ahead: timedelta) -> tuple[int, str]:
    return ceiling(snapshot, "instances", now, ahead)


def floors(snapshot: Snapshot, now: datetime, ahead: timedelta = timedelta(0)) -> Iterator[RuleTerms]:
    """The floors and expected batches that bind within `ahead`, or that take so many runs to rent that they would."""
    policy = snapshot.policy
    for rule in snapshot.rules:
        if rule.kind in (RuleKind.FLOOR, RuleKind.EXPECT) and rule.confirmed:
            if rule.jobs and now >= rule.starts_at + expectation(policy):
                continue
            rate = rule.jobs_per_hour or batch_rate(rule.jobs or 0, policy.max_wait_minutes / 60)
            launches = max(rule.instances or 0, rate / policy.expected_jobs_per_hour)
            runs = min(launches, policy.max_instances) // policy.max_launches_per_run
            if rule.overlaps(now, now + ahead + (runs * BETWEEN_RUNS if ahead else ahead)):
                yield rule


def expectation(policy: PolicyValues) -> timedelta:
    """How long the fleet stays ready for a batch."""
    return timedelta(minutes=max(policy.max_wait_minutes, 30))


def batch_rate(jobs: int, hours: float) -> float:
    """The jobs an hour that start a batch within that time, with some of it to spare."""
    hours = max(hours, BETWEEN_RUNS / timedelta(hours=1))
    return jobs / (hours - min(BATCH_MARGIN * hours, LONGEST_BATCH_MARGIN_HOURS))


def instance_floor(snapshot: Snapshot, now: datetime) -> int:
    return max([snapshot.policy.min_instances, *(rule.instances or 0 for rule in floors(snapshot, now))])


def keeping(snapshot: Snapshot, worker: Worker, now: datetime) -> RuleTerms | None:
    """The rule that keeps this worker."""
    return next((rule for rule in _binding(snapshot, RuleKind.KEEP, now) if rule.vast_id == worker.instance_id), None)


def launch_ban(snapshot: Snapshot, now: datetime) -> str:
    """Why nothing may be rented now, or ""."""
    rule = next(_binding(snapshot, RuleKind.NO_LAUNCHES, now), None)
    if rule is None:
        return ""
    if rule.ends_at:
        return f"{rule_named(rule.id).capitalize()} forbids launches until {rule.ends_at:%d %b %H:%M} UTC."
    return f"{rule_named(rule.id).capitalize()} forbids launches."


def ceiling(snapshot: Snapshot, subject: str, now: datetime, ahead: timedelta) -> tuple[Any, str]:
    ceilings = [(getattr(snapshot.policy, f"max_{subject}"), f"max_{subject}")]
    ceilings += [
        (getattr(rule, subject), rule_named(rule.id, "cap")) for rule in _binding(snapshot, RuleKind.CAP, now, ahead)
    ]
    return min((each for each in ceilings if each[0] is not None), key=lambda each: each[0])


def _binding(snapshot: Snapshot, kind: RuleKind, now: datetime, ahead: timedelta = timedelta(0)) -> Iterator[RuleTerms]:
    return (rule for rule in snapshot.rules if rule.kind is kind and rule.confirmed and rule.overlaps(now, now + ahead))
