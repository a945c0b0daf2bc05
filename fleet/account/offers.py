"""The offer cache, and the daily budget of search rows that fills it."""

import math
from datetime import datetime, timedelta

from django.db.models import F

from fleet import clock, store
from fleet.account import connections
from fleet.core.planner import ranking
from fleet.core.values.market import QUOTE_LIFETIME, SEARCH_ROWS, Quote
from fleet.errors import FleetError
from fleet.models import FleetState, Offer, Policy
from fleet.vast.errors import SearchQuotaSpent, VastError

# vast.ai allows 20,000 a day. The rest is left for rechecks and for the operator's own searches.
DAILY_ROWS = 18_000
COLUMNS = [field.name for field in Offer._meta.fields if field.name != "id"]


def refresh(*, force: bool = False) -> bool:
    """Searches unless the cache is fresh, and says whether it did. Raises FleetError if the search fails."""
    if not force and _is_fresh(FleetState.current().quoted_at):
        return False
    _spend_rows(keep_for_planner=force)
    try:
        quotes = connections.vast().search(Policy.current().values)
    except SearchQuotaSpent as error:
        FleetState.change(search_blocked_until=error.resets_at)
        raise
    except VastError:
        # Every run tries again, so an outage would otherwise use up the rows, and stop launches until midnight.
        FleetState.change(search_rows=F("search_rows") - SEARCH_ROWS)
        raise
    with store.locked():
        Offer.objects.current().update(position=None)
        rows = {quote.id: _row(quote, position) for position, quote in enumerate(quotes)}
        Offer.objects.bulk_create(rows.values(), update_conflicts=True, unique_fields=["id"], update_fields=COLUMNS)
        FleetState.change(quoted_at=clock.now())
    return True


def ranked() -> tuple[ranking.Ranked, ...]:
    """The cache, as the planner ranks it."""
    return ranking.ranked(store.load(), clock.now())


def cached(offer_id: int) -> Quote:
    if offer := Offer.objects.current().filter(id=offer_id).first():
        return offer.quote
    raise FleetError(f"Offer {offer_id} isn't among the current offers.")


def recheck(quote: Quote) -> Quote:
    """The offer as it stands now, since a create can't cap its price. Raises FleetError if it can't be had."""
    offer = Offer.objects.current().filter(id=quote.id).first()
    try:
        current = connections.vast().quote(quote.id, Policy.current().values)
    except VastError as error:
        if offer and _is_fresh(offer.seen_at):
            return offer.quote
        raise FleetError(f"The price of offer {quote.id} can't be checked. {error}") from error
    if current is None:
        withdraw(quote.id)
        raise FleetError(f"Offer {quote.id} is gone.")
    if offer:
        _row(current, offer.position).save()
    return current


def withdraw(offer_id: int) -> None:
    Offer.objects.filter(id=offer_id).update(position=None)


def forget() -> None:
    """For when the offer filter or the disk size has changed."""
    Offer.objects.current().update(position=None)
    FleetState.change(quoted_at=None)


def _row(quote: Quote, position: int | None) -> Offer:
    row = Offer(seen_at=clock.now(), position=position)
    row.set_quote(quote)
    return row


def _is_fresh(at: datetime | None) -> bool:
    return at is not None and abs(clock.now() - at) < QUOTE_LIFETIME


def _spend_rows(*, keep_for_planner: bool) -> None:
    """Counts the rows asked for: whether vast.ai counts those or the ones returned is unknown."""
    now = clock.now()
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    kept = math.ceil((midnight - now) / QUOTE_LIFETIME) * SEARCH_ROWS if keep_for_planner else 0
    with store.locked():
        state = FleetState.current()
        if state.search_blocked_until and now < state.search_blocked_until:
            raise FleetError(f"vast.ai's daily search quota is spent until {state.search_blocked_until:%H:%M} UTC.")
        rows = (state.search_rows if state.search_day == now.date() else 0) + SEARCH_ROWS
        if rows + kept > DAILY_ROWS:
            raise FleetError("The rest of today's search quota is kept for the planner. It resets at 00:00 UTC.")
        FleetState.change(search_day=now.date(), search_rows=rows)
