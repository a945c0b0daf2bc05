"""Files as Grafana and Prometheus export them, and files that are huge and malformed."""

import tracemalloc
from dataclasses import replace
from datetime import timedelta

import pytest

from fleet.backtest import report
from fleet.backtest.study import run
from fleet.backtest.traces import CsvOptions, read_csv, table
from fleet.backtest.traces.figures import Meaning
from fleet.backtest.traces.trace import TraceError
from fleet.core.values.policy import PolicyValues
from tests.conftest import START
from tests.fleet.backtest.test_report import SETUP, study_of

ARRIVALS = (60, 30, 0, 1200, 90)


@pytest.fixture
def read(tmp_path):
    def read_column(title, cells, minutes=5, **options):
        rows = (f"{START + timedelta(minutes=minutes * at):%F %T},{cell}\n" for at, cell in enumerate(cells.split("|")))
        (path := tmp_path / "export.csv").write_text('"Time","{}"\n'.format(title.replace('"', '""')) + "".join(rows))
        return read_csv(path, CsvOptions(**options))

    return read_column


@pytest.mark.parametrize(
    ("title", "cells", "options"),
    [
        ("jobs", "60|30||1.20 K|90", {}),
        ("speech", "60|30|null|1.2k|90", {}),
        ("speech", "0.2 ops/s|0.1 ops/s|0 ops/s|4 ops/s|0.3 ops/s", {}),
        ("speech", "12 req/min|6 req/min|NaN|240 req/min|18 req/min", {}),
        ("speech", "0.2 rps|0.1 rps|0|4 rps|0.3 rps", {}),
        ("speech", "720/h|360/h|0/h|14.4K/h|1.08K/h", {}),
        ("jobs per hour", "720|360|0|14400|1080", {"count_column": "2"}),
        ('sum(rate(rq_jobs_enqueued_total{queue="a"}[5m]))', "0.2|0.1|0|4|0.3", {}),
        ("increase(jobs_total[5m])", "60|30|0|1200|90", {}),
        ("jobs_total", "60|30|0|1200|90", {}),
        ("rq_jobs_enqueued_total", "18000|18060|18090|18090|19290|19380", {}),
        ("rq_jobs_enqueued_total", "18000|18060|30|30|1230|1320", {}),
        ('{queue="speech"}', "0.2|0.1|0|4|0.3", {"meaning": Meaning.PER_SECOND}),
        ("speech", "0|60|90|90|1290|1380", {"meaning": Meaning.TOTAL}),
        ('rq_jobs{status="queued"}', "60|30|0|1200|90", {"meaning": Meaning.COUNTS}),
    ],
)
def test_an_export_gives_the_jobs_that_arrived(read, title, cells, options):
    assert read(title, cells, **options).series.counts == ARRIVALS


@pytest.mark.parametrize("odd", ["0", "9000", "null"])
def test_one_odd_reading_of_a_counter_adds_no_jobs(read, odd):
    assert read("jobs_total", f"18000|18060|{odd}|18160|18200|18270").series.counts == (60, 50, 50, 40, 70)


def test_a_rate_scraped_every_few_seconds_is_summed(read):
    assert read("rate(jobs_total[1m])", "|".join(["0.1"] * 40), minutes=0.25).series.counts == (30, 30)


@pytest.mark.parametrize(
    ("title", "cells", "cause"),
    [
        ('{queue="speech"}', "0.2|0.1|0|4.5|0.3", "fractions.* --values"),
        ("jobs", "0.2|0.1|0|0.4|0.3", "fractions.* --values"),
        ('rq_jobs{queue="speech",status="queued"}', "60|30|0|1200|90", "queue's length.* --values counts"),
        ("rabbitmq_queue_messages_ready", "60|30|0|1200|90", "queue's length"),
        ("speech", "18000|18060|18090|18090|18200", "running total.* --values"),
        ("increase(jobs_total[1h])", "60|30|0|1200|90", "window.* --values"),
        ("rate(jobs_total[5m]) * 60", "12|6|0|240|18", "scaled.* --values"),
        ("jobs", "60||null||90", "Line 3: an empty cell is one of 3 .* --missing-as-zero"),
        ("speech", "1 ops/s|1 ops/min", 'Line 3: "1 ops/min"'),
    ],
)
def test_an_export_in_doubt_is_refused_with_the_option_that_settles_it(read, title, cells, cause):
    with pytest.raises(TraceError, match=cause):
        read(title, cells)


def test_missing_figures_are_named(read):
    trace = read("jobs", "60||null||", missing_as_zero=True)
    assert (trace.series.counts, "leaving out 4 without a figure" in trace.source) == ((60, 0, 0, 0, 0), True)


@pytest.mark.parametrize(
    ("name", "jobs"),
    {
        "grafana-gap": 280,
        "grafana-null": 275,
        "grafana-ops-unit": 320,
        "grafana-short-unit": 5970,
        "prom-counter": 270,
    }.items(),
)
def test_the_sample_exports(shared, name, jobs):
    assert read_csv(shared / f"data/exports/{name}.csv").jobs == jobs


@pytest.mark.parametrize(
    ("start", "repeated", "cause"),
    [
        ("", "1,", "Line 1 is over the limit of 200,000 characters"),
        ("", "1," * 5000 + "\n", "Line 1 is over the limit of 1,000 columns"),
        ("", "1\n", "over the limit of 2,000,000 lines"),
        ("", "some,words\n", "repeats its header"),
        ("time,jobs\n2026-03-13,1\n", "nonsense,12\n", 'Line 3: "nonsense" is not a date'),
    ],
    ids=range(5),
)
def test_a_huge_malformed_file_is_refused_before_its_rows_are_held(tmp_path, start, repeated, cause):
    (path := tmp_path / "huge.csv").write_text(start + repeated * (19_900_000 // len(repeated)))
    tracemalloc.start()
    try:
        with pytest.raises(TraceError, match=cause):
            read_csv(path)
        assert tracemalloc.get_traced_memory()[1] < 8 * table.MOST_BYTES
    finally:
        tracemalloc.stop()


def test_the_verdict_blames_the_limits_only_if_lifting_them_helps():
    held = run(replace(SETUP, policy=PolicyValues(max_instances=1, expected_jobs_per_hour=20)), lambda share: None)
    hurried = run(replace(SETUP, policy=PolicyValues(max_wait_minutes=1)), lambda share: None)

    assert "launches are the cause" in report.verdict(held)
    assert "limits are not the cause" in report.verdict(hurried)


@pytest.mark.parametrize(
    ("contenders", "said"),
    [
        ([(10, 0.9), (12, 1), (8, 0.96)], "On time: B (per job 20% less than Fleetwarden); A (per job 20% more"),
        ([(10, 1), (9, 1), (8, 1)], "(B). Also cheaper and on time: A (per job 10% less than Fleetwarden)."),
        ([(10, 0.9), (8, 0.9)], "No alternative reached 95% either"),
    ],
)
def test_the_verdict_names_every_alternative_that_did_better(contenders, said):
    assert said in report.verdict(study_of(*contenders))
