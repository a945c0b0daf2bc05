"""Turns what a watch has read into the next snapshot."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fleet.core.forecast import belief
from fleet.core.guard.transitions import retired
from fleet.core.money.accrual import Books
from fleet.core.values.market import Rental
from fleet.core.values.snapshot import Reading, Snapshot, Update
from fleet.core.values.worker import Worker
from fleet.core.watch import blame, cluster, orphans, outbid, outcomes, phases, sanity, shedding
from fleet.core.watch.faults import Examination
from fleet.core.watch.reconcile import recently_retired, reconciled
from fleet.core.watch.sight import Sight, sight_of


def missing(snapshot: Snapshot, rentals: Iterable[Rental]) -> tuple[int, ...]:
    """The known instances that a complete listing lacks. Only vast.ai's word on each makes it gone."""
    listed = {rental.id for rental in rentals}
    known = (worker.instance_id for worker in snapshot.workers)
    return tuple(instance_id for instance_id in known if instance_id is not None and instance_id not in listed)


def observe(snapshot: Snapshot, reading: Reading, now: datetime) -> Update:
    update = reckoned(snapshot, reading, now)
    return replace(update, snapshot=learned(snapshot, update.snapshot, now))


def learned(before: Snapshot, after: Snapshot, now: datetime) -> Snapshot:
    """`after` with what its reading teaches about demand. The limits are enforced without waiting for this."""
    if after.demand is not None:
        trend = belief.updated(before, after.demand, now)
        after = replace(after, trend=replace(trend, stillness=after.trend.stillness))
    return replace(after, trend=outcomes.counted(before, after, now))


def reckoned(snapshot: Snapshot, reading: Reading, now: datetime) -> Update:
    """The fleet, its cost and its faults."""
    demand = reading.demand and sanity.bounded(orphans.as_pending(reading.demand, snapshot))
    still = sanity.stillness(snapshot, demand, now)
    reading = replace(reading, demand=None if still and still.frozen else demand)
    snapshot = replace(snapshot, trend=replace(snapshot.trend, stillness=still))
    sight = sight_of(snapshot, reading, now)
    fleet = reconciled(snapshot, reading, now)
    books = Books(snapshot, now)
    workers = tuple(
        worker
        if worker.instance_id is None
        else phases.advanced(worker, fleet.rentals.get(worker.instance_id), sight, books)
        for worker in fleet.workers
    )
    after = _with_reading(books.closed(snapshot), snapshot, reading, workers, now)
    after = outbid.recorded(after, fleet.workers, fleet.rentals, sight)

    gone: list[Worker] = []
    costs = books.costs
    for label in fleet.gone:
        update = retired(after, label, now)
        after = update.snapshot
        gone += update.gone
        costs += update.costs

    after = cluster.with_bars(_examined(after, sight, fleet.rentals))
    # Strays join last, because the records of their machines may not have been loaded.
    if fleet.strays:
        after = replace(after, workers=(*after.workers, *fleet.strays))
    return Update(snapshot=shedding.with_strains(after, now), gone=tuple(gone), costs=tuple(costs))


def _with_reading(
    snapshot: Snapshot, before: Snapshot, reading: Reading, workers: tuple[Worker, ...], now: datetime
) -> Snapshot:
    if reading.demand:
        blind_since = None
    else:
        blind_since = min(before.notes.blind_since or now, now)
    empty = reading.demand is not None and reading.demand.pending == 0 and not reading.demand.running
    if empty:
        empty_since = min(before.notes.empty_since or now, now)
    else:
        empty_since = None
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


def _examined(snapshot: Snapshot, sight: Sight, rentals: dict[int, Rental]) -> Snapshot:
    examination = Examination(snapshot)
    workers = []
    for worker in map(examination.without_shared_failures, snapshot.workers):
        fault = examination.fault(worker, sight, seen=worker.instance_id in rentals)
        workers.append(worker if fault is worker.fault else replace(worker, fault=fault))
    return blame.judged(replace(snapshot, workers=tuple(workers)), examination, sight.now)
