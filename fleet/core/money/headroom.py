"""Which limits are too low for a fleet that must stay for some hours, and how high each would have to be."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from fleet.core.money import budget, totals
from fleet.core.money.room import HOUR, Extra, Ledger, Load
from fleet.core.values.records import Limit
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.words import rule_named

ROUNDS = 40  # the other pools' reserves grow with a limit, so its value is found by approaching it


@dataclass(frozen=True, slots=True, kw_only=True)
class Raise:
    limit: str  # the field of Policy, or the cap rule
    value: float
    needed: float
    is_money: bool = False


class Headroom:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self._snapshot = snapshot
        self._now = now
        self._ledgers = [Ledger(snapshot, now)]
        if snapshot.siblings:  # the account's ledger knows nothing of the pool's own caps
            self._ledgers.append(Ledger(replace(snapshot, siblings=()), now))

    def fits(self, extra: Extra, hours: float) -> bool:
        """`extra` may be negative, for a fleet that would have to be smaller than it is."""
        return all(load.has_room_for(self._snapshot.pool) for load in self._loads(extra, hours, replacing=False))

    def raises(self, extra: Extra, hours: float) -> tuple[Raise, ...]:
        """With these values, a worker that fails near the end can still be replaced."""
        highest: dict[str, Raise] = {}
        for load in self._loads(extra, hours, replacing=True):
            if not load.has_room_for(self._snapshot.pool):
                found = Raise(limit=load.source, value=load.limit, needed=_needed(load), is_money="$" in load.unit)
                highest[load.source] = max(found, highest.get(load.source, found), key=lambda each: each.needed)
        return tuple(highest.values())

    def _loads(self, extra: Extra, hours: float, *, replacing: bool) -> Iterator[Load]:
        for ledger in self._ledgers:
            ledger.extras[self._snapshot.pool] = extra
            yield ledger.instances(hours * HOUR, draining=False)
            yield ledger.hourly(hours * HOUR, draining=False)
            for period in budget.PERIODS:
                # A fleet is launched, and kept, only while it could be paid for some hours longer.
                lasts = max(hours + period.shed_hours, period.launch_hours)
                if replacing:
                    lasts = hours + period.launch_hours
                if period.limit is Limit.DAY:
                    lasts = min(lasts, period.lasting_hours(self._now))
                yield from ledger.over(period, lasts, budget.LAUNCH_SHARE)
        yield from self._totals(extra, hours)

    def _totals(self, extra: Extra, hours: float) -> Iterator[Load]:
        snapshot = self._snapshot
        burn = budget.burn_of(snapshot.workers, snapshot.policy, self._now)
        burn = replace(burn, per_hour=burn.per_hour + extra.usd_per_hour, lump=burn.lump + extra.download_usd)
        hours = max(hours, totals.LAUNCH_HOURS)
        for total in totals.caps(snapshot, self._now):
            cost = total.cost(burn, hours)
            if cost and total.usd:
                yield Load(
                    limit=total.usd,
                    source=total.source,
                    unit="${:.2f}",
                    uses={snapshot.pool: total.spent + cost},
                    reserves={snapshot.pool: 0.0},
                    margin=budget.LAUNCH_SHARE * total.free_by(hours) / total.usd,
                )


def all_raises(snapshot: Snapshot, extra: Extra, hours: float, now: datetime) -> tuple[Raise, ...]:
    """The lowest limit of a kind hides the next, so those that are found are lifted until no other is in the way."""
    found: dict[str, Raise] = {}
    while True:
        new = {each.limit: each for each in Headroom(snapshot, now).raises(extra, hours) if each.limit not in found}
        if not new:
            return tuple(found.values())
        found |= new
        fields: dict[str, Any] = {name: each.needed for name, each in new.items() if hasattr(snapshot.policy, name)}
        rules = tuple(rule for rule in snapshot.rules if rule_named(rule.id, "cap") not in new)
        snapshot = replace(snapshot, policy=replace(snapshot.policy, **fields), rules=rules)


def _needed(load: Load) -> float:
    shares = {pool: reserve / (load.limit or 1.0) for pool, reserve in load.reserves.items()}
    value = load.limit
    for _ in range(ROUNDS):
        value = sum(max(use, shares[pool] * value) for pool, use in load.uses.items()) / load.margin
    return rounded_up(value)


def rounded_up(value: float) -> float:
    """To a whole number, and to two digits: a guess shouldn't look exact."""
    step = 10 ** max(len(str(int(value))) - 2, 0)
    return float(math.ceil(value / step) * step)
