"""`run_agent` against a real llama.cpp server, with forced tool calls, feedback, and demand from Curio's tables.

It runs under pytest, whose fixtures start PostgreSQL. It tests the protocol and real token counts, not judgement.
"""

import argparse
import json
import os
import sys

import pytest
import requests

from benchmarks.llama import Tokenizer

URL_VARIABLE = "BENCHMARK_LLAMA_URL"
OFFER_TOKENS = 700
PREAMBLE_TOKENS = 4500
# A small model rambles until it is stopped.
BRIEF = {"max_tokens": 60, "temperature": 0}

pytest_plugins = [f"tests.fixtures.{name}" for name in ("postgres", "curio", "sandbox", "fleet", "model")]


@pytest.fixture
def clock():
    """Real time, as Curio's tables have."""
    from fleet import clock

    return clock


@pytest.fixture
def llama():
    return Tokenizer(os.environ[URL_VARIABLE])


def forcing_calls(llama):
    """`required` alone lets a model talk for ever before its call, so the call's opening and end are favoured too."""

    def ids(text):
        return requests.post(f"{llama.url}/tokenize", json={"content": text}, timeout=120).json()["tokens"]

    favoured = {"<tool_call>": 20, "\n": 18, "<|im_end|>": 100}
    bias = [[token, weight] for text, weight in favoured.items() for token in ids(text)]
    return BRIEF | {"tool_choice": "required", "parallel_tool_calls": False, "logit_bias": bias}


def test_real_token_counts(db, world, model, llama):
    from agent import tools
    from agent.memory import knowledge, prompt
    from agent.run import service
    from fleet.controls import rules
    from fleet.ledger.actors import person
    from fleet.models import Rule
    from tests.fixtures.model import call

    def preamble():
        messages = [{"role": "system", "content": prompt.system()}, {"role": "user", "content": "x"}]
        return llama.request({"messages": messages, "tools": tools.schemas()})

    world.add_jobs(600)
    model.script = [call("get_offers"), "Done."]
    service.run_agent()
    _, observation, _, offers = (llama.text(message["content"]) for message in model.requests[1]["messages"])
    bare = preamble()
    for number in range(40):
        knowledge.add(f"Machine {10_000 + number}: {number}.5 jobs/h, $0.{number}73/h, 2026-03-01 12:{number}.", "")
        rules.add(Rule(kind="avoid", machine_id=900_000 + number), person("operator"))
    print(f"\nSystem prompt and tools: {bare:,} tokens, and {preamble():,} with notes and rules past their budgets.")
    print(f"get_offers: {offers}. An observation with a plan of five launches: {observation}.")
    assert offers <= OFFER_TOKENS and preamble() <= PREAMBLE_TOKENS


def test_runs_with_a_tool_call_and_feedback(db, world, curio, llama, settings):
    from django.core.management import call_command

    from agent.models import Run
    from conversation.models import Kind, Message

    settings.LLM_MODEL, settings.OPENAI_BASE_URL, settings.DEMAND_URL = "local", f"{llama.url}/v1", curio.url
    curio.tasks(59, minutes_old=14)
    call_command("policy", "context_tokens=7000")
    rounds = ((forcing_calls(llama), "How many jobs are waiting? Use get_demand."), (BRIEF, "So how many are there?"))
    for extra_body, words in rounds:
        settings.LLM_EXTRA_BODY = extra_body
        print(f"\nLLM_EXTRA_BODY={json.dumps(extra_body)}")
        call_command("feedback", words)
        call_command("run_agent")

    assert "59 pending" in Message.objects.filter(kind=Kind.OBSERVATION).earliest("id").text
    assert Message.objects.filter(kind=Kind.TOOL_RESULT, failed=False).exists()
    assert not any(message.is_unread for message in Message.objects.all())
    assert not Run.objects.filter(error__contains="answered 400").exists()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="the server's base URL, such as http://127.0.0.1:8080/v1")
    parser.add_argument("--tokens-only", action="store_true", help="only count tokens, which takes seconds")
    options = parser.parse_args()
    os.environ[URL_VARIABLE] = options.url
    sys.exit(pytest.main([__file__, "-qs", "--tb=short", *(["-k", "token_counts"] if options.tokens_only else [])]))
