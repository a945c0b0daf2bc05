"""Adding capacity: for the work and the floors, and for a market that hides its size."""

import math
from datetime import datetime

from fleet.core.forecast import estimates, need
from fleet.core.forecast.capacity import serving
from fleet.core.planner import ranking
from fleet.core.planner.draft import Draft
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Phase


def close_gap(draft: Draft, gap: need.Gap) -> None:
    """A draining worker is warm, so it comes before any offer."""
    for worker in reversed(estimates.worst_first(draft.snapshot, draft.now)):
        if gap.is_open and draft.may_resume(worker):
            rate = estimates.worker_rate(draft.snapshot, worker)
            why = f"{shortage(draft.snapshot, gap)} {worker.title} is draining, and does {rate:.0f} jobs/h."
            draft.resume(worker, why, gap.rule_id)
            gap = need.gap(draft.snapshot, draft.now)
    while gap.is_open:
        offer = draft.first_admissible(ranking.appraised(draft.snapshot, draft.quotes, gap))
        if offer is None:
            return
        draft.launch(offer, shortage(draft.snapshot, gap), rule_id=gap.rule_id)
        gap = need.gap(draft.snapshot, draft.now)


def shortage(snapshot: Snapshot, gap: need.Gap) -> str:
    have, floor = gap.capacity, gap.floor
    when = f" in {floor.hours * 60:.0f} min" if floor.hours < math.inf else ""
    if gap.instances:
        return f"The floor{when} is {instances(floor.instances)} ({floor.source}), with {have.instances} planned."
    if gap.for_floor >= gap.for_work:
        return f"The floor{when} is {floor.jobs_per_hour:.0f} jobs/h ({floor.source}), with {have.planned:.0f} planned."
    return (
        f"Starting every job within {snapshot.policy.max_wait_minutes} min takes "
        f"{math.ceil(gap.for_work)} jobs/h more than the {have.planned:.0f} planned."
    )


def instances(count: int) -> str:
    return f"{count} instance" if count == 1 else f"{count} instances"


def market_pause(snapshot: Snapshot, now: datetime) -> str:
    """Why no step is taken into a market that shows work, or ""."""
    level = snapshot.trend.level
    if level is None or not level.saturated or not level.gpus or market_wants_more(snapshot, now):
        return ""
    if not level.measured or not _settled(snapshot):
        return f"The last step into the Snark Market is still being measured, after {level.hours * 60:.0f} min."
    if level.stalled_at and not level.may_grow(now):
        return f"The last step into the Snark Market added little to its {level.jobs_per_hour:.0f} jobs/h."
    return f"Snark Market jobs cost ${market_usd_per_job(snapshot):.4f} each."


def market_wants_more(snapshot: Snapshot, now: datetime) -> bool:
    """The workers are saturated, the last step paid, and the next isn't under way."""
    level, demand = snapshot.trend.level, snapshot.known_demand(now)
    if level is None or demand is None or not demand.market_pending or not level.may_grow(now):
        return False
    most = snapshot.policy.max_usd_per_job
    # A last worker that is too dear is the floor, and can leave only once a better one is up.
    affordable = most is None or market_usd_per_job(snapshot) <= most or len(serving(snapshot)) == 1
    return affordable and _settled(snapshot)


def market_usd_per_job(snapshot: Snapshot) -> float:
    """What the rented workers cost for each job that they really finish."""
    level = snapshot.trend.level
    workers = [worker for worker in serving(snapshot) if worker.phase is Phase.WORKING]
    if level is None or not workers:
        return 0.0
    rate = min(level.jobs_per_hour, sum(estimates.worker_rate(snapshot, worker) for worker in workers))
    return sum(worker.price.per_hour for worker in workers) / max(rate, estimates.SLOWEST_JOBS_PER_HOUR)


def step_into_market(draft: Draft, gap: need.Gap) -> None:
    level = draft.snapshot.trend.level
    assert level is not None
    why = (
        f"The Snark Market has kept every worker busy for {level.hours * 60:.0f} min, at {level.jobs_per_hour:.0f} "
        "jobs/h, so this step tries whether it holds more."
    )
    added = 0.0
    while added <= draft.snapshot.tuning.market_step_share * level.jobs_per_hour:
        offer = draft.first_admissible(ranking.appraised(draft.snapshot, draft.quotes, gap))
        if offer is None:
            return
        draft.launch(offer, why)
        added += offer.jobs_per_hour


def _settled(snapshot: Snapshot) -> bool:
    return not snapshot.proposals and all(worker.phase is Phase.WORKING for worker in serving(snapshot))
