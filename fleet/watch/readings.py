"""What the watch learns from outside, and how it enters the books."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from fleet import clock, store
from fleet.account import adoption, connections
from fleet.core.forecast import need
from fleet.core.money import limits
from fleet.core.values.market import Rental
from fleet.core.values.snapshot import Reading, Snapshot
from fleet.core.watch import observe
from fleet.errors import FleetError
from fleet.models import FleetState, Instance, Sample, columns
from fleet.text.redaction import redact
from fleet.vast.client import VastClient

# vast.ai answers about one instance every two seconds. The rest are asked about on the next watch.
ASKING_TIME = timedelta(seconds=20)
LASTING_EVERY_MINUTES = 15


@dataclass(frozen=True)
class Report:
    reading: Reading
    vast_error: str = ""
    demand_error: str = ""


def read(renew_lease: Callable[[], None] = lambda: None) -> Report:
    """A read that fails is reported as failed, never as empty. Each fits in a lease, but slow ones together don't."""
    vast, reading = connections.vast(), Reading(started_at=clock.now(), rentals=None, demand=None)
    vast_error = demand_error = ""
    try:
        rentals, vanished = _listing(vast, renew_lease)
        reading = replace(reading, rentals=rentals, vanished=vanished)
        renew_lease()
        reading = replace(reading, credit=vast.credit())
    except FleetError as error:
        vast_error = str(error)
    renew_lease()
    # Last, so that a drained worker's load is as fresh as can be when it is destroyed.
    try:
        reading = replace(reading, demand=connections.demand_source().read())
    except FleetError as error:
        demand_error = str(error)
    return Report(reading, redact(vast_error), redact(demand_error))


def record(report: Report) -> Snapshot:
    """Call under the lock."""
    now, reading = clock.now(), report.reading
    before = store.load(also_machines=[rental.host.machine_id for rental in reading.rentals or () if rental.host])
    update = observe.observe(before, reading, now)
    store.save(before, update)
    if reading.rentals is not None:
        adoption.list_others(reading.rentals, update)
        _note_addresses(reading.rentals)
    state = FleetState.current()
    _sample(update.snapshot, state, now)
    FleetState.change(
        watched_at=now,
        vast_error=report.vast_error,
        vast_failing_since=min(state.vast_failing_since or now, now) if report.vast_error else None,
        demand_error=report.demand_error,
        demand_failing_since=min(state.demand_failing_since or now, now) if report.demand_error else None,
    )
    return update.snapshot


def _listing(vast: VastClient, renew_lease: Callable[[], None]) -> tuple[tuple[Rental, ...], frozenset[int]]:
    """The account's instances, and the ids of ours that vast.ai, asked about each, says are gone."""
    known = Snapshot(workers=Instance.objects.order_by("id").workers())
    rentals, vanished = list(vast.rentals()), set()
    until = clock.now() + ASKING_TIME
    for instance_id in observe.missing(known, tuple(rentals)):
        if clock.now() > until:
            break
        renew_lease()
        with suppress(FleetError):  # unanswered, it stays in the books
            if rental := vast.rental(instance_id):
                rentals.append(rental)
            else:
                vanished.add(instance_id)
    return tuple(rentals), frozenset(vanished)


def _note_addresses(rentals: Sequence[Rental]) -> None:
    listed = {rental.id: (redact(rental.label), rental.ssh_host, rental.ssh_port) for rental in rentals}
    rows = Instance.objects.live().managed().values_list("id", "instance_id", "vast_label", "ssh_host", "ssh_port")
    for row_id, instance_id, *stored in rows:
        if instance_id in listed and tuple(stored) != listed[instance_id]:
            label, host, port = listed[instance_id]
            Instance.objects.filter(id=row_id).update(vast_label=label, ssh_host=host, ssh_port=port)


def _sample(snapshot: Snapshot, state: FleetState, now: datetime) -> None:
    outlook, demand = need.outlook(snapshot, now), snapshot.demand
    counts = ("pending", "running", "completed", "upcoming", "oldest_pending_seconds")
    Sample.objects.create(
        at=now,
        lasting=state.watched_at is None or _quarter(state.watched_at) != _quarter(now),
        **{name: getattr(demand, name, None) for name in counts},
        arrivals_per_hour=snapshot.trend.arrivals_per_hour if demand else None,
        need=outlook.need,
        ready=outlook.ready,
        booting=outlook.booting,
        own=outlook.own,
        instances=len(snapshot.workers),
        usd_per_hour=columns.money(limits.usd_per_hour(snapshot)),
        total_usd=state.total_usd,
        total_jobs=state.total_jobs,
    )


def _quarter(at: datetime) -> int:
    return int(at.timestamp() // (LASTING_EVERY_MINUTES * 60))
