"""Short, bounded transactions on a database that isn't ours. psycopg is imported only when one is opened."""

import os
import re
import socket
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from fleet.demand.source import DemandError, address, split_url
from fleet.errors import FleetError
from fleet.text import postgres_url, untrusted
from fleet.text.redaction import MASK

if TYPE_CHECKING:
    import psycopg

    Connection = psycopg.Connection[Any]

CONNECT_SECONDS = 5  # for each host
HINTS = {
    "42P01": "Is this Curio's database? If its schema isn't `curio`, add ?search_path=NAME to DEMAND_URL.",
    "42501": "Grant the role what docs/curio.md lists.",
}


class Database:
    def __init__(
        self,
        url: str,
        *,
        title: str = "Curio's database",
        search_path: str | None = "curio, public",
        hints: Mapping[str, str] = HINTS,
    ) -> None:
        """`search_path` holds where the URL names no schema, and None leaves it to the server."""
        try:
            hosts = address(split_url(postgres_url.standard("DEMAND_URL", url)))
            options = postgres_url.parameters("DEMAND_URL", url)
        except FleetError as error:
            raise DemandError(str(error)) from None
        self._name = f"{title} at {hosts or 'the local socket'}"
        self._hints = hints
        self._search_path = options.pop(
            "search_path", None if "search_path" in options.get("options", "") else search_path
        )
        self._options: dict[str, Any] = {
            "connect_timeout": CONNECT_SECONDS,
            "application_name": "fleetwarden",
            **options,
        }

    @contextmanager
    def transaction(self, seconds: float, *, read_only: bool = True) -> Iterator["Connection"]:
        """Rows are named tuples. A read sees one moment throughout. Any failure becomes a DemandError."""
        import psycopg
        from psycopg.rows import namedtuple_row

        cut_off = threading.Event()
        try:
            connection = psycopg.connect(**self._options, row_factory=namedtuple_row)
            with cut_off_after(2 * seconds, connection.fileno(), cut_off), connection:
                if read_only:
                    connection.read_only = True
                    connection.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
                connection.execute(
                    "SELECT set_config('statement_timeout', %s, true) AS time_limit,"
                    # Compiling a small query takes longer than running it.
                    " (SELECT set_config(name, 'off', true) FROM pg_settings WHERE name = 'jit') AS jit,"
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
        password = self._options.get("password")
        if password:
            said = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", MASK, said)
        hint = self._hints.get(getattr(error, "sqlstate", ""), "")
        return DemandError(f"{self._name} failed: {untrusted.line(said, 300).rstrip('.')}. {hint}".strip())


@contextmanager
def cut_off_after(seconds: float, fileno: int, cut_off: threading.Event) -> Iterator[None]:
    """A statement's time-out is the server's to keep, and a frozen server or a dead tunnel keeps none."""
    with socket.socket(fileno=os.dup(fileno)) as line:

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
