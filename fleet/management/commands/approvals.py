from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from fleet.management import terminal
from fleet.models import Approval
from fleet.operations import decisions
from fleet.reports import status_text


class Command(BaseCommand):
    help = "Lists whatever waits for a click, or accepts or rejects one."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("verb", nargs="?", choices=["accept", "reject"])
        parser.add_argument("approval_id", nargs="?", type=int, metavar="ID")
        parser.add_argument("--reason", default="", metavar="TEXT", help="why you reject it; the model reads this")

    def handle(self, *args: Any, verb: str | None, approval_id: int | None, reason: str, **options: Any) -> None:
        if verb is None:
            self.stdout.write("\n".join(map(_lines, Approval.objects.waiting())) or "Nothing waits for a click.")
        elif approval_id is None:
            raise CommandError(f"Say which one to {verb}, by its number. `approvals` alone lists them.")
        elif verb == "accept":
            terminal.report(self, decisions.accept(approval_id, terminal.AT_TERMINAL))
        else:
            terminal.report(self, decisions.reject(approval_id, terminal.AT_TERMINAL, reason))


def _lines(approval: Approval) -> str:
    parts = [f"{approval.id}: {approval}", approval.reason, approval.effect, approval.warning]
    return "\n    ".join(status_text.one_line(part) for part in parts if part)
