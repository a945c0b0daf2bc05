"""Drains that outlast max_drain_minutes, and workers that drain although nobody asked them to."""

from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.market import RentalStatus
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import STALE_AFTER, Snapshot
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.timeouts import is_overdue
from fleet.core.values.words import dollars, plural
from fleet.core.values.worker import Phase, Worker
from fleet.core.watch.faults import OFFLINE_MINUTES

LONG_OVERTIME = timedelta(minutes=15)
CRITICAL_OVERTIME = timedelta(hours=6)
UNASKED_CORDON_MINUTES = 2  # a resume takes a moment to show
UNCORDON_EVERY = timedelta(minutes=4)
SECOND_THOUGHTS = timedelta(seconds=45)  # one that is still loading gets as long as a cordon takes to settle
LONGEST_SPARED = timedelta(minutes=15)  # or a resume that nobody approves would leave it billing for nothing


def wants_overtime(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    """Whether it is past its drain, but healthy and still on the job that it held when the planner released it."""
    tally = worker.tally
    if worker.phase is not Phase.DRAINING or not tally.may_finish or tally.condemned or tally.drained:
        return False
    is_offline = worker.status is not RentalStatus.RUNNING and tally.status_minutes >= OFFLINE_MINUTES
    if worker.fault or is_offline or tally.output.keeps_failing or not is_overdue(worker, snapshot.policy, now):
        return False
    return _holds_a_job(snapshot, worker, now) and _takes_no_more(worker)


def is_spared(worker: Worker, wanted_back: Collection[str], now: datetime) -> bool:
    """Whether a drain that has ended waits for a run to take the worker back."""
    if not worker.is_spare or worker.running:
        return False
    if timedelta(0) <= now - worker.phase_since < SECOND_THOUGHTS:
        return True
    idle_since = max(worker.phase_since, worker.idle_since or worker.phase_since)
    return worker.label in wanted_back and abs(now - idle_since) < LONGEST_SPARED


def uncordons(snapshot: Snapshot, now: datetime) -> Iterator[Step]:
    """A lost resume, or a restart, can leave a worker that we count on taking no jobs."""
    if snapshot.policy.mode in (Mode.OBSERVE, Mode.PAUSED) or not (snapshot.demand and snapshot.demand.resumable):
        return
    for worker in snapshot.workers:
        tried_at = worker.tally.uncordoned_at
        is_due = tried_at is None or abs(now - tried_at) >= UNCORDON_EVERY
        is_stuck = worker.phase is Phase.WORKING and worker.tally.output.cordoned_minutes >= UNASKED_CORDON_MINUTES
        if is_due and is_stuck and not (worker.fault or worker.unmatched):
            reason = "It should be working, but the queue shows that it takes no jobs."
            yield Step(kind=StepKind.RESUME, label=worker.label, reason=reason)


def concerns(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    for worker in snapshot.workers:
        if not (wants_overtime(snapshot, worker, now) and is_overdue(worker, snapshot.policy, now - LONG_OVERTIME)):
            continue
        draining = now - worker.phase_since
        overtime = draining - timedelta(minutes=snapshot.policy.max_drain_minutes)
        yield Concern(
            kind=AlertKind.LONG_DRAIN,
            severity=Severity.CRITICAL if overtime >= CRITICAL_OVERTIME else Severity.WARNING,
            subject=worker.label,
            text=f"{worker.title} was released {plural(draining / timedelta(minutes=1), 'minute')} ago "
            f"and is still on a job, at {dollars(worker.price.per_hour)}/h. It may finish while the limits allow. "
            "If the job hangs, destroy the instance. If such jobs are normal, raise max_drain_minutes.",
        )


def _holds_a_job(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    """Neither one missed answer nor an outage of the queue may cut the job off."""
    if worker.running is not None:
        return worker.running > 0
    seen_at = worker.tally.held_job_at
    if seen_at is None:
        return False
    return now - seen_at < STALE_AFTER or (snapshot.demand is None and not snapshot.is_blind(now))


def _takes_no_more(worker: Worker) -> bool:
    """One that the drain doesn't reach would always have a job in hand."""
    output = worker.tally.output
    return output.cordoned or (bool(output.source) and worker.jobs + worker.failed_jobs < worker.tally.last_job)
