"""What the watch learns from outside, and how it enters the books."""

import logging
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from dataclasses import asdict, dataclass, replace
from datetime import datetime, timedelta

from fleet import alerts, clock, pools, store
from fleet.account import adoption, connections, evictions
from fleet.core.forecast import need
from fleet.core.forecast.learning import LONGEST_GAP_HOURS
from fleet.core.money import limits
from fleet.core.planner import sharing
from fleet.core.pools import rentals_of
from fleet.core.values.demand import Demand
from fleet.core.values.market import Rental
from fleet.core.values.records import WatchNotes
from fleet.core.values.snapshot import Reading, Snapshot, Update
from fleet.core.values.trend import Trend
from fleet.core.watch import observe
from fleet.demand.source import DemandSource
from fleet.errors import FleetError
from fleet.models import FleetState, Instance, Policy, Sample, columns
from fleet.models.history import QueueDay
from fleet.text.redaction import redact
from fleet.vast.client import VastClient
from fleet.watch import clock_steps

logger = logging.getLogger(__name__)

# vast.ai answers about one instance every two seconds. The rest are asked about on the next watch.
ASKING_TIME = timedelta(seconds=20)

LASTING_EVERY_MINUTES = 15


@dataclass(frozen=True)
class QueueReading:
    demand: Demand | None = None
    error: str = ""


@dataclass(frozen=True)
class Report:
    reading: Reading  # of vast.ai alone
    queues: Mapping[str, QueueReading]  # by pool
    vast_error: str = ""
    clock_ahead: timedelta | None = None  # of vast.ai's


@dataclass(frozen=True)
class Entry:
    """A reading in the books of one pool."""

    before: Snapshot
    update: Update
    at: datetime


def read(renew_lease: Callable[[], None] = lambda: None) -> Report:
    """A read that fails is reported as failed, never as empty. Each fits in a lease, but slow ones together don't."""
    vast = connections.vast()
    reading = Reading(started_at=clock.now(), rentals=None, demand=None)
    vast_error = ""
    try:
        rentals, vanished = _listing(vast, renew_lease)
        reading = replace(reading, rentals=rentals, vanished=vanished)
        renew_lease()
        reading = replace(reading, credit=vast.credit())
    except FleetError as error:
        vast_error = str(error)
    renew_lease()
    # Last, so that a drained worker's load is as fresh as can be when it is destroyed.
    return Report(reading, _read_queues(), redact(vast_error), vast.clock_ahead)


def _read_queues() -> dict[str, QueueReading]:
    """Side by side, so that one that hangs doesn't make the others' readings old."""
    policies = Policy.of_each_pool()
    readings = {}
    under_way = {}
    with ThreadPoolExecutor(len(policies)) as threads:
        for position, policy in enumerate(policies):
            with pools.use(policy.pool):
                try:
                    connections.check_queue_is_its_own(policy, policies[:position])
                    source = connections.demand_source()
                except FleetError as error:
                    readings[policy.pool] = _failed(error)
                    continue
                if len(policies) == 1 or pools.queue_is_simulated():  # which lives in this thread's database
                    readings[policy.pool] = _read_queue(source)
                else:
                    under_way[policy.pool] = threads.submit(copy_context().run, _read_queue, source)
    return readings | {name: _outcome(name, reading) for name, reading in under_way.items()}


def _outcome(name: str, reading: "Future[QueueReading]") -> QueueReading:
    """Whatever one queue's driver raises, the other pools are still watched."""
    try:
        return reading.result()
    except Exception as error:
        logger.exception("Reading the queue of pool %s failed.", name)
        return QueueReading(error=f"Reading the queue failed ({type(error).__name__}). The server's log has the cause.")


def _read_queue(source: DemandSource) -> QueueReading:
    try:
        return QueueReading(source.read())
    except FleetError as error:
        return _failed(error)


def _failed(error: FleetError) -> QueueReading:
    return QueueReading(error=redact(pools.in_own_terms(str(error))))


def record(report: Report) -> list[Snapshot]:
    """Call under the lock."""
    return follow_up(report, enter(report))


def enter(report: Report) -> list[Entry]:
    """All that enforcing the limits needs, for each pool. Call under the lock."""
    with alerts.contained("Checking the clock"):
        clock_steps.allow_for(report.clock_ahead)
    now = clock.now()
    listed = report.reading.rentals
    snapshots = store.load_all(also_machines=[rental.host.machine_id for rental in listed or () if rental.host])
    entries = []
    for before in snapshots:
        queue = report.queues.get(before.pool, QueueReading())  # a pool may have been added since
        reading = replace(report.reading, demand=queue.demand)
        if listed is not None:
            reading = replace(reading, rentals=tuple(rentals_of(before, listed)))
        with pools.use(before.pool):
            entries.append(Entry(before, observe.observe_fleet(before, reading, now), now))
            store.save(before, entries[-1].update)
            since = _failing_since(FleetState.current().demand_failing_since, queue.error, now)
            FleetState.change(demand_error=queue.error, demand_failing_since=since)
    state = FleetState.current()
    with alerts.contained("Checking the clock"):
        clock_steps.note_costs(tuple(cost for entry in entries for cost in entry.update.costs), state.watched_at)
    FleetState.change(
        watched_at=now,
        vast_error=report.vast_error,
        vast_failing_since=_failing_since(state.vast_failing_since, report.vast_error, now),
    )
    return entries


def _failing_since(since: datetime | None, error: str, now: datetime) -> datetime | None:
    if error:
        return min(since or now, now)
    return None


def follow_up(report: Report, entries: Sequence[Entry]) -> list[Snapshot]:
    """What else the reading teaches. Returns each pool's snapshot with whatever could be learned."""
    snapshots = store.joined([_learn(entry) for entry in entries])
    rentals = report.reading.rentals
    if rentals is not None:
        with alerts.contained("Listing the account's other instances"), store.locked():
            adoption.list_others(rentals, [entry.update for entry in entries])
            _note_addresses(rentals)
    for entry, snapshot in zip(entries, snapshots, strict=True):
        with pools.use(snapshot.pool), alerts.contained("Recording the history"):
            sample(snapshot, entry.at, entry.before.notes.watched_at)
    return snapshots


def _learn(entry: Entry) -> Snapshot:
    snapshot = entry.update.snapshot
    with pools.use(snapshot.pool), alerts.contained("Learning the demand"), store.locked():
        snapshot = sharing.with_want(observe.learn_demand(entry.before, snapshot, entry.at), entry.at)
        FleetState.change(trend=columns.to_json(snapshot.trend))
        if snapshot.notes.want != entry.update.snapshot.notes.want:
            # Read afresh: an executor may have retired a worker since the reading was entered.
            notes = columns.from_stored(WatchNotes, FleetState.current().notes)
            FleetState.change(notes=columns.to_json(replace(notes, want=snapshot.notes.want)))
        count_jobs(entry.before.trend, snapshot, entry.at)
    return snapshot


def _listing(vast: VastClient, renew_lease: Callable[[], None]) -> tuple[tuple[Rental, ...], frozenset[int]]:
    """The account's instances, and the ids of ours that vast.ai, asked about each, says are gone."""
    known = Snapshot(workers=Instance.objects.order_by("id").workers())
    rentals = list(vast.rentals())
    vanished = set()
    until = clock.now() + ASKING_TIME
    for instance_id in observe.unlisted_ids(known, tuple(rentals)):
        if clock.now() > until:
            break
        renew_lease()
        with suppress(FleetError):  # unanswered, it stays in the books
            rental = vast.rental(instance_id)
            if rental:
                rentals.append(rental)
            else:
                vanished.add(instance_id)
    return tuple(evictions.with_evidence(vast, rentals, known.workers, renew_lease)), frozenset(vanished)


def _note_addresses(rentals: Sequence[Rental]) -> None:
    listed = {rental.id: (redact(rental.label), rental.ssh_host, rental.ssh_port) for rental in rentals}
    rows = Instance.objects.live().managed().values_list("id", "instance_id", "vast_label", "ssh_host", "ssh_port")
    for row_id, instance_id, *stored in rows:
        if instance_id in listed and tuple(stored) != listed[instance_id]:
            label, host, port = listed[instance_id]
            Instance.objects.filter(id=row_id).update(vast_label=label, ssh_host=host, ssh_port=port)


def sample(snapshot: Snapshot, now: datetime, last_watch: datetime | None) -> None:
    outlook = need.outlook(snapshot, now)
    demand = snapshot.demand
    state = FleetState.current()
    counts = ("pending", "running", "completed", "upcoming", "oldest_pending_seconds")
    Sample.objects.create(
        at=now,
        lasting=last_watch is None or _quarter(last_watch) != _quarter(now),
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
        **{f"total_{name}": count for name, count in asdict(snapshot.trend.outcomes.totals).items()},
    )
    if state.first_watched_at is None or now < state.first_watched_at:
        FleetState.change(first_watched_at=Sample.objects.earliest("at").at)


def count_jobs(before: Trend, snapshot: Snapshot, now: datetime) -> None:
    """Call in the transaction that stores the trend, so that no job is counted twice or not at all."""
    trend = snapshot.trend
    record = trend.outcomes
    if snapshot.demand is None and not record.latest.known:
        return
    last = QueueDay.objects.filter(latest=True).first()
    read_at = last.read_at if last else now
    today = last
    if today is None or today.day != now.date():
        QueueDay.objects.filter(latest=True).update(latest=False)
        today = QueueDay.objects.get_or_create(day=now.date(), defaults={"read_at": read_at})[0]
    minutes = (now - read_at).total_seconds() / 60
    was_read = snapshot.demand is not None and 0 < minutes <= LONGEST_GAP_HOURS * 60
    QueueDay.objects.filter(day=today.day).update(
        **asdict(today.outcomes + record.latest),
        untimed=today.untimed + record.untimed,
        started=today.started + trend.total_started - before.total_started,
        late=today.late + trend.total_late - before.total_late,
        read_minutes=today.read_minutes + (minutes if was_read else 0),
        read_at=now if snapshot.demand else read_at,
        total_started=trend.total_started,
        total_late=trend.total_late,
        latest=True,
    )


def _quarter(at: datetime) -> int:
    return int(at.timestamp() // (LASTING_EVERY_MINUTES * 60))
