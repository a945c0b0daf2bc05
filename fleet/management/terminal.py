"""How a command carries out an operation: as a person, who is asked about a possible slip at a terminal."""

import sys
from argparse import ArgumentTypeError
from collections.abc import Callable
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from fleet import operations, pools
from fleet.errors import FleetError
from fleet.ledger.actors import COMMAND_LINE, person
from fleet.models import Pool
from fleet.reports import status_text
from fleet.text import numbers

AT_TERMINAL = person(COMMAND_LINE)


class MixedCommand(BaseCommand):
    """Its options may stand between its other words, as in `pool add render --preset rq image=worker:1`."""

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        parser = super().create_parser(prog_name, subcommand, **options)
        parser.parse_args = parser.parse_intermixed_args  # type: ignore[method-assign]
        return parser


class PoolCommand(BaseCommand):
    """One that takes --pool, and then runs in that pool."""

    def create_parser(self, prog_name: str, subcommand: str, **options: Any) -> CommandParser:
        parser = super().create_parser(prog_name, subcommand, **options)
        parser.add_argument("--pool", metavar="NAME", help="if there are several; `pool` lists them")
        return parser

    def execute(self, *args: Any, **options: Any) -> Any:
        typed = options.pop("pool", None)
        with pools.use(None if typed is None else Pool.named(typed)):
            return super().execute(*args, **options)


def number(low: float, high: float, *, name: str = "", whole: bool = False) -> Callable[[str], float]:
    """The type of an option, read as on the site. The name tells the unit."""

    def read(text: str) -> float:
        wanted = f"{text!r} is not a {'whole number' if whole else 'number'} from {low:g} to {high:,.0f}"
        try:
            value = numbers.read(text, name, places=0 if whole else None)
        except FleetError as error:
            raise ArgumentTypeError(f"{wanted}. {error}") from None
        if not low <= float(value) <= high:
            raise ArgumentTypeError(wanted)
        return int(value) if whole else float(value)

    return read


def perform(operation: operations.Operation, *, ask: bool = True) -> operations.Outcome:
    """Only at a terminal is anybody asked: a script means what it says."""
    if ask and sys.stdin.isatty():
        for question in operation.questions():
            confirm(question)
    return operations.perform(operation, AT_TERMINAL, confirmed=True)


def report(command: BaseCommand, outcome: operations.Outcome) -> None:
    for line in outcome.text.splitlines():
        command.stdout.write(status_text.one_line(line))
    warn(command, outcome)


def warn(command: BaseCommand, outcome: operations.Outcome) -> None:
    if outcome.warning:
        command.stderr.write(f"Warning: {status_text.one_line(outcome.warning)}", command.style.WARNING)


def confirm(question: str, otherwise: str = "Nothing was changed.") -> None:
    sys.stderr.write(f"{question} [y/N] ")
    sys.stderr.flush()
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError(otherwise)
