"""What a table is: its columns, each declared once for the page, the CSV, the API and the model."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from functools import cached_property
from statistics import fmean
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from django.db import models
from django.db.models.expressions import Combinable

from fleet import clock
from fleet.core.values.conditions import Condition

Row = dict[str, Any]


@dataclass(frozen=True)
class Column:
    name: str
    kind: type  # float stands for any number
    # A field or an expression, by which the database can filter, group and sort, or else a function of the record.
    source: str | Combinable | Callable[[Any], Any]
    tidy: Callable[[Any], Any] | None = None  # applied to a cell that is known
    beside: Sequence[str] = ()  # the columns without which this one would mislead
    title: str = ""  # on a page
    places: int = 0  # likewise

    @property
    def is_stored(self) -> bool:
        return not callable(self.source)

    @property
    def expression(self) -> Any:
        if isinstance(self.source, str):
            return models.F(self.source)
        return self.source

    @property
    def alias(self) -> str:
        """Its name in SQL, which no field of a model has."""
        return f"cell_{self.name}"

    def of(self, record: Any) -> Any:
        if callable(self.source):
            return self.tidied(self.source(record))
        return self.tidied(getattr(record, self.alias))

    def tidied(self, cell: Any) -> Any:
        if cell is None:
            return None
        if self.kind is float and not isinstance(cell, int):
            cell = float(cell)
        if self.tidy:
            return self.tidy(cell)
        return cell


class Way(NamedTuple):
    """To make one figure of many."""

    in_python: Callable[[list[Any]], Any]
    in_database: type[models.Aggregate]


SUM = Way(sum, models.Sum)
LOWEST = Way(min, models.Min)
HIGHEST = Way(max, models.Max)
MEAN = Way(fmean, models.Avg)


class Figure(NamedTuple):
    """A column of grouped rows. Unknown cells are left out of it."""

    name: str
    way: Way
    column: str


def sums(*names: str) -> list[Figure]:
    return [Figure(name, SUM, name) for name in names]


@dataclass(frozen=True)
class Asked:
    conditions: Sequence[Condition]
    zone: ZoneInfo

    def equal(self, column: str) -> tuple[Any, ...]:
        """The values to which the conditions hold this column, if they do."""
        return next((each.values for each in self.on(column) if each.comparison == "="), ())

    def on(self, *columns: str) -> list[Condition]:
        return [each for each in self.conditions if each.column in columns]

    def days(self, usual: int) -> tuple[date, date]:
        """The first and the last day that the conditions leave. With no first, that many days are taken."""
        firsts = []
        lasts = [clock.now().astimezone(self.zone).date()]
        for each in self.on("day", "time"):
            days = list(map(self._day, each.values))
            if each.column == "day" and each.comparison == ">":
                firsts.append(min(days) + timedelta(days=1))
            elif each.comparison in ("=", ">", ">="):
                firsts.append(min(days))
            if each.column == "day" and each.comparison == "<":
                lasts.append(max(days) - timedelta(days=1))
            elif each.comparison in ("=", "<", "<="):
                lasts.append(max(days))
        last = min(lasts)
        return max(firsts, default=last - timedelta(days=usual - 1)), last

    def midnights(self, first: date, last: date) -> tuple[datetime, datetime]:
        """The start of the first day, and the end of the last."""
        start = datetime.combine(first, time.min, self.zone)
        return start, datetime.combine(last + timedelta(days=1), time.min, self.zone)

    def _day(self, value: date) -> date:
        if isinstance(value, datetime):
            return value.astimezone(self.zone).date()
        return value


@dataclass(kw_only=True)
class Found:
    records: Iterable[Any]  # a QuerySet leaves the work to the database
    notes: list[str] = field(default_factory=list)  # on what they cover, and what they don't
    hints: list[str] = field(default_factory=list)  # on how to ask for more
    settled: str = ""  # a column whose conditions the reading has already met


@dataclass(frozen=True, kw_only=True)
class Table:
    about: str
    columns: Sequence[Column]
    shown: str  # unless others are asked for
    read: Callable[[Asked], Found]  # may leave out the records that the conditions would
    figures: Sequence[Figure] = ()
    finish: Callable[[Row], Row] = dict  # gives a group the figures that follow from its others
    derived: Sequence[str] = ()  # their names
    counted: str = ""  # the column whose different values a group's count counts, if not its rows
    in_utc: bool = False  # otherwise days and times are the operator's
    searched: str = ""  # the column in which bare words are looked for
    detail: "Table | None" = None  # answers the questions that name a column which only it has
    usual_groups: str = ""
    most_chars: int = 320  # in a cell

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.name: column for column in self.columns}


def with_usd_per_job(group: Row) -> Row:
    """Everywhere, the cost of a job is all that was paid, boots and idling included, over the jobs that were done."""
    if group["jobs"]:
        return group | {"usd_per_job": (group["usd"] or 0.0) / group["jobs"]}
    return group | {"usd_per_job": None}
