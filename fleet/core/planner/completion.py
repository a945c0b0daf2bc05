"""When the backlog will be done, what it will cost, and which limits keep it from being in time.

Pages, commands, the API, the agent and the alert all go by `of`. It is arithmetic on the present fleet and on the mean
of the offers that the planner would take, so it is quick enough for every page. Jobs yet to come are left out.
"""

import math
import statistics
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from fleet.core import curio, estimates
from fleet.core.forecast import need, sizing
from fleet.core.forecast.capacity import Capacity, Source, serving
from fleet.core.guard import allowance
from fleet.core.guard.eligibility import exclusion, share_gpus
from fleet.core.money import headroom
from fleet.core.money.accrual import reserved_usd
from fleet.core.money.headroom import Headroom, Raise, rounded_up
from fleet.core.money.room import HOUR, Extra
from fleet.core.planner import ranking
from fleet.core.planner.ranking import Ranked
from fleet.core.values.demand import Demand
from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import plan_period
from fleet.core.values.trend import Period

WEEK_HOURS = 7 * 24.0
MOST_HIRES = 100_000
MOST_WAVES = 12  # launches that take more plans than this are counted in as many groups
SPARE = 1.25  # a limit that is suggested has room for this many times the workers, as some fail or prove slow
NO_OFFER = "No offer is known that may be rented."


@dataclass(frozen=True, slots=True, kw_only=True)
class Completion:
    jobs: int
    done_at: datetime | None  # None if it takes over a week, or nothing would work on it
    usd: float | None
    deadline: Period | None
    late_jobs: int  # none, while they are within the error of the estimates
    missed: Period | None = None  # by the late jobs
    late_without_limits: int = 0
    raises: tuple[Raise, ...] = ()  # that together would save the other late jobs
    obstacle: str = ""  # what keeps out every launch, if it is no limit that could be raised


@dataclass(frozen=True, slots=True, kw_only=True)
class Hire:
    """The mean of the workers that the planner would rent."""

    jobs_per_hour: float
    usd_per_hour: float
    boot_hours: float
    start_usd: float
    download_usd: float
    usd_per_job: float  # on the dearest of them


def of(snapshot: Snapshot, now: datetime) -> Completion | None:
    """As in auto mode. None if no job waits, or the queue can't be read."""
    snapshot = curio.without_market_jobs(snapshot)
    demand = snapshot.known_demand(now)
    if demand is None or not sizing.cohorts(snapshot, demand, now):
        return None
    course = _Course(snapshot, demand, now)
    found = course.completion()
    # A cap or a ban that ends in time only puts the launches off.
    for lifted_at in _ends_of_ceilings(snapshot, now):
        if found.late_jobs:
            rules = tuple(rule for rule in snapshot.rules if not (_is_ceiling(rule) and _ends_by(rule, lifted_at)))
            later = _Course(replace(snapshot, rules=rules), demand, now, (lifted_at - now) / HOUR).completion()
            if not later.late_jobs or (later.done_at and not found.done_at):
                found = replace(found, done_at=later.done_at, usd=later.usd)
                found = replace(found, late_jobs=later.late_jobs, missed=later.missed)
    if found.late_jobs and course.hire:
        return _with_remedy(found, snapshot, demand, now)
    if found.late_jobs and snapshot.policy.max_usd_per_job:
        return _with_dearer_jobs(found, snapshot, demand, now)
    return replace(found, late_without_limits=found.late_jobs)


class _Course:
    """The backlog under the present fleet and `count` more workers. A negative count takes present ones away."""

    def __init__(self, snapshot: Snapshot, demand: Demand, now: datetime, delay: float = 0.0) -> None:
        self.snapshot = snapshot
        self.now = now
        self.gap = need.gap(snapshot, now)
        # A worker whose contract ends leaves its place and its money to a successor.
        lasting = tuple(replace(source, end=math.inf) for source in self.gap.capacity.changing)
        self.have = replace(self.gap.capacity, changing=lasting)
        self.jobs = sum(jobs for _, jobs in sizing.cohorts(snapshot, demand, now))
        self.allowed = sizing.allowed(snapshot, demand, now)
        self.planned = sizing.deadlines(snapshot, demand, now, wait=sizing.planned_wait(snapshot, demand))
        self.missing = min(max(sizing.shortfall(snapshot, demand, self.gap.capacity, now)[0], 0.0), self.gap.room)
        self.hire = _hire(snapshot, replace(self.gap, for_work=self.missing), now)
        self.delay = max(delay, self._gathering_hours())
        self.fleet = serving(snapshot)
        self.fleet_usd_per_hour = sum(map(reserved_usd, self.fleet))

    def completion(self) -> Completion:
        wanted = self.wanted()
        obstacle = ""
        if self.missing:
            obstacle = allowance.for_run(self.snapshot, self.now).refusal or ("" if self.hire else NO_OFFER)
        if obstacle:
            wanted = 0
        count = self._affordable(wanted)
        hours = self.hours(count)
        done_at = usd = None
        if hours is not None:
            done_at = self.now + hours * HOUR
            usd = self._usd(count, hours)
        return Completion(
            jobs=round(self.jobs),
            done_at=done_at,
            usd=usd,
            deadline=self.gap.deadline,
            late_jobs=self.late(count),
            missed=sizing.deadline_missed(self.snapshot, self.allowed, self._capacity(count), self.now),
            obstacle=obstacle,
        )

    def wanted(self) -> int:
        """As many as start every job in time. If no number does, as many as the planner takes to catch up."""
        if self.hire is None or not self.missing:
            return 0
        tuning = self.snapshot.tuning
        least_work = tuning.shortest_work_hours * (1 - tuning.haste_cut) * estimates.time_scale(self.snapshot)
        most = min(math.ceil(min(self.jobs / least_work, self.gap.room) / self.hire.jobs_per_hour), MOST_HIRES)
        for due in (self.planned, self.allowed):
            count = bisect_left(range(most + 1), True, key=lambda n: due.first_miss(self._capacity(n)) is None)
            if count <= most:
                return count
        return min(math.ceil(self.missing / self.hire.jobs_per_hour), MOST_HIRES)

    def hours(self, count: int) -> float | None:
        started = self._capacity(count).hours_for(self.jobs)
        if started is None:
            return None
        return started + estimates.job_hours(self.snapshot)

    def late(self, count: int) -> int:
        late = round(self.allowed.missed(self._capacity(count), math.inf))
        if self.gap.deadline is None and late < self.snapshot.tuning.tolerance * self.jobs:
            return 0
        return late

    def extra(self, count: int) -> Extra:
        if count > 0 and self.hire:
            usd = count * self.hire.usd_per_hour
            return Extra(count=count, usd_per_hour=usd, download_usd=count * self.hire.download_usd)
        return Extra(count=count, usd_per_hour=self.fleet_usd_per_hour * count / max(len(self.fleet), 1))

    def _affordable(self, wanted: int) -> int:
        room = Headroom(self.snapshot, self.now)

        def is_too_many(count: int) -> bool:
            return not room.fits(self.extra(count), self.hours(count) or WEEK_HOURS)

        if not is_too_many(wanted):
            return wanted
        # One worker may always run the money down, so a limit that allows it slows the work but doesn't stop it.
        counts = range(-len(self.fleet), wanted + 1)
        return counts[max(bisect_left(counts, True, lo=1, key=is_too_many) - 1, 0)]

    def _capacity(self, count: int) -> Capacity:
        have = self.have
        if count < 0:
            kept = 1 + count / len(self.fleet)
            changing = (replace(each, rate=each.rate * kept, at_once=each.at_once * kept) for each in have.changing)
            return replace(have, steady=have.own + (have.steady - have.own) * kept, changing=tuple(changing))
        return replace(have, changing=(*have.changing, *self._waves(count)))

    def _waves(self, count: int) -> Iterator[Source]:
        if not count or self.hire is None:
            return
        policy = self.snapshot.policy
        plans = math.ceil(count / max(policy.max_launches_per_run, 1))
        waves = min(plans, MOST_WAVES)
        last = (plans - 1) * (plan_period(policy) / HOUR)
        rate = count * self.hire.jobs_per_hour / waves
        for wave in range(waves):
            start = self.delay + self.hire.boot_hours + last * wave / max(waves - 1, 1)
            yield Source(rate, start, math.inf, at_once=rate * estimates.job_hours(self.snapshot))

    def _usd(self, count: int, hours: float) -> float:
        if count > 0 and self.hire:
            worked = self._capacity(count).jobs_by(hours) - self.have.jobs_by(hours)
            rent = min(worked, self.jobs) / self.hire.jobs_per_hour * self.hire.usd_per_hour
            return self.fleet_usd_per_hour * hours + count * self.hire.start_usd + rent
        return (self.fleet_usd_per_hour + self.extra(count).usd_per_hour) * hours

    def _gathering_hours(self) -> float:
        """A few jobs wait until they are worth a start, or until only two tries are left."""
        if self.gap.for_work or not self.missing or self.hire is None or not self.planned.points:
            return 0.0
        tuning = self.snapshot.tuning
        due = self.planned.points[-1][0] - self.hire.boot_hours
        lacking = max(self.jobs - self.gap.capacity.jobs_by(due + self.hire.boot_hours), 0.0)
        work = lacking / (tuning.worth_a_start_gpus * self.snapshot.policy.expected_jobs_per_hour)
        return max(due - max(work, self.hire.boot_hours + tuning.shortest_work_hours), 0.0)


def _with_remedy(found: Completion, snapshot: Snapshot, demand: Demand, now: datetime) -> Completion:
    """Planned afresh without the limits on launches and instances, which had made it choose large offers."""
    policy = snapshot.policy
    roomy = replace(policy, max_instances=MOST_HIRES)
    course = _Course(replace(snapshot, policy=roomy), demand, now)
    quick = _Course(replace(snapshot, policy=replace(roomy, max_launches_per_run=MOST_HIRES)), demand, now)
    raises = []
    count = course.wanted()
    if quick.late(quick.wanted()) < course.late(count) or count > 2 * quick.wanted():
        course = quick
        count = quick.wanted()
        if count > policy.max_launches_per_run:
            raises.append(
                Raise(limit="max_launches_per_run", value=policy.max_launches_per_run, needed=rounded_up(count))
            )
    anyway = course.late(count)
    if anyway >= found.late_jobs:
        return replace(found, late_without_limits=found.late_jobs)
    hours = course.hours(count) or WEEK_HOURS
    present = len(course.fleet)
    spare = math.ceil((present + count) * SPARE) - present
    raises[:0] = headroom.all_raises(snapshot, course.extra(spare), hours, now)
    return replace(found, late_without_limits=anyway, raises=tuple(raises))


def _with_dearer_jobs(found: Completion, snapshot: Snapshot, demand: Demand, now: datetime) -> Completion:
    """Where max_usd_per_job may be what leaves no offer."""
    unpriced = replace(snapshot, policy=replace(snapshot.policy, max_usd_per_job=None))
    hire = _Course(unpriced, demand, now).hire
    found = _with_remedy(found, unpriced, demand, now)
    if hire is None or found.late_without_limits == found.late_jobs:
        return found
    needed = float(f"{SPARE * hire.usd_per_job:.2g}")
    dearer = Raise(limit="max_usd_per_job", value=snapshot.policy.max_usd_per_job or 0.0, needed=needed, is_money=True)
    return replace(found, raises=(dearer, *found.raises))


def _hire(snapshot: Snapshot, gap: need.Gap, now: datetime) -> Hire | None:
    if not gap.for_work and not snapshot.workers:
        return None
    offers = _offers(snapshot, gap, now)
    if not offers:
        return None
    trust = estimates.trust(snapshot.demand, snapshot.tuning)
    quotes = [offer.quote for offer in offers]
    return Hire(
        jobs_per_hour=statistics.fmean(
            offer.jobs_per_hour * min(trust, estimates.class_trust(snapshot, offer.quote.host)) for offer in offers
        ),
        usd_per_hour=statistics.fmean(
            ranking.full_price(snapshot, quote).per_hour + estimates.traffic_per_hour(snapshot, quote.host, quote.price)
            for quote in quotes
        ),
        boot_hours=statistics.fmean(offer.boot_minutes for offer in offers) / 60,
        start_usd=statistics.fmean(estimates.start_usd(snapshot, quote.host, quote.price) for quote in quotes),
        download_usd=snapshot.policy.download_gb * statistics.fmean(quote.price.download_per_gb for quote in quotes),
        usd_per_job=max(offer.usd_per_job for offer in offers),
    )


def _offers(snapshot: Snapshot, gap: need.Gap, now: datetime) -> list[Ranked]:
    """The best that fill the gap. A full fleet doesn't search, so without offers its own workers stand for them."""
    if not snapshot.quotes:
        return ranking.appraised(snapshot, [worker.quote for worker in serving(snapshot)], gap)
    most = snapshot.policy.max_usd_per_job or math.inf
    chosen: list[Ranked] = []
    missing = gap.for_work
    for offer in ranking.appraised(snapshot, snapshot.quotes, gap):
        is_taken = any(share_gpus(offer.quote.host, other.quote.host) for other in chosen)
        if not is_taken and offer.usd_per_job <= most and not exclusion(snapshot, offer.quote, now):
            chosen.append(offer)
            missing -= offer.jobs_per_hour
            if missing <= 0 or len(chosen) >= snapshot.policy.max_instances:
                break
    return chosen


def _ends_of_ceilings(snapshot: Snapshot, now: datetime) -> list[datetime]:
    ends = {rule.ends_at for rule in snapshot.rules if _is_ceiling(rule) and rule.ends_at and rule.binds(now)}
    return sorted(ends)[:3]


def _is_ceiling(rule: RuleTerms) -> bool:
    return rule.kind in (RuleKind.CAP, RuleKind.NO_LAUNCHES)


def _ends_by(rule: RuleTerms, at: datetime) -> bool:
    return rule.ends_at is not None and rule.ends_at <= at
