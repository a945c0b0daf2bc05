"""Moving the work off the workers that a rule wants replaced, or bids once they are off: the new before the old."""

from dataclasses import replace
from datetime import datetime

from fleet.core import rules
from fleet.core.forecast import estimates, need
from fleet.core.forecast.capacity import capacity, serving
from fleet.core.guard.rollout import only_a_swap_fits
from fleet.core.planner import ranking
from fleet.core.planner.draft import Draft
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.worker import Worker


def outgoing(snapshot: Snapshot, now: datetime) -> list[Worker]:
    """The worst value first. Nobody moves while demand is unknown."""
    bids = any(rules.is_unwanted_bid(snapshot, worker) for worker in snapshot.workers)
    if not (bids or any(rule.replaces for rule in snapshot.rules)) or snapshot.known_demand(now) is None:
        return []
    free = {w.label for w in serving(snapshot) if not (w.unmatched or w.in_doubt or rules.keeping(snapshot, w, now))}
    return [w for w in estimates.worst_first(snapshot) if w.label in free and rules.must_move(snapshot, w, now)]


def missing(snapshot: Snapshot, now: datetime) -> need.Gap | None:
    """What the workers that stay, booting ones included, lack to take the work over."""
    leaving = outgoing(snapshot, now)
    if not leaving:
        return None
    rest = replace(snapshot, workers=tuple(worker for worker in snapshot.workers if worker not in leaving))
    gap = need.gap(snapshot, now)
    have = capacity(rest, now)
    # The old workers go on meanwhile, so their successors need only match them, and not catch up on a backlog.
    # If the need is still larger once those are up, it was no passing burst, and more follow.
    old = tuple(worker for worker in snapshot.workers if worker.ready_at or worker in leaving)
    to_match = capacity(replace(snapshot, workers=old, proposals=()), now).planned
    wanted = min(need.outlook(snapshot, now).need or 0.0, to_match)
    gap = replace(gap, capacity=have, for_work=max(wanted - have.planned, 0.0), first_miss=None)
    if gap.is_open:
        return gap
    return None


def move(draft: Draft) -> None:
    now = draft.now
    while gap := missing(draft.snapshot, now):
        worker = outgoing(draft.snapshot, now)[0]
        offers = ranking.appraised(draft.snapshot, draft.quotes, gap)
        offer = draft.first_admissible(offers)
        if offer:
            draft.launch(offer, _why(draft, worker))
            continue
        booting = capacity(draft.snapshot, now).booting or draft.snapshot.proposals
        rest = Draft(need.without(draft.snapshot, worker), now)
        if not booting and only_a_swap_fits(draft.snapshot, worker, now) and rest.first_admissible(offers):
            draft.release(
                worker, f"{_why(draft, worker)} The limits leave no room for its successor until it has gone."
            )
        return
    leaving = outgoing(draft.snapshot, now)
    successors_boot = any(worker.ready_at is None and worker not in leaving for worker in serving(draft.snapshot))
    for worker in leaving:
        if not (successors_boot or draft.snapshot.proposals) or _ready_without(draft, worker):
            draft.release(worker, f"{_why(draft, worker)} The other workers can do its work.")


def _ready_without(draft: Draft, worker: Worker) -> bool:
    ready = tuple(other for other in draft.snapshot.workers if other.ready_at or other is worker)
    return not worker.ready_at or need.can_spare(
        replace(draft.snapshot, workers=ready, proposals=()), worker, draft.now
    )


def _why(draft: Draft, worker: Worker) -> str:
    rule = rules.moving(draft.snapshot, worker, draft.now)
    if rule:
        return f"Rule {rule.id} moves the work off {worker.title.lower()}."
    return f"{worker.title} is a bid and use_bids is off, so its work moves."
