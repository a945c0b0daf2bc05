"""A create can't cap its price, so an offer is read again just before it is rented."""

from fleet.core.values.market import Quote

LEAST_BID = 0.001  # that vast.ai takes, in dollars an hour


def repriced(chosen: Quote, current: Quote, tolerance: float) -> tuple[Quote, str]:
    """The offer as it stands, on the chosen terms, and why it is no longer the one that was chosen, if it isn't.

    A bid is never raised to meet a floor, which may be the echo of a bid of ours.
    """
    if chosen.price.is_bid:
        bid = chosen.price.gpu_per_hour
        current = current.at_bid(bid)
        flaw = bid_flaw(current)
        if flaw:
            return current, f"Offer {current.id} has changed: {flaw}."
    was = chosen.price.per_hour
    now = current.price.per_hour
    return current, f"Offer {current.id} has gone up from ${was:.3f}/h to ${now:.3f}/h." * (now > was * tolerance)


def bid_flaw(quote: Quote) -> str:
    """Why this bid can't be placed, as a short phrase, or ""."""
    bid = quote.price.gpu_per_hour
    on_demand = quote.price.on_demand_per_hour or 0.0
    if quote.min_bid is None:
        return "it names no lowest bid"
    if bid > on_demand:
        return f"a bid of ${bid:.3f}/h is above its on-demand price of ${on_demand:.3f}/h"
    if not bid >= (least := max(quote.min_bid, LEAST_BID)):
        return f"a bid of ${bid:.3f}/h is under its lowest bid of ${least:.3f}/h"
    return ""
