"""Prints a digest of every step of a dozen seeded replays: `./run bench replays`.

Run it before and after reshaping the code. A line that differs means that a decision has changed.
"""

import hashlib
from dataclasses import replace
from functools import partial

from benchmarks import planner, snark_market
from fleet.backtest.engine import Engine
from fleet.backtest.scenario import Scenario
from fleet.core.values.policy import RuleKind, RuleTerms
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.snark_market import SnarkTerms
from fleet.sandbox.world import World

HOURS = 24


def scenario(seed: int, market: str, shape: Shape, hours: float = HOURS, **policy: object) -> Scenario:
    conditions, usual = planner.MARKETS[market]
    new_world = partial(World, seed, snark_market.START, conditions=conditions, arrivals=shape)
    return Scenario(new_world, hours, replace(usual, **policy))


def scenarios() -> dict[str, Scenario]:
    steady = Shape("steady", 400)
    cap = RuleTerms(id=1, kind=RuleKind.CAP, starts_at=snark_market.START, instances=3)
    avoid = RuleTerms(id=2, kind=RuleKind.AVOID, starts_at=snark_market.START, countries=("US",))
    return {
        "steady": scenario(1, "usual", steady),
        "daily": scenario(2, "usual", Shape("daily", 500), 48),
        "bursts": scenario(3, "usual", Shape("bursty", 200), 48),
        "sick hosts": scenario(4, "sick", steady),
        "short jobs": scenario(5, "short-jobs", Shape("daily", 130), 6),
        "wrong Policy": scenario(6, "wrong-policy", steady),
        "no list of workers": scenario(7, "no-worker-list", steady),
        "bids": scenario(8, "usual", Shape("daily", 500), use_bids=True),
        "a tight day": scenario(9, "usual", steady, max_usd_per_day=30),
        "rules": replace(scenario(10, "usual", steady), rules=(cap, avoid)),
        "Snark Market": snark_market.scenario(Shape("steady", 300), SnarkTerms(), 11, HOURS),
        "moving Snark Market": snark_market.scenario(Shape("daily", 300), SnarkTerms(), 12, HOURS),
    }


def digest(replayed: Scenario) -> str:
    world = replayed.new_world()
    engine = Engine(world, replayed.policy, replayed.rules)
    for _ in replayed.ticks(world):
        engine.tick()
    steps = [
        (at, step.kind, step.label, step.purpose, step.quote and (step.quote.id, step.quote.price.per_hour))
        for at, step in engine.sent
    ]
    return f"{len(steps):4} steps, ${engine.spent_usd:7.2f}, {hashlib.sha256(repr(steps).encode()).hexdigest()[:12]}"


if __name__ == "__main__":
    for name, each in scenarios().items():
        print(f"{name:20} {digest(each)}", flush=True)
