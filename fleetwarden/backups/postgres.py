"""Backups as plain SQL, because that can carry the mark as its last statement."""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from django.db import connection

from fleet.errors import FleetError
from fleetwarden.backups.engine import MARK_AS_BACKUP, InUse

LAST_LINE = "-- End of a Fleetwarden backup of {kind} data\n"
# The messages' index needs this function, and a dump of chosen tables leaves it out.
SEARCH_FUNCTION = "SELECT coalesce(pg_get_functiondef(to_regproc('conversation_words')) || ';', '')"
OTHER_SESSIONS = """
    SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
    AND application_name = current_setting('application_name') AND pid <> pg_backend_pid()
"""


class Postgres:
    suffix = ".sql"

    def dump(self, target: Path, kind: str) -> None:
        tables = [f"--table={table}" for table in _our_tables()]
        mark = MARK_AS_BACKUP.format(schema=_ask("SELECT quote_ident(current_schema())"))
        with target.open("w") as file:
            print(_ask(SEARCH_FUNCTION), file=file, flush=True)
            _run("pg_dump", "--no-owner", "--no-privileges", *tables, output=file)
            file.write(f"{mark}\n{LAST_LINE.format(kind=kind)}")

    def kind_of(self, source: Path) -> str:
        with source.open("rb") as file:
            file.seek(max(0, source.stat().st_size - 100))
            end = re.search(LAST_LINE.format(kind=r"(\w+)").encode() + rb"\Z", file.read())
        if not end:
            raise FleetError(f"{source} is cut short, or isn't a backup that Fleetwarden made of PostgreSQL.")
        return end[1].decode()

    @contextmanager
    def alone(self) -> Iterator[None]:
        if _ask(OTHER_SESSIONS):
            raise InUse
        yield

    def load(self, source: Path) -> None:
        drops = [f"--command=DROP TABLE {connection.ops.quote_name(table)} CASCADE" for table in _our_tables()]
        connection.close()
        flags = ("--no-psqlrc", "--single-transaction", "--set=ON_ERROR_STOP=1")
        _run("psql", *flags, "--command=SET client_min_messages TO error", *drops, f"--file={source.absolute()}")


def _our_tables() -> list[str]:
    """Only ours: the database may be shared."""
    ours = {*connection.introspection.django_table_names(), "django_migrations"}
    return sorted(ours.intersection(connection.introspection.table_names()))


def _ask(query: str) -> object:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return cursor.fetchone()[0]


def _run(program: str, *arguments: str, output: IO[str] | int = subprocess.DEVNULL) -> None:
    from psycopg.conninfo import make_conninfo

    database = connection.settings_dict
    address = {part.lower(): database[part] for part in ("USER", "HOST", "PORT") if database[part]}
    target = make_conninfo(dbname=database["NAME"], **address, **database["OPTIONS"])
    # Any user of the machine can read a command line.
    environment = os.environ | ({"PGPASSWORD": database["PASSWORD"]} if database["PASSWORD"] else {})
    command = [program, "--no-password", f"--dbname={target}", *arguments]
    try:
        subprocess.run(command, env=environment, check=True, stdout=output, stderr=subprocess.PIPE, errors="replace")
    except FileNotFoundError:
        raise FleetError(f"{program} isn't on PATH. Install a PostgreSQL client as new as the server.") from None
    except subprocess.CalledProcessError as error:
        raise FleetError(f"{program} failed, and changed nothing: {' '.join(error.stderr.split())[:500]}") from error
