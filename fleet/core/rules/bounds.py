"""What the operator's standing rules and Policy, taken together, allow. A rule only ever tightens Policy."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot


def hourly_ceiling(snapshot: Snapshot, now: datetime, ahead: timedelta) -> tuple[float, str]:
    """The lowest $/h allowed at any time from now until `ahead`, and what sets it."""
    caps = _binding(snapshot, RuleKind.CAP, now, ahead)
    ceilings = [(rule.usd_per_hour, f"cap rule {rule.id}") for rule in caps if rule.usd_per_hour is not None]
    return min([(snapshot.policy.max_usd_per_hour, "max_usd_per_hour"), *ceilings], key=lambda ceiling: ceiling[0])


def instance_ceiling(snapshot: Snapshot, now: datetime, ahead: timedelta) -> tuple[int, str]:
    """The fewest instances allowed at any time from now until `ahead`, and what sets that."""
    caps = _binding(snapshot, RuleKind.CAP, now, ahead)
    ceilings = [(rule.instances, f"cap rule {rule.id}") for rule in caps if rule.instances is not None]
    return min([(snapshot.policy.max_instances, "max_instances"), *ceilings], key=lambda ceiling: ceiling[0])


def floors(snapshot: Snapshot, now: datetime, ahead: timedelta = timedelta(0)) -> Iterator[RuleTerms]:
    """Those that bind at any time from now until `ahead`."""
    return _binding(snapshot, RuleKind.FLOOR, now, ahead)


def instance_floor(snapshot: Snapshot, now: datetime) -> int:
    return max([snapshot.policy.min_instances, *(rule.instances or 0 for rule in floors(snapshot, now))])


def _binding(snapshot: Snapshot, kind: RuleKind, now: datetime, ahead: timedelta) -> Iterator[RuleTerms]:
    for rule in snapshot.rules:
        if rule.kind is kind and rule.confirmed and (rule.binds(now) or now < rule.starts_at <= now + ahead):
            yield rule
