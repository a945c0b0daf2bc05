"""Celery keeps a task in the ordinary queue whether it is due, due later, or expired."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from fleet import clock
from fleet.demand.report import UPCOMING_SECONDS

Times = tuple[object, object]  # a task's headers `eta` and `expires`


@dataclass(frozen=True)
class Backlog:
    due: int = 0
    upcoming: int = 0


def backlog(length: int, times: Iterable[Times]) -> Backlog:
    """Tasks whose times weren't seen count as due, so that none waits for ever."""
    now = clock.now()
    not_due = 0
    upcoming = 0
    for eta, expires in times:
        start = max(_time(eta) or now, now)
        will_run = (_time(expires) or start) >= start
        not_due += start > now or not will_run
        upcoming += will_run and now < start <= now + timedelta(seconds=UPCOMING_SECONDS)
    return Backlog(max(length - not_due, 0), upcoming)


def _time(header: object) -> datetime | None:
    with suppress(TypeError, ValueError):
        time = datetime.fromisoformat(header)  # type: ignore[arg-type]
        if time.tzinfo:
            return time
        return time.replace(tzinfo=UTC)
    return None
