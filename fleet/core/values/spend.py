"""Running totals of money spent, and what vast.ai's charges have shown about traffic."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from fleet.core.values.market import Charge, Price
from fleet.core.values.policy import RuleTerms

SLOT_SECONDS = 900
# A slot counts in full until all of it is a day old, so the rolling day errs high.
SLOTS = 24 * 3600 // SLOT_SECONDS + 1
# A clock that is wrong for a while can hide a rule, and its count must be there when it comes back.
IDLE_TOTALS_KEPT = 10

PRIOR_JOBS = 1.0  # that moved nothing
KEPT_SHARE = 0.95  # of the evidence, whenever more comes in


@dataclass(frozen=True, slots=True, kw_only=True)
class Cost:
    """What one worker cost, in dollars, and finished since it was last accrued."""

    label: str
    at: datetime
    working: float = 0.0  # negative when the time of a job that has failed moves to `failed`
    booting: float = 0.0  # negative when today's boot of a worker that never worked moves to `failed`
    idle: float = 0.0
    failed: float = 0.0
    disk: float = 0.0
    traffic: float = 0.0
    jobs: int = 0
    failed_jobs: int = 0

    @property
    def usd(self) -> float:
        return self.working + self.booting + self.idle + self.failed + self.disk + self.traffic


@dataclass(frozen=True, slots=True, kw_only=True)
class PeriodSpend:
    """What was spent in the period of one cap on a total. It is stored as JSON."""

    key: str
    starts_at: datetime
    ends_at: datetime
    usd: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Spend:
    """It is stored as JSON, so every field has a default."""

    slots: tuple[float, ...] = ()  # dollars in each quarter of an hour, oldest first
    last_slot: int = 0  # the newest one's number, counted from the epoch
    months: tuple[tuple[str, float], ...] = ()  # the latest three, in case the clock is put back
    charged_until: datetime | None = None  # vast.ai's charges already cover the time before this
    totals: tuple[PeriodSpend, ...] = ()


def spent_today(spend: Spend, now: datetime) -> float:
    """Over the last 24 hours."""
    return sum(slots_of_day(spend, now))


def spent_this_month(spend: Spend, now: datetime) -> float:
    """Over the calendar month, in UTC."""
    return dict(spend.months).get(_month(now), 0.0)


def spent_under(spend: Spend, cap: RuleTerms, now: datetime) -> float:
    """In the period of a cap on a total. Until that is being counted, the last day's slots have to tell."""
    for total in spend.totals:
        if total.key == _key(cap):
            return total.usd
    usd = 0.0
    if now <= cap.starts_at:
        return usd
    for number, in_slot in enumerate(slots_of_day(spend, now), _slot(now) - SLOTS + 1):
        start = datetime.fromtimestamp(number * SLOT_SECONDS, UTC)
        usd += in_slot * _share(start, min(start + timedelta(seconds=SLOT_SECONDS), now), cap.starts_at, now)
    return usd


def counting(spend: Spend, rules: Iterable[RuleTerms], now: datetime) -> Spend:
    """Keeps a count for each cap on a total."""
    totals = {
        _key(cap): PeriodSpend(
            key=_key(cap), starts_at=cap.starts_at, ends_at=cap.ends_at, usd=spent_under(spend, cap, now)
        )
        for cap in rules
        if cap.usd_total is not None and cap.ends_at
    }
    if not totals:
        return spend
    idle = [total for total in spend.totals if total.key not in totals][-IDLE_TOTALS_KEPT:]
    return replace(spend, totals=(*idle, *totals.values()))


def _key(cap: RuleTerms) -> str:
    """A rule that is only being tried has no id."""
    return str(cap.id or (cap.starts_at, cap.ends_at))


def month_start(now: datetime) -> datetime:
    return now.replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def month_end(now: datetime) -> datetime:
    return month_start(month_start(now) + timedelta(days=32))


@lru_cache(maxsize=1)  # a plan asks once for each offer
def expiries(spend: Spend, now: datetime) -> tuple[tuple[float, float], ...]:
    """For each slot of the rolling day that holds any: the hours until it leaves that day, and its dollars."""
    first = 1 - now.timestamp() % SLOT_SECONDS / SLOT_SECONDS
    return tuple(
        ((first + index) * SLOT_SECONDS / 3600, usd) for index, usd in enumerate(slots_of_day(spend, now)) if usd
    )


def with_spent(spend: Spend, usd: float, since: datetime, now: datetime, *, until: datetime | None = None) -> Spend:
    """Adds dollars that were spent evenly from `since` until now, or until an earlier time."""
    until = min(until or now, now)
    if spend.charged_until and since < spend.charged_until <= now:
        usd *= _share(since, until, spend.charged_until, now)
        since = spend.charged_until
    slots = slots_of_day(spend, now)
    _spread(slots, usd, since, until, now)
    month = spent_this_month(spend, now) + usd * _share(since, until, month_start(now), now)
    totals = _with_usd(spend.totals, until, lambda total: usd * _share(since, until, total.starts_at, total.ends_at))
    return replace(_stored(spend, slots, month, now), totals=totals)


def with_charges(spend: Spend, day_charges: Iterable[Charge], month_charges: Iterable[Charge], now: datetime) -> Spend:
    """Raises the totals to what vast.ai has billed, as after a restore. It never lowers them."""
    billed = [0.0] * SLOTS
    for charge in day_charges:
        end = min(charge.end, now)
        _spread(billed, charge.usd, min(charge.start, end), end, now)
    slots = slots_of_day(spend, now)
    shortfall = sum(billed) - sum(slots)
    if shortfall > 0:
        gaps = [max(theirs - ours, 0.0) for theirs, ours in zip(billed, slots, strict=True)]
        scale = shortfall / sum(gaps)
        slots = [ours + gap * scale for ours, gap in zip(slots, gaps, strict=True)]
    month = max(spent_this_month(spend, now), sum(charge.usd for charge in month_charges))
    # Nothing tells when the missed dollars were spent, so each total that has begun counts all of them.
    missed = max(shortfall, month - spent_this_month(spend, now))
    totals = _with_usd(spend.totals, now, lambda total: missed)
    return replace(_stored(spend, slots, month, now), charged_until=now, totals=totals)


def _with_usd(
    totals: tuple[PeriodSpend, ...], begun_by: datetime, usd: Callable[[PeriodSpend], float]
) -> tuple[PeriodSpend, ...]:
    raised = []
    for total in totals:
        if total.starts_at <= begun_by:
            total = replace(total, usd=total.usd + usd(total))
        raised.append(total)
    return tuple(raised)


def summed(spends: Iterable[Spend], now: datetime) -> Spend:
    """The totals of several pools as one."""
    slots = [0.0] * SLOTS
    months: dict[str, float] = {}
    totals: dict[str, PeriodSpend] = {}
    for spend in spends:
        slots = [total + usd for total, usd in zip(slots, slots_of_day(spend, now), strict=True)]
        for month, usd in spend.months:
            months[month] = months.get(month, 0.0) + usd
        for period in spend.totals:
            if period.key in totals:
                period = replace(period, usd=period.usd + totals[period.key].usd)
            totals[period.key] = period
    return Spend(
        slots=tuple(slots), last_slot=_slot(now), months=tuple(sorted(months.items())), totals=tuple(totals.values())
    )


def moved(spend: Spend, at: datetime, by: timedelta) -> Spend:
    """The totals that stood at `at`, for a clock that has jumped from there."""
    return _stored(spend, slots_of_day(spend, at), spent_this_month(spend, at), at + by)


def _stored(spend: Spend, slots: list[float], month_usd: float, now: datetime) -> Spend:
    month = _month(now)
    others = [entry for entry in spend.months if entry[0] != month][-2:]
    return Spend(
        slots=tuple(slots),
        last_slot=_slot(now),
        months=(*others, (month, month_usd)),
        charged_until=spend.charged_until,
        totals=spend.totals,
    )


def slots_of_day(spend: Spend, now: datetime) -> list[float]:
    """The slots of the day that ends now. When the clock is put back, the whole day moves with it."""
    passed = min(max(_slot(now) - spend.last_slot, 0), SLOTS)
    kept = spend.slots[passed:]
    return [*kept, *[0.0] * (SLOTS - len(kept))]


def _spread(slots: list[float], usd: float, start: datetime, end: datetime, now: datetime) -> None:
    oldest = _slot(now) - SLOTS + 1
    begins = start.timestamp()
    ends = end.timestamp()
    for slot in range(max(_slot(min(start, end)), oldest), _slot(end) + 1):
        overlap = min(ends, (slot + 1) * SLOT_SECONDS) - max(begins, slot * SLOT_SECONDS)
        slots[slot - oldest] += usd * overlap / (ends - begins) if ends > begins else usd


def _share(start: datetime, end: datetime, period_start: datetime, period_end: datetime) -> float:
    if end <= start:
        return 1.0
    return max((min(end, period_end) - max(start, period_start)) / (end - start), 0.0)


def _slot(at: datetime) -> int:
    return int(at.timestamp() // SLOT_SECONDS)


def _month(at: datetime) -> str:
    return f"{at.year}-{at.month:02}"


@dataclass(frozen=True, slots=True, kw_only=True)
class Billed:
    """A worker's charges at the last comparison. It is stored as JSON."""

    at: datetime
    download_usd: float = 0.0
    upload_usd: float = 0.0
    jobs: int = 0  # that it had finished by then
    excess_usd: float = 0.0  # beyond our count and not for traffic, which the limits have been told of
    earlier_usd: float = 0.0  # from before it was adopted, like the next
    earlier_traffic_usd: float = 0.0


@dataclass(frozen=True, slots=True, kw_only=True)
class Flow:
    """Traffic in one direction, and the jobs that caused it."""

    gb: float = 0.0
    jobs: float = 0.0

    @property
    def gb_per_job(self) -> float:
        return self.gb / (self.jobs + PRIOR_JOBS)

    def after(self, news: "Flow") -> "Flow":
        if not news.jobs and not news.gb:
            return self
        return Flow(gb=self.gb * KEPT_SHARE + news.gb, jobs=self.jobs * KEPT_SHARE + news.jobs)


@dataclass(frozen=True, slots=True, kw_only=True)
class JobTraffic:
    """It is stored as JSON, so every field has a default."""

    version: str = ""  # of the worker that it was measured on
    down: Flow = Flow()
    up: Flow = Flow()

    def usd_per_job(self, price: Price) -> float:
        return self.down.gb_per_job * price.download_per_gb + self.up.gb_per_job * price.upload_per_gb
