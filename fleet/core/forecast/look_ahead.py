"""Holding the queue to its word: jobs that it calls upcoming, and that never come, stop counting."""

from dataclasses import replace
from datetime import datetime, timedelta

from fleet.core.values.demand import Demand, Promise
from fleet.core.values.snapshot import Snapshot

PATIENCE = timedelta(minutes=150)  # twice as far as the look-ahead sees


def updated(promise: Promise | None, demand: Demand, arrived: float, now: datetime) -> Promise | None:
    if not demand.upcoming:
        return None
    if promise is None or now < promise.at:
        return Promise(at=now, jobs=demand.upcoming)
    promise = replace(promise, arrived=promise.arrived + arrived)
    if now - promise.at < PATIENCE:
        return promise
    # Arrivals are partly guessed, so a small shortfall is no broken promise.
    missing = round(promise.jobs - promise.arrived)
    return Promise(at=now, jobs=demand.upcoming, overdue=missing if missing > promise.arrived else 0)


def overdue(snapshot: Snapshot, demand: Demand) -> int:
    promise = snapshot.trend.promise
    if promise:
        return min(max(round(promise.overdue - promise.arrived), 0), demand.upcoming)
    return 0


def expected(snapshot: Snapshot, demand: Demand) -> int:
    return demand.upcoming - overdue(snapshot, demand)
