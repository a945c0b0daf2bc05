"""Django's own commands for users and lockouts know nothing of the log of changes."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.contrib.auth.models import User
from django.db.models.signals import post_save

from fleet.ledger.actors import COMMAND_LINE, person
from fleetwarden.access import lockouts, users

NAMES = ("createsuperuser", "changepassword", "axes_reset")


@contextmanager
def logged(command: str) -> Iterator[None]:
    actor = person(COMMAND_LINE)

    def record(instance: User, created: bool, **_: object) -> None:
        if created:
            users.record_added(instance, actor)
        else:
            users.record_password(instance, actor)

    lifted = list(lockouts.in_force()) if command == "axes_reset" else []
    post_save.connect(record, sender=User)
    try:
        yield
    finally:
        post_save.disconnect(record, sender=User)
    for lockout in lifted:
        lockouts.record_lifted(lockout, actor)
