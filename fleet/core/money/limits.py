"""Whether the limits leave room for one more worker. Each refusal names the limit and the room left."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from itertools import dropwhile

from fleet.core.estimates import host_rate, start_usd, traffic_per_hour
from fleet.core.money import admission, budget, totals
from fleet.core.money.accrual import hourly_usd, reserved_usd
from fleet.core.money.room import Extra
from fleet.core.pools import whole
from fleet.core.rules import hourly_ceiling, instance_ceiling
from fleet.core.rules.offer_columns import HOURS_TO_REPAY_START
from fleet.core.values.market import Host, Price, Quote
from fleet.core.values.records import Limit
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import month_end, slots_of_day, spent_this_month, spent_today
from fleet.core.values.steps import Refusal
from fleet.core.values.timeouts import expected_warmup_minutes
from fleet.core.values.words import dollars, places_to_tell_apart, plural
from fleet.core.values.worker import ACTIVE, HALTED, Worker

ROUNDING = 1e-9
CENT = 0.01
DAY_HOURS = 24


@dataclass(frozen=True, slots=True, kw_only=True)
class _Addition:
    snapshot: Snapshot
    others: tuple[Worker, ...]
    host: Host
    price: Price
    download_usd: float
    boots: bool = True
    workers_per_gpu: int | None = None  # None for as many as a launch would get
    stay: timedelta  # its warm-up, an hour's work and its drain
    now: datetime

    @property
    def per_hour(self) -> float:
        """With the traffic of its jobs."""
        return self.price.per_hour + traffic_per_hour(self.snapshot, self.host, self.price, self.workers_per_gpu)


def usd_per_hour(snapshot: Snapshot) -> float:
    """Booting, draining and perhaps-rented instances count in full, and stopped or outbid ones with their disk."""
    return sum(map(hourly_usd, snapshot.workers))


def usual_usd_per_hour(snapshot: Snapshot, now: datetime) -> float:
    """The mean of the last 24 hours. If those hold only the start of the present work, the present fleet counts too."""
    last_day = spent_today(snapshot.spend, now)
    spent_before = sum(usd for _, usd in snapshot.spend.months) > last_day + CENT
    newest_first = reversed(slots_of_day(snapshot.spend, now)[:-1])  # the newest may have just begun
    before_this_work = list(dropwhile(bool, newest_first))
    if spent_before and (any(before_this_work) or not before_this_work):
        return last_day / DAY_HOURS
    return max(last_day / DAY_HOURS, min(usd_per_hour(snapshot), snapshot.policy.max_usd_per_day / DAY_HOURS))


def runway_hours(snapshot: Snapshot, now: datetime | None = None) -> float | None:
    """None when the credit is unknown or nothing is being spent.

    The whole account spends at its usual pace, after a day at the present one if that is higher.
    """
    now = now or snapshot.notes.watched_at
    if now:
        snapshot = whole(snapshot, now)
    present = usd_per_hour(snapshot) + snapshot.others_usd_per_hour
    if now:
        usual = usual_usd_per_hour(snapshot, now) + snapshot.others_usd_per_hour
    else:
        usual = present
    first_day = max(present, usual)
    if snapshot.credit is None or first_day <= 0:
        return None
    credit = max(snapshot.credit, 0.0)
    if credit <= first_day * DAY_HOURS or usual <= 0:
        return credit / first_day
    return DAY_HOURS + (credit - first_day * DAY_HOURS) / usual


def month_forecast(snapshot: Snapshot, now: datetime) -> float:
    """The month's spend if the usual pace holds until its end."""
    hours = (month_end(now) - now).total_seconds() / 3600
    return spent_this_month(snapshot.spend, now) + usual_usd_per_hour(snapshot, now) * hours


def shortest_stay(snapshot: Snapshot, host: Host) -> timedelta:
    """Warm-up, an hour's work and the drain."""
    policy = snapshot.policy
    return timedelta(minutes=expected_warmup_minutes(host, policy) + 60) + budget.drain_time(policy)


def launch_refusal(snapshot: Snapshot, quote: Quote, now: datetime) -> Refusal | None:
    return _refusal(
        _Addition(
            snapshot=snapshot,
            others=snapshot.workers,
            host=quote.host,
            price=quote.price,
            download_usd=snapshot.policy.download_gb * quote.price.download_per_gb,
            stay=shortest_stay(snapshot, quote.host),
            now=now,
        )
    )


def return_refusal(snapshot: Snapshot, worker: Worker, now: datetime) -> Refusal | None:
    """For resuming a draining worker or starting a stopped one, which the limits treat like a launch."""
    download_usd = 0.0
    if worker.tally.download_due:
        download_usd = snapshot.policy.download_gb * worker.price.download_per_gb
    return _refusal(
        _Addition(
            snapshot=snapshot,
            others=tuple(other for other in snapshot.workers if other.label != worker.label),
            host=worker.host,
            price=worker.price,
            download_usd=download_usd,
            boots=False,
            workers_per_gpu=worker.workers_per_gpu,
            stay=shortest_stay(snapshot, worker.host),
            now=now,
        )
    )


def _refusal(addition: _Addition) -> Refusal | None:
    return next(filter(None, (check(addition) for check in CHECKS)), None)


def _credit(new: _Addition) -> Refusal | None:
    credit = new.snapshot.credit
    if credit is not None and credit <= 0:
        return Refusal(f"The vast.ai account has no credit ({dollars(credit)}).")
    return None


def _instances(new: _Addition) -> Refusal | None:
    most, source = instance_ceiling(new.snapshot, new.now, new.stay)
    if len(new.others) < most:
        return None
    rented = plural(len(new.others), "is rented", "are rented")
    return Refusal(f"The limit is {plural(most, 'instance')} ({source}), and {rented}: no room is left.", source)


def _offer_price(new: _Addition) -> Refusal | None:
    most = new.snapshot.policy.max_offer_usd_per_hour
    if new.price.per_hour <= most + ROUNDING:
        return None
    why = f"The price of {dollars(new.price.per_hour)}/h is over the limit of {dollars(most)}/h"
    return Refusal(f"{why} (max_offer_usd_per_hour).", "max_offer_usd_per_hour")


def _job_price(new: _Addition) -> Refusal | None:
    most = new.snapshot.policy.max_usd_per_job
    if most is None:
        return None
    rate = host_rate(new.snapshot, new.host, new.workers_per_gpu)
    if new.boots:
        start = start_usd(new.snapshot, new.host, new.price)
    else:
        start = 0.0
    if new.per_hour + start / HOURS_TO_REPAY_START <= most * rate + ROUNDING:
        return None
    if start:
        boot = f", with {dollars(start)} for its boot and download,"
    else:
        boot = ""
    why = f"At {_spoken_price(new)} for {rate:.0f} jobs/h{boot} a job would cost over {dollars(most, 4)}"
    return Refusal(f"{why} (max_usd_per_job).", "max_usd_per_job")


def _hourly(new: _Addition) -> Refusal | None:
    most, source = hourly_ceiling(new.snapshot, new.now, new.stay)
    room = most - sum(map(reserved_usd, new.others))
    if new.per_hour <= room + ROUNDING:
        return None
    places = places_to_tell_apart(new.per_hour, room)
    left = f"{dollars(max(room, 0), places)}/h is left of {dollars(most)}/h ({source})"
    if any(worker.phase in HALTED and worker.price.is_bid for worker in new.others):
        left += ". Bids that aren't running count in full, because they may start again by themselves"
    return Refusal(f"The instance would cost {_spoken_price(new, places)}, and only {left}.", source)


def _spoken_price(new: _Addition, places: int = 2) -> str:
    traffic = new.per_hour - new.price.per_hour
    if traffic >= CENT:
        return f"{dollars(new.per_hour, places)}/h ({dollars(traffic, places)} of it for traffic)"
    return f"{dollars(new.per_hour, places)}/h"


def _after_cutback(new: _Addition) -> Refusal | None:
    """Filling the gap that shedding left with a cheaper worker would pay for a second warm-up."""
    cutback = budget.standing_cutback(new.snapshot, Limit.HOUR, new.now)
    if cutback is None or sum(worker.phase in ACTIVE for worker in new.others) < max(cutback.size, 1):
        return None
    return Refusal(
        f"The fleet was cut to {cutback.size} to fit {dollars(cutback.usd)}/h. It stays at that size until "
        f"{cutback.until:%d %b %H:%M} UTC, unless the hourly limit is raised.",
        hourly_ceiling(new.snapshot, new.now, new.stay)[1],
    )


def _burn_with(new: _Addition) -> budget.Burn:
    burn = budget.burn_of(new.others, new.snapshot.policy, new.now)
    reserve = budget.unattended_reserve(new.snapshot.policy)
    return replace(
        burn,
        per_hour=burn.per_hour + new.per_hour,
        lump=burn.lump + new.download_usd,
        drain_hours=burn.drain_hours + reserve.total_seconds() / 3600,  # it bills on if this server dies
    )


def _day_and_month(new: _Addition) -> Refusal | None:
    snapshot = new.snapshot
    now = new.now
    burn = _burn_with(new)
    reserve = budget.unattended_reserve(snapshot.policy)
    for period in budget.PERIODS:
        hours = max((new.stay + reserve).total_seconds() / 3600, _hours_to_afford(new, period))
        if not period.fits(snapshot, burn, hours, budget.LAUNCH_SHARE, now, foresees=not _is_alone(new)):
            limit, source = period.ceiling(snapshot, now)
            most = limit or 0.0
            return Refusal(
                f"With this instance, the fleet would cost {dollars(burn.usd(hours))} over the next {hours:.1f} hours. "
                f"Only {dollars(max(most - period.spent(snapshot, now), 0))} is left of {dollars(most)} ({source}), "
                f"and {1 - budget.LAUNCH_SHARE:.0%} of the limit is kept in reserve.",
                source,
            )
    return None


def _totals(new: _Addition) -> Refusal | None:
    hours = (new.stay + budget.unattended_reserve(new.snapshot.policy)) / totals.HOUR
    for total in totals.caps(new.snapshot, new.now):
        burn = _burn_with(new)
        if not total.fits(burn, hours, budget.LAUNCH_SHARE):
            cost = f"{dollars(total.cost(burn, hours))} over the next {min(hours, total.ends_in):.1f} hours"
            reserve = f"{1 - budget.LAUNCH_SHARE:.0%} of the cap is kept in reserve"
            return Refusal(
                f"With this instance, the fleet would cost {cost}. {total.standing}, and {reserve}.", total.source
            )
        if _is_alone(new) and not total.others_work:
            too_fast = total.is_ahead()
        else:
            too_fast = not total.keeps_pace(burn, max(hours, totals.LAUNCH_HOURS), budget.LAUNCH_SHARE)
        if too_fast:
            return Refusal(f"{total.must_last}. With this instance it would go too fast.", total.source)
    return None


def _is_alone(new: _Addition) -> bool:
    return not any(worker.phase in ACTIVE for worker in new.others)


def _hours_to_afford(new: _Addition, period: budget.Period) -> float:
    """A lone worker needs only its shortest stay and the reserve, so that a small budget still buys work."""
    if _is_alone(new):
        return 0.0
    return budget.hours_to_afford(new.snapshot, period, new.now)


def _with_siblings(new: _Addition) -> Refusal | None:
    """The checks before this one count only the pool's own workers."""
    if not new.snapshot.siblings:
        return None
    extra = Extra(usd_per_hour=new.per_hour, download_usd=new.download_usd)
    return admission.refusal(replace(new.snapshot, workers=new.others), extra, new.stay, new.now)


CHECKS: tuple[Callable[[_Addition], Refusal | None], ...] = (
    _credit,
    _instances,
    _offer_price,
    _job_price,
    _hourly,
    _after_cutback,
    _day_and_month,
    _totals,
    _with_siblings,
)
