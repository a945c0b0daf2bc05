"""Filtering, grouping and sorting a table. The database does it wherever it has the columns."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any
from zoneinfo import ZoneInfo

from django.db.models import Count, F, Q, QuerySet
from django.utils import timezone

from fleet.controls import conditions as grammar
from fleet.core.values.conditions import Condition
from fleet.errors import FleetError
from fleet.models import Policy
from fleet.reports.table import Asked, Column, Found, Row, Table

USUAL_LIMIT = 100
MOST_READ = 2000  # of a stored table, when the question needs a column that the database doesn't have
MOST_SAMPLED = 300
LOOKUPS = {"<": "lt", "<=": "lte", ">": "gt", ">=": "gte", "~": "icontains"}
SHARES = ("reliability", "on_time_share")  # in which 0.996 must not read as 1.00
SORT_WORDS = re.compile(r"(?i)^\s*[-+]| (de|a)sc\w*")
FALLING = re.compile(r"(?i)\s*-|.* desc")


@dataclass(frozen=True, kw_only=True)
class Answer:
    columns: list[str]
    rows: list[Row]  # the first ones. None is unknown, and times are in the table's zone.
    total: int
    notes: list[str]  # on what the rows cover, and what they don't
    hints: list[str]  # on how to ask for more


def run(
    table: Table, *, where: str = "", group_by: str = "", sort: str = "", columns: str = "", limit: int = USUAL_LIMIT
) -> Answer:
    """Raises FleetError with a sentence that says how to ask instead."""
    if max(map(len, (where, group_by, sort, columns))) > grammar.MAX_CHARS:
        raise FleetError(f"Each part of a query can have at most {grammar.MAX_CHARS} characters.")
    if not (where + group_by + sort + columns).replace("\n", " ").replace("\t", " ").isprintable():
        raise FleetError("A query can have only printable characters.")
    named = {*grammar.columns_in(where), *grammar.names(f"{group_by} {columns}")}
    if table.detail and named & (table.detail.by_name.keys() - table.by_name.keys()):
        table = table.detail
    query = _Query(table, where, group_by or table.usual_groups, sort, columns)
    with timezone.override(query.asked.zone):
        return query.answer(limit)


def written(cell: Any, column: str = "") -> str:
    """A cell as plain text."""
    if cell is None:
        return "unknown"
    if cell is True:
        return "yes"
    if cell is False:
        return "no"
    if isinstance(cell, datetime):
        return f"{cell:%Y-%m-%d %H:%M}"
    if isinstance(cell, float) and (0.00005 <= abs(cell) < 0.1 or column in SHARES):
        return f"{cell:.4f}"
    if isinstance(cell, float):
        return f"{cell:z.2f}"
    return str(cell)


class _Query:
    def __init__(self, table: Table, where: str, group_by: str, sort: str, columns: str) -> None:
        self.table = table
        self.groups = list(dict.fromkeys(grammar.known_names(group_by, table.by_name)))
        self.asked = self._asked(where)
        self.key = next(iter(grammar.known_names(SORT_WORDS.sub("", sort), self.known)), "")
        self.falling = bool(FALLING.match(sort))
        self.shown = self._shown(columns)

    @property
    def known(self) -> list[str]:
        if not self.groups:
            return list(self.table.by_name)
        figures = [figure.name for figure in self.table.figures]
        return list(dict.fromkeys([*self.groups, "count", *figures[:2], *self.table.derived, *figures[2:]]))

    def answer(self, limit: int) -> Answer:
        found = self.table.read(self.asked)
        conditions = [each for each in self.asked.conditions if each.column != found.settled]
        records = self._matching(found, conditions)
        if self.groups:
            rows = self._sorted(self._grouped(records), lambda row: row[self.key])
            total = len(rows)
            rows = [{name: row[name] for name in self.shown} for row in rows[:limit]]
        else:
            records, total = self._first(records, limit)
            rows = [{name: self._cell(name, record) for name in self.shown} for record in records]
        if not total:
            found.hints += self._unused_words(found, conditions)
        others = [name for name in self.known if name not in self.shown]
        if others:
            found.hints.append(f"Other columns: {', '.join(others)}.")
        return Answer(columns=self.shown, rows=rows, total=total, notes=found.notes, hints=found.hints)

    def _asked(self, where: str) -> Asked:
        table = self.table
        zone = "UTC"
        if not table.in_utc:
            zone = Policy.current().time_zone
        reader = grammar.Reader({column.name: column.kind for column in table.columns}, zone)
        if table.searched and where.strip() and not table.by_name.keys() & grammar.columns_in(where):
            conditions = [Condition(table.searched, "~", (where.strip(),))]
        else:
            conditions = reader.read(where)
        if "month" in self.groups and all(condition.column != "day" for condition in conditions):
            conditions.append(Condition("day", ">=", ((reader.today - timedelta(days=340)).replace(day=1),)))
        return Asked(conditions, ZoneInfo(zone))

    def _shown(self, columns: str) -> list[str]:
        usual = self.table.shown.split()
        if self.groups:
            usual = self.known
        if columns.strip() == "*":
            names = self.known
        elif columns.strip():
            names = [*(self.groups or usual[:1]), *grammar.known_names(columns, self.known)]
        else:
            names = [*usual, *filter(None, [self.key])]
        behind = {figure.name: figure.column for figure in self.table.figures}
        columns_behind = filter(None, (self.table.by_name.get(behind.get(name, name)) for name in names))
        beside = (other for column in columns_behind for other in column.beside)
        return list(dict.fromkeys([*names, *(name for name in beside if name in self.known)]))

    def _cell(self, name: str, record: Any) -> Any:
        cell = self.table.by_name[name].of(record)
        if isinstance(cell, datetime):
            return cell.astimezone(self.asked.zone)
        return cell

    def _matching(self, found: Found, conditions: list[Condition]) -> Any:
        """Still a QuerySet, if the database can do all that is left to do."""
        records: Any = found.records
        if isinstance(records, QuerySet):
            in_python = [each for each in conditions if not self._is_for_database(each)]
            for condition in conditions:
                if condition not in in_python:
                    records = self._filtered(records, condition)
            needed = self._needed()
            if not in_python and all(self.table.by_name[name].is_stored for name in needed):
                return records
            conditions = in_python
            records = list(
                self._with_cells(records, [*needed, *self.shown, *(c.column for c in conditions)])[: MOST_READ + 1]
            )
            if len(records) > MOST_READ:
                records.pop()
                found.notes.append(f"Only {MOST_READ:,} rows were read, so counts and sums fall short. Ask for less.")
        return [record for record in records if all(each.holds(self._cell(each.column, record)) for each in conditions)]

    def _needed(self) -> list[str]:
        """The columns that must be known of every record, and not only of those that are shown."""
        if self.groups:
            names = [*self.groups, self.table.counted, *(figure.column for figure in self.table.figures)]
        else:
            names = [self.key]
        return list(filter(None, names))

    def _with_cells(self, records: QuerySet[Any], names: Sequence[str]) -> QuerySet[Any]:
        columns = (column for column in self.table.columns if column.name in names and column.is_stored)
        with_cells: QuerySet[Any] = records.annotate(**{column.alias: column.expression for column in columns})
        return with_cells

    def _is_for_database(self, condition: Condition) -> bool:
        column = self.table.by_name[condition.column]
        if column.kind is str:  # SQLite ignores the case of ASCII letters only
            return column.is_stored and all(value.isascii() for value in condition.values)
        return column.is_stored and condition.comparison != "~"

    def _filtered(self, records: QuerySet[Any], condition: Condition) -> Any:
        column = self.table.by_name[condition.column]
        if column.name == "day" and "time" in self.table.by_name:
            column = self.table.by_name["time"]
            matches = self._on_days(column.alias, condition)
        elif column.name == "gpu":
            names = records.order_by().values_list(column.expression, flat=True).distinct()
            meant = [name for name in names if condition.holds(name)]
            return records.alias(**{column.alias: column.expression}).filter(**{f"{column.alias}__in": meant})
        else:
            matches = _any_of(column, condition)
        if condition.comparison == "!=":
            matches = ~matches | Q(**{f"{column.alias}__isnull": True})
        return records.alias(**{column.alias: column.expression}).filter(matches)

    def _on_days(self, alias: str, condition: Condition) -> Q:
        """As spans of time, which an index serves."""
        matches = Q()
        for day in condition.values:
            start, end = self.asked.midnights(day, day)
            bounds = {"<": {"lt": start}, "<=": {"lt": end}, ">": {"gte": end}, ">=": {"gte": start}}
            lookups = bounds.get(condition.comparison, {"gte": start, "lt": end})
            matches |= Q(**{f"{alias}__{lookup}": at for lookup, at in lookups.items()})
        return matches

    def _first(self, records: Any, limit: int) -> tuple[list[Any], int]:
        """With how many there are in all."""
        if not isinstance(records, QuerySet):
            return self._sorted(records, lambda record: self._cell(self.key, record))[:limit], len(records)
        ordered = self._with_cells(records, [*self.shown, self.key])
        if self.key:
            cell = F(self.table.by_name[self.key].alias)
            if self.falling:
                ordered = ordered.order_by(cell.desc(nulls_last=True), "-pk")
            else:
                ordered = ordered.order_by(cell.asc(nulls_last=True), "-pk")
        first = list(ordered[:limit])
        if len(first) < limit:
            return first, len(first)
        return first, records.count()

    def _sorted(self, rows: list[Any], cell: Any) -> list[Any]:
        if not self.key:
            return rows
        known = sorted((row for row in rows if cell(row) is not None), key=cell, reverse=self.falling)
        return [*known, *(row for row in rows if cell(row) is None)]

    def _grouped(self, records: Any) -> list[Row]:
        """Days, times and hours come in their order. Other groups come by their first figure, or the largest first."""
        if isinstance(records, QuerySet):
            groups = self._grouped_in_database(records)
        else:
            groups = self._grouped_in_python(records)
        rows = [self.table.finish(group) for group in groups]
        first = self.table.by_name[self.groups[0]]
        if first.kind in (date, datetime) or first.name in ("month", "hour"):
            rows.sort(key=lambda row: (row[first.name] is not None, row[first.name]), reverse=first.name != "hour")
        elif isinstance(records, QuerySet):
            rows.sort(key=lambda row: (-(row.get("usd") or 0), -row["count"], str(row[first.name])))
        return rows

    def _grouped_in_python(self, records: list[Any]) -> Iterator[Row]:
        groups: dict[tuple[Any, ...], list[Any]] = defaultdict(list)
        for record in records:
            groups[tuple(self._cell(name, record) for name in self.groups)].append(record)
        for key, members in groups.items():
            row: Row = {"count": len(members)}
            if self.table.counted:
                row["count"] = len({self._cell(self.table.counted, member) for member in members})
            for figure in self.table.figures:
                cells = (self._cell(figure.column, member) for member in members)
                known = [cell for cell in cells if cell is not None]
                row[figure.name] = None
                if known:
                    row[figure.name] = self.table.by_name[figure.column].tidied(figure.way.in_python(known))
            yield row | dict(zip(self.groups, key, strict=True))

    def _grouped_in_database(self, records: QuerySet[Any]) -> Iterator[Row]:
        by_name = self.table.by_name
        figures = {
            f"figure_{each.name}": each.way.in_database(by_name[each.column].expression) for each in self.table.figures
        }
        count = Count("*")
        if self.table.counted:
            count = Count(by_name[self.table.counted].expression, distinct=True)
        keys = [by_name[name] for name in self.groups]
        by_key = self._with_cells(records, self.groups).order_by().values(*(key.alias for key in keys))
        for group in by_key.annotate(figure_count=count, **figures):
            row = {"count": group["figure_count"]}
            for figure in self.table.figures:
                row[figure.name] = by_name[figure.column].tidied(group[f"figure_{figure.name}"])
            for key in keys:
                row[key.name] = key.tidied(group[key.alias])
                if isinstance(row[key.name], datetime):
                    row[key.name] = row[key.name].astimezone(self.asked.zone)
            yield row

    def _unused_words(self, found: Found, conditions: list[Condition]) -> Iterator[str]:
        """A word that the table doesn't use would otherwise read as "there are none"."""
        on_words = [each for each in conditions if self.table.by_name[each.column].kind is str]
        if not on_words:
            return
        records = found.records
        if isinstance(records, QuerySet):
            records = self._with_cells(records, [each.column for each in on_words])[:MOST_SAMPLED]
        sample = list(islice(records, MOST_SAMPLED))
        for condition in on_words:
            cells = [self._cell(condition.column, record) for record in sample]
            if cells and not any(map(condition.holds, cells)):
                used = list(dict.fromkeys(str(cell)[:20] for cell in cells))
                yield f"No row has that {condition.column}. Some rows have: {', '.join(used[:12])}."


def _any_of(column: Column, condition: Condition) -> Q:
    lookup = LOOKUPS.get(condition.comparison, "exact")
    if lookup == "exact" and column.kind is str:
        lookup = "iexact"
    matches = Q(pk__in=[])
    for value in condition.values:
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
            value = int(value)
        matches |= Q(**{f"{column.alias}__{lookup}": value})
    return matches
