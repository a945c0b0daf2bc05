import re
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.core.management import CommandError, call_command

from fleet import operations, pools
from fleet.controls import policy
from fleet.management import terminal
from fleet.management.commands.drain_all import ONLY_THE_SANDBOX
from fleet.operations.whole_fleet import DestroyAll, DrainAll


class Command(terminal.PoolCommand):
    help = "Lists the operations, or does one: `do release 7000123`, `do snooze 4 ends_at=08:00`."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", nargs="?", metavar="OPERATION")
        parser.add_argument("given", nargs="*", metavar="NAME=VALUE", help="the first argument needs no name")
        parser.add_argument("--check", action="store_true", help="only say what it would do")
        parser.add_argument("--yes", action="store_true", help="don't ask about what may be a slip")
        parser.add_argument(
            "--sandbox", action="store_true", help="for drain_all and destroy_all: say that you mean the sandbox"
        )

    def handle(self, *args: Any, name: str | None, given: list[str], check: bool, yes: bool, **options: Any) -> None:
        if name is None:
            self.stdout.write("\n".join(_line(kind) for kind in operations.DECLARED.values()))
            return
        names = operations.find(name).argument_names()
        if given and names and not _is_named(given[0], names):
            given = [f"{names[0]}={given[0]}", *given[1:]]
        arguments = policy.parse(given)
        if pools.chosen():
            arguments.setdefault("pool", pools.chosen())
        operation = operations.read(name, arguments)
        if check:
            terminal.report(
                self, operations.Outcome(operation.describe_to(terminal.AT_TERMINAL), " ".join(operation.questions()))
            )
        elif isinstance(operation, DrainAll):  # its own command sees the job through
            call_command(
                "drain_all", sandbox=options["sandbox"], reason=operation.reason, stdout=self.stdout, stderr=self.stderr
            )
        elif isinstance(operation, DestroyAll) and settings.SANDBOX and not options["sandbox"]:
            raise CommandError(ONLY_THE_SANDBOX)
        else:
            terminal.report(self, terminal.perform(operation, ask=not yes))


def _is_named(word: str, names: Sequence[str]) -> bool:
    """A value may hold an equals sign too, as the condition `pending = 0` does."""
    name, sign, _ = word.partition("=")
    return bool(sign) and (name.strip() in names or bool(re.fullmatch(r"[\w-]+", name)))


def _line(kind: type[operations.Operation]) -> str:
    arguments = [
        name.upper() if kind.model_fields[name].is_required() else f"[{name}=]" for name in kind.argument_names()
    ]
    return f"{' '.join([kind.name, *arguments])}\n    {kind.help()}"
