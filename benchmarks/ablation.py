"""What each of the planner's corrections buys: the same replays with it, and with it switched off.

All corrections in all markets take some hours. Use --only and --markets for a part.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import cache
from itertools import cycle
from typing import Any

from benchmarks import planner
from fleet.backtest import engine
from fleet.backtest.result import Result
from fleet.core.values.tuning import TUNING, Tuning

NEVER = 1e9
SHORT_JOBS_SHARE = 2 / 7  # of the days: that market decides every minute, and has as many boots in far less time
# The values that switch each one off.
CORRECTIONS: dict[str, dict[str, Any]] = {
    "sliver": {"sliver": 0.0},
    "large-offers": {"least_wanted_gpus": 0.0},
    "long-stay": {"waits_of_stay": 0.0},
    "replacing": {"payback": NEVER},
    "lasting-bargains": {"spells_of_stay": 1.0},
    "hope": {"untried_class_hope": 1.0},
    "standing-by": {"standing_share": 0.0},
    "tolerance": {"tolerance": 0.0},
    "lasting-rise": {"lasting_hours": NEVER},
    "swings": {"keep_swings": 0.0},
    "launch-margin": {"stake_margin": 0.0},
    "keep-margin": {"keep_wait_share": 1.0},
    "unmeasured": {"unmeasured_share": 1.0},
    "haste": {"haste_margin": 0.0, "haste_cut": 0.0},
    "reserve": {"exposure_at_boot": -NEVER},
    "peak-reserve": {"late_for_peak": NEVER},
    "forgiving": {"late_memory_hours": NEVER},
    "failure-share": {"prior_fleet_launches": NEVER},
    "last-jobs": {"tail_hours": 0.0},
    "lone-burst": {"burst_share": 0.0},
    "fresh-search": {"launches_per_search": NEVER},
}
# These stay whatever they cost, because a test shows the fault that each prevents.
GUARDS: dict[str, dict[str, Any]] = {
    "catch-up": {"catch_up_share": 0.0},
    "gathering": {"worth_a_start_gpus": 0.0},
    "crowding": {"crowding_power": 50},
    "too-late": {"quick_boot": NEVER},
    "out-of-order": {"out_of_order_after": timedelta.max},
    "plausible-rate": {"plausible_ratio": NEVER},
    "scarce-ram": {"scarce_ram_power": 1.0},
    "one-sample": {"class_hours_per_launch": NEVER},
    "lapsing": {"recurring_spells": 0, "longest_lull_hours": NEVER},
    "young-spells": {"burst_hours": 0.0},
    "least-discount": {"least_discount": 0.0},
    "payback": {"payback": 1.0},
}


def main() -> None:
    known = CORRECTIONS | GUARDS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=known, default=CORRECTIONS, help="the guards run only if named")
    parser.add_argument("--markets", nargs="+", choices=planner.MARKETS, default=planner.MARKETS)
    parser.add_argument("--traces", nargs="+", choices=planner.RECORDED, default=planner.RECORDED)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(1, 13), help="they take the traces in turn")
    parser.add_argument("--days", type=float, default=7)
    options = parser.parse_args()
    if not planner.TRACES_FOLDER.is_dir():
        sys.exit(f"The recorded traces are not in {planner.TRACES_FOLDER}.")
    cases = tuple(zip(options.seeds, cycle(options.traces)))
    print("Without it: the change in a job's cost, and in points on time, each with its standard error.")
    for name in options.only:
        off, everywhere = replace(TUNING, **known[name]), []
        for market in options.markets:
            with_it, without = (replays(market, cases, options.days, tuning) for tuning in (TUNING, off))
            pairs = list(zip(with_it, without, strict=True))
            show(name, market, pairs)
            everywhere += pairs
        show(name, "all of them", everywhere)


@cache
def replays(market: str, cases: tuple[tuple[int, str], ...], days: float, tuning: Tuning) -> list[Result]:
    hours = 24 * days * (SHORT_JOBS_SHARE if market == "short-jobs" else 1)
    scenarios = (planner.scenarios_of(trace, market, [seed])[0] for seed, trace in cases)
    return [engine.replay(replace(scenario, hours=hours, tuning=tuning)) for scenario in scenarios]


def show(name: str, market: str, pairs: Sequence[tuple[Result, Result]]) -> None:
    cost = mean([100 * math.log(after.usd_per_job / before.usd_per_job) for before, after in pairs])
    on_time = mean([100 * (after.on_time - before.on_time) for before, after in pairs])
    print(f"{name:18}{market:16}{cost}%  {on_time}", flush=True)


def mean(values: list[float]) -> str:
    return f"{statistics.fmean(values):+6.1f} ± {statistics.pstdev(values) / math.sqrt(max(len(values) - 1, 1)):.1f}"


if __name__ == "__main__":
    main()
