"""Feeling for the size of a queue that hides it.

Curio's Snark Market shows 5-8 jobs however many it holds, so the only way to learn whether one more worker would be
paid is to add one and count. A level is a stretch of time with the same workers.
"""

from dataclasses import replace
from datetime import datetime

from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Level
from fleet.core.values.worker import Phase


def updated(snapshot: Snapshot, demand: Demand, completed: float, hours: float, now: datetime) -> Level | None:
    if not demand.self_limited:
        return None
    level, kept = snapshot.trend.level or Level(), 1.0
    gpus = sum(worker.host.num_gpus for worker in snapshot.workers if worker.phase is Phase.WORKING)
    if gpus != level.gpus:
        return _next_level(level, gpus)
    # Halving keeps the figures recent. A step that has stood this long is no longer on trial.
    if level.hours >= snapshot.tuning.level_memory_hours:
        level, kept = replace(level, base_gpus=0, base_jobs_per_hour=None), 0.5
    saturated = level.saturated_hours * kept + (hours if demand.market_pending > 0 else 0.0)
    hours, jobs = level.hours * kept + hours, level.jobs * kept + completed
    level = replace(level, hours=hours, saturated_hours=saturated, jobs=jobs)
    return replace(level, stalled_at=now) if level.step_was_useless(snapshot.policy.expected_jobs_per_hour) else level


def _next_level(level: Level, gpus: int) -> Level:
    base = (level.gpus, level.jobs_per_hour) if level.measured else (level.base_gpus, level.base_jobs_per_hour)
    if gpus <= base[0]:
        return Level(gpus=gpus, stalled_at=level.stalled_at)
    return Level(gpus=gpus, base_gpus=base[0], base_jobs_per_hour=base[1], stalled_at=level.stalled_at)
