"""What bidding saves against our own on-demand cost, over 14 days of each recorded trace.

The eviction rates are assumed: nobody has measured vast.ai's. Targets, each with 95% of jobs on time: at 0.1 evictions
an hour, at most 0.80 of the on-demand cost on the steady traces and 0.95 on the others; at 2 an hour, or in a market
that turns to that on day 5, at most 1.05.

The peers bid with the settings that `benchmarks.planner` tunes for them on demand, made less patient where the calm
market would leave them late. Give both benchmarks the same --seeds and --cache, and that tuning is done only once.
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
from fleet.backtest import engine, rig, tuning
from fleet.backtest.peers import PEERS, Peer
from fleet.backtest.result import ON_TIME, Result
from fleet.backtest.scenario import Scenario
from fleet.sandbox.conditions import Conditions

CALM, STORMY, TURNING = "0.1 evictions an hour", "2 evictions an hour", "0.1, then 2 from day 5"
MARKETS = {
    CALM: Conditions(evictions_per_hour=0.1),
    STORMY: Conditions(evictions_per_hour=2),
    TURNING: Conditions(evictions_per_hour=0.1, stormy_from_hour=4 * 24, stormy_evictions_per_hour=2),
}
MOST_WHEN_CALM = {"taxi": 0.80, "load-balancer": 0.80, "bursty": 0.95, "on-off": 0.95}
MOST_OTHERWISE = 1.05


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=planner.SEEDS)
    parser.add_argument("--traces", nargs="+", choices=planner.RECORDED, default=planner.RECORDED)
    names = [peer.name for peer in PEERS]
    parser.add_argument("--peers", nargs="*", choices=names, default=names, help="by default all; none if left empty")
    parser.add_argument("--cache", type=Path, help="the planner benchmark's, which holds the peers' tuned settings")
    options = parser.parse_args()
    if not planner.TRACES_FOLDER.is_dir():
        sys.exit(f"The recorded traces are not in {planner.TRACES_FOLDER}.")
    peers, cache = [peer for peer in PEERS if peer.name in options.peers], Cache(options.cache)
    verdicts = [each for trace in options.traces for each in measure(trace, list(options.seeds), peers, cache)]
    print("\nThe eviction rates are assumed.")
    for text, met in verdicts:
        planner.verdict(text, met)


def measure(trace: str, seeds: list[int], peers: Sequence[Peer], cache: Cache) -> list[tuple[str, bool]]:
    """Prints one trace's table, and returns a verdict for each market."""
    usual = planner.scenarios_of(trace, "usual", seeds)
    markets = {name: [bidding_in(conditions, each) for each in usual] for name, conditions in MARKETS.items()}
    on_demand = Row.of([engine.replay(scenario) for scenario in usual])

    def show(row: Row, title: str, remark: str = "") -> float:
        ratio = row.usd_per_job / on_demand.usd_per_job
        print(f"  {ratio:6.3f}{replace(row, settings=remark).line(title)}", flush=True)
        return ratio

    print(f"\n{trace}: cost against ours on demand")
    show(on_demand, "Fleetwarden, on demand")
    verdicts = []
    for market, scenarios in markets.items():
        results = [engine.replay(scenario) for scenario in scenarios]
        ours, most = Row.of(results), MOST_WHEN_CALM[trace] if market == CALM else MOST_OTHERWISE
        ratio = show(ours, f"  {market}", remark(results))
        text = f"{trace}, {market}: {ratio:.3f} (target {most:.2f}), {ours.on_time:.1%} on time"
        verdicts.append((text, ratio <= most and ours.on_time >= ON_TIME))
    for peer in peers:
        tuned = cache.row(f"{trace} usual {seeds} {peer.name} tuned", partial(tuning.tuned, peer, usual))
        show(tuned, f"{peer.name}, on demand", tuned.settings)
        rival, calm = tuning.bidding(peer, tuned.settings, markets[CALM])
        for market, scenarios in markets.items():
            results = calm if market == CALM else [rig.replay(scenario, rival) for scenario in scenarios]
            show(Row.of(results), f"  {market}", rival.settings * (market == CALM))
    return verdicts


def bidding_in(conditions: Conditions, scenario: Scenario) -> Scenario:
    new_world = partial(scenario.new_world, conditions=conditions)  # type: ignore[call-arg]
    return replace(scenario, new_world=new_world, policy=replace(scenario.policy, use_bids=True))


def remark(results: Sequence[Result]) -> str:
    evictions = statistics.fmean(result.evictions for result in results)
    return f"{evictions:.0f} evictions; the worst seed {min(result.on_time for result in results):.1%} on time"


if __name__ == "__main__":
    main()
