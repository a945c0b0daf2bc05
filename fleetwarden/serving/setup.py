"""What `serve` prepares before it starts: the first login, and the sandbox's first day."""

import secrets
import time
from datetime import datetime, timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.test import override_settings
from django_q.models import Schedule
from tqdm import tqdm

from agent.models import Run
from agent.run import service
from agent.tasks import RUN_EVERY, SCHEDULES, WATCH_EVERY, install_schedules
from fleet import clock
from fleet.controls import pools
from fleet.core.watch.sight import LONGEST_STEP_MINUTES
from fleet.errors import FleetError
from fleet.ledger.actors import COMMAND_LINE
from fleet.models import Alert, FleetState, Pool
from fleet.sandbox import store
from fleetwarden import database

FIRST_ADMIN = "admin"

SECOND_POOL = "render"
ITS_SETTINGS = {"max_wait_minutes": 240, "reserved_share": 0.25}

DAY = timedelta(days=1)
TIME_LIMIT_SECONDS = 24
WARM_UP_RUNS = 10  # these load the code, and say little of the machine's speed
PROGRESS = "Simulating the sandbox's first day {percentage:3.0f}% |{bar:30}| {elapsed}"


def prepare(*, new_secret_key: bool) -> None:
    database.migrate()
    database.make_ready()
    if not new_secret_key:
        database.check_secret_key()
    database.record_secret_key()
    install_schedules()


def keep_schedules() -> None:
    """A clock that is set back leaves them due far ahead."""
    if Schedule.objects.filter(next_run__gt=clock.now() + RUN_EVERY + WATCH_EVERY, name__in=SCHEDULES).exists():
        install_schedules()


def add_second_pool() -> None:
    if not settings.SANDBOX:
        raise FleetError("--two-pools is for the sandbox. On a live account, add a pool with `pool add`.")
    if not Pool.several():
        pools.add(SECOND_POOL, ITS_SETTINGS, COMMAND_LINE)


def simulate_first_day() -> None:
    if settings.SANDBOX and not settings.DEMAND_URL and FleetState.current().watched_at is None:
        simulate()


def create_first_admin() -> str | None:
    """Returns the password, or None if there are users already."""
    if User.objects.exists():
        return None
    password = secrets.token_hex(10)
    User.objects.create_superuser(FIRST_ADMIN, password=password)
    return password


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
