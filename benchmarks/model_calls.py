"""A simulated week of the taxi trace, with a scripted model that accepts every plan: how often it is called, and how
much of each prompt a provider's cache could serve."""

import argparse
import json
import sys
from collections import Counter
from os.path import commonprefix
from pathlib import Path

from tqdm import tqdm

from benchmarks import sandboxed
from tests.agent.scripts import accepting
from tests.fixtures.model import FakeModel, count_tokens, is_summary_request, prompt_parts

TRACE = Path(__file__).resolve().parents[2] / "shared/data/traces/nyc_taxi_diurnal.csv"
JOBS_PER_HOUR = 600
MOST_CALLING_RUNS = 0.2
LEAST_REPEATED = 0.9
MOST_TOKENS_A_DAY = 141_500


class Meter:
    """Compares each request, those for a summary too, with the one before it."""

    def __init__(self) -> None:
        self.previous: list[str] = []
        self.counts = Counter()

    def __call__(self, body: dict) -> int:
        system, *messages = prompt_parts(body)
        parts, repeated = [system + json.dumps(body.get("tools", [])), *messages], 0
        for part, earlier in zip(parts, self.previous, strict=False):
            repeated += count_tokens(commonprefix([part, earlier]))  # noqa: RUF071 (texts, not paths)
            if part != earlier:
                break
        self.previous, tokens = parts, sum(map(count_tokens, parts))
        self.counts.update(requests=1, summaries=is_summary_request(body), tokens=tokens, repeated=repeated)
        return tokens


def simulate(trace_file: Path, days: float, seed: int) -> None:
    from agent.run import service
    from fleet import clock
    from fleet.backtest.traces.csv_file import read_csv
    from fleet.sandbox import store
    from fleet.sandbox.world import World

    trace = read_csv(trace_file).first(days).scaled(JOBS_PER_HOUR)
    with (
        clock.use(clock.SimulatedClock(trace.start)),
        store.use(World(seed, trace.start, arrivals=trace.series)) as world,
    ):
        for _ in tqdm(range(round(days * 24 * 12)), unit="run", disable=None):
            service.run_agent()
            clock.sleep(300)
    print(f"{world.books.jobs_done:,} jobs done, {world.books.on_time_share(120):.1%} on time (simulated market).")


def report(counts: Counter, days: float) -> bool:
    from agent.models import Run

    runs, calling = Run.objects.count(), Run.objects.exclude(model="")
    share, repeated = calling.count() / runs, counts["repeated"] / max(counts["tokens"], 1)
    endings = Counter(calling.values_list("ending", flat=True))
    print(
        f"Runs that called the model: {calling.count():,} of {runs:,}, {share:.1%} (at most {MOST_CALLING_RUNS:.0%})."
    )
    print(f"Their endings: {', '.join(f'{count} {ending}' for ending, count in endings.most_common())}.")
    print(
        f"Requests: {counts['requests']:,}, {counts['summaries']} of them for a summary; {counts['tokens']:,} tokens."
    )
    print(f"Prompt tokens that repeat the previous prefix: {repeated:.1%} (at least {LEAST_REPEATED:.0%}).")
    print(f"Prompt tokens a day: {counts['tokens'] / days:,.0f} (at most {MOST_TOKENS_A_DAY:,}).")
    return counts["tokens"] / days <= MOST_TOKENS_A_DAY and share <= MOST_CALLING_RUNS and repeated >= LEAST_REPEATED


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trace", type=Path, default=TRACE, metavar="CSV")
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    sandboxed.set_up()

    from django.test import override_settings

    with (
        FakeModel(accepting, keep_requests=False) as model,
        override_settings(LLM_MODEL="accepting", OPENAI_BASE_URL=model.url),
    ):
        meter = model.count = Meter()
        simulate(options.trace, options.days, options.seed)
    sys.exit(not report(meter.counts, options.days))


if __name__ == "__main__":
    main()
