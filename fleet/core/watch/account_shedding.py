"""Which workers must go for the sum of the pools to fit the account's limits, once each has shed for its own.

The pools beyond their reserve give way: the lowest priority first, and of equals the one that uses the most.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fleet.core.guard.transitions import with_intent
from fleet.core.money import budget
from fleet.core.money.room import Ledger, Load, without_room
from fleet.core.rules import keeping
from fleet.core.values.records import Limit
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import ACTIVE, Phase, Worker

Loads = Callable[[], Iterable[Load]]


@dataclass(frozen=True, slots=True)
class AccountCut:
    pool: str
    label: str
    reason: str
    limit: Limit | None


class AccountShedder:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.ledger = Ledger(snapshot, now)
        self.cuts: list[AccountCut] = []
        self._now = now
        self._candidates: dict[str, list[Worker]] = {}

    def breaches(self) -> list[str]:
        """A sentence for each limit that the pools pass, or would pass if they stayed as they are."""
        ledger = self.ledger
        checks = [self._rates(ledger.drain), *(self._soon(period) for period in budget.PERIODS)]
        found = (next((load for load in loads if load.is_crowded), None) for loads in checks)
        return [_reason(load) for load in found if load]

    def shed(self, candidates: Mapping[str, list[Worker]]) -> None:
        """`candidates` has the workers of each pool that may be cut, the first to go first."""
        ledger = self.ledger
        self._candidates = {pool: list(workers) for pool, workers in candidates.items()}
        self._fit(lambda: [ledger.instances(ledger.drain, draining=False)])
        self._fit(lambda: [ledger.hourly(ledger.drain, draining=False)])
        for period in budget.PERIODS:
            self._period(period)

    def extend(self, pool: str, draining: Worker) -> str:
        """Counts it as staying, or says which limit has no room for that."""
        ledger = self.ledger
        ledger.put(pool, replace(draining, phase=Phase.WORKING))
        full = without_room(self._rates(budget.SLACK), pool)
        for period in budget.PERIODS:
            full = full or without_room(self._at_last(period), pool)
        if full is None:
            return ""
        ledger.put(pool, draining)
        return _reason(full)

    def _period(self, period: budget.Period) -> None:
        """Cuts early, to a size that can be kept. The account's last worker runs on for as long as it safely can."""
        if not any(load.is_crowded for load in self._soon(period)):
            return
        lasting = period.lasting_hours(self._now)
        self._fit(lambda: self.ledger.over(period, lasting, budget.SHED_SHARE), period.limit, early=True)
        self._fit(lambda: self._at_last(period), period.limit)

    def _rates(self, ahead: timedelta) -> list[Load]:
        return [self.ledger.instances(ahead, draining=False), self.ledger.hourly(ahead, draining=False)]

    def _soon(self, period: budget.Period) -> Iterable[Load]:
        return self.ledger.over(period, max(period.shed_hours, self.ledger.hours_to_end), budget.SHED_SHARE)

    def _at_last(self, period: budget.Period) -> Iterable[Load]:
        return self.ledger.over(period, self.ledger.hours_to_end, budget.SHED_SHARE, foresees=False)

    def _fit(self, loads: Loads, limit: Limit | None = None, *, early: bool = False) -> None:
        reason = ""
        while True:
            for load in loads():
                giver = self._giver(load, early)
                if giver:
                    reason = reason or _reason(load)
                    self._cut(*giver, reason, limit)
                    break
            else:
                return

    def _giver(self, load: Load, early: bool) -> tuple[str, Worker] | None:
        """A reserve is touched only to keep the limit itself, as when others spent the money before it was set."""
        if not load.is_crowded:
            return None
        offered = []
        for pool, workers in self._candidates.items():
            worker = next((each for each in workers if not (early and self._is_spared(pool, each))), None)
            if worker and (not load.is_within_reserve(pool) or (load.is_passed and not early)):
                offered.append((pool, worker))

        def place(offer: tuple[str, Worker]) -> tuple[bool, bool, int, bool, float]:
            pool, worker = offer
            snapshot = self.ledger.pools[pool]
            is_kept = keeping(snapshot, worker, self._now) is not None
            is_last = self.ledger.active(pool) == [worker]
            return load.is_within_reserve(pool), is_kept, snapshot.policy.priority, is_last, -load.beyond_reserve(pool)

        return min(offered, key=place, default=None)

    def _is_spared(self, pool: str, worker: Worker) -> bool:
        """From an early cut: a stopped worker, which costs little, and the last one of the account or of a reserve."""
        if worker.phase not in ACTIVE:
            return worker.phase is Phase.STOPPED
        ledger = self.ledger
        if len(ledger.active(pool)) > 1:
            return False
        has_reserve = ledger.pools[pool].policy.reserved_share > 0
        return has_reserve or not any(ledger.active(other) for other in ledger.pools if other != pool)

    def _cut(self, pool: str, worker: Worker, reason: str, limit: Limit | None) -> None:
        self._candidates[pool] = [each for each in self._candidates[pool] if each is not worker]
        self.ledger.put(pool, with_intent(StepKind.RELEASE, worker, self._now))
        self.cuts.append(AccountCut(pool, worker.label, reason, limit))


def _reason(load: Load) -> str:
    limit = f"the account's limit of {load.spoken(load.limit)} ({load.source})"
    if load.margin < 1:
        return f"At their present pace, the pools would soon reach {limit}. By then {load.holders()}."
    return f"The pools don't fit {limit}: {load.holders()}."
