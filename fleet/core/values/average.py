"""Rates that are learned from readings."""

from __future__ import annotations

import math
from dataclasses import dataclass

SPEED_MEMORY_HOURS = 2.0
PACE_HOURS = 0.75  # of work, before a worker's speed is held against it
PRIOR_HOURS = 0.1  # the evidence that a guess at a speed is worth


@dataclass(frozen=True, slots=True, kw_only=True)
class Average:
    """A rate in which older evidence fades."""

    amount: float = 0.0
    weight: float = 0.0

    def including(self, amount: float, weight: float, memory: float) -> Average:
        kept = math.exp(-weight / memory)
        return Average(amount=self.amount * kept + amount, weight=self.weight * kept + weight)

    def value(self, prior: float, prior_weight: float) -> float:
        return blend(self.amount, self.weight, prior, prior_weight)


def blend(amount: float, weight: float, prior: float, prior_weight: float) -> float:
    return (amount + prior * prior_weight) / (weight + prior_weight)


def growth(before: int, after: int, peak: int) -> int | None:
    """Of a counter, which stood at `peak` before it last fell. Coming back to that is no work. None if it falls."""
    if after < before:
        return None
    if before < peak <= after:
        return after - peak
    return after - before


def next_peak(before: int, after: int, peak: int) -> int:
    """Where a counter stood before it last fell."""
    if after < before:
        return before
    return peak


def shows_speed(expected: float, jobs: float, *, busy: bool) -> bool:
    """Time without a backlog shows only that the speed is at least what was done in it."""
    return busy or jobs > expected + 2 * math.sqrt(abs(jobs))
