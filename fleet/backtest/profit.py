"""Selling proofs on the simulated Snark Market, beside the fixed fleet that hindsight would have chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from fleet.backtest import engine, rig
from fleet.backtest.peers import Fixed
from fleet.backtest.result import Result
from fleet.backtest.scenario import Scenario
from fleet.backtest.study import Setup
from fleet.core.values.words import dollars
from fleet.errors import FleetError
from fleet.sandbox.snark_market import SnarkTerms
from fleet.sandbox.world import World

FIXED = "Best fixed fleet"
WORSE_SIZES = 2  # in a row, after which the search for the best size ends


@dataclass(frozen=True, kw_only=True)
class Takings:
    result: Result
    revenue_usd: float
    paid: int
    challenges: int

    @property
    def profit_usd(self) -> float:
        return self.revenue_usd - self.result.usd


def selling(scenario: Scenario, terms: SnarkTerms, hours: float) -> Scenario:
    """The same scenario for that long, with its arrivals as the depth of a Snark Market."""

    def new_world() -> World:
        world = scenario.new_world()
        conditions = replace(world.conditions, snark_market=True, snark_terms=terms)
        return World(world.seed, world.start, conditions=conditions, arrivals=world.arrivals)

    return Scenario(new_world, hours, scenario.policy, scenario.rules)


def ours(scenario: Scenario) -> Takings:
    return _takings(scenario, engine.replay)


def best_fixed_fleet(scenario: Scenario) -> Takings:
    """The most profitable number of GPUs, which may be none. The search starts at the market's mean depth."""
    world = scenario.new_world()
    steps = round(scenario.hours * 3600 / world.arrivals.step_seconds)
    depth = sum(world.arrivals.count(step, world.seed, world.start) for step in range(steps)) / scenario.hours
    start = min(round(depth / scenario.policy.expected_jobs_per_hour), scenario.policy.max_instances)

    def fleet_of(gpus: int, spare_gpus: int = 0) -> Takings:
        size = f"{gpus} GPU{'s' * (gpus != 1)}"
        rival = rig.Rival(name=FIXED, settings=size, new_rule=partial(Fixed, gpus), spare_gpus=spare_gpus)
        return _takings(scenario, partial(rig.replay, rival=rival))

    tried = {gpus: fleet_of(gpus) for gpus in {0, start}}
    for way in (1, -1):
        peak = start
        gpus = start + way
        while gpus > 0 and abs(gpus - peak) <= WORSE_SIZES:
            tried[gpus] = fleet_of(gpus)
            if tried[gpus].profit_usd > tried[peak].profit_usd:
                peak = gpus
            gpus += way
    best = max(tried, key=lambda gpus: tried[gpus].profit_usd)
    return max(tried[best], fleet_of(best, 1), fleet_of(best, 2), key=lambda takings: takings.profit_usd)


def study(setup: Setup, terms: SnarkTerms) -> str:
    """The table that `backtest --snark-market` prints."""
    if setup.policy.usd_per_fil is None:
        raise FleetError("A profit needs the price of FIL. Add --set usd_per_fil=PRICE, or set it in Policy.")
    if setup.own_gpus or setup.peers:
        raise FleetError("--snark-market compares with a fixed fleet of rented GPUs. Leave out --own-gpus and --peers.")
    scenarios = [selling(setup.scenario(seed), terms, setup.trace.series.hours) for seed in setup.seeds]
    return _as_text([list(map(contender, scenarios)) for contender in (ours, best_fixed_fleet)])


def _as_text(contenders: Sequence[Sequence[Takings]]) -> str:
    """A line for each contender, with its means over the seeds."""
    lines = [f"{'':18}{'revenue':>11}{'cost':>11}{'profit':>11}{'paid proofs':>13}{'challenges':>12}{'launches':>10}"]
    for runs in contenders:
        figures = ((r.revenue_usd, r.result.usd, r.profit_usd, r.paid, r.challenges, r.result.launches) for r in runs)
        *sums, paid, challenges, launches = map(fmean, zip(*figures, strict=True))
        money = "".join(dollars(usd).rjust(11) for usd in sums)
        sizes = " | ".join(dict.fromkeys(run.result.settings for run in runs))
        lines.append(
            f"{runs[0].result.name:18}{money}{paid:13,.0f}{challenges:12,.0f}{launches:10,.0f}  {sizes}".rstrip()
        )
    return "\n".join(lines)


def _takings(scenario: Scenario, replay: Callable[[Scenario], Result]) -> Takings:
    world = scenario.new_world()
    result = replay(replace(scenario, new_world=lambda: world))
    market = world.queue.market
    assert market is not None
    revenue = market.fil * (scenario.policy.usd_per_fil or 0.0)
    return Takings(result=result, revenue_usd=revenue, paid=market.paid, challenges=market.challenges)
