"""Runs the agent against a real llama.cpp server, under the smallest cap, until the thread has compacted twice."""

import argparse
import sys
from datetime import UTC, datetime, timedelta
from random import Random
from unittest.mock import patch

from benchmarks import sandboxed, texts

START = datetime(2026, 3, 2, tzinfo=UTC)
MAX_RUNS = 30
PATIENCE = timedelta(minutes=20)  # this checks the protocol, so a slow CPU must not end a run
# A small model rambles until it is stopped, and on a CPU that takes minutes.
EXTRA_BODY = {"max_tokens": 60, "stop": [".", "\n", ",", "|"], "temperature": 0}


def run_until_compacted(cap: int) -> bool:
    from agent.run import service
    from agent.triggers import feedback
    from conversation.models import Kind, Message, Request
    from fleet import clock

    random, errors = Random(1), []
    summaries = Message.objects.filter(kind=Kind.SUMMARY)
    for _ in range(MAX_RUNS):
        feedback.send(f"{texts.table(random, 30)}\nPlease say hello.", "operator")
        run = service.run_agent(force=True)
        errors.append(run.error)
        sizes = [f"{each.prompt_tokens} ({each.estimated_tokens})" for each in Request.objects.filter(run_id=run.id)]
        print(f"{run}: {run.ending}; real (estimated) tokens {', '.join(sizes)}; {summaries.count()} summaries")
        if run.error:
            print(f"  {run.error}")
        if summaries.count() >= 2:
            break
        clock.sleep(300)
    counted = [tokens for tokens in Request.objects.values_list("prompt_tokens", flat=True) if tokens]
    unanswered = Request.objects.count() - len(counted)
    print(f"{len(counted)} requests answered and {unanswered} not; the largest had {max(counted, default=0):,} tokens.")
    print(f"Summaries by: {', '.join(summaries.values_list('speaker', flat=True)) or 'nobody'}.")
    refused = any("answered 400" in error for error in errors)
    return summaries.count() >= 2 and not unanswered and not refused and max(counted) <= cap


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the server's base URL, such as http://127.0.0.1:8080/v1")
    options = parser.parse_args()
    sandboxed.set_up()

    from agent.llm.client import ChatModel
    from fleet import clock
    from fleet.models import Policy
    from fleet.models.policy import MIN_CONTEXT_TOKENS
    from fleet.sandbox import store

    model = ChatModel("local", options.url, extra_body=EXTRA_BODY, call_seconds=PATIENCE.total_seconds())
    with (
        patch("agent.run.service.configured_model", return_value=model),
        patch("agent.run.service.MODEL_TIME", PATIENCE),
        clock.use(clock.SimulatedClock(START)),
        store.use(store.new_world(START)),
    ):
        Policy.objects.filter(pk=Policy.current().pk).update(context_tokens=MIN_CONTEXT_TOKENS)
        sys.exit(not run_until_compacted(MIN_CONTEXT_TOKENS))


if __name__ == "__main__":
    main()
