"""A day of history for a new sandbox, made by running the product on simulated time."""

import time
from datetime import datetime, timedelta

from django.db import transaction
from django.test import override_settings
from tqdm import tqdm

from agent.models import Run
from agent.run import service
from agent.tasks import RUN_EVERY
from fleet import clock
from fleet.core.watch.sight import LONGEST_STEP_MINUTES
from fleet.models import Alert
from fleet.sandbox import store

DAY = timedelta(days=1)
TIME_LIMIT_SECONDS = 24
WARM_UP_RUNS = 10  # these load the code, and say little of the machine's speed
PROGRESS = "Simulating the sandbox's first day {percentage:3.0f}% |{bar:30}| {elapsed}"


def simulate(span: timedelta = DAY) -> None:
    """It is one transaction, so after an interruption the next start finds nothing and begins again."""
    end = clock.now()
    world = store.new_world(end - span)
    with (
        override_settings(LLM_MODEL="", ALERT_URLS=[], HEARTBEAT_URL=""),
        clock.use(clock.SimulatedClock(end - span)) as simulated,
        store.use(world),
        transaction.atomic(),
    ):
        _run_until(end, simulated)
        Alert.objects.update(deliver_at=None)  # or they would be sent later
        store.save(world)


def _run_until(end: datetime, simulated: clock.SimulatedClock) -> None:
    start = simulated.now()
    began = time.monotonic()
    with tqdm(total=(end - start).total_seconds(), bar_format=PROGRESS, mininterval=0.5) as progress:
        runs = 0
        while True:
            service.run_agent(trigger=Run.Trigger.SCHEDULE)
            runs += 1
            left = end - simulated.now()
            if left <= timedelta(0):
                return
            step = round(min(_affordable_step(left, runs, time.monotonic() - began), left).total_seconds())
            simulated.sleep(step)
            progress.update(step)


def _affordable_step(left: timedelta, runs: int, seconds_used: float) -> timedelta:
    """On a slow machine the runs are further apart, but never too far for the watch to measure the workers."""
    if runs < WARM_UP_RUNS:
        return RUN_EVERY
    runs_left = max((TIME_LIMIT_SECONDS - seconds_used) * runs / seconds_used, 1)
    return min(max(RUN_EVERY, left / runs_left), timedelta(minutes=LONGEST_STEP_MINUTES))
