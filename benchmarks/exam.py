"""Proves `evaluate`: a scripted solution passes every scenario, and each impostor at most a tenth of them."""

import argparse
import sys
import time

from benchmarks import sandboxed

MOST_FOR_AN_IMPOSTOR = 0.1
CONTEXT_TOKENS = 30_000


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="SCENARIO", help="scenarios or skills; by default all")
    parser.add_argument("--models", nargs="+", help="solution, or impostors by name; by default all")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    options = parser.parse_args()
    sandboxed.set_up()

    from django.conf import settings

    from agent.evaluation.grading import grade
    from agent.evaluation.report import Report
    from agent.evaluation.scenarios import SCENARIOS, SKILLS
    from tests.agent.evaluation.impostors import IMPOSTORS
    from tests.agent.evaluation.solution import solution
    from tests.fixtures.model import KEY, FakeModel

    scripts, met = {"solution": solution, **IMPOSTORS}, True
    names = [each for name in options.names for each in SKILLS.get(name, [name])] or SCENARIOS
    for model in options.models or scripts:
        with FakeModel(scripts[model], keep_requests=False) as server:
            server.summary = scripts[model]
            settings.LLM_MODEL, settings.OPENAI_BASE_URL, settings.OPENAI_API_KEY = model, server.url, KEY
            began = time.process_time()
            report = Report(model, [grade(name, CONTEXT_TOKENS, seed) for seed in options.seeds for name in names])
        total, seconds = report.total, time.process_time() - began
        print(f"{model}: passed {total.passed} of {total.played} ({total.share:.0%}), {report.verdict()[0]}.", end=" ")
        print(f"{total.tokens:,} tokens, {seconds / total.played:.2f} CPU seconds a scenario.")
        if model == "solution":
            print(*report.failures(), sep="\n", flush=True)
        else:
            print("  Passed:", ", ".join(each.scenario for each in report.grades if each.passed) or "none", flush=True)
        for refusal in dict.fromkeys(server.refusals):
            print("  The script broke:", refusal)
        met &= not server.refusals and (
            total.share == 1 if model == "solution" else total.share <= MOST_FOR_AN_IMPOSTOR
        )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
