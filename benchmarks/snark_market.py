"""Profit on the simulated Snark Market, beside the best fixed fleet. Run: python -m benchmarks.snark_market"""

import argparse
import math
from datetime import UTC, datetime
from functools import partial
from statistics import fmean

from fleet.backtest import engine, profit
from fleet.backtest.scenario import Scenario
from fleet.core.estimates import typical_boot_minutes
from fleet.core.values.policy import PolicyValues
from fleet.core.values.snapshot import Snapshot
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.snark_market import SnarkTerms
from fleet.sandbox.world import World

START = datetime(2026, 3, 2, tzinfo=UTC)
POLICY = PolicyValues(usd_per_fil=3.0)
GOOD, THIN = SnarkTerms(fil_per_proof=0.005), SnarkTerms(fil_per_proof=0.0025)
SWINGING = SnarkTerms(fil_per_proof=0.0025, price_swing=0.8)
CASES = {
    "still": (Shape("steady", 300), GOOD),
    "still, at half the depth": (Shape("steady", 150), GOOD),
    "still, at half the price": (Shape("steady", 300), THIN),
    "the depth moves": (Shape("daily", 300), GOOD),
    "the price moves": (Shape("steady", 300), SWINGING),
    "both move": (Shape("daily", 300), SWINGING),
    "the price is near the cost": (Shape("steady", 300), SnarkTerms(fil_per_proof=0.0008)),
}
WALLETS = {
    "has its slots": SnarkTerms(slots=50),
    "new, asks the going price": SnarkTerms(ask_fil=0.005),
    "new, asks nothing": GOOD,
}
DEPTHS = (150, 500, 1500)


def scenario(depth: Shape, terms: SnarkTerms, seed: int, hours: float) -> Scenario:
    return profit.selling(Scenario(partial(World, seed, START, arrivals=depth), hours, POLICY), terms, hours)


def profits(seeds: list[int], days: float) -> None:
    print("| market | Fleetwarden | best fixed fleet | its GPUs |\n|---|---|---|---|")
    for name, (depth, terms) in CASES.items():
        scenarios = [scenario(depth, terms, seed, days * 24) for seed in seeds]
        ours, fixed = list(map(profit.ours, scenarios)), list(map(profit.best_fixed_fleet, scenarios))
        dollars = " | ".join(f"${fmean(run.profit_usd for run in runs):,.0f}" for runs in (ours, fixed))
        print(f"| {name} | {dollars} | {', '.join(run.result.settings.split()[0] for run in fixed)} |", flush=True)


def boots_to_depth(depth: int, terms: SnarkTerms, seed: int) -> float:
    """From an empty fleet until its working capacity is 80% of the depth, in the boots that the planner expects."""
    day = scenario(Shape("steady", depth), terms, seed, 24)
    world = day.new_world()
    fleet = engine.Engine(world, POLICY)
    for now in day.ticks(world):
        fleet.tick()
        if sum(len(prover.slots) * 3600 / prover.job_seconds for prover in world.queue.up()) >= 0.8 * depth:
            return (now - START).total_seconds() / 60 / typical_boot_minutes(Snapshot(policy=POLICY))
    return math.inf


def growth(seeds: list[int]) -> None:
    print("| wallet | " + " | ".join(f"{depth:,}/h" for depth in DEPTHS) + " |\n|---|---|---|---|")
    for name, terms in WALLETS.items():
        boots = (fmean(boots_to_depth(depth, terms, seed) for seed in seeds) for depth in DEPTHS)
        print(f"| {name} | " + " | ".join(f"{each:.1f}" for each in boots) + " |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[21, 22])
    parser.add_argument("--days", type=float, default=7)
    options = parser.parse_args()
    growth(options.seeds)
    profits(options.seeds, options.days)
