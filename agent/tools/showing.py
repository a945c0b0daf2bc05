"""The tool that puts a chart, a table or a log before the operator. Its result holds none of what it shows."""

from collections.abc import Sequence
from datetime import date, datetime, timedelta
from typing import Any, Literal

from pydantic import Field

from agent.llm.tools import Arguments, Result
from agent.models import Exhibit
from agent.tools import asking, tables
from agent.tools.asking import Words
from agent.tools.base import Caller, Id, tool
from fleet import clock
from fleet.account import connections
from fleet.controls import conditions
from fleet.core.values.words import plural
from fleet.core.values.worker import Phase
from fleet.errors import FleetError, NotFound
from fleet.models import Instance
from fleet.reports import query
from fleet.reports.table import Row
from fleet.text import untrusted

TABLE_ROWS = 200
CELL_CHARS = 1000
MOST_SLOTS = 800  # a month, by the hour
MOST_BARS = 25
MOST_SERIES = 6
MOST_CHARTS = 6
LOG_LINES = 60
MOST_LOG_LINES = 500
MOST_IN_AN_HOUR = 30
HOUR = timedelta(hours=1)


class Sight(Arguments):
    what: Literal["chart", "table", "log"]
    table: str = Field("", description="Like the next four, as in query")
    where: Words = ""
    group_by: Words = ""
    sort: Words = ""
    columns: Words = ""
    instance_id: Id | None = Field(None, description="For a log")
    limit: int | None = Field(None, ge=1)


@tool()
def show(caller: Caller, given: Sight) -> Result:
    """Put a chart, a table (with CSV) or a log's end before the operator. You won't see it."""
    if Exhibit.objects.filter(created_at__range=(clock.now() - HOUR, clock.now())).count() >= MOST_IN_AN_HOUR:
        raise FleetError(f"At most {MOST_IN_AN_HOUR} things can be shown in an hour.")
    exhibit = {"chart": _chart, "table": _table, "log": _log}[given.what](given)
    exhibit.kind = given.what
    exhibit.created_at = clock.now()
    exhibit.save()
    return Result(f"Shown on the Conversation page, to people only: {exhibit.title}.", {"exhibits": [exhibit.id]})


def _answer(given: Sight, most_rows: int) -> query.Answer:
    terms = given.model_dump(include={"where", "group_by", "sort", "columns"})
    answer = query.run(tables.named(given.table), **terms, limit=min(given.limit or most_rows, most_rows))
    if not answer.rows:
        remarks = untrusted.line(" ".join([*answer.notes, *answer.hints]), 700)
        raise FleetError(f"No row matches, so nothing is shown. {remarks}")
    return answer


def _exhibit(given: Sight, answer: query.Answer, rows_shown: int, **content: Any) -> Exhibit:
    title = given.table.capitalize()
    if given.group_by:
        title += f" by {given.group_by}"
    if given.where:
        title += f", where {given.where}"
    notes = [untrusted.line(note, CELL_CHARS) for note in answer.notes]
    if rows_shown < answer.total:
        title += f" (the first {rows_shown:,} of {answer.total:,} rows)"
    return Exhibit(title=untrusted.line(title, 600), notes=" ".join(notes), content=content)


def _text(cell: Any) -> str:
    return untrusted.line(query.written(cell), CELL_CHARS)


def _table(given: Sight) -> Exhibit:
    answer = _answer(given, TABLE_ROWS)
    rows = [asking.cells(row, CELL_CHARS) for row in answer.rows]
    return _exhibit(given, answer, len(rows), columns=answer.columns, rows=rows)


def _chart(given: Sight) -> Exhibit:
    """The first column runs along the axis. A second one to group by gives a line for each of its values."""
    answer = _answer(given, MOST_SLOTS * MOST_SERIES)
    keys = conditions.names(given.group_by) or answer.columns[:1]
    figures = _figures(given, answer, keys)
    slots = _slots(keys[0], answer.rows)
    if slots:
        rows = answer.rows
        charts = [_lines(name, rows, keys, slots) for name in figures]
    else:
        rows = answer.rows[:MOST_BARS]
        charts = [_bars(name, rows, keys) for name in figures]
    return _exhibit(given, answer, len(rows), charts=charts)


def _figures(given: Sight, answer: query.Answer, keys: Sequence[str]) -> list[str]:
    """The columns that were asked for, or else the first that has numbers."""
    numeric = [
        name for name in answer.columns if name not in keys and any(_is_number(row[name]) for row in answer.rows)
    ]
    asked = [name for name in conditions.names(given.columns) if name in answer.columns and name not in keys]
    if not asked:
        asked = sorted(numeric, key=lambda name: name == "count")[:1]
    figures = [name for name in asked if name in numeric]
    if not figures:
        raise FleetError("There is no known number to draw. Name one in `columns`, or count rows with `group_by`.")
    if len(figures) > MOST_CHARTS:
        raise FleetError(f"A chart takes at most {MOST_CHARTS} columns.")
    return figures


def _is_number(cell: Any) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool)


def _slot(cell: Any) -> Any:
    if isinstance(cell, datetime):
        return cell.replace(minute=0, second=0, microsecond=0)
    return cell


def _slots(key: str, rows: list[Row]) -> list[Any]:
    """Every step from the first to the last, so that a day with no row is a gap. Empty if the key isn't a time."""
    cells = sorted({_slot(row[key]) for row in rows if row[key] is not None})
    if key == "month":
        return cells
    if key == "hour":
        return list(range(24))
    if not cells or not isinstance(cells[0], date):
        return []
    step = timedelta(days=1)
    if isinstance(cells[0], datetime):
        step = HOUR
    count = (cells[-1] - cells[0]) // step + 1
    if count > MOST_SLOTS:
        raise FleetError(
            f"A chart has at most {MOST_SLOTS} points. Ask for a shorter period, or group by day or month."
        )
    return [cells[0] + index * step for index in range(count)]


def _lines(figure: str, rows: list[Row], keys: Sequence[str], slots: list[Any]) -> dict[str, Any]:
    series: dict[str, dict[Any, Any]] = {}
    for row in rows:
        points = series.setdefault(_label(row, keys[1:]), {})
        points[_slot(row[keys[0]])] = row[figure]
    # Of the hour that the clocks repeat in autumn, one reading is drawn.
    distinct = [row for row in rows if not getattr(row[keys[0]], "fold", 0)]
    if sum(map(len, series.values())) < len(distinct):
        raise FleetError("Several rows fall on the same point. Group them by day.")
    if len(series) > MOST_SERIES:
        raise FleetError(
            f"A chart has at most {MOST_SERIES} lines, and these are {len(series)}. Narrow it with `where`."
        )
    lines = [{"name": name, "values": [points.get(slot) for slot in slots]} for name, points in series.items()]
    return {"figure": figure, "labels": list(map(_text, slots)), "lines": lines}


def _bars(figure: str, rows: list[Row], keys: Sequence[str]) -> dict[str, Any]:
    labels = []
    for row in rows:
        label = _label(row, keys)
        if row.get("speed") == "guess" and "job" in figure:
            label += " (a guess)"
        labels.append(label)
    return {"figure": figure, "labels": labels, "bars": [row[figure] for row in rows]}


def _label(row: Row, keys: Sequence[str]) -> str:
    return ", ".join(_text(row[key]) or "unknown" for key in keys)


def _log(given: Sight) -> Exhibit:
    """vast.ai's, or else what the worker sent with its check-ins, which outlasts the instance."""
    if given.instance_id is None:
        raise FleetError("Give the instance_id whose log to show.")
    instance = Instance.objects.managed().filter(instance_id=given.instance_id).first()
    if instance is None:
        raise NotFound(f"We have never rented an instance {given.instance_id}.")
    count = min(given.limit or LOG_LINES, MOST_LOG_LINES)
    lines = []
    notes = "The host wrote this, and vast.ai passed it on."
    trouble = ""
    if instance.phase != Phase.GONE:
        try:
            lines = untrusted.log_lines(connections.vast().logs(given.instance_id, count), count)
        except FleetError:
            trouble = " vast.ai's log can't be read now."
    if not lines:
        newest = instance.log_lines.order_by("-id").values_list("text", flat=True)[:count]
        lines = untrusted.log_lines("\n".join(reversed(newest)), count)
        notes = f"The worker sent this with its check-ins.{trouble}"
    if not lines:
        raise FleetError(f"There is no log of instance {given.instance_id} to show.{trouble}")
    title = f"The end of instance {given.instance_id}'s log ({plural(len(lines), 'line')})"
    return Exhibit(title=title, notes=notes, content={"lines": lines})
