"""Adding capacity for the work and the floors."""

import math

from fleet.core.forecast import estimates, need
from fleet.core.planner import ranking
from fleet.core.planner.draft import Draft
from fleet.core.values.snapshot import Snapshot


def close_gap(draft: Draft, gap: need.Gap) -> None:
    """A draining worker is warm, so it comes before any offer."""
    for worker in reversed(estimates.worst_first(draft.snapshot)):
        if gap.is_open and draft.may_resume(worker):
            rate = estimates.worker_rate(draft.snapshot, worker)
            why = f"{shortage(draft.snapshot, gap)} {worker.title} is draining, and does {rate:.0f} jobs/h."
            draft.resume(worker, why, gap.rule_id)
            gap = need.gap(draft.snapshot, draft.now)
    while gap.is_open:
        offers = ranking.appraised(draft.snapshot, draft.quotes, gap)
        most = draft.snapshot.policy.max_usd_per_job
        if most is not None and offers and not (gap.instances or gap.for_floor):
            cheapest = min(offer.usd_per_job for offer in offers)
            offers = [offer for offer in offers if offer.usd_per_job <= most]
            if not offers:
                draft.obstacle = (
                    f"With its boot and download, a job would cost ${cheapest:.4f} on the best offer, "
                    f"over ${most:.4f} (max_usd_per_job)."
                )
                return
        offer = draft.first_admissible(offers)
        if offer is None:
            return
        draft.launch(offer, shortage(draft.snapshot, gap), rule_id=gap.rule_id)
        gap = need.gap(draft.snapshot, draft.now)


def shortage(snapshot: Snapshot, gap: need.Gap) -> str:
    have = gap.capacity
    floor = gap.floor
    if floor.hours < math.inf:
        when = f" in {floor.hours * 60:.0f} min"
    else:
        when = ""
    if gap.instances:
        return f"The floor{when} is {instances(floor.instances)} ({floor.source}), with {have.instances} planned."
    if gap.for_floor >= gap.for_work:
        return f"The floor{when} is {floor.jobs_per_hour:.0f} jobs/h ({floor.source}), with {have.planned:.0f} planned."
    return (
        f"Starting every job within {snapshot.policy.max_wait_minutes} min takes "
        f"{math.ceil(gap.for_work)} jobs/h more than the {have.planned:.0f} planned."
    )


def instances(count: int) -> str:
    if count == 1:
        return f"{count} instance"
    return f"{count} instances"
