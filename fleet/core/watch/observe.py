"""Turns what a watch has read into the next snapshot. A failed or partial read of vast.ai's listing changes nothing."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from fleet.core import curio, slots
from fleet.core.forecast import belief
from fleet.core.guard.transitions import created, found, released, retired, with_tally
from fleet.core.guard.unattended import presumed_ending
from fleet.core.money.accrual import Books
from fleet.core.pools import rentals_of
from fleet.core.values.market import Rental
from fleet.core.values.snapshot import Reading, Snapshot, Update
from fleet.core.values.timeouts import DOUBT_MINUTES
from fleet.core.values.worker import Phase, Worker
from fleet.core.watch import blame, crowding, outbid, outcomes, phases, shedding
from fleet.core.watch.faults import Examination
from fleet.core.watch.sight import Sight, bounded, sight_of, stillness_of, with_orphans_pending

DOUBT_LISTINGS = 3
# How long a listing may lack a new instance, or go on showing a destroyed one.
LISTING_LAG = timedelta(minutes=DOUBT_MINUTES)
# How long an instance that vast.ai rented, but has never shown, is taken to bill.
UNLISTED_BILLS_FOR = timedelta(hours=1)


def unlisted_ids(snapshot: Snapshot, rentals: Iterable[Rental]) -> tuple[int, ...]:
    """The known instances that a complete listing lacks. Only vast.ai's word on each makes it gone."""
    listed = {rental.id for rental in rentals}
    known = (worker.instance_id for worker in snapshot.workers)
    return tuple(instance_id for instance_id in known if instance_id is not None and instance_id not in listed)


def observe(snapshot: Snapshot, reading: Reading, now: datetime) -> Update:
    update = observe_fleet(snapshot, reading, now)
    return replace(update, snapshot=learn_demand(snapshot, update.snapshot, now))


def learn_demand(before: Snapshot, after: Snapshot, now: datetime) -> Snapshot:
    """`after` with what its reading teaches about demand. The limits are enforced without waiting for this."""
    if after.demand is not None:
        trend = belief.updated(before, after.demand, now)
        after = replace(after, trend=replace(trend, stillness=after.trend.stillness))
    after = replace(after, trend=replace(after.trend, slots=slots.learned(after, now)))
    return replace(after, trend=outcomes.counted(before, after, now))


def observe_fleet(snapshot: Snapshot, reading: Reading, now: datetime) -> Update:
    """The fleet, its cost and its faults."""
    demand = reading.demand and bounded(with_orphans_pending(reading.demand, snapshot))
    still = stillness_of(snapshot, demand, now)
    if still and still.frozen:
        demand = None
    reading = replace(reading, demand=demand)
    snapshot = replace(snapshot, trend=replace(snapshot.trend, stillness=still))
    sight = sight_of(snapshot, reading, now)
    fleet = reconciled(snapshot, reading, now)
    books = Books(snapshot, now)
    workers = tuple(_advanced(worker, fleet.rentals, sight, books) for worker in fleet.workers)
    after = _with_reading(books.closed(snapshot), snapshot, reading, workers, now)
    after = outbid.recorded(after, fleet.workers, fleet.rentals, sight)

    gone: list[Worker] = []
    costs = books.costs
    for label in fleet.gone:
        update = retired(after, label, now)
        after = update.snapshot
        gone += update.gone
        costs += update.costs

    after = curio.with_bars(_examined(snapshot, after, sight, fleet.rentals))
    after = crowding.with_gpu_use(snapshot, after, fleet.rentals)
    # Strays join last, because the records of their machines may not have been loaded.
    if fleet.strays:
        after = replace(after, workers=(*after.workers, *fleet.strays))
    return Update(snapshot=shedding.with_cutbacks(after, now), gone=tuple(gone), costs=tuple(costs))


def _advanced(worker: Worker, rentals: dict[int, Rental], sight: Sight, books: Books) -> Worker:
    if worker.instance_id is None:
        return worker
    return phases.advanced(worker, rentals.get(worker.instance_id), sight, books)


def _with_reading(
    snapshot: Snapshot, before: Snapshot, reading: Reading, workers: tuple[Worker, ...], now: datetime
) -> Snapshot:
    if reading.demand:
        blind_since = None
    else:
        blind_since = min(before.notes.blind_since or now, now)
    demand = reading.demand
    if demand is None or demand.pending or demand.running:
        empty_since = None
    elif before.demand and demand.completed != before.demand.completed:  # short jobs come and go between two readings
        empty_since = now
    else:
        empty_since = min(before.notes.empty_since or now, now)
    return replace(
        snapshot,
        workers=workers,
        listed_at=before.listed_at if reading.rentals is None else now,
        demand=reading.demand,
        demand_at=now if reading.demand else before.demand_at,
        credit=before.credit if reading.credit is None else reading.credit,
        notes=replace(
            before.notes,
            watched_at=now,
            blind_since=blind_since,
            empty_since=empty_since,
            retired=recently_retired(before, now),
        ),
    )


def _examined(before: Snapshot, snapshot: Snapshot, sight: Sight, rentals: dict[int, Rental]) -> Snapshot:
    examination = Examination(snapshot)
    workers = []
    for worker in map(examination.without_shared_failures, snapshot.workers):
        fault = examination.fault(worker, sight, seen=worker.instance_id in rentals)
        workers.append(worker if fault is worker.fault else replace(worker, fault=fault))
    snapshot = crowding.judged(before, replace(snapshot, workers=tuple(workers)), sight)
    return blame.with_outcomes(snapshot, examination, sight.now)


@dataclass(slots=True)
class Reconciled:
    workers: list[Worker] = field(default_factory=list)
    rentals: dict[int, Rental] = field(default_factory=dict)  # by instance id
    gone: list[str] = field(default_factory=list)  # labels
    strays: list[Worker] = field(default_factory=list)  # ours by label, but new to us


def reconciled(snapshot: Snapshot, reading: Reading, now: datetime) -> Reconciled:
    result = Reconciled(rentals={rental.id: rental for rental in rentals_of(snapshot, reading.rentals or ())})
    unclaimed = _unclaimed(snapshot, result.rentals, now)
    for worker in snapshot.workers:
        if worker.in_doubt and reading.rentals is not None:
            claims = unclaimed.get(worker.label)
            if claims:
                worker = created(worker, claims.pop(0).id, now)
            else:
                worker = _absent(worker, reading, now)
        if worker.instance_id and reading.rentals is not None:
            worker = _with_ending(snapshot, worker, now, listed=worker.instance_id in result.rentals)
        unknown_to_vast = worker.instance_id in reading.vanished and worker.instance_id not in result.rentals
        if unknown_to_vast and not _may_yet_appear(worker, LISTING_LAG, now) and worker.status is None:
            worker = released(worker, now)  # so that the work no longer waits for it
        result.workers.append(worker)
        vanished = unknown_to_vast and not _may_yet_appear(worker, UNLISTED_BILLS_FOR, now)
        if vanished or _never_rented(worker, reading, now):
            result.gone.append(worker.label)
    taken = {worker.label for worker in snapshot.workers}
    unwanted = {*snapshot.notes.unwanted, *(w.label for w in snapshot.workers if w.phase is Phase.DRAINING)}
    for rentals in unclaimed.values():
        for rental in rentals:
            stray = _stray(rental, twin=rental.label in taken, now=now)
            result.strays.append(released(stray, now) if rental.label in unwanted else stray)
            taken.add(rental.label)
    return result


def recently_retired(snapshot: Snapshot, now: datetime) -> tuple[tuple[int, datetime], ...]:
    return tuple(entry for entry in snapshot.notes.retired if abs(now - entry[1]) < LISTING_LAG)


def _unclaimed(snapshot: Snapshot, rentals: dict[int, Rental], now: datetime) -> dict[str, list[Rental]]:
    """Rentals that carry our label and belong to no worker yet, oldest first."""
    known = {worker.instance_id for worker in snapshot.workers}
    known.update(instance_id for instance_id, _ in recently_retired(snapshot, now))
    by_label: dict[str, list[Rental]] = {}
    for instance_id in sorted(rental_id for rental_id in rentals if rental_id not in known):
        rental = rentals[instance_id]
        if snapshot.label_prefix and rental.label.startswith(snapshot.label_prefix):
            by_label.setdefault(rental.label, []).append(rental)
    return by_label


def _with_ending(snapshot: Snapshot, worker: Worker, now: datetime, *, listed: bool) -> Worker:
    """It is noted at the first listing that lacks it, since vast.ai's word on each of many can take some watches."""
    if listed:
        ending = None
    else:
        ending = worker.tally.ending or presumed_ending(snapshot, worker, now)
    if ending == worker.tally.ending:
        return worker
    return with_tally(worker, ending=ending)


def _absent(worker: Worker, reading: Reading, now: datetime) -> Worker:
    if reading.started_at < worker.requested_at <= now:
        return worker
    since = min(worker.tally.absent_since or now, now)
    return with_tally(worker, absences=worker.tally.absences + 1, absent_since=since)


def _never_rented(worker: Worker, reading: Reading, now: datetime) -> bool:
    if not worker.in_doubt or reading.rentals is None:
        return False
    return worker.tally.absences >= DOUBT_LISTINGS and now - (worker.tally.absent_since or now) >= LISTING_LAG


def _may_yet_appear(worker: Worker, within: timedelta, now: datetime) -> bool:
    return worker.status is None and abs(now - worker.requested_at) < within


def _stray(rental: Rental, *, twin: bool, now: datetime) -> Worker:
    """A twin is a second instance under one label. It gets no name, or it would be credited with the other's jobs."""
    label = rental.label
    name = rental.label
    if twin:
        label = f"vast-{rental.id}"
        name = ""
    stray = found(rental, label, name, min(rental.started_at or now, now), now)
    if not (rental.is_bid and stray.phase is Phase.STOPPED):
        return stray
    is_leftover = now - stray.requested_at < UNLISTED_BILLS_FOR  # of a bid that was too low
    if is_leftover:
        return replace(stray, phase=Phase.OUTBID)
    return with_tally(stray, stop_unexplained=True)
