"""What a pool lacks, and who gives up a worker for a pool that has none."""

import math
from dataclasses import replace
from datetime import datetime

from fleet.core import estimates
from fleet.core.forecast import need
from fleet.core.guard import allowance, eligibility
from fleet.core.money import admission, budget, limits
from fleet.core.money.accrual import reserved_usd
from fleet.core.money.room import HOUR, Ledger, without_room
from fleet.core.planner import ranking
from fleet.core.pools import in_planning_order, staying
from fleet.core.rules import hourly_ceiling, instance_ceiling, instance_floor, keeping
from fleet.core.values.market import Quote
from fleet.core.values.policy import Mode
from fleet.core.values.records import Want
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.spend import Spend
from fleet.core.values.steps import Step, StepKind
from fleet.core.values.worker import ACTIVE, Purpose, Worker


def with_want(snapshot: Snapshot, now: datetime) -> Snapshot:
    if not snapshot.siblings and not snapshot.notes.want:
        return snapshot
    return replace(snapshot, notes=replace(snapshot.notes, want=_want(snapshot, now)))


def _want(snapshot: Snapshot, now: datetime) -> Want | None:
    """A pool that couldn't use the room, for its rules, its caps or its image, keeps nobody else out of it."""
    if not snapshot.siblings or snapshot.policy.mode not in (Mode.AUTO, Mode.APPROVE):
        return None
    if not allowance.launch_allowance(snapshot, now)[0] or snapshot.rejects(Step(kind=StepKind.LAUNCH, reason="")):
        return None
    if snapshot.health.halted_at and snapshot.health.failed_version == snapshot.policy.worker_version:
        return None
    gap = need.gap(snapshot, now)
    if not gap.is_open:
        return None
    quote = _cheapest(snapshot, gap, now)
    if quote is None:
        return None
    usd = quote.price.per_hour + estimates.traffic_per_hour(snapshot, quote.host, quote.price)
    stay = limits.shortest_stay(snapshot, quote.host)
    fleet = staying(snapshot.workers)
    count = min(
        max(gap.instances, math.ceil(gap.jobs_per_hour / estimates.host_rate(snapshot, quote.host))),
        instance_ceiling(snapshot, now, stay)[0] - len(fleet),
        int((hourly_ceiling(snapshot, now, stay)[0] - sum(map(reserved_usd, fleet))) / max(usd, limits.CENT)),
    )
    return Want(
        size=len(fleet) + max(count, 1),
        usd_per_hour=usd,
        download_usd=snapshot.policy.download_gb * quote.price.download_per_gb,
        stay_hours=stay / HOUR,
    )


def _cheapest(snapshot: Snapshot, gap: need.Gap, now: datetime) -> Quote | None:
    """The offer that it could rent if the others held nothing but their reserves."""
    offers = [quote for quote in snapshot.quotes if not eligibility.exclusion(snapshot, quote, now)]
    most = snapshot.policy.max_usd_per_job
    if most is not None and not (gap.instances or gap.for_floor):
        worthwhile = {each.quote.id for each in ranking.appraised(snapshot, offers, gap) if each.usd_per_job <= most}
        offers = [quote for quote in offers if quote.id in worthwhile]
    if not offers:
        return None
    quote = min(offers, key=lambda each: each.price.per_hour)
    idle = (
        replace(other, workers=(), spend=Spend(), notes=replace(other.notes, want=None)) for other in snapshot.siblings
    )
    if limits.launch_refusal(replace(snapshot, siblings=tuple(idle)), quote, now):
        return None
    return quote


def owed(snapshot: Snapshot, now: datetime) -> list[tuple[Worker, str]]:
    """This pool's releases for the pools that have due work and no worker. Every pool works out the same givers."""
    waiting = [other for other in snapshot.siblings if _is_waiting(other, now)]
    if not waiting:
        return []
    ledger = Ledger(snapshot, now)
    for name, fleet in ledger.fleets.items():
        ledger.fleets[name] = tuple(staying(fleet))  # those that are leaving make room already
    releases = []
    for taker in in_planning_order(waiting):
        for giver, worker in _room_for(ledger, taker):
            reason = f"Pool {taker.pool} has work that is due and no worker, and the account's limits leave it no room."
            if giver == snapshot.pool:
                releases.append((worker, reason))
    return releases


def _is_waiting(pool: Snapshot, now: datetime) -> bool:
    return admission.standing_want(pool, now) is not None and not any(each.phase in ACTIVE for each in pool.workers)


def _room_for(ledger: Ledger, taker: Snapshot) -> list[tuple[str, Worker]]:
    """Nobody gives anything unless that makes enough room."""
    want = taker.notes.want
    assert want is not None
    fleets = dict(ledger.fleets)
    ledger.extras[taker.pool] = admission.extra_for(want)
    given = []
    while not _will_fit(ledger, taker.pool, want):
        spare = _spare(ledger, taker, want)
        if spare is None:
            ledger.fleets = fleets
            del ledger.extras[taker.pool]
            return []
        given.append(spare)
        ledger.remove(spare[0], spare[1].label)
    return given


def _will_fit(ledger: Ledger, pool: str, want: Want) -> bool:
    """Spent money can't be given back. But at a pace that can be kept up, the room comes as it leaves the day."""
    stay = want.stay_hours * HOUR
    if admission.obstacle(ledger, pool, stay) is None:
        return True
    if without_room((ledger.instances(stay, draining=True), ledger.hourly(stay, draining=True)), pool):
        return False
    ends = (
        next(ledger.over(each, each.lasting_hours(ledger.now), budget.LAUNCH_SHARE), None) for each in budget.PERIODS
    )
    return without_room(filter(None, ends), pool) is None


def _spare(ledger: Ledger, taker: Snapshot, want: Want) -> tuple[str, Worker] | None:
    """From the lowest priority, and of equals from the pool that has the most. A reserve gives nothing."""
    stay = want.stay_hours * HOUR
    full = admission.obstacle(ledger, taker.pool, stay)
    givers = [
        pool
        for name, pool in ledger.pools.items()
        if pool.policy.priority <= taker.policy.priority
        and full
        and not full.is_within_reserve(name)
        and _may_give(pool, ledger.active(name), ledger.now)
    ]
    for pool in sorted(givers, key=lambda each: (each.policy.priority, -len(ledger.active(each.pool)))):
        labels = {worker.label for worker in ledger.active(pool.pool)}
        for worker in estimates.worst_first(pool):
            if worker.label in labels and _may_go(pool, worker, ledger.now):
                return pool.pool, worker
    return None


def _may_give(pool: Snapshot, active: list[Worker], now: datetime) -> bool:
    """The guard lets no run release a worker of a pool whose demand is unknown, or that is at its floor."""
    healthy = sum(not worker.fault for worker in active)
    return healthy > max(instance_floor(pool, now), 1) and pool.notes.blind_since is None


def _may_go(pool: Snapshot, worker: Worker, now: datetime) -> bool:
    on_test = worker.unproven and worker.purpose is not Purpose.WORK
    is_spared = on_test or worker.on_trial or worker.unmatched or worker.in_doubt or pool.others_depend_on(worker)
    return not (is_spared or keeping(pool, worker, now))
