"""What each watch adds to the history: a sample, and its share of the day's jobs."""

from dataclasses import asdict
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
    outlook = need.outlook(snapshot, now)
    demand = snapshot.demand
    state = FleetState.current()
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
        **{f"total_{name}": count for name, count in asdict(snapshot.trend.outcomes.totals).items()},
    )
    if state.first_watched_at is None or now < state.first_watched_at:
        FleetState.change(first_watched_at=Sample.objects.earliest("at").at)


def count_jobs(before: Trend, snapshot: Snapshot, now: datetime) -> None:
    """Call in the transaction that stores the trend, so that no job is counted twice or not at all."""
    trend = snapshot.trend
    record = trend.outcomes
    if snapshot.demand is None and not record.latest.known:
        return
    last = QueueDay.objects.filter(latest=True).first()
    read_at = last.read_at if last else now
    today = last
    if today is None or today.day != now.date():
        QueueDay.objects.filter(latest=True).update(latest=False)
        today = QueueDay.objects.get_or_create(day=now.date(), defaults={"read_at": read_at})[0]
    minutes = (now - read_at).total_seconds() / 60
    was_read = snapshot.demand is not None and 0 < minutes <= LONGEST_GAP_HOURS * 60
    QueueDay.objects.filter(day=today.day).update(
        **asdict(today.outcomes + record.latest),
        untimed=today.untimed + record.untimed,
        started=today.started + trend.total_started - before.total_started,
        late=today.late + trend.total_late - before.total_late,
        read_minutes=today.read_minutes + (minutes if was_read else 0),
        read_at=now if snapshot.demand else read_at,
        total_started=trend.total_started,
        total_late=trend.total_late,
        latest=True,
    )


def _quarter(at: datetime) -> int:
    return int(at.timestamp() // (LASTING_EVERY_MINUTES * 60))
