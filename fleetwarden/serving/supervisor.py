import logging
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from django.db import Error as DatabaseError

from fleet import watch
from fleet.models import FleetState
from fleetwarden.serving.cluster import ClusterProcess

logger = logging.getLogger(__name__)

# Longer than a task may take, plus the wait for the next watch.
FROZEN_AFTER_SECONDS = 360
STAND_IN_AFTER_SECONDS = 150
STAND_IN_EVERY_SECONDS = 60


class Supervisor:
    """Keeps a cluster working. django-q2 can freeze with every process alive, so the proof of life is the watch."""

    def __init__(self, seconds: Callable[[], float] = time.monotonic) -> None:
        # Not the wall clock: a laptop that wakes up, or another machine's clock, says nothing about the cluster.
        self._seconds = seconds
        self._watched_at: datetime | None = None
        self._stood_in_at = seconds()
        self._start()

    def check(self) -> None:
        if not self.cluster.is_alive():
            self._restart("has died")
            return
        if self._sees_new_watch():
            self._alive_at = self._seconds()
        silent = self._seconds() - self._alive_at
        if silent > FROZEN_AFTER_SECONDS:
            self._restart(f"has finished no watch for {FROZEN_AFTER_SECONDS // 60} minutes")
        elif silent > STAND_IN_AFTER_SECONDS and self._seconds() - self._stood_in_at >= STAND_IN_EVERY_SECONDS:
            self._stand_in()

    def stop(self) -> None:
        self.cluster.stop()

    def _sees_new_watch(self) -> bool:
        """A cluster that freezes inside a commit locks SQLite's readers out too."""
        seen = self._watched_at
        with suppress(DatabaseError):
            self._watched_at = FleetState.current().watched_at
        return self._watched_at != seen

    def _stand_in(self) -> None:
        """django-q2 starts no task without a write, so on a full disk nothing else would enforce the limits."""
        self._stood_in_at = self._seconds()
        if watch.watch():
            self._sees_new_watch()  # our own is no proof of the cluster's life

    def _restart(self, reason: str) -> None:
        logger.warning("The task runner %s, and is being restarted.", reason)
        self.cluster.kill()
        self._start()

    def _start(self) -> None:
        self.cluster = ClusterProcess()
        self._alive_at = self._seconds()
