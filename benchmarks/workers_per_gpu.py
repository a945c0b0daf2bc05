"""The search for the best number of workers on a GPU, over 14 days of each recorded trace.

A job's share of GPU time, its memory and the loss from sharing are assumed. Targets, with 95% of jobs on time, for the
geometric mean of our cost per job over the rival's: with a share of 40%, 0.50 of tuned KEDA with one worker on each
GPU, and 0.85 of tuned KEDA with the best single number; with a share of 100%, 1.02 of our own cost without the search.
"""

import argparse
import statistics
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import planner
from benchmarks.planner import Cache, Row
from fleet.backtest import engine, tuning
from fleet.backtest.peers import KEDA
from fleet.backtest.result import ON_TIME, Result
from fleet.backtest.scenario import Scenario
from fleet.core.values.policy import MOST_WORKERS_PER_GPU, PolicyValues
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.jobs import JobShape

SEEDS = (401, 402, 403)  # the search was tuned on 1 to 6
JOB_VRAM_GB = 5.0
LIGHT = JobShape(gpu_share=0.4, vram_gb=JOB_VRAM_GB)
HEAVY = JobShape(gpu_share=1.0, vram_gb=JOB_VRAM_GB)
# The usual market and boots, with the queue presets' filter.
PLAIN = replace(planner.POLICY, min_ram_gb=16, min_vram_gb=8, min_cpu_cores=4, min_cuda=12)
SEARCHING = replace(PLAIN, vram_per_worker_gb=JOB_VRAM_GB)
# A number past the fastest is slower and fits fewer cards, so KEDA can gain nothing from it.
KEDAS_NUMBERS = range(1, max(range(1, MOST_WORKERS_PER_GPU + 1), key=LIGHT.gain) + 1)
TARGETS = {
    "40%, against KEDA with one worker": 0.50,
    "40%, against KEDA with the best number": 0.85,
    "100%, against ours without the search": 1.02,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--traces", nargs="+", choices=planner.RECORDED, default=planner.RECORDED)
    parser.add_argument("--cache", type=Path, help="keeps KEDA's results; delete it when the market changes")
    options = parser.parse_args()
    if not planner.TRACES_FOLDER.is_dir():
        sys.exit(f"The recorded traces are not in {planner.TRACES_FOLDER}.")
    cache = Cache(options.cache)
    on_time, *ratios = zip(*(measure(trace, options.seeds, cache) for trace in options.traces), strict=True)
    print(f"\n{LIGHT.description}")
    planner.verdict(f"Least on time: {min(on_time):.1%} (target {ON_TIME:.0%})", min(on_time) >= ON_TIME)
    for (title, most), by_trace in zip(TARGETS.items(), ratios, strict=True):
        mean = statistics.geometric_mean(by_trace)
        each = ", ".join(f"{ratio:.3f}" for ratio in by_trace)
        planner.verdict(f"A share of {title}: {mean:.3f} (target {most:.2f}; by trace {each})", mean <= most)


def measure(trace: str, seeds: Sequence[int], cache: Cache) -> tuple[float, float, float, float]:
    """Prints one trace's table. Returns our least share on time, and a ratio for each target."""
    print(f"\n{trace}")
    light = ours("40%, searching", scenarios(trace, seeds, LIGHT, SEARCHING))
    kedas = [keda(trace, seeds, workers, cache) for workers in KEDAS_NUMBERS]
    best = min(kedas, key=lambda row: (max(ON_TIME - row.on_time, 0), row.usd_per_job))
    heavy = ours("100%, searching", scenarios(trace, seeds, HEAVY, SEARCHING))
    plain = ours("100%, without the search", scenarios(trace, seeds, HEAVY, PLAIN))
    return (
        min(light.on_time, heavy.on_time),
        light.usd_per_job / kedas[0].usd_per_job,
        light.usd_per_job / best.usd_per_job,
        heavy.usd_per_job / plain.usd_per_job,
    )


def scenarios(trace: str, seeds: Sequence[int], job: JobShape, policy: PolicyValues) -> list[Scenario]:
    conditions = Conditions(job=job, ram_sets_speed=False)
    usual = planner.scenarios_of(trace, "usual", seeds)
    return [replace(each, new_world=partial(each.new_world, conditions=conditions), policy=policy) for each in usual]


def ours(title: str, replayed: Sequence[Scenario]) -> Row:
    row = Row.of([engine.replay(scenario) for scenario in replayed])
    print(row.line(title), flush=True)
    return row


def keda(trace: str, seeds: Sequence[int], workers: int, cache: Cache) -> Row:
    """With hindsight, it rents only cards that hold that many, and its tuning starts from their true speed."""
    policy = replace(
        PLAIN,
        workers_per_gpu=workers,
        min_vram_gb=max(PLAIN.min_vram_gb, workers * JOB_VRAM_GB),
        expected_jobs_per_hour=PLAIN.expected_jobs_per_hour * LIGHT.gain(workers),
    )

    def tuned() -> list[Result]:
        return tuning.tuned(KEDA, scenarios(trace, seeds, LIGHT, policy))

    row = cache.row(f"{trace} {list(seeds)} KEDA with {workers}", tuned)
    print(row.line(f"40%, KEDA with {workers} a GPU"), flush=True)
    return row


if __name__ == "__main__":
    main()
