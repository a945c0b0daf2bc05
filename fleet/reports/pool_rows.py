"""A row for each pool: its work, its workers and its part of the spend."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from fleet import clock
from fleet.core.forecast import need
from fleet.core.forecast.need import Timeliness
from fleet.core.money import limits
from fleet.core.values import spend
from fleet.core.values.snapshot import Snapshot
from fleet.reports import backlog
from fleet.reports.backlog import Backlog

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class PoolRow:
    name: str
    archived: bool  # such a one is listed for as long as its spend is part of the totals
    priority: int
    reserved_share: float
    pending: int | None  # None is unknown
    running: int | None
    timeliness: Timeliness
    jobs_failing: bool
    instances: int
    usd_per_hour: float
    unused_reserve_usd_per_hour: float
    last_day_usd: float
    month_usd: float
    backlog: Backlog | None = None


def of(snapshots: Sequence[Snapshot]) -> list[PoolRow]:
    """From `store.load_all()`."""
    now = clock.now()
    in_use = {snapshot.pool for snapshot in snapshots}
    archived = [_row(each, now, archived=True) for each in snapshots[0].siblings if each.pool not in in_use]
    rows = [_row(snapshot, now, archived=False) for snapshot in snapshots]
    return rows + [row for row in archived if row.month_usd or row.last_day_usd]


def _row(snapshot: Snapshot, now: datetime, *, archived: bool) -> PoolRow:
    demand = snapshot.known_demand(now)
    policy = snapshot.policy
    usd_per_hour = limits.usd_per_hour(snapshot)
    pending = backlog.of(snapshot, now)
    return PoolRow(
        name=snapshot.pool,
        archived=archived,
        priority=policy.priority,
        reserved_share=policy.reserved_share,
        pending=demand.pending if demand else None,
        running=demand.running if demand else None,
        timeliness=backlog.timeliness(_timeliness(snapshot, now), pending),
        backlog=pending,
        jobs_failing=snapshot.trend.outcomes.failing is not None,
        instances=len(snapshot.workers),
        usd_per_hour=usd_per_hour,
        unused_reserve_usd_per_hour=max(policy.reserved_share * policy.max_usd_per_hour - usd_per_hour, 0.0),
        last_day_usd=spend.spent_today(snapshot.spend, now),
        month_usd=spend.spent_this_month(snapshot.spend, now),
    )


def _timeliness(snapshot: Snapshot, now: datetime) -> Timeliness:
    try:
        return need.outlook(snapshot, now).timeliness
    except Exception:  # the page with Pause and Drain everything must open whatever else fails
        logger.exception("The capacity of pool %s can't be worked out.", snapshot.pool)
        return Timeliness.UNKNOWN
