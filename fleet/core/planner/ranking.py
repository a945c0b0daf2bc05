"""Offers in the order of what a job would cost on them, over the time that the worker is likely to stay.

A bid is ranked at its price plus what its evictions will cost. We bid the offer's lowest bid and never raise it, so a
floor that only echoes a bid of ours can't be driven up.

vast.ai can sort by price, but not by what a job would cost us. The best value often lies far down its list, so a search
asks for as many offers as the daily quota allows.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import NamedTuple

from fleet.core import estimates
from fleet.core.forecast import evictions, need
from fleet.core.forecast.sizing import deadlines
from fleet.core.forecast.spells import spells_above
from fleet.core.guard.eligibility import LEAST_BID, Exclusion, exclusion
from fleet.core.rules import hosts
from fleet.core.values.market import QUOTE_LIFETIME, SEARCH_ROWS, Price, Quote
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import hours_under_contract
from fleet.core.values.words import dollars
from fleet.core.values.worker import ACTIVE

PRICE_TOLERANCE = 1.10  # past this, an offer is no longer the one that was chosen, whatever the limits allow

HOPEFUL_BIDS = 3.0  # the bid of this number is priced at the rate that is as likely too low as too high

# vast.ai allows 20,000 a day. The rest is left for rechecks and for the operator's own searches.
DAILY_ROWS = 18_000
ROWS_FOR_LOOKING = 2_500  # that deep searches leave for people and the model
DEEPEST_ROWS = 400
CHEAPEST_KEPT = 30  # whatever their value, for when a limit leaves little room


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranked:
    quote: Quote
    jobs_per_hour: float
    boot_minutes: float
    usd_per_job: float
    in_time: bool = True  # ready before the work that it is for is due
    excluded: Exclusion | None = None
    # Only `ranked` fills these in. Its order goes by the first, which is `usd_per_job` weighed by the other two.
    ranked_at_usd: float = 0.0
    place_usd: float = 0.0  # for the place that it takes among max_instances, spread over its jobs
    is_preferred: bool = False


class _Weighed(NamedTuple):
    offer: Ranked
    place_usd: float
    favour: float

    @property
    def usd(self) -> float:
        return (self.offer.usd_per_job + self.place_usd) / self.favour


def ranked(snapshot: Snapshot, now: datetime) -> tuple[Ranked, ...]:
    """Best first, then those that can't be ready in time, then the excluded."""
    marked = (
        replace(
            each.offer,
            excluded=exclusion(snapshot, each.offer.quote, now),
            ranked_at_usd=each.usd,
            place_usd=each.place_usd,
            is_preferred=each.favour > 1,
        )
        for each in _weighed(snapshot, snapshot.quotes, need.gap(snapshot, now))
    )
    return tuple(sorted(marked, key=lambda offer: bool(offer.excluded)))


def appraised(snapshot: Snapshot, quotes: Iterable[Quote], gap: need.Gap) -> list[Ranked]:
    """Best first for this gap, whether or not they may be rented."""
    return [each.offer for each in _weighed(snapshot, quotes, gap)]


def _weighed(snapshot: Snapshot, quotes: Iterable[Quote], gap: need.Gap) -> list[_Weighed]:
    spell = spells_above(snapshot, gap.capacity.planned + gap.jobs_per_hour / 2).hours_left()
    stay = max(spell, least_stay_hours(snapshot))
    if gap.instances or gap.for_floor:
        stay = max(stay, snapshot.tuning.floor_stay_hours)
    wanted = _wanted(snapshot, gap)
    due = gap.floor.hours if gap.instances or gap.for_floor else math.inf
    if gap.first_miss is not None:
        due = min(due, gap.first_miss)
    work = snapshot.tuning.shortest_work_hours * estimates.time_scale(snapshot)
    # When no boot could make it, being quick still matters more than being cheap.
    due_minutes = max((due - work) * 60, estimates.typical_boot_minutes(snapshot) * snapshot.tuning.quick_boot)
    forms = on_best_terms(snapshot, quotes, gap)
    if gap.deadline and gap.first_miss and gap.for_work > gap.for_floor and snapshot.tuning.backlog_stay:
        wanted = max(gap.room, estimates.least_useful(snapshot.policy, snapshot.tuning))
        offers = [
            appraisal(snapshot, each, _stay_for_deadline(snapshot, each, gap), wanted, due_minutes) for each in forms
        ]
    else:
        offers = [appraisal(snapshot, each, stay, wanted, due_minutes) for each in forms]
    place = _place_usd_per_hour(snapshot, offers, gap)
    weighed = (
        _Weighed(offer, place / min(offer.jobs_per_hour, wanted), hosts.favour(snapshot, offer.quote))
        for offer in offers
    )
    return sorted(weighed, key=lambda each: (not each.offer.in_time, each.usd, each.offer.quote.id))


def _stay_for_deadline(snapshot: Snapshot, quote: Quote, gap: need.Gap) -> float:
    """Until the jobs are done. Speed beyond the gap isn't wasted, but ends the work sooner."""
    boot = estimates.boot_minutes(snapshot, quote.host) / 60
    planned = gap.capacity.planned
    rate = max(estimates.host_rate(snapshot, quote.host), gap.for_work)
    return boot + max((gap.first_miss or 0.0) - boot, 0.0) * (planned + gap.for_work) / (planned + rate)


def least_stay_hours(snapshot: Snapshot) -> float:
    return snapshot.tuning.waits_of_stay * snapshot.policy.max_wait_minutes / 60


def _wanted(snapshot: Snapshot, gap: need.Gap) -> float:
    """The jobs an hour that there will be for one more worker."""
    policy = snapshot.policy
    tuning = snapshot.tuning
    likely = min(snapshot.trend.most_work or 0.0, tuning.least_wanted_gpus * policy.expected_jobs_per_hour)
    return max(gap.jobs_per_hour, min(likely, gap.room), estimates.least_useful(policy, tuning))


def _place_usd_per_hour(snapshot: Snapshot, offers: list[Ranked], gap: need.Gap) -> float:
    """What one of `max_instances` is worth: nothing while there is room, and a typical rent when none will be left.

    It favours large offers well before the limit binds, as a burst may go on growing. With a short wait, the
    launches that one plan may make are as scarce.
    """
    policy = snapshot.policy
    missing = gap.jobs_per_hour / policy.expected_jobs_per_hour
    launches = snapshot.tuning.plans_of_launches * max(policy.max_launches_per_run, 1)
    hurry = min(missing / launches, 1.0) * (1 - estimates.time_scale(snapshot))
    taken = (len(snapshot.workers) + missing) / max(policy.max_instances, 1)
    rent = sum(offer.quote.price.per_hour for offer in offers) / max(len(offers), 1)
    return rent * max(taken, hurry) ** snapshot.tuning.crowding_power


def appraisal(snapshot: Snapshot, quote: Quote, stay: float, wanted: float, due_minutes: float) -> Ranked:
    """Its rent and its start are paid in full, but spread only over the jobs that there are for it."""
    rate = estimates.host_rate(snapshot, quote.host)
    boot = estimates.boot_minutes(snapshot, quote.host)
    start = estimates.start_usd(snapshot, quote.host, quote.price)
    rent = full_price(snapshot, quote).per_hour
    if quote.ends_at and snapshot.quoted_at:
        stay = min(stay, hours_under_contract(quote.ends_at, snapshot.policy, snapshot.quoted_at))
    stay = max(stay - boot / 60, snapshot.tuning.shortest_work_hours * estimates.time_scale(snapshot))
    usd = (rent + start / stay) / min(rate, wanted) + estimates.job_traffic(snapshot).usd_per_job(quote.price)
    return Ranked(quote=quote, jobs_per_hour=rate, boot_minutes=boot, usd_per_job=usd, in_time=boot <= due_minutes)


def on_best_terms(snapshot: Snapshot, quotes: Iterable[Quote], gap: need.Gap | None = None) -> Iterable[Quote]:
    """Each offer once: as a bid where that should cost less. A probe of our own image must not be cut short."""
    now = snapshot.listed_at
    if not snapshot.policy.use_bids or snapshot.health.halted_at or not now:
        return quotes
    quotes = list(quotes)
    forms = quotes
    if not (gap and _is_urgent(snapshot, gap, now)):
        market = _market_rate(snapshot)
        forms = [_cheaper_form(snapshot, quote, market) for quote in quotes]
    if any(rule.conditions for rule in snapshot.rules):
        return [_form_for_rules(snapshot, form, quote, now) for form, quote in zip(forms, quotes, strict=True)]
    return forms


def is_ruled_out(snapshot: Snapshot, quote: Quote, now: datetime) -> bool:
    """On demand, and as a bid too."""
    return all(hosts.avoiding(snapshot, form, now) for form in _forms(snapshot, quote))


def _forms(snapshot: Snapshot, quote: Quote) -> list[Quote]:
    if not snapshot.policy.use_bids or quote.min_bid is None or quote.min_bid >= quote.price.gpu_per_hour:
        return [quote]
    return [quote, quote.at_bid(max(quote.min_bid, LEAST_BID))]


def _form_for_rules(snapshot: Snapshot, best: Quote, quote: Quote, now: datetime) -> Quote:
    """A rule on the price or the kind of rental may allow only one form of an offer."""
    return next((form for form in (best, *_forms(snapshot, quote)) if not hosts.avoiding(snapshot, form, now)), best)


def full_price(snapshot: Snapshot, quote: Quote) -> Price:
    """With a bid's evictions."""
    if quote.price.is_bid:
        return _full_price(snapshot, quote, _market_rate(snapshot))
    return quote.price


def bid_terms(snapshot: Snapshot, quote: Quote) -> str:
    """The sentence that a launch's reason adds for a bid."""
    if not quote.price.is_bid:
        return ""
    rate = _market_rate(snapshot) * evictions.machine_factor(snapshot, quote.host.machine_id)
    return (
        f" It is a bid, and would cost {dollars(quote.price.on_demand.per_hour)}/h on demand. "
        f"The cost of a job allows for an eviction every {1 / rate:.1f} hours."
    )


def _is_urgent(snapshot: Snapshot, gap: need.Gap, now: datetime) -> bool:
    """Whether a floor is about to start, or jobs will be late within a boot. Neither leaves time for a second try."""
    if (gap.instances or gap.for_floor) and gap.floor.hours < math.inf:
        return True
    demand = snapshot.known_demand(now)
    if demand is None:
        return False
    due = deadlines(snapshot, demand, now, wait=snapshot.policy.max_wait_minutes / 60)
    miss = due.first_miss(gap.capacity)
    return miss is not None and miss * 60 < estimates.typical_boot_minutes(snapshot)


def _market_rate(snapshot: Snapshot) -> float:
    """The eviction rate to assume. It is low for the first bid, and higher for each further one.

    One cautious rate would never try a bid again after a bad day, and one hopeful rate would stake the whole fleet.
    """
    bids = 1 + sum(worker.price.is_bid and worker.phase in ACTIVE for worker in snapshot.workers)
    now = snapshot.listed_at
    if now:
        return evictions.market_rate(snapshot, now, bids / (bids + HOPEFUL_BIDS))
    return evictions.RATES[-1]


def _cheaper_form(snapshot: Snapshot, quote: Quote, market: float) -> Quote:
    bid = _forms(snapshot, quote)[-1]
    if bid is not quote and _full_price(snapshot, bid, market).per_hour < quote.price.per_hour:
        return bid
    return quote


def _full_price(snapshot: Snapshot, bid: Quote, market: float) -> Price:
    """Each eviction costs the jobs in hand and a successor's start. The successor is a bid too, and may be evicted."""
    host = bid.host
    price = bid.price
    rate = market * evictions.machine_factor(snapshot, host.machine_id)
    job_hours = estimates.host_slots(snapshot, host) / estimates.host_rate(snapshot, host)
    boot_hours = estimates.boot_minutes(snapshot, host) / 60
    start = estimates.start_usd(snapshot, host, price) * _tries(rate * boot_hours)
    lost = price.per_hour * (_tries(rate * job_hours) - 1)
    return replace(price, gpu_per_hour=price.gpu_per_hour + lost + rate * start)


def _tries(evictions_meanwhile: float) -> float:
    """How many times its own length it takes to get through something that starts over at each eviction."""
    if evictions_meanwhile > 0:
        return math.expm1(min(evictions_meanwhile, 50.0)) / evictions_meanwhile
    return 1.0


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
    stay = least_stay_hours(snapshot)
    wanted = estimates.usable_rate(snapshot, math.inf)
    policy = snapshot.policy
    if snapshot.trend.doubt and snapshot.demand:
        # A batch that has just come isn't learned yet. If places are scarce, small offers would take them all.
        wanted = max(wanted, snapshot.demand.pending * 60 / policy.max_wait_minutes / max(policy.max_instances, 1))

    def order(quote: Quote) -> tuple[bool, float]:
        """vast.ai can't search by every condition of a rule."""
        avoided = bool(snapshot.listed_at and hosts.avoiding(snapshot, quote, snapshot.listed_at))
        return avoided, appraisal(snapshot, quote, stay, wanted, math.inf).usd_per_job / hosts.favour(snapshot, quote)

    best = sorted(on_best_terms(snapshot, quotes[CHEAPEST_KEPT:]), key=order)
    kept = {quote.id for quote in (*quotes[:CHEAPEST_KEPT], *best[: SEARCH_ROWS - CHEAPEST_KEPT])}
    return tuple(quote for quote in quotes if quote.id in kept)
