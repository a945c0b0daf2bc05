"""How a search's rows are shared between the lowest prices on demand and the lowest bids.

vast.ai sorts by one price at a time. An offer with a low bid may be dear on demand, far down that list or over
max_offer_usd_per_hour, so with bids on, half of the rows go to the lowest bids among the offers that the others miss.
"""

from collections.abc import Sequence
from dataclasses import replace

from fleet.core.values.market import Quote
from fleet.core.values.policy import PolicyValues

ANY_USD_PER_HOUR = 1000.0


def rows_for_bids(policy: PolicyValues, rows: int) -> int:
    if policy.use_bids:
        return rows // 2
    return 0


def for_bids(policy: PolicyValues) -> PolicyValues:
    """Policy's filter for that half: its price limit holds for the bid, and not for the price on demand."""
    if policy.use_bids:
        return replace(policy, max_offer_usd_per_hour=ANY_USD_PER_HOUR)
    return policy


def joined(policy: PolicyValues, cheapest: Sequence[Quote], lowest_bids: Sequence[Quote]) -> tuple[Quote, ...]:
    """Each offer once, cheapest on demand first, without those that are too dear even as a bid."""
    most = policy.max_offer_usd_per_hour
    affordable = [quote for quote in lowest_bids if _least_usd_per_hour(quote) <= most]
    affordable.sort(key=lambda quote: quote.price.per_hour)
    return tuple({quote.id: quote for quote in (*cheapest, *affordable)}.values())


def among(policy: PolicyValues, offered: Sequence[Quote], rows: int) -> tuple[Quote, ...]:
    """What both halves would find in a whole market, which comes cheapest first."""
    bid_rows = rows_for_bids(policy, rows)
    if not bid_rows:
        return tuple(offered[:rows])
    most = policy.max_offer_usd_per_hour
    cheapest = [quote for quote in offered[: rows - bid_rows] if quote.price.per_hour <= most]
    lowest_bids = sorted(offered[len(cheapest) :], key=lambda quote: quote.min_bid or quote.price.gpu_per_hour)
    return joined(policy, cheapest, lowest_bids[:bid_rows])


def _least_usd_per_hour(quote: Quote) -> float:
    if quote.min_bid is None:
        return quote.price.per_hour
    return min(quote.at_bid(quote.min_bid).price.per_hour, quote.price.per_hour)
