"""Replacing the workers of an old version: a canary first, then one at a time."""

from dataclasses import dataclass, replace
from datetime import datetime

from fleet.core.estimates import worst_first
from fleet.core.money.limits import launch_refusal, return_refusal
from fleet.core.rules import keeping
from fleet.core.values.market import Quote
from fleet.core.values.policy import RuleTerms
from fleet.core.values.records import Rollout
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.steps import StepKind
from fleet.core.values.worker import ACTIVE, Phase, Purpose, Worker

_SUCCESSORS = (Purpose.CANARY, Purpose.REPLACEMENT)


@dataclass(frozen=True, slots=True, kw_only=True)
class Move:
    kind: StepKind  # a launch, for which the planner picks the offer, or a release
    reason: str
    label: str = ""
    purpose: Purpose = Purpose.WORK


def old_workers(snapshot: Snapshot, rollout: Rollout) -> list[Worker]:
    return [
        worker
        for worker in snapshot.workers
        if worker.version != rollout.version and worker.phase in ACTIVE and not worker.unmatched
    ]


def next_move(snapshot: Snapshot, now: datetime) -> Move | None:
    rollout = snapshot.rollout
    if rollout is None or rollout.halted or rollout.version != snapshot.policy.worker_version:
        return None
    old = old_workers(snapshot, rollout)
    if not old or snapshot.known_demand(now) is None or _under_way(snapshot) or _proposed(snapshot, old):
        return None
    free = {worker.label: worker for worker in old if not keeping(snapshot, worker, now)}
    if not free:
        return None
    worst = next((worker for worker in worst_first(snapshot) if worker.label in free), next(iter(free.values())))
    keep = len(old) if rollout.keep_old is None else rollout.keep_old
    left = f"Old workers left: {len(old)}."
    if len(old) > keep:
        return Move(kind=StepKind.RELEASE, label=worst.label, reason=f"Rollout: its replacement works. {left}")
    may_swap = len(old) == keep and (rollout.passed or len(old) > 1)  # the last that works waits for a canary
    if may_swap and only_a_swap_fits(snapshot, worst, now):
        reason = f"Rollout: this worker must go first, to make room for its replacement under the limits. {left}"
        return Move(kind=StepKind.RELEASE, label=worst.label, reason=reason)
    if rollout.passed:
        return Move(
            kind=StepKind.LAUNCH, purpose=Purpose.REPLACEMENT, reason=f"Rollout: this replaces an old worker. {left}"
        )
    return Move(kind=StepKind.LAUNCH, purpose=Purpose.CANARY, reason=f"Rollout: this tests the new version. {left}")


def kept_by(snapshot: Snapshot, now: datetime) -> RuleTerms | None:
    """A rule that holds the rollout up, if all of the old workers are kept."""
    rollout = snapshot.rollout
    if rollout is None or rollout.halted:
        return None
    rules = [keeping(snapshot, worker, now) for worker in old_workers(snapshot, rollout)]
    if rules and all(rules):
        return rules[0]
    return None


def advanced(snapshot: Snapshot, worked: list[Worker], failed: list[tuple[Worker, str]]) -> Rollout | None:
    """The rollout after a watch in which these launches worked, and these workers fell sick. None once it is over."""
    rollout = snapshot.rollout
    if rollout is None or rollout.version != snapshot.policy.worker_version:
        return None
    old = len(old_workers(snapshot, rollout))
    if not old:
        return None
    if rollout.keep_old is None:
        rollout = replace(rollout, keep_old=old)
    if rollout.old_at_launch is None and _under_way(snapshot):
        rollout = replace(rollout, old_at_launch=old)
    for worker in worked:
        if worker.version == rollout.version and worker.purpose in _SUCCESSORS:
            keep = (rollout.old_at_launch or old) - 1
            rollout = replace(rollout, passed=rollout.passed + 1, keep_old=keep)
    if not _under_way(snapshot):
        rollout = replace(rollout, old_at_launch=None)
    for worker, why in failed:
        if worker.version == rollout.version and not rollout.halted:
            said = worker.status_message[:200]
            rollout = replace(rollout, halted=f"{worker.title} {why}.", hosts_words=said and f"vast.ai says: {said}")
    return rollout


def _under_way(snapshot: Snapshot) -> bool:
    version = snapshot.policy.worker_version
    return any(w.purpose in _SUCCESSORS and w.unproven and w.version == version for w in snapshot.workers)


def _proposed(snapshot: Snapshot, old: list[Worker]) -> bool:
    labels = {worker.label for worker in old}
    return any(step.purpose in _SUCCESSORS or step.label in labels for step in snapshot.proposals)


def only_a_swap_fits(snapshot: Snapshot, worker: Worker, now: datetime) -> bool:
    """Whether the limits have room for its like only once it has gone, and no other worker is making that room."""
    if any(other.phase is Phase.DRAINING for other in snapshot.workers):
        return False
    twin = Quote(id=0, host=worker.host, price=worker.price)
    return bool(launch_refusal(snapshot, twin, now)) and not return_refusal(snapshot, worker, now)
