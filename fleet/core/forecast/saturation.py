"""Feeling for the size of a queue that hides it.

Curio's Snark Market shows 5-8 jobs however many it holds, so the only way to learn whether one more worker would be
paid is to add one and count. A level is a stretch of time with the same workers.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from fleet.core.values.demand import Demand
from fleet.core.values.worker import Phase

if TYPE_CHECKING:
    from fleet.core.values.snapshot import Snapshot

MEASURE_HOURS = 0.75
MEMORY_HOURS = 3.0
SATURATED_SHARE = 0.9
USEFUL_SHARE = 0.4  # of its expected rate, that a step must add
RETRY_AFTER = timedelta(hours=6)


@dataclass(frozen=True, slots=True, kw_only=True)
class Level:
    gpus: int = 0  # rented and working
    hours: float = 0.0
    saturated_hours: float = 0.0
    jobs: float = 0.0
    # The measured level that this one grew from.
    base_gpus: int = 0
    base_jobs_per_hour: float | None = None
    stalled_at: datetime | None = None  # when a step last proved useless

    @property
    def measured(self) -> bool:
        return self.hours >= MEASURE_HOURS

    @property
    def jobs_per_hour(self) -> float:
        return self.jobs / self.hours if self.hours else 0.0

    @property
    def saturated(self) -> bool:
        return self.saturated_hours >= SATURATED_SHARE * self.hours

    def step_was_useless(self, jobs_per_gpu_hour: float) -> bool:
        if not self.measured or self.base_jobs_per_hour is None:
            return False
        expected = (self.gpus - self.base_gpus) * min(jobs_per_gpu_hour, self.jobs_per_hour / self.gpus)
        return self.jobs_per_hour - self.base_jobs_per_hour <= USEFUL_SHARE * expected

    def may_grow(self, now: datetime) -> bool:
        rested = self.stalled_at is None or now - self.stalled_at >= RETRY_AFTER
        return self.measured and self.saturated and rested


def updated(snapshot: Snapshot, demand: Demand, completed: float, hours: float, now: datetime) -> Level | None:
    if not demand.self_limited:
        return None
    level = snapshot.trend.level or Level()
    gpus = sum(worker.host.num_gpus for worker in snapshot.workers if worker.phase is Phase.WORKING)
    if gpus != level.gpus:
        return _next_level(level, gpus)
    # Halving keeps the figures recent. A step that has stood this long is no longer on trial.
    if level.hours >= MEMORY_HOURS:
        halves = level.hours / 2, level.saturated_hours / 2, level.jobs / 2
        level = Level(
            gpus=gpus, hours=halves[0], saturated_hours=halves[1], jobs=halves[2], stalled_at=level.stalled_at
        )
    level = replace(
        level,
        hours=level.hours + hours,
        saturated_hours=level.saturated_hours + (hours if demand.market_pending > 0 else 0.0),
        jobs=level.jobs + completed,
    )
    return replace(level, stalled_at=now) if level.step_was_useless(snapshot.policy.expected_jobs_per_hour) else level


def _next_level(level: Level, gpus: int) -> Level:
    base = (level.gpus, level.jobs_per_hour) if level.measured else (level.base_gpus, level.base_jobs_per_hour)
    if gpus <= base[0]:
        return Level(gpus=gpus, stalled_at=level.stalled_at)
    return Level(gpus=gpus, base_gpus=base[0], base_jobs_per_hour=base[1], stalled_at=level.stalled_at)
