from argparse import ArgumentParser
from typing import Any

from fleet import operations
from fleet.controls import policy
from fleet.management import terminal
from fleet.models import Policy


class Command(terminal.PoolCommand):
    help = "Shows Policy, or sets its fields, validated as in the admin."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("assignments", nargs="*", metavar="NAME=VALUE", help="an empty VALUE clears the field")
        parser.add_argument(
            "--preset",
            choices=policy.PRESETS,
            help="first choose this kind of worker, with its offer filter and sizes",
        )
        parser.add_argument("--yes", action="store_true", help="don't ask about what may be a slip")

    def handle(self, *args: Any, assignments: list[str], preset: str | None, **options: Any) -> None:
        values = {**(policy.PRESETS[preset] if preset else {}), **policy.parse(assignments)}
        if not values:
            self.stdout.write("\n".join(f"{name}={value}" for name, value in policy.describe(Policy.current()).items()))
            return
        outcome = terminal.perform(operations.read("set_policy", values), ask=not options["yes"])
        changes = outcome.row.changes if outcome.row else {}
        lines = [f"{name}={after} (was {before or 'empty'})" for name, (before, after) in changes.items()]
        self.stdout.write("\n".join(lines) or "Policy already says that.")
        terminal.warn(self, outcome)
