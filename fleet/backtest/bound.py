"""What no fleet that starts every job on time could beat.

It knows the future and each machine's true speed, has every healthy GPU at the lowest price it ever asks, and pays for
no boot, download or idle minute. Where Policy allows bids, it bids the floor and is never evicted.
"""

import math
from datetime import timedelta

from fleet.backtest.result import Result
from fleet.backtest.scenario import Scenario
from fleet.sandbox.world import World

NAME = "Lower bound"


def lower_bound(scenario: Scenario) -> Result:
    world = scenario.new_world()
    step_hours = world.arrivals.step_seconds / 3600
    steps = range(math.ceil(scenario.hours / step_hours))
    arrivals = [world.arrivals.count(step, world.seed, world.start) for step in steps]
    patience = math.ceil(scenario.policy.max_wait_minutes / 60 / step_hours)

    # Each machine, from the cheapest up, gets the jobs that all cheaper ones together couldn't start in time.
    usd = done = capacity = 0.0
    for usd_per_job, jobs_per_hour in _supply(scenario, world):
        capacity += jobs_per_hour * step_hours
        before = done
        done = _most_on_time(arrivals, capacity, patience)
        usd += (done - before) * usd_per_job
        if done >= sum(arrivals):
            break
    on_time = done / sum(arrivals) if any(arrivals) else 1.0
    return Result(
        name=NAME, settings="perfect foresight, no boot, no idle time", jobs=round(done), on_time=on_time, usd=usd
    )


def _supply(scenario: Scenario, world: World) -> list[tuple[float, float]]:
    """The lowest cost per job of each machine, and its jobs an hour, cheapest first."""
    best: dict[int, tuple[float, float]] = {}
    for hour in range(math.ceil(scenario.hours) + 1):
        time = world.seconds(world.now + timedelta(hours=hour))
        for quote in world.market.matching(scenario.policy, time, {}):
            machine = world.market.machines[quote.host.machine_id]
            rate = world.true_rate(quote.host)
            bid = quote.min_bid if scenario.policy.use_bids else None
            usd = min(bid or math.inf, quote.price.gpu_per_hour) + quote.price.disk_per_hour
            terms = usd / rate, rate / quote.host.num_gpus * machine.gpus
            best[machine.id] = min(best.get(machine.id, terms), terms)
    own = world.conditions.own_gpus * world.conditions.gpu_jobs_per_hour
    return [(0.0, own), *sorted(terms for key, terms in best.items() if not world.nature_of(key).is_bad)]


def _most_on_time(arrivals: list[int], per_step: float, patience: int) -> float:
    waiting = missed = 0.0
    recent = 0  # arrivals that may still wait
    for step, count in enumerate(arrivals):
        recent += count - (arrivals[step - patience] if step >= patience else 0)
        waiting = max(waiting + count - per_step, 0.0)
        missed += max(waiting - recent, 0.0)
        waiting = min(waiting, recent)
    return sum(arrivals) - missed
