import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import psycopg
import pytest

from fleet.core.values.demand import Demand
from fleet.demand import open_source
from fleet.demand.source import DemandError
from tests.fixtures.installation import eventually
from tests.fixtures.postgres import free_port

JOBS = "CREATE TABLE jobs (state text); INSERT INTO jobs VALUES ('new'), ('new'), ('new'), ('taken')"


@pytest.fixture
def serve(start, examples):
    def serve(source, what):
        server = start(sys.executable, examples / "demand_server.py", source, what, "--port=0")
        return open_source(server.stdout.readline().removeprefix("DEMAND_URL="))

    return serve


@pytest.mark.skipif(not shutil.which("redis-server"), reason="needs redis-server")
def test_a_redis_list_is_served_and_a_failure_is_never_zero(serve, start):
    port = str(free_port())
    server = start("redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "")

    def redis(*command):
        return subprocess.run(["redis-cli", "-p", port, *command], capture_output=True).returncode == 0

    eventually(lambda: redis("PING"))
    queue = serve(f"redis://127.0.0.1:{port}/0", "jobs")
    assert queue.read() == Demand(pending=0)
    redis("RPUSH", "jobs", "a", "b")
    assert queue.read() == Demand(pending=2)
    assert queue.drain("fw-1") is False

    with pytest.raises(DemandError, match="503"):
        serve(f"redis://127.0.0.1:{port}/99", "jobs").read()
    redis("SET", "jobs", "no longer a list")
    with pytest.raises(DemandError, match="503"):
        queue.read()
    server.kill()
    server.wait()
    with pytest.raises(DemandError, match="503"):
        queue.read()


def test_an_sqlite_count_is_served_and_a_missing_file_is_never_zero(serve, tmp_path):
    queue = serve("my jobs.sqlite3", "SELECT count(*) FROM jobs WHERE state = 'new'")
    with pytest.raises(DemandError, match="503"):
        queue.read()

    with closing(sqlite3.connect(tmp_path / "my jobs.sqlite3")) as database:
        database.executescript(JOBS)
    assert queue.read() == Demand(pending=3)


def test_further_columns_of_a_postgresql_query_fill_further_fields(serve, empty_database):
    with psycopg.connect(empty_database) as database:
        database.execute(JOBS)
    query = """SELECT count(*) FILTER (WHERE state LIKE 'n%'), count(*) FILTER (WHERE state = 'taken') AS running,
               extract(epoch FROM interval '90 seconds') AS oldest_pending_seconds FROM jobs"""

    assert serve(empty_database, query).read() == Demand(pending=3, running=1, oldest_pending_seconds=90)
