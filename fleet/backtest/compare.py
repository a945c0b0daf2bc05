"""Fleetwarden beside the alternatives, on one scenario."""

from dataclasses import replace

from fleet.backtest import engine, rig, tuning
from fleet.backtest.bound import lower_bound
from fleet.backtest.peers import PEERS
from fleet.backtest.result import Result
from fleet.backtest.scenario import Progress, Scenario, unreported


def compare(scenario: Scenario, *, peers: bool = False, progress: Progress = unreported) -> tuple[Result, ...]:
    """Ours, the best fixed fleet, the lower bound, then each peer at its defaults and tuned."""
    stages = 2 + len(PEERS) * peers

    def stage(index: int) -> Progress:
        return lambda share: progress((index + share) / stages)

    bound = lower_bound(scenario)
    results = [engine.replay(scenario, stage(0)), tuning.best_fixed_fleet(scenario), bound]
    for index, peer in enumerate(PEERS if peers else (), start=2):
        progress(index / stages)
        results += [rig.replay(scenario, peer.at_defaults()), *tuning.tuned(peer, [scenario], stage(index))]
    progress(1.0)
    return tuple(against(bound, result) for result in results)


def against(bound: Result, result: Result) -> Result:
    """The result with its waste on dear hosts: what its work cost beyond the bound's price for as many jobs."""
    if result is bound:
        return bound
    waste = result.waste
    working = result.usd - waste.boot - waste.idle - waste.dud
    return replace(result, waste=replace(waste, dear=max(working - (bound.usd_per_job or 0.0) * result.jobs, 0.0)))
