"""How far a reading of the queue is believed.

A reading that surprises teaches nothing, releases nothing and rents only so much, until the next one is in. If that one
is ordinary again, the surprise leaves no trace but an alert. Otherwise the change is real, and counts from when it was
first seen. Jobs that later leave the queue unfinished are unlearned by `learning`.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core.forecast import backlog, learning
from fleet.core.forecast.capacity import capacity
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Doubt, Oddity, Totals, Trend

CONFIRMS_AFTER = timedelta(seconds=30)  # a reading sooner than this may come from the same cache
# Short spans and small counts are mostly noise.
LEAST_HOURS = 0.25
FEW_JOBS = 50
BURST_GPUS = 8  # a rise that so many could start in time is no surprise
AGE_SLIP_SECONDS = 900


def updated(snapshot: Snapshot, demand: Demand, now: datetime) -> Trend:
    """Take in a reading. `snapshot` still holds the one before."""
    trend = snapshot.trend
    last = snapshot.trend.last
    doubt = snapshot.trend.doubt
    if doubt and abs(now - doubt.at) < CONFIRMS_AFTER:
        return trend
    if last and abs(now - last.at) <= timedelta(hours=learning.LONGEST_GAP_HOURS):
        surprise = _surprise(snapshot, last, demand, now)
        if surprise and not doubt:
            trusted = snapshot.tuning.unconfirmed_gpus * snapshot.policy.expected_jobs_per_hour
            ceiling = 2 * capacity(snapshot, now).planned + trusted
            return replace(trend, doubt=Doubt(at=now, text=surprise, completed=demand.completed, ceiling=ceiling))
        if doubt and surprise:
            trend = _confirmed(snapshot, last, doubt, demand, now)
        elif doubt:
            text = f"{doubt.text} The next reading took that back, so it was ignored."
            trend = replace(trend, doubt=None, oddity=Oddity(at=now, text=text))
    left = backlog.next_untaken(snapshot, demand, now)
    if left != trend.untaken or trend is not snapshot.trend:
        snapshot = replace(snapshot, trend=replace(trend, untaken=left))
    learned = learning.updated(snapshot, backlog.without_untaken(demand, left), now)
    if learned.doubt:
        return replace(learned, doubt=None)
    return learned


def _ordinary(snapshot: Snapshot, last: Totals, now: datetime) -> float:
    """The most jobs that could unsurprisingly have come, or got done, since then."""
    slots = sum(worker.slots for worker in snapshot.workers if worker.ready_at)
    per_gpu = max(snapshot.policy.expected_jobs_per_hour, snapshot.trend.best_gpu_rate or 0.0)
    fleet_pace = max(slots, last.workers) * per_gpu
    pace = max(snapshot.trend.arrivals_per_hour or 0.0, fleet_pace, snapshot.trend.done_per_hour)
    hours = max((now - last.at) / timedelta(hours=1), LEAST_HOURS)
    return snapshot.tuning.surprise_leeway * pace * hours + FEW_JOBS


def _surprise(snapshot: Snapshot, last: Totals, demand: Demand, now: datetime) -> str:
    policy = snapshot.policy
    ordinary = _ordinary(snapshot, last, now)
    demand = backlog.without_untaken(demand, snapshot.trend.untaken)
    burst = ordinary + BURST_GPUS * policy.expected_jobs_per_hour * policy.max_wait_minutes / 60
    age = last.oldest_pending_seconds or 0.0
    # A queue gets much younger only as it shrinks.
    if demand.pending >= max(0.8 * last.pending, FEW_JOBS):
        slip = max(age / 2, AGE_SLIP_SECONDS)
    else:
        slip = age
    figures = (  # before, now, and the most that it may fall and rise by
        ("count of pending jobs", last.pending, demand.pending, ordinary, burst),
        ("count of completed jobs", last.completed, demand.completed, 0, ordinary),
        ("count of running jobs", last.running, demand.running, ordinary, ordinary),
        ("count of upcoming jobs", last.upcoming, demand.upcoming, burst, burst),
        ("count of workers", last.workers, len(demand.workers or ()), last.workers, last.workers + FEW_JOBS / 2),
        ("oldest job's age in seconds", age, demand.oldest_pending_seconds, slip, float("inf")),
    )
    for name, before, after, fall, rise in figures:
        if before is not None and after is not None and not -fall <= after - before <= rise:
            return f"The queue's {name} went from {before:,.0f} to {after:,.0f}."
    return ""


def _confirmed(snapshot: Snapshot, last: Totals, doubt: Doubt, demand: Demand, now: datetime) -> Trend:
    """A backlog that is still there is real. A counter that leapt once and then slowed would teach a false rate."""
    trend = snapshot.trend
    leeway = snapshot.tuning.surprise_leeway
    if last.completed is None or doubt.completed is None or demand.completed is None:
        return trend
    grown = demand.completed - last.completed
    lately = demand.completed - doubt.completed
    share = min(abs(now - doubt.at) / max(now - last.at, CONFIRMS_AFTER), 1.0)
    if grown <= _ordinary(snapshot, last, now) or (lately < grown and grown * share <= leeway * lately):
        return trend
    text = f"The queue's count of completed jobs leapt by {grown:,}, to {demand.completed:,}. The leap was ignored."
    return replace(trend, last=replace(last, completed=None), oddity=Oddity(at=now, text=text))
