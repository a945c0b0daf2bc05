"""How the pools see each other, and the account that they add up to."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from fleet.core.values.market import Rental
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import summed
from fleet.core.values.steps import Step
from fleet.core.values.worker import ACTIVE, Phase, Worker


def joined(snapshots: Iterable[Snapshot]) -> tuple[Snapshot, ...]:
    """Each with the others as its siblings."""
    snapshots = tuple(snapshots)
    seen = [as_sibling(snapshot) for snapshot in snapshots]
    return tuple(
        replace(snapshot, siblings=tuple(other for other in seen if other.pool != snapshot.pool))
        for snapshot in snapshots
    )


def as_sibling(snapshot: Snapshot) -> Snapshot:
    return replace(snapshot, siblings=(), quotes=(), machines={}, classes={}, bans={})


def all_pools(snapshot: Snapshot) -> list[Snapshot]:
    """The same list from every pool's view, so that all of them come to the same decision about the account."""
    return sorted((as_sibling(snapshot), *snapshot.siblings), key=lambda pool: pool.pool)


def all_workers(snapshot: Snapshot) -> list[Worker]:
    return [worker for pool in (snapshot, *snapshot.siblings) for worker in pool.workers]


def all_proposals(snapshot: Snapshot) -> list[Step]:
    return [step for pool in (snapshot, *snapshot.siblings) for step in pool.proposals]


def whole(snapshot: Snapshot, now: datetime) -> Snapshot:
    """The account as if it were one pool. Only its workers, money and limits mean anything."""
    if not snapshot.siblings:
        return snapshot
    pools = all_pools(snapshot)

    drains = [pool.policy.max_drain_minutes for pool in pools if pool.workers]
    return replace(
        snapshot,
        siblings=(),
        policy=replace(snapshot.policy, max_drain_minutes=max(drains, default=0)),
        rules=tuple(rule for rule in snapshot.rules if not rule.pool),
        workers=tuple(worker for pool in pools for worker in pool.workers),
        spend=summed([pool.spend for pool in pools], now),
        notes=replace(snapshot.notes, cutbacks=tuple(each for pool in pools for each in pool.notes.shared_cutbacks)),
    )


def staying(workers: Iterable[Worker]) -> list[Worker]:
    return [worker for worker in workers if worker.phase is not Phase.DRAINING]


def place(pool: Snapshot) -> tuple[int, bool, float, str]:
    """Who gets free room first: the higher priority, and of equals the one that uses less beyond its reserve."""
    policy = pool.policy
    used = sum(worker.price.per_hour for worker in pool.workers if worker.phase in ACTIVE)
    return -policy.priority, used > 0, max(used - policy.reserved_share * policy.max_usd_per_hour, 0.0), pool.pool


def in_planning_order(snapshots: Iterable[Snapshot]) -> list[Snapshot]:
    return sorted(snapshots, key=place)


def with_drafted(snapshot: Snapshot, steps: Sequence[Step]) -> Snapshot:
    """Counts the launches of the plans that were made before this pool's. Each of those steps names its pool."""
    siblings = (
        replace(other, proposals=(*other.proposals, *(step for step in steps if step.pool == other.pool)))
        for other in snapshot.siblings
    )
    return replace(snapshot, siblings=tuple(siblings))


def rentals_of(snapshot: Snapshot, rentals: Iterable[Rental]) -> list[Rental]:
    """A listing without the siblings' instances. One that no pool knows yet goes by the longest prefix of its label."""
    own = {worker.instance_id for worker in snapshot.workers}
    theirs = {worker.instance_id for other in snapshot.siblings for worker in other.workers}
    theirs.update(instance_id for other in snapshot.siblings for instance_id, _ in other.notes.retired)
    longer = tuple(
        other.label_prefix for other in snapshot.siblings if len(other.label_prefix) > len(snapshot.label_prefix)
    )
    return [each for each in rentals if each.id in own or not (each.id in theirs or each.label.startswith(longer))]
