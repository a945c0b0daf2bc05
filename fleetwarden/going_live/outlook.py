"""What a worker's settings would mean, before they are saved: the offers that pass, and the cost of a job."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from statistics import median

from fleet import clock, pools, store
from fleet.account import offers
from fleet.core import estimates
from fleet.core.guard.eligibility import exclusion
from fleet.core.planner import ranking
from fleet.core.values.market import SEARCH_ROWS, Quote
from fleet.core.values.policy import PolicyValues
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.words import dollars, plural
from fleet.errors import FleetError
from fleet.models import Policy
from fleet.models.policy import SEARCH_FIELDS
from fleet.workers import flaws
from fleetwarden.doctor import queue
from fleetwarden.doctor.services import FEW_OFFERS

LOWER_BOUNDS = ("min_ram_gb", "min_vram_gb", "min_cpu_cores", "min_download_mbps", "min_cuda", "min_reliability")


def of(tried: Policy) -> list[str]:
    """In sentences. It may search, and stores no offer that the saved settings wouldn't find."""
    return [pools.in_own_terms(sentence) for sentence in (*_market(tried), *_obstacles(tried))]


def _market(tried: Policy) -> Iterator[str]:
    try:
        snapshot = _with_offers(tried)
    except FleetError as error:
        yield f"The offers and the cost of a job are unknown, because the search failed. {error}"
        return
    fit = [quote for quote in snapshot.quotes if not exclusion(snapshot, quote, clock.now())]
    if not fit:
        yield f"No offer passes, so nothing could be rented. {_commonest_exclusion(snapshot)}".strip()
        return
    count = plural(len(fit), "offer passes", "offers pass")
    if len(snapshot.quotes) >= SEARCH_ROWS:
        yield f"At least {count}."
    elif len(fit) < FEW_OFFERS:
        yield f"Only {count}, which is too few to rely on."
    else:
        yield f"{count}."
    yield from _cost(snapshot, fit)


def _with_offers(tried: Policy) -> Snapshot:
    """The search quota is spent only on a filter that the cache wasn't found with."""
    saved = Policy.current()
    if all(getattr(tried, name) == getattr(saved, name) for name in SEARCH_FIELDS):
        offers.refresh()
        return replace(store.load(), policy=tried.values)
    snapshot = replace(store.load(), policy=tried.values)
    return replace(snapshot, quotes=offers.look_for(snapshot, keep=False, rows=SEARCH_ROWS))


def _commonest_exclusion(snapshot: Snapshot) -> str:
    """vast.ai doesn't say which condition found nothing, so offers from a lenient search are held against them."""
    try:
        others = snapshot.quotes or offers.look_for(replace(snapshot, policy=_lenient(snapshot)), keep=False)
    except FleetError:
        return ""
    reasons = [reason for quote in others if (reason := exclusion(snapshot, quote, clock.now()))]
    if not reasons:
        return ""
    kind = Counter(reason.kind for reason in reasons).most_common(1)[0][0]
    return f"A typical one is left out for this reason: {next(each for each in reasons if each.kind is kind)}."


def _lenient(snapshot: Snapshot) -> PolicyValues:
    """Without each condition that is stricter than the default, so that those are what the offers fail."""
    usual = PolicyValues()
    lowest = {name: min(getattr(snapshot.policy, name), getattr(usual, name)) for name in LOWER_BOUNDS}
    return replace(usual, **lowest)


def _cost(snapshot: Snapshot, fit: list[Quote]) -> Iterator[str]:
    policy = snapshot.policy
    stay = ranking.least_stay_hours(snapshot)
    appraised = [ranking.appraisal(snapshot, quote, stay, math.inf, math.inf) for quote in fit]
    best = min(appraised, key=lambda offer: offer.usd_per_job)
    host = best.quote.host
    yield (
        f"A job should cost about {dollars(best.usd_per_job, 4)} on the best of them, {host.num_gpus}x {host.gpu_name} "
        f"at {dollars(best.quote.price.per_hour)}/h on demand. That includes its start, but no time spent idle."
    )
    usual = median(offer.usd_per_job for offer in appraised)
    yield f"A thousand cost {dollars(1000 * best.usd_per_job)} there, and {dollars(1000 * usual)} on a middling offer."
    if snapshot.trend.best_gpu_rate:
        yield "This rests on the speeds that this pool has measured."
    else:
        yield f"This rests on your guess that one GPU finishes {policy.expected_jobs_per_hour:,g} jobs an hour."
    if policy.max_usd_per_job is not None and best.usd_per_job > policy.max_usd_per_job:
        yield f"That is over the limit per job of {dollars(policy.max_usd_per_job, 4)}, so nothing would be rented."
    if min(quote.price.per_hour for quote in fit) > policy.max_usd_per_hour:
        yield f"Each offer costs more than the account's limit of {dollars(policy.max_usd_per_hour)} an hour."
    boot = estimates.typical_boot_minutes(snapshot)
    if boot > policy.max_wait_minutes:
        yield (
            f"A worker takes about {plural(boot, 'minute')} to start, which is longer than the wait. "
            "So jobs are on time only if workers are kept ready, and that costs more."
        )


def _obstacles(tried: Policy) -> Iterator[str]:
    if not tried.can_launch:
        yield "Nothing can be rented without an image."
    yield from flaws.of(tried)
    try:
        broker = queue.broker_of(tried)
    except FleetError:  # the queue's own check reports a bad DEMAND_URL
        return
    if broker.fix:
        yield f"{broker.text} {broker.fix}"
