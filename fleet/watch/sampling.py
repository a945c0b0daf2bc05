"""One row of history for each watch."""

from datetime import datetime

from fleet.core.forecast import need
from fleet.core.money import limits
from fleet.core.values.snapshot import Snapshot
from fleet.models import FleetState, Sample, columns

LASTING_EVERY_MINUTES = 15


def sample(snapshot: Snapshot, now: datetime, last_watch: datetime | None) -> None:
    outlook, demand, state = need.outlook(snapshot, now), snapshot.demand, FleetState.current()
    counts = ("pending", "running", "completed", "upcoming", "oldest_pending_seconds")
    Sample.objects.create(
        at=now,
        lasting=last_watch is None or _quarter(last_watch) != _quarter(now),
        **{name: getattr(demand, name, None) for name in counts},
        arrivals_per_hour=snapshot.trend.arrivals_per_hour if demand else None,
        need=outlook.need,
        ready=outlook.ready,
        booting=outlook.booting,
        own=outlook.own,
        instances=len(snapshot.workers),
        usd_per_hour=columns.money(limits.usd_per_hour(snapshot)),
        total_usd=state.total_usd,
        total_jobs=state.total_jobs,
    )


def _quarter(at: datetime) -> int:
    return int(at.timestamp() // (LASTING_EVERY_MINUTES * 60))
