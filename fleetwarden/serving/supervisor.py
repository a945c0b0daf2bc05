import logging
import time
from collections.abc import Callable
from datetime import datetime

from fleet.models import FleetState
from fleetwarden.serving.cluster import ClusterProcess

logger = logging.getLogger(__name__)

# Longer than a task may take, plus the wait for the next watch.
FROZEN_AFTER_SECONDS = 360


class Supervisor:
    """Keeps a cluster working. django-q2 can freeze with every process alive, so the proof of life is the watch."""

    def __init__(self, seconds: Callable[[], float] = time.monotonic) -> None:
        # Not the wall clock: a laptop that wakes up, or another machine's clock, says nothing about the cluster.
        self._seconds = seconds
        self._watched_at: datetime | None = None
        self._start()

    def check(self) -> None:
        if not self.cluster.is_alive():
            self._restart("has died")
            return
        watched_at = FleetState.current().watched_at
        if watched_at != self._watched_at:
            self._watched_at, self._alive_at = watched_at, self._seconds()
        elif self._seconds() - self._alive_at > FROZEN_AFTER_SECONDS:
            self._restart(f"has finished no watch for {FROZEN_AFTER_SECONDS // 60} minutes")

    def stop(self) -> None:
        self.cluster.stop()

    def _restart(self, reason: str) -> None:
        logger.warning("The cluster %s, and is being restarted.", reason)
        self.cluster.kill()
        self._start()

    def _start(self) -> None:
        self.cluster = ClusterProcess()
        self._alive_at = self._seconds()
