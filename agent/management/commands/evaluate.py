import json
from argparse import ArgumentParser
from itertools import product
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from agent.evaluation import report
from agent.evaluation.grading import SEED, Grade, grade
from agent.evaluation.scenarios import SCENARIOS, SKILLS
from agent.evaluation.scratch import scratch_installation
from fleet.controls import policy
from fleet.models import Policy
from fleet.reports.status_text import one_line
from fleet.text.values import did_you_mean

MOST_SEEDS = 100
GIVE_UP_AFTER = 3  # scenarios in a row in which the model's server gave no reply at all


class Command(BaseCommand):
    help = "Tells whether the model is fit for the job, by scenarios in a sandbox of their own."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", metavar="SCENARIO", help="scenarios or skills; by default all")
        parser.add_argument("--list", action="store_true", help="only list the skills and their scenarios")
        parser.add_argument("--seed", type=int, default=SEED, metavar="N", help="chooses ids, figures and wording")
        parser.add_argument("--seeds", type=int, default=1, metavar="N", help="repeat with this many seeds")
        parser.add_argument("--context-tokens", metavar="N", help="set this if the model's window is under 32,768")
        parser.add_argument("--json", action="store_true", help="print the report as JSON")

    def handle(self, *args: Any, names: list[str], seed: int, seeds: int, **options: Any) -> None:
        if options["list"]:
            self.stdout.write("\n".join(f"{skill}: {', '.join(each)}" for skill, each in SKILLS.items()))
            return
        if not settings.LLM_MODEL:
            raise CommandError("There is no model to evaluate. Set LLM_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY.")
        if not 1 <= seeds <= MOST_SEEDS:
            raise CommandError(f"--seeds takes a number from 1 to {MOST_SEEDS}.")
        plays = list(product(range(seed, seed + seeds), _chosen(names)))
        # With --json the table goes beside it, as progress.
        self.table = self.stderr if options["json"] else self.stdout
        with scratch_installation():
            grades = self._grades(plays, _cap(options["context_tokens"]))
        result = report.Report(settings.LLM_MODEL, grades)
        unreachable = f"There is no verdict, since the model gave no reply. {one_line(grades[-1].fault)}"
        no_verdict = {"verdict": None, "reason": unreachable} if _is_unreachable(grades) else {}
        if options["json"]:
            self.stdout.write(json.dumps(result.as_json() | no_verdict, indent=2))
        else:
            self._print(*result.failures())
        if no_verdict:
            raise CommandError(unreachable)
        self._print(*result.summary())
        if len(grades) < len(plays):
            raise CommandError(f"Stopped after {len(grades)} of {len(plays)} scenarios.")
        failed = sum(not each.passed for each in grades)
        if failed:
            raise CommandError(f"{settings.LLM_MODEL} failed {failed} of {len(grades)} scenarios.")

    def _grades(self, plays: list[tuple[int, str]], cap: int) -> list[Grade]:
        self._print(f"Evaluating {settings.LLM_MODEL} in a sandbox: the market and the queue are simulated.")
        self._print(report.HEADER)
        grades: list[Grade] = []
        try:
            for seed, name in plays:
                grades.append(grade(name, cap, seed))
                self._print(report.progress(grades[-1], len(grades), len(plays)))
                if len(grades) >= GIVE_UP_AFTER and _is_unreachable(grades):
                    break
        except KeyboardInterrupt:  # what has been paid for is still reported
            if not grades:
                raise
        return grades

    def _print(self, *lines: str) -> None:
        for line in lines:
            self.table.write(one_line(line).rstrip(), style_func=str)
        self.table.flush()


def _chosen(names: list[str]) -> list[str]:
    for name in names:
        if name not in SCENARIOS and name not in SKILLS:
            advice = did_you_mean(name, [*SCENARIOS, *SKILLS]) or "See --list."
            raise CommandError(f"There is no scenario {name!r}. {advice}")
    return list(dict.fromkeys(each for name in names for each in SKILLS.get(name, [name]))) or list(SCENARIOS)


def _cap(context_tokens: str | None) -> int:
    trial = Policy.current()
    if context_tokens is not None:
        policy.assign(trial, {"context_tokens": context_tokens})
    return trial.context_tokens


def _is_unreachable(grades: list[Grade]) -> bool:
    return not any(each.model_calls for each in grades[-GIVE_UP_AFTER:])
