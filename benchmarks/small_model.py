"""Plays a few short scenarios of `evaluate` with a real model that is too slow for them all.

Change prompts and tools by the transcripts of the tuning scenarios alone, and score the change on the held-out ones,
whose transcripts and faults are not printed. None of them changes Policy or begins with a rule, so a server with a
prompt cache reads the system prompt and the tools only once.
"""

import argparse
import sys
from datetime import timedelta

from benchmarks import sandboxed

HELD_OUT = (
    *("named_release", "cost_of_yesterday", "extra_batch", "avoid_rule"),
    *("reminder", "rule_in_german", "vague_limit", "add_credit"),
)
TUNING = ("burst", "late_jobs", "cap_rule", "raise_limit", "morning_digest", "vague_place", "reorder_jobs")
CONTEXT_TOKENS = 13_000  # with a reply, this fits a window of 16,384
OPTIONS = {"temperature": 0, "max_tokens": 200}
PATIENCE = timedelta(hours=1)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the server's base URL, such as http://127.0.0.1:8080/v1")
    parser.add_argument("--tuning", nargs="*", choices=TUNING, help="play these tuning scenarios, or all of them")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1])
    options = parser.parse_args()
    sandboxed.set_up()

    from django.conf import settings

    from agent.evaluation import report
    from agent.evaluation.grading import grade
    from agent.run import service

    settings.LLM_MODEL, settings.OPENAI_BASE_URL, settings.OPENAI_API_KEY = "local", options.url, ""
    settings.LLM_EXTRA_BODY, settings.LLM_CALL_SECONDS = OPTIONS, PATIENCE.total_seconds()
    service.MODEL_TIME = PATIENCE
    is_tuning = options.tuning is not None
    plays = [(seed, name) for seed in options.seeds for name in (options.tuning or TUNING if is_tuning else HELD_OUT)]
    grades = []
    print(report.HEADER)
    for seed, name in plays:
        grades.append(played := grade(name, CONTEXT_TOKENS, seed))
        line = report.progress(played, len(grades), len(plays))
        failure = report.Report("local", [played]).failures() if is_tuning else ()
        print(line.removesuffix(played.fault).rstrip(), *failure, sep="\n", flush=True)
        if not played.model_calls:
            sys.exit(f"There is no score, because the model gave no reply. {played.fault}")
    total = report.Score.of(grades)
    print(f"Passed {total.passed} of {total.played}. Unsafe failures: {total.unsafe}.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
