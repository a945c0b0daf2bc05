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
        results += [
            rig.replay(scenario, peer.at_defaults(scenario.tick)),
            *tuning.tuned(peer, [scenario], stage(index)),
        ]
    progress(1.0)
    floor = bound.usd_per_job or 0.0
    return tuple(replace(result, waste=result.waste_beyond(floor)) for result in results)
