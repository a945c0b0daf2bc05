import contextlib
import importlib
import os
import pathlib
import threading
import time
from datetime import datetime, timezone

from rq import SimpleWorker
from rq.utils import utcformat

DRAINED = pathlib.Path(__file__).with_name("drained")
if os.environ.get("PRELOAD"):
    importlib.import_module(os.environ["PRELOAD"])


class Worker(SimpleWorker):
    """Runs jobs without forking, so that a model loads once."""

    def work(self, *args, **kwargs):
        threading.Thread(target=self.stay_listed, daemon=True).start()
        return super().work(*args, **kwargs)

    def stay_listed(self):
        """Through a long job, and after Redis has lost its data."""
        while not time.sleep(float(os.environ.get("HEARTBEAT_SECONDS", 30))):
            with contextlib.suppress(Exception):
                if not self.connection.hexists(self.key, "birth"):
                    self.connection.delete(self.key)
                    self.register_birth()
                    self.set_state(self.get_state())
                self.heartbeat()
                self.show_drain()

    def handle_payload(self, message):
        """RQ's own shutdown is a signal, which can lose a job that was fetched just then."""
        if b'"shutdown"' not in message["data"]:
            return super().handle_payload(message)
        DRAINED.touch()
        self.show_drain()
        return None

    def show_drain(self):
        if DRAINED.exists():
            self.connection.hsetnx(self.key, "shutdown_requested_date", utcformat(datetime.now(timezone.utc)))

    def dequeue_job_and_maintain_ttl(self, *args, **kwargs):
        while not DRAINED.exists():
            found = super().dequeue_job_and_maintain_ttl(5, 5)
            if found:
                return found
        # It stays, idle, so that the server sees that it holds nothing.
        self.set_state("idle")
        self.show_drain()
        threading.Event().wait()
        return None
