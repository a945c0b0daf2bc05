"""The planner against the tuned peers, over 14 days of each recorded trace.

Targets: 95% of jobs on time on every trace; a cost per job no higher than that of the best tuned peer that is on time
too, and at most 0.83 of it in the geometric mean; a replay in under 10 s. With `--market short-jobs`, which adds a
made-up trace: at most 0.95 of that peer on every trace.
"""

import argparse
import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from fleet.backtest import engine, rig, tuning
from fleet.backtest.peers import PEERS, Peer
from fleet.backtest.result import ON_TIME, Result, lower_bound
from fleet.backtest.scenario import Scenario
from fleet.backtest.traces import read_csv
from fleet.core.values.policy import PolicyValues
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World

TRACES_FOLDER = Path(__file__).resolve().parents[2] / "shared" / "data" / "traces"
TRACES = {
    "taxi": ("nyc_taxi_diurnal.csv", 600),
    "load-balancer": ("aws_elb_noisy.csv", 600),
    "bursty": ("itp_gpu_jobs_bursty.csv", 250),
    "on-off": ("itp_gpu_jobs_onoff.csv", 60),
    "made-up": ("made_up_short_jobs.csv", 136),
}
RECORDED = tuple(TRACES)[:-1]
DAYS = 14
SEEDS = (301, 302, 303)  # the planner was tuned on 1 to 48
MOST_RATIO, MOST_MEAN_RATIO, MOST_SECONDS = 1.0, 0.83, 10.0

# Roomy, so that no contender is late for want of budget.
POLICY = PolicyValues(max_instances=100, max_usd_per_hour=40, max_usd_per_day=600)
GENERIC_HOSTS = {"min_ram_gb": 16, "min_vram_gb": 8, "min_cpu_cores": 4, "min_cuda": 12, "disk_gb": 40}
SHORT_JOBS = {"expected_jobs_per_hour": 65, "max_wait_minutes": 13, "max_drain_minutes": 3}
LIKE_THE_PEERS = {"max_launches_per_run": POLICY.max_instances}
SHORT_BOOTS = {"warmup_minutes": 2, "download_gb": 3}
MOST_SHORT_RATIO = 0.95
MARKETS = {
    "short-jobs": (
        Conditions(gpu_jobs_per_hour=65, ram_sets_speed=False, **SHORT_BOOTS),
        replace(POLICY, **{**GENERIC_HOSTS, **SHORT_JOBS, **SHORT_BOOTS, **LIKE_THE_PEERS}),
    ),
    "usual": (Conditions(), POLICY),
    "sick": (Conditions(bad_share=0.25), POLICY),
    "large": (Conditions(machines=900), POLICY),
    "slow-boots": (Conditions(warmup_minutes=45), replace(POLICY, warmup_minutes=45)),
    "wrong-policy": (Conditions(gpu_jobs_per_hour=40, warmup_minutes=38), POLICY),
    "short-wait": (Conditions(), replace(POLICY, max_wait_minutes=60)),
    "default-limits": (Conditions(), PolicyValues()),
    "no-worker-list": (Conditions(lists_workers=False), POLICY),
}


@dataclass(frozen=True)
class Row:
    """Means over the seeds."""

    name: str
    settings: str
    on_time: float
    usd_per_job: float

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Row":
        settings = "; ".join(dict.fromkeys(result.settings for result in results))
        on_time = statistics.fmean(result.on_time for result in results)
        return cls(results[0].name, settings, on_time, statistics.fmean(r.usd_per_job or 0.0 for r in results))

    def line(self, title: str) -> str:
        return f"  {title:30}{self.on_time:7.1%} on time  ${1000 * self.usd_per_job:6.2f} per 1,000  {self.settings}"


class Cache:
    """The rivals' rows, which take most of the time and don't depend on the planner."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.rows = json.loads(path.read_text()) if path and path.exists() else {}

    def row(self, key: str, measure: Callable[[], Sequence[Result]]) -> Row:
        if key not in self.rows:
            self.rows[key] = asdict(Row.of(measure()))
            if self.path:
                self.path.write_text(json.dumps(self.rows, indent=1))
        return Row(**self.rows[key])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS)
    parser.add_argument("--market", choices=MARKETS, default="usual")
    parser.add_argument("--traces", nargs="+", choices=TRACES)
    parser.add_argument("--peers", nargs="+", choices=[peer.name for peer in PEERS], help="by default, all")
    parser.add_argument(
        "--cache", type=Path, help="keeps the rivals' results; delete it when they or the market change"
    )
    parser.add_argument("--alone", action="store_true", help="replay only our planner, which takes a minute")
    options = parser.parse_args()
    if not TRACES_FOLDER.is_dir():
        sys.exit(f"The recorded traces are not in {TRACES_FOLDER}.")
    short = options.market == "short-jobs"
    traces = options.traces or (TRACES if short else RECORDED)
    if options.alone:
        for trace in traces:
            print(
                Row.of([engine.replay(each) for each in scenarios_of(trace, options.market, options.seeds)]).line(trace)
            )
        return
    peers = [peer for peer in PEERS if peer.name in (options.peers or [peer.name])]
    cache = Cache(options.cache)
    on_time, ratios, seconds = zip(
        *(measure(trace, options.market, options.seeds, peers, cache) for trace in traces), strict=True
    )
    mean = statistics.geometric_mean(ratios)
    print()
    verdict(f"Least on time: {min(on_time):.1%} (target {ON_TIME:.0%})", min(on_time) >= ON_TIME)
    most = MOST_SHORT_RATIO if short else MOST_RATIO
    verdict(f"Highest cost ratio: {max(ratios):.3f} (target {most:.2f})", max(ratios) <= most)
    if short:
        return
    verdict(f"Geometric mean: {mean:.3f} (target {MOST_MEAN_RATIO:.2f})", mean <= MOST_MEAN_RATIO)
    verdict(f"Slowest replay: {max(seconds):.1f} s of CPU (target {MOST_SECONDS:.0f} s)", max(seconds) < MOST_SECONDS)


def scenarios_of(trace_name: str, market: str, seeds: Sequence[int]) -> list[Scenario]:
    (file, jobs_per_hour), (conditions, policy) = TRACES[trace_name], MARKETS[market]
    trace = read_csv(TRACES_FOLDER / file).first(DAYS).scaled(jobs_per_hour)
    new_world = partial(World, start=trace.start, conditions=conditions, arrivals=trace.series)
    return [Scenario(partial(new_world, seed), trace.series.hours, policy) for seed in seeds]


def rivals(key: str, scenarios: list[Scenario], peers: Sequence[Peer], cache: Cache) -> tuple[list[Row], list[Row]]:
    """The tuned peers, and the rows that are shown only for scale."""

    def each(name: str, replay: Callable[[Scenario], Result]) -> Row:
        return cache.row(f"{key} {name}", lambda: [replay(scenario) for scenario in scenarios])

    tuned = [cache.row(f"{key} {peer.name} tuned", partial(tuning.tuned, peer, scenarios)) for peer in peers]
    untuned = [each(peer.name, partial(rig.replay, rival=peer.at_defaults(scenarios[0].tick))) for peer in peers]
    return tuned, [*untuned, each("fixed", tuning.best_fixed_fleet), each("bound", lower_bound)]


def measure(trace: str, market: str, seeds: list[int], peers: list[Peer], cache: Cache) -> tuple[float, float, float]:
    """Prints one trace's table. Returns our share on time, our cost over the best peer's, and the slowest replay."""
    scenarios = scenarios_of(trace, market, seeds)
    results, seconds = [], []
    for scenario in scenarios:
        started = time.process_time()
        results.append(engine.replay(scenario))
        seconds.append(time.process_time() - started)
    ours = Row.of(results)
    tuned, others = rivals(f"{trace} {market} {list(seeds)}", scenarios, peers, cache)
    best = min(tuned, key=lambda row: (max(ON_TIME - row.on_time, 0), row.usd_per_job))

    print(f"\n{trace}: {ours.usd_per_job / best.usd_per_job:.3f} of {best.name}")
    for row in (ours, *tuned, *others):
        print(row.line(row.name))
    print("  Our seeds: " + ", ".join(f"{result.on_time:.1%} on time" for result in results))
    print(f"  Our waste: {waste(results, others[-1])}")
    plans = statistics.fmean(result.plans for result in results) / scenarios[0].tick_count
    print(f"  A plan in {plans:.1%} of runs; slowest replay {max(seconds):.1f} s of CPU", flush=True)
    return ours.on_time, ours.usd_per_job / best.usd_per_job, max(seconds)


def waste(results: list[Result], bound: Row) -> str:
    usd = sum(result.usd for result in results)
    wastes = [asdict(result.waste_beyond(bound.usd_per_job)) for result in results]
    return ", ".join(f"{kind} {sum(each[kind] for each in wastes) / usd:.1%}" for kind in wastes[0])


def verdict(text: str, met: bool) -> None:
    print(f"{text}: {'met' if met else 'MISSED'}")


if __name__ == "__main__":
    main()
