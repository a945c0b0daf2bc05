"""What the account's limits leave to each pool.

    room for a pool = the limit - its own use - the sum over the other pools of max(their use, their reserve)

A pool's own caps are checked apart from this, against its own use.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import accumulate

from fleet.core.money import budget
from fleet.core.money.accrual import reserved_usd
from fleet.core.money.budget import Burn, Period
from fleet.core.pools import all_pools, staying, whole
from fleet.core.rules.bounds import daily_caps, daily_ceiling, hourly_ceiling, instance_ceiling
from fleet.core.values.records import Limit
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import SLOT_SECONDS, SLOTS, month_end, slots_of_day, spent_this_month
from fleet.core.values.words import rule_named
from fleet.core.values.worker import ACTIVE, Worker

ROUNDING = 1e-9
HOUR = timedelta(hours=1)


@dataclass(frozen=True, slots=True, kw_only=True)
class Load:
    """What each pool uses of one of the account's limits, at one moment."""

    limit: float
    source: str  # the field of Policy or the rule
    unit: str  # a format for an amount
    uses: Mapping[str, float]
    reserves: Mapping[str, float]
    margin: float = 1.0  # the share of the limit that may be used

    @property
    def is_passed(self) -> bool:
        return sum(self.uses.values()) > self.limit * self.margin + ROUNDING

    @property
    def is_crowded(self) -> bool:
        """Whether it is passed once the unused reserves count too."""
        return sum(map(self.held_by, self.uses)) > self.limit * self.margin + ROUNDING

    def held_by(self, pool: str) -> float:
        return max(self.uses[pool], self.reserves[pool])

    def beyond_reserve(self, pool: str) -> float:
        return max(self.uses[pool] - self.reserves[pool], 0.0)

    def is_within_reserve(self, pool: str) -> bool:
        return self.beyond_reserve(pool) <= ROUNDING

    def has_room_for(self, pool: str) -> bool:
        if self.is_within_reserve(pool):
            return not self.is_passed
        return not self.is_crowded

    def spoken(self, amount: float) -> str:
        return self.unit.format(amount)

    def holders(self, apart_from: str = "") -> str:
        """The pools that hold the most, as part of a sentence."""
        others = [pool for pool in self.uses if pool != apart_from and self.held_by(pool) > 0]
        others.sort(key=self.held_by, reverse=True)
        parts = []
        for pool in others[:3]:
            if self.uses[pool] < self.reserves[pool]:
                parts.append(f"pool {pool} has {self.spoken(self.reserves[pool])} in reserve")
            else:
                parts.append(f"pool {pool} holds {self.spoken(self.uses[pool])}")
        if others[3:]:
            parts.append(f"the rest hold {self.spoken(sum(map(self.held_by, others[3:])))}")
        return ", and ".join(parts)


@dataclass(frozen=True, slots=True, kw_only=True)
class Extra:
    """Workers that aren't rented yet."""

    count: int = 1
    usd_per_hour: float  # for all of them, like the next
    download_usd: float = 0.0


NO_EXTRA = Extra(count=0, usd_per_hour=0.0)


class Ledger:
    """The pools' fleets, which the caller may change, and the loads that they put on the account's limits."""

    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.now = now
        self.account = whole(snapshot, now)
        self.pools = {pool.pool: pool for pool in all_pools(snapshot)}
        self.fleets = {name: pool.workers for name, pool in self.pools.items()}
        self.extras: dict[str, Extra] = {}
        self.drain = budget.drain_time(self.account.policy)
        self.unattended = budget.unattended_reserve(self.account.policy)
        self.late_drains = 0.0  # the hours by which drains are taken to outlast their deadlines
        self._burns: dict[str, tuple[tuple[Worker, ...], Burn]] = {}
        # What each has spent that is still in the rolling day once so many slots have left it.
        self._day = {
            name: [*accumulate(reversed(slots_of_day(pool.spend, now)), initial=0.0)][::-1]
            for name, pool in self.pools.items()
        }

    @property
    def hours_to_end(self) -> float:
        """For which a fleet that is released now may go on billing, should the server die in the drain."""
        return (self.drain + self.unattended) / HOUR

    def put(self, pool: str, worker: Worker) -> None:
        self.fleets[pool] = tuple(worker if each.label == worker.label else each for each in self.fleets[pool])

    def remove(self, pool: str, label: str) -> None:
        self.fleets[pool] = tuple(worker for worker in self.fleets[pool] if worker.label != label)

    def active(self, pool: str) -> list[Worker]:
        return [worker for worker in self.fleets[pool] if worker.phase in ACTIVE]

    def instances(self, ahead: timedelta, *, draining: bool) -> Load:
        most, source = instance_ceiling(self.account, self.now, ahead)
        uses = {pool: len(self._counted(pool, draining)) + self._extra(pool).count for pool in self.pools}
        reserves = {pool: math.floor(share + ROUNDING) for pool, share in self._reserves(most).items()}
        return Load(limit=most, source=source, unit="{:.0f}", uses=uses, reserves=reserves)

    def hourly(self, ahead: timedelta, *, draining: bool) -> Load:
        most, source = hourly_ceiling(self.account, self.now, ahead)
        uses = {
            pool: sum(map(reserved_usd, self._counted(pool, draining))) + self._extra(pool).usd_per_hour
            for pool in self.pools
        }
        return Load(limit=most, source=source, unit="${:.2f}/h", uses=uses, reserves=self._reserves(most))

    def over(self, period: Period, hours: float, margin: float, *, foresees: bool = True) -> Iterator[Load]:
        """The loads at each moment at which the period may be at its fullest, if the fleets stay for `hours`."""
        burns = {pool: self._burn(pool) for pool in self.pools}
        if period.limit is Limit.MONTH:
            yield from self._months(period, burns, hours, margin)
            return
        usd, source = daily_ceiling(self.account, self.now, self.drain)
        yield from self._days(usd, source, burns, hours, margin, 0.0, hours)
        for cap in daily_caps(self.account, self.now, budget.DAY if foresees else timedelta(hours=hours)):
            starts_in = (cap.starts_at - self.now) / HOUR
            until = max(hours, starts_in)
            if cap.ends_at:
                until = min(until, (cap.ends_at - self.now) / HOUR)
            if starts_in > self.drain / HOUR:
                yield from self._days(
                    cap.usd_per_day or 0.0, rule_named(cap.id, "cap"), burns, hours, margin, starts_in, until
                )

    def _days(
        self,
        usd: float,
        source: str,
        burns: Mapping[str, Burn],
        hours: float,
        margin: float,
        since: float,
        until: float,
    ) -> Iterator[Load]:
        reserves = self._reserves(usd * margin)

        def load(at: float, slots_gone: int) -> Load:
            uses = {pool: self._day[pool][slots_gone] + burn.usd(min(at, hours)) for pool, burn in burns.items()}
            return Load(limit=usd, source=source, unit="${:.2f}", uses=uses, reserves=reserves, margin=margin)

        # A fleet that is far from the limit needs no closer look.
        if not load(until, 0).is_crowded:
            return
        first = 1 - self.now.timestamp() % SLOT_SECONDS / SLOT_SECONDS
        moments = ((first + slot) * SLOT_SECONDS / 3600 for slot in range(SLOTS))
        leaving = [at for at in moments if at < until]
        yield load(until, len(leaving))
        yield from (load(at, slots_gone) for slots_gone, at in enumerate(leaving) if at >= since)

    def _months(self, period: Period, burns: Mapping[str, Burn], hours: float, margin: float) -> Iterator[Load]:
        usd = period.usd(self.account.policy)
        if usd is None:
            return
        before = min(hours, (month_end(self.now) - self.now) / HOUR)
        this_month = {
            pool: spent_this_month(self.pools[pool].spend, self.now) + burn.usd(before) for pool, burn in burns.items()
        }
        next_month = {pool: burn.usd(hours) - burn.usd(before) for pool, burn in burns.items()}
        reserves = self._reserves(usd * margin)
        for uses in (this_month, next_month):
            yield Load(limit=usd, source=period.setting, unit="${:.2f}", uses=uses, reserves=reserves, margin=margin)

    def _reserves(self, limit: float) -> dict[str, float]:
        """Shares that add up to more than the whole are scaled down, so that no reserve can pass a limit."""
        total = max(sum(pool.policy.reserved_share for pool in self.pools.values()), 1.0)
        return {name: limit * pool.policy.reserved_share / total for name, pool in self.pools.items()}

    def _counted(self, pool: str, draining: bool) -> list[Worker]:
        if draining:
            return list(self.fleets[pool])
        return staying(self.fleets[pool])

    def _extra(self, pool: str) -> Extra:
        return self.extras.get(pool, NO_EXTRA)

    def _burn(self, pool: str) -> Burn:
        fleet = self.fleets[pool]
        if pool not in self._burns or self._burns[pool][0] is not fleet:
            self._burns[pool] = fleet, budget.burn_of(fleet, self.pools[pool].policy, self.now)
        burn = self._burns[pool][1]
        extra = self._extra(pool)
        return replace(
            burn,
            per_hour=burn.per_hour + extra.usd_per_hour,
            lump=burn.lump + extra.download_usd,
            drain_hours=burn.drain_hours + self.late_drains,
        )


def without_room(loads: Iterable[Load], pool: str) -> Load | None:
    return next((load for load in loads if not load.has_room_for(pool)), None)
