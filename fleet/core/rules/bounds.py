"""What the operator's standing rules and Policy, taken together, allow. A rule only ever tightens Policy."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from fleet.core.values.market import Host
from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot

BRANDS = frozenset({"nvidia", "geforce"})
FORM_FACTORS = frozenset({"sxm", "sxm4", "sxm5", "pcie", "nvl"})  # "H100" means all of them


def hourly_ceiling(snapshot: Snapshot, now: datetime, ahead: timedelta) -> tuple[float, str]:
    """The lowest $/h allowed at any time from now until `ahead`, and what sets it."""
    caps = _caps(snapshot, now, ahead)
    ceilings = [(rule.usd_per_hour, f"cap rule {rule.id}") for rule in caps if rule.usd_per_hour is not None]
    return min([(snapshot.policy.max_usd_per_hour, "max_usd_per_hour"), *ceilings], key=lambda ceiling: ceiling[0])


def instance_ceiling(snapshot: Snapshot, now: datetime, ahead: timedelta) -> tuple[int, str]:
    """The fewest instances allowed at any time from now until `ahead`, and what sets that."""
    caps = _caps(snapshot, now, ahead)
    ceilings = [(rule.instances, f"cap rule {rule.id}") for rule in caps if rule.instances is not None]
    return min([(snapshot.policy.max_instances, "max_instances"), *ceilings], key=lambda ceiling: ceiling[0])


def instance_floor(snapshot: Snapshot, now: datetime) -> int:
    floors = (rule for rule in snapshot.rules if rule.kind is RuleKind.FLOOR and rule.confirmed and rule.binds(now))
    return max([snapshot.policy.min_instances, *(rule.instances or 0 for rule in floors)])


def avoiding(snapshot: Snapshot, host: Host, now: datetime) -> RuleTerms | None:
    """The avoid rule that covers this host; a confirmed one if there is any."""
    rules = [rule for rule in snapshot.rules if rule.kind is RuleKind.AVOID and rule.binds(now) and _covers(rule, host)]
    return max(rules, key=lambda rule: rule.confirmed, default=None)


def same_gpu(wanted: str, gpu_name: str) -> bool:
    """People write "rtx_4090" or "4090" for "RTX 4090", but don't mean "RTX 4090 D" or "RTX A4090" by it."""
    words, name = _words(wanted), _words(gpu_name)
    names = (name, [word for word in name if word not in FORM_FACTORS])
    return any("".join(words) == "".join(each[start:]) for each in names for start in range(len(each)))


def _words(gpu_name: str) -> list[str]:
    return [word for word in gpu_name.replace("_", " ").casefold().split() if word not in BRANDS]


def _covers(rule: RuleTerms, host: Host) -> bool:
    if rule.country:
        return rule.country.upper() == host.country
    if rule.gpu_name:
        return same_gpu(rule.gpu_name, host.gpu_name)
    return rule.machine_id == host.machine_id or rule.host_id == host.host_id


def _caps(snapshot: Snapshot, now: datetime, ahead: timedelta) -> Iterator[RuleTerms]:
    for rule in snapshot.rules:
        if rule.kind is RuleKind.CAP and rule.confirmed and (rule.binds(now) or now < rule.starts_at <= now + ahead):
            yield rule
