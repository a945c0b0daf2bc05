#!/usr/bin/env python3
"""Serves the length of a Redis list, or an SQL count, as Fleetwarden's DEMAND_URL.

  demand_server.py redis://127.0.0.1:6379/0 jobs
  demand_server.py postgresql://reader@127.0.0.1/app "SELECT count(*) FROM jobs WHERE state = 'new'"
  demand_server.py jobs.sqlite3 "SELECT count(*) FROM jobs WHERE started IS NULL"

A query's first column is `pending`. Name any others after the fields they fill, such as `running`.
Redis needs redis-cli, and PostgreSQL needs psycopg. Passwords go in REDISCLI_AUTH and PGPASSWORD.
"""

import argparse
import json
import sqlite3
import subprocess
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

SECONDS = 5
Demand = dict[str, Any]


def redis_list(url: str, key: str) -> Demand:
    answer = subprocess.run(["redis-cli", "-u", url, "LLEN", key], capture_output=True, text=True, timeout=SECONDS)
    # After a failed AUTH or SELECT, redis-cli complains and then answers all the same, from the wrong database.
    complaints = [line for line in answer.stderr.splitlines() if not line.startswith("Warning:")]
    if complaints or not answer.stdout.strip().isdecimal():
        raise RuntimeError(" ".join([*complaints, answer.stdout.strip()]))
    return {"pending": int(answer.stdout)}


def sql_count(database: str, query: str) -> Demand:
    with closing(connect(database)) as connection:
        cursor = connection.execute(query)
        rows, names = cursor.fetchmany(2), [column[0] for column in cursor.description]
    if len(rows) != 1:
        raise RuntimeError("The query must return exactly one row.")
    return dict(zip(["pending", *names[1:]], rows[0], strict=True))


def connect(database: str) -> Any:
    """Read-only, so that a slip in the query changes nothing."""
    if not database.startswith(("postgres://", "postgresql://")):
        return sqlite3.connect(f"{Path(database).resolve().as_uri()}?mode=ro", uri=True, timeout=SECONDS)
    import psycopg

    connection = psycopg.connect(database, connect_timeout=SECONDS)
    connection.read_only = True
    connection.execute(f"SET statement_timeout = '{SECONDS}s'")
    return connection


class Handler(BaseHTTPRequestHandler):
    """It has no do_POST, so a request to drain gets 501: this queue can't."""

    timeout = SECONDS

    def __init__(self, read: Callable[[], Demand], *request: Any) -> None:
        self.read = read
        super().__init__(*request)

    def do_GET(self) -> None:
        try:
            body = json.dumps(self.read(), default=float).encode()
        except Exception as error:
            # Never answer 0 instead: that would release the fleet.
            self.log_error("Demand is unknown: %s", error)
            self.send_error(503)
            return
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("source", help="a redis:// or postgresql:// URL, or the path of an SQLite file")
    parser.add_argument("what", help="the list's key, or the query")
    parser.add_argument("--host", default="127.0.0.1", help="there is no login, so keep it private")
    parser.add_argument("--port", type=int, default=8700)
    options = parser.parse_args()
    reader = redis_list if options.source.startswith(("redis://", "rediss://")) else sql_count
    handler = partial(Handler, partial(reader, options.source, options.what))
    with ThreadingHTTPServer((options.host, options.port), handler) as server, suppress(KeyboardInterrupt):
        print(f"DEMAND_URL=http://{options.host}:{server.server_port}/", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
