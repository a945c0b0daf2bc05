"""From a file's bytes to a header and rows, whatever surrounds and separates them."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from fleet.backtest.traces import cells
from fleet.backtest.traces.trace import TraceError
from fleet.text import encodings

MOST_BYTES = 20_000_000
MOST_LINES = 2_000_000
MOST_SKIPPED = 10_000
MOST_COLUMNS = 1000
LONGEST_LINE = 200_000
ENCODINGS = (*encodings.UNICODE, "cp1252", "latin_1")
SEPARATORS = (",", ";", "\t", "|", " ")
HEAD_ROWS = 40  # the table must begin within these
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
# Words in the name of the column that says when jobs arrived, surest first.
TIME_WORDS = (
    *("arrived", "arrival", "posted", "submit", "submitted", "enqueued", "queued", "created", "received"),
    *("timestamp", "datetime", "date", "day", "time", "ts", "hour", "when", "epoch"),
)
# A comment, but not a spreadsheet's #N/A, #REF! or ####; a code fence; Excel's hint; psql's ruler and footer.
DECORATION = re.compile(r"#(?!###|N/A|\S+[!?]).*|```.*|sep=.?|[-+=:| ]+|\(\d+ rows?\)", re.IGNORECASE)
TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        if column < len(self.cells):
            return self.cells[column]
        return ""


@dataclass(frozen=True)
class Stream:
    """Rows that are parsed anew on each pass, so that a bad one is met before millions are in memory."""

    rows: Callable[[], Iterator[Row]]

    def __iter__(self) -> Iterator[Row]:
        return self.rows()


@dataclass(frozen=True)
class Table:
    header: list[str]  # empty when the file has none
    rows: Iterable[Row]
    separator: str

    @cached_property
    def head(self) -> list[Row]:
        return list(islice(self.rows, HEAD_ROWS))

    @property
    def columns(self) -> range:
        return range(len(self.header or self.head[0].cells))

    def name(self, column: int) -> str:
        if column < len(self.header) and self.header[column]:
            return self.header[column]
        return str(column + 1)

    def sample(self, column: int) -> list[str]:
        return [row.cell(column) for row in self.head]

    def row(self, index: int) -> Row:
        return next(islice(self.rows, index, None))


def words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def stream_table(path: Path) -> Table:
    text = _decoded(_contents(path))
    # csv.Sniffer is misled by titles, ragged rows, and commas in dates and numbers.
    separator = max(SEPARATORS, key=lambda candidate: _fit(text, candidate))
    head = list(islice(_rows(text, separator), HEAD_ROWS))
    if not head:
        raise TraceError("It is empty.")
    header, first = _header(head)
    table = Table(
        header, Stream(lambda: _body(islice(_rows(text, separator), first, None), header, separator)), separator
    )
    if not table.head:
        raise TraceError("It has no rows below its header.")
    return table


def _body(rows: Iterator[Row], header: list[str], separator: str) -> Iterator[Row]:
    width = len(header)
    skipped = 0
    for index, row in enumerate(rows):
        if row.cells == header or _is_total(row):
            skipped = skipped + 1
            if skipped > MOST_SKIPPED:
                raise TraceError(f"It repeats its header or a total over {MOST_SKIPPED:,} times.")
            continue
        if header and index == skipped and not re.search(r"\d", "".join(row.cells)):
            continue  # units
        if len(row.cells) > (width := width or len(row.cells)):
            raise TraceError(
                f"Line {row.line} has {len(row.cells)} cells where the table has {width}. "
                f"Put quotes around any value that holds {separator!r}."
            )
        yield row


def _contents(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise TraceError(f"It can't be read: {error.strerror}.") from None
    if len(data) > MOST_BYTES:
        raise TraceError(f"It is over the limit of {MOST_BYTES // 10**6} MB. Export fewer days, or counts per step.")
    if data.startswith(WORKBOOKS):
        raise TraceError("It is a workbook or an archive. Save the sheet as CSV.")
    return data


def _decoded(data: bytes) -> str:
    text = encodings.decoded(data, ENCODINGS)
    if text is None or "\0" in text:
        raise TraceError("It isn't text in a known encoding. Save it as CSV in UTF-8.")
    if max(text.count("\n"), text.count("\r") // 2) > MOST_LINES:
        raise TraceError(f"It is over the limit of {MOST_LINES:,} lines. Export fewer days, or counts per step.")
    return text.replace("\ufeff", "")


def _lines(text: str) -> Iterator[str]:
    for number, line in enumerate(re.finditer(r"([^\r\n]*+)(?:\r\n?|\n|\Z)", text), start=1):
        if len(line[1]) > LONGEST_LINE:
            raise TraceError(f"Line {number} is over the limit of {LONGEST_LINE:,} characters.")
        # No-break spaces and full-width digits become the plain ones.
        yield unicodedata.normalize("NFKC", line[1]) + "\n"


def _rows(text: str, separator: str) -> Iterator[Row]:
    reader = csv.reader(_lines(text), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for raw in reader:
            row = Row(line, [cell.strip() for cell in raw])
            while row.cells and not row.cells[-1]:
                row.cells.pop()
            if len(row.cells) > MOST_COLUMNS:
                raise TraceError(f"Line {line} is over the limit of {MOST_COLUMNS:,} columns.")
            if reader.line_num > line and any(_holds_rows(cell, separator) for cell in raw):
                raise TraceError(f"Line {line}: a quotation mark is never closed.")
            if row.cells and not DECORATION.fullmatch(" ".join(row.cells)):
                yield row
            line = reader.line_num + 1
    except csv.Error:
        raise TraceError(f"Line {line}: a cell never ends. A quotation mark may be unclosed.") from None


def _holds_rows(cell: str, separator: str) -> bool:
    return any(cells.is_time(part) for line in cell.split("\n")[1:] for part in line.split(separator))


def _fit(text: str, separator: str) -> tuple[int, int]:
    """How many rows show a time when split this way; failing that, how many split at all."""
    head: list[Row] = []
    with suppress(TraceError):  # The full reading will report it, if this is the separator.
        head.extend(islice(_rows(text[:100_000], separator), HEAD_ROWS))
    if separator == " ":  # the last resort, since it also splits a date from its time
        head = [row for row in head if not re.search("[,;|]", "".join(row.cells))]
    timed = sum(map(_has_time, head))
    return timed, 0 if timed else sum(len(row.cells) > 1 and separator != " " for row in head)


def _has_time(row: Row) -> bool:
    return any(map(cells.is_time, row.cells))


def _is_total(row: Row) -> bool:
    return any(map(TOTAL.fullmatch, row.cells)) and not _has_time(row)


def _header(head: list[Row]) -> tuple[list[str], int]:
    """The column names, and the index of the first row below them."""
    named = [index for index in range(len(head)) if _names_a_time(head[index], head[index + 1 : index + 3])]
    if named:
        # A title may speak of time too, but it fills fewer cells.
        index = max(named, key=lambda at: sum(map(bool, head[at].cells)))
        return head[index].cells, index + 1
    first = next((index for index, row in enumerate(head) if _has_time(row)), None)
    if first is None:
        if _is_words(head[0]):
            return (head[0].cells, 1)
        return ([], 0)
    while first and not _is_words(head[first - 1]):
        first -= 1
    return (head[first - 1].cells if first and len(head[first - 1].cells) >= len(head[first].cells) else []), first


def _is_words(row: Row) -> bool:
    return not any(cells.is_count(cell) or cells.is_time(cell) or cell[:1].isdigit() for cell in row.cells)


def _names_a_time(row: Row, below: list[Row]) -> bool:
    return _is_words(row) and any(
        set(words(name)) & set(TIME_WORDS) and any(cells.could_be_time(r.cell(column)) for r in below)
        for column, name in enumerate(row.cells)
    )
