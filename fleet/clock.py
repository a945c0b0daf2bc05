"""The one source of time, so that a day can be simulated in seconds."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Protocol, TypeVar


class Clock(Protocol):
    def now(self) -> datetime: ...

    def sleep(self, seconds: float) -> None: ...


class SystemClock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class SimulatedClock:
    def __init__(self, start: datetime) -> None:
        self._now = start

    def now(self) -> datetime:
        return self._now

    def sleep(self, seconds: float) -> None:
        self._now += timedelta(seconds=seconds)

    def advance(self, **span: float) -> None:
        """Takes timedelta's arguments."""
        self._now += timedelta(**span)


AnyClock = TypeVar("AnyClock", bound=Clock)
_current: Clock = SystemClock()


def now() -> datetime:
    return _current.now()


def is_real() -> bool:
    """Only then can it be compared with another machine's."""
    return isinstance(_current, SystemClock)


def sleep(seconds: float) -> None:
    _current.sleep(seconds)


@contextmanager
def use(clock: AnyClock) -> Iterator[AnyClock]:
    """Replaces the clock for the whole process, all threads included."""
    global _current
    previous = _current
    _current = clock
    try:
        yield clock
    finally:
        _current = previous
