"""How many jobs must have started by when, and what that asks of a launch. Times are hours, and rates jobs an hour."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime

from fleet.core import curio, estimates
from fleet.core.forecast import backlog, evictions, periods, recurring
from fleet.core.forecast.capacity import LONG_JOBS_PER_HOUR, Capacity, serving
from fleet.core.forecast.spells import spells_above
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Cohorts, Period

UPCOMING_HOURS = 1.25  # how far ahead a queue counts its upcoming jobs

FLOW_HOURS = 4  # of arrivals that count as jobs for a GPU


@dataclass(frozen=True, slots=True)
class Deadlines:
    points: tuple[tuple[float, float], ...]  # (hours, jobs due by then), in order

    def first_miss(self, capacity: Capacity) -> float | None:
        return next(self.misses(capacity), None)

    def misses(self, capacity: Capacity) -> Iterator[float]:
        return (hours for hours, due in self.points if due > capacity.jobs_by(hours) + 0.5)

    def missed(self, capacity: Capacity, until: float) -> float:
        """How many of the jobs due by `until` will start late."""
        late = before = 0.0
        for hours, due in self.points:
            if hours > until:
                break
            late += min(max(due - capacity.jobs_by(hours), 0.0), due - before)
            before = due
        return late

    def shortfall(self, capacity: Capacity, boot: float, window: float) -> float:
        """The rate to add after `boot`, given at least `window` to work in. Below zero, that much is to spare."""
        reach = boot + window
        due_in_reach = 0.0
        worst = -capacity.planned
        for hours, due in self.points:
            if hours <= reach:
                due_in_reach = due
            else:
                worst = max(worst, (due - capacity.jobs_by(hours)) / (hours - boot))
        return max(worst, (due_in_reach - capacity.jobs_by(reach)) / window)


def cohorts(snapshot: Snapshot, demand: Demand, now: datetime) -> Cohorts:
    trend = snapshot.trend
    demand = backlog.without_untaken(demand, snapshot.trend.untaken)
    if trend.doubt:
        return backlog.next_cohorts(trend.cohorts, 0, replace(demand, oldest_pending_seconds=None), now, now)
    return trend.cohorts or backlog.first_cohorts(demand, now)


def deadline_in_hand(snapshot: Snapshot, demand: Demand, now: datetime) -> Period | None:
    """The one that the pending jobs fall under."""
    ruled = periods.deadlines(snapshot, now)
    if not ruled or not demand.pending:
        return None
    covering = {periods.covering(ruled, at) for at, _ in cohorts(snapshot, demand, now)}
    return _most_pressing(filter(None, covering), now)


def deadline_of_oldest(snapshot: Snapshot, demand: Demand, now: datetime) -> Period | None:
    age = demand.oldest_pending_seconds
    if age is None:
        arrived_at = min((at for at, _ in cohorts(snapshot, demand, now)), default=now.timestamp())
    else:
        arrived_at = now.timestamp() - age
    return periods.deadline_for(snapshot, arrived_at, now)


def deadline_missed(snapshot: Snapshot, due: Deadlines, capacity: Capacity, now: datetime) -> Period | None:
    """`due` is what `allowed` gave. The late jobs may be under another deadline than the rest, or under none."""
    misses = set(due.misses(capacity))
    ruled = periods.deadlines(snapshot, now)
    return _most_pressing((each for each in ruled if periods.hours_to_start(snapshot, each, now) in misses), now)


def _most_pressing(ruled: Iterable[Period], now: datetime) -> Period | None:
    """The first that hasn't passed, if there is one."""
    return min(ruled, key=lambda each: (each.ends_at <= now, each.ends_at), default=None)


def deadlines(
    snapshot: Snapshot,
    demand: Demand,
    now: datetime,
    *,
    wait: float,
    rate: float = 0.0,
    ahead: float = 0.0,
    margin: bool = True,
) -> Deadlines:
    """For the pending jobs, the look-ahead's, and `ahead` hours of arrivals at `rate`, if each may wait `wait`.

    The jobs of a deadline rule are due by its end instead, or with `margin` somewhat sooner.
    """
    seconds = now.timestamp()
    ruled = periods.deadlines(snapshot, now)

    def due_in(arrived_at: float) -> float:
        deadline = periods.covering(ruled, arrived_at)
        if deadline is None:
            return (arrived_at - seconds) / 3600 + wait
        hours = periods.hours_to_start(snapshot, deadline, now)
        if margin:
            hours -= periods.margin_hours(snapshot, deadline, min(arrived_at, seconds))
        if arrived_at > seconds:
            return max(hours, (arrived_at - seconds) / 3600)  # it can't start before it has come
        return hours

    market_hours, market_jobs = curio.market_deadline(demand, wait)
    share = 0.0
    if demand.pending:
        share = 1 - market_jobs / demand.pending
    arrivals = [(at, jobs * share) for at, jobs in cohorts(snapshot, demand, now)]
    arrivals += [(seconds + hours * 3600, jobs) for hours, jobs in _to_come(snapshot, demand, rate, ahead)]
    dues = [(market_hours, float(market_jobs))]
    soonest = math.inf
    for at, jobs in reversed(arrivals):
        if jobs > 0:
            soonest = min(soonest, due_in(at))  # jobs start in order, so none is due later than one behind it
            dues.append((soonest, jobs))

    points = []
    total = 0.0
    for hours, jobs in sorted(dues):
        if jobs > 0:
            total += jobs
            points.append((hours, total))
    return Deadlines(tuple(points))


def allowed(snapshot: Snapshot, demand: Demand, now: datetime) -> Deadlines:
    """When the jobs that exist would really be late."""
    return deadlines(snapshot, demand, now, wait=snapshot.policy.max_wait_minutes / 60, margin=False)


def _to_come(snapshot: Snapshot, demand: Demand, rate: float, ahead: float) -> list[tuple[float, float]]:
    """The hours by which so many more jobs will have arrived. The look-ahead and the rate foretell the same jobs."""
    upcoming = backlog.expected_upcoming(snapshot, demand)
    if upcoming > rate * min(ahead, UPCOMING_HOURS):
        return [(UPCOMING_HOURS, upcoming), (ahead, rate * (ahead - UPCOMING_HOURS))]
    return [(ahead, rate * ahead)]


def planned_wait(snapshot: Snapshot, demand: Demand) -> float:
    """Hours. The rest of the allowed wait is a margin for slow boots and wrong estimates.

    It widens with the backlog's share of all recent work, which one mishap could make late.
    """
    stake = min(demand.pending / max(snapshot.trend.late.weight, 1), 1.0)
    wait = snapshot.policy.max_wait_minutes / 60 * (1 - snapshot.tuning.stake_margin * stake)
    return wait - evictions.wait_in_hand(snapshot)


def shortfall(snapshot: Snapshot, demand: Demand, have: Capacity, now: datetime) -> tuple[float, Deadlines]:
    """The jobs an hour that a launch now would have to add, and the deadlines behind that."""
    trend = snapshot.trend
    tuning = snapshot.tuning
    wait = planned_wait(snapshot, demand)
    boot = estimates.typical_boot_minutes(snapshot) / 60
    scale = estimates.time_scale(snapshot)
    if demand.pending or demand.running:
        rate = trend.arrivals_per_hour or 0.0
    else:
        rate = 0.0
    # The less of the wait a boot leaves, the less a later launch can put right, and the further this one must look.
    left = wait
    deadline = periods.deadline_for(snapshot, now.timestamp(), now)
    if deadline:
        left = periods.hours_to_start(snapshot, deadline, now)
        left -= periods.margin_hours(snapshot, deadline, now.timestamp())
    haste = min(max(1 - (left - boot) / (tuning.roomy_hours * scale), 0.0), 1.0)
    wait *= 1 - tuning.haste_margin * haste
    window = tuning.shortest_work_hours * scale * (1 - haste * tuning.haste_cut)
    ahead = _lasting_hours(snapshot, rate, have.planned) * scale + haste * boot
    lost = allowed(snapshot, demand, now).missed(have, 0.0)
    catch_up = wait
    if lost and deadline_in_hand(snapshot, demand, now):  # a long max_wait_minutes is no reason to be slow about these
        catch_up = min(wait, tuning.full_wait_minutes / 60)
    window += tuning.catch_up_share * catch_up * min(lost / max(demand.pending, 1), 1.0)
    ahead = max(ahead, boot + window - wait)
    if ahead > 0:
        rate = min(rate, recurring.flowing_rate(snapshot, now))
    if deadline:  # all that arrives before the end is due by then too
        last_arrival = (deadline.ends_at - now - 2 * periods.EDGE) / periods.HOUR
        ahead = max(min(max(left, boot + window), last_arrival), 0.0)
        rate = min(rate, recurring.steady_rate(trend, ahead))
        if demand.pending or demand.running:
            rate = max(rate, tuning.yesterday_share * recurring.usual_rate(trend, ahead))
    due = deadlines(snapshot, demand, now, wait=wait, rate=rate, ahead=ahead)
    return due.shortfall(have, boot, window), due


def room(snapshot: Snapshot, demand: Demand, have: Capacity) -> float:
    """The most that there are jobs for. A job can't be divided, so a slot is of no use without one of its own."""
    trend = snapshot.trend
    per_gpu = gpu_rate(snapshot)
    jobs = (
        backlog.without_untaken(demand, trend.untaken).pending
        + backlog.expected_upcoming(snapshot, demand)
        - have.free_slots
    )
    if per_gpu >= LONG_JOBS_PER_HOUR:  # and those to come, once the first two have shown that there is a flow
        flow = max(trend.arrivals.amount - 2, 0.0) / max(trend.arrivals.weight, 0.25)
        jobs += int(flow * FLOW_HOURS)
    return max(jobs, 0) * per_gpu


def gpu_rate(snapshot: Snapshot) -> float:
    return snapshot.trend.best_gpu_rate or snapshot.policy.expected_jobs_per_hour


def _rented_slot_rate(snapshot: Snapshot) -> float:
    """The fleet's mean. If its slots prove slow, more of them still finish a job no sooner."""
    workers = serving(snapshot)
    slots = sum(estimates.worker_slots(snapshot, worker) for worker in workers)
    if slots:
        return sum(estimates.worker_rate(snapshot, worker) for worker in workers) / slots
    return gpu_rate(snapshot)


def _lasting_hours(snapshot: Snapshot, rate: float, planned: float) -> float:
    """Renting early for a rise that will last costs no more, and keeps the wait in hand for a peak on top of it."""
    if not 0 < planned < rate:
        return 0.0
    past = spells_above(snapshot, (planned + rate) / 2).past
    return max(sum(hours for _, hours in past) / (len(past) + 1) - snapshot.tuning.lasting_hours, 0.0)


def reserve(snapshot: Snapshot, demand: Demand, boots_ahead: float, now: datetime) -> float:
    """When jobs can't wait for a boot, capacity has to be there before them.

    It is enough for a busy hour like the last few, and for the busiest that this time of day has brought in a week.
    The more jobs are late all the same, the nearer it comes to the week's busiest hour. Only work that recurs counts.
    """
    tuning = snapshot.tuning
    boot = estimates.typical_boot_minutes(snapshot) / 60
    beyond = (boot - snapshot.policy.max_wait_minutes / 60) / estimates.time_scale(snapshot)
    exposure = beyond / tuning.exposure_hours + tuning.exposure_at_boot
    if exposure <= 0 or curio.hides_its_backlog(demand) or snapshot.policy.max_idle_minutes:
        return 0.0
    if periods.deadline_for(snapshot, now.timestamp() + boot * boots_ahead * 3600, now):
        return 0.0
    trend = recurring.recurring(snapshot)
    hours = trend.hourly_arrivals()
    if not any(hours[-tuning.silent_hours :]):
        hours = []
    lately = (trend.arrivals_per_hour or 0.0) + trend.swing()
    span = math.ceil(boot * boots_ahead) + 1
    at_this_time = [jobs for start in range(len(hours) - 24, -1, -24) for jobs in hours[start : start + span]]
    any_time = max(hours, default=0.0) * min(trend.late.value(0.0, 1) / tuning.late_for_peak, 1.0)
    rate = min(exposure, 1.0) * max(lately, any_time, *at_this_time)
    rate = min(rate, _rented_slot_rate(snapshot) * max(sum(trend.history[-3:]), *hours, 0.0))  # no more slots than jobs
    if rate >= tuning.least_reserve:
        return rate
    return 0.0
