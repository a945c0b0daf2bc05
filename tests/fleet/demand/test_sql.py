import psycopg
import pytest

from fleet.core.values.demand import Demand, QueueWorker
from fleet.demand import open_source
from fleet.demand.source import DemandError

NAME = "fw-3fa9c1-0badf00d"
TABLE = f"""
CREATE TABLE jobs (id serial, state text, worker text, added_at timestamptz DEFAULT now() - interval '14 minutes');
INSERT INTO jobs (state, worker) VALUES
    ('new', NULL), ('new', NULL), ('taken', '{NAME}.gpu0'), ('taken', '{NAME}.gpu1'), ('done', 'office');
"""


@pytest.fixture(scope="module")
def read(new_database):
    with new_database() as url:
        with psycopg.connect(url) as connection:
            connection.execute(TABLE)
        yield lambda query: open_source(f"sql+{url}", query=query).read()


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM jobs WHERE state LIKE 'n%'",
        "select count(*) as waiting from jobs where state = 'new';\r\n",
        "WITH new AS (SELECT 1.0 AS one FROM jobs WHERE state = 'new') SELECT sum(one) FROM new -- the backlog",
    ],
)
def test_one_number_is_the_waiting_jobs(read, query):
    assert read(query) == Demand(pending=2)


@pytest.mark.parametrize("age", ["now() - min(added_at)", "extract(epoch FROM now() - min(added_at))"])
def test_columns_fill_the_figures_that_they_are_named_after(read, age):
    demand = read(f"""
        SELECT count(*) FILTER (WHERE state = 'taken') AS running, count(*) FILTER (WHERE state = 'new') AS pending,
               NULL AS completed, {age} AS oldest_pending_seconds,
               json_agg(json_build_object('name', worker, 'running', 1)) FILTER (WHERE state = 'taken') AS workers
        FROM jobs""")

    assert (demand.pending, demand.running, demand.completed) == (2, 2, None)
    assert demand.oldest_pending_seconds == pytest.approx(840, abs=120)
    assert demand.workers == (QueueWorker(name=NAME, running=2, summed=True),)


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        (" ", "needs DEMAND_QUERY"),
        ("SELECT count(*) FROM job", "Check DEMAND_QUERY"),
        ("SELECT count(*) FROM jobs GROUP BY state", "several rows"),
        ("SELECT 1 WHERE false", "no row"),
        ("SELECT NULL", "pending"),
        ("SELECT -1", "pending"),
        ("SELECT 1 AS running", "pending"),
        ("SELECT 1, 2 AS runing", "column 'runing'"),
        ("SELECT count(*), count(*) FROM jobs", "column 'count'"),
        ("SELECT 1 AS pending, 2 AS pending", "column 'pending'"),
        ("SELECT repeat('x', 3000000)", "limit of 2,000,000"),
        ("DELETE FROM jobs RETURNING 1", "one SELECT"),
        ("SELECT 1; SELECT 2", "one SELECT"),
        ("SELECT nextval('jobs_id_seq')", "read-only"),
    ],
)
def test_a_query_that_gives_no_clear_count_is_an_error(read, query, cause):
    with pytest.raises(DemandError, match=cause):
        read(query)


def test_the_sum_of_no_rows_is_no_jobs(read):
    assert read("SELECT sum(id), sum(id) AS running FROM jobs WHERE false") == Demand(pending=0)


def test_outcomes_are_read(read):
    demand = read("SELECT 0, 5 AS failed, 1 AS lost, 2 AS run_again, 'CUDA error' AS commonest_error")

    assert (demand.failed, demand.lost, demand.run_again, demand.commonest_error) == (5, 1, 2, "CUDA error")


def test_an_age_of_a_day_less_an_hour_is_not_taken_for_the_future(read):
    assert read("SELECT 1, interval '1 day -1 hour' AS oldest_pending_seconds").oldest_pending_seconds == 23 * 3600
