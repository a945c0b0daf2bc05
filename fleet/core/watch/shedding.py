"""Which workers must go for the fleet to fit its limits. The worst value goes first."""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fleet.core.forecast.estimates import worst_first
from fleet.core.guard.transitions import after
from fleet.core.money import budget
from fleet.core.money.accrual import reserved_usd
from fleet.core.money.limits import ROUNDING
from fleet.core.rules import hourly_ceiling, instance_ceiling, keeping
from fleet.core.values.notes import Limit, Strain
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import month_end, spent_today
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import ACTIVE, Phase, Worker

HOUR_STRAIN = timedelta(hours=6)
DAY_STRAIN = timedelta(hours=48)
STILL_STRAINED_SHARE = 0.9
PRICE_TOLERANCE = 1.01


@dataclass(frozen=True, slots=True)
class Cut:
    worker: Worker
    reason: str
    limit: Limit | None = None


def cuts(snapshot: Snapshot, now: datetime) -> list[Cut]:
    """Sick workers are leaving anyway, so they count as gone. Unmatched ones count, but are never cut."""
    shedder = _Shedder(snapshot, now)
    shedder.dear_workers()
    shedder.instances()
    shedder.hourly()
    for period in budget.PERIODS:
        shedder.period(period)
    return shedder.cuts


def breaches(snapshot: Snapshot, now: datetime) -> list[str]:
    """A sentence for each limit that the fleet passes, or would pass if it stayed as it is."""
    shedder = _Shedder(snapshot, now)
    sentences = [shedder.too_many(), shedder.too_dear(), *(shedder.short_of(period) for period in budget.PERIODS)]
    return [sentence for sentence in sentences if sentence]


def with_strains(snapshot: Snapshot, now: datetime) -> Snapshot:
    """Notes which limits are cutting the fleet, so that it doesn't grow straight back."""
    made = cuts(snapshot, now)
    if not made and not snapshot.notes.strains:
        return snapshot
    leaving = {cut.worker.label for cut in made}
    size = sum(worker.phase in ACTIVE and worker.label not in leaving for worker in snapshot.workers)
    lasts = {Limit.HOUR: now + HOUR_STRAIN, Limit.DAY: now + DAY_STRAIN, Limit.MONTH: month_end(now)}
    strains = []
    for limit in Limit:
        strain, usd = budget.strain(snapshot, limit, now), budget.limit_usd(snapshot, limit, now)
        if usd is not None and (any(cut.limit is limit for cut in made) or _still_near(snapshot, strain, now)):
            strain = Strain(limit=limit, usd=usd, until=lasts[limit], size=size)
        if strain:
            strains.append(strain)
    return replace(snapshot, notes=replace(snapshot.notes, strains=tuple(strains)))


def _still_near(snapshot: Snapshot, strain: Strain | None, now: datetime) -> bool:
    """A day's strain is renewed for as long as one more worker would have used the day up."""
    if strain is None or strain.limit is not Limit.DAY:
        return False
    one_more = 24 * max(map(reserved_usd, snapshot.workers), default=0.0)
    return spent_today(snapshot.spend, now) + one_more >= STILL_STRAINED_SHARE * strain.usd


def in_shedding_order(snapshot: Snapshot, now: datetime) -> list[Worker]:
    """The running and booting workers that the watch may release, and last those that a rule keeps."""
    try:
        order = worst_first(snapshot)
    except Exception:  # a limit holds even when no worker's value can be estimated
        order = sorted(snapshot.workers, key=reserved_usd, reverse=True)
    rank = {worker.label: index for index, worker in enumerate(order)}
    workers = (w for w in snapshot.workers if w.phase in ACTIVE and not w.unmatched and not _leaving(snapshot, w, now))
    return sorted(workers, key=lambda worker: (bool(keeping(snapshot, worker, now)), rank.get(worker.label, -1)))


def _leaving(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    return bool(worker.fault) and not worker.unmatched and not keeping(snapshot, worker, now)


class _Shedder:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.cuts: list[Cut] = []
        self._snapshot, self._now = snapshot, now
        self._ahead = budget.drain_time(snapshot.policy)
        # The last moment to release a worker still leaves enough for its timer, should the server die in the drain.
        self._hours_to_end = (self._ahead + budget.unattended_reserve(snapshot.policy)).total_seconds() / 3600
        self._fleet = {
            worker.label: after(StepKind.RELEASE, worker, now) if _leaving(snapshot, worker, now) else worker
            for worker in snapshot.workers
        }

    def dear_workers(self) -> None:
        most = self._snapshot.policy.max_offer_usd_per_hour
        for worker in self._staying():
            if worker.phase in ACTIVE and worker.price.per_hour > most * PRICE_TOLERANCE and not worker.unmatched:
                self._cut(
                    worker, f"It costs ${worker.price.per_hour:.2f}/h, over max_offer_usd_per_hour (${most:.2f})."
                )

    def instances(self) -> None:
        if reason := self.too_many():
            excess = len(self._staying()) - instance_ceiling(self._snapshot, self._now, self._ahead)[0]
            for worker in sorted(self._outbid() + self._stopped() + self._running(), key=self._is_kept)[:excess]:
                self._cut(worker, reason)

    def hourly(self) -> None:
        if reason := self.too_dear():
            self._cut_until(lambda: not self.too_dear(), self._all(), reason, Limit.HOUR)

    def period(self, period: budget.Period) -> None:
        """Cuts early, to a size that can be kept. The best worker alone runs on for as long as it safely can."""
        if not (reason := self.short_of(period)):
            return
        lasting = period.lasting_hours(self._now)
        all_but_best = self._outbid() + self._running()[:-1]
        self._cut_until(lambda: self._fits(period, lasting), all_but_best, reason, period.limit)
        self._cut_until(lambda: self._fits(period, self._hours_to_end), self._all(), reason, period.limit)

    def too_many(self) -> str:
        most, source = instance_ceiling(self._snapshot, self._now, self._ahead)
        count = len(self._staying())
        return f"{count} instances are rented, and the limit is {most} ({source})." if count > most else ""

    def too_dear(self) -> str:
        most, source = hourly_ceiling(self._snapshot, self._now, self._ahead)
        rate = sum(map(reserved_usd, self._staying()))
        if rate <= most + ROUNDING:
            return ""
        return f"The fleet costs ${rate:.2f}/h, and the limit is ${most:.2f}/h ({source})."

    def short_of(self, period: budget.Period) -> str:
        hours = max(period.shed_hours, self._hours_to_end)
        if self._fits(period, hours):
            return ""
        most, source = period.ceiling(self._snapshot, self._now)
        return (
            f"${period.spent(self._snapshot, self._now):.2f} of ${most:.2f} is spent "
            f"({source}), and at ${sum(map(reserved_usd, self._staying())):.2f}/h the rest would last under "
            f"{hours:.0f} hours."
        )

    def _fits(self, period: budget.Period, hours: float) -> bool:
        if period.usd(self._snapshot.policy) is None:
            return True
        burn = budget.burn_of(self._fleet.values(), self._snapshot.policy, self._now)
        return period.fits(self._snapshot, burn, hours, budget.SHED_SHARE, self._now)

    def _cut_until(self, fits: Callable[[], bool], candidates: list[Worker], reason: str, limit: Limit) -> None:
        """Cuts the fewest from the front of the list, then keeps any of those that still fit."""

        def fits_without(workers: list[Worker]) -> bool:
            self._fleet.update((worker.label, leaving[worker.label]) for worker in workers)
            answer = fits()
            self._fleet.update((worker.label, worker) for worker in workers)
            return answer

        candidates = sorted(candidates, key=self._is_kept)
        leaving = {worker.label: after(StepKind.RELEASE, worker, self._now) for worker in candidates}
        count = bisect_left(range(len(candidates)), True, key=lambda count: fits_without(candidates[:count]))
        chosen = candidates[:count]
        for worker in sorted(chosen, key=lambda worker: (not self._is_kept(worker), reserved_usd(worker))):
            rest = [other for other in chosen if other is not worker]
            if not fits_without(rest):
                break
            chosen = rest
        for worker in chosen:
            self._cut(worker, reason, limit)

    def _cut(self, worker: Worker, reason: str, limit: Limit | None = None) -> None:
        self._fleet[worker.label] = after(StepKind.RELEASE, worker, self._now)
        self.cuts.append(Cut(worker, reason, limit))

    def _is_kept(self, worker: Worker) -> bool:
        return keeping(self._snapshot, worker, self._now) is not None

    def _staying(self) -> list[Worker]:
        return [worker for worker in self._fleet.values() if worker.phase is not Phase.DRAINING]

    def _running(self) -> list[Worker]:
        order = in_shedding_order(self._snapshot, self._now)
        return [worker for worker in order if self._fleet[worker.label].phase in ACTIVE]

    def _all(self) -> list[Worker]:
        """A halted worker that counts at its running price frees that much, and does no work."""
        stopped = self._stopped()
        bids = [worker for worker in stopped if worker.price.is_bid]
        return self._outbid() + bids + self._running() + [worker for worker in stopped if not worker.price.is_bid]

    def _outbid(self) -> list[Worker]:
        return [worker for worker in self._fleet.values() if worker.phase is Phase.OUTBID and not worker.unmatched]

    def _stopped(self) -> list[Worker]:
        return [worker for worker in self._fleet.values() if worker.phase is Phase.STOPPED and not worker.unmatched]
