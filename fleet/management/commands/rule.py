from argparse import ArgumentParser
from typing import Any

from django.core.management.base import CommandError

from fleet import clock, operations, pools
from fleet.controls import policy, rule_input, rules
from fleet.core.values.policy import RuleKind
from fleet.ledger.actors import COMMAND_LINE
from fleet.management import terminal
from fleet.models import Rule
from fleet.operations.steering import EndRule

EXAMPLE = "rule add cap instances=2 days=mon-fri hours=22:00-06:00"


class Command(terminal.PoolCommand, terminal.MixedCommand):
    help = f"Lists the standing rules, adds one ({EXAMPLE}), or answers one that the model drafted or wants to end."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("verb", nargs="?", choices=["add", "confirm", "reject", "end"])
        parser.add_argument("rule_id", nargs="?", metavar="ID", help=f"or, to add one, its kind: {', '.join(RuleKind)}")
        parser.add_argument("terms", nargs="*", metavar="NAME=VALUE", help=", ".join(rule_input.TERMS))

    def handle(self, *args: Any, verb: str | None, rule_id: str | None, terms: list[str], **options: Any) -> None:
        if verb is None:
            listed = Rule.objects.in_pool() if pools.chosen() else Rule.objects.all()
            lines = [_line(rule) for rule in listed.standing(clock.now()).order_by("id")]
        elif verb == "add":
            lines = self._add(rule_id or "", policy.parse(terms))
        elif terms or not (str(rule_id).isdecimal() and len(str(rule_id)) < 19):
            raise CommandError(f"Say which rule to {verb}, by its number. `rule` alone lists them.")
        elif verb == "end":
            lines = [_line(terminal.perform(EndRule(rule_id=int(str(rule_id)))).row)]
        else:
            lines = [_line((rules.confirm if verb == "confirm" else rules.reject)(int(str(rule_id)), COMMAND_LINE))]
        self.stdout.write("\n".join(lines) or "There are no rules.")

    def _add(self, kind: str, terms: dict[str, str]) -> list[str]:
        outcome = terminal.perform(operations.read("add_rule", {"kind": kind, **terms}))
        terminal.warn(self, outcome)
        rule = outcome.row
        return [_line(rule), f"It {rules.state(rule)}. {rule.effect}"]


def _line(rule: Rule) -> str:
    ending = ", and the model asks to end it" if rule.ending_reason else ""
    return f"{rule.id}: {rule}, {rule.period} ({rule.get_status_display()}{ending})"
