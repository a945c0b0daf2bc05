"""What a bid's work would have cost without bids, which is what its saving is measured against.

That is seldom its own GPUs on demand: the offer with the best bid is not the one with the best full price. Every bid is
compared with the very best offer, since a fleet on demand keeps its bargains for days.
"""

from datetime import datetime

from fleet.core.forecast import estimates
from fleet.core.guard.eligibility import exclusion
from fleet.core.values.market import Quote
from fleet.core.values.snapshot import Snapshot


def usd_per_hour(snapshot: Snapshot, bid: Quote, now: datetime) -> float:
    offers = [quote for quote in snapshot.quotes if not exclusion(snapshot, quote, now)]
    wanted = max(estimates.host_rate(snapshot, bid.host), snapshot.trend.most_work or 0.0)
    best = min([bid, *offers], key=lambda quote: _usd_per_job(snapshot, quote, wanted))
    share = _usd_per_job(snapshot, best, wanted) / _usd_per_job(snapshot, bid, wanted)
    return share * bid.price.on_demand.per_hour


def _usd_per_job(snapshot: Snapshot, quote: Quote, wanted: float) -> float:
    price = quote.price.on_demand
    start = estimates.start_usd(snapshot, quote.host, price)
    stay_hours = snapshot.tuning.floor_stay_hours
    return (price.per_hour + start / stay_hours) / min(estimates.host_rate(snapshot, quote.host), wanted)
