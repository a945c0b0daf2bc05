"""Filtering, grouping and sorting the rows of a table with fixed columns. None of it ever becomes SQL."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from fleet import clock
from fleet.account import gpus
from fleet.core.rules import same_gpu
from fleet.errors import FleetError
from fleet.text import countries, numbers, times

Row = dict[str, Any]

MAX_CHARS = 500
QUOTES = " '\"()[]"
CONDITION = re.compile(r"(?<![a-z_])([a-z_]+) ?(<=|>=|!=|<>|==|=|<|>|~|:| in (?=[(\[]))", re.IGNORECASE)
ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
SPELLINGS = {"<>": "!=", "==": "=", ":": "=", "in": "="}
# Other names that are used for the columns.
SYNONYMS = {
    **{f"{name}_id": name for name in ("instance", "machine", "host", "offer", "rule")},
    "vast_id": "instance",
    "gpu_name": "gpu",
    "num_gpus": "gpus",
    "region": "country",
    "continent": "country",
    "price": "usd_per_hour",
    "cost": "usd",
    "date": "day",
}


@dataclass(frozen=True)
class Condition:
    column: str
    comparison: str
    values: tuple[Any, ...]  # any of them

    def holds(self, row: Row) -> bool:
        cell = row[self.column]
        if self.comparison in ORDERS:
            return cell is not None and any(ORDERS[self.comparison](cell, value) for value in self.values)
        if self.comparison == "~":
            return any(str(value).casefold() in str(cell).casefold() for value in self.values)
        return any(self._equals(cell, value) for value in self.values) == (self.comparison == "=")

    def _equals(self, cell: Any, value: Any) -> bool:
        if self.column == "gpu":
            return same_gpu(value, cell)
        return cell.casefold() == value.casefold() if isinstance(cell, str) else bool(cell == value)


@dataclass(kw_only=True)
class Found:
    rows: list[Row]
    notes: list[str] = field(default_factory=list)  # on what the rows cover, and what they don't
    columns: Sequence[str] = ()  # those to show
    settled: str = ""  # a column whose conditions the reading has already met


@dataclass(frozen=True, kw_only=True)
class Table:
    columns: Mapping[str, type]  # float stands for any number
    shown: str  # unless others are asked for
    read: Callable[[Sequence[Condition]], Found]  # may leave out the rows that the conditions would
    grouped: Mapping[str, Callable[[list[Row]], Any]] = field(default_factory=dict)
    zone: Callable[[], str] = lambda: "UTC"  # of its days and times

    def today(self) -> date:
        return clock.now().astimezone(ZoneInfo(self.zone())).date()


def run(table: Table, *, where: str = "", group_by: str = "", sort: str = "", columns: str = "") -> Found:
    """Raises FleetError with a sentence that says how to ask instead."""
    if max(map(len, (where, group_by, sort, columns))) > MAX_CHARS:
        raise FleetError(f"Each part of a query can have at most {MAX_CHARS} characters.")
    conditions, groups = _conditions(table, where), _names(table.columns, group_by)
    if "month" in groups and all(condition.column != "day" for condition in conditions):
        conditions.append(Condition("day", ">=", ((table.today() - timedelta(days=340)).replace(day=1),)))
    found = table.read(conditions)
    conditions = [condition for condition in conditions if condition.column != found.settled]
    found.notes += _unmatched(table, conditions, found.rows)
    found.rows = [row for row in found.rows if all(condition.holds(row) for condition in conditions)]
    if groups:
        found.rows = _grouped(table, found.rows, groups)
    known = [*groups, "count", *(name for name in table.grouped if name not in groups)] if groups else [*table.columns]
    if key := _names(known, re.sub(r"(?i)^\s*[-+]| (de|a)sc\w*", "", sort))[:1]:
        found.rows = _sorted(found.rows, key[0], falling=bool(re.match(r"(?i)\s*-|.* desc", sort)))
    usual = known if groups else table.shown.split()
    asked = _names(known, columns) if columns.strip() != "*" else known
    found.columns = list(dict.fromkeys([usual[0], *asked] if asked else [*usual, *key]))
    if others := [name for name in known if name not in found.columns]:
        found.notes.append(f"Other columns: {', '.join(others)}.")
    return found


def equal(conditions: Iterable[Condition], column: str) -> tuple[Any, ...]:
    """The values to which the conditions hold this column, if they do."""
    return next((each.values for each in conditions if (each.column, each.comparison) == (column, "=")), ())


def days(conditions: Iterable[Condition], today: date, usual: int) -> tuple[date, date]:
    """The first and the last day that the conditions leave. With no first, that many days are taken."""
    asked = [each for each in conditions if each.column == "day"]
    lasts = (max(c.values) - timedelta(days=c.comparison == "<") for c in asked if c.comparison in ("=", "<", "<="))
    firsts = (min(c.values) + timedelta(days=c.comparison == ">") for c in asked if c.comparison in ("=", ">", ">="))
    last = min([today, *lasts])
    return max(firsts, default=last - timedelta(days=usual - 1)), last


def total(column: str) -> Callable[[list[Row]], float | None]:
    return over(column, sum)


def over(column: str, combine: Callable[[list[float]], float]) -> Callable[[list[Row]], float | None]:
    return lambda rows: combine(known) if (known := [row[column] for row in rows if row[column] is not None]) else None


def _unmatched(table: Table, conditions: list[Condition], rows: list[Row]) -> Iterator[str]:
    """A word that the table doesn't use would otherwise read as "there are none"."""
    for each in conditions:
        if rows and table.columns[each.column] is str and not any(map(each.holds, rows)):
            used = dict.fromkeys(str(row[each.column])[:20] for row in rows)
            yield f"No row has that {each.column}. Some rows have: {', '.join(list(used)[:12])}."


def _sorted(rows: list[Row], column: str, *, falling: bool) -> list[Row]:
    known = sorted((row for row in rows if row[column] is not None), key=operator.itemgetter(column), reverse=falling)
    return [*known, *(row for row in rows if row[column] is None)]


def _grouped(table: Table, rows: list[Row], names: list[str]) -> list[Row]:
    groups: dict[tuple[Any, ...], list[Row]] = defaultdict(list)
    for row in rows:
        groups[tuple(row[name] for name in names)].append(row)
    return [
        {name: figure(members) for name, figure in table.grouped.items()}
        | dict(zip(names, key, strict=True), count=len(members))
        for key, members in groups.items()
    ]


def _names(known: Iterable[str], text: str) -> list[str]:
    names = [SYNONYMS.get(name, name) for name in re.findall(r"[^\s,|\"'\[\]]+", text.casefold())]
    if unknown := [name for name in names if name not in known]:
        raise FleetError(f"There is no column {unknown[0][:40]}. The columns are {', '.join(known)}.")
    return names


def _conditions(table: Table, text: str) -> list[Condition]:
    before, *parts = CONDITION.split(" ".join(text.split()))
    if before.strip(" ("):
        raise FleetError("Write `where` as conditions like gpu=4090, usd_per_hour<0.5. It takes no SQL.")
    conditions = []
    for name, comparison, written in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        column, comparison = _names(table.columns, name)[0], SPELLINGS.get(comparison.strip(), comparison)
        if re.search(r"(?i) or $", written):
            raise FleetError("All conditions must hold. For either of two values, write gpu=4090,5090.")
        conditions += _read(
            table, column, comparison, re.sub(r"(?i)([,;&]| and) *$", "", written.strip()).strip(QUOTES)
        )
    return conditions


def _read(table: Table, column: str, comparison: str, written: str) -> list[Condition]:
    """A condition on a time or a month is one on the day too, since that decides which rows are read."""
    if column == "day" and comparison == "=":
        if len(ends := re.split(r" ?\.\. ?| to | - ", written)) == 2:
            return [*_read(table, column, ">=", ends[0]), *_read(table, column, "<=", ends[1])]
        if re.match(r"(?i)(last|past) \d", written):
            return _read(table, column, ">", written.partition(" ")[2])
    if column == "month":
        first = times.day(f"{written}-01", table.today())
        last = (first + timedelta(days=32)).replace(day=1) - timedelta(days=1)
        spans = {"=": ((">=", first), ("<=", last)), ">": ((">", last),), "<=": (("<=", last),)}
        return [Condition("day", sign, (day,)) for sign, day in spans.get(comparison, ((comparison, first),))]
    if column == "time" and comparison in ORDERS:
        at = times.past_moment(written, table.zone(), clock.now()).astimezone(ZoneInfo(table.zone()))
        on_day = Condition("day", f"{comparison[0]}=", (at.date(),))
        return [on_day, Condition(column, comparison, (f"{at:%Y-%m-%d %H:%M}",))]
    # Only equality takes several values, so 0,5 is one number in any other comparison.
    words = [
        word.strip(QUOTES) for word in ([written] if comparison in ORDERS else re.split(r"(?i)[,;|]| or ", written))
    ]
    values = words if comparison == "~" else [value for word in words for value in _values(table, column, word)]
    return [Condition(column, comparison, tuple(values))]


def _values(table: Table, column: str, word: str) -> list[Any]:
    if column == "country":
        if not countries.is_place(place := countries.coded(word)):
            raise FleetError(countries.unknown(word))
        return list(countries.members(place))
    if column == "gpu":
        return list(gpus.resolved([word]))
    if column == "weekday":
        return list(times.days(word))
    if table.columns[column] is date:
        return [times.day(word, table.today())]
    if table.columns[column] is str:
        return [word]
    try:
        return [float(numbers.read(word, column, places=9))]
    except FleetError as error:
        raise FleetError(f"{column}: {error}") from None
