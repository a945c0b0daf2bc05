"""Pools under one budget, against the same budget split between separate installations: `./run bench pools`.

All rent on one simulated market. Each installation gets the share of every limit that its queue has of the jobs.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta
from statistics import mean

from benchmarks.snark_market import START
from fleet.backtest.engine import Engine, Pools
from fleet.backtest.scenario import TICK
from fleet.core.values.policy import PolicyValues
from fleet.sandbox.arrivals import Shape
from fleet.sandbox.conditions import Conditions
from fleet.sandbox.world import World

QUEUES = {
    "speech": Shape("daily", 300),
    "render": Shape("batches", 200),
    "search": Shape("bursty", 200),
    "index": Shape("steady", 200),
    "video": Shape("bursty", 100),
}
HOURS = 72
PATIENCE_HOURS = 12  # after which a job is withdrawn, and counts as late
# For each 100 jobs an hour: dollars an hour, and dollars a day.
BUDGETS = {"ample": (2.0, 20.0), "tight by the hour": (0.8, 20.0), "tight by the day": (2.0, 14.0)}


@dataclass(frozen=True)
class Outcome:
    usd_per_day: float
    usd_per_job: float
    on_time: float
    worst_on_time: float  # of one queue
    fullest_day: float  # as a share of the daily limit


def separate(world: World, policy: PolicyValues, shares: dict[str, float]) -> Callable[[], object]:
    engines = []
    for pool, share in shares.items():
        own = replace(
            policy,
            max_usd_per_hour=policy.max_usd_per_hour * share,
            max_usd_per_day=policy.max_usd_per_day * share,
            max_instances=round(policy.max_instances * share),
        )
        engines.append(Engine(world, own, pool=pool))
    return lambda: [engine.tick() for engine in engines]


def pooled(world: World, policy: PolicyValues, shares: dict[str, float]) -> Callable[[], object]:
    return Pools(Engine(world, policy, pool=pool) for pool in shares).tick


def half_reserved(world: World, policy: PolicyValues, shares: dict[str, float]) -> Callable[[], object]:
    policies = {pool: replace(policy, reserved_share=share / 2) for pool, share in shares.items()}
    return Pools(Engine(world, own, pool=pool) for pool, own in policies.items()).tick


CONTENDERS = {"separate installations": separate, "pools": pooled, "pools, half reserved": half_reserved}


def replay(contender: str, count: int, budget: str, seed: int, hours: int = HOURS) -> Outcome:
    queues = dict(list(QUEUES.items())[:count])
    world = World(seed, START, conditions=Conditions(patience_hours=PATIENCE_HOURS))
    for pool, shape in queues.items():
        world.add_pool(pool, shape)
    jobs_per_hour = sum(shape.jobs_per_hour for shape in queues.values())
    hourly, daily = (usd * jobs_per_hour / 100 for usd in BUDGETS[budget])
    policy = PolicyValues(max_usd_per_hour=hourly, max_usd_per_day=daily, max_instances=20 * count)
    shares = {pool: shape.jobs_per_hour / jobs_per_hour for pool, shape in queues.items()}
    tick = CONTENDERS[contender](world, policy, shares)
    spent = []
    for index in range(timedelta(hours=hours) // TICK + 1):
        world.advance(START + index * TICK)
        tick()
        spent.append(world.spent_usd)
    day = timedelta(days=1) // TICK
    on_time = {pool: world.books.on_time_share(policy.max_wait_minutes, pool) for pool in queues}
    return Outcome(
        usd_per_day=world.spent_usd * 24 / hours,
        usd_per_job=world.books.usd_per_job or 0.0,
        on_time=sum(on_time[pool] * share for pool, share in shares.items()),
        worst_on_time=min(on_time.values()),
        fullest_day=max(usd - spent[max(index - day, 0)] for index, usd in enumerate(spent)) / daily,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=2, help="markets to average over (default: 2)")
    parser.add_argument("--pools", type=int, nargs="+", default=[2, 5], choices=range(2, len(QUEUES) + 1))
    options = parser.parse_args()
    print("| Queues | Budget | Run as | $ a day | $ for 1,000 jobs | On time | Worst queue | Fullest day |")
    print("|---|---|---|---|---|---|---|---|")
    for count in options.pools:
        for budget in BUDGETS:
            for contender in CONTENDERS:
                runs = [replay(contender, count, budget, seed) for seed in range(1, options.seeds + 1)]
                cells = (
                    f"{mean(run.usd_per_day for run in runs):.2f}",
                    f"{1000 * mean(run.usd_per_job for run in runs):.2f}",
                    f"{mean(run.on_time for run in runs):.1%}",
                    f"{mean(run.worst_on_time for run in runs):.1%}",
                    f"{max(run.fullest_day for run in runs):.0%}",
                )
                print(f"| {count} | {budget} | {contender} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
