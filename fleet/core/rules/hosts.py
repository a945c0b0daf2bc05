"""Where the rules allow renting, and what people mean by a GPU's name."""

from datetime import datetime

from fleet.core.values.market import Host
from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot

BRANDS = frozenset({"nvidia", "geforce"})
FORM_FACTORS = frozenset({"sxm", "sxm4", "sxm5", "pcie", "nvl"})  # "H100" means all of them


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
