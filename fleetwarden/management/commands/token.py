from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from fleet.ledger.actors import COMMAND_LINE
from fleet.links import absolute
from fleet.models import FleetState
from fleet.roles import ROLES
from fleetwarden.access import tokens
from fleetwarden.models import ApiToken


class Command(BaseCommand):
    help = "Lists the API tokens, makes one and prints it once, or revokes one."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("verb", nargs="?", choices=["create", "revoke"])
        parser.add_argument("name", nargs="?", metavar="NAME", help="what uses it, like prometheus")
        parser.add_argument("--role", choices=list(ROLES), default="viewer", help="of a new token (default: viewer)")
        parser.add_argument("--assistant", action="store_true", help="make a token that works only at /mcp")

    def handle(self, *args: Any, verb: str | None, name: str | None, role: str, **options: Any) -> None:
        valid = {token.name: token for token in ApiToken.objects.filter(revoked_at=None).order_by("name")}
        if verb is None:
            self.stdout.write("\n".join(map(_line, valid.values())) or "There is no token.")
        elif name is None:
            raise CommandError(f"Name the token to {verb}.")
        elif verb == "create":
            self.stdout.write(tokens.create(name, role, COMMAND_LINE, for_assistant=options["assistant"]))
            if options["assistant"]:  # not on standard output, which a script takes for the token
                address = absolute("mcp", FleetState.current().site_url or "http://127.0.0.1:8000")
                self.stderr.write(f"It works only at {address}, as the header Authorization: Bearer TOKEN.", str)
        elif name in valid:
            tokens.revoke(valid[name], COMMAND_LINE)
            self.stdout.write(f"The token {name} is revoked.")
        else:
            raise CommandError(f"There is no token named {name!r}. `token` alone lists them.")


def _line(token: ApiToken) -> str:
    if token.last_used_at:
        used = f"last used {token.last_used_at:%Y-%m-%d %H:%M} UTC"
    else:
        used = "never used"
    if token.for_assistant:
        role = f"{token.role} at /mcp only"
    else:
        role = token.role
    return f"{token.name}: {role}, made by {token.created_by} on {token.created_at:%Y-%m-%d}, {used}"
