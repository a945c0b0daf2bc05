"""Making, checking and revoking API tokens."""

import hashlib
import secrets
from contextlib import suppress
from datetime import timedelta

from django.contrib.auth.models import User
from django.db import DatabaseError, IntegrityError, transaction

from fleet import clock, roles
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
    token.maker = User.objects.filter(username=person(by).name).first()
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


def revoke_beyond_maker(maker: User, by: str | Actor) -> list[ApiToken]:
    """Those that could do more than their maker now can. They stay revoked if the access comes back."""
    beyond = [token for token in ApiToken.objects.filter(maker=maker, revoked_at=None) if _outranks_maker(token)]
    for token in beyond:
        revoke(token, by)
    return beyond


def find(secret: str) -> ApiToken | None:
    """None for an unknown or revoked one."""
    now = clock.now()
    token = ApiToken.objects.filter(digest=_digest(secret), revoked_at=None).select_related("maker").first()
    if token is None or _outranks_maker(token):
        return None
    if token.last_used_at is None or now - token.last_used_at >= USE_NOTED_EVERY:
        with suppress(DatabaseError):  # an emergency stop must work on a full disk
            ApiToken.objects.filter(id=token.id).update(last_used_at=now)
    return token


def _outranks_maker(token: ApiToken) -> bool:
    return token.maker is not None and not token.maker.has_perm(roles.PERMISSION_OF[token.role])


def _digest(secret: str) -> str:
    # 192 random bits can't be guessed, so neither a salt nor a slow hash would add anything.
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
