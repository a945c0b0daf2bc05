from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from fleet import operations, store
from fleet.controls import policy
from fleet.management import terminal
from fleet.reports import pool_rows, status_text


class Command(terminal.MixedCommand):
    help = "Lists the pools, adds one (pool add render --preset rq image=…), or archives one."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("verb", nargs="?", choices=["add", "archive"])
        parser.add_argument("name", nargs="?", metavar="NAME")
        parser.add_argument("assignments", nargs="*", metavar="FIELD=VALUE", help="Policy's fields, for a new pool")
        parser.add_argument(
            "--preset", choices=policy.PRESETS, help="first choose this kind of worker, with its offer filter and sizes"
        )

    def handle(self, *args: Any, verb: str | None, name: str | None, assignments: list[str], **options: Any) -> None:
        if verb is None:
            rows = pool_rows.of(store.load_all(with_offers=False))
            self.stdout.write("\n".join(status_text.one_line(status_text.pool_line(row)) for row in rows))
            return
        if name is None:
            raise CommandError(f"Say which pool to {verb}, by its name.")
        values = {**policy.PRESETS.get(options["preset"], {}), **policy.parse(assignments), "pool": name}
        terminal.report(self, terminal.perform(operations.read(f"{verb}_pool", values)))
