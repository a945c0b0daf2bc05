"""Feeling for the size of a queue that hides it.

Curio's Snark Market shows 5-8 jobs however many it holds. While jobs always wait, it is deeper than what we sell.
Once provers have time for more, what we sell is its depth.
"""

from dataclasses import replace
from datetime import datetime

from fleet.core.forecast import snark_market, task_types
from fleet.core.values.average import Average
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.snark_market import Level

MEMORY_HOURS = 0.25
DEPTH_MEMORY_HOURS = 1.0
PRICE_MEMORY_HOURS = 12.0
CUSHION_HOURS = 2.0  # of the last worker's rent. Leaving forfeits the slots of the jobs that it had fetched.


def updated(snapshot: Snapshot, demand: Demand, completed: float, hours: float, now: datetime) -> Level | None:
    if not demand.self_limited:
        return None
    level = snapshot.trend.level or Level()
    if not snark_market.working(snapshot) and not task_types.own_sellers(snapshot, demand):
        return _unwatched(level)
    unpaid = _new_challenges(snapshot.demand, demand)
    paid = completed - task_types.sector_jobs_per_hour(demand) * hours - unpaid
    level = replace(
        level,
        watched_hours=level.watched_hours + hours,
        paid=level.paid.including(paid, hours, MEMORY_HOURS),
        unpaid=level.unpaid.including(unpaid, hours, MEMORY_HOURS),
        waiting=level.waiting.including(hours * (demand.pending > 0), hours, MEMORY_HOURS),
        seen_at=now,
        seen_usd=snark_market.proof_usd(snapshot, demand),
    )
    if level.seen_usd:
        level = replace(level, price=level.price.including(level.seen_usd * hours, hours, PRICE_MEMORY_HOURS))
    return _cushioned(snapshot, demand, _fathomed(level, paid, hours, now), hours)


def _fathomed(level: Level, paid: float, hours: float, now: datetime) -> Level:
    depth = level.depth.including(paid, hours, DEPTH_MEMORY_HOURS)
    if not level.saturated:
        level = replace(level, depth=depth, depth_at=now, excess=0.0)
        return replace(level, known_depth=level.depth_per_hour)
    level = replace(level, excess=max(level.excess + paid - level.known_depth * hours, 0.0))
    if level.has_deepened:
        return replace(level, depth=_outdated(level.depth, hours))
    # Leaving out the busy spells would make the market seem shallower than it is.
    if level.paid_per_hour > level.depth_per_hour:
        return replace(level, depth=depth)
    return level


def _unwatched(level: Level) -> Level:
    if not level.watched_hours:
        return level
    poor_looks = level.poor_looks + (level.cushion_usd < 0)
    return replace(
        Level(),
        seen_at=level.seen_at,
        seen_usd=level.seen_usd,
        cushion_usd=max(level.cushion_usd, 0),
        poor_looks=poor_looks,
    )


def _outdated(depth: Average, hours: float) -> Average:
    """The same figure with less evidence behind it, so that the next measurement soon takes its place."""
    if depth.weight > 0.01:
        kept = max(1 - hours / MEMORY_HOURS, 0.5)
    else:
        kept = 1.0
    return Average(amount=depth.amount * kept, weight=depth.weight * kept)


def _new_challenges(before: Demand | None, after: Demand) -> int:
    if before is None or before.sales is None or after.sales is None:
        return 0
    growth = after.sales.challenges - before.sales.challenges
    if growth >= 0:
        return growth
    return after.sales.challenges


def _cushioned(snapshot: Snapshot, demand: Demand, level: Level, hours: float) -> Level:
    """Adds what the best worker would have gained or lost alone."""
    workers = snark_market.working(snapshot)
    if not workers or snark_market.is_looking(level) or not snark_market.can_price(snapshot, demand):
        return level
    gain, rent = max((snark_market.gain_alone(snapshot, level, worker), worker.price.per_hour) for worker in workers)
    cushion = min(max(level.cushion_usd, 0.0) + gain * hours, CUSHION_HOURS * rent)
    proven = cushion >= CUSHION_HOURS * rent
    return replace(level, cushion_usd=cushion, poor_looks=0 if proven else level.poor_looks)
