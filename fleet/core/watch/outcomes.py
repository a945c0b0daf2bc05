"""Counts how jobs ended and whether they started in time, and says when too many fail or any is lost.

The queue's totals are used where it has them. Otherwise the workers' counters and check-ins are added up.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core.forecast.learning import started_late
from fleet.core.values.alert_kinds import AlertKind, Concern, Severity
from fleet.core.values.average import growth, next_peak
from fleet.core.values.demand import OUTCOMES, Demand, Failures, Losses, Mark, OutcomeRecord, Outcomes
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Trend
from fleet.core.values.worker import ACTIVE, Worker
from fleet.core.watch.faults import FAILED_JOBS
from fleet.core.watch.sight import LONGEST_STEP_MINUTES, minutes_between

# Five failures in a row are alarming, and so is any share above the tolerated one that lasts.
TOLERATED_SHARE = 0.25
ALARMING_EXCESS = 5 * (1 - TOLERATED_SHARE)
MOST_EXCESS = 5.0  # so that twenty successes end the worst spell
MOST_LEAD = 5
# With no failure for this long a spell is over. While jobs wait, the silence may only mean that nobody takes them.
QUIET = timedelta(hours=1)
QUIET_WITH_WORK = timedelta(hours=6)
LOSS_STANDS = timedelta(hours=24)
MOST_JOBS_A_MINUTE = 50_000  # a counter that grows faster has leapt


def counted(before: Snapshot, after: Snapshot, now: datetime) -> Trend:
    """The trend of `after`, with the jobs that have ended since `before`."""
    trend = after.trend
    record = trend.outcomes
    counters = _Counters(before, after, now)
    latest = counters.outcomes()
    # Where nothing counts the jobs that are done, the planner's guess at them is all that there is to time.
    if latest.done is None:
        finished = trend.total_finished - before.trend.total_finished
    else:
        finished = latest.done
    ran = finished + latest.undone
    late = _were_late(before, now)
    timed = 0.0 if late is None else ran
    known = {name: now for name in OUTCOMES if getattr(latest, name) is not None}
    record = OutcomeRecord(
        latest=latest,
        untimed=ran - timed,
        totals=record.totals + latest,
        counted_at=record.counted_at | known,
        marks=counters.marks,
        failures=_failures(after, _successes(before, after, finished), latest.failed or 0, now),
        losses=_losses(record.losses, latest.lost or 0, now),
    )
    return replace(
        trend,
        outcomes=record,
        total_started=trend.total_started + timed,
        total_late=trend.total_late + (timed if late else 0.0),
    )


def concerns(snapshot: Snapshot) -> Iterator[Concern]:
    record = snapshot.trend.outcomes
    spell = record.failing
    if spell:
        text = (
            f"{spell.failed:,} of {spell.failed + spell.done:,} jobs have failed since {spell.since:%d %b %H:%M} UTC."
        )
        if spell.prevail:
            text += " The fleet won't grow until jobs succeed again."
        yield Concern(
            kind=AlertKind.JOBS_FAILING,
            severity=Severity.CRITICAL,
            text=f"{text} Read the workers' logs, and run the failed jobs again once the cause is mended.",
            hosts_words=spell.commonest_error and f"The commonest error is: {spell.commonest_error}",
        )
    losses = record.losses
    if losses:
        jobs = "1 job has" if losses.jobs == 1 else f"{losses.jobs:,} jobs have"
        why = "A lost job's worker vanished on every try, so the job itself may be what kills it."
        if not snapshot.policy.retry_lost_jobs:
            why = "A job is lost when its worker vanishes, because retry_lost_jobs is off."
        text = f"{jobs} been lost since {losses.since:%d %b %H:%M} UTC, and won't run again unless you resubmit. {why}"
        yield Concern(kind=AlertKind.JOBS_LOST, subject=f"since {losses.since:%Y-%m-%d %H:%M}", text=text)


def failing_jobs(worker: Worker, record: OutcomeRecord) -> int:
    """How many have failed, while most do. The queue's total stands in where nothing counts this worker's."""
    output = worker.tally.output
    if output.counts_failures:
        if output.recent_failed >= FAILED_JOBS and output.recent_failed > output.recent_done:
            return worker.failed_jobs
    elif record.failures and record.failures.prevail:
        return record.failures.failed
    return 0


class _Counters:
    """Reads each counter against its mark. The marks outlast an outage, so the jobs that ended in it still count."""

    def __init__(self, before: Snapshot, after: Snapshot, now: datetime) -> None:
        self._before = before
        self._after = after
        self._old_marks = before.trend.outcomes.marks
        self.marks = {} if after.demand else self._old_marks
        self._most = MOST_JOBS_A_MINUTE * max(minutes_between(before.demand_at or now, now), 1.0)

    def outcomes(self) -> Outcomes:
        by_workers = self._of_rented_workers() + self._of_other_workers()
        return Outcomes(
            done=self._done(by_workers.done),
            failed=self._total("failed", by_workers.failed),
            lost=self._total("lost", None),
            run_again=self._total("run_again", None),
        )

    def _done(self, by_workers: int | None) -> int | None:
        """The forecast has already weighed the queue's total, which may leap or waver."""
        last = self._before.trend.last
        demand = self._after.demand
        had_total = last is not None and last.completed is not None
        if demand is None:
            if had_total:
                return None
            return by_workers
        if demand.hides_failures:
            return None
        if demand.completed is None:
            return by_workers
        if not had_total:
            return by_workers or 0
        return round(self._after.trend.total_finished - self._before.trend.total_finished)

    def _total(self, name: str, by_workers: int | None) -> int | None:
        mark = self._old_marks.get(name)
        if self._after.demand is None:
            if mark:
                return None
            return by_workers
        count: int | None = getattr(self._after.demand, name)
        if count is None:
            return by_workers
        if name == "lost" and mark and count == mark.count - 1:  # a host that was cut off has delivered after all
            self.marks[name] = Mark(count=count)
            return -1
        grown = self._growth(name, count)
        if grown is None:
            return by_workers or 0
        return grown

    def _of_rented_workers(self) -> Outcomes:
        earlier = {worker.label: worker for worker in self._before.workers}
        done: list[int] = []
        failed: list[int] = []
        for worker in self._after.workers:
            was = earlier.get(worker.label, worker)
            if worker.tally.output.source:
                done.append(worker.jobs - was.jobs)
            if worker.tally.output.counts_failures:
                failed.append(worker.failed_jobs - was.failed_jobs)
        return Outcomes(done=_known_sum(done), failed=_known_sum(failed))

    def _of_other_workers(self) -> Outcomes:
        demand = self._after.demand
        ours = {worker.name for worker in self._after.workers}
        others = [entry for entry in (demand and demand.workers) or () if entry.name not in ours]
        done: list[int] = []
        failed: list[int] = []
        for entry in others:
            if entry.completed is not None:
                done.append(self._growth(f"done by {entry.name}", entry.completed) or 0)
            if entry.failed is not None:
                failed.append(self._growth(f"failed by {entry.name}", entry.failed) or 0)
        return Outcomes(done=_known_sum(done), failed=_known_sum(failed))

    def _growth(self, key: str, count: int) -> int | None:
        """None for a counter that is new, has fallen or has leapt."""
        mark = self._old_marks.get(key)
        if mark is None:
            self.marks[key] = Mark(count=count)
            return None
        self.marks[key] = Mark(count=count, peak=next_peak(mark.count, count, mark.peak))
        grown = growth(mark.count, count, mark.peak)
        if grown is None or grown > self._most:
            return None
        return grown


def _known_sum(counts: list[int]) -> int | None:
    if counts:
        return sum(counts)
    return None


def _were_late(before: Snapshot, now: datetime) -> bool | None:
    """Whether the jobs since the last reading of the queue started late. None if that was too long ago to tell."""
    last = before.trend.last
    if last is None:
        return None
    minutes = minutes_between(last.at, now)
    if abs(minutes) <= LONGEST_STEP_MINUTES:
        return started_late(before, last)
    age = last.oldest_pending_seconds if last.pending else 0.0
    if age is not None and 0 < minutes <= before.policy.max_wait_minutes - age / 60:
        return False
    return None


def _successes(before: Snapshot, after: Snapshot, finished: float) -> int:
    """A doubted reading's successes are counted later. Without them now, its few failures would seem to be all."""
    last = before.trend.last
    if after.trend.doubt and last and last.completed is not None and after.demand:
        return max((after.demand.completed or 0) - last.completed, 0)
    return round(finished)


def _failures(snapshot: Snapshot, done: int, failed: int, now: datetime) -> Failures | None:
    spell = snapshot.trend.outcomes.failures
    if not failed and (spell is None or _has_gone_quiet(spell, snapshot.demand, now)):
        return None
    if spell is None:
        size = sum(worker.phase in ACTIVE for worker in snapshot.workers)
        spell = Failures(since=now, last_at=now, fleet_size=size, version=snapshot.policy.worker_version)
    excess = min(spell.excess + failed * (1 - TOLERATED_SHARE) - done * TOLERATED_SHARE, MOST_EXCESS)
    if excess <= 0:
        return None
    error = snapshot.demand.commonest_error if snapshot.demand else ""
    return replace(
        spell,
        last_at=now if failed else spell.last_at,
        done=spell.done + done,
        failed=spell.failed + failed,
        excess=excess,
        lead=max(min(spell.lead + failed - done, MOST_LEAD), -MOST_LEAD),
        alarming=spell.alarming or excess >= ALARMING_EXCESS,
        commonest_error=error or spell.commonest_error,
    )


def _has_gone_quiet(spell: Failures, demand: Demand | None, now: datetime) -> bool:
    is_idle = demand is not None and not demand.pending and not demand.running
    return abs(now - spell.last_at) >= (QUIET if is_idle else QUIET_WITH_WORK)


def _losses(losses: Losses | None, lost: int, now: datetime) -> Losses | None:
    """A loss after a quiet hour is news again, also to somebody who has acknowledged the last."""
    if lost > 0 and (losses is None or abs(now - losses.last_at) >= QUIET):
        return Losses(since=now, last_at=now, jobs=lost)
    if losses is None or losses.jobs + lost <= 0 or abs(now - losses.last_at) >= LOSS_STANDS:
        return None
    return replace(losses, jobs=losses.jobs + lost, last_at=now if lost > 0 else losses.last_at)
