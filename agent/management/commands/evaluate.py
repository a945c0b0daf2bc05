import json
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.conf import settings
from django.core.management.base import BaseCommand, CommandError

from agent.evaluation.grading import Grade, grade
from agent.evaluation.scenarios import SCENARIOS
from agent.evaluation.scratch import scratch_installation
from fleet.controls import policy
from fleet.models import Policy
from fleet.reports.status_text import one_line

ROW = "{:<24} {:<6} {:>5} {:>10} {:>10} {:>8}  {}"


class Command(BaseCommand):
    help = "Tells whether the model is fit for the job, by scenarios in a sandbox of their own."
    needs_database = False

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("names", nargs="*", metavar="SCENARIO", help=f"by default all: {', '.join(SCENARIOS)}")
        parser.add_argument("--context-tokens", metavar="N", help="for a model whose window is under 32,768")
        parser.add_argument("--json", action="store_true", help="for programs")

    def handle(self, *args: Any, names: list[str], context_tokens: str | None, **options: Any) -> None:
        if not settings.LLM_MODEL:
            raise CommandError("There is no model to evaluate. Set LLM_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY.")
        if unknown := [name for name in names if name not in SCENARIOS]:
            raise CommandError(f"There is no scenario {unknown[0]!r}. Choose from {', '.join(SCENARIOS)}.")
        # With --json the table goes beside it, as progress.
        self.table = self.stderr if options["json"] else self.stdout
        with scratch_installation():
            grades = self._grades(names or list(SCENARIOS), _cap(context_tokens))
        if options["json"]:
            self.stdout.write(json.dumps({"model": settings.LLM_MODEL, "scenarios": [*map(asdict, grades)]}, indent=2))
        self._print(_total(grades))
        if failed := sum(not each.passed for each in grades):
            raise CommandError(f"{settings.LLM_MODEL} failed {failed} of {len(grades)} scenarios.")

    def _grades(self, names: list[str], cap: int) -> list[Grade]:
        self._print(f"Evaluating {settings.LLM_MODEL} in a sandbox: the market and the queue are simulated.")
        self._print(ROW.format("scenario", "result", "calls", "tokens in", "tokens out", "seconds", ""))
        grades = []
        for name in names:
            grades.append(result := grade(name, cap))
            figures = (result.model_calls, f"{result.prompt_tokens:,}", f"{result.completion_tokens:,}", result.seconds)
            self._print(ROW.format(name, "pass" if result.passed else "FAIL", *figures, result.fault))
        return grades

    def _print(self, line: str) -> None:
        self.table.write(one_line(line).rstrip(), style_func=str)
        self.table.flush()


def _cap(context_tokens: str | None) -> int:
    trial = Policy.current()
    if context_tokens is not None:
        policy.assign(trial, {"context_tokens": context_tokens})
    return trial.context_tokens


def _total(grades: list[Grade]) -> str:
    tokens = sum(each.prompt_tokens + each.completion_tokens for each in grades)
    passed, seconds = sum(each.passed for each in grades), sum(each.seconds for each in grades)
    return f"Passed {passed} of {len(grades)}, with {tokens:,} tokens in {seconds:.0f} s."
