"""Running estimates of demand: how fast jobs arrive, how long the pending ones have waited, what others complete."""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core import curio, estimates
from fleet.core.forecast import backlog, periods, recurring, speeds
from fleet.core.rules import bounds
from fleet.core.values.average import PRIOR_HOURS, SPEED_MEMORY_HOURS, Average, growth, next_peak, shows_speed
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot, own_workers
from fleet.core.values.trend import HISTORY_SLOTS, SLOTS_PER_HOUR, Cohorts, Oddity, Totals, Trend, Unlisted
from fleet.core.values.tuning import Tuning
from fleet.core.values.words import plural
from fleet.core.values.worker import Phase

LONGEST_GAP_HOURS = 1.0  # two readings further apart than this say nothing about rates
CLOCK_SKEW_HOURS = 0.1  # a step back of less than this is two servers' clocks, and no jump
MISCOUNT_JOBS = 20  # a queue's figures aren't read at one instant, and failed jobs leave it uncounted
FASTEST_LEAP = 4.0  # a worker's counter is believed up to this many times its usual pace
DAY_SLOTS = 24 * SLOTS_PER_HOUR


def updated(snapshot: Snapshot, demand: Demand, now: datetime) -> Trend:
    """Take in a reading. `snapshot` still holds the one before."""
    trend = snapshot.trend
    last = trend.last
    if last is None:
        return _restarted(snapshot, demand, now)
    hours = (now - last.at).total_seconds() / 3600
    if -CLOCK_SKEW_HOURS < hours <= 0:
        # The next reading will count what changed. Only the backlog can't wait for it.
        return replace(trend, cohorts=backlog.next_cohorts(trend.cohorts, 0, demand, now, now))
    if not 0 < hours <= LONGEST_GAP_HOURS:
        return _restarted(snapshot, demand, now)
    return _continued(snapshot, demand, last, hours, now)


def _continued(snapshot: Snapshot, demand: Demand, last: Totals, hours: float, now: datetime) -> Trend:
    """Learn from what has changed in the `hours` since the last reading."""
    trend = snapshot.trend
    tuning = snapshot.tuning
    scale = estimates.time_scale(snapshot)
    counted = _counted_completions(snapshot, demand, last, hours)
    busy = last.pending > 0 and demand.pending > 0
    done: float
    miscount: float = MISCOUNT_JOBS
    if counted is None:
        done = _guessed_completions(snapshot, demand, hours, busy)
        miscount += FASTEST_LEAP * done  # a guess that is well short would look like jobs that were dropped
    else:
        done = counted
    change = done + demand.pending - last.pending + _change(last.running, demand.running)
    arrived = max(change, 0)
    if -change > miscount:
        trend = _without_dropped_jobs(snapshot, -change, _growth(last.failed, demand.failed) or 0, now)
    arrivals = trend.arrivals.including(arrived, hours, tuning.arrival_memory_hours * scale)
    new = [(worker, estimates.worker_rate(snapshot, worker)) for worker in speeds.newly_ready(snapshot, last.at)]
    rents = (worker.price.per_hour / rate for worker, rate in new)
    starts = (estimates.start_usd(snapshot, worker.host, worker.price) / rate for worker, rate in new)
    own_speed = trend.own_speed
    unlisted = trend.unlisted
    if not trend.outcomes.mostly_failing:  # or the failures would teach that the workers are slow
        own_speed = _own_speed(snapshot, demand, hours, busy)
        unlisted = _unlisted(snapshot, demand, counted, hours, busy)
    helped_at = trend.helped_at
    if demand.pending < last.pending and not any(worker.ready_at for worker in snapshot.workers):
        helped_at = now
    slack_since = None
    if demand.pending <= tuning.slack_hours * scale * done / hours:
        slack_since = trend.slack_since or now
    rate = arrivals.amount / max(arrivals.weight, 0.25 * scale)  # one minute's arrivals are not yet a rate
    return replace(
        trend,
        done_per_hour=done / max(hours, 1 / 60),
        last=_totals(demand, last, now),
        arrivals_per_hour=rate,
        arrivals=arrivals,
        history=_history(trend.history, arrived, last.at, now),
        cohorts=_cohorts(snapshot, demand, arrived, last.at, now),
        own_speed=own_speed,
        unlisted=unlisted,
        late=_late_share(snapshot, done, last.at, hours),
        total_finished=trend.total_finished + done,
        helped_at=helped_at,
        slack_since=slack_since,
        most_work=_most_work(snapshot, trend.history, demand, rate, now),
        boot_ratio=speeds.boot_ratio(snapshot, last.at),
        launch_usd_per_job=_running_mean(trend.launch_usd_per_job, rents, tuning),
        start_usd_per_rate=_running_mean(trend.start_usd_per_rate, starts, tuning),
        failure_share=estimates.failure_share(snapshot),
        best_gpu_rate=estimates.best_gpu_rate(snapshot),
        one_gpu_version=speeds.one_gpu_version(snapshot),
        slow_gpu_rate=speeds.slow_gpu_rate(snapshot),
        gpu_rates=estimates.gpu_rates(snapshot),
        snark_market=curio.next_market_record(snapshot, demand, done, hours, now),
        promise=backlog.next_promise(trend.promise, demand, arrived, now),
        periods=periods.to_remember(snapshot, now),
    )


def _cohorts(snapshot: Snapshot, demand: Demand, arrived: float, since: datetime, now: datetime) -> Cohorts:
    trend = snapshot.trend
    if estimates.trust(demand, snapshot.tuning) < 1 and demand.oldest_pending_seconds is not None:
        return backlog.first_cohorts(demand, now)  # the queue's word is better than guessed arrivals
    seen_at = now
    if trend.doubt:  # jobs that were doubted for one reading have waited all the same
        seen_at = min(max(trend.doubt.at, since), now)
    return backlog.next_cohorts(trend.cohorts, arrived, demand, since, now, seen_at, estimates.time_scale(snapshot))


def _totals(demand: Demand, last: Totals | None, now: datetime) -> Totals:
    peak = 0
    if last:
        peak = next_peak(last.completed or 0, demand.completed or 0, last.peak)
    return Totals(
        at=now,
        pending=demand.pending,
        running=demand.running,
        completed=demand.completed,
        failed=demand.failed,
        peak=peak,
        oldest_pending_seconds=demand.oldest_pending_seconds,
        upcoming=demand.upcoming,
        workers=len(demand.workers or ()),
    )


def _without_dropped_jobs(snapshot: Snapshot, jobs: float, failed: int, now: datetime) -> Trend:
    """Jobs that left the queue unfinished never were demand. They come off the peaks since the oldest arrived."""
    trend = snapshot.trend
    since = now.timestamp()
    if trend.cohorts:
        since = trend.cohorts[0][0]
    span = max(int((now.timestamp() - since) / 3600 * SLOTS_PER_HOUR), 0) + 2
    lately = recurring.without_peaks(list(trend.history[-span:]), jobs)
    trend = replace(trend, history=(*trend.history[:-span], *lately))
    rate = 0.0
    if len(trend.history) > 1:
        rate = trend.mean_arrivals(snapshot.tuning.peak_hours)
    arrivals = replace(trend.arrivals, amount=min(trend.arrivals.amount, rate * trend.arrivals.weight))
    text = f"{plural(jobs, 'job')} left the queue unfinished, so that work no longer counts as demand."
    many = max(snapshot.policy.expected_jobs_per_hour, FASTEST_LEAP * MISCOUNT_JOBS)
    if jobs - failed > many and not trend.untaken and not trend.outcomes.failing:
        trend = replace(trend, oddity=Oddity(at=now, text=text))
    return replace(trend, arrivals=arrivals)


def _restarted(snapshot: Snapshot, demand: Demand, now: datetime) -> Trend:
    """Start from one reading: jobs that wait in order arrived over the age of the oldest."""
    age_hours = (demand.oldest_pending_seconds or 0) / 3600
    weight = min(age_hours, snapshot.tuning.arrival_memory_hours)
    arrivals = Average()
    rate = None
    if demand.pending and weight:
        arrivals = Average(amount=demand.pending / age_hours * weight, weight=weight)
        rate = arrivals.amount / max(weight, 0.25)
    return replace(
        snapshot.trend,
        last=_totals(demand, snapshot.trend.last, now),
        arrivals_per_hour=rate,
        arrivals=arrivals,
        total_finished=snapshot.trend.total_finished + _finished_unseen(snapshot, demand, now),
        history=_history_across_gap(snapshot.trend, now),
        cohorts=backlog.first_cohorts(demand, now),
        slack_since=None,
        most_work=None,
        periods=periods.to_remember(snapshot, now),
    )


def _finished_unseen(snapshot: Snapshot, demand: Demand, now: datetime) -> int:
    """In a long gap between two readings, unless the largest fleet couldn't have done so many."""
    last = snapshot.trend.last
    if last is None:
        return 0
    jobs = _growth(last.completed, demand.completed, last.peak) or 0
    workers_per_gpu = max([snapshot.policy.workers_per_gpu, *(worker.workers_per_gpu for worker in snapshot.workers)])
    slots = max(snapshot.policy.max_instances, last.workers, 1) * workers_per_gpu
    pace = max(slots * snapshot.policy.expected_jobs_per_hour, snapshot.trend.done_per_hour)
    hours = max((now - last.at) / timedelta(hours=1), LONGEST_GAP_HOURS)
    if jobs > last.pending + FASTEST_LEAP * pace * hours:
        return 0
    return jobs


def _history_across_gap(trend: Trend, now: datetime) -> tuple[float, ...]:
    """The history, with its last slot at the present time of day. Hours that nobody saw repeat the day before."""
    if trend.last is None or not trend.history:
        return ()
    start, end = (int(at.timestamp() / 3600 * SLOTS_PER_HOUR) for at in (trend.last.at, now))
    slots = list(trend.history)
    if end < start:
        return tuple(slots[: max(len(slots) - (start - end) % DAY_SLOTS, 0)])
    usual = round((trend.arrivals_per_hour or 0.0) / SLOTS_PER_HOUR, 2)
    missed = (end - start) % DAY_SLOTS
    if missed:
        cut_short = slots.pop()
        for _ in range(missed + 1):
            slots.append(slots[-DAY_SLOTS] if len(slots) >= DAY_SLOTS else usual)
        slots[-missed - 1] = max(slots[-missed - 1], cut_short)
        slots[-1] *= now.timestamp() / 3600 * SLOTS_PER_HOUR % 1
    return tuple(slots[-HISTORY_SLOTS:])


def _change(before: int | None, after: int | None) -> int:
    if before is None or after is None:
        return 0
    return after - before


def _growth(before: int | None, after: int | None, peak: int = 0) -> int | None:
    """Of a counter. One that fell has restarted, and what it counted just before is lost."""
    if before is None or after is None:
        return None
    return growth(before, after, peak)


def _counted_completions(snapshot: Snapshot, demand: Demand, last: Totals, hours: float) -> int | None:
    total = _growth(last.completed, demand.completed, last.peak)
    if total is not None:
        return total
    counts = _completions_by_worker(snapshot, demand, hours)
    if counts:
        return sum(counts.values())
    return None


def _completions_by_worker(snapshot: Snapshot, demand: Demand, hours: float) -> dict[str, int]:
    """A count well past a worker's pace is capped, and a wild one ignored, so that one bad counter rents no fleet."""
    if snapshot.demand is None:
        return {}
    before = {worker.name: worker.completed for worker in snapshot.demand.workers or ()}
    expected = snapshot.policy.expected_jobs_per_hour
    trend = snapshot.trend
    counts = {}
    pace = max(expected, trend.best_gpu_rate or 0.0, trend.own_speed.value(expected, PRIOR_HOURS))
    for worker in demand.workers or ():
        most = math.ceil(FASTEST_LEAP * pace * max(hours, 0.25) * max(worker.running or 0, 1))
        jobs = _growth(before.get(worker.name), worker.completed)
        if jobs is not None and jobs <= 10 * most:
            counts[worker.name] = min(jobs, most)
    return counts


def _guessed_completions(snapshot: Snapshot, demand: Demand, hours: float, busy: bool) -> float:
    """Without a counter, workers are taken to run at their rate for as long as they have work."""
    trend = snapshot.trend
    trust = estimates.trust(demand, snapshot.tuning)
    working = [worker for worker in snapshot.workers if worker.phase is Phase.WORKING]
    rented = sum(estimates.worker_rate(snapshot, worker) * (1 if worker.busy_hours else trust) for worker in working)
    capacity = rented + speeds.own_rate(snapshot, demand)
    if busy:
        return capacity * hours
    if demand.running is not None:
        slots = len(own_workers(snapshot, demand)) + sum(worker.slots for worker in working)
        return capacity * hours * min(demand.running / max(slots, 1), 1)
    rate = min(capacity, trend.arrivals_per_hour or 0) * snapshot.tuning.hidden_arrivals_share
    if rate > snapshot.tuning.negligible_share * capacity:
        return rate * hours
    return 0.0


def _unlisted(snapshot: Snapshot, demand: Demand, counted: int | None, hours: float, busy: bool) -> Unlisted:
    if demand.workers is not None:
        return Unlisted()
    if counted is None:
        return snapshot.trend.unlisted
    return speeds.next_unlisted(snapshot, demand, counted, hours, busy=busy)


def _own_speed(snapshot: Snapshot, demand: Demand, hours: float, busy: bool) -> Average:
    speed = snapshot.trend.own_speed
    own = curio.with_work(own_workers(snapshot, demand), demand)
    if not own:
        return speed
    counts = _completions_by_worker(snapshot, demand, hours)
    jobs = [counts[worker.name] for worker in own if worker.name in counts]
    if not jobs:
        return speed
    each = sum(jobs) / len(jobs)
    expected = speed.value(snapshot.policy.expected_jobs_per_hour, PRIOR_HOURS) * hours
    if shows_speed(expected, each, busy=busy):
        return speed.including(each, hours, SPEED_MEMORY_HOURS)
    return speed


def started_late(snapshot: Snapshot, last: Totals) -> bool:
    """The queue's own age counts too. The cohorts alone would miss jobs that were already overdue when they came."""
    age = last.oldest_pending_seconds
    overdue = bool(age) and periods.is_overdue(snapshot, last.at.timestamp() - (age or 0.0), last.at)
    return _head_is_late(snapshot, last.at) or (overdue and not snapshot.trend.untaken)


def _head_is_late(snapshot: Snapshot, at: datetime) -> bool:
    cohorts = snapshot.trend.cohorts
    return bool(cohorts) and periods.is_overdue(snapshot, cohorts[0][0], at)


def _late_share(snapshot: Snapshot, done: float, since: datetime, hours: float) -> Average:
    """The jobs done since the last reading are those that were then at the head of the queue."""
    trend = snapshot.trend
    late_jobs = done if _head_is_late(snapshot, since) else 0.0
    # Lateness fades with time too. In a quiet queue, one bad day would otherwise keep a costly reserve up for weeks.
    record = replace(trend.late, amount=trend.late.amount * math.exp(-hours / snapshot.tuning.late_memory_hours))
    return record.including(late_jobs, done, max(sum(trend.history) * snapshot.tuning.late_memory_share, 500.0))


def _most_work(snapshot: Snapshot, history: tuple[float, ...], demand: Demand, rate: float, now: datetime) -> float:
    """Floor rules count as work, or the large offers that they need would be ranked as mostly wasted."""
    day = history[-DAY_SLOTS:]
    span = snapshot.tuning.peak_hours * SLOTS_PER_HOUR
    peak = max((sum(day[start : start + span]) for start in range(len(day))), default=0.0) / snapshot.tuning.peak_hours
    for_backlog = demand.pending * 60 / snapshot.policy.max_wait_minutes
    floors = (rule.jobs_per_hour or 0.0 for rule in bounds.floors(snapshot, now, timedelta(days=1)))
    return max(max(peak, rate, for_backlog, *floors) - speeds.own_rate(snapshot, demand), 0.0)


def _history(history: tuple[float, ...], arrived: float, since: datetime, now: datetime) -> tuple[float, ...]:
    start, end = (at.timestamp() / 3600 * SLOTS_PER_HOUR for at in (since, now))
    slots = list(history or (0.0,))
    for slot in range(int(start), int(end) + 1):
        if slot > int(start):
            slots.append(0.0)
        slots[-1] = round(slots[-1] + arrived * (min(end, slot + 1) - max(start, slot)) / (end - start), 2)
    return tuple(slots[-HISTORY_SLOTS:])


def _running_mean(mean: float | None, launches: Iterable[float], tuning: Tuning) -> float | None:
    for seen in launches:
        if mean is None:
            mean = seen
        else:
            mean += (seen - mean) / tuning.launch_memory
    return mean
