"""What each of the planner's corrections buys: the same replays with it, and with it switched off.

By default each is measured in the market that it is for. A full sweep (`--markets all --days 14`) takes hours.
"""

import argparse
import math
import statistics
import sys
from dataclasses import replace
from datetime import timedelta
from functools import cache
from itertools import cycle

from benchmarks import planner
from fleet.backtest import engine
from fleet.backtest.result import Result
from fleet.core.values.tuning import TUNING, Tuning

NEVER = 1e9
# The market that it is for, and the values that switch it off.
CORRECTIONS = {
    "replacing": ("usual", {"payback": NEVER}),
    "standing-by": ("usual", {"standing_share": 0.0}),
    "tolerance": ("usual", {"tolerance": 0.0}),
    "sliver": ("usual", {"sliver": 0.0}),
    "long-stay": ("usual", {"waits_of_stay": 0.0}),
    "large-offers": ("usual", {"least_wanted_gpus": 0.0}),
    "hope": ("usual", {"untried_class_hope": 1.0, "untried_hope": 1.0}),
    "lasting-bargains": ("usual", {"spells_of_stay": 1.0}),
    "lasting-rise": ("usual", {"lasting_hours": NEVER}),
    "swings": ("usual", {"keep_swings": 0.0}),
    "margins": ("usual", {"stake_margin": 0.0, "keep_wait_share": 1.0}),
    "unmeasured": ("wrong-policy", {"unmeasured_share": 1.0}),
    "haste": ("short-wait", {"haste_margin": 0.0, "haste_cut": 0.0}),
    "reserve": ("short-wait", {"exposure_at_boot": -NEVER}),
    "peak-reserve": ("short-wait", {"late_for_peak": NEVER}),
}
# These stay whatever they cost, because a test shows the fault that each prevents.
GUARDS = {
    "catch-up": ("usual", {"catch_up_share": 0.0}),
    "gathering": ("usual", {"worth_a_start_gpus": 0.0}),
    "crowding": ("default-limits", {"crowding_power": 50}),
    "out-of-order": ("usual", {"out_of_order_after": timedelta.max}),
    "plausible-rate": ("wrong-policy", {"plausible_ratio": NEVER}),
    "scarce-ram": ("usual", {"scarce_ram_power": 1.0}),
    "one-sample": ("sick", {"class_hours_per_launch": NEVER}),
    "lapsing": ("usual", {"recurring_spells": 0, "longest_lull_hours": NEVER}),
    "young-spells": ("usual", {"burst_hours": 0.0}),
    "least-discount": ("usual", {"least_discount": 0.0}),
}


def main() -> None:
    known = CORRECTIONS | GUARDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=known, default=CORRECTIONS, help="the guards run only if named")
    parser.add_argument("--markets", nargs="+", choices=["all", *planner.MARKETS])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 13), help="they take the traces in turn")
    parser.add_argument("--days", type=float, default=7)
    options = parser.parse_args()
    if not planner.TRACES_FOLDER.is_dir():
        sys.exit(f"The recorded traces are not in {planner.TRACES_FOLDER}.")
    markets, seeds = planner.MARKETS if "all" in (options.markets or ()) else options.markets, tuple(options.seeds)
    print("Without it: the change in a job's cost, and in points on time, each with its standard error.")
    for name in options.only:
        own_market, off = known[name]
        for market in markets or [own_market]:
            with_it, without = (replays(market, seeds, options.days, each) for each in (TUNING, replace(TUNING, **off)))
            pairs = list(zip(with_it, without, strict=True))
            cost = mean([100 * math.log(after.usd_per_job / before.usd_per_job) for before, after in pairs])
            on_time = mean([100 * (after.on_time - before.on_time) for before, after in pairs])
            print(f"{name:18}{market:16}{cost}%  {on_time}", flush=True)


@cache
def replays(market: str, seeds: tuple[int, ...], days: float, tuning: Tuning) -> list[Result]:
    scenarios = (planner.scenarios_of(trace, market, [seed])[0] for seed, trace in zip(seeds, cycle(planner.RECORDED)))
    return [engine.replay(replace(scenario, hours=days * 24, tuning=tuning)) for scenario in scenarios]


def mean(values: list[float]) -> str:
    return f"{statistics.fmean(values):+6.1f} ± {statistics.pstdev(values) / math.sqrt(max(len(values) - 1, 1)):.1f}"


if __name__ == "__main__":
    main()
