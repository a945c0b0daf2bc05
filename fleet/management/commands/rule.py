from argparse import ArgumentParser
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from fleet import clock
from fleet.controls import rules
from fleet.ledger.actors import COMMAND_LINE, person
from fleet.models import Rule


class Command(BaseCommand):
    help = "Lists the standing rules, or answers one that the model drafted or wants to end."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("verb", nargs="?", choices=["confirm", "reject", "end"])
        parser.add_argument("rule_id", nargs="?", type=int, metavar="ID")

    def handle(self, *args: Any, verb: str | None, rule_id: int | None, **options: Any) -> None:
        if verb is None:
            shown = list(Rule.objects.standing(clock.now()).order_by("id"))
        elif rule_id is None:
            raise CommandError(f"Say which rule to {verb}. `rule` alone lists them.")
        elif verb == "end":
            shown = [rules.end(rule_id, person(COMMAND_LINE))]
        else:
            shown = [(rules.confirm if verb == "confirm" else rules.reject)(rule_id, COMMAND_LINE)]
        self.stdout.write("\n".join(map(_line, shown)) or "No rule stands.")


def _line(rule: Rule) -> str:
    ending = ", and its end waits for a click" if rule.ending_reason else ""
    return f"{rule.id}: {rule}, {rule.period} ({rule.get_status_display()}{ending})"
