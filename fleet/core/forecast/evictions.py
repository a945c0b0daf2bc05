"""How often a bid is evicted, and whether an evicted one comes back.

Nobody has measured the market's rate, and it can change at any time. So every rate has a chance of being the true one.
Quiet hours favour the low rates and evictions the high ones, and as time passes the chances drift back to even. No rate
is ever ruled out, which is why a few evictions undo a week of calm, and why a bad day is forgiven.
"""

import math
from bisect import bisect_left
from datetime import datetime
from itertools import accumulate

from fleet.core.estimates import UNTRIED, typical_boot_minutes
from fleet.core.values.average import blend
from fleet.core.values.records import BidRecord
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import ACTIVE

RATES = tuple(0.02 * 2 ** (step / 2) for step in range(17))  # evictions in an hour of one bid, up to about 5
MARKET_LASTS_HOURS = 72.0
PRIOR_EVICTIONS = 1.5  # the evidence that the market's rate is worth for one machine
USUAL_RETURNS_PER_HOUR = 0.3  # until some have been waited for
BOOTS_IN_HAND = 0.25  # for a fleet that is all bids


def chances(record: BidRecord, now: datetime) -> tuple[float, ...]:
    even = 1 / len(RATES)
    if record.learned_at is None or len(record.chances) != len(RATES):
        return (even,) * len(RATES)
    kept = math.exp(-abs(now - record.learned_at).total_seconds() / 3600 / MARKET_LASTS_HOURS)
    return tuple(even + (chance - even) * kept for chance in record.chances)


def chances_after(record: BidRecord, hours: float, evictions: int, now: datetime) -> tuple[float, ...]:
    """Once bids have held their GPUs for that many more hours, and that many have lost them."""
    fits = [evictions * math.log(rate) - rate * hours for rate in RATES]
    best = max(fits)
    weights = [max(chance, 1e-9) * math.exp(fit - best) for chance, fit in zip(chances(record, now), fits, strict=True)]
    total = sum(weights)
    return tuple(weight / total for weight in weights)


def market_rate(snapshot: Snapshot, now: datetime, certainty: float = 0.5) -> float:
    """The evictions an hour that the true rate is, with that certainty, no higher than."""
    below = list(accumulate(chances(snapshot.notes.bids, now)))
    return RATES[min(bisect_left(below, certainty), len(RATES) - 1)]


def machine_factor(snapshot: Snapshot, machine_id: int) -> float:
    """How often it has evicted, as a multiple of all machines. It is a multiple so that it turns with the market."""
    own = snapshot.machines.get(machine_id, UNTRIED)
    everywhere = snapshot.notes.bids
    if everywhere.hours:
        expected = own.bid_hours * everywhere.evictions / everywhere.hours
    else:
        expected = 0.0
    return blend(own.evictions, expected, 1.0, PRIOR_EVICTIONS)


def returns_per_hour(record: BidRecord, waited_hours: float) -> float:
    """For a worker that has been outbid for that long. Many never come back, so each hour makes it less likely."""
    usual = blend(record.returns, record.waited_hours, USUAL_RETURNS_PER_HOUR, 1 / USUAL_RETURNS_PER_HOUR)
    return usual / (1 + waited_hours)


def wait_in_hand(snapshot: Snapshot) -> float:
    """The hours of the wait that plans leave unused, so that an evicted bid can be replaced with no job late."""
    if not snapshot.policy.use_bids:
        return 0.0
    workers = [worker for worker in snapshot.workers if worker.phase in ACTIVE]
    on_bids = sum(worker.slots for worker in workers if worker.price.is_bid)
    share = on_bids / max(sum(worker.slots for worker in workers), 1)
    boot = typical_boot_minutes(snapshot)
    return share * min(BOOTS_IN_HAND * boot, max(snapshot.policy.max_wait_minutes - boot, 0.0) / 2) / 60
