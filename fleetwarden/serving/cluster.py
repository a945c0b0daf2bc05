"""The django-q2 cluster as a child that can always be ended, and that never outlives its parent.

The child leads a process group of its own, and stops when its standard input closes. That happens when the parent
asks, and also when the parent is killed.
"""

import gc
import logging
import multiprocessing
import os
import select
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from importlib import import_module
from multiprocessing.synchronize import Event

import django
from django.conf import settings

logger = logging.getLogger("fleetwarden.serving.cluster")  # this module is also run as __main__

# A task that is cut off after this is like one cut off by a crash: the ledger settles what it was doing.
GRACE_SECONDS = 15


class ClusterProcess:
    def __init__(self) -> None:
        # macOS otherwise aborts a forked worker that looks up the system's proxies.
        environment = {"OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES", **os.environ}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            env=environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
        self.pid = self._process.pid

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        try:
            with suppress(subprocess.TimeoutExpired):
                self._process.communicate(timeout=GRACE_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for a group of zombies
            os.killpg(self.pid, signal.SIGKILL)
        self._process.communicate()


def _run() -> None:
    gc.disable()  # or it would leave gaps in the shared pages, which a worker copies as it fills them
    django.setup()
    from django.db import connections
    from django_q.cluster import Sentinel
    from django_q.scheduler import scheduler

    scheduler()  # the cluster's own first tick is 30 s away
    connections.close_all()
    _share_code()
    stop = multiprocessing.Event()
    threading.Thread(target=_stop_with_parent, args=[stop], daemon=True).start()
    try:
        Sentinel(stop, multiprocessing.Event(), uuid.uuid4())  # `Cluster` would run it in one more process
    except Exception:
        logger.exception("The task runner has failed.")
    finally:
        _kill_group()


def _stop_with_parent(stop: Event) -> None:
    select.select([sys.stdin], [], [])  # a read would hold a lock on it, which each forked worker then waits for
    stop.set()
    time.sleep(GRACE_SECONDS)
    _kill_group()


def _share_code() -> None:
    """Loads once what the workers would each load for themselves, so that they share its pages."""
    import_module("agent.tasks")
    if settings.LLM_MODEL:
        import_module("agent.llm.transport")
    # A collection writes to every object that it looks at, which would give each process its own copy after all.
    gc.freeze()
    gc.enable()


def _kill_group() -> None:
    """Workers go on taking tasks after their sentinel has died."""
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    _run()
