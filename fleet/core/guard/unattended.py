"""When each worker ends if this server dies: by a timer at vast.ai, or by its own hand once it hears nothing."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fleet.core.values.market import Timer
from fleet.core.values.policy import RuleKind
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Ending, Phase, Worker

HOUR = timedelta(hours=1)
# A timer names only an hour of the day. One set further ahead than this would fire a day early.
FURTHEST = 23 * HOUR
# A timer that is closer than this would not see out an hour's outage and the time that it takes to move them all.
CLOSE = timedelta(minutes=90)
SILENCE = timedelta(minutes=30)  # after which an idle worker gives up on us


@dataclass(frozen=True, slots=True, kw_only=True)
class Chore:
    """A timer that isn't as it should be."""

    instance_id: int
    timer: Timer | None  # None if there is none yet
    due: datetime | None  # None if there should be none
    pressing_at: datetime  # the order in which chores are done


def timer_due(snapshot: Snapshot, worker: Worker, now: datetime) -> datetime | None:
    """When its timer should fire, or None if it should have none. vast.ai fires timers only at whole UTC hours."""
    hours = snapshot.policy.max_unattended_hours
    if hours is None or _is_spared(worker):
        return None
    due = _whole_hour(now + hours * HOUR)
    for rule_ends_at in _ends_of_keeping(snapshot, worker, now):
        if rule_ends_at is None:
            return None
        due = max(due, _whole_hour(rule_ends_at) + HOUR)
    if due - now <= FURTHEST:
        return due
    return None


def may_destroy_itself(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    """A worker can't tell when a rule ends, so it may not for as long as one keeps it."""
    return timer_due(snapshot, worker, now) is not None and not _ends_of_keeping(snapshot, worker, now)


def chores(snapshot: Snapshot, timers: Iterable[Timer], leftovers: Collection[int], now: datetime) -> list[Chore]:
    """The most pressing first. `leftovers` are the other instances whose timers are ours to remove."""
    by_instance = {timer.instance_id: timer for timer in timers}
    rented = {worker.instance_id: worker for worker in snapshot.workers if worker.instance_id}
    wanted = {key: timer_due(snapshot, worker, now) for key, worker in rented.items() if not worker.adopted}
    found = []
    for instance_id in (*wanted, *leftovers):
        timer = by_instance.get(instance_id)
        due = wanted.get(instance_id)
        if _is_right(timer, due):
            continue
        if instance_id in rented:
            pressing_at = _pressing_at(timer, due, now)
        else:
            pressing_at = now + 2 * FURTHEST
        found.append(Chore(instance_id=instance_id, timer=timer, due=due, pressing_at=pressing_at))
    return sorted(found, key=lambda chore: chore.pressing_at)


def presumed_ending(snapshot: Snapshot, worker: Worker, now: datetime) -> Ending | None:
    """For a worker that a complete listing lacks: whether it ended for want of us, and by when at the latest."""
    timer_at = worker.tally.timer_at
    listed_at = snapshot.listed_at or now
    silent = worker.check_in is not None and now - worker.check_in.at >= SILENCE
    gave_up = silent and not worker.tally.condemned and may_destroy_itself(snapshot, worker, listed_at)
    if timer_at and listed_at < timer_at <= now:
        return Ending(at=timer_at, last_listed_at=listed_at, timer_was_due=True, heard_nothing=gave_up)
    if gave_up:
        return Ending(at=now, last_listed_at=listed_at, heard_nothing=True)
    return None


def _is_spared(worker: Worker) -> bool:
    return worker.adopted or worker.phase is Phase.STOPPED


def _ends_of_keeping(snapshot: Snapshot, worker: Worker, now: datetime) -> list[datetime | None]:
    return [
        rule.ends_at
        for rule in snapshot.rules
        if rule.kind is RuleKind.KEEP
        and rule.confirmed
        and rule.vast_id == worker.instance_id
        and rule.overlaps(now, None)
    ]


def _is_right(timer: Timer | None, due: datetime | None) -> bool:
    if timer is None or due is None:
        return timer is None and due is None
    return timer.fires_at == due


def _pressing_at(timer: Timer | None, due: datetime | None, now: datetime) -> datetime:
    """Destroying a worker that should live is worse than leaving one without a timer for some minutes."""
    if timer is None:
        return now + CLOSE
    if due is None or timer.fires_at is None:
        return now
    return min(timer.fires_at, due)


def _whole_hour(at: datetime) -> datetime:
    return at.astimezone(UTC).replace(minute=0, second=0, microsecond=0)
