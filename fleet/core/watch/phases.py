"""Carries one worker forward by one watch: its status, cost, output and phase."""

from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core.forecast.belief import CONFIRMS_AFTER
from fleet.core.guard.transitions import entered, listed_price, started, stopped, with_tally
from fleet.core.money import accrual
from fleet.core.values.market import Price, Rental, RentalStatus
from fleet.core.values.timeouts import expected_warmup_minutes, passes_benchmark
from fleet.core.values.worker import BOOTING, HALTED, Phase, Worker
from fleet.core.watch import outbid
from fleet.core.watch.output import Progress, progress
from fleet.core.watch.sight import Sight, minutes_between

# vast.ai goes on showing the old status for a minute or so after a stop or a start.
STATUS_LAG = timedelta(minutes=5)
# A Curio node notices a cordon at its next poll, up to 30 seconds later.
CORDON_LAG = timedelta(seconds=45)
LONGEST_STOPPED_STEP_MINUTES = 24 * 60.0
# A price that has moved outside these shares of the known one is believed once the next listing is as far off.
PLAUSIBLE_FALL = 0.8
PLAUSIBLE_RISE = 5
_HOLDS_NOTHING = frozenset({RentalStatus.LOADING, RentalStatus.STOPPED, RentalStatus.EXITED})


def advanced(worker: Worker, rental: Rental | None, sight: Sight, books: accrual.Books) -> Worker:
    """`rental` is None when this watch learned nothing about the instance."""
    before = worker
    if rental is not None:
        worker = _with_terms(worker, rental)
    runs = rental is not None and rental.status is RentalStatus.RUNNING
    worker = _accrued(worker, rental, progress(worker, sight, runs=runs), sight, books)
    if worker.tally.name_unknown and sight.demand and (sight.queue is None or worker.name in sight.queue):
        worker = with_tally(worker, name_unknown=False)
    if not worker.tally.passed_benchmark and passes_benchmark(worker, sight.policy):
        worker = with_tally(worker, passed_benchmark=True)
    if worker.phase is Phase.DRAINING:
        was = before.tally.output
        output = worker.tally.output
        missed_cordon = output.present and not output.cordoned and (not was.present or was.cordoned)
        drained = not missed_cordon and _is_drained(before, worker, rental, sight)
        held_job_at = worker.tally.held_job_at
        if worker.running:
            held_job_at = sight.now
        elif worker.running == 0:
            held_job_at = None
        return with_tally(worker, drained=drained, missed_cordon=missed_cordon, held_job_at=held_job_at)
    if rental is None:
        return worker
    return outbid.explained(_next_phase(before, worker, sight), rental)


def _with_terms(worker: Worker, rental: Rental) -> Worker:
    price = listed_price(rental, worker.price)
    ends_at = rental.ends_at or worker.ends_at
    if _is_wild(price, worker):
        return with_tally(worker, doubted_per_hour=price.per_hour)
    if worker.tally.doubted_per_hour is not None:
        worker = with_tally(worker, doubted_per_hour=None)
    host = worker.host
    if rental.host and not host.machine_id:
        host = rental.host
    if price == worker.price and ends_at == worker.ends_at and host is worker.host:
        return worker
    if not price.download_per_gb:
        price = replace(price, download_per_gb=worker.price.download_per_gb)
    return replace(worker, price=price, ends_at=ends_at, host=host)


def _is_wild(price: Price, worker: Worker) -> bool:
    """One listing must neither spend the day's budget on paper, nor make room under the limits that isn't there."""
    known = worker.price.per_hour
    far_off = known > 0 and not known * PLAUSIBLE_FALL <= price.per_hour <= known * PLAUSIBLE_RISE
    return far_off and worker.tally.doubted_per_hour is None


def _accrued(worker: Worker, rental: Rental | None, made: Progress, sight: Sight, books: accrual.Books) -> Worker:
    now = sight.now
    tally = worker.tally
    since, until = accrual.span(worker, now)
    downloaded = tally.download_due and worker.ready_at is not None
    traffic = accrual.download_usd(worker, books) if downloaded else 0.0
    status = rental.status if rental else None
    cost = accrual.cost(worker, status, (until - since).total_seconds() / 3600, made.done, traffic, now)
    cost = accrual.with_failures(worker, cost, made.failed)
    books.enter(worker, cost, since, until, made.busy_hours)
    job_usd = 0.0
    if not (made.done or made.failed):
        job_usd = accrual.job_usd_today(worker, now) + cost.working
    return replace(
        worker,
        status=status or worker.status,
        status_message=rental.status_message if rental else worker.status_message,
        running=made.running,
        idle_since=_idle_since(worker, made, now),
        jobs=worker.jobs + made.done,
        failed_jobs=worker.failed_jobs + made.failed,
        busy_hours=worker.busy_hours + made.busy_hours,
        busy_jobs=worker.busy_jobs + (made.done if made.busy_hours else 0),
        spent_usd=worker.spent_usd + cost.usd,
        tally=replace(
            tally,
            gpu_use=rental.gpu_use if rental else None,
            gpu_celsius=rental.gpu_celsius if rental else None,
            accrued_until=until,
            download_due=tally.download_due and not downloaded,
            booting_usd=accrual.booting_today(worker, now) + cost.booting,
            job_usd=job_usd,
            status_minutes=_status_minutes(worker, status, made, sight),
            excused_minutes=_excused_minutes(worker, sight, seen=rental is not None),
            boot_unseen=tally.boot_unseen
            or (worker.phase in BOOTING and not sight.follows_last_reading and sight.gap_minutes > 0),
            output=made.output,
        ),
    )


def _idle_since(worker: Worker, made: Progress, now: datetime) -> datetime | None:
    if made.running != 0 or worker.ready_at is None:
        return None
    if made.done:
        return now
    return min(worker.idle_since or now, now)


def _status_minutes(worker: Worker, status: RentalStatus | None, made: Progress, sight: Sight) -> float:
    """A host that vast.ai has lost touch with is not offline while it finishes jobs."""
    if made.done or (status is not None and status is not worker.status):
        return 0.0
    if status is not None and sight.can_judge_workers:
        return worker.tally.status_minutes + sight.minutes
    return worker.tally.status_minutes


def _excused_minutes(worker: Worker, sight: Sight, *, seen: bool) -> float:
    if worker.phase is Phase.WORKING:
        return 0.0
    in_phase = minutes_between(worker.phase_since, sight.now)
    unjudged = min(sight.gap_minutes, in_phase) - _judged_minutes(worker.phase, sight, seen=seen)
    # The upper bound brings a deadline back with a clock that was put back.
    return min(worker.tally.excused_minutes + max(unjudged, 0.0), in_phase)


def _judged_minutes(phase: Phase, sight: Sight, *, seen: bool) -> float:
    if phase is Phase.STOPPED:
        # Its deadline is days off, so rare watches may vouch for more, and it doesn't depend on the queue.
        if seen and sight.has_credit:
            return min(sight.gap_minutes, LONGEST_STOPPED_STEP_MINUTES)
        return 0.0
    if phase in (Phase.DRAINING, Phase.OUTBID) or (seen and sight.can_judge_workers):
        return sight.minutes
    return 0.0


def _is_drained(before: Worker, worker: Worker, rental: Rental | None, sight: Sight) -> bool:
    if sight.started_at < worker.phase_since <= sight.now:
        return False
    if rental is not None and rental.status in _HOLDS_NOTHING:
        return True
    if _has_exited(before, worker, sight):
        return True
    if worker.running != 0 or _load_read_at(worker, sight) - worker.phase_since < CORDON_LAG:
        return False
    # A queue that can't drain may hand it another job at any moment, unless it has stopped taking them.
    no_work_waits = sight.demand is not None and sight.demand.pending == 0
    stayed_idle = before.running == 0 and before.jobs == worker.jobs
    return worker.tally.output.cordoned or no_work_waits or stayed_idle


def _has_exited(before: Worker, worker: Worker, sight: Sight) -> bool:
    """Many workers end when their drain does. Where a silent one drops from the list too, it must have been idle."""
    if sight.demand is None or not sight.lists_most_workers or not worker.has_left_queue or worker.running:
        return False
    return (
        before.tally.drained or not sight.demand.drops_silent or (before.running == 0 and before.tally.output.cordoned)
    )


def _load_read_at(worker: Worker, sight: Sight) -> datetime:
    entry = sight.entry(worker)
    if worker.check_in is None or worker.check_in.running is None or (entry and entry.running is not None):
        return sight.started_at
    return worker.check_in.at


def _next_phase(before: Worker, worker: Worker, sight: Sight) -> Worker:
    now = sight.now
    status = worker.status
    if worker.phase is Phase.WORKING and status is not RentalStatus.STOPPED:
        revived = before.status is RentalStatus.EXITED and status is RentalStatus.RUNNING and not _is_up_again(worker)
        if (revived or status is RentalStatus.LOADING) and not worker.running:
            return started(worker, now)
        return worker
    if (worker.phase in HALTED) != (status is RentalStatus.STOPPED):
        if _listing_lags(before, worker, sight):
            return worker
        if status is RentalStatus.STOPPED:
            return with_tally(outbid.halted(before, worker, sight), stop_in_doubt=True)
        if status in (RentalStatus.LOADING, RentalStatus.RUNNING):
            worker = started(worker, now)
    elif worker.tally.stop_in_doubt and abs(sight.started_at - worker.phase_since) >= CONFIRMS_AFTER:
        # The credit may have run out just after it was last read.
        if not sight.has_credit:
            return stopped(worker, now)
        return with_tally(worker, stop_in_doubt=False)
    return _next_boot_phase(worker, sight)


def _next_boot_phase(worker: Worker, sight: Sight) -> Worker:
    now = sight.now
    status = worker.status
    if worker.phase is Phase.WARMING and status in (RentalStatus.LOADING, RentalStatus.EXITED):
        # It starts over, but keeps its deadline, or a crash loop would never end.
        return with_tally(worker, boot_unseen=True)
    if worker.phase is Phase.LOADING and status is RentalStatus.RUNNING:
        worker = entered(worker, Phase.WARMING, now)
    if worker.phase is Phase.WARMING and status is RentalStatus.RUNNING and _is_up(worker, sight):
        worker = replace(entered(worker, Phase.WORKING, now), ready_at=now)
    return worker


def _is_up_again(worker: Worker) -> bool:
    """With nothing to say when it will be, a worker whose container is back has to be taken as up."""
    output = worker.tally.output
    return output.present or not (output.listed or worker.check_in)


def _listing_lags(before: Worker, worker: Worker, sight: Sight) -> bool:
    """Whether a status that contradicts the phase may be older than our own stop or start."""
    if sight.started_at < worker.phase_since <= sight.now:
        return True
    return worker.status is before.status and abs(sight.started_at - worker.phase_since) < STATUS_LAG


def _is_up(worker: Worker, sight: Sight) -> bool:
    said = worker.reported_phase
    listed = sight.queue is not None and worker.name in sight.queue
    if said == "working" or (listed and (worker.running or worker.jobs)):
        return True
    if said:
        return False
    if sight.queue is not None and worker.name and not worker.unmatched:
        return listed
    warm = minutes_between(worker.phase_since, sight.now) >= expected_warmup_minutes(worker.host, sight.policy)
    return warm and sight.demand is not None
