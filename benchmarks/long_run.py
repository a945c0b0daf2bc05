"""The safety state machine, for 10,000 steps. A breach ends it with the steps that led there."""

import argparse
import time
from collections import Counter

from tqdm import tqdm

from benchmarks import sandboxed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=100)
    options = parser.parse_args()
    sandboxed.set_up()

    from django.test import override_settings

    from tests.fixtures.model import KEY, FakeModel
    from tests.safety.test_machine import explore

    counts, number = Counter(), options.seed
    with (
        FakeModel() as model,
        override_settings(OPENAI_BASE_URL=model.url, OPENAI_API_KEY=KEY),
        tqdm(total=options.steps, unit="step", disable=None) as progress,
    ):
        while counts["steps"] < options.steps:
            explore(model, counts, number=number, episodes=8, steps=60)
            progress.write(f"Seed {number}: no breach in {counts['steps']:,} steps so far.")
            progress.update(counts["steps"] - progress.n)
            number += 1
    print(f"No breach with seeds {options.seed}-{number - 1}, in {time.process_time():.0f} s of CPU time.")
    for name, count in sorted(counts.items()):
        print(f"{count:8,}  {name}")


if __name__ == "__main__":
    main()
