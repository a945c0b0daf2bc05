"""Backups of either database. Each carries a mark that makes whoever opens it first start it paused."""

import logging
import os
import tempfile
from pathlib import Path

from django.conf import settings
from django.db import DatabaseError, connection

from fleet import clock, store
from fleet.errors import FleetError
from fleet.models.state import configured_kind
from fleetwarden import database
from fleetwarden.backups.engine import Engine
from fleetwarden.backups.postgres import Postgres
from fleetwarden.backups.sqlite import SQLite

logger = logging.getLogger(__name__)


def upgrade() -> None:
    """Migrates the database of an earlier release, after a backup. An empty one may be a wrong DATA_DIR, and stays."""
    if not database.is_behind() or not _has_data():
        return
    with database.setup_lock():
        if not database.is_behind():
            return
        try:
            logger.warning("Upgrading the database. It is kept as it was in %s.", back_up())
        except (FleetError, DatabaseError) as error:
            # The limits matter more than the way back.
            logger.warning("Upgrading the database without a backup. %s", error)
        database.migrate()


def back_up(target: Path | None = None) -> Path:
    """`target` is a new file or a folder. The backup gets its name only once it is whole."""
    engine = _engine()
    try:
        path = _new_path(target, engine)
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".unfinished-") as folder:
            draft = Path(folder, path.name)
            draft.touch(mode=0o600)
            engine.dump(draft, configured_kind())
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.rename(path)
    except OSError as error:
        cause = f"The backup can't be written to {target or settings.DATA_DIR}: {error.strerror}."
        raise FleetError(f"{cause} Name a folder on another disk.") from error
    return path


def check(source: Path) -> None:
    try:
        kind = _engine().kind_of(source)
    except OSError as error:
        raise FleetError(f"{source} can't be read: {error.strerror}.") from error
    if kind != configured_kind():
        fix = "Set VAST_API_KEY" if kind == "live" else "Unset VAST_API_KEY"
        raise FleetError(f"{source} holds {kind} data, not {configured_kind()} data. {fix} to restore it.")


def restore(source: Path) -> Path | None:
    """Takes a backup that has passed `check`. Returns where the data that it replaced is kept, if there was any."""
    engine = _engine()
    with engine.alone():
        kept = _keep_current(engine)
        engine.load(source)
    database.migrate()
    database.make_ready()
    return kept


def _keep_current(engine: Engine) -> Path | None:
    try:
        if not _has_data():
            return None
        store.check_kind()
        return back_up()
    except DatabaseError:
        if not isinstance(engine, SQLite):
            raise
        return engine.set_aside()


def _has_data() -> bool:
    return "fleet_fleetstate" in connection.introspection.table_names()


def _engine() -> Engine:
    if connection.vendor == "sqlite":
        return SQLite()
    return Postgres()


def _new_path(target: Path | None, engine: Engine) -> Path:
    if target is None:
        target = settings.DATA_DIR / "backups"
        target.mkdir(mode=0o700, exist_ok=True)
    if target.is_dir():
        moment = clock.now().strftime("%Y%m%d-%H%M%S-%f")[:-3]
        target /= f"{configured_kind()}-{moment}{engine.suffix}"
    if target.exists():
        raise FleetError(f"{target} exists, and a backup never replaces a file. Name a new one, or a folder.")
    return target
