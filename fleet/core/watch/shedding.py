"""Which workers must go for the fleet to fit its limits. Those that do the most work within them stay."""

import math
from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import IntEnum, auto
from functools import cached_property
from typing import NamedTuple

from fleet.core import pools
from fleet.core.estimates import usable_rate, worker_rate, worst_first
from fleet.core.guard.transitions import released, with_intent
from fleet.core.money import budget, totals
from fleet.core.money.accrual import hourly_usd, reserved_usd
from fleet.core.money.limits import ROUNDING, usd_per_hour
from fleet.core.rules import hourly_ceiling, instance_ceiling, keeping
from fleet.core.values.records import Cutback, Limit
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import month_end, spent_today
from fleet.core.values.steps import StepKind
from fleet.core.values.words import dollars, places_to_tell_apart, plural
from fleet.core.values.worker import ACTIVE, BOOTING, HALTED, Phase, Worker
from fleet.core.watch import drains
from fleet.core.watch.account_shedding import AccountShedder

HOUR_CUTBACK_LASTS = timedelta(hours=6)
DAY_CUTBACK_LASTS = timedelta(hours=48)
NEAR_LIMIT_SHARE = 0.9
PRICE_TOLERANCE = 1.01
SAME_SPEED = 1.15

# In a large fleet the best value surely stays and the worst surely goes. All sets of those between are compared.
MOST_COMPARED = 12
SAME_WORK = 0.1  # of the slowest worker's. A set that gains less than this is not worth a higher price.


class Claim(IntEnum):
    """Who gets the room under a limit first."""

    KEPT = auto()  # by a rule
    STOPPED = auto()  # a person wants its disk, which costs little
    FETCHER = auto()  # it fetches the jobs of the others
    WORKING = auto()
    BOOTING = auto()
    STOPPED_BID = auto()  # these two count at their running price, and do no work
    OUTBID = auto()


@dataclass(frozen=True, slots=True)
class Cut:
    worker: Worker
    reason: str
    limit: Limit | None = None


def cuts(snapshot: Snapshot, now: datetime) -> list[Cut]:
    """Sick workers are leaving anyway, so they count as gone. Unmatched ones count, but are never cut."""
    own = _shed(snapshot, now).cuts
    if not snapshot.siblings:
        return own
    leaving = {cut.worker.label for cut in own}
    workers = {worker.label: worker for worker in snapshot.workers if worker.label not in leaving}
    shared = (cut for cut in _shed_account(snapshot, now).cuts if cut.label in workers)
    return own + [Cut(workers[cut.label], cut.reason, cut.limit) for cut in shared]


def cut_for_account(snapshot: Snapshot, now: datetime) -> list[Worker]:
    """Of all pools."""
    labels = {cut.label for cut in _shed_account(snapshot, now).cuts}
    return [worker for pool in (snapshot, *snapshot.siblings) for worker in pool.workers if worker.label in labels]


def overtime(snapshot: Snapshot, now: datetime) -> dict[str, str]:
    """The workers that would finish a job past their drain, each with the limit that forbids it, or ""."""
    finishing = [worker for worker in snapshot.workers if drains.wants_overtime(snapshot, worker, now)]
    if not finishing:
        return {}
    shedder = _shed(snapshot, now)
    verdicts = {worker.label: shedder.extend(worker) for worker in sorted(finishing, key=reserved_usd)}
    if snapshot.siblings:
        account = _shed_account(snapshot, now)
        for pool in pools.in_planning_order(account.ledger.pools.values()):
            for worker in sorted(pool.workers, key=reserved_usd):
                if drains.wants_overtime(pool, worker, now) and not verdicts.get(worker.label):
                    verdicts[worker.label] = account.extend(pool.pool, worker)
    return {worker.label: verdicts.get(worker.label, "") for worker in finishing}


def _shed_account(snapshot: Snapshot, now: datetime) -> AccountShedder:
    """The second stage. It reads only what the pools can see of each other, so each of them gets the same cuts."""
    account = AccountShedder(snapshot, now)
    if account.breaches():
        first_stage = {name: _shed(pool, now) for name, pool in account.ledger.pools.items()}
        account.ledger.fleets = {name: shedder.fleet() for name, shedder in first_stage.items()}
        account.shed({name: shedder.candidates() for name, shedder in first_stage.items()})
    return account


def _shed(snapshot: Snapshot, now: datetime) -> "_Shedder":
    """The count may be met with workers that the money has no room for, and the money with too many small ones."""
    count_first = _Shedder(snapshot, now)
    count_first.dear_workers()
    is_crowded = bool(count_first.too_many())
    count_first.instances()
    count_first.money()
    if not is_crowded:
        return count_first
    money_first = _Shedder(snapshot, now)
    money_first.dear_workers()
    money_first.money()
    money_first.instances()
    return max(count_first, money_first, key=_Shedder.worth)


def _totals_in_turn(snapshot: Snapshot, now: datetime) -> list[totals.Total]:
    """The pools that come later give way first. Otherwise each would shed the whole excess of an account's total."""
    if not any(rule.usd_total is not None for rule in snapshot.rules):
        return []
    siblings = []
    for other in snapshot.siblings:
        if pools.place(other) > pools.place(snapshot):
            leaving = {worker.label for worker in in_shedding_order(other, now) if not keeping(other, worker, now)}
            workers = (released(worker, now) if worker.label in leaving else worker for worker in other.workers)
            other = replace(other, workers=tuple(workers))
        siblings.append(other)
    return totals.caps(replace(snapshot, siblings=tuple(siblings)), now)


def breaches(snapshot: Snapshot, now: datetime) -> list[str]:
    """A sentence for each limit that the fleet passes, or would pass if it stayed as it is."""
    shedder = _Shedder(snapshot, now)
    sentences = [shedder.too_many(), shedder.too_dear(), *(shedder.short_of(period) for period in budget.PERIODS)]
    sentences += map(shedder.used_up, totals.caps(snapshot, now))
    return [sentence for sentence in sentences if sentence]


def with_cutbacks(snapshot: Snapshot, now: datetime) -> Snapshot:
    """Notes which limits are cutting the fleet, so that it doesn't grow straight back."""
    own = _cutbacks(snapshot, {cut.worker.label: cut.limit for cut in _shed(snapshot, now).cuts}, now)
    shared: tuple[Cutback, ...] = ()
    if snapshot.siblings:
        made = {cut.label: cut.limit for cut in _shed_account(snapshot, now).cuts}
        shared = _cutbacks(pools.whole(snapshot, now), made, now)
    if (own, shared) == (snapshot.notes.cutbacks, snapshot.notes.shared_cutbacks):
        return snapshot
    return replace(snapshot, notes=replace(snapshot.notes, cutbacks=own, shared_cutbacks=shared))


def _cutbacks(snapshot: Snapshot, leaving: Mapping[str, Limit | None], now: datetime) -> tuple[Cutback, ...]:
    if not leaving and not snapshot.notes.cutbacks:
        return ()
    size = sum(worker.phase in ACTIVE and worker.label not in leaving for worker in snapshot.workers)
    lasts = {Limit.HOUR: now + HOUR_CUTBACK_LASTS, Limit.DAY: now + DAY_CUTBACK_LASTS, Limit.MONTH: month_end(now)}
    cutbacks = []
    for limit in Limit:
        cutback = budget.standing_cutback(snapshot, limit, now)
        usd = budget.limit_usd(snapshot, limit, now)
        if usd is not None and (limit in leaving.values() or _still_near(snapshot, cutback, now)):
            cutback = Cutback(limit=limit, usd=usd, until=lasts[limit], size=size)
        if cutback:
            cutbacks.append(cutback)
    return tuple(cutbacks)


def _still_near(snapshot: Snapshot, cutback: Cutback | None, now: datetime) -> bool:
    """A day's cutback is renewed for as long as one more worker would have used the day up."""
    if cutback is None or cutback.limit is not Limit.DAY:
        return False
    one_more = 24 * max(map(reserved_usd, snapshot.workers), default=0.0)
    return spent_today(snapshot.spend, now) + one_more >= NEAR_LIMIT_SHARE * cutback.usd


def in_shedding_order(snapshot: Snapshot, now: datetime) -> list[Worker]:
    """The running and booting workers that the watch may release, and last those that a rule keeps."""
    try:
        order = worst_first(snapshot)
    except Exception:  # a limit holds even when no worker's value can be estimated
        order = sorted(snapshot.workers, key=reserved_usd, reverse=True)
    rank = {worker.label: index for index, worker in enumerate(order)}
    workers = (w for w in snapshot.workers if w.phase in ACTIVE and not w.unmatched and not _leaving(snapshot, w, now))

    def place(worker: Worker) -> tuple[bool, bool, int]:
        return bool(keeping(snapshot, worker, now)), worker.phase not in BOOTING, rank.get(worker.label, -1)

    return sorted(workers, key=place)


def _leaving(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    return bool(worker.fault) and not worker.unmatched and not keeping(snapshot, worker, now)


class _Shedder:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        self.cuts: list[Cut] = []
        self._snapshot = snapshot
        self._now = now
        self._ahead = budget.drain_time(snapshot.policy)
        # The last moment to release a worker still leaves enough for its timer, should the server die in the drain.
        self._hours_to_end = (self._ahead + budget.unattended_reserve(snapshot.policy)).total_seconds() / 3600
        self._fleet = {
            worker.label: with_intent(StepKind.RELEASE, worker, now) if _leaving(snapshot, worker, now) else worker
            for worker in snapshot.workers
        }

    def dear_workers(self) -> None:
        for worker in self._staying():
            if worker.phase in ACTIVE and not worker.unmatched and (reason := self._overpriced(worker)):
                self._cut(worker, reason)

    def instances(self) -> None:
        reason = self.too_many()
        if reason:
            excess = len(self._staying()) - instance_ceiling(self._snapshot, self._now, self._ahead)[0]
            by_work = sorted(self._running(), key=self._place_by_work)
            for worker in sorted(self._outbid() + self._stopped() + by_work, key=self._is_kept)[:excess]:
                self._cut(worker, reason)

    def money(self) -> None:
        reason = self.too_dear()
        if reason:
            self._cut_all(self._misfits(lambda: not self.too_dear(), self._all()), reason, Limit.HOUR)
        for period in budget.PERIODS:
            self._period(period)
        for total in _totals_in_turn(self._snapshot, self._now):
            self._total(total)

    def fleet(self) -> tuple[Worker, ...]:
        return tuple(self._fleet.values())

    def candidates(self) -> list[Worker]:
        """Those that may still be cut, the first to go first."""
        return sorted(self._outbid() + self._running() + self._stopped(), key=self._is_kept)

    def worth(self) -> tuple[int, float, float]:
        """Of those that stay: how many a rule keeps, the work of those that are up, and that of all."""
        running = self._running()
        ready = [worker for worker in running if worker.phase is Phase.WORKING]
        return sum(map(self._is_kept, running)), self._work(ready), self._work(running)

    def extend(self, draining: Worker) -> str:
        """Counts it as staying, or says which limit has no room for that. It can be destroyed at a moment's notice."""
        self._fleet[draining.label] = replace(draining, phase=Phase.WORKING)
        short = (self.short_of(period, self._hours_to_end) for period in budget.PERIODS)
        breaches = (self._overpriced(draining), self.too_many(budget.SLACK), self.too_dear(budget.SLACK), *short)
        breaches += tuple(map(self.used_up, totals.caps(self._snapshot, self._now)))
        breach = next(filter(None, breaches), "")
        if breach:
            self._fleet[draining.label] = draining
        return breach

    def _period(self, period: budget.Period) -> None:
        """Cuts early, to a size that can be kept. The best worker alone runs on for as long as it safely can."""
        reason = self.short_of(period)
        if not reason:
            return
        lasting = period.lasting_hours(self._now)
        running = self._running()
        misfits = self._misfits(lambda: self._fits(period, lasting), self._outbid() + running)
        leaving = {worker.label for worker in misfits}
        none_lasts = all(worker.label in leaving for worker in running)
        if running and running[-1].label in leaving and (none_lasts or self._is_kept(running[-1])):
            misfits = self._misfits(lambda: self._fits(period, lasting), self._outbid() + running[:-1])
        self._cut_all(misfits, reason, period.limit)
        misfits = self._misfits(lambda: self._fits(period, self._hours_to_end, foresees=False), self._all())
        self._cut_all(misfits, reason, period.limit)

    def _total(self, total: totals.Total) -> None:
        """Cuts to a size that keeps the pace. The best worker alone may run ahead of it, but never past the total."""
        if total.keeps_pace(self._burn(), totals.SHED_HOURS, budget.SHED_SHARE) and not self.used_up(total):
            return
        reason = f"{total.must_last}. At {self._counted_rate()} it goes too fast."

        def lasts() -> bool:
            hours = max(totals.LAUNCH_HOURS, self._hours_to_end)
            return total.keeps_pace(self._burn(), hours, budget.SHED_SHARE)

        running = self._running()
        misfits = self._misfits(lasts, self._outbid() + running)
        if running and running[-1] in misfits:
            best = running[-1]
            is_alone = all(worker in misfits for worker in running) and not total.others_work
            if self._is_kept(best) or (is_alone and not total.is_ahead(totals.LONE_HOURS * reserved_usd(best))):
                misfits = self._misfits(lasts, self._outbid() + running[:-1])
        self._cut_all(misfits, reason, None)
        reason = self.used_up(total)
        self._cut_all(self._misfits(lambda: not self.used_up(total), self._all()), reason, None)

    def used_up(self, total: totals.Total) -> str:
        if total.fits(self._burn(), self._hours_to_end, budget.SHED_SHARE):
            return ""
        return f"{total.standing}, and the rest is needed to end the fleet within it."

    def _burn(self) -> budget.Burn:
        return budget.burn_of(self._fleet.values(), self._snapshot.policy, self._now)

    def _overpriced(self, worker: Worker) -> str:
        most = self._snapshot.policy.max_offer_usd_per_hour
        if worker.price.per_hour <= most * PRICE_TOLERANCE:
            return ""
        return f"It costs {dollars(worker.price.per_hour)}/h, over max_offer_usd_per_hour ({dollars(most)})."

    def too_many(self, ahead: timedelta | None = None) -> str:
        most, source = instance_ceiling(self._snapshot, self._now, ahead or self._ahead)
        count = len(self._staying())
        if count <= most:
            return ""
        rented = plural(count, "instance is rented", "instances are rented")
        if count < len(self._fleet):
            rented += ", apart from those that are leaving"
        return f"{rented}, and the limit is {most} ({source})."

    def too_dear(self, ahead: timedelta | None = None) -> str:
        most, source = hourly_ceiling(self._snapshot, self._now, ahead or self._ahead)
        rate = sum(map(reserved_usd, self._staying()))
        if rate <= most + ROUNDING:
            return ""
        places = places_to_tell_apart(rate, most)
        billed = dollars(usd_per_hour(self._snapshot), places)
        limit = f"the limit is {dollars(most)}/h ({source})"
        if billed == dollars(rate, places):
            return f"The fleet costs {billed}/h, and {limit}."
        return f"The fleet costs {billed}/h now. It counts as {self._counted_rate(places)}, and {limit}."

    def _counted_rate(self, places: int = 2) -> str:
        """With the reason wherever it isn't the bill that the dashboard shows."""
        staying = self._staying()
        rate = dollars(sum(map(reserved_usd, staying)), places)
        if rate == dollars(usd_per_hour(self._snapshot), places):
            return f"{rate}/h"
        above_bill = [worker for worker in staying if reserved_usd(worker) > hourly_usd(worker)]
        differences = {
            "with the instances that may start again by themselves": any(w.phase in HALTED for w in above_bill),
            "with its jobs' traffic": any(worker.tally.traffic_per_hour for worker in above_bill),
            "without the instances that are leaving": len(staying) < len(self._fleet),
        }
        return f"{rate}/h {' and '.join(words for words, holds in differences.items() if holds)}"

    def short_of(self, period: budget.Period, within_hours: float | None = None) -> str:
        hours = within_hours or max(period.shed_hours, self._hours_to_end)
        if self._fits(period, hours, foresees=within_hours is None):
            return ""
        most, source = period.ceiling(self._snapshot, self._now)
        return (
            f"{dollars(period.spent(self._snapshot, self._now))} of {dollars(most)} is spent "
            f"({source}), and at {self._counted_rate()} the rest would last under "
            f"{plural(hours, 'hour')}."
        )

    def _fits(self, period: budget.Period, hours: float, *, foresees: bool = True) -> bool:
        if period.usd(self._snapshot.policy) is None:
            return True
        return period.fits(self._snapshot, self._burn(), hours, budget.SHED_SHARE, self._now, foresees=foresees)

    def _misfits(self, fits: Callable[[], bool], candidates: list[Worker]) -> list[Worker]:
        """Those that must go. Each claim in turn keeps the most work that the room left by the others allows."""
        if fits():
            return []
        leaving = {worker.label: with_intent(StepKind.RELEASE, worker, self._now) for worker in candidates}
        kept: list[Worker] = []

        def has_room(more: list[Worker]) -> bool:
            self._fleet.update(leaving)
            self._fleet.update((worker.label, worker) for worker in (*kept, *more))
            return fits()

        for claim in Claim:
            claimants = [worker for worker in candidates if self._claim(worker) is claim]
            kept += _most_work(claimants, self._rates, has_room)
        self._fleet.update((worker.label, worker) for worker in candidates)
        staying = {worker.label for worker in kept}
        return [worker for worker in candidates if worker.label not in staying]

    def _claim(self, worker: Worker) -> Claim:
        if self._is_kept(worker):
            return Claim.KEPT
        if worker.phase is Phase.OUTBID:
            return Claim.OUTBID
        if worker.phase is Phase.STOPPED:
            if worker.price.is_bid:
                return Claim.STOPPED_BID
            return Claim.STOPPED
        if worker.phase in BOOTING:
            return Claim.BOOTING
        if self._snapshot.others_depend_on(worker):
            return Claim.FETCHER
        return Claim.WORKING

    def _place_by_work(self, worker: Worker) -> tuple[int, int]:
        """Under a limit on their number the slowest goes first. Speeds within the error of an estimate are equal."""
        return -self._claim(worker), round(math.log(self._rates[worker.label], SAME_SPEED))

    def _work(self, workers: list[Worker]) -> float:
        return round(sum(self._rates[worker.label] for worker in workers), 6)

    @cached_property
    def _rates(self) -> dict[str, float]:
        snapshot = self._snapshot
        try:
            return {worker.label: usable_rate(snapshot, worker_rate(snapshot, worker)) for worker in snapshot.workers}
        except Exception:  # a limit holds even when no worker's speed can be estimated
            return {worker.label: max(worker.host.num_gpus, 1) for worker in snapshot.workers}

    def _cut_all(self, workers: list[Worker], reason: str, limit: Limit | None) -> None:
        for worker in workers:
            self._cut(worker, reason, limit)

    def _cut(self, worker: Worker, reason: str, limit: Limit | None = None) -> None:
        self._fleet[worker.label] = with_intent(StepKind.RELEASE, worker, self._now)
        self.cuts.append(Cut(worker, reason, limit))

    def _is_kept(self, worker: Worker) -> bool:
        return keeping(self._snapshot, worker, self._now) is not None

    def _staying(self) -> list[Worker]:
        return [worker for worker in self._fleet.values() if worker.phase is not Phase.DRAINING]

    def _running(self) -> list[Worker]:
        order = in_shedding_order(self._snapshot, self._now)
        return [worker for worker in order if self._fleet[worker.label].phase in ACTIVE]

    def _all(self) -> list[Worker]:
        return self._outbid() + self._stopped() + self._running()

    def _outbid(self) -> list[Worker]:
        return [worker for worker in self._fleet.values() if worker.phase is Phase.OUTBID and not worker.unmatched]

    def _stopped(self) -> list[Worker]:
        return [worker for worker in self._fleet.values() if worker.phase is Phase.STOPPED and not worker.unmatched]


class _Choice(NamedTuple):
    usd: float
    work: float
    workers: list[Worker]


def _most_work(workers: list[Worker], rates: Mapping[str, float], fits: Callable[[list[Worker]], bool]) -> list[Worker]:
    """`fits` says whether the limit has room for these. Where it has for some, it has for any that cost less."""
    if not workers or fits(workers):
        return workers
    ranked = sorted(workers, key=lambda worker: reserved_usd(worker) / rates[worker.label])
    too_many = bisect_left(range(len(ranked)), True, key=lambda count: not fits(ranked[:count]))
    first = max(min(too_many - MOST_COMPARED // 2, len(ranked) - MOST_COMPARED), 0)
    sure = ranked[:first]
    choices = _worthwhile(ranked[first : first + MOST_COMPARED], rates)
    too_dear = bisect_left(choices, True, key=lambda choice: not fits(sure + choice.workers))
    kept = sure + choices[max(too_dear - 1, 0)].workers
    for worker in sorted(ranked[first + MOST_COMPARED :], key=reserved_usd):
        if not fits([*kept, worker]):
            break
        kept.append(worker)
    return kept


def _worthwhile(workers: list[Worker], rates: Mapping[str, float]) -> list[_Choice]:
    """The sets that do more than every cheaper one, from the empty set up."""
    choices = [_Choice(0.0, 0.0, [])]
    for worker in workers:
        usd = reserved_usd(worker)
        larger = [_Choice(each.usd + usd, each.work + rates[worker.label], [*each.workers, worker]) for each in choices]
        choices = _rising(choices + larger, 0.0)
    return _rising(choices, SAME_WORK * min(rates[worker.label] for worker in workers))


def _rising(choices: list[_Choice], least_gain: float) -> list[_Choice]:
    kept: list[_Choice] = []
    for choice in sorted(choices, key=lambda each: (each.usd, -each.work)):
        if not kept or choice.work > kept[-1].work + least_gain:
            kept.append(choice)
    return kept
