"""The dashboard's charts, as geometry for a template to draw in SVG. They need no script, and take the theme."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any, NamedTuple
from urllib.parse import urlencode

from django.db.models import Avg, BigIntegerField, Count, FloatField, Func, Q, Subquery
from django.db.models.expressions import Combinable
from django.urls import reverse
from django.utils import timezone

from fleet import pools
from fleet.admin import plotting
from fleet.admin.plotting import Series, Shape
from fleet.core.values.steps import StepKind
from fleet.core.values.words import plural
from fleet.models import Action, Sample
from fleet.templatetags.display import figure, usd

MARKED = {StepKind.LAUNCH: "up", StepKind.RELEASE: "down", StepKind.DESTROY: "down"}
# A limit further above the spend than this would flatten the curve.
LIMIT_IN_VIEW = 2.5


@dataclass(frozen=True)
class Span:
    slots: int
    slot: timedelta
    hours_per_tick: int


SPANS = {
    "day": Span(96, timedelta(minutes=15), 4),
    "week": Span(84, timedelta(hours=2), 24),
    "month": Span(90, timedelta(hours=8), 120),
}


class Means(NamedTuple):
    """Sample's columns, over one slot."""

    pending: float | None = None
    arrivals_per_hour: float | None = None
    need: float | None = None
    ready: float | None = None
    booting: float | None = None
    own: float | None = None
    instances: float | None = None
    usd_per_hour: float | None = None

    @property
    def working(self) -> float | None:
        if self.ready is None:
            return None
        return self.ready + (self.own or 0)

    @property
    def with_booting(self) -> float | None:
        if self.working is None:
            return None
        return self.working + (self.booting or 0)


class Column(NamedTuple):
    tip: str
    marks: set[str]
    url: str


@dataclass(frozen=True)
class Chart:
    title: str
    shapes: list[Shape]
    levels: list[str]  # the vertical axis, from the top
    ticks: list[tuple[str, str]]  # per cent from the left, and text
    columns: list[Column]


class UnixSeconds(Func):
    """Rounded down. Django's own Extract and Trunc call back into Python for each row on SQLite."""

    template = "FLOOR(EXTRACT(EPOCH FROM %(expressions)s))::bigint"
    output_field = BigIntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        # Without the fraction, which SQLite would round up to the next slot from .9995.
        template = "CAST(strftime('%%%%s', substr(%(expressions)s, 1, 19)) AS integer)"
        return self.as_sql(compiler, connection, template=template, **context)


class Window:
    """A span that ends with the slot that holds `now`."""

    def __init__(self, span: Span, now: datetime) -> None:
        self.span = span
        into_slot = timedelta(seconds=now.timestamp()) % span.slot
        self.start = now - into_slot - span.slot * (span.slots - 1)
        self.end = self.start + span.slot * span.slots
        self.means = self._means()
        self.actions = self._actions()

    def charts(self, max_usd_per_hour: float) -> list[Chart]:
        if all(means.ready is None for means in self.means):
            return []
        return [self._capacity(), self._spend(max_usd_per_hour)]

    def _capacity(self) -> Chart:
        series = [
            Series("booting", [means.with_booting for means in self.means], filled=True),
            Series("ready", [means.working for means in self.means], filled=True),
            Series("arriving", [means.arrivals_per_hour for means in self.means]),
            Series("needed", [means.need for means in self.means]),
        ]
        tips = [
            f"needed {figure(m.need)}, arriving {figure(m.arrivals_per_hour)}\n"
            f"ready {figure(m.working)}, booting {figure(m.booting)}\n{plural(m.pending, 'job')} waiting"
            for m in self.means
        ]
        return self._chart("Demand and capacity, jobs an hour", series, tips, "{:,.6g}".format)

    def _spend(self, limit: float) -> Chart:
        spend = [means.usd_per_hour for means in self.means]
        series = [Series("spend", spend, filled=True)]
        if limit <= LIMIT_IN_VIEW * max(filter(None, spend), default=0):
            series.append(Series("limit", [limit] * len(spend)))
        tips = [f"{usd(means.usd_per_hour)} an hour\n{plural(means.instances, 'instance')}" for means in self.means]
        return self._chart("Spend, dollars an hour", series, tips, _dollars)

    def _chart(self, title: str, series: list[Series], tips: list[str], label: Callable[[float], str]) -> Chart:
        levels = plotting.levels(max((value for each in series for value in each.values if value), default=1))
        shapes = [plotting.shape(each, levels[0]) for each in series]
        return Chart(title, shapes, list(map(label, levels)), list(self._ticks()), self._columns(tips))

    def _columns(self, tips: list[str]) -> list[Column]:
        columns = []
        for tip, means, actions, (since, url) in zip(tips, self.means, self.actions, self._slots, strict=True):
            lines = [since, "no reading" if means.ready is None else tip]
            lines += (f"{kind}: {count}" for kind, count in actions.items())
            columns.append(Column("\n".join(lines), {MARKED[kind] for kind in actions}, url))
        return columns

    @cached_property
    def _slots(self) -> list[tuple[str, str]]:
        """When each begins, and the address of its actions. The charts share them."""
        ledger = reverse("admin:fleet_action_changelist")
        zone = timezone.get_current_timezone()
        slots = []
        for index, actions in enumerate(self.actions):
            since = self.start + index * self.span.slot
            period = {"created_at__gte": since, "created_at__lt": since + self.span.slot}
            url = f"{ledger}?{urlencode(period)}" if actions else ""
            slots.append((f"{since.astimezone(zone):%a %d %b %H:%M}", url))
        return slots

    def _ticks(self) -> Iterator[tuple[str, str]]:
        """At round hours or midnights in the viewer's zone."""
        step = timedelta(hours=self.span.hours_per_tick)
        tick = timezone.localtime(self.start).replace(hour=0, minute=0, second=0, microsecond=0)
        while (tick := tick + step) < self.end:
            if 0.02 < (place := (tick - self.start) / (self.end - self.start)) < 0.97:
                yield f"{place:.2%}", f"{tick:%H:%M}" if tick.hour else f"{tick.day} {tick:%b}"

    def _means(self) -> list[Means]:
        samples = Sample.objects.filter(at__gte=self.start, at__lt=self.end)
        latest = Sample.objects.filter(pk=Subquery(samples.order_by("-at").values("pk")[:1]))
        by_slot = (samples.filter(lasting=True) | latest).values_list(self._slot_of("at"))
        rows = by_slot.annotate(*(Avg(name, output_field=FloatField()) for name in Means._fields)).order_by()
        means = {slot: Means(*values) for slot, *values in rows}
        return [means.get(slot, Means()) for slot in range(self.span.slots)]

    def _actions(self) -> list[Counter[StepKind]]:
        # Kind and status are filtered in the counts, so that the database has only the index on time to choose.
        lately = Action.objects.filter(created_at__gte=self.start, created_at__lt=self.end, pool=pools.current())
        kinds = sorted(MARKED)
        done = {kind.value: Count("pk", filter=Q(kind=kind, status=Action.Status.DONE)) for kind in kinds}
        rows = lately.values_list(self._slot_of("created_at")).annotate(**done).order_by()
        counts = {slot: +Counter(dict(zip(kinds, numbers, strict=True))) for slot, *numbers in rows}
        return [counts.get(slot, Counter()) for slot in range(self.span.slots)]

    def _slot_of(self, column: str) -> Combinable:
        return (UnixSeconds(column) - int(self.start.timestamp())) / int(self.span.slot.total_seconds())


def _dollars(level: float) -> str:
    """Cents come in twos, as in $2.50."""
    return re.sub(r"(\.\d)$", r"\g<1>0", f"${level:,.6g}")
