import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from fleet.errors import FleetError
from fleetwarden import backups, database, recovery


class Command(BaseCommand):
    help = "Replaces the database with a backup, and pauses the fleet. Stop every server first."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("source", type=Path, help="a file that `backup` wrote")
        parser.add_argument("--noinput", "--no-input", action="store_true", help="don't ask first")

    def handle(self, source: Path, noinput: bool, **options: Any) -> None:
        backups.check(source)
        if not noinput:
            self.stdout.write(f"This replaces the database ({database.location()}). Type yes to go on: ", ending="")
            self.stdout.flush()
            if sys.stdin.readline().strip().lower() != "yes":
                raise FleetError("Nothing was restored. Answer yes, or pass --noinput.")
        kept = backups.restore(source)
        if kept:
            self.stdout.write(f"The data that was replaced is kept in {kept}.")
        self.stdout.write(recovery.last_report())
