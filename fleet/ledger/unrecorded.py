"""Releasing workers while the database takes no writes. It never rents, and all that it does is safe to repeat.

Nothing is remembered from one call to the next but the queue's own cordons.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from django.db import InterfaceError, InternalError, OperationalError

from fleet import clock, pools, store
from fleet.account import connections
from fleet.core.guard import transitions
from fleet.core.pools import rentals_of
from fleet.core.values.demand import Demand, QueueWorker
from fleet.core.values.market import Rental, RentalStatus
from fleet.core.values.policy import Mode
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import Phase, Worker
from fleet.core.watch import enforce
from fleet.errors import FleetError, StorageFailing
from fleet.models import Policy
from fleet.text import untrusted

logger = logging.getLogger(__name__)

# PostgreSQL reports that it is read-only as an InternalError.
FAILURES = (OperationalError, InterfaceError, InternalError)
HOLDS_NOTHING = (RentalStatus.LOADING, RentalStatus.STOPPED, RentalStatus.EXITED)


@dataclass
class Round:
    """vast.ai's ids of our instances."""

    destroyed: list[int] = field(default_factory=list)
    draining: list[int] = field(default_factory=list)

    def __str__(self) -> str:
        parts = {"Destroyed": self.destroyed, "Draining, and still billing": self.draining}
        return " ".join(f"{what}: {', '.join(map(str, ids))}." for what, ids in parts.items() if ids)


def describe(error: Exception) -> str:
    cause = untrusted.line(str(error).partition("\n")[0], 200)
    return f"Fleetwarden can't write to its database ({cause})."


@contextmanager
def releasing_all_on_failure() -> Iterator[None]:
    """For an emergency stop: if it can't be recorded, it is begun all the same. Raises StorageFailing then."""
    try:
        yield
    except FAILURES as error:
        begun = release_all(clock.now() + Policy.longest_drain())
        raise StorageFailing(
            f"{describe(error)} It isn't paused, and will rent again once it can write. "
            f"{str(begun) or 'Nothing is billing.'} The command drain_all waits until every instance is gone."
        ) from error


def shed() -> Round:
    """Keeps to the limits, from the books as they were last written. Raises FleetError if vast.ai can't be listed."""
    snapshots = store.load_all()
    deadlines = {label: at for snapshot in snapshots for label, at in _deadlines(snapshot).items()}
    return _release(snapshots, deadlines)


def _deadlines(snapshot: Snapshot) -> dict[str, datetime]:
    now = clock.now()
    drain = timedelta(minutes=snapshot.policy.max_drain_minutes)
    deadlines = {worker.label: now + drain for worker in snapshot.workers if worker.phase is Phase.DRAINING}
    # The books stand still, so a worker that they released a drain's length ago has been draining since.
    overdue = set()
    if snapshot.notes.watched_at and snapshot.notes.watched_at <= now - drain:
        overdue = {step.label for step in enforce.enforce(snapshot, now - drain)} - deadlines.keys()
    for step in enforce.enforce(snapshot, now):
        if step.kind is StepKind.DESTROY or step.label in overdue:
            deadlines[step.label] = now
        elif step.kind is StepKind.RELEASE:
            deadlines[step.label] = now + drain
    return deadlines


def release_all(deadline: datetime) -> Round:
    """One round of an emergency stop. Raises FleetError if vast.ai can't be listed."""
    return _release(store.load_all(), {}, otherwise=deadline)


def _release(
    snapshots: Sequence[Snapshot], deadlines: Mapping[str, datetime], otherwise: datetime | None = None
) -> Round:
    done = Round()
    rentals = connections.vast().rentals()
    for snapshot in snapshots:
        with pools.use(snapshot.pool):
            _release_in_pool(snapshot, rentals_of(snapshot, rentals), deadlines, otherwise, done)
    return done


def _release_in_pool(
    snapshot: Snapshot,
    rentals: Sequence[Rental],
    deadlines: Mapping[str, datetime],
    otherwise: datetime | None,
    done: Round,
) -> None:
    vast = connections.vast()
    demand = None
    with suppress(FleetError):
        demand = connections.demand_source().read()
    queue = {entry.name: entry for entry in demand.workers or ()} if demand else {}
    for rental in rentals:
        worker = _ours(snapshot, rental)
        if worker is None:
            continue
        entry = queue.get(worker.name)
        deadline = deadlines.get(worker.label, otherwise)
        # A cordon is the only trace that an earlier emergency stop has left.
        if deadline is None and not (entry and entry.cordoned and snapshot.policy.mode is not Mode.OBSERVE):
            continue
        done.draining.append(rental.id)
        try:
            if (deadline and deadline <= clock.now()) or _has_drained(entry, rental, demand):
                vast.destroy(rental.id)
                if vast.rental(rental.id) is None:
                    done.destroyed.append(done.draining.pop())
            elif worker.name:
                connections.demand_source().drain(worker.name)
        except FleetError as error:
            logger.warning("Instance %s can't be released yet. %s", rental.id, error)


def _ours(snapshot: Snapshot, rental: Rental) -> Worker | None:
    known = (w for w in snapshot.workers if w.instance_id == rental.id or w.label == rental.label)
    worker = next(known, None)
    if worker:
        return worker
    ours = rental.label.startswith(snapshot.label_prefix)
    if ours:
        return transitions.found(rental, rental.label, rental.label, clock.now(), clock.now())
    return None


def _has_drained(entry: QueueWorker | None, rental: Rental, demand: Demand | None) -> bool:
    if entry:
        return bool(entry.cordoned) and entry.running == 0
    return rental.status in HOLDS_NOTHING or (demand is not None and demand.pending == 0 and demand.running == 0)
