"""An installation that exists only for the length of a block."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from django.contrib.contenttypes.models import ContentType
from django.core.management import call_command
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.utils import ConnectionHandler
from django.test import override_settings

IN_MEMORY = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
CUT_OFF = {
    "SANDBOX": True,
    "DEMAND_URL": "",
    "POOL_QUEUES": {},
    "ALERT_URLS": [],
    "HEARTBEAT_URL": "",
    "PUBLIC_URL": "",
}


@contextmanager
def scratch_installation() -> Iterator[None]:
    """A database in memory, the sandbox, and nobody to alert. Of the real settings, only the model's are in reach."""
    real = connections[DEFAULT_DB_ALIAS]
    with tempfile.TemporaryDirectory() as folder, override_settings(DATA_DIR=Path(folder), **CUT_OFF):
        connections[DEFAULT_DB_ALIAS] = ConnectionHandler({DEFAULT_DB_ALIAS: dict(IN_MEMORY)})[DEFAULT_DB_ALIAS]
        try:
            ContentType.objects.clear_cache()
            call_command("migrate", interactive=False, verbosity=0, skip_checks=True)
            yield
        finally:
            connections[DEFAULT_DB_ALIAS] = real
            ContentType.objects.clear_cache()
