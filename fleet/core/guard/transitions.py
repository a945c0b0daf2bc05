"""How a worker's record changes when we act on it."""

from dataclasses import replace
from datetime import datetime
from typing import Unpack

from fleet.core import estimates, slots
from fleet.core.estimates import traffic_per_hour
from fleet.core.guard.eligibility import exclusion
from fleet.core.money.accrual import Books, settle
from fleet.core.values.market import Host, Price, Quote, Rental, RentalStatus
from fleet.core.values.policy import PolicyValues
from fleet.core.values.records import WatchNotes
from fleet.core.values.snapshot import Snapshot, Update
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.worker import Launch, Output, Phase, Purpose, Tally, TallyChanges, Worker

UNWANTED_REMEMBERED = 50


def with_step(snapshot: Snapshot, step: Step, now: datetime, *, label: str = "") -> Snapshot:
    """The fleet once the step is admitted, before any call is made. A launch adds a worker under `label`, last."""
    if step.kind is StepKind.LAUNCH:
        worker = requested(step, label or f"planned-{len(snapshot.workers)}", snapshot.policy, now)
        worker = replace(worker, workers_per_gpu=slots.for_launch(snapshot, worker.host))
        traffic = traffic_per_hour(snapshot, worker.host, worker.price)
        if traffic:
            worker = with_tally(worker, traffic_per_hour=traffic)
        if step.quote and step.quote.price.is_bid:
            worker = with_tally(worker, instead_per_hour=_usd_per_hour_without_bids(snapshot, step.quote, now))
        return replace(snapshot, workers=(*snapshot.workers, worker))
    workers = (_stepped(worker, step, now) if worker.label == step.label else worker for worker in snapshot.workers)
    return replace(snapshot, workers=tuple(workers))


def _stepped(worker: Worker, step: Step, now: datetime) -> Worker:
    if step.kind is not StepKind.RELEASE:
        return with_intent(step.kind, worker, now)
    may_finish = step.purpose in (Purpose.SURPLUS, Purpose.MAKING_WAY)
    if worker.tally.may_finish and not may_finish:
        # This release allows max_drain_minutes from now, like any other, and no more.
        worker = entered(worker, Phase.DRAINING, now)
    for_good = worker.tally.replaced or step.replaces or step.purpose is Purpose.MAKING_WAY
    return with_tally(released(worker, now), may_finish=may_finish, replaced=for_good)


def with_intent(kind: StepKind, worker: Worker, now: datetime) -> Worker:
    """What the intent alone does to a worker. A stop counts only once vast.ai has agreed to it."""
    changes = {
        StepKind.RELEASE: released,
        StepKind.RESUME: resumed,
        StepKind.DESTROY: condemned,
        StepKind.START: started,
        StepKind.STOP: _asked_to_stop,
    }
    if kind in changes:
        return changes[kind](worker, now)
    return worker


def requested(step: Step, label: str, policy: PolicyValues, now: datetime) -> Worker:
    quote = step.quote
    if quote is None:
        raise ValueError("Only a launch, which has a quote, requests a worker.")
    return Worker(
        label=label,
        name=label,
        host=quote.host,
        price=quote.price,
        requested_at=now,
        phase=Phase.REQUESTED,
        phase_since=now,
        offer_id=quote.id,
        purpose=step.purpose,
        version=policy.worker_version,
        ends_at=quote.ends_at,
        tally=Tally(accrued_until=now, agreed_per_hour=quote.price.per_hour, download_due=True, launch=Launch.NEW),
    )


def created(worker: Worker, instance_id: int, now: datetime) -> Worker:
    """A worker that was released while its create was in doubt stays released."""
    worker = replace(worker, instance_id=instance_id)
    if worker.phase is Phase.REQUESTED:
        return entered(worker, Phase.LOADING, now)
    return worker


def released(worker: Worker, now: datetime) -> Worker:
    if worker.phase is Phase.DRAINING:
        return worker
    return with_tally(
        entered(worker, Phase.DRAINING, now),
        drained=False,
        released_stopped=worker.is_stopped,
        # A job may have begun since the last reading, and Celery may have fetched the one after it.
        last_job=worker.jobs + worker.failed_jobs + 3 * max(worker.running or 0, worker.slots),
        held_job_at=now if worker.running else None,
    )


def resumed(worker: Worker, now: datetime) -> Worker:
    if worker.phase is Phase.WORKING:
        return with_tally(worker, uncordoned_at=now)
    if worker.in_doubt:
        phase = Phase.REQUESTED
    elif worker.ready_at:
        phase = Phase.WORKING
    elif worker.status is RentalStatus.RUNNING:
        phase = Phase.WARMING
    else:
        phase = Phase.LOADING
    return with_tally(entered(worker, phase, now), drained=False, replaced=False, jobs_at_resume=worker.jobs)


def condemned(worker: Worker, now: datetime) -> Worker:
    return with_tally(released(worker, now), condemned=True)


def _asked_to_stop(worker: Worker, now: datetime) -> Worker:
    if worker.price.is_bid:
        return with_tally(worker, stop_asked_at=now)
    return worker


def stopped(worker: Worker, now: datetime) -> Worker:
    return replace(entered(worker, Phase.STOPPED, now), running=None, idle_since=None, fault=None)


def started(worker: Worker, now: datetime) -> Worker:
    """It boots again, so it has to become ready again."""
    worker = replace(entered(worker, Phase.LOADING, now), ready_at=None, fault=None)
    return with_tally(worker, boot_unseen=True, restarted_at=now, stop_asked_at=None)


def restarted(worker: Worker, now: datetime) -> Worker:
    """Its container starts again, so it has to warm up again. One that was released meanwhile stays released."""
    if worker.phase not in (Phase.WARMING, Phase.WORKING):
        return worker
    worker = replace(entered(worker, Phase.WARMING, now), ready_at=None, fault=None, running=None, idle_since=None)
    return with_tally(worker, boot_unseen=True, restarted_at=now)


def adopted(rental: Rental, name: str, now: datetime) -> Worker:
    worker = found(rental, f"vast-{rental.id}", name, now, now)
    if rental.status is RentalStatus.RUNNING:
        worker = replace(worker, phase=Phase.WORKING, ready_at=now)
    return with_tally(replace(worker, adopted=True), name_unknown=True, download_due=False)


def renamed(worker: Worker, name: str) -> Worker:
    """An adopted worker under another name is unmatched until the queue confirms that name."""
    if name == worker.name:
        return worker
    return with_tally(replace(worker, name=name, running=None, idle_since=None), name_unknown=True, output=Output())


def found(rental: Rental, label: str, name: str, billed_since: datetime, now: datetime) -> Worker:
    """An instance that we meet already rented."""
    price = listed_price(rental, Price(gpu_per_hour=0.0))
    phases = {RentalStatus.RUNNING: Phase.WARMING, RentalStatus.STOPPED: Phase.STOPPED}
    return Worker(
        label=label,
        name=name,
        host=rental.host or Host(machine_id=0),
        price=price,
        requested_at=min(rental.started_at or now, now),
        phase=phases.get(rental.status, Phase.LOADING),
        phase_since=now,
        instance_id=rental.id,
        status=rental.status,
        status_message=rental.status_message,
        ends_at=rental.ends_at,
        tally=Tally(accrued_until=billed_since, agreed_per_hour=price.per_hour or None, download_due=True),
    )


def listed_price(rental: Rental, known: Price) -> Price:
    """A listing doesn't say what a bid's GPUs cost on demand. Where we never knew, the bid counts as no discount."""
    price = rental.price or known
    if not (known.is_bid or rental.is_bid):
        return price
    return replace(price, on_demand_per_hour=known.on_demand_per_hour or price.on_demand_per_hour or price.gpu_per_hour)


def retired(snapshot: Snapshot, label: str, now: datetime) -> Update:
    """Closes the books on a worker that vast.ai has confirmed as gone, or surely never rented."""
    worker = snapshot.worker(label)
    if worker is None:
        return Update(snapshot=snapshot)
    books = Books(snapshot, now)
    final = entered(settle(worker, books), Phase.GONE, now)
    attempts = tuple(attempt for attempt in snapshot.health.attempts if attempt.failed or attempt.label != label)
    rest = replace(
        books.closed(snapshot),
        workers=tuple(other for other in snapshot.workers if other is not worker),
        health=replace(snapshot.health, attempts=attempts),
        notes=_with_retired(snapshot.notes, worker, now),
    )
    return Update(snapshot=rest, gone=(replace(final, running=None, idle_since=None),), costs=tuple(books.costs))


def _with_retired(notes: WatchNotes, worker: Worker, now: datetime) -> WatchNotes:
    if worker.status is None and worker.phase is Phase.DRAINING:
        notes = replace(notes, unwanted=(*notes.unwanted, worker.label)[-UNWANTED_REMEMBERED:])
    if worker.instance_id is None:
        return notes
    return replace(notes, retired=(*notes.retired, (worker.instance_id, now)))


def entered(worker: Worker, phase: Phase, now: datetime) -> Worker:
    tally = replace(worker.tally, excused_minutes=0.0, stop_in_doubt=False, stop_unexplained=False, may_finish=False)
    return replace(worker, phase=phase, phase_since=now, tally=tally)


def with_tally(worker: Worker, **changes: Unpack[TallyChanges]) -> Worker:
    return replace(worker, tally=replace(worker.tally, **changes))


def _usd_per_hour_without_bids(snapshot: Snapshot, bid: Quote, now: datetime) -> float:
    """What a bid's work would cost on the best on-demand offer. Its own full price would overstate the saving."""
    offers = [quote for quote in snapshot.quotes if not exclusion(snapshot, quote, now)]
    wanted = max(estimates.host_rate(snapshot, bid.host), snapshot.trend.most_work or 0.0)
    best = min([bid, *offers], key=lambda quote: _on_demand_usd_per_job(snapshot, quote, wanted))
    share = _on_demand_usd_per_job(snapshot, best, wanted) / _on_demand_usd_per_job(snapshot, bid, wanted)
    return share * bid.price.on_demand.per_hour


def _on_demand_usd_per_job(snapshot: Snapshot, quote: Quote, wanted: float) -> float:
    price = quote.price.on_demand
    start = estimates.start_usd(snapshot, quote.host, price)
    stay_hours = snapshot.tuning.floor_stay_hours
    return (price.per_hour + start / stay_hours) / min(estimates.host_rate(snapshot, quote.host), wanted)
