"""What must hold of the database before anything acts on it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from django.conf import settings
from django.core.management import call_command
from django.db import DatabaseError, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.utils.crypto import salted_hmac

from fleet import store
from fleet.errors import FleetError
from fleet.models import Policy
from fleet.text.redaction import redact
from fleetwarden.config.data_dir import SECRET_KEY_FILE
from fleetwarden.models import Installation

SETUP_LOCK = 0x466C656574  # any number that other users of the PostgreSQL database won't pick


def make_ready() -> None:
    if connection.vendor == "sqlite":
        with suppress(OSError):  # where that file can't be written, no restore can replace the database either
            fcntl.flock(usage_file(), fcntl.LOCK_SH)
    check()
    Policy.current()
    Policy.learn_secrets()
    recover_if_restored()


def check() -> None:
    if is_behind():
        raise FleetError(f"The database ({location()}) isn't set up or up to date. Run `{settings.PROGRAM} migrate`.")
    store.check_kind()


def migrate() -> None:
    if is_behind():
        call_command("migrate", interactive=False, verbosity=0)


def recover_if_restored() -> None:
    """A backup carries a mark, so this holds for one that was put in place by hand too."""
    marked = Installation.objects.filter(is_backup=True)
    if not marked.exists():
        return
    from fleetwarden import recovery

    with transaction.atomic():
        if marked.update(is_backup=False):
            recovery.recover()


def check_secret_key() -> None:
    """A cluster silently deletes the tasks that were signed with another key."""
    known = Installation.current().key_fingerprint
    if connection.vendor != "sqlite" and known not in ("", _key_fingerprint()):
        raise FleetError(
            "This database is served under another secret key. Set SECRET_KEY on every machine to the first one's "
            f"(its SECRET_KEY, or else the file {SECRET_KEY_FILE} in its DATA_DIR). "
            f"To change the key, stop them all and run `{settings.PROGRAM} serve --new-secret-key` once."
        )


def record_secret_key() -> None:
    Installation.objects.update_or_create(pk=1, defaults={"key_fingerprint": _key_fingerprint()})


@contextmanager
def setup_lock() -> Iterator[None]:
    """Makes servers that start together take turns. It can't be a lease, as there may be no tables yet."""
    if connection.vendor == "sqlite":
        folder = os.open(settings.DATA_DIR, os.O_RDONLY)
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield
        finally:
            os.close(folder)
        return
    session = connection.copy()
    try:
        session.cursor().execute("SELECT pg_advisory_lock(%s)", [SETUP_LOCK])
        yield
    finally:
        session.close()


@cache
def usage_file() -> int:
    """Each process holds a shared lock on this until it exits, so that a restore can tell that it isn't alone."""
    return os.open(f"{location()}.lock", os.O_RDWR | os.O_CREAT, 0o600)


def location() -> str:
    database = connection.settings_dict
    if connection.vendor == "sqlite":
        return str(database["NAME"])
    return f"{database['NAME']} on {database['HOST'] or 'the local socket'}"


def describe_failure(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0].rstrip(".")
    fix = "Check the file and its disk" if connection.vendor == "sqlite" else "Check DATABASE_URL and the server"
    return redact(f"The database ({location()}) can't be used: {cause}. {fix}.")


def is_behind() -> bool:
    """Raises FleetError if it is unreachable, or ahead of this code."""
    try:
        executor = MigrationExecutor(connection)
    except DatabaseError as error:
        raise FleetError(describe_failure(error)) from error
    loader = executor.loader
    known = {*loader.disk_migrations, *(old for squash in loader.disk_migrations.values() for old in squash.replaces)}
    if any(app in loader.migrated_apps for app, _ in loader.applied_migrations.keys() - known):
        raise FleetError(f"A newer Fleetwarden has migrated the database ({location()}). Upgrade this one.")
    return bool(executor.migration_plan(loader.graph.leaf_nodes()))


def _key_fingerprint() -> str:
    return salted_hmac("fleetwarden.key", "", algorithm="sha256").hexdigest()
