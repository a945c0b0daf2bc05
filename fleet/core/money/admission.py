"""Whether the account has room for one more worker of a pool. A refusal names the pools that hold the room."""

from datetime import datetime, timedelta

from fleet.core.money import budget
from fleet.core.money.room import HOUR, Extra, Ledger, Load, without_room
from fleet.core.pools import place, staying
from fleet.core.values.records import Want
from fleet.core.values.snapshot import STALE_AFTER, Snapshot
from fleet.core.values.steps import Refusal

ADVICE = "A larger reserved_share would keep room for this pool."


def refusal(snapshot: Snapshot, extra: Extra, stay: timedelta, now: datetime) -> Refusal | None:
    """`snapshot.workers` lacks the one that is in question."""
    pool = snapshot.pool
    ledger = Ledger(snapshot, now)
    ledger.extras[pool] = extra
    full = obstacle(ledger, pool, stay)
    if full:
        return Refusal(_sentence(full, pool), full.source)
    ahead = _wanted_first(snapshot, now)
    if not ahead:
        return None
    ledger.extras.update(ahead)
    full = obstacle(ledger, pool, stay)
    if full is None or full.is_within_reserve(pool):
        return None
    first = min(ahead, key=lambda name: place(ledger.pools[name]))
    why = f"Pool {first} needs workers and comes first, and the account's {full.source} has no room for both."
    return Refusal(f"{why} {ADVICE}", full.source)


def obstacle(ledger: Ledger, pool: str, stay: timedelta) -> Load | None:
    """The limit that has no room for the pool's extra workers."""
    ledger.late_drains = ledger.unattended / HOUR  # draining workers bill on if this server dies
    full = without_room((ledger.instances(stay, draining=True), ledger.hourly(stay, draining=True)), pool)
    for period in budget.PERIODS:
        full = full or _unaffordable(ledger, pool, period, stay)
    return full


def _unaffordable(ledger: Ledger, pool: str, period: budget.Period, stay: timedelta) -> Load | None:
    """Only the account's one worker may run the money down. Or each pool's first would, all at once."""
    shortest = (stay + ledger.unattended) / HOUR
    is_alone = not any(map(ledger.active, ledger.pools))
    hours = shortest
    if not is_alone:
        hours = max(shortest, budget.hours_to_afford(ledger.account, period, ledger.now))
    loads = ledger.over(period, hours, budget.LAUNCH_SHARE, foresees=not is_alone)
    full = next((load for load in loads if load.is_crowded), None)
    if full is None or not full.reserves[pool]:
        return full
    # The other pools are cut before they spend this one's reserve, so their forecast can't refuse a launch from it.
    if not ledger.active(pool):
        hours = shortest
    own = ledger.over(period, hours, budget.LAUNCH_SHARE, foresees=bool(ledger.active(pool)))
    if any(load.is_crowded and not load.is_within_reserve(pool) for load in own):
        return full
    committed = ledger.over(period, ledger.hours_to_end, budget.SHED_SHARE, foresees=False)
    return next((load for load in committed if load.is_passed), None)


def standing_want(pool: Snapshot, now: datetime) -> Want | None:
    """Unless it has been met since the watch, or the watch is too long ago."""
    want = pool.notes.want
    watched_at = pool.notes.watched_at
    if want is None or watched_at is None or abs(now - watched_at) > STALE_AFTER:
        return None
    if len(staying(pool.workers)) >= want.size:
        return None
    return want


def extra_for(want: Want, count: int = 1) -> Extra:
    return Extra(count=count, usd_per_hour=want.usd_per_hour * count, download_usd=want.download_usd * count)


def _wanted_first(snapshot: Snapshot, now: datetime) -> dict[str, Extra]:
    """A higher priority comes first with all that it lacks, and an equal that uses less with one worker.

    Otherwise a pool with small workers would take each bit of room before there was enough for a larger one.
    """
    ahead = {}
    for other in snapshot.siblings:
        want = standing_want(other, now)
        if want and other.policy.priority > snapshot.policy.priority:
            ahead[other.pool] = extra_for(want, want.size - len(staying(other.workers)))
        elif want and place(other) < place(snapshot):
            ahead[other.pool] = extra_for(want)
    return ahead


def _sentence(load: Load, pool: str) -> str:
    limit = f"The account's limit is {load.spoken(load.limit)} ({load.source})"
    if load.margin < 1:
        limit += f", of which {1 - load.margin:.0%} is kept back"
    sentence = f"{limit}. With this instance, pool {pool} would use {load.spoken(load.uses[pool])}"
    holders = load.holders(apart_from=pool)
    if not holders:
        return f"{sentence}."
    if load.is_within_reserve(pool):
        return f"{sentence}, but {holders}. Its reserve is free again once they have used less."
    return f"{sentence}, but {holders}. {ADVICE}"
