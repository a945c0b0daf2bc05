import os
import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from fleet.errors import FleetError
from fleet.management import terminal
from fleet.reports import status_text
from fleetwarden.fleet_file import applying, reading

DIFFERS = 2  # apart from 1, which is any error


class Command(BaseCommand):
    help = "Makes Policy, pools, rules and wake-ups match a YAML file. It shows what would change, and asks first."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("file", metavar="FILE", help="as `export` writes it; - reads standard input")
        parser.add_argument("--check", action="store_true", help=f"only show; exit with {DIFFERS} if anything differs")
        parser.add_argument("--noinput", "--no-input", action="store_false", dest="interactive", help="don't ask first")

    def handle(self, *args: Any, file: str, check: bool, interactive: bool, **options: Any) -> None:
        described = reading.read(_content(file), os.environ)
        difference = applying.preview(described, terminal.AT_TERMINAL)
        for line in (*difference.changes, *difference.consequences, *difference.questions):
            if line:
                self.stdout.write(status_text.one_line(line))
        if not difference.changes:
            self.stdout.write("Nothing differs.")
            return
        if check:
            raise CommandError("The file differs from the fleet. Nothing was changed.", returncode=DIFFERS)
        if interactive:
            self.stdout.flush()
            terminal.confirm("Apply this?", otherwise="Nothing was changed. To apply it unasked, pass --noinput.")
        applying.apply(described, terminal.AT_TERMINAL, difference)
        self.stdout.write("Applied.")


def _content(file: str) -> bytes:
    if file == "-":
        return sys.stdin.buffer.read(reading.MAX_BYTES + 1)
    try:
        with Path(file).open("rb") as opened:
            return opened.read(reading.MAX_BYTES + 1)
    except OSError as error:
        raise FleetError(f"{file} can't be read: {error.strerror}.") from None
