"""Whether to take an offer on demand or bid for it. A bid is ranked at its price plus what its evictions will cost.

We bid the offer's lowest bid and no more, and never raise it. A floor that only echoes a bid of ours can therefore not
be driven up, and a rival who wants the GPUs tends to pay far more than any margin.
"""

import math
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime

from fleet.core.forecast import estimates, evictions, need
from fleet.core.forecast.due_jobs import deadlines
from fleet.core.guard.repricing import LEAST_BID
from fleet.core.values.market import Price, Quote
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import ACTIVE

HOPEFUL_BIDS = 3.0  # the bid of this number is priced at the rate that is as likely too low as too high


def on_best_terms(snapshot: Snapshot, quotes: Iterable[Quote], gap: need.Gap | None = None) -> Iterable[Quote]:
    """Each offer once: as a bid where that should cost less. A probe of our own image must not be cut short."""
    now = snapshot.listed_at
    if not snapshot.policy.use_bids or snapshot.health.halted_at or not now or (gap and _is_urgent(snapshot, gap, now)):
        return quotes
    market = _market_rate(snapshot)
    return [_cheaper_form(snapshot, quote, market) for quote in quotes]


def full_price(snapshot: Snapshot, quote: Quote) -> Price:
    """With a bid's evictions."""
    if quote.price.is_bid:
        return _full_price(snapshot, quote, _market_rate(snapshot))
    return quote.price


def terms(snapshot: Snapshot, quote: Quote) -> str:
    """The sentence that a launch's reason adds for a bid."""
    if not quote.price.is_bid:
        return ""
    rate = _market_rate(snapshot) * evictions.machine_factor(snapshot, quote.host.machine_id)
    return (
        f" It is a bid, and would cost ${quote.price.on_demand.per_hour:.2f}/h on demand. "
        f"The cost of a job allows for an eviction every {1 / rate:.1f} hours."
    )


def _is_urgent(snapshot: Snapshot, gap: need.Gap, now: datetime) -> bool:
    """Whether a floor is about to start, or jobs will be late within a boot. Neither leaves time for a second try."""
    if (gap.instances or gap.for_floor) and gap.floor.hours < math.inf:
        return True
    demand = snapshot.known_demand(now)
    if demand is None:
        return False
    due = deadlines(snapshot, demand, now, wait=snapshot.policy.max_wait_minutes / 60, rate=0.0, ahead=0.0)
    miss = due.first_miss(gap.capacity)
    return miss is not None and miss * 60 < estimates.typical_boot_minutes(snapshot)


def _market_rate(snapshot: Snapshot) -> float:
    """The first bid is priced with hope and each further one with more caution.

    So we start with few, and try one again once a bad day has faded. With much evidence, hope and caution agree.
    """
    bids = 1 + sum(worker.price.is_bid and worker.phase in ACTIVE for worker in snapshot.workers)
    now = snapshot.listed_at
    if now:
        return evictions.market_rate(snapshot, now, bids / (bids + HOPEFUL_BIDS))
    return evictions.RATES[-1]


def _cheaper_form(snapshot: Snapshot, quote: Quote, market: float) -> Quote:
    if quote.min_bid is None or quote.min_bid >= quote.price.gpu_per_hour:
        return quote
    bid = quote.at_bid(max(quote.min_bid, LEAST_BID))
    if _full_price(snapshot, bid, market).per_hour < quote.price.per_hour:
        return bid
    return quote


def _full_price(snapshot: Snapshot, bid: Quote, market: float) -> Price:
    """Each eviction costs the jobs in hand and a successor's start. The successor is a bid too, and may be evicted."""
    host = bid.host
    price = bid.price
    rate = market * evictions.machine_factor(snapshot, host.machine_id)
    job_hours = estimates.gpus_used(snapshot, host) / estimates.host_rate(snapshot, host)
    boot_hours = estimates.boot_minutes(snapshot, host) / 60
    start = estimates.start_usd(snapshot, host, price) * _tries(rate * boot_hours)
    lost = price.per_hour * (_tries(rate * job_hours) - 1)
    return replace(price, gpu_per_hour=price.gpu_per_hour + lost + rate * start)


def _tries(evictions_meanwhile: float) -> float:
    """How many times its own length it takes to get through something that starts over at each eviction."""
    if evictions_meanwhile > 0:
        return math.expm1(min(evictions_meanwhile, 50.0)) / evictions_meanwhile
    return 1.0
