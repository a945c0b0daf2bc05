"""Offers in the order of what a job would cost on them, over the time that the worker is likely to stay."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from fleet.core import estimates, need
from fleet.core.capacity import CONTRACT_MARGIN_HOURS
from fleet.core.eligibility import exclusion
from fleet.core.market import Quote
from fleet.core.sizing import SHORTEST_WORK_HOURS
from fleet.core.snapshot import Snapshot
from fleet.core.spells import spells_above

PRICE_TOLERANCE = 1.10  # past this, an offer is no longer the one that was chosen, whatever the limits allow
SHORTEST_STAY_HOURS = 0.2
FLOOR_STAY_HOURS = 8.0
IDLE_HOURS = 0.25  # between its last job and its release
FAILED_BOOTS = 1.5  # a dud bills until its deadline
LEAST_WANTED_GPUS = 2.5  # a gap seldom stays as small as it opens
LARGE_SHARE = 0.6  # of the largest offer: these are near enough to it to compete on cost
SPARE_SHARE = 0.25  # of the fleet: capacity beyond the gap that still finds work, or displaces worse


@dataclass(frozen=True, slots=True, kw_only=True)
class Ranked:
    quote: Quote
    jobs_per_hour: float
    boot_minutes: float
    usd_per_job: float
    in_time: bool = True  # ready before the work that it is for is due
    excluded: str = ""


def ranked(snapshot: Snapshot, now: datetime) -> tuple[Ranked, ...]:
    """Best first, then those that can't be ready in time, then the excluded."""
    offers = appraised(snapshot, snapshot.quotes, need.gap(snapshot, now))
    marked = (replace(offer, excluded=exclusion(snapshot, offer.quote, now)) for offer in offers)
    return tuple(sorted(marked, key=lambda offer: bool(offer.excluded)))


def appraised(snapshot: Snapshot, quotes: Iterable[Quote], gap: need.Gap) -> list[Ranked]:
    """Best first for this gap, whether or not they may be rented."""
    planned = gap.capacity.planned
    spell = spells_above(snapshot, planned + gap.jobs_per_hour / 2).hours_left()
    stay = max(spell, snapshot.policy.max_wait_minutes / 60)
    if gap.instances or gap.for_floor:
        stay = max(stay, FLOOR_STAY_HOURS)
    wanted = max(gap.jobs_per_hour + SPARE_SHARE * planned, LEAST_WANTED_GPUS * snapshot.policy.expected_jobs_per_hour)
    due = gap.floor.hours if gap.instances or gap.for_floor else math.inf
    if gap.first_miss is not None:
        due = min(due, gap.first_miss)
    # When no boot could make it, being quick still matters more than being cheap.
    due_minutes = max(due * 60 - SHORTEST_WORK_HOURS * 60, estimates.typical_boot_minutes(snapshot) * 1.1)
    offers = [appraisal(snapshot, quote, stay, wanted, due_minutes) for quote in quotes]
    large = _large_enough(snapshot, offers, gap)
    return sorted(offers, key=lambda o: (not o.in_time, o.jobs_per_hour < large, o.usd_per_job, o.quote.id))


def _large_enough(snapshot: Snapshot, offers: list[Ranked], gap: need.Gap) -> float:
    """With few instances left under the limit, each has to do its share of the gap, as far as any offer can."""
    room = snapshot.policy.max_instances - len(snapshot.workers)
    largest = max((offer.jobs_per_hour for offer in offers), default=0.0)
    return min(gap.jobs_per_hour / max(room, 1), LARGE_SHARE * largest)


def appraisal(snapshot: Snapshot, quote: Quote, stay: float, wanted: float, due_minutes: float) -> Ranked:
    """Its start is paid in full, but spread only over the jobs that there are for it."""
    rate = estimates.host_rate(snapshot, quote.host)
    boot = estimates.boot_minutes(snapshot, quote.host)
    overhead = start_usd(snapshot, quote) + IDLE_HOURS * quote.price.per_hour
    if quote.ends_at and snapshot.quoted_at:
        stay = min(stay, (quote.ends_at - snapshot.quoted_at).total_seconds() / 3600 - CONTRACT_MARGIN_HOURS)
    stay = max(stay - boot / 60, SHORTEST_STAY_HOURS)
    useful = min(rate, wanted)
    return Ranked(
        quote=quote,
        jobs_per_hour=rate,
        boot_minutes=boot,
        usd_per_job=quote.price.per_hour / ((rate + useful) / 2) + overhead / (useful * stay),
        in_time=boot <= due_minutes,
    )


def start_usd(snapshot: Snapshot, quote: Quote) -> float:
    """What it costs to get one such worker working, failed attempts included."""
    failure = estimates.failure_chance(snapshot, quote.host)
    boot = estimates.boot_minutes(snapshot, quote.host) / 60 * quote.price.per_hour
    download = snapshot.policy.download_gb * quote.price.download_per_gb
    return boot + download + failure / (1 - failure) * (FAILED_BOOTS * boot + download)
