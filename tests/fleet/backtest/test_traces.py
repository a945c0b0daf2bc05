from datetime import UTC, datetime, timedelta

import pytest

from fleet.backtest.traces import CsvOptions, Trace, history, read_csv, table
from fleet.backtest.traces.trace import TraceError
from fleet.models import Sample
from fleet.sandbox.arrivals import Series

START = datetime(2026, 3, 13, 23, 30, tzinfo=UTC)
TIMES = [START + timedelta(minutes=30 * step) for step in (0, 1, 3)]
COUNTS = Series((12, 1500, 0, 7), 1800)
CLEAN = "timestamp,arrivals\n2026-03-13T23:30:00Z,12\n2026-03-14T00:00:00Z,1500\n2026-03-14T01:00:00Z,7\n"
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read_text(content, **options):
        path = tmp_path / "demand.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        trace = read_csv(path, CsvOptions(**options))
        return trace.start, trace.series

    return read_text


def lines(*parts):
    return "\n".join(parts)


def spelled(spell, header="time;jobs"):
    return lines(header, *(f"{spell(at)};{jobs}" for at, jobs in zip(TIMES, (12, 1500, 7), strict=True)))


SAME = {
    "clean": CLEAN,
    **{f"separator {separator!r}": CLEAN.replace(",", separator) for separator in (";", "\t", " | ", "  ", ", ")},
    **{f"line end {end!r}": CLEAN.replace("\n", end) for end in ("\r\n", "\r", ",,\n", "\n\n")},
    **{encoding: f"Aufträge\n{CLEAN}".encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "capitals": CLEAN.upper(),
    "lower case": CLEAN.lower(),
    "job_count": lines("time,job_count", *ROWS),
    "no header": lines(*ROWS),
    "another language": lines("Zeitpunkt,Anzahl", *ROWS),
    "title": lines("Jobs over time", "Exported,2026-04-01", "", CLEAN),
    "comment and hint": lines("sep=,", "# from Grafana", CLEAN),
    "units": lines(HEADER, "UTC,jobs", *ROWS),
    "total": lines(CLEAN, "Total,1519"),
    "joined files": lines(HEADER, ROWS[0], HEADER, *ROWS[1:]),
    "unsorted": lines(HEADER, *reversed(ROWS)),
    "one step in two rows": CLEAN.replace(",12\n", ",10\n2026-03-13T23:30:00Z,2\n"),
    "data frame": lines(f",{HEADER}", *(f"{index},{row}" for index, row in enumerate(ROWS))),
    "swapped columns": lines(*(",".join(row.split(",")[::-1]) for row in (HEADER, *ROWS))),
    "psql": lines(" ts | count", "----+----", *(row.replace(",", " | ") for row in ROWS), "(3 rows)"),
    "thousands comma": CLEAN.replace("1500", '"1,500"'),
    "decimal comma": CLEAN.replace(",", ";").replace("1500", "1.500,0"),
    "thousands space": CLEAN.replace("1500", "1\u202f500"),
    "date and time apart": spelled(lambda at: f"{at:%d.%m.%Y;%H:%M}", "Date;Time;Jobs"),
    "offset": spelled(lambda at: f"{at + timedelta(hours=5.5):%Y-%m-%d %H:%M:%S}.000+05:30"),
    "GMT-4": spelled(lambda at: f"{at - timedelta(hours=4):%Y-%m-%d %H:%M} GMT-4"),
    "unix seconds": spelled(lambda at: int(at.timestamp())),
    "unix milliseconds": spelled(lambda at: int(at.timestamp() * 1000)),
    "spreadsheet days": spelled(lambda at: f"{at.timestamp() / 86_400 + 25_569:.8f}"),
    **{
        pattern: spelled(lambda at, pattern=pattern: at.strftime(pattern))
        for pattern in (
            "%d/%m/%Y %H:%M",
            "%m/%d/%y %I:%M %p",
            "%Y/%m/%d %H:%M:%S UTC",
            "%Y%m%dT%H%M%SZ",
            "%d-%b-%y %H:%M",
            "%a, %d %b %Y %H:%M:%S GMT",
            "%B %d, %Y at %I:%M%p",
        )
    },
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_saved_another_way_gives_the_clean_result(read, name):
    assert read(SAME[name]) == (START, COUNTS)


@pytest.mark.parametrize(
    "header", ["job_id,finished,posted_time,duration", "id,Work End,Submitted At,GPUs", "task,time,createdAt,seconds"]
)
def test_one_row_per_job_is_counted_by_when_it_was_posted(read, header):
    posted = ("23:41:07", "23:32:00", "23:32:00", "23:34:59")
    rows = (f"{number},2026-03-14 04:00:00,2026-03-13 {at},3" for number, at in enumerate(posted))
    assert read(lines(header, *rows)) == (START, Series((3, 0, 1)))


@pytest.mark.parametrize(
    "content",
    [
        "Date,Hour,Jobs\n2026-03-13,9,45000\n2026-03-13,10,4",
        "day,hour,task count\n20260313,09:00,45000\n20260313,10:00,4",
        "arrival count,time\n45000,2026-03-13 09:00\n4,2026-03-13 10:00",
    ],
)
def test_hours_counts_and_dates_are_told_apart(read, content):
    assert read(content) == (datetime(2026, 3, 13, 9, tzinfo=UTC), Series((45_000, 4), 3600))


def test_the_numbers_of_jobs_stamped_to_the_minute_are_not_taken_for_counts(read):
    content = "task,posted\n" + "".join(f"{1000 + at},2026-03-13 14:{at:02}\n" for at in (0, 3, 4, 11, 25))
    with pytest.raises(TraceError, match="--count-column none"):
        read(content)


def test_a_bare_list_of_times_is_one_job_each(read):
    assert read("Mar 13, 2026 23:31\nMar 13, 2026 23:36") == (START, Series((1, 1)))


def test_short_steps_are_summed_and_long_ones_spread(read):
    minutes = lines("time,jobs", *(f"2026-03-13 23:{minute},0.4" for minute in range(30, 40)))
    assert read(minutes) == (START, Series((2, 2)))
    assert read("date,jobs\n2026-03-13,288\n2026-03-14,576")[1] == Series((1,) * 288 + (2,) * 288)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "It is empty"),
        (HEADER, "no rows below its header"),
        (b"PK\x03\x04", "Save the sheet as CSV"),
        (b"\x89PNG\0", "isn't text"),
        ("name,jobs\nanna,3", 'Line 2: "anna 3" holds no date'),
        (CLEAN.replace("1500", "-3"), 'Line 3: "-3" in column "arrivals" is not a number of jobs'),
        (CLEAN.replace("1500", "NaN"), 'Line 3: "NaN"'),
        (CLEAN.replace("1500", ""), "Line 3: an empty cell"),
        (CLEAN.replace("1500", "1e99"), "Line 3: 1e\\+99 is too many"),
        (CLEAN.replace("1500", "1,500"), "Line 3 has 3 cells where the table has 2"),
        (CLEAN.replace("1500", '"1500'), "Line 3: a quotation mark is never closed"),
        (CLEAN.replace(",", ";").replace("1500", "1.500"), "Line 3: .* decimal mark or a thousands separator"),
        (CLEAN.replace("03-13", "02-30"), 'Line 2: "2026-02-30T23:30:00Z" is not a date'),
        (lines("soon,3", *ROWS), 'Line 1: "soon" is not a date'),
        (lines(HEADER, ROWS[0], "#N/A,4", ROWS[1]), 'Line 3: "#N/A" is not a date'),
        (CLEAN.replace("01:00:00Z", "01:00:00 CET"), "Line 4: .* A zone must be UTC or an offset"),
        (CLEAN.replace("2026-03-13", "2016-03-13"), "Line 2 is on 2016-03-13 and line 4 on 2026-03-14"),
        ("time,jobs\n13/03/2026,1\n03/14/2026,1", 'Line 3: "03/14/2026" is not a date like the others'),
        ("time,jobs\n01/02/2026,1\n02/02/2026,1", "Line 2: .* --dates day-first"),
        ("time,jobs\n2026-03-13 10:00 CET,4", 'Line 2: "2026-03-13 10:00 CET 4" holds no date'),
        (lines(HEADER, ROWS[0]), "one time only"),
        (CLEAN.replace("arrivals", "pending jobs"), "--count-column"),
        (CLEAN.replace("arrivals", "jobs per hour"), "--count-column"),
        ("begin,end\n2026-03-13 10:00,2026-03-13 11:00", '"begin" or "end".* --time-column'),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_line_and_cause(read, content, message):
    with pytest.raises(TraceError, match=f"^demand.csv: .*{message}"):
        read(content)


def test_options_settle_what_a_file_leaves_open(read):
    content = "begin,end,a,b\n01/02/2026 10:00,01/02/2026 12:00,1,3\n01/02/2026 11:00,01/02/2026 13:00,2,4"
    start, series = read(content, day_first=True, time_column="END", count_column="4")
    assert (start, series) == (datetime(2026, 2, 1, 12, tzinfo=UTC), Series((3, 4), 3600))
    start, series = read(content, day_first=False, time_column="1", count_column="none")
    assert (start.month, sum(series.counts)) == (1, 2)
    with pytest.raises(TraceError, match='no column "c", only "begin" or'):
        read(content, time_column="c")


def test_a_missing_or_huge_file_is_refused(read, tmp_path):
    with pytest.raises(TraceError, match="No such file"):
        read_csv(tmp_path / "missing.csv")
    with pytest.raises(TraceError, match="over the limit of 20 MB"):
        read(b"1" * (table.MOST_BYTES + 1))


def test_a_recorded_trace_keeps_every_job(shared):
    path = shared / "data/traces/aws_elb_noisy.csv"
    counts = tuple(int(line.split(",")[1]) for line in path.read_text().splitlines()[1:])
    assert read_csv(path).series == Series(counts)


def test_scaling_keeps_the_shape_and_the_total_of_a_thin_series():
    trace = Trace("test", START, Series((1,) * 288 + (3,) * 288 + (900,) * 288)).first(2).scaled(2)
    assert (sum(trace.series.counts[:288]), trace.jobs) == (24, 96)
    assert trace.source == "test, the first 2 of its 3 days"


def test_samples_give_arrivals_across_failed_reads_and_counter_restarts(db, clock):
    readings = [(10, 2, 100), (25, 2, 105), (None, None, None), (5, 4, 163), (5, 4, 0), (0, 0, 9)]
    for pending, running, completed in readings:
        Sample.objects.create(
            at=clock.now(), pending=pending, running=running, completed=completed, arrivals_per_hour=24
        )
        clock.advance(minutes=15)
    counts = history.from_samples(1).series.counts
    assert [sum(counts[index : index + 3]) for index in range(0, len(counts), 3)] == [20, 20, 20, 6, 0]


def test_too_few_samples_are_refused(db, clock):
    with pytest.raises(TraceError, match="less than an hour of samples"):
        history.from_samples(14)


def test_curios_history_gives_one_job_for_each_task(db, curio, settings):
    with pytest.raises(TraceError, match="must start with postgresql://"):
        history.from_curio(1)
    settings.DEMAND_URL = curio.url
    with pytest.raises(TraceError, match="no task"):
        history.from_curio(1)
    for error in ("error: crashed", None):
        curio.attempt("a:1", task_id=7, posted=curio.ago(hours=3), error=error)
    curio.tasks(2, minutes_old=60)
    assert [count for count in history.from_curio(1).series.counts if count] == [1, 2]
