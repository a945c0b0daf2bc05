"""What further workers add to a GPU's speed, judged from instances that ran different numbers of them.

Machines of one class differ by more than the third worker differs from the fourth, so the fastest instance doesn't show
the best number. Instead, each of a few dozen possible kinds of job is weighed by how well it explains them all. One
machine at two numbers tells the most. A GPU model is taken to be like the others until its own instances disagree.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

from fleet.core.values.policy import MOST_WORKERS_PER_GPU
from fleet.core.values.slots import ANY_GPU, Curve, Measurement, best_number

NUMBERS = range(1, MOST_WORKERS_PER_GPU + 1)
# Each with how likely it is beforehand. The guess is cautious, because an overrated worker makes jobs late.
GPU_SHARES = {1.0: 8, 0.85: 2, 0.7: 2, 0.6: 2, 0.5: 2, 0.4: 2, 0.33: 1.5, 0.25: 1, 0.18: 0.5, 0.12: 0.3, 0.06: 0.2}
SHARING_LOSSES = {0.01: 2, 0.05: 2, 0.2: 1}
EVENNESS = (3, 10)  # uneven jobs get in each other's way well before the GPU is full
MACHINE_SPREAD = 0.15  # of the speeds in a class
RENTAL_SPREAD = 0.06  # of one machine's speed from one rental to the next
JOB_SPREAD = 0.5  # of the jobs' lengths
OWN_WAY = 0.15  # the chance that a GPU model is unlike the others


@dataclass(frozen=True, slots=True)
class JobKind:
    gains: tuple[float, ...]
    prior: float


def _gain(workers: int, share: float, loss: float, evenness: int) -> float:
    waiting = math.pow(1 + (workers * share) ** evenness - share**evenness, 1 / evenness)
    return workers / waiting / (1 + loss * (workers - 1))


KINDS = tuple(
    JobKind(tuple(_gain(workers, share, loss, evenness) for workers in NUMBERS), share_odds * loss_odds)
    for share, share_odds in GPU_SHARES.items()
    for loss, loss_odds in SHARING_LOSSES.items()
    for evenness in EVENNESS
)
Weights = list[float]  # one for each of KINDS


def fitted(measurements: Iterable[Measurement]) -> dict[str, Curve]:
    """For each GPU model that has been measured at two numbers, and for any other."""
    prior = _normalised([kind.prior for kind in KINDS])
    fits = {gpu_name: _fit(classes) for gpu_name, classes in _comparable(measurements).items()}
    curves = {ANY_GPU: _curve(_shown_by(fits.values(), prior))}
    for gpu_name, fit in fits.items():
        others = _shown_by((other for name, other in fits.items() if name != gpu_name), prior)
        expected = [(1 - OWN_WAY) * shown + OWN_WAY * usual for shown, usual in zip(others, prior, strict=True)]
        curves[gpu_name] = _curve(_times(expected, fit))
    return curves


def _comparable(measurements: Iterable[Measurement]) -> dict[str, list[list[Measurement]]]:
    """By GPU model, the groups that should be equally fast but for their numbers."""
    groups = defaultdict(list)
    for each in measurements:
        groups[each.hardware, each.version].append(each)
    by_model = defaultdict(list)
    for (hardware, _), group in groups.items():
        if len({each.workers_per_gpu for each in group}) > 1:
            by_model[hardware.gpu_name].append(group)
    return by_model


def _fit(classes: Sequence[Sequence[Measurement]]) -> Weights:
    misfits = [sum(_misfit(kind, group) for group in classes) for kind in KINDS]
    least = min(misfits)
    return [math.exp(least - misfit) for misfit in misfits]


def _misfit(kind: JobKind, group: Sequence[Measurement]) -> float:
    """How unlike each other they would be with one worker, if the jobs were of this kind."""
    rentals = defaultdict(list)
    for each in group:
        speed = math.log(each.jobs / each.gpu_hours / kind.gains[each.workers_per_gpu - 1])
        rentals[each.machine_id].append((speed, _counting_variance(each)))
    misfit = 0.0
    machines = []
    for measured in rentals.values():
        mean = fmean(speed for speed, _ in measured)
        misfit += sum(_surprise(speed - mean, RENTAL_SPREAD**2 + variance) for speed, variance in measured)
        machines.append((mean, min(variance for _, variance in measured)))
    usual = median(speed for speed, _ in machines)
    return misfit + sum(_surprise(speed - usual, MACHINE_SPREAD**2 + variance) for speed, variance in machines)


def _counting_variance(measurement: Measurement) -> float:
    """Jobs differ in length, and those in hand at either end are counted whole or not at all."""
    return JOB_SPREAD**2 / measurement.jobs + measurement.slots / measurement.jobs**2


def _surprise(difference: float, variance: float) -> float:
    """Student's t, whose long tails keep one throttled or lying host from deciding."""
    return 2.5 * math.log1p(difference**2 / variance / 4)


def _shown_by(fits: Iterable[Weights], prior: Weights) -> Weights:
    weights = prior
    for fit in fits:
        by_chance = sum(usual * each for usual, each in zip(prior, fit, strict=True))
        weights = _times(weights, [(1 - OWN_WAY) * each + OWN_WAY * by_chance for each in fit])
    return weights


def _times(weights: Weights, factors: Weights) -> Weights:
    return _normalised([weight * factor for weight, factor in zip(weights, factors, strict=True)])


def _normalised(weights: Weights) -> Weights:
    total = sum(weights)
    return [weight / total for weight in weights]


def _curve(weights: Weights) -> Curve:
    log_gains = [0.0 for _ in NUMBERS]
    chances = [0.0 for _ in NUMBERS]
    for weight, kind in zip(weights, KINDS, strict=True):
        chances[best_number(kind.gains) - 1] += weight
        for index, gain in enumerate(kind.gains):
            log_gains[index] += weight * math.log(gain)
    return Curve(
        gains=tuple(round(math.exp(each), 3) for each in log_gains), chances=tuple(round(each, 3) for each in chances)
    )


GUESS = fitted(())[ANY_GPU]
