"""Making, checking and revoking API tokens."""

import hashlib
import secrets
from contextlib import suppress
from datetime import timedelta

from django.db import DatabaseError, IntegrityError, transaction

from fleet import clock
from fleet.controls.validation import validate
from fleet.errors import FleetError
from fleet.ledger import changes
from fleet.ledger.actors import Actor, person
from fleetwarden.models import ApiToken

PREFIX = "fwt_"
# A read shouldn't have to wait for the database's write lock every time.
USE_NOTED_EVERY = timedelta(minutes=10)


def create(name: str, role: str, by: str | Actor, *, for_assistant: bool = False) -> str:
    """Returns the secret, which can't be had again. Raises FleetError."""
    secret = PREFIX + secrets.token_hex(24)
    name = " ".join(name.split())
    token = ApiToken(name=name, role=role, digest=_digest(secret), created_at=clock.now(), created_by=person(by).title)
    token.for_assistant = for_assistant
    validate(token)
    try:
        with transaction.atomic():
            token.save()
            kind = "an assistant's token" if for_assistant else "the API token"
            changes.record(
                person(by), "create_token", f"token {token.id}", f"Made {kind} {name}, with the {role} role."
            )
    except IntegrityError as error:
        raise FleetError(f"There is already a token named {name!r}. Revoke it, or choose another name.") from error
    return secret


@transaction.atomic
def revoke(token: ApiToken, by: str | Actor) -> None:
    actor = person(by)
    if ApiToken.objects.filter(id=token.id, revoked_at=None).update(revoked_at=clock.now(), revoked_by=actor.title):
        changes.record(actor, "revoke_token", f"token {token.id}", f"Revoked the token {token.name}.")


def find(secret: str) -> ApiToken | None:
    """None for an unknown or revoked one."""
    now, token = clock.now(), ApiToken.objects.filter(digest=_digest(secret), revoked_at=None).first()
    if token and (token.last_used_at is None or now - token.last_used_at >= USE_NOTED_EVERY):
        with suppress(DatabaseError):  # an emergency stop must work on a full disk
            ApiToken.objects.filter(id=token.id).update(last_used_at=now)
    return token


def _digest(secret: str) -> str:
    # 192 random bits can't be guessed, so neither a salt nor a slow hash would add anything.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
