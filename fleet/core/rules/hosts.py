"""Where the rules allow renting, and where they would rather."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core.rules.offer_columns import COLUMNS
from fleet.core.values.conditions import ORDERS, Condition, same_gpu
from fleet.core.values.market import Bound, Quote, Where
from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Worker

BEFORE_A_MOVE = timedelta(hours=2)  # a worker that is replaced sooner than this hardly pays for its boot
PLACE_KINDS = (RuleKind.AVOID, RuleKind.ONLY)
CHOICE_KINDS = (*PLACE_KINDS, RuleKind.PREFER, RuleKind.ASK)  # each changes which offers are wanted
# Work waits for as long as a click does, so an offer that needs one comes after every other.
WORTH_ASKING = 1000.0
PREFERENCE = 0.25  # how much more a job may cost on an offer, for each prefer rule that it meets
# An instance may be listed at a slightly other price than its offer. Moving for that would rent the same offer again.
PRICE_DRIFTS = (0.99, 1.01)
OPPOSITES = {"=": "!=", "!=": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
LISTED_NUMBERS = ("gpus", "machine", "host")  # that vast.ai matches against a list


def avoiding(snapshot: Snapshot, quote: Quote, now: datetime) -> RuleTerms | None:
    """The avoid or only rule that rules this offer out; a confirmed one if there is any."""
    rules = [rule for rule in snapshot.rules if _bars_launches(rule, now) and rules_out(snapshot, rule, quote)]
    return max(rules, key=lambda rule: rule.confirmed, default=None)


def moving(snapshot: Snapshot, worker: Worker, now: datetime) -> RuleTerms | None:
    """The rule that asks for this worker to be replaced."""
    for rule in snapshot.rules:
        if rule.replaces and rule.confirmed and rule.binds(now):
            prices = (replace(worker.price, gpu_per_hour=worker.price.gpu_per_hour * drift) for drift in PRICE_DRIFTS)
            if all(rules_out(snapshot, rule, replace(worker.quote, price=price)) for price in prices):
                return rule
    return None


def is_unwanted_bid(snapshot: Snapshot, worker: Worker) -> bool:
    """Turning use_bids off moves the work off our bids as a rule would. One that a person adopted was their choice."""
    return worker.price.is_bid and not snapshot.policy.use_bids and not worker.adopted


def must_move(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    return is_unwanted_bid(snapshot, worker) or moving(snapshot, worker, now) is not None


def rules_out(snapshot: Snapshot, rule: RuleTerms, quote: Quote) -> bool:
    return rule.kind in PLACE_KINDS and names(snapshot, rule, quote) == (rule.kind is RuleKind.AVOID)


def names(snapshot: Snapshot, rule: RuleTerms, quote: Quote) -> bool:
    """Whether the offer is one of those that the rule speaks of."""
    conditions = conditions_of(rule)
    return bool(conditions) and all(each.holds(COLUMNS[each.column].get(snapshot, quote)) for each in conditions)


def conditions_of(rule: RuleTerms) -> tuple[Condition, ...]:
    """A rule's list of countries, GPUs, machines or hosts is a condition too."""
    lists: dict[str, tuple[str | int, ...]] = {
        "country": rule.countries,
        "gpu": rule.gpu_names,
        "machine": rule.machine_ids,
        "host": rule.host_ids,
    }
    return (*rule.conditions, *(Condition(column, "=", values) for column, values in lists.items() if values))


def preferences(snapshot: Snapshot, now: datetime | None) -> list[RuleTerms]:
    return [rule for rule in snapshot.rules if rule.kind is RuleKind.PREFER and now and rule.binds(now)]


def favour(snapshot: Snapshot, quote: Quote) -> float:
    """What an offer's cost is divided by when offers are compared."""
    rules = preferences(snapshot, snapshot.listed_at)
    liking = 1 + PREFERENCE * sum(names(snapshot, rule, quote) for rule in rules)
    if snapshot.rules and snapshot.listed_at and asking(snapshot, quote, snapshot.listed_at):
        return liking / WORTH_ASKING
    return liking


def asking(snapshot: Snapshot, quote: Quote, now: datetime) -> RuleTerms | None:
    """The rule by which renting this offer needs a click."""
    rules = (rule for rule in snapshot.rules if rule.kind is RuleKind.ASK and rule.binds(now))
    return next((rule for rule in rules if names(snapshot, rule, quote)), None)


def insisting(snapshot: Snapshot, preference: RuleTerms) -> Snapshot:
    """For a search that finds only what the rule prefers."""
    return replace(snapshot, rules=(*snapshot.rules, replace(preference, kind=RuleKind.ONLY)))


def named_gpus(snapshot: Snapshot) -> list[str]:
    conditions = (each for rule in snapshot.rules for each in conditions_of(rule))
    on_gpus = (each for each in conditions if each.column == "gpu" and each.comparison != "~")
    return [*snapshot.policy.gpu_names, *(name for each in on_gpus for name in each.values)]


def where(snapshot: Snapshot, now: datetime, gpu_names: Collection[str]) -> Where:
    """What Policy's GPU models, the bans and the rules leave, for the search to apply before it takes the cheapest.

    `gpu_names` are those that vast.ai knows. Without them, GPUs are left to the check on each offer, as is every
    condition that vast.ai can't search by.
    """
    only: dict[str, frozenset[str | int]] = {}
    never: dict[str, frozenset[str | int]] = {}
    bounds = []
    for condition in _required(snapshot, now):
        field = COLUMNS[condition.column].host_field
        if condition.comparison in ORDERS:
            # A search goes by the price on demand, and a bid costs less.
            if condition.column == "usd_per_hour" and not snapshot.policy.use_bids:
                field = condition.column
            if field:
                bounds.append(Bound(field, condition.comparison, condition.values[0]))
            continue
        values = _listed(condition, gpu_names)
        if values is None:
            continue
        if condition.comparison == "!=":
            never[field] = never.get(field, values) | values
        else:
            only[field] = only.get(field, values) & values
    return Where(only=only, never=never, bounds=tuple(bounds))


def _required(snapshot: Snapshot, now: datetime) -> Iterator[Condition]:
    """What each offer must meet. An avoid rule with several conditions requires none of their opposites."""
    if snapshot.policy.gpu_names:
        yield Condition("gpu", "=", snapshot.policy.gpu_names)
    banned = tuple(machine for machine, ban in snapshot.bans.items() if ban.holds(now))
    if banned:
        yield Condition("machine", "!=", banned)
    for rule in snapshot.rules:
        if rule.kind not in PLACE_KINDS or not _bars_launches(rule, now):
            continue
        conditions = conditions_of(rule)
        if rule.kind is RuleKind.ONLY:
            yield from conditions
        elif len(conditions) == 1 and conditions[0].comparison in OPPOSITES:
            yield replace(conditions[0], comparison=OPPOSITES[conditions[0].comparison])


def _listed(condition: Condition, gpu_names: Collection[str]) -> frozenset[str | int] | None:
    """The values that it names, as vast.ai spells them. None if vast.ai can't search by them."""
    if condition.comparison == "~":
        return None
    if condition.column == "gpu" and gpu_names:
        return frozenset(name for wanted in condition.values for name in meant(wanted, gpu_names))
    if condition.column in ("country", "datacenter"):
        return frozenset(condition.values)
    if condition.column in LISTED_NUMBERS:
        return frozenset(int(value) for value in condition.values if value == int(value))
    return None


def meant(wanted: str, gpu_names: Iterable[str]) -> list[str]:
    return [name for name in gpu_names if same_gpu(wanted, name)]


def _bars_launches(rule: RuleTerms, now: datetime) -> bool:
    if rule.replaces and rule.confirmed:
        return rule.overlaps(now, now + BEFORE_A_MOVE)
    return rule.binds(now)
