"""The queue hour by hour: as it was, and as it should be."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from operator import attrgetter
from statistics import fmean
from typing import Any

from django.db.models import CharField, F, Min, OuterRef, Subquery
from django.db.models.functions import Cast, ExtractHour, Substr
from django.utils import timezone

from fleet import clock, store
from fleet.core.forecast.capacity import capacity
from fleet.core.money import limits
from fleet.core.rules import bounds
from fleet.core.values.demand import Demand
from fleet.core.values.policy import RuleKind
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.words import dollars
from fleet.models import Sample
from fleet.reports.table import HIGHEST, MEAN, Asked, Column, Figure, Found, Table, sums
from fleet.reports.tables import stored

HOUR = timedelta(hours=1)
DAY_HOURS = 24
# As text, because truncating a time calls back into Python for each row on SQLite.
UTC_HOUR = Substr(Cast("at", CharField()), 1, 13)


def _readings(asked: Asked) -> Found:
    found = stored.lately(Sample.objects.filter(lasting=True), "at", asked, 2)
    start, end = asked.midnights(*asked.days(2))
    lasting = Sample.objects.filter(lasting=True, at__gte=start, at__lt=end).order_by()
    firsts = lasting.values(hour=UTC_HOUR).annotate(first=Min("id")).values("first")
    found.records = Sample.objects.filter(id__in=firsts).order_by("-at")
    found.notes.append("Each row is the first reading of an hour, with the jobs of the hour that followed.")
    return found


def _in_the_hour(total: str) -> Any:
    """Unknown for the hour that isn't over, and where the next reading is missing."""
    an_hour_on = (OuterRef("at") + timedelta(minutes=53), OuterRef("at") + timedelta(minutes=67))
    later = Sample.of_all_pools.filter(pool=OuterRef("pool"), lasting=True, at__range=an_hour_on)
    return Subquery(later.order_by("at").values(total)[:1]) - F(total)


DEMAND = Table(
    about="The queue and the fleet in each past hour. Need, ready and booting are in jobs an hour.",
    columns=[
        *stored.moment("at"),
        Column("hour", float, ExtractHour("at")),
        Column("oldest_minutes", float, F("oldest_pending_seconds") / 60, round),
        *(Column(name, float, name, round) for name in ("pending", "arrivals_per_hour", "need", "ready", "booting")),
        Column("instances", float, "instances"),
        Column("usd_per_hour", float, "usd_per_hour"),
        Column("jobs_done", float, _in_the_hour("total_done")),
        Column("jobs_failed", float, _in_the_hour("total_failed")),
    ],
    shown="time pending oldest_minutes arrivals_per_hour jobs_done need ready instances usd_per_hour",
    read=_readings,
    figures=[
        *(Figure(f"mean_{name}", MEAN, name) for name in ("arrivals_per_hour", "instances", "usd_per_hour")),
        *(Figure(f"most_{name}", HIGHEST, name) for name in ("pending", "oldest_minutes", "instances")),
    ],
)


@dataclass(frozen=True, kw_only=True)
class ComingHour:
    time: datetime  # its start
    arrivals: float
    basis: str
    capacity: float
    pending: float  # at its end
    usd: float
    floor: int
    max_usd_per_hour: float


def _forecast(asked: Asked) -> Found:
    snapshot = store.load()
    now = clock.now()
    demand = snapshot.known_demand(now)
    if demand is None:
        return Found(records=[], notes=["There is no forecast, because the queue can't be read."])
    notes = [
        f"These are guesses for the next 24 hours, in {asked.zone} time. They hold the fleet as it is now, while the "
        "planner will rent and release to fit the work. Capacity is in jobs, and pending is at the hour's end.",
        f"At the usual pace the month will cost about {dollars(limits.month_forecast(snapshot, now), 0)}.",
    ]
    hints = ["what_if simulates what the planner would do."]
    return Found(records=list(_coming_hours(snapshot, demand, now)), notes=notes, hints=hints)


def _coming_hours(snapshot: Snapshot, demand: Demand, now: datetime) -> Iterator[ComingHour]:
    fleet = capacity(snapshot, now)
    pending = float(demand.pending)
    for ahead in range(DAY_HOURS):
        start = now + ahead * HOUR
        arrivals, basis = _usual_arrivals(snapshot, ahead)
        announced = _announced(snapshot, start)
        if announced:
            basis += ", and a rule"
        can_do = fleet.jobs_by(ahead + 1) - fleet.jobs_by(ahead)
        pending = max(pending + arrivals + announced - can_do, 0.0)
        yield ComingHour(
            time=start,
            arrivals=arrivals + announced,
            basis=basis,
            capacity=can_do,
            pending=pending,
            usd=limits.usd_per_hour(snapshot),
            floor=bounds.instance_floor(snapshot, start),
            max_usd_per_hour=bounds.hourly_ceiling(snapshot, start, timedelta(0))[0],
        )


def _usual_arrivals(snapshot: Snapshot, ahead: int) -> tuple[float, str]:
    """The jobs that arrive in the hour that begins so many hours from now, and what that rests on."""
    past = snapshot.trend.hourly_arrivals()
    same_hour = [past[-back] for back in range(DAY_HOURS - ahead, len(past) + 1, DAY_HOURS)]
    if ahead and len(past) >= DAY_HOURS:
        return fmean(same_hour), "earlier days"
    return snapshot.trend.arrivals_per_hour or 0.0, "present rate"


def _announced(snapshot: Snapshot, start: datetime) -> int:
    batches = (rule for rule in snapshot.rules if rule.kind is RuleKind.EXPECT and rule.confirmed)
    return sum(rule.jobs or 0 for rule in batches if start <= rule.starts_at < start + HOUR)


FORECAST = Table(
    about="The next 24 hours, if the fleet stayed as it is.",
    columns=[
        Column("time", datetime, attrgetter("time")),
        Column("day", date, lambda each: timezone.localdate(each.time)),
        Column("hour", float, lambda each: timezone.localtime(each.time).hour),
        Column("arrivals", float, attrgetter("arrivals"), round),
        Column("basis", str, attrgetter("basis")),
        *(Column(name, float, attrgetter(name), round) for name in ("capacity", "pending", "floor")),
        *(Column(name, float, attrgetter(name)) for name in ("usd", "max_usd_per_hour")),
    ],
    shown="time arrivals basis capacity pending usd",
    read=_forecast,
    figures=[*sums("arrivals", "capacity", "usd"), Figure("most_pending", HIGHEST, "pending")],
)
