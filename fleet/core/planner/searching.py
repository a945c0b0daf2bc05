"""How many offers a search asks for, and which of them are kept.

vast.ai can sort by price, but not by what a job would cost us. The best value often has several GPUs or a fast one, and
so lies far down its list.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core.forecast import estimates
from fleet.core.planner import bidding, ranking
from fleet.core.values.market import QUOTE_LIFETIME, SEARCH_ROWS, Quote
from fleet.core.values.snapshot import Snapshot

# vast.ai allows 20,000 a day. The rest is left for rechecks and for the operator's own searches.
DAILY_ROWS = 18_000
ROWS_FOR_LOOKING = 2_500  # that deep searches leave for people and the model
DEEPEST_ROWS = 400
CHEAPEST_KEPT = 30  # whatever their value, for when a limit leaves little room


def rows_kept_for_plans(now: datetime) -> int:
    """Enough for an ordinary search every ten minutes, until the quota resets at midnight UTC."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
    return math.ceil((midnight - now) / QUOTE_LIFETIME) * SEARCH_ROWS


def rows_to_ask(rows_left: int, now: datetime) -> int:
    """What earlier searches of the day left unused lets this one go deeper."""
    spare = rows_left - rows_kept_for_plans(now) - ROWS_FOR_LOOKING
    return min(SEARCH_ROWS + max(spare, 0), DEEPEST_ROWS)


def shortlist(snapshot: Snapshot, quotes: Sequence[Quote]) -> tuple[Quote, ...]:
    """Of offers that come cheapest first, the very cheapest and the best value, in the same order."""
    if len(quotes) <= SEARCH_ROWS:
        return tuple(quotes)
    snapshot = replace(snapshot, machines={})  # The records of machines that we have no offer from aren't loaded.
    stay = ranking.least_stay_hours(snapshot)
    wanted = estimates.useful(snapshot, math.inf)
    best = sorted(
        bidding.on_best_terms(snapshot, quotes[CHEAPEST_KEPT:]),
        key=lambda quote: ranking.appraisal(snapshot, quote, stay, wanted, math.inf).usd_per_job,
    )
    kept = {quote.id for quote in (*quotes[:CHEAPEST_KEPT], *best[: SEARCH_ROWS - CHEAPEST_KEPT])}
    return tuple(quote for quote in quotes if quote.id in kept)
