"""Whether a fleet can be paid for over the coming hours."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta

from fleet.core.money.accrual import reserved_usd, unbooked_usd
from fleet.core.rules import hourly_ceiling
from fleet.core.rules.bounds import daily_caps, daily_ceiling
from fleet.core.values.policy import PolicyValues, RuleTerms
from fleet.core.values.records import Cutback, Limit
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import expiries, month_end, spent_this_month, spent_today
from fleet.core.values.timeouts import deadline
from fleet.core.values.worker import Phase, Worker

# Launches stop short of where shedding starts, and shedding short of the limit, which leaves room for what
# can't be foreseen: new traffic, a price rise, an instance that turns up late.
LAUNCH_SHARE = 0.95
SHED_SHARE = 0.98
# With cron, a drain is begun up to one run late and ended up to one run late.
SLACK = timedelta(minutes=10)
DAY = timedelta(days=1)
# The default of max_unattended_hours. Money kept back for a longer time would leave little for the work.
LONGEST_RESERVE = timedelta(hours=3)


@dataclass(frozen=True, slots=True, kw_only=True)
class Burn:
    """Spend to come."""

    per_hour: float
    draining_per_hour: float
    drain_hours: float
    lump: float  # downloads, and time not yet accrued

    def usd(self, hours: float) -> float:
        return self.lump + self.per_hour * hours + self.draining_per_hour * min(hours, self.drain_hours)


@dataclass(frozen=True, slots=True, kw_only=True)
class Period:
    """A limit on a sum, and how far ahead decisions look."""

    limit: Limit
    setting: str
    launch_hours: float  # a launch must be affordable for this long
    shed_hours: float  # the fleet is cut once it can't be paid for this long

    def usd(self, policy: PolicyValues) -> float | None:
        if self.limit is Limit.DAY:
            return policy.max_usd_per_day
        return policy.max_usd_per_month

    def ceiling(self, snapshot: Snapshot, now: datetime) -> tuple[float | None, str]:
        """The limit that today's spend counts against, and what sets it. That may be a cap that starts later."""
        if self.limit is Limit.DAY:
            return daily_ceiling(snapshot, now, max(DAY, drain_time(snapshot.policy)))
        return self.usd(snapshot.policy), self.setting

    def spent(self, snapshot: Snapshot, now: datetime) -> float:
        if self.limit is Limit.DAY:
            return spent_today(snapshot.spend, now)
        return spent_this_month(snapshot.spend, now)

    def lasting_hours(self, now: datetime) -> float:
        """A fleet that can be paid for this long can be kept."""
        if self.limit is Limit.DAY:
            return 24.25
        return max(_hours(month_end(now) - now), self.launch_hours)

    def fits(
        self, snapshot: Snapshot, burn: Burn, hours: float, share: float, now: datetime, *, foresees: bool = True
    ) -> bool:
        """What is spent now still counts when a daily cap starts, hours later. Only `foresees` looks past `hours`."""
        if self.limit is Limit.MONTH:
            usd = self.usd(snapshot.policy)
            return usd is None or self._fits_under(usd, snapshot, burn, hours, share, now)
        drain = drain_time(snapshot.policy)
        if not self._fits_under(daily_ceiling(snapshot, now, drain)[0], snapshot, burn, hours, share, now):
            return False
        caps = daily_caps(snapshot, now, DAY if foresees else timedelta(hours=hours))
        return all(_fits_later(cap, snapshot, burn, hours, share, now) for cap in caps if cap.starts_at > now + drain)

    def _fits_under(
        self, usd: float, snapshot: Snapshot, burn: Burn, hours: float, share: float, now: datetime
    ) -> bool:
        room = usd * share - self.spent(snapshot, now)
        if burn.usd(hours) <= room:
            return True
        if self.limit is Limit.MONTH:
            before = burn.usd(min(hours, _hours(month_end(now) - now)))
            return before <= room and burn.usd(hours) - before <= usd * share
        # The rolling day is at its fullest at the end, or just before a slot leaves it.
        leaving = [entry for entry in expiries(snapshot.spend, now) if entry[0] < hours]
        if burn.usd(hours) > room + sum(expiring for _, expiring in leaving):
            return False
        for leaves_in, expiring in leaving:
            if burn.usd(leaves_in) > room:
                return False
            room += expiring
        return True


PERIODS = (
    Period(limit=Limit.DAY, setting="max_usd_per_day", launch_hours=8, shed_hours=4),
    Period(limit=Limit.MONTH, setting="max_usd_per_month", launch_hours=24, shed_hours=12),
)


def _fits_later(cap: RuleTerms, snapshot: Snapshot, burn: Burn, hours: float, share: float, now: datetime) -> bool:
    """Whether the rolling day stays under the cap for as long as that binds, if the burn lasts for `hours`."""
    starts_in = _hours(cap.starts_at - now)
    until = max(hours, starts_in)
    if cap.ends_at:
        until = min(until, _hours(cap.ends_at - now))
    room = (cap.usd_per_day or 0.0) * share - spent_today(snapshot.spend, now)
    for leaves_in, expiring in expiries(snapshot.spend, now):
        if leaves_in >= until:
            break
        if leaves_in >= starts_in and burn.usd(min(leaves_in, hours)) > room:
            return False
        room += expiring
    return burn.usd(min(until, hours)) <= room


def drain_time(policy: PolicyValues) -> timedelta:
    return timedelta(minutes=policy.max_drain_minutes) + SLACK


def unattended_reserve(policy: PolicyValues) -> timedelta:
    """If the server dies, the fleet bills until its timers fire. The limits keep back the money for this long."""
    return min(timedelta(hours=policy.max_unattended_hours or 0), LONGEST_RESERVE)


def burn_of(workers: Iterable[Worker], policy: PolicyValues, now: datetime) -> Burn:
    per_hour = draining_per_hour = drain_hours = lump = 0.0
    for worker in workers:
        lump += unbooked_usd(worker, policy.download_gb, now)
        if worker.phase is Phase.DRAINING:
            draining_per_hour += worker.price.per_hour + worker.tally.traffic_per_hour
            drain_hours = max(drain_hours, _hours(max(deadline(worker, policy) or now, now) - now + SLACK / 2))
        else:
            per_hour += reserved_usd(worker)
    return Burn(per_hour=per_hour, draining_per_hour=draining_per_hour, drain_hours=drain_hours, lump=lump)


def standing_cutback(snapshot: Snapshot, limit: Limit, now: datetime) -> Cutback | None:
    """The cutback on this limit, unless it has lapsed or the limit has been raised since."""
    for cutback in snapshot.notes.cutbacks:
        if cutback.limit is limit and now < cutback.until:
            usd = limit_usd(snapshot, limit, now)
            if usd is not None and usd <= cutback.usd:
                return cutback
            return None
    return None


def hours_to_afford(snapshot: Snapshot, period: Period, now: datetime) -> float:
    """For how long the fleet must be affordable with one more worker. After a cutback, that is for good."""
    if standing_cutback(snapshot, period.limit, now):
        return period.lasting_hours(now)
    return period.launch_hours


def limit_usd(snapshot: Snapshot, limit: Limit, now: datetime) -> float | None:
    if limit is Limit.HOUR:
        return hourly_ceiling(snapshot, now, drain_time(snapshot.policy))[0]
    return next(period for period in PERIODS if period.limit is limit).ceiling(snapshot, now)[0]


def _hours(span: timedelta) -> float:
    return span.total_seconds() / 3600
