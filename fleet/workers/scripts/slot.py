"""What the RQ and the Celery worker share: the slot's counters, its brake, and the process that keeps its job."""

import os
import signal
import threading
import time
import traceback
from pathlib import Path

# How long a host may be silent before its job is given to another. The first part passes unremarked.
LEASE_SECONDS = float(os.environ.get("JOB_LEASE_SECONDS", 160))
QUIET_SECONDS = 0.3 * LEASE_SECONDS
GRACE_SECONDS = LEASE_SECONDS - QUIET_SECONDS
BEAT_SECONDS = LEASE_SECONDS / 16
USUAL_RERUNS = 3
# As Policy stood at the launch. What the server has left in the broker since then comes first.
MOST_RERUNS = 0 if os.environ.get("FLEET_RETRY_LOST_JOBS") == "0" else USUAL_RERUNS
IDLE_SECONDS = 0.5  # between two looks at an empty queue
CALL_SECONDS = 30
FREE_FAILURES = 4
BRAKE_STEP_SECONDS = 0.5
LONGEST_BRAKE_SECONDS = 30
SHARES_GPU = os.environ.get("FLEET_WORKERS_PER_GPU", "1") != "1"


class Slot:
    """One worker process's share of the instance. The start script reads its file."""

    def __init__(self):
        self.folder = Path(os.environ["FLEET_STATE"])
        self.file = self.folder / f"slot.{os.environ['FLEET_SLOT']}"
        self.worker = os.environ["FLEET_WORKER_NAME"]
        self.streak = 0
        self.braked_until = 0
        _, self.completed, self.failed = self.read()
        self.write(0)

    def read(self):
        return [int(count) for count in self.file.read_text().split()] if self.file.exists() else [0, 0, 0]

    def write(self, running):
        draft = self.folder / f"draft.{os.getpid()}"
        draft.write_text(f"{running} {self.completed} {self.failed}\n")
        draft.replace(self.file)

    def count(self, outcome):
        """A broken GPU fails or crashes each job in a moment, and would burn the whole queue without the brake."""
        if outcome == "completed":
            self.completed += 1
            self.streak = 0
        if outcome == "failed":
            self.failed += 1
        if outcome in ("failed", "abandoned"):
            self.streak += 1
            pause = min((self.streak - FREE_FAILURES) * BRAKE_STEP_SECONDS, LONGEST_BRAKE_SECONDS)
            # One that finds no memory beside the others fails every job, until the server backs off.
            if SHARES_GPU and self.streak > 1 and not self.completed:
                pause = LONGEST_BRAKE_SECONDS
            self.braked_until = time.monotonic() + pause

    def drained(self):
        return (self.folder / "drain").exists()

    def may_take(self):
        return not self.drained() and time.monotonic() >= self.braked_until


class Replaced(Exception):
    """The host was silent for so long that its job was given away, or counted as lost."""


def describe(error):
    return traceback.format_exception_only(type(error), error)[0].strip().splitlines()[0][:200]


def start_keeper(tend, leave):
    """Forks a process that calls `tend` for as long as this one lives, and then `leave`.

    A thread wouldn't do: a job that holds the interpreter's lock would silence it, and a crash would end it.
    """
    worker = os.getpid()
    keeper = os.fork()
    if keeper:
        return threading.Thread(target=end_with, args=(keeper,), daemon=True).start()
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.signal(signal.SIGALRM, give_up)
        while os.getppid() == worker:
            attempt(tend, worker)
        attempt(leave, worker)
    finally:
        os._exit(0)


def end_with(keeper):
    """Without its keeper, the job in hand would be started again elsewhere while it still runs here."""
    try:
        os.waitpid(keeper, 0)
    finally:
        os._exit(1)


def give_up(*_):
    raise RuntimeError("no answer")


def attempt(step, worker):
    signal.alarm(CALL_SECONDS)
    try:
        step()
    except Exception as error:
        signal.alarm(0)
        if isinstance(error, Replaced) and os.getppid() == worker:
            print("This host was cut off for too long, and its job was taken from it.", flush=True)
            os.kill(worker, signal.SIGKILL)
        else:
            print("The broker failed:", describe(error), flush=True)
        time.sleep(1)
    signal.alarm(0)
