"""Running estimates of demand: how fast jobs arrive, how long the pending ones have waited, what others complete."""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime, timedelta
from itertools import accumulate

from fleet.core import curio, estimates
from fleet.core.forecast import backlog, speeds
from fleet.core.forecast.speeds import boot_ratio, newly_ready, own_rate, slow_gpu_rate
from fleet.core.rules import bounds
from fleet.core.values.average import PRIOR_HOURS, SPEED_MEMORY_HOURS, Average, growth, shows_speed
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot, own_workers
from fleet.core.values.trend import HISTORY_SLOTS, SLOTS_PER_HOUR, Oddity, Totals, Trend, Unlisted
from fleet.core.values.tuning import Tuning
from fleet.core.values.worker import Phase

LONGEST_GAP_HOURS = 1.0  # two readings further apart than this say nothing about rates
CLOCK_SKEW_HOURS = 0.1  # a step back of less than this is two servers' clocks, and no jump
MISCOUNT_JOBS = 20  # a queue's figures aren't read at one instant, and failed jobs leave it uncounted
FASTEST_LEAP = 4.0  # a worker's counter is believed up to this many times its usual pace
DAY_SLOTS = 24 * SLOTS_PER_HOUR


def updated(snapshot: Snapshot, demand: Demand, now: datetime) -> Trend:
    """Take in a reading. `snapshot` still holds the one before."""
    trend, last, tuning = snapshot.trend, snapshot.trend.last, snapshot.tuning
    hours = (now - last.at).total_seconds() / 3600 if last else math.inf
    if -CLOCK_SKEW_HOURS < hours <= 0:
        # The next reading will count what changed. Only the backlog can't wait for it.
        return replace(trend, cohorts=backlog.next_cohorts(trend.cohorts, 0, demand, now, now))
    if last is None or not 0 < hours <= LONGEST_GAP_HOURS:
        return _restarted(snapshot, demand, now)

    scale = estimates.time_scale(snapshot)
    counted = _counted_completions(snapshot, demand, last, hours)
    alone = not any(worker.ready_at for worker in snapshot.workers)
    busy = last.pending > 0 and demand.pending > 0
    done = counted if counted is not None else _guessed_completions(snapshot, demand, hours, busy)
    change = done + demand.pending - last.pending + _change(last.running, demand.running)
    arrived = max(change, 0)
    # A guess at the completions may be well short.
    if -change > MISCOUNT_JOBS + (0 if counted is not None else FASTEST_LEAP * done):
        trend = _without_dropped_jobs(snapshot, -change, _growth(last.failed, demand.failed) or 0, now)
    arrivals = trend.arrivals.including(arrived, hours, tuning.arrival_memory_hours * scale)
    seen_at = min(max(trend.doubt.at, last.at), now) if trend.doubt else now
    cohorts = backlog.next_cohorts(trend.cohorts, arrived, demand, last.at, now, seen_at, scale)
    if estimates.trust(demand, snapshot.tuning) < 1 and demand.oldest_pending_seconds is not None:
        cohorts = backlog.first_cohorts(demand, now)  # the queue's word is better than guessed arrivals
    new = [(worker, estimates.worker_rate(snapshot, worker)) for worker in newly_ready(snapshot, last.at)]
    starts = (estimates.start_usd(snapshot, worker.host, worker.price) / rate for worker, rate in new)
    shows_speeds = not trend.outcomes.mostly_failing
    rate = arrivals.amount / max(arrivals.weight, 0.25 * scale)  # one minute's arrivals are not yet a rate
    return replace(
        trend,
        done_per_hour=done / max(hours, 1 / 60),
        last=_totals(demand, last, now),
        arrivals_per_hour=rate,
        arrivals=arrivals,
        history=_history(trend.history, arrived, last.at, now),
        cohorts=cohorts,
        own_speed=_own_speed(snapshot, demand, hours, busy) if shows_speeds else trend.own_speed,
        unlisted=_unlisted(snapshot, demand, counted, hours, busy) if shows_speeds else trend.unlisted,
        late=_late_share(snapshot, done, last.at, hours),
        total_finished=trend.total_finished + done,
        helped_at=now if demand.pending < last.pending and alone else trend.helped_at,
        slack_since=(trend.slack_since or now) if demand.pending <= tuning.slack_hours * scale * done / hours else None,
        most_work=_most_work(snapshot, trend.history, demand, rate, now),
        boot_ratio=boot_ratio(snapshot, last.at),
        launch_usd_per_job=_running_mean(trend.launch_usd_per_job, (w.price.per_hour / r for w, r in new), tuning),
        start_usd_per_rate=_running_mean(trend.start_usd_per_rate, starts, tuning),
        failure_share=estimates.failure_share(snapshot),
        best_gpu_rate=estimates.best_gpu_rate(snapshot),
        one_gpu_version=speeds.one_gpu_version(snapshot),
        slow_gpu_rate=slow_gpu_rate(snapshot),
        gpu_rates=estimates.gpu_rates(snapshot),
        snark_market=curio.next_market_record(snapshot, demand, done, hours, now),
        promise=backlog.next_promise(trend.promise, demand, arrived, now),
    )


def _totals(demand: Demand, last: Totals | None, now: datetime) -> Totals:
    before, peak = (last.completed or 0, last.peak) if last else (0, 0)
    return Totals(
        at=now,
        pending=demand.pending,
        running=demand.running,
        completed=demand.completed,
        failed=demand.failed,
        peak=before if (demand.completed or 0) < before else peak,
        oldest_pending_seconds=demand.oldest_pending_seconds,
        upcoming=demand.upcoming,
        workers=len(demand.workers or ()),
    )


def _without_dropped_jobs(snapshot: Snapshot, jobs: float, failed: int, now: datetime) -> Trend:
    """Jobs that left the queue unfinished never were demand. They come off the peaks since the oldest arrived."""
    trend = snapshot.trend
    since = trend.cohorts[0][0] if trend.cohorts else now.timestamp()
    span = max(int((now.timestamp() - since) / 3600 * SLOTS_PER_HOUR), 0) + 2
    tops = accumulate(sorted(trend.history[-span:], reverse=True))
    level = max([0.0, *((total - jobs) / count for count, total in enumerate(tops, start=1))])
    trend = replace(trend, history=(*trend.history[:-span], *(min(slot, level) for slot in trend.history[-span:])))
    rate = trend.mean_arrivals(snapshot.tuning.peak_hours) if len(trend.history) > 1 else 0.0
    arrivals = replace(trend.arrivals, amount=min(trend.arrivals.amount, rate * trend.arrivals.weight))
    text = f"{jobs:,.0f} jobs left the queue unfinished, so they no longer count as demand."
    many = max(snapshot.policy.expected_jobs_per_hour, FASTEST_LEAP * MISCOUNT_JOBS)
    notable = jobs - failed > many and not trend.untaken and not trend.outcomes.failing
    return replace(trend, arrivals=arrivals, oddity=Oddity(at=now, text=text) if notable else trend.oddity)


def _restarted(snapshot: Snapshot, demand: Demand, now: datetime) -> Trend:
    """Start from one reading: jobs that wait in order arrived over the age of the oldest."""
    age_hours = (demand.oldest_pending_seconds or 0) / 3600
    weight = min(age_hours, snapshot.tuning.arrival_memory_hours) if demand.pending else 0.0
    arrivals = Average(amount=demand.pending / age_hours * weight, weight=weight) if weight else Average()
    return replace(
        snapshot.trend,
        last=_totals(demand, snapshot.trend.last, now),
        arrivals_per_hour=arrivals.amount / max(weight, 0.25) if weight else None,
        arrivals=arrivals,
        total_finished=snapshot.trend.total_finished + _finished_unseen(snapshot, demand, now),
        history=_history_across_gap(snapshot.trend, now),
        cohorts=backlog.first_cohorts(demand, now),
        slack_since=None,
        most_work=None,
    )


def _finished_unseen(snapshot: Snapshot, demand: Demand, now: datetime) -> int:
    """In a long gap between two readings, unless the largest fleet couldn't have done so many."""
    last = snapshot.trend.last
    if last is None:
        return 0
    jobs = _growth(last.completed, demand.completed, last.peak) or 0
    gpus = max(snapshot.policy.max_instances, last.workers, 1)
    pace = max(gpus * snapshot.policy.expected_jobs_per_hour, snapshot.trend.done_per_hour)
    hours = max((now - last.at) / timedelta(hours=1), LONGEST_GAP_HOURS)
    return jobs if jobs <= last.pending + FASTEST_LEAP * pace * hours else 0


def _history_across_gap(trend: Trend, now: datetime) -> tuple[float, ...]:
    """The history, with its last slot at the present time of day. Hours that nobody saw repeat the day before."""
    if trend.last is None or not trend.history:
        return ()
    start, end = (int(at.timestamp() / 3600 * SLOTS_PER_HOUR) for at in (trend.last.at, now))
    slots = list(trend.history)
    if end < start:
        return tuple(slots[: max(len(slots) - (start - end) % DAY_SLOTS, 0)])
    usual = round((trend.arrivals_per_hour or 0.0) / SLOTS_PER_HOUR, 2)
    if missed := (end - start) % DAY_SLOTS:
        cut_short = slots.pop()
        for _ in range(missed + 1):
            slots.append(slots[-DAY_SLOTS] if len(slots) >= DAY_SLOTS else usual)
        slots[-missed - 1] = max(slots[-missed - 1], cut_short)
        slots[-1] *= now.timestamp() / 3600 * SLOTS_PER_HOUR % 1
    return tuple(slots[-HISTORY_SLOTS:])


def _change(before: int | None, after: int | None) -> int:
    return 0 if before is None or after is None else after - before


def _growth(before: int | None, after: int | None, peak: int = 0) -> int | None:
    """Of a counter. One that fell has restarted, and what it counted just before is lost."""
    return None if before is None or after is None else growth(before, after, peak)


def _counted_completions(snapshot: Snapshot, demand: Demand, last: Totals, hours: float) -> int | None:
    total = _growth(last.completed, demand.completed, last.peak)
    if total is None and (counts := _completions_by_worker(snapshot, demand, hours)):
        return sum(counts.values())
    return total


def _completions_by_worker(snapshot: Snapshot, demand: Demand, hours: float) -> dict[str, int]:
    """A count well past a worker's pace is cut down, so a real one is learned in a few readings. A wild one is none."""
    if snapshot.demand is None:
        return {}
    before = {worker.name: worker.completed for worker in snapshot.demand.workers or ()}
    expected, trend, counts = snapshot.policy.expected_jobs_per_hour, snapshot.trend, {}
    pace = max(expected, trend.best_gpu_rate or 0.0, trend.own_speed.value(expected, PRIOR_HOURS))
    for worker in demand.workers or ():
        most = math.ceil(FASTEST_LEAP * pace * max(hours, 0.25) * max(worker.running or 0, 1))
        if (jobs := _growth(before.get(worker.name), worker.completed)) is not None and jobs <= 10 * most:
            counts[worker.name] = min(jobs, most)
    return counts


def _guessed_completions(snapshot: Snapshot, demand: Demand, hours: float, busy: bool) -> float:
    """Without a counter, workers are taken to run at their rate for as long as they have work."""
    trend, trust = snapshot.trend, estimates.trust(demand, snapshot.tuning)
    working = [worker for worker in snapshot.workers if worker.phase is Phase.WORKING]
    rented = sum(estimates.worker_rate(snapshot, worker) * (1 if worker.busy_hours else trust) for worker in working)
    capacity = rented + own_rate(snapshot, demand)
    if busy:
        return capacity * hours
    if demand.running is not None:
        gpus = len(own_workers(snapshot, demand)) + sum(worker.host.num_gpus for worker in working)
        return capacity * hours * min(demand.running / max(gpus, 1), 1)
    rate = min(capacity, trend.arrivals_per_hour or 0) * snapshot.tuning.hidden_arrivals_share
    return rate * hours if rate > snapshot.tuning.negligible_share * capacity else 0.0


def _unlisted(snapshot: Snapshot, demand: Demand, counted: int | None, hours: float, busy: bool) -> Unlisted:
    if demand.workers is not None:
        return Unlisted()
    return (
        snapshot.trend.unlisted
        if counted is None
        else speeds.next_unlisted(snapshot, demand, counted, hours, busy=busy)
    )


def _own_speed(snapshot: Snapshot, demand: Demand, hours: float, busy: bool) -> Average:
    speed = snapshot.trend.own_speed
    own = curio.with_work(own_workers(snapshot, demand), demand)
    counts = _completions_by_worker(snapshot, demand, hours) if own else {}
    jobs = [counts[worker.name] for worker in own if worker.name in counts]
    if not jobs:
        return speed
    each, expected = sum(jobs) / len(jobs), speed.value(snapshot.policy.expected_jobs_per_hour, PRIOR_HOURS) * hours
    return speed.including(each, hours, SPEED_MEMORY_HOURS) if shows_speed(expected, each, busy=busy) else speed


def started_late(snapshot: Snapshot, last: Totals) -> bool:
    """Plans don't let one old job age the others, but the record must count the jobs that were old when they came."""
    overdue = (last.oldest_pending_seconds or 0) > snapshot.policy.max_wait_minutes * 60
    return _head_is_late(snapshot, last.at) or (overdue and not snapshot.trend.untaken)


def _head_is_late(snapshot: Snapshot, at: datetime) -> bool:
    cohorts = snapshot.trend.cohorts
    return bool(cohorts) and at.timestamp() - cohorts[0][0] > snapshot.policy.max_wait_minutes * 60


def _late_share(snapshot: Snapshot, done: float, since: datetime, hours: float) -> Average:
    """The jobs done since the last reading are those that were then at the head of the queue."""
    trend = snapshot.trend
    late = _head_is_late(snapshot, since)
    # Time forgives too, or a bad day would be paid for until enough jobs had come to outweigh it.
    record = replace(trend.late, amount=trend.late.amount * math.exp(-hours / snapshot.tuning.late_memory_hours))
    return record.including(done * late, done, max(sum(trend.history) * snapshot.tuning.late_memory_share, 500.0))


def _most_work(snapshot: Snapshot, history: tuple[float, ...], demand: Demand, rate: float, now: datetime) -> float:
    """A floor rule counts as work, since capacity is what it asks for."""
    day, span = history[-DAY_SLOTS:], snapshot.tuning.peak_hours * SLOTS_PER_HOUR
    peak = max((sum(day[start : start + span]) for start in range(len(day))), default=0.0) / snapshot.tuning.peak_hours
    for_backlog = demand.pending * 60 / snapshot.policy.max_wait_minutes
    floors = (rule.jobs_per_hour or 0.0 for rule in bounds.floors(snapshot, now, timedelta(days=1)))
    return max(max(peak, rate, for_backlog, *floors) - own_rate(snapshot, demand), 0.0)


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
        mean = seen if mean is None else mean + (seen - mean) / tuning.launch_memory
    return mean
