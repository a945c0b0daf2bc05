"""Random episodes of faults, people and a wild model, judged by the market's own books.

Each seed is one episode. With --record, a run that was stopped or that found a breach goes on where it was, and tries
the seeds that failed again.
"""

import argparse
import gc
import itertools
import json
import sys
import time
import traceback
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from tests.safety import refusals

CORE_EPISODE, SERVICE_EPISODE = 2000, 240  # steps
UPGRADE_EVERY = 8  # episodes


@contextmanager
def _in_memory(pools: bool) -> Iterator[Callable[[int], Any]]:
    from tests.safety.in_memory import InMemory
    from tests.safety.pooled import PoolsInMemory

    yield PoolsInMemory if pools else InMemory


@contextmanager
def _in_service(pools: bool) -> Iterator[Callable[[int], Any]]:
    from benchmarks import sandboxed

    sandboxed.set_up()
    from django.test import override_settings

    from tests.fixtures.model import KEY, FakeModel
    from tests.safety.in_service import InService
    from tests.safety.pools_in_service import PoolsInService
    from tests.safety.upgraded import Upgraded

    gc.freeze()  # as `serve` does
    gc.set_threshold(20_000)
    with FakeModel() as model, override_settings(OPENAI_BASE_URL=model.url, OPENAI_API_KEY=KEY):
        if pools:
            yield lambda seed: PoolsInService(seed, model)
        else:
            yield lambda seed: (InService if seed % UPGRADE_EVERY else Upgraded)(seed, model)


def play(episode: Any, steps: int) -> Counter[str] | None:
    """None, once it has printed the breach or the error and the steps that led to it."""
    began = time.process_time()
    try:
        with episode:
            counts = episode.play(steps)
    except Exception:
        trail = (f"  {episode.world.at(at):%d %b %H:%M:%S} {' '.join(map(str, what))}" for at, *what in episode.trail)
        tqdm.write("\n".join([f"Seed {episode.seed} FAILED after these steps:", *trail, traceback.format_exc()]))
        sys.stdout.flush()
        return None
    counts["seconds of CPU time"] = round(time.process_time() - began, 2)
    return counts


def report(passed: dict[int, Counter[str]]) -> None:
    counts = sum(passed.values(), Counter())
    print(f"{len(passed):,} episodes passed, with seeds from {min(passed)} to {max(passed)}.")
    print("A check or a limit is counted once for each step in which it refused something or cut the fleet.")
    for name, count in sorted(counts.items()):
        print(f"{count:10,.0f}  {name}")
    print("Never in play:", ", ".join(name for name in refusals.possible() if not counts[name]) or "nothing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--core", action="store_true", help="the core in memory, instead of the real service")
    parser.add_argument("--pools", action="store_true", help="several pools under the account's limits")
    parser.add_argument("--steps", type=int, default=10_000, help="in all, with those on record (default: 10,000)")
    parser.add_argument("--seed", type=int, default=100, help="the first (default: 100)")
    parser.add_argument("--record", type=Path, help="a file that keeps the counts of the episodes that passed")
    options = parser.parse_args()
    lines = options.record.read_text().splitlines() if options.record and options.record.exists() else []
    passed, failed = {seed: Counter(counts) for seed, counts in map(json.loads, lines)}, []
    seeds = (seed for seed in itertools.count(options.seed) if seed not in passed)
    done = sum(counts["steps"] for counts in passed.values())
    with (
        _in_memory(options.pools) if options.core else _in_service(options.pools) as episode_of,
        tqdm(total=options.steps, initial=done, unit="step", disable=None) as progress,
    ):
        while done < options.steps and len(failed) < 5:
            seed = next(seeds)
            if (counts := play(episode_of(seed), CORE_EPISODE if options.core else SERVICE_EPISODE)) is None:
                failed.append(seed)
                continue
            passed[seed], done = counts, done + counts["steps"]
            progress.update(counts["steps"])
            if options.record:
                with options.record.open("a") as record:
                    print(json.dumps([seed, +counts]), file=record)
    if passed:
        report(passed)
    if failed:
        sys.exit(f"These seeds failed: {', '.join(map(str, failed))}.")


if __name__ == "__main__":
    main()
