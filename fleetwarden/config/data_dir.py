"""The files in DATA_DIR that only their owner may read."""

import os
import secrets
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from django.core.exceptions import ImproperlyConfigured

SECRET_KEY_FILE = "secret_key"
# Older versions can corrupt a write-ahead log when two connections checkpoint at once.
FIRST_SAFE_WAL = (3, 51, 3)


def create(folder: Path) -> None:
    with _naming_the_cause(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def secret_key(folder: Path) -> str:
    path = folder / SECRET_KEY_FILE
    with _naming_the_cause(folder):
        if not path.exists():
            # Linking a finished file lets processes that start together agree on one key.
            with tempfile.NamedTemporaryFile("w", dir=folder) as draft, suppress(FileExistsError):
                print(secrets.token_urlsafe(50), file=draft, flush=True)
                os.fsync(draft.fileno())
                os.link(draft.name, path)
        _make_private(path)
        key = path.read_text(errors="replace").strip()
    if not key:
        raise ImproperlyConfigured(f"{path} is empty. Put the key back, or delete the file to get a new one.")
    return key


def sqlite_database(path: Path) -> dict[str, Any]:
    with _naming_the_cause(path.parent):
        if not path.exists():
            path.touch(mode=0o600)
        _make_private(path)
    # IMMEDIATE makes a second writer wait for its turn, where the default fails with "database is locked".
    options = {"transaction_mode": "IMMEDIATE", "timeout": 20}
    if sqlite3.sqlite_version_info >= FIRST_SAFE_WAL:
        options["init_command"] = "PRAGMA journal_mode=WAL"
    return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(path), "OPTIONS": options}


def is_private(path: Path) -> bool:
    return not path.stat().st_mode & 0o077


def _make_private(path: Path) -> None:
    if not is_private(path):
        path.chmod(0o600)


@contextmanager
def _naming_the_cause(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = f"{error.strerror}: {error.filename}"
        raise ImproperlyConfigured(f"DATA_DIR must be a folder that you own, and {folder} isn't ({cause}).") from None
