"""What each watch adds to the history: a sample, and its share of the day's jobs."""

from datetime import datetime

from fleet.core.forecast import need
from fleet.core.forecast.learning import LONGEST_GAP_HOURS
from fleet.core.money import limits
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Trend
from fleet.models import FleetState, Sample, columns
from fleet.models.history import QueueDay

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
    if state.first_watched_at is None or now < state.first_watched_at:
        FleetState.change(first_watched_at=Sample.objects.earliest("at").at)
    if demand:
        _count_starts(snapshot.trend, now)


def _count_starts(trend: Trend, now: datetime) -> None:
    totals = {"read_at": now, "total_started": trend.total_started, "total_late": trend.total_late}
    last = QueueDay.objects.filter(latest=True).first() or QueueDay(**totals)
    today = last if last.day == now.date() else QueueDay.objects.get_or_create(day=now.date(), defaults=totals)[0]
    minutes = (now - last.read_at).total_seconds() / 60
    QueueDay.objects.filter(latest=True).exclude(day=today.day).update(latest=False)
    QueueDay.objects.filter(day=today.day).update(
        started=today.started + trend.total_started - last.total_started,
        late=today.late + trend.total_late - last.total_late,
        read_minutes=today.read_minutes + (minutes if 0 < minutes <= LONGEST_GAP_HOURS * 60 else 0),
        latest=True,
        **totals,
    )


def _quarter(at: datetime) -> int:
    return int(at.timestamp() // (LASTING_EVERY_MINUTES * 60))
