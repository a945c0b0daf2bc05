"""How a command carries out an operation: as a person, who is asked about a possible slip at a terminal."""

import sys
from argparse import ArgumentTypeError
from collections.abc import Callable

from django.core.management.base import BaseCommand, CommandError

from fleet import operations
from fleet.errors import FleetError
from fleet.ledger.actors import COMMAND_LINE, person
from fleet.reports import status_text
from fleet.text import numbers

AT_TERMINAL = person(COMMAND_LINE)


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
            _confirm(question)
    return operations.perform(operation, AT_TERMINAL, confirmed=True)


def report(command: BaseCommand, outcome: operations.Outcome) -> None:
    for line in outcome.text.splitlines():
        command.stdout.write(status_text.one_line(line))
    warn(command, outcome)


def warn(command: BaseCommand, outcome: operations.Outcome) -> None:
    if outcome.warning:
        command.stderr.write(f"Warning: {status_text.one_line(outcome.warning)}", command.style.WARNING)


def _confirm(question: str) -> None:
    sys.stderr.write(f"{question} [y/N] ")
    sys.stderr.flush()
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandError("Nothing was changed.")
