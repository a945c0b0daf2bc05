import sys
from argparse import ArgumentParser
from collections.abc import Iterable
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from fleet.controls import policy
from fleet.ledger.actors import COMMAND_LINE
from fleet.models import Policy


class Command(BaseCommand):
    help = "Shows Policy, or sets its fields, validated as in the admin."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("assignments", nargs="*", metavar="NAME=VALUE", help="an empty VALUE clears the field")
        parser.add_argument(
            "--preset",
            choices=policy.PRESETS,
            help="first choose this kind of worker, with its offer filter and sizes",
        )
        parser.add_argument(
            "--yes", action="store_true", help="don't ask before removing a limit or raising it tenfold"
        )

    def handle(self, *args: Any, assignments: list[str], preset: str | None, **options: Any) -> None:
        values = {**(policy.PRESETS[preset] if preset else {}), **policy.parse(assignments)}
        if sys.stdin.isatty() and values and not options["yes"]:
            _confirm(policy.doubts(values).values())
        if not values:
            lines = [f"{name}={value}" for name, value in policy.describe(Policy.current()).items()]
        elif change := policy.change(values, COMMAND_LINE):
            lines = [f"{name}={after} (was {before or 'empty'})" for name, (before, after) in change.changes.items()]
            if warning := policy.warning(change):
                self.stderr.write(f"Warning: {warning}", self.style.WARNING)
        else:
            lines = ["Policy already says that."]
        self.stdout.write("\n".join(lines))


def _confirm(questions: Iterable[str]) -> None:
    """Only at a terminal: a script means what it says."""
    for question in questions:
        sys.stderr.write(f"{question} [y/N] ")
        sys.stderr.flush()
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise CommandError("Nothing was changed.")
