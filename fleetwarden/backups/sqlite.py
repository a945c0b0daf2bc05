import fcntl
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from django.db import connection

from fleet import clock
from fleet.errors import FleetError
from fleetwarden import database
from fleetwarden.backups.engine import MARK_AS_BACKUP, InUse

HEADER = b"SQLite format 3\x00"
COMPANIONS = ("-journal", "-wal", "-shm")


class SQLite:
    suffix = ".sqlite3"

    def dump(self, target: Path, kind: str) -> None:
        connection.ensure_connection()
        with connection.wrap_database_errors:
            _copy_and_mark(connection.connection, target)

    def kind_of(self, source: Path) -> str:
        with source.open("rb") as file:
            if file.read(len(HEADER)) != HEADER:
                raise FleetError(f"{source} isn't an SQLite backup. For a PostgreSQL backup, set DATABASE_URL.")
        try:
            with closing(_open_read_only(source)) as backup:
                verdict = backup.execute("PRAGMA quick_check(1)").fetchone()[0]
                row = backup.execute("SELECT kind FROM fleet_fleetstate").fetchone()
        except sqlite3.Error as error:
            raise FleetError(f"{source} is damaged, or isn't Fleetwarden's: {error}.") from error
        if verdict != "ok" or row is None:
            raise FleetError(f"{source} is damaged or empty.")
        return str(row[0])

    @contextmanager
    def alone(self) -> Iterator[None]:
        try:
            fcntl.flock(database.usage_file(), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUse from None
        try:
            yield
        finally:
            fcntl.flock(database.usage_file(), fcntl.LOCK_SH)

    def load(self, source: Path) -> None:
        path = Path(connection.settings_dict["NAME"])
        connection.close()
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unfinished-") as folder:
            draft = Path(folder, path.name)
            draft.touch(mode=0o600)
            try:
                with closing(_open_read_only(source)) as backup:
                    _copy_and_mark(backup, draft)
            except sqlite3.Error as error:
                raise FleetError(f"{source} can't be copied to {path.parent}: {error}.") from error
            # SQLite would play the old file's journal into the new one.
            for companion in COMPANIONS:
                Path(f"{path}{companion}").unlink(missing_ok=True)
            draft.replace(path)

    def set_aside(self) -> Path:
        """For a file that is too damaged to be backed up."""
        path = Path(connection.settings_dict["NAME"])
        connection.close()
        return path.rename(f"{path}.damaged-{clock.now():%Y%m%d-%H%M%S}")


def _open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def _copy_and_mark(source: sqlite3.Connection, target: Path) -> None:
    with closing(sqlite3.connect(target, isolation_level=None)) as copy:
        source.backup(copy)
        copy.execute("PRAGMA journal_mode=DELETE")  # one file, whatever the original uses
        copy.execute(MARK_AS_BACKUP.format(schema="main"))
