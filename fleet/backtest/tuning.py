"""Finding each rival's best settings, with hindsight: on the very demand and markets on which it is then measured."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from fleet.backtest import rig
from fleet.backtest.peers import KEDA, SKYPILOT, Fixed, Peer
from fleet.backtest.result import ON_TIME, Result
from fleet.backtest.scenario import TICK, Progress, Scenario, unreported

MOST_TRIALS = 60
CLEARLY_WORSE = 1.04  # less than this may be luck, so the search walks on
HOPELESS = 1.06  # on the first scenario, against the best so far
LATENESS_PRICE = 10  # in the search, each point short of ON_TIME counts as this many percent of cost
PATIENCE_SHARES = (1.0, 0.85, 0.7, 0.5)

Ladder = tuple[Sequence[float], int]  # a setting's values, and the index at which the search starts


def tuned(peer: Peer, scenarios: Sequence[Scenario], progress: Progress = unreported) -> list[Result]:
    """The results of the one setting that does best over all the scenarios.

    The search walks up or down each setting's ladder in turn, until none holds anything better.
    """
    ladders = _ladders(peer, scenarios[0])
    trials: dict[tuple[int, ...], list[Result]] = {}

    def rival_at(place: tuple[int, ...]) -> rig.Rival:
        settings = {name: ladders[name][0][rung] for name, rung in zip(ladders, place, strict=True)}
        return peer.tuned(settings, scenarios[0].tick)

    def score(place: tuple[int, ...]) -> float:
        if place not in trials and len(trials) < MOST_TRIALS:
            trials[place] = _trial(rival_at(place), scenarios, trials.get(best))
            progress(len(trials) / MOST_TRIALS)
        if trials.get(place):
            return _score(trials[place])
        return math.inf

    best = tuple(start for _, start in ladders.values())
    before = None
    while best != before:
        before = best
        for axis, (values, _) in enumerate(ladders.values()):
            for rungs in (range(best[axis] + 1, len(values)), range(best[axis] - 1, -1, -1)):
                for rung in rungs:
                    step = (*best[:axis], rung, *best[axis + 1 :])
                    if score(best) * CLEARLY_WORSE < score(step):
                        break
                    best = min(best, step, key=score)
    winner = min((place for place in trials if trials[place]), key=lambda place: _merit(trials[place]))
    return with_best_spare(rival_at(winner), scenarios, trials[winner])


def with_best_spare(rival: rig.Rival, scenarios: Sequence[Scenario], without: list[Result]) -> list[Result]:
    """The best offers often have several GPUs, which a rival that lacks only one would pass over."""
    others = (replace(rival, spare_gpus=gpus, settings=f"{rival.settings}, spare_gpus={gpus}") for gpus in (1, 2))
    return min([without, *([rig.replay(scenario, other) for scenario in scenarios] for other in others)], key=_merit)


def bidding(peer: Peer, on_demand_settings: str, scenarios: Sequence[Scenario]) -> tuple[rig.Rival, list[Result]]:
    """The peer bidding, with the settings of its tuned result, made less patient while evictions leave it late."""
    settings = {name: float(value) for name, value in (each.split("=") for each in on_demand_settings.split(", "))}
    spare = int(settings.pop("spare_gpus", 0))
    trials = []
    for share in PATIENCE_SHARES:
        rival = peer.tuned(
            settings | {peer.patience: max(round(settings[peer.patience] * share), 1)}, scenarios[0].tick
        )
        text = f"{rival.settings}, spare_gpus={spare}"
        rival = replace(rival, name=f"{peer.name}, bidding", settings=text, spare_gpus=spare, bids=True)
        trials.append((rival, [rig.replay(scenario, rival) for scenario in scenarios]))
        if not _merit(trials[-1][1])[0]:
            break
    return min(trials, key=lambda trial: _merit(trial[1]))


def best_fixed_fleet(scenario: Scenario) -> Result:
    """The smallest that is on time, or the largest that the limits allow."""

    def rival_of(gpus: int) -> rig.Rival:
        return rig.Rival(
            name="Best fixed fleet", settings=f"{gpus} GPU{'s' * (gpus != 1)}", new_rule=partial(Fixed, gpus)
        )

    @cache
    def fleet_of(gpus: int) -> Result:
        return rig.replay(scenario, rival_of(gpus))

    low = -1
    high = max(round(_jobs_per_hour(scenario) / scenario.policy.expected_jobs_per_hour), 1)
    while fleet_of(high).on_time < ON_TIME:
        if fleet_of(2 * high).usd == fleet_of(high).usd or high > 8 * scenario.policy.max_instances:
            return fleet_of(high)
        low = high
        high = 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if fleet_of(middle).on_time < ON_TIME else (low, middle)
    return with_best_spare(rival_of(high), [scenario], [fleet_of(high)])[0]


def _trial(rival: rig.Rival, scenarios: Sequence[Scenario], to_beat: list[Result] | None) -> list[Result]:
    """Empty if the first scenario alone shows that the others would be a waste of time."""
    first, *others = scenarios
    result = rig.replay(first, rival)
    if others and to_beat and _score([result]) > HOPELESS * _score(to_beat[:1]):
        return []
    return [result, *(rig.replay(scenario, rival) for scenario in others)]


def _score(results: list[Result]) -> float:
    lateness, usd_per_job = _merit(results)
    return (usd_per_job or 1.0) * math.exp(LATENESS_PRICE * lateness)


def _merit(results: list[Result]) -> tuple[float, float]:
    on_time = statistics.fmean(result.on_time for result in results)
    return max(ON_TIME - on_time, 0.0), statistics.fmean(result.usd_per_job or 0.0 for result in results)


def _jobs_per_hour(scenario: Scenario) -> float:
    world = scenario.new_world()
    steps = math.ceil(scenario.hours * 3600 / world.arrivals.step_seconds)
    return sum(world.arrivals.count(step, world.seed, world.start) for step in range(steps)) / (scenario.hours or 1)


def _ladders(peer: Peer, scenario: Scenario) -> Mapping[str, Ladder]:
    """Scaled to the demand and the allowed wait, so that the search starts near the best."""
    policy = scenario.policy
    load = _jobs_per_hour(scenario)
    gpus = max(load / policy.expected_jobs_per_hour, 1)
    wait = policy.max_wait_minutes / 60

    def ladder(unit: float, factors: Sequence[float], start: float, least: int = 0) -> Ladder:
        values = sorted({max(round(unit * factor), least) for factor in factors})
        return values, values.index(max(round(unit * start), least))

    def times(usual: Sequence[int], start: int, shorter: Sequence[int], short_start: int) -> Ladder:
        """A tick under the usual one makes shorter times worth trying."""
        if scenario.tick == TICK:
            return ladder(1, usual, start)
        return ladder(1, (*usual, *shorter), short_start)

    delays = times((5, 15, 30, 45, 60, 90, 120, 180, 240, 480), 60, (1, 3, 10, 20), 15)
    floors = (0, 0.25, 0.5, 0.75, 1, 1.25, 2, 3, 5)
    if peer is KEDA:
        shares = (0.05, 0.1, 0.17, 0.25, 0.32, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 1, 1.2)
        return {
            "jobs_per_gpu": ladder(policy.expected_jobs_per_hour * wait, shares, 0.6, 1),
            "scale_down_minutes": delays,
            "min_gpus": ladder(gpus, floors, 0),
        }
    if peer is SKYPILOT:
        steady = load > 5 * policy.expected_jobs_per_hour
        return {
            "max_gpus": ladder(gpus, (1, 1.2, 1.4, 1.7, 2, 3, 4, 6, 10, 16, 25, 40), 1.4 if steady else 10, 1),
            "upscale_seconds": times((20, 60, 120, 300, 600, 1200, 2400), 600 if steady else 60, (), 60),
            "threshold": ladder(load * wait, (0, 0.05, 0.12, 0.25, 0.5, 1, 2), 0.25, 1),
            "downscale_seconds": ladder(1, (60, 300, 600, 1200, 2400, 3600, 7200), 1200),
            "min_gpus": ladder(gpus, floors, 0.5 if steady else 0),
        }
    return {
        "target_queue_seconds": ladder(wait * 3600, (0.12, 0.25, 0.37, 0.5, 0.7, 1, 1.5, 2, 4), 1, 10),
        "target_util": ((0.7, 0.8, 0.9, 1.0, 1.15, 1.3, 1.6, 2.0), 3),
        "smoothing_minutes": times((15, 30, 60, 120, 240, 480, 960), 120, (3, 7), 30),
        "scale_down_minutes": delays,
        "min_load": ladder(load, floors, 0),
    }
