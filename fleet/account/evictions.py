"""Looks for evidence that a stopped bid was outbid. vast.ai lists an eviction just as it lists a person's stop."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from fleet import clock, pools
from fleet.core.values.market import Rental, RentalStatus
from fleet.core.values.worker import ACTIVE, Worker
from fleet.errors import FleetError
from fleet.models import Instance, Policy
from fleet.vast.client import VastClient

NOTICE_COMES_WITHIN = timedelta(hours=1)
# A person's stop frees the GPUs, and a rival who takes them later is no evidence.
FLOOR_TELLS_FOR = timedelta(minutes=6)
RIVALS_MARGIN = 1.1  # an offer's lowest bid echoes our own, rounded
ASKING_TIME = timedelta(seconds=15)


def with_evidence(
    vast: VastClient, rentals: Sequence[Rental], workers: Sequence[Worker], renew_lease: Callable[[], None]
) -> list[Rental]:
    """Marks the rentals that were surely outbid. A call that fails is no evidence, and no error."""
    stopped = {rental.id for rental in rentals if rental.is_bid and rental.status is RentalStatus.STOPPED}
    bids = [worker for worker in workers if worker.instance_id in stopped and _is_in_question(worker)]
    if not bids:
        return list(rentals)
    renew_lease()
    try:
        notices = vast.outbid_notices()
    except FleetError:
        outbid = _priced_out(vast, bids, renew_lease)
    else:
        ahead = vast.clock_ahead or timedelta()
        outbid = {bid.instance_id for bid in bids if _is_about_this_stop(notices.get(bid.instance_id or 0), bid, ahead)}
    return [replace(rental, outbid=rental.id in outbid) for rental in rentals]


def _is_in_question(worker: Worker) -> bool:
    if worker.tally.stop_unexplained:
        return abs(clock.now() - worker.phase_since) < NOTICE_COMES_WITHIN
    return worker.phase in ACTIVE


def _is_about_this_stop(notice_at: datetime | None, worker: Worker, clock_ahead: timedelta) -> bool:
    restarted_at = worker.tally.restarted_at
    return notice_at is not None and (restarted_at is None or notice_at + clock_ahead >= restarted_at)


def _priced_out(vast: VastClient, bids: list[Worker], renew_lease: Callable[[], None]) -> set[int | None]:
    """Those whose offer now asks clearly more than their bid. One that is missing may only be slow to return."""
    until = clock.now() + ASKING_TIME
    outbid = set()
    for bid in bids:
        if bid.phase in ACTIVE:
            ran_until = bid.tally.accrued_until
        else:
            ran_until = bid.phase_since
        if bid.offer_id is None or ran_until is None or clock.now() - ran_until > FLOOR_TELLS_FOR:
            continue
        renew_lease()
        try:
            with pools.use(Instance.objects.pool_of(bid.label)):
                quote = vast.quote(bid.offer_id, Policy.current().values)
        except FleetError:
            break
        if quote and (quote.min_bid or 0.0) > RIVALS_MARGIN * bid.price.gpu_per_hour:
            outbid.add(bid.instance_id)
        if clock.now() > until:
            break
    return outbid
