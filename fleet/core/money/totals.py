"""Caps on the total that is spent in a period, and the pace that makes such a total last.

A fifth of it may be spent at once, for the work that waits, and the rest becomes free evenly until the end. What one
hour leaves unspent, a later one may use. No forecast is involved.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fleet.core.money import budget
from fleet.core.values.policy import RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import spent_under
from fleet.core.values.words import dollars, plural, rule_named
from fleet.core.values.worker import ACTIVE

HOUR = timedelta(hours=1)
FREE_AT_ONCE = 0.2
# A fleet grows only to a size that keeps the pace for the first, and is cut once it can't for the second.
LAUNCH_HOURS = 8.0
SHED_HOURS = 1.0
# A lone worker may run this far ahead of the pace. Otherwise a small total would be spent on nothing but boots.
LONE_HOURS = 4.0
NEXT_WATCH_HOURS = budget.SLACK / 2 / HOUR


@dataclass(frozen=True, slots=True, kw_only=True)
class Total:
    """One such cap, as it stands now. Times are hours from now."""

    source: str
    usd: float
    spent: float
    starts_in: float  # negative once it has begun
    ends_in: float
    # Of the other pools, if the cap is the account's.
    others_work: bool
    others_burn: tuple[budget.Burn, ...]

    @property
    def left(self) -> float:
        return max(self.usd - self.spent, 0.0)

    def free_by(self, hours: float) -> float:
        """How much of it may have been spent by then."""
        passed = (hours - self.starts_in) / (self.ends_in - self.starts_in)
        return self.usd * (FREE_AT_ONCE + (1 - FREE_AT_ONCE) * min(max(passed, 0.0), 1.0))

    def cost(self, burn: budget.Burn, hours: float) -> float:
        """The part of so many hours' burn that falls in the period."""
        since = max(self.starts_in, 0.0)
        until = min(hours, self.ends_in)
        if until <= since:
            return 0.0
        return sum(each.lump + each.usd(until) - each.usd(since) for each in (burn, *self.others_burn))

    def fits(self, burn: budget.Burn, hours: float, share: float) -> bool:
        cost = self.cost(burn, hours)
        return not cost or self.spent + cost <= self.usd * share

    def keeps_pace(self, burn: budget.Burn, hours: float, share: float) -> bool:
        cost = self.cost(burn, hours)
        return not cost or self.spent + cost <= self.free_by(hours) * share

    def is_ahead(self, by_usd: float = 0.0) -> bool:
        return self.spent > self.free_by(0.0) + by_usd

    @property
    def standing(self) -> str:
        return f"{dollars(self.spent)} of {dollars(self.usd)} is spent ({self.source})"

    @property
    def must_last(self) -> str:
        return f"{self.standing}, and the rest has to last for {plural(self.ends_in - max(self.starts_in, 0), 'hour')}"


def caps(snapshot: Snapshot, now: datetime) -> list[Total]:
    """Those that bind now or later."""
    rules = (rule for rule in snapshot.rules if rule.usd_total is not None and rule.confirmed)
    return [_total(snapshot, rule, now) for rule in rules if rule.ends_at and now < rule.ends_at]


def running_out(snapshot: Snapshot, now: datetime) -> Total | None:
    """The cap that the fleet would pass before the next watch. A new one may be too small for a drain."""
    for total in caps(snapshot, now):
        if not total.fits(budget.burn_of(snapshot.workers, snapshot.policy, now), NEXT_WATCH_HOURS, share=1.0):
            return total
    return None


def _total(snapshot: Snapshot, rule: RuleTerms, now: datetime) -> Total:
    siblings = snapshot.siblings
    if rule.pool:
        siblings = ()
    return Total(
        source=rule_named(rule.id, "cap"),
        usd=rule.usd_total or 0.0,
        spent=sum(spent_under(pool.spend, rule, now) for pool in (snapshot, *siblings)),
        starts_in=(rule.starts_at - now) / HOUR,
        ends_in=((rule.ends_at or now) - now) / HOUR,
        others_work=any(worker.phase in ACTIVE for pool in siblings for worker in pool.workers),
        others_burn=tuple(_with_proposals(pool, now) for pool in siblings),
    )


def _with_proposals(pool: Snapshot, now: datetime) -> budget.Burn:
    burn = budget.burn_of(pool.workers, pool.policy, now)
    proposed = sum(step.quote.price.per_hour for step in pool.proposals if step.quote)
    return replace(burn, per_hour=burn.per_hour + proposed)
