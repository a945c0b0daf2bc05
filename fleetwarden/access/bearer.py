"""Who may call what. Only a token counts here: a browser's login would need protection against forgery."""

from django.http import HttpRequest
from ninja.errors import AuthorizationError
from ninja.security import HttpBearer

from fleet import roles
from fleet.ledger.actors import Actor, person
from fleetwarden.access import tokens
from fleetwarden.models import ApiToken


class Token(HttpBearer):
    def __init__(self, permission: str) -> None:
        super().__init__()
        self.permission = permission

    def authenticate(self, request: HttpRequest, token: str) -> ApiToken | None:
        found = tokens.find(token.strip())
        if found and not found.allows(self.permission):
            needed = next(role for role, permissions in roles.ROLES.items() if self.permission in permissions)
            raise AuthorizationError(message=f"This needs the {needed} role, and the token has the {found.role} role.")
        return found


VIEWER, OPERATOR, ADMIN = Token(roles.VIEW), Token(roles.OPERATE), Token(roles.ADMINISTER)


def name_of(request: HttpRequest) -> str:
    token: ApiToken = request.auth  # type: ignore[attr-defined]
    return token.author


def actor_of(request: HttpRequest) -> Actor:
    return person(name_of(request))
