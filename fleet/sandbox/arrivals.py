"""When jobs arrive: a recorded series of counts, or an endless built-in shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from statistics import NormalDist
from typing import ClassVar

from fleet.sandbox.chance import draw


@dataclass(frozen=True, slots=True)
class Series:
    """Jobs per step from the world's start. None arrive after its end."""

    counts: tuple[int, ...] = ()
    step_seconds: float = 300.0

    @property
    def hours(self) -> float:
        return len(self.counts) * self.step_seconds / 3600

    @property
    def jobs_per_hour(self) -> float:
        if self.counts:
            return sum(self.counts) / self.hours
        return 0.0

    def count(self, step: int, seed: int, start: datetime) -> int:
        if step < len(self.counts):
            return self.counts[step]
        return 0


def _steady(at: datetime, seed: int) -> float:
    return 1.0


def _daily(at: datetime, seed: int) -> float:
    """Lowest at 03:00 UTC and highest at 15:00."""
    return 1 - 0.75 * math.cos(math.tau * (at.hour + at.minute / 60 - 3) / 24)


def _bursty(at: datetime, seed: int) -> float:
    """A trickle, and a burst in one half-hour out of twelve."""
    if draw(seed, "burst", int(at.timestamp() // 1800)) < 1 / 12:
        return 8.65
    return 0.3


def _batches(at: datetime, seed: int) -> float:
    """Six hours of work a day, from 08:00 UTC, and nothing in between."""
    if 8 <= at.hour < 14:
        return 4.0
    return 0.0


# Each gives the rate as a multiple of its mean.
SHAPES: dict[str, Callable[[datetime, int], float]] = {
    "daily": _daily,
    "steady": _steady,
    "bursty": _bursty,
    "batches": _batches,
}


@dataclass(frozen=True, slots=True)
class Shape:
    name: str
    jobs_per_hour: float  # the mean
    step_seconds: ClassVar[float] = 300.0

    def count(self, step: int, seed: int, start: datetime) -> int:
        level = SHAPES[self.name](start + timedelta(seconds=step * self.step_seconds), seed)
        return _poisson(level * self.jobs_per_hour * self.step_seconds / 3600, draw(seed, "count", step))


Arrivals = Series | Shape


def _poisson(mean: float, quantile: float) -> int:
    if mean > 100:
        return max(0, round(NormalDist(mean, math.sqrt(mean)).inv_cdf(min(max(quantile, 1e-9), 1 - 1e-9))))
    count = 0
    chance = math.exp(-mean)
    while (quantile := quantile - chance) > 1e-12:
        count += 1
        chance *= mean / count
    return count
