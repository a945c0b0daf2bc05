"""Short, bounded transactions on a database that isn't ours. psycopg is imported only when one starts."""

import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from fleet.demand.source import DemandError, address, split_url
from fleet.text import untrusted
from fleet.text.redaction import MASK

if TYPE_CHECKING:
    import psycopg

    Connection = psycopg.Connection[Any]

CONNECT_SECONDS = 5  # for each host
# Options of Yugabyte's drivers and of Curio's connection pool, which libpq would refuse.
FOREIGN_OPTION = re.compile(
    r"load[_-]balance|topology[_-]keys|fallback_to_topology_keys_only|failed_host_reconnect_delay_secs|(yb|pool)_\w+"
)
SCHEMA_OPTIONS = ("search_path", "schema", "currentSchema")
HINTS = {
    "42P01": "Is this Curio's database? If its schema isn't `curio`, add ?search_path=NAME to DEMAND_URL.",
    "42501": "Grant the role what docs/demand.md lists.",
}


class Database:
    def __init__(self, url: str) -> None:
        parts = split_url(url)
        pairs = (pair.partition("=") for pair in parts.query.split("&") if pair)
        options = {unquote(name): unquote(value) for name, _, value in pairs if not FOREIGN_OPTION.fullmatch(name)}
        schemas = [options.pop(name) for name in SCHEMA_OPTIONS if name in options]
        if not schemas and "search_path" not in options.get("options", ""):
            schemas = ["curio, public"]
        login = {"user": parts.username, "password": parts.password}

        self._name = f"Curio's database at {address(parts) or 'the local socket'}"
        self._url = f"postgresql://{address(parts)}{parts.path.rstrip('/')}"
        self._search_path = schemas[0] if schemas else None
        self._options: dict[str, Any] = {
            "connect_timeout": CONNECT_SECONDS,
            "application_name": "fleetwarden",
            **{name: unquote(value) for name, value in login.items() if value},
            **options,
        }

    @contextmanager
    def transaction(self, seconds: float, *, read_only: bool = True) -> Iterator["Connection"]:
        """Rows are named tuples. A read sees one moment throughout. Any failure becomes a DemandError."""
        import psycopg
        from psycopg.conninfo import make_conninfo
        from psycopg.rows import namedtuple_row

        cut_off = threading.Event()
        try:
            connection = psycopg.connect(make_conninfo(self._url, **self._options), row_factory=namedtuple_row)
            with _cut_off_after(2 * seconds, connection, cut_off), connection:
                if read_only:
                    connection.read_only = True
                    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                connection.execute(
                    "SELECT set_config('statement_timeout', %s, true) AS time_limit,"
                    " set_config('search_path', coalesce(%s, current_setting('search_path')), true)",
                    (str(round(seconds * 1000)), self._search_path),
                )
                yield connection
        except (psycopg.Error, UnicodeError) as error:
            if cut_off.is_set():
                raise DemandError(f"{self._name} gave no answer within {2 * seconds:g} s.") from None
            raise self._explained(error) from None

    def _explained(self, error: Exception) -> DemandError:
        said = str(error).strip().partition("\n")[0]
        if password := self._options.get("password"):
            said = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", MASK, said)
        hint = HINTS.get(getattr(error, "sqlstate", ""), "")
        return DemandError(f"{self._name} failed: {untrusted.line(said, 300).rstrip('.')}. {hint}".strip())


@contextmanager
def _cut_off_after(seconds: float, connection: "Connection", cut_off: threading.Event) -> Iterator[None]:
    """A statement's time-out is the server's to keep, and a frozen server or a dead tunnel keeps none."""
    with socket.socket(fileno=os.dup(connection.fileno())) as line:

        def cut() -> None:
            cut_off.set()
            with suppress(OSError):
                line.shutdown(socket.SHUT_RDWR)

        timer = threading.Timer(seconds, cut)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()
