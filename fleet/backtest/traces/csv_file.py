"""Demand from a CSV file: counts per step, or one row per job."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from functools import partial
from itertools import product
from pathlib import Path
from typing import TypeVar

from fleet.backtest.traces import cells, figures
from fleet.backtest.traces.figures import COUNT_WORDS, LEVEL_WORDS, Meaning, gaps, is_regular
from fleet.backtest.traces.table import TIME_WORDS, Row, Table, stream_table, words
from fleet.backtest.traces.trace import MOST_DAYS, Trace, TraceError, from_spans, from_times
from fleet.text import numbers, untrusted

NO_COLUMN = "none"
MOST_JOBS_IN_A_ROW = 1e12
MOST_MISSING_SHARE = 0.2
MISSING = {"", "-", "null", "none", "nan", "n/a", "#n/a", "na", "undefined", "no data"}
SERIES_COLUMNS = ("series", "metric", "__name__")
JOB_WORDS = {"id", "index", "sector", "duration", "seconds", "size", "retry", "retries", "gpu", "gpus"}
Value = TypeVar("Value")


@dataclass(frozen=True, kw_only=True)
class CsvOptions:
    """What a file may leave open. Columns go by name, or by number from 1."""

    day_first: bool | None = None
    time_column: str | None = None
    count_column: str | None = None  # NO_COLUMN: one row per job
    meaning: Meaning | None = None  # of that column's figures
    missing_as_zero: bool = False  # however many cells are empty


def read_csv(path: Path, options: CsvOptions | None = None) -> Trace:
    """Raises TraceError, which names the line and the cause."""
    name = untrusted.name(path.name, 100)
    try:
        return _trace(name, stream_table(path), options or CsvOptions())
    except TraceError as error:
        raise TraceError(f"{name}: {error}") from None


def _trace(name: str, table: Table, options: CsvOptions) -> Trace:
    time_columns = _time_columns(table, options.time_column)
    times = _times(table, time_columns, options.day_first)
    _check_period(table, times)
    column = _count_column(table, options.count_column, time_columns, times)
    if column is None:
        trace = from_times(f"{name}, one row per job at {_quoted(table.name(time_columns[0]))}", times)
        return replace(trace, period_seconds=_rounding(times))
    values, unit = _counts(table, column)
    known = [(at, value) for at, value in zip(times, values, strict=True) if value is not None]
    missing = len(values) - len(known)
    if missing > MOST_MISSING_SHARE * len(values) and not options.missing_as_zero:
        row = table.row(values.index(None))
        raise TraceError(
            f"Line {row.line}: {_shown(row.cell(column))} is one of {missing:,} in {len(values):,} rows that hold no "
            "figure. Say --missing-as-zero if no job arrived then."
        )
    series = [table.head[0].cell(other) for other in table.columns if table.name(other).lower() in SERIES_COLUMNS]
    if series and table.name(column).lower() == "value":
        title = series[0]
    else:
        title = table.name(column)
    arrivals = figures.Column(title[:1000], times, known).arrivals(
        options.meaning or unit, chosen=bool(options.count_column)
    )
    if missing:
        left_out = f", leaving out {missing:,} without a figure"
    else:
        left_out = ""
    trace = from_spans(f"{name}, {_quoted(title)} {arrivals.how}{left_out}", arrivals.spans, arrivals.step)
    return replace(trace, period_seconds=arrivals.step)


def _rounding(times: list[datetime]) -> float:
    """The seconds to which the jobs' times were rounded, such as a day's where they are only dates."""
    moments = sorted(set(times))
    if len(moments) == len(times):
        return 0.0
    return math.gcd(*map(round, gaps(moments)))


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
        row = table.head[0]
        raise TraceError(f"Line {row.line}: {_quoted(' '.join(row.cells))} holds no date like 2026-01-31 14:00.")
    return timed[0]


def _times(table: Table, columns: list[int], day_first: bool | None) -> list[datetime]:
    return _one_reading(
        table,
        partial(_time_text, columns=columns),
        [partial(cells.read_time, day_first=order) for order in ((True, False) if day_first is None else (day_first,))],
        differ=cells.YEAR_LAST.match,
        unreadable="is not a date like the others, or like 2026-01-31 14:00. A zone must be UTC or an offset",
        ambiguous="could have the day or the month first. Say which with --dates day-first or --dates month-first",
    )


def _counts(table: Table, column: int) -> tuple[list[float | None], Meaning | None]:
    """The figures, with None for those that are missing, and the rate that their unit names."""
    unit = next(filter(None, (figures.split_unit(text)[1] for text in table.sample(column))), None)

    def read(text: str, point: str) -> float | None:
        number, its_unit = figures.split_unit(text)
        if text.lower() in MISSING:
            return -1.0
        if its_unit in (unit, None):
            return numbers.in_column(number, point)
        return None

    counts = _one_reading(
        table,
        lambda row: row.cell(column),
        # Where commas separate the cells, the decimal mark is a point.
        [partial(read, point=point) for point in ("." if table.separator == "," else ".,")],
        differ=lambda text: not text.isdecimal(),
        unreadable=f"in column {_quoted(table.name(column))} is not a number of jobs, from 0 up",
        ambiguous="could hold a decimal mark or a thousands separator. Save the counts without either",
    )
    most = max(counts)
    if most > MOST_JOBS_IN_A_ROW:
        raise TraceError(f"Line {table.row(counts.index(most)).line}: {most:g} is too many jobs.")
    return [None if count < 0 else count for count in counts], unit


def _one_reading(
    table: Table,
    text_of: Callable[[Row], str],
    readers: Sequence[Callable[[str], Value | None]],
    *,
    differ: Callable[[str], object],
    unreadable: str,
    ambiguous: str,
) -> list[Value]:
    """A column has one convention. Those that fit all of its cells must agree on each where they may `differ`."""
    readings: dict[Callable[[str], Value | None], list[Value]] = {reader: [] for reader in readers}
    doubt = ""
    for row in table.rows:
        text = text_of(row)
        if differ(text):
            found = {reader: reader(text) for reader in readings}
        else:
            found = dict.fromkeys(readings, readers[0](text))
        for reader, value in found.items():
            if value is None:
                del readings[reader]
            else:
                readings[reader].append(value)
        if not readings:
            raise TraceError(f"Line {row.line}: {_shown(text)} {unreadable}.")
        if not doubt and len(set(found.values())) > 1:
            doubt = f"Line {row.line}: {_quoted(text)} {ambiguous}."
    if doubt and len(readings) > 1:
        raise TraceError(doubt)
    return next(iter(readings.values()))


def _check_period(table: Table, times: list[datetime]) -> None:
    first = min(times)
    last = max(times)
    if last - first > timedelta(days=MOST_DAYS):
        lines = [table.row(times.index(at)).line for at in (first, last)]
        raise TraceError(
            f"Line {lines[0]} is on {first:%Y-%m-%d} and line {lines[1]} on {last:%Y-%m-%d}. "
            f"A file may cover {MOST_DAYS} days at most."
        )


def _count_column(table: Table, chosen: str | None, time_columns: list[int], times: list[datetime]) -> int | None:
    if chosen:
        if chosen.lower() == NO_COLUMN:
            return None
        return _named(table, chosen)
    names = {column: set(words(table.name(column))) for column in table.columns if column not in time_columns}
    named = [column for column, name in names.items() if name & COUNT_WORDS and not name & (LEVEL_WORDS | JOB_WORDS)]
    if len(named) == 1:
        return named[0]
    if not named and len(metrics := [c for c in names if figures.is_metric(table.name(c), table.sample(c))]) == 1:
        return metrics[0]
    numeric = [
        c for c in names if not names[c] & JOB_WORDS and _mostly(figures.is_figure, filter(None, table.sample(c)))
    ]
    numeric = [column for column in numeric if not table.header or table.header[column]]  # not a data frame's index
    apart = gaps(sorted(times))
    stepped = is_regular(apart)
    # Jobs stamped to the minute are whole steps apart too, but seldom one step.
    unbroken = stepped and 2 * apart.count(min(apart)) >= len(apart)
    if not named and len(numeric) == 1 and unbroken and not names[numeric[0]] & LEVEL_WORDS:
        return numeric[0]
    if named or (numeric and (stepped or len(names) == 1 or any(names[c] & COUNT_WORDS for c in numeric))):
        raise TraceError(
            f"It isn't clear whether {_listed(table, named or numeric)} counts the jobs that arrived in each step. "
            f"Name the column that does with --count-column, or say --count-column {NO_COLUMN} if each row is one job. "
            "For a rate or a running total, add --values. A queue's length doesn't show how many jobs arrived."
        )
    return None


def _mostly(holds: Callable[[str], bool], texts: Iterable[str]) -> bool:
    return sum(1 if holds(text) else -1 for text in texts) > 0


def _named(table: Table, name: str) -> int:
    for column in table.columns:
        if name.strip().lower() in (table.name(column).lower(), str(column + 1)):
            return column
    raise TraceError(f"It has no column {_quoted(name)}, only {_listed(table, table.columns)}.")


def _listed(table: Table, columns: Sequence[int]) -> str:
    return " or ".join(_quoted(table.name(column)) for column in columns[:10])


def _shown(text: str) -> str:
    if text:
        return _quoted(text)
    return "an empty cell"


def _quoted(text: str) -> str:
    return f'"{untrusted.name(text, 60)}"'
