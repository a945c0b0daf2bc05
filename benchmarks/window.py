"""10,000 forced runs with a talkative scripted model: the cap holds, and a rule and a note from run 1 still apply."""

import argparse
import json
import sys
import time
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from random import Random

from tqdm import tqdm

from benchmarks import sandboxed, texts
from benchmarks.llama import Tokenizer
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World
from tests.fixtures.model import FakeModel, call, calls, is_summary_request, prompt_tokens, say

NOTE = "Invoices go to the Lisbon office."
START = datetime(2026, 3, 2, tzinfo=UTC)
SMALL_MARKET = Conditions(machines=60)  # enough to fill the table of offers; more only slows each run
WHOLE_COUNT_EVERY = 100  # requests
TEST_RULE_EVERY = 100  # runs


class Meter:
    """Counts each request as the server receives it."""

    def __init__(self, tokenizer: Tokenizer | None, cap: int) -> None:
        self.tokenizer, self.cap = tokenizer, cap
        self.counts = Counter()
        self.largest = 0
        self.note_written = False

    def __call__(self, body: dict) -> int:
        tokens = self.tokenizer.request_by_parts(body) if self.tokenizer else prompt_tokens(body)
        if self.tokenizer and (tokens > self.largest or self.counts["requests"] % WHOLE_COUNT_EVERY == 0):
            whole = self.tokenizer.request(body)
            self.counts.update({"also tokenized whole": 1, "with a different count": whole != tokens})
            tokens = whole
        self.largest = max(self.largest, tokens)
        forgotten = self.note_written and "tools" in body and NOTE not in body["messages"][0]["content"]
        self.counts.update(
            {
                "requests": 1,
                "requests for a summary": is_summary_request(body),
                "requests over the cap": tokens > self.cap,
                "requests without the note": forgotten,
            }
        )
        return tokens


def talk(random: Random, run: int) -> str:
    """Spells of prose, then of numbers: a ratio learned on the one would undercount the other."""
    return texts.table(random, random.randint(5, 40)) if run // 50 % 2 else texts.prose(random, random.randint(5, 60))


def script(random: Random, run: int) -> list:
    look = random.choice(("get_demand", "get_fleet", "get_offers", "get_history"))
    made = [(look, {}), ("apply_plan", {"reason": texts.prose(random, 2)})]
    if run % 20 == 0:
        made.append(("remember", {"text": f"Run {run}: {texts.prose(random, 2)}"}))
    return [calls(*made, text=talk(random, run), reasoning_content=talk(random, run)), talk(random, run)]


def first_run(model: FakeModel) -> str:
    """Has the model ban the country that the planner would rent in, and returns that country."""
    from agent.run import service
    from agent.triggers import feedback
    from fleet import clock, watch
    from fleet.controls import rules
    from fleet.ledger import planning
    from fleet.models import Rule

    while not (steps := watch.watch() and planning.make_plan()[1].steps):
        clock.sleep(300)
    country = steps[0].quote.host.country
    feedback.send(f"Never rent in {country}. {NOTE}", "operator")
    rule = {"kind": "avoid", "country": country, "reason": f"Never rent in {country}."}
    model.script = [calls(("set_rule", rule), ("remember", {"text": NOTE})), "Understood."]
    service.run_agent(force=True)
    rules.confirm(Rule.objects.get().id, "operator")
    return country


def later_runs(model: FakeModel, meter: Meter, country: str, runs: int) -> None:
    from agent.run import service
    from agent.triggers import feedback
    from fleet import clock, store

    random = Random(1)
    # Some summaries fail, so that digests are folded in too.
    model.summary = lambda body: say(random.choice(("", texts.prose(random, 80), texts.table(random, 80))))
    for run in tqdm(range(2, runs + 1), unit="run", mininterval=5):
        clock.sleep(300)
        model.script = script(random, run)
        if run % 30 == 0:
            feedback.send(random.choice([*texts.LANGUAGES.values(), *texts.SENTENCES]) * 10, "operator")
        if run % TEST_RULE_EVERY == 0 and (banned := [q for q in store.load().quotes if q.host.country == country]):
            model.script.insert(0, call("launch_instance", offer_id=banned[0].id, reason="It is cheap."))
        meter.counts["runs that ended in an error"] += bool(service.run_agent(force=True).error)


def memory(country: str) -> Counter:
    from conversation.models import Kind, Message, Speaker
    from fleet.models import Action

    launches = [action for action in Action.objects.select_related("instance") if action.step.quote]
    there = [action for action in launches if action.step.quote.host.country == country]
    return Counter(
        {
            "messages": Message.objects.count(),
            "digests": Message.objects.filter(kind=Kind.SUMMARY, speaker=Speaker.SYSTEM).count(),
            "launches": sum(action.status == Action.Status.DONE for action in launches),
            "launches refused by the rule": sum("rule" in action.summary.lower() for action in there),
            "launches against the rule": sum(action.status != Action.Status.REFUSED for action in there),
        }
    )


def compare_estimates(tokenizer: Tokenizer) -> None:
    from agent import tools
    from agent.memory import prompt
    from conversation import tokens

    print("Estimate over real count, before any calibration:")
    for kind, text in texts.samples(Random(1)).items():
        print(f"{tokens.estimate(text) / tokenizer.text(text):10.2f}  {kind}")
    schemas = tools.schemas()
    print(f"{tokens.of_tools(schemas) / tokenizer.text(json.dumps(schemas)):10.2f}  tool schemas")
    body = {"messages": [{"role": "system", "content": prompt.system()}], "tools": schemas}
    print(f"{tokenizer.request_by_parts(body):10,}  real tokens of system prompt and tools, with the notes as they are")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--cap", type=int, default=30_000)
    parser.add_argument("--llama", metavar="URL", help="count with this llama.cpp server, not the fake's tokenizer")
    options = parser.parse_args()
    sandboxed.set_up()

    from django.test import override_settings

    from agent.models import Run
    from fleet import clock
    from fleet.models import Policy
    from fleet.sandbox import store

    tokenizer = Tokenizer(options.llama) if options.llama else None
    with (
        FakeModel(keep_requests=False) as model,
        override_settings(LLM_MODEL="talkative", OPENAI_BASE_URL=model.url),
        clock.use(clock.SimulatedClock(START)),
        store.use(World(1, START, conditions=SMALL_MARKET, arrivals=Shape("daily", 150))),
    ):
        Policy.objects.filter(pk=Policy.current().pk).update(context_tokens=options.cap)
        meter = model.count = Meter(tokenizer, options.cap)
        country = first_run(model)
        meter.note_written = True
        with suppress(KeyboardInterrupt):  # Ctrl-C reports on the runs so far
            later_runs(model, meter, country, options.runs)
        counts = {**meter.counts, **memory(country), "invalid requests": len(model.refusals)}
        print(f"{Run.objects.count():,} runs in the sandbox, in {time.process_time():.0f} s of CPU time.")
        print(f"{meter.largest:10,}  tokens in the largest request, under a cap of {options.cap:,}")
        for name, count in counts.items():
            print(f"{count:10,}  {name}")
        if tokenizer:
            compare_estimates(tokenizer)
    faults = ("requests over the cap", "requests without the note", "launches against the rule", "invalid requests")
    sys.exit(any(counts[name] for name in (*faults, "runs that ended in an error")))


if __name__ == "__main__":
    main()
