"""Offers in the order of what a job would cost on them, over the time that the worker is likely to stay."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from fleet.core.forecast import estimates, need
from fleet.core.forecast.spells import spells_above
from fleet.core.guard.eligibility import NOT_EXCLUDED, Exclusion, exclusion
from fleet.core.planner import bidding
from fleet.core.values.market import Quote
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.timeouts import hours_under_contract

PRICE_TOLERANCE = 1.10  # past this, an offer is no longer the one that was chosen, whatever the limits allow


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranked:
    quote: Quote
    jobs_per_hour: float
    boot_minutes: float
    usd_per_job: float
    in_time: bool = True  # ready before the work that it is for is due
    excluded: Exclusion = NOT_EXCLUDED


def ranked(snapshot: Snapshot, now: datetime) -> tuple[Ranked, ...]:
    """Best first, then those that can't be ready in time, then the excluded."""
    offers = appraised(snapshot, snapshot.quotes, need.gap(snapshot, now))
    marked = (replace(offer, excluded=exclusion(snapshot, offer.quote, now)) for offer in offers)
    return tuple(sorted(marked, key=lambda offer: bool(offer.excluded)))


def appraised(snapshot: Snapshot, quotes: Iterable[Quote], gap: need.Gap) -> list[Ranked]:
    """Best first for this gap, whether or not they may be rented."""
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
    offers = [
        appraisal(snapshot, quote, stay, wanted, due_minutes) for quote in bidding.on_best_terms(snapshot, quotes, gap)
    ]
    place = _place_usd_per_hour(snapshot, offers, gap)
    offers.sort(key=lambda o: (not o.in_time, o.usd_per_job + place / min(o.jobs_per_hour, wanted), o.quote.id))
    return offers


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
    rent = bidding.full_price(snapshot, quote).per_hour
    if quote.ends_at and snapshot.quoted_at:
        stay = min(stay, hours_under_contract(quote.ends_at, snapshot.policy, snapshot.quoted_at))
    stay = max(stay - boot / 60, snapshot.tuning.shortest_work_hours * estimates.time_scale(snapshot))
    usd = (rent + start / stay) / min(rate, wanted) + estimates.job_traffic(snapshot).usd_per_job(quote.price)
    return Ranked(quote=quote, jobs_per_hour=rate, boot_minutes=boot, usd_per_job=usd, in_time=boot <= due_minutes)
