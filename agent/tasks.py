"""What django-q2 runs. It delivers at least once, and after a freeze all at once, so a task may not be due."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.conf import settings
from django.db.models import Q
from django_q.models import Failure, Schedule

from agent import diagnosis
from agent.diagnosis import error_lines
from agent.models import Run
from agent.run import service
from agent.triggers import wakeups
from agent.triggers.queueing import queue_run
from conversation import threads
from conversation.models import Thread
from fleet import alerts, clock, store, watch
from fleet.core.values.policy import Mode
from fleet.ledger import planning
from fleet.models import Policy

logger = logging.getLogger(__name__)

WATCH_EVERY = timedelta(minutes=1)
RUN_EVERY = timedelta(minutes=5)
WATCH_LASTS = 2 * WATCH_EVERY  # a run that finds the last watch older than this watches for itself
# Whoever presses Run now, or writes, may just have added the jobs.
FOR_A_PERSON: dict[str, timedelta] = {Run.Trigger.PERSON: timedelta(0), Run.Trigger.FEEDBACK: timedelta(seconds=5)}
FAILURES_KEPT = timedelta(days=7)
SCHEDULES = {"watch": ("agent.tasks.watch_scheduled", WATCH_EVERY), "agent": ("agent.tasks.run_scheduled", RUN_EVERY)}


def install_schedules() -> None:
    """Idempotent. Both are due at once, so that a server that starts looks at the fleet without delay."""
    with store.locked():
        for name, (function, period) in SCHEDULES.items():
            timing = {"schedule_type": Schedule.MINUTES, "minutes": period // timedelta(minutes=1), "repeats": -1}
            Schedule.objects.update_or_create(name=name, defaults={"func": function, "next_run": clock.now(), **timing})


def next_run_at() -> datetime | None:
    """None while the fleet is paused, or if `serve` has never set up the schedule."""
    schedule = Schedule.objects.filter(name="agent").first()
    if schedule is None or Policy.current().mode == Mode.PAUSED:
        return None
    next_run: datetime | None = schedule.next_run
    return next_run


def watch_scheduled() -> None:
    with _logged("watch"):
        if not service.watched_within(WATCH_EVERY / 4):
            watch.watch()
        between_runs()
        # Waiting for the schedule after a run's lease has expired could cost a whole further period.
        if Run.objects.filter(ending=Run.Ending.RUNNING).exists():
            queue_run(Run.Trigger.RECOVERY)
        error_lines.queue_reading()


def between_runs() -> None:
    """What follows a watch and can't wait for the next run."""
    with alerts.contained("Planning between runs", atomic=False):
        planning.plan_between_runs()
    wakeups.check()


def run_scheduled() -> None:
    with _logged("run"):
        now = clock.now()
        this_period = Q(trigger=Run.Trigger.SCHEDULE, started_at__range=(now - RUN_EVERY / 2, now + RUN_EVERY / 2))
        if settings.LLM_MODEL and threads.unread_feedback(threads.active_thread(now)).exists():
            this_period &= ~Q(model="")  # a run from before the model was set has left the message waiting
        service.run_agent(trigger=Run.Trigger.SCHEDULE, unless=this_period, watch_lasts=WATCH_LASTS)
        # django-q2 never prunes these.
        Failure.objects.filter(stopped__lt=now - FAILURES_KEPT).delete()


def run_queued(trigger: str, after: int) -> None:
    """Any run later than run `after` has already seen what this one was queued for."""
    done = Q(id__gt=after)
    if trigger == Run.Trigger.PERSON:  # another run may have used an older reading, or skipped a message
        done &= Q(trigger=trigger)
    watch_lasts = FOR_A_PERSON.get(trigger, WATCH_LASTS)
    with _logged("run"):
        service.run_agent(trigger=Run.Trigger(trigger), unless=done, watch_lasts=watch_lasts)


def diagnose(thread_id: int) -> None:
    with _logged("diagnosis"):
        diagnosis.answer(Thread.objects.get(id=thread_id))


def read_logs() -> None:
    with _logged("reading of logs"):
        error_lines.read_logs()


@contextmanager
def _logged(what: str) -> Iterator[None]:
    """Our log is redacted, and the traceback that django-q2 would store isn't."""
    try:
        yield
    except Exception:
        logger.exception("The %s failed.", what)
