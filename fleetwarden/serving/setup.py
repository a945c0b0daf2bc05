"""What `serve` does before it serves. Each step does nothing the second time."""

import secrets

from django.conf import settings
from django.contrib.auth.models import User
from django_q.models import Schedule

from agent.tasks import RUN_EVERY, SCHEDULES, WATCH_EVERY, install_schedules
from fleet import clock
from fleet.models import FleetState
from fleetwarden import database

FIRST_ADMIN = "admin"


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


def simulate_first_day() -> None:
    if settings.SANDBOX and not settings.DEMAND_URL and FleetState.current().watched_at is None:
        from fleetwarden.serving import first_day

        first_day.simulate()


def create_first_admin() -> str | None:
    """Returns the password, or None if there are users already."""
    if User.objects.exists():
        return None
    password = secrets.token_hex(10)
    User.objects.create_superuser(FIRST_ADMIN, password=password)
    return password
