"""Demand from a CSV file: counts per step, or one row per job."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise, product
from pathlib import Path
from typing import TypeVar

from fleet.backtest.traces import cells
from fleet.backtest.traces.table import TIME_WORDS, Row, Table, read_table, words
from fleet.backtest.traces.trace import MOST_DAYS, Span, Trace, TraceError, from_spans, from_times
from fleet.text import untrusted

NO_COLUMN = "none"
MOST_JOBS_IN_A_ROW = 1e12
COUNT_WORDS = {"arrivals", "count", "counts", "jobs", "tasks", "proofs", "requests", "value", "n"}
LEVEL_WORDS = {"pending", "backlog", "depth", "length", "running", "rate", "per", "h", "s", "cumulative"}
JOB_WORDS = {"id", "index", "sector", "duration", "seconds", "size", "retry", "retries", "gpu", "gpus"}
Value = TypeVar("Value")


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """What a file may leave open. Columns go by name, or by number from 1."""

    day_first: bool | None = None
    time_column: str | None = None
    count_column: str | None = None  # NO_COLUMN: one row per job


def read_csv(path: Path, options: CsvOptions | None = None) -> Trace:
    """Raises TraceError, which names the line and the cause."""
    name = untrusted.name(path.name, 100)
    try:
        return _trace(name, read_table(path), options or CsvOptions())
    except TraceError as error:
        raise TraceError(f"{name}: {error}") from None


def _trace(name: str, table: Table, options: CsvOptions) -> Trace:
    time_columns = _time_columns(table, options.time_column)
    times = _times(table, time_columns, options.day_first)
    _check_period(table, times)
    column = _count_column(table, options.count_column, time_columns, times)
    if column is None:
        return from_times(f"{name}, one row per job at {_quoted(table.name(time_columns[0]))}", times)
    counts, moments = _counts(table, column), sorted(set(times))
    if len(moments) < 2:
        raise TraceError("It has counts for one time only, so the length of a step is unknown.")
    gaps = _gaps(moments)
    step = min(gaps) if _is_regular(gaps) else statistics.median_low(gaps)
    lengths = dict(zip(moments, [*gaps, step], strict=True))
    spans = [Span(at, min(step, lengths[at]), count) for at, count in zip(times, counts, strict=True)]
    summed = ", rows of the same time added up" if len(moments) < len(times) else ""
    return from_spans(f"{name}, {_quoted(table.name(column))} per {step / 60:.4g} minutes{summed}", spans, step)


def _time_columns(table: Table, chosen: str | None) -> list[int]:
    """The column of the times, followed by that of the time of day where they are split."""
    column = _named(table, chosen) if chosen else _time_column(table)
    clocks = [other for other in table.columns if other != column and _is_clock(table, other)]
    if not clocks or any(":" in text for text in table.sample(column)):
        return [column]
    return [column, min(clocks, key=lambda other: (abs(other - column), -other))]


def _is_clock(table: Table, column: int) -> bool:
    sample = table.sample(column)
    return _mostly(cells.is_time_of_day, sample) or (
        table.name(column).lower() == "hour" and _mostly(str.isdecimal, sample)
    )


def _time_text(row: Row, columns: list[int]) -> str:
    date, *clock = (row.cell(column) for column in columns)
    return " ".join([date, *(f"{text}:00" if text.isdecimal() else text for text in clock)]).strip()


def _time_column(table: Table) -> int:
    for fits, word, column in product((cells.is_time, cells.could_be_time), TIME_WORDS, table.columns):
        if word in words(table.name(column)) and any(map(fits, table.sample(column))):
            return column
    timed = [column for column in table.columns if any(map(cells.is_time, table.sample(column)))]
    if len(timed) > 1:
        raise TraceError(f"Jobs may have arrived at {_listed(table, timed)}. Say which with --time-column.")
    if not timed:
        row = table.rows[0]
        raise TraceError(f"Line {row.line}: {_quoted(' '.join(row.cells))} holds no date like 2026-01-31 14:00.")
    return timed[0]


def _times(table: Table, columns: list[int], day_first: bool | None) -> list[datetime]:
    texts = [_time_text(row, columns) for row in table.rows]
    orders = (True, False) if day_first is None and any(map(cells.YEAR_LAST.match, texts)) else (bool(day_first),)
    return _one_reading(
        table,
        texts,
        [partial(cells.read_time, day_first=order) for order in orders],
        unreadable="is not a date like the others, or like 2026-01-31 14:00. A zone must be UTC or an offset",
        ambiguous="could have the day or the month first. Say which with --dates day-first or --dates month-first",
    )


def _counts(table: Table, column: int) -> list[float]:
    # Where commas separate the cells, the decimal mark is a point.
    points = "." if table.separator == "," else ".,"
    counts = _one_reading(
        table,
        [row.cell(column) for row in table.rows],
        [partial(cells.read_count, point=point) for point in points],
        unreadable=f"in column {_quoted(table.name(column))} is not a number of jobs, from 0 up",
        ambiguous="could hold a decimal mark or a thousands separator. Save the counts without either",
    )
    if (most := max(counts)) > MOST_JOBS_IN_A_ROW:
        raise TraceError(f"Line {table.rows[counts.index(most)].line}: {most:g} is too many jobs.")
    return counts


def _one_reading(
    table: Table, texts: list[str], readers: Sequence[Callable[[str], Value | None]], *, unreadable: str, ambiguous: str
) -> list[Value]:
    """A column has one convention. Those that fit all of its cells must agree."""
    readings = [_read_while_possible(reader, texts) for reader in readers]
    longest = max(readings, key=len)
    if (index := len(longest)) < len(texts):
        shown = _quoted(texts[index]) if texts[index] else "an empty cell"
        raise TraceError(f"Line {table.rows[index].line}: {shown} {unreadable}.")
    for reading in readings:
        if len(reading) == len(texts) and reading != longest:
            index = next(index for index, value in enumerate(reading) if value != longest[index])
            raise TraceError(f"Line {table.rows[index].line}: {_quoted(texts[index])} {ambiguous}.")
    return longest


def _read_while_possible(reader: Callable[[str], Value | None], texts: list[str]) -> list[Value]:
    values = []
    for text in texts:
        if (value := reader(text)) is None:
            break
        values.append(value)
    return values


def _check_period(table: Table, times: list[datetime]) -> None:
    first, last = min(times), max(times)
    if last - first > timedelta(days=MOST_DAYS):
        lines = [table.rows[times.index(at)].line for at in (first, last)]
        raise TraceError(
            f"Line {lines[0]} is on {first:%Y-%m-%d} and line {lines[1]} on {last:%Y-%m-%d}. "
            f"A file may cover {MOST_DAYS} days at most."
        )


def _count_column(table: Table, chosen: str | None, time_columns: list[int], times: list[datetime]) -> int | None:
    if chosen:
        return None if chosen.lower() == NO_COLUMN else _named(table, chosen)
    names = {column: set(words(table.name(column))) for column in table.columns if column not in time_columns}
    named = [column for column, name in names.items() if name & COUNT_WORDS and not name & (LEVEL_WORDS | JOB_WORDS)]
    if len(named) == 1:
        return named[0]
    numeric = [c for c in names if not names[c] & JOB_WORDS and _mostly(cells.is_count, table.sample(c))]
    numeric = [column for column in numeric if not table.header or table.header[column]]  # not a data frame's index
    gaps = _gaps(sorted(times))
    stepped = _is_regular(gaps)
    # Jobs stamped to the minute are whole steps apart too, but seldom one step.
    unbroken = stepped and 2 * gaps.count(min(gaps)) >= len(gaps)
    if not named and len(numeric) == 1 and unbroken and not names[numeric[0]] & LEVEL_WORDS:
        return numeric[0]
    if named or (numeric and (stepped or len(names) == 1 or any(names[c] & COUNT_WORDS for c in numeric))):
        raise TraceError(
            f"It isn't clear whether {_listed(table, named or numeric)} counts the jobs that arrived in each step. "
            f"Name the column that does with --count-column, or say --count-column {NO_COLUMN} if each row is one job."
        )
    return None


def _gaps(moments: list[datetime]) -> list[float]:
    return [(later - earlier).total_seconds() for earlier, later in pairwise(moments)]


def _is_regular(gaps: list[float]) -> bool:
    """Whether the rows are a step of a minute or more apart, though some steps may be missing."""
    step = min(gaps, default=0)
    return step >= 60 and all(gap % step == 0 for gap in gaps)


def _mostly(holds: Callable[[str], bool], texts: list[str]) -> bool:
    return 2 * sum(map(holds, texts)) > len(texts)


def _named(table: Table, name: str) -> int:
    for column in table.columns:
        if name.strip().lower() in (table.name(column).lower(), str(column + 1)):
            return column
    raise TraceError(f"It has no column {_quoted(name)}, only {_listed(table, table.columns)}.")


def _listed(table: Table, columns: Sequence[int]) -> str:
    return " or ".join(_quoted(table.name(column)) for column in columns[:10])


def _quoted(text: str) -> str:
    return f'"{untrusted.name(text, 60)}"'
