"""The offer cache, and the daily budget of search rows that fills it."""

import logging
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

from django.db.models import F

from fleet import clock, pools, store
from fleet.account import connections, gpus
from fleet.core.planner import ranking, searching
from fleet.core.rules import hosts
from fleet.core.values.market import QUOTE_LIFETIME, SEARCH_ROWS, Bound, Quote
from fleet.core.values.snapshot import Snapshot
from fleet.errors import FleetError
from fleet.models import FleetState, Offer, Policy, Pool, PoolState
from fleet.vast.errors import SearchQuotaSpent, VastError

logger = logging.getLogger(__name__)

DAILY_ROWS = ranking.DAILY_ROWS
LOOK_ROWS = 30
FEW_PREFERRED = 5
MOST_PREFERENCES_SEARCHED = 3
COLUMNS = [field.name for field in Offer._meta.fields if field.name not in ("row", "pool", "id")]


def refresh(*, force: bool = False, snapshot: Snapshot | None = None) -> bool:
    """Searches unless the cache is fresh, and says whether it did. Raises FleetError if the search fails."""
    if not force and _is_fresh(FleetState.current().quoted_at):
        return False
    snapshot = snapshot or store.load()
    now = clock.now()
    rows = ranking.rows_to_ask(DAILY_ROWS - _rows_spent(FleetState.current(), now), now)
    rows = max(rows // _pools_searching(now), 1)
    quotes = _search_both_prices(snapshot, rows, keep_for_planner=force)
    confirmed = tuple(rule for rule in snapshot.rules if rule.confirmed)
    if not quotes and confirmed != snapshot.rules:  # an unconfirmed rule yields when work would be late
        quotes = _search_both_prices(replace(snapshot, rules=confirmed), min(rows, SEARCH_ROWS), keep_for_planner=force)
    quotes = with_preferred(snapshot, ranking.shortlist(snapshot, quotes))
    with store.locked():
        Offer.objects.current().update(position=None)
        _cache(quotes, first=0)
        FleetState.change(quoted_at=clock.now())
    return True


def look_for(snapshot: Snapshot, *, keep: bool = True, rows: int = LOOK_ROWS) -> tuple[Quote, ...]:
    """A short search under a snapshot's Policy and rules, for what the cache may lack. What it keeps can be rented."""
    quotes = _search(snapshot, rows, keep_for_planner=True)
    if keep:
        with store.locked():
            _cache(quotes, first=SEARCH_ROWS)
    return quotes


def with_preferred(snapshot: Snapshot, quotes: tuple[Quote, ...]) -> tuple[Quote, ...]:
    """What a rule prefers may be far down vast.ai's list. If there is no quota to look for it, these will do."""
    for rule in hosts.preferences(snapshot, clock.now())[-MOST_PREFERENCES_SEARCHED:]:
        if sum(hosts.names(snapshot, rule, quote) for quote in quotes) < FEW_PREFERRED:
            with suppress(FleetError):
                found = look_for(hosts.insisting(snapshot, rule), keep=False)
                quotes = tuple({quote.id: quote for quote in (*quotes, *found)}.values())
    return quotes


def ranked() -> tuple[ranking.Ranked, ...]:
    """The cache, as the planner ranks it."""
    return ranking.ranked(store.load(), clock.now())


def cached(offer_id: int, *, may_bid: bool = False) -> Quote:
    """On demand, or with `may_bid` as a bid if the planner ranks it as one."""
    offer = Offer.objects.current().filter(id=offer_id).first()
    if offer:
        bids = (each.quote for each in ranked() if each.quote.price.is_bid) if may_bid else ()
        return next((bid for bid in bids if bid.id == offer_id), offer.quote)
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
        row = _row(current, offer.position)
        row.pk = offer.pk
        row.save()
    return current


def withdraw(offer_id: int) -> None:
    Offer.of_all_pools.filter(id=offer_id).update(position=None)


def forget() -> None:
    """For when the offer filter or the disk size has changed."""
    Offer.objects.current().update(position=None)
    FleetState.change(quoted_at=None)


def outdate() -> None:
    """For when a rule has changed what the next search finds. What is cached stays on offer until then."""
    for name in Pool.names():
        with pools.use(name):
            if _is_fresh(FleetState.current().quoted_at):
                FleetState.change(quoted_at=clock.now() - QUOTE_LIFETIME)


def _pools_searching(now: datetime) -> int:
    """This one, and those that have searched lately. One busy pool alone would use most of the day's rows."""
    lately = {"quoted_at__gt": now - 2 * QUOTE_LIFETIME}
    names = {pools.current(), *PoolState.objects.filter(**lately).values_list("pool_id", flat=True)}
    if FleetState.objects.filter(**lately).exists():
        names.add(pools.DEFAULT)
    return len(names)


def _search_both_prices(snapshot: Snapshot, rows: int, *, keep_for_planner: bool) -> tuple[Quote, ...]:
    policy = snapshot.policy
    bid_rows = searching.rows_for_bids(policy, rows)
    cheapest = _search(snapshot, rows - bid_rows, keep_for_planner=keep_for_planner)
    if not bid_rows:
        return cheapest
    seen_up_to = policy.max_offer_usd_per_hour
    if cheapest:
        seen_up_to = max(quote.price.per_hour for quote in cheapest)
    any_price = replace(snapshot, policy=searching.for_bids(policy))
    try:
        lowest_bids = _search(any_price, bid_rows, keep_for_planner=keep_for_planner, bids_from_usd=seen_up_to)
    except FleetError as error:
        if not cheapest:
            raise
        logger.warning("The search for low bids failed, so only the cheapest offers on demand are known. %s", error)
        return cheapest
    return searching.joined(policy, cheapest, lowest_bids)


def _search(
    snapshot: Snapshot, rows: int, *, keep_for_planner: bool, bids_from_usd: float | None = None
) -> tuple[Quote, ...]:
    """With `bids_from_usd`, it takes the lowest bids of the offers that cost at least that on demand."""
    where = hosts.where(snapshot, clock.now(), gpus.known(hosts.named_gpus(snapshot)))
    if not all(where.only.values()):
        return ()
    if bids_from_usd is not None:
        where = replace(where, bounds=(*where.bounds, Bound("usd_per_hour", ">=", bids_from_usd)))
    _spend_rows(rows, keep_for_planner=keep_for_planner)
    try:
        return connections.vast().search(snapshot.policy, rows, where, by_bid=bids_from_usd is not None)
    except SearchQuotaSpent as error:
        FleetState.change(search_blocked_until=error.resets_at)
        raise
    except VastError:
        # Every run tries again, so an outage would otherwise use up the rows, and stop launches until midnight.
        FleetState.change(search_rows=F("search_rows") - rows)
        raise


def _cache(quotes: tuple[Quote, ...], first: int) -> None:
    rows = {quote.id: _row(quote, position) for position, quote in enumerate(quotes, first)}
    Offer.objects.bulk_create(rows.values(), update_conflicts=True, unique_fields=["pool", "id"], update_fields=COLUMNS)


def _row(quote: Quote, position: int | None) -> Offer:
    row = Offer(seen_at=clock.now(), position=position)
    row.set_quote(quote)
    return row


def _is_fresh(at: datetime | None) -> bool:
    return at is not None and abs(clock.now() - at) < QUOTE_LIFETIME


def _rows_spent(state: FleetState, now: datetime) -> int:
    if state.search_day == now.date():
        return state.search_rows
    return 0


def _spend_rows(asked: int, *, keep_for_planner: bool) -> None:
    """Counts the rows asked for: whether vast.ai counts those or the ones returned is unknown."""
    now = clock.now()
    kept = ranking.rows_kept_for_plans(now) if keep_for_planner else 0
    with store.locked():
        state = FleetState.current()
        if state.search_blocked_until and now < state.search_blocked_until:
            raise FleetError(f"vast.ai's daily search quota is spent until {state.search_blocked_until:%H:%M} UTC.")
        rows = _rows_spent(state, now) + asked
        if rows + kept > DAILY_ROWS:
            raise FleetError("The rest of today's search quota is kept for the planner. It resets at 00:00 UTC.")
        FleetState.change(search_day=now.date(), search_rows=rows)
