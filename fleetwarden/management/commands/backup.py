from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management import BaseCommand

from fleetwarden import backups


class Command(BaseCommand):
    help = "Takes a consistent copy of the database, also while it is being served, and prints the copy's path."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("target", nargs="?", type=Path, help="a new file or a folder (default: DATA_DIR/backups)")

    def handle(self, target: Path | None, **options: Any) -> None:
        self.stdout.write(str(backups.back_up(target)))
