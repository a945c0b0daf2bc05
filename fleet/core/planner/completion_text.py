"""A backlog's completion in sentences, and the alert that it will be late."""

from collections.abc import Iterator
from datetime import datetime

from fleet.core.forecast import need, periods, sizing
from fleet.core.money.headroom import Raise
from fleet.core.planner import completion
from fleet.core.planner.completion import Completion
from fleet.core.values.alert_kinds import AlertKind, Concern
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.words import dollars, held_back_by, plural

KINDS = frozenset({AlertKind.WORK_LATE})
SUBJECT = "forecast"
PASSIVE = (Mode.OBSERVE, Mode.PAUSED)


def described(snapshot: Snapshot, found: Completion, now: datetime) -> str:
    sentences = [_when(snapshot, found)]
    if found.late_jobs:
        sentences += _lateness(snapshot, found, now)
    elif found.deadline:
        sentences.append(f"The work is due {periods.by_deadline(snapshot, found.deadline)}.")
    return " ".join(sentences)


def concerns(snapshot: Snapshot, now: datetime) -> Iterator[Concern]:
    """Comes as soon as the jobs do, while a person can still help. A boot that is too long for the wait is no news."""
    found = completion.of(snapshot, now)
    if found is None or snapshot.trend.doubt:
        return
    can_be_saved = found.missed is not None and now < found.missed.ends_at
    is_judged = bool(snapshot.quoted_at or snapshot.workers)  # the first watch comes before the first search
    if found.late_jobs and (found.raises or (can_be_saved and is_judged)):
        text = " ".join([*_lateness(snapshot, found, now), _when(snapshot, found)])
        yield Concern(kind=AlertKind.WORK_LATE, subject=SUBJECT, pool=snapshot.pool, text=text)
    elif found.deadline and now < found.deadline.ends_at and _mode_makes_late(snapshot, now):
        due = f"{plural(found.jobs, 'job is', 'jobs are')} due {periods.by_deadline(snapshot, found.deadline)}."
        text = f"{due} {held_back_by(snapshot.policy.mode, launches_wait=False)}"
        yield Concern(kind=AlertKind.WORK_LATE, subject=SUBJECT, pool=snapshot.pool, text=text)


def _mode_makes_late(snapshot: Snapshot, now: datetime) -> bool:
    if snapshot.policy.mode not in PASSIVE or snapshot.demand is None:
        return False
    return sizing.allowed(snapshot, snapshot.demand, now).first_miss(need.gap(snapshot, now).capacity) is not None


def _when(snapshot: Snapshot, found: Completion) -> str:
    jobs = plural(found.jobs, "waiting job")
    if found.done_at is None and found.obstacle:
        return f"It is unknown when the {jobs} will be done."
    if found.done_at is None:
        return f"The {jobs} would take over a week."
    done = f"done by {periods.spoken(snapshot, found.done_at)}, for about {dollars(found.usd)}"
    if not snapshot.trend.best_gpu_rate and not any(worker.busy_hours for worker in snapshot.workers):
        done += " (a guess, until a worker's speed has been measured)"
    if snapshot.policy.mode in PASSIVE:
        return f"In auto mode, the {jobs} would be {done}."
    return f"The {jobs} should be {done}."


def _lateness(snapshot: Snapshot, found: Completion, now: datetime) -> list[str]:
    late = plural(found.late_jobs, "job")
    if found.missed is None:
        sentences = [f"About {late} won't start within {plural(snapshot.policy.max_wait_minutes, 'minute')}."]
    elif now < found.missed.ends_at:
        sentences = [f"About {late} won't be done {periods.by_deadline(snapshot, found.missed)}."]
    else:
        sentences = [f"The work was due {periods.by_deadline(snapshot, found.missed)}."]
    values = " and ".join(map(_raised, found.raises))
    if values and found.late_without_limits:
        sentences.append(f"With {values}, only about {found.late_without_limits:,} would be late.")
    elif values:
        sentences.append(f"It would take {values} to be in time.")
    elif not found.obstacle:
        sentences.append("No higher limit would help, because a new worker would be ready too late.")
    if found.obstacle:
        sentences.append(found.obstacle)
    return sentences


def _raised(higher: Raise) -> str:
    if higher.is_money and not higher.needed.is_integer():
        return f"{higher.limit} at {dollars(higher.needed, 4)} (now {dollars(higher.value, 4)})"
    if higher.is_money:
        return f"{higher.limit} at {dollars(higher.needed, 0)} (now {dollars(higher.value)})"
    return f"{higher.limit} at {higher.needed:.0f} (now {higher.value:.0f})"
