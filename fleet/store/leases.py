"""Leases that expire, so that a killed holder blocks nobody, and that a paused holder can't act under."""

import os
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Q

from fleet import clock
from fleet.errors import FleetError
from fleet.models import Lease


class LeaseLost(FleetError):
    pass


@dataclass(frozen=True)
class Hold:
    name: str
    token: str
    duration: timedelta

    def check(self) -> None:
        if not Lease.objects.filter(name=self.name, token=self.token, expires_at__gt=clock.now()).exists():
            raise LeaseLost(f"This {self.name}'s lease has expired, so it may no longer act.")

    def renew(self) -> None:
        self.check()
        Lease.objects.filter(name=self.name, token=self.token).update(expires_at=clock.now() + self.duration)


@contextmanager
def held(name: str, duration: timedelta) -> Iterator[Hold | None]:
    """Yields None while somebody else holds the lease."""
    hold = _take(name, duration)
    try:
        yield hold
    finally:
        if hold:
            Lease.objects.filter(name=name, token=hold.token).update(token="", holder="", expires_at=None)


def is_held(name: str) -> bool:
    return Lease.objects.filter(name=name, expires_at__gt=clock.now()).exists()


def _take(name: str, duration: timedelta) -> Hold | None:
    current = Lease.objects.get_or_create(name=name)[0]
    now = clock.now()
    token = secrets.token_hex(16)
    # An expiry that far ahead was written by a clock that has since been set back.
    free = Q(expires_at=None) | Q(expires_at__lte=now) | Q(expires_at__gt=now + 3 * duration)
    if _has_died(current.holder):
        free |= Q(token=current.token)
    holder = f"{socket.gethostname()}:{os.getpid()}"
    taken = Lease.objects.filter(free, name=name).update(token=token, holder=holder, expires_at=now + duration)
    if taken:
        return Hold(name, token, duration)
    return None


def _has_died(holder: str) -> bool:
    """Spares a restart on the same host the wait. A wrong answer is safe: the old token stops working."""
    host, _, process_id = holder.rpartition(":")
    if host != socket.gethostname():
        return False
    try:
        os.kill(int(process_id), 0)
    except OSError as error:
        return isinstance(error, ProcessLookupError)
    return False
