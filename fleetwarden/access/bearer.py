"""Who may call what. Only a token counts here: a browser's login would need protection against forgery."""

from django.http import HttpRequest
from ninja.errors import AuthorizationError
from ninja.security import HttpBearer

from fleet import roles
from fleet.core.values.steps import ActorKind
from fleet.ledger.actors import Actor
from fleet.models.change import Interface
from fleetwarden.access import tokens
from fleetwarden.models import ApiToken

ONLY_FOR_MCP = "This token was made for an assistant, so it works only at /mcp."


class AnyToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> ApiToken | None:
        return tokens.find(token.strip())


class Token(AnyToken):
    def __init__(self, permission: str) -> None:
        super().__init__()
        self.permission = permission

    def authenticate(self, request: HttpRequest, token: str) -> ApiToken | None:
        found = super().authenticate(request, token)
        # The API takes its callers for people, so an assistant with a shell could skip the mode and the clicks there.
        if found and found.for_assistant:
            raise AuthorizationError(message=ONLY_FOR_MCP)
        if found and not found.allows(self.permission):
            needed = next(role for role, permissions in roles.ROLES.items() if self.permission in permissions)
            raise AuthorizationError(message=f"This needs the {needed} role, and the token has the {found.role} role.")
        return found


VIEWER, OPERATOR, ADMIN = Token(roles.VIEW), Token(roles.OPERATE), Token(roles.ADMINISTER)


def may_view(request: HttpRequest) -> bool:
    """For views outside the API, where nothing would turn an AuthorizationError into a response."""
    try:
        return bool(VIEWER(request))
    except AuthorizationError:
        return False


def name_of(request: HttpRequest) -> str:
    token: ApiToken = request.auth  # type: ignore[attr-defined]
    return token.author


def actor_of(request: HttpRequest) -> Actor:
    token: ApiToken = request.auth  # type: ignore[attr-defined]
    return Actor(kind=ActorKind.PERSON, name=token.author, role=token.role, via=Interface.API)
