"""Where the rules allow renting."""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from fleet.core.values.conditions import same_gpu
from fleet.core.values.market import Host, Where
from fleet.core.values.policy import SINGULARS, RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Worker

BEFORE_A_MOVE = timedelta(hours=2)  # a worker that is replaced sooner than this hardly pays for its boot
PLACE_KINDS = (RuleKind.AVOID, RuleKind.ONLY)


def avoiding(snapshot: Snapshot, host: Host, now: datetime) -> RuleTerms | None:
    """The avoid or only rule that rules this host out; a confirmed one if there is any."""
    rules = [rule for rule in snapshot.rules if _bars_launches(rule, now) and rules_out(rule, host)]
    return max(rules, key=lambda rule: rule.confirmed, default=None)


def moving(snapshot: Snapshot, worker: Worker, now: datetime) -> RuleTerms | None:
    """The rule that asks for this worker to be replaced."""
    replacing = (rule for rule in snapshot.rules if rule.replaces and rule.confirmed and rule.binds(now))
    return next((rule for rule in replacing if rules_out(rule, worker.host)), None)


def is_unwanted_bid(snapshot: Snapshot, worker: Worker) -> bool:
    """Turning use_bids off moves the work off our bids as a rule would. One that a person adopted was their choice."""
    return worker.price.is_bid and not snapshot.policy.use_bids and not worker.adopted


def must_move(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    return is_unwanted_bid(snapshot, worker) or moving(snapshot, worker, now) is not None


def rules_out(rule: RuleTerms, host: Host) -> bool:
    return rule.kind in PLACE_KINDS and _names(rule, host) == (rule.kind is RuleKind.AVOID)


def where(snapshot: Snapshot, now: datetime, gpu_names: Collection[str]) -> Where:
    """What Policy's GPU models, the bans and the rules leave, for the search to apply before it takes the cheapest.

    `gpu_names` are those that vast.ai knows. Without them, GPUs are left to the check on each offer.
    """
    only: dict[str, frozenset[str | int]] = {}
    never: dict[str, frozenset[str | int]] = {}
    banned = tuple(machine for machine, ban in snapshot.bans.items() if ban.holds(now))
    policy = RuleTerms(kind=RuleKind.ONLY, starts_at=now, gpu_names=snapshot.policy.gpu_names)
    bans = RuleTerms(kind=RuleKind.AVOID, starts_at=now, machine_ids=banned)
    for rule in (
        policy,
        bans,
        *(rule for rule in snapshot.rules if rule.kind in PLACE_KINDS and _bars_launches(rule, now)),
    ):
        for subject, field in SINGULARS.items():
            values = frozenset(getattr(rule, subject))
            if not values or (subject == "gpu_names" and not gpu_names):
                continue
            if subject == "gpu_names":
                values = frozenset(name for wanted in values for name in meant(wanted, gpu_names))
            if rule.kind is RuleKind.ONLY:
                only[field] = only.get(field, values) & values
            else:
                never[field] = never.get(field, values) | values
    return Where(only=only, never=never)


def meant(wanted: str, gpu_names: Iterable[str]) -> list[str]:
    return [name for name in gpu_names if same_gpu(wanted, name)]


def _bars_launches(rule: RuleTerms, now: datetime) -> bool:
    if rule.replaces and rule.confirmed:
        return rule.overlaps(now, now + BEFORE_A_MOVE)
    return rule.binds(now)


def _names(rule: RuleTerms, host: Host) -> bool:
    return (
        host.country in map(str.upper, rule.countries)
        or any(same_gpu(name, host.gpu_name) for name in rule.gpu_names)
        or host.machine_id in rule.machine_ids
        or host.host_id in rule.host_ids
    )
