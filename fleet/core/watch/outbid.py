"""Bids that lose their GPUs: telling that from a stop, learning from it, and how long to wait for them."""

from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core import estimates
from fleet.core.forecast import evictions
from fleet.core.guard.transitions import stopped, with_tally
from fleet.core.money.limits import launch_refusal
from fleet.core.rules import avoiding, is_unwanted_bid
from fleet.core.values.market import Quote, Rental, RentalStatus
from fleet.core.values.records import BidRecord
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import OUTBID_MINUTES, is_overdue
from fleet.core.values.words import dollars
from fleet.core.values.worker import ACTIVE, Phase, Worker
from fleet.core.watch.sight import Sight, minutes_between

# A stop whose answer was lost may show this much later.
OUR_STOP_SHOWS_WITHIN = timedelta(minutes=15)


def halted(before: Worker, worker: Worker, sight: Sight) -> Worker:
    """For a worker that is newly listed as stopped. vast.ai shows an eviction just as it shows any other stop."""
    now = sight.now
    asked_at = worker.tally.stop_asked_at
    ours = asked_at is not None and abs(now - asked_at) < OUR_STOP_SHOWS_WITHIN
    ended = worker.ends_at is not None and worker.ends_at <= now
    worker = stopped(worker, now)
    if not worker.price.is_bid or ours or ended or not sight.has_credit:
        return worker
    if before.status is None and before.ready_at is None:  # it never ran, so nobody stopped it and its disk is empty
        return replace(worker, phase=Phase.OUTBID, evictions=worker.evictions + 1)
    return with_tally(worker, stop_unexplained=True)


def explained(worker: Worker, rental: Rental) -> Worker:
    """Only evidence makes a stop an eviction, since a person who stops an instance means to keep its disk."""
    if not (worker.tally.stop_unexplained and rental.outbid):
        return worker
    return with_tally(replace(worker, phase=Phase.OUTBID, evictions=worker.evictions + 1), stop_unexplained=False)


def recorded(snapshot: Snapshot, before: Iterable[Worker], listed: Container[int], sight: Sight) -> Snapshot:
    """With what became of the bids since they were as `before`. A bid that wasn't listed would pass for a calm one."""
    was = {worker.label: worker for worker in before if worker.price.is_bid and worker.instance_id in listed}
    if not was:
        return snapshot
    old = snapshot.notes.bids
    machines = dict(snapshot.machines)
    record = old
    for worker in snapshot.workers:
        earlier = was.get(worker.label)
        if earlier:
            hours = max(min(sight.minutes, minutes_between(worker.requested_at, sight.now)), 0.0) / 60
            record = _with_worker(record, snapshot, earlier, worker, hours, sight.now)
            if earlier.phase in ACTIVE or worker.evictions > earlier.evictions:
                own = machines.get(worker.host.machine_id, estimates.UNTRIED)
                lost = worker.evictions - earlier.evictions
                machines[worker.host.machine_id] = replace(
                    own, bid_hours=own.bid_hours + hours, evictions=own.evictions + lost
                )
    chances = evictions.chances_after(old, record.hours - old.hours, record.evictions - old.evictions, sight.now)
    record = replace(record, chances=chances, learned_at=sight.now)
    return replace(snapshot, machines=machines, notes=replace(snapshot.notes, bids=record))


def _with_worker(
    record: BidRecord, snapshot: Snapshot, before: Worker, worker: Worker, hours: float, now: datetime
) -> BidRecord:
    price = worker.price
    evicted = worker.evictions - before.evictions
    if before.phase is Phase.OUTBID:
        return replace(
            record,
            waited_hours=record.waited_hours + hours,
            returns=record.returns + 1 if worker.phase in ACTIVE else record.returns,
            lost_usd=record.lost_usd + hours * price.disk_per_hour,
        )
    held = hours if before.phase in ACTIVE else 0.0
    billed = hours if worker.status is RentalStatus.RUNNING else 0.0
    return replace(
        record,
        hours=record.hours + held,
        evictions=record.evictions + evicted,
        discount_usd=record.discount_usd + billed * (_usd_without_bids(worker) - price.per_hour),
        lost_usd=record.lost_usd + (_boot_usd(snapshot, before, now) if evicted else 0.0),
    )


def _usd_without_bids(worker: Worker) -> float:
    return worker.tally.instead_per_hour or worker.price.on_demand.per_hour


def _boot_usd(snapshot: Snapshot, worker: Worker, now: datetime) -> float:
    """Of the boot that an eviction throws away. It is priced on demand, because its discount was counted as saved."""
    minutes = minutes_between(worker.tally.restarted_at or worker.requested_at, worker.ready_at or now)
    usd = max(minutes, 0.0) / 60 * _usd_without_bids(worker)
    if not worker.restarted and worker.status is RentalStatus.RUNNING:
        usd += snapshot.policy.download_gb * worker.price.download_per_gb
    return usd


def why_given_up(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    """Why an outbid worker is destroyed, or "" while it is worth waiting for.

    The planner counts it as nothing, and rents a successor only once the work needs one. Until then a wait costs only
    the disk, and a return saves the download.
    """
    if worker.tally.stop_in_doubt:
        return ""
    why = _unwanted(snapshot, worker, now)
    with suppress(Exception):  # The limits are enforced in the same pass, and must hold even when estimates fail.
        why = why or _in_the_way(snapshot, worker, now) or _too_dear(snapshot, worker, now)
    return why and f"{worker.title} was outbid, and {why}."


def _unwanted(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    if is_unwanted_bid(snapshot, worker):
        return "use_bids is off"
    if is_overdue(worker, snapshot.policy, now):
        return f"hasn't come back in {OUTBID_MINUTES // 60} hours"
    rule = avoiding(snapshot, worker.quote, now)
    if rule:
        return f"rule {rule.id} rules out its host"
    if not worker.adopted and worker.version != snapshot.policy.worker_version:
        return "would come back with an old version of the worker"
    since = worker.phase_since
    if any(other.phase in ACTIVE and not other.in_doubt and other.requested_at >= since for other in snapshot.workers):
        return "another has been rented since. Left alone, it could come back and bill"
    return ""


def _in_the_way(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    """A limit on one offer's price is no lack of room: giving this worker up wouldn't help a successor."""
    refusal = launch_refusal(snapshot, Quote(id=0, host=worker.host, price=worker.price.on_demand), now)
    if refusal and refusal.limit not in ("", "max_usd_per_job", "max_offer_usd_per_hour"):
        return f"a successor would need its room under {refusal.limit}"
    return ""


def _too_dear(snapshot: Snapshot, worker: Worker, now: datetime) -> str:
    if worker.tally.download_due:
        return "hadn't finished its boot, so its disk holds nothing worth waiting for"
    price = worker.price
    waited = max(minutes_between(worker.phase_since, now), 0.0) / 60
    restart = estimates.restart_minutes(snapshot.policy) / 60 * price.per_hour
    saving = max(estimates.start_usd(snapshot, worker.host, price) - restart, 0.0)
    if saving * evictions.returns_per_hour(snapshot.notes.bids, waited) >= price.disk_per_hour:
        return ""
    disk = dollars(price.disk_per_hour, 3)
    return f"its disk, at {disk}/h, costs more than the chance of saving {dollars(saving)} on a start"
