"""When the pending jobs arrived. The queue tells at most the age of the oldest, so the rest is kept from readings."""

from datetime import datetime

from fleet.core.values.demand import Demand
from fleet.core.values.trend import Cohorts

COHORT_SECONDS = 290
MOST_COHORTS = 48


def first_seen(demand: Demand, now: datetime) -> Cohorts:
    """With no earlier reading, the jobs are taken to have arrived evenly since the oldest."""
    if demand.pending <= 0:
        return ()
    age = demand.oldest_pending_seconds or 0.0
    count = min(int(age / COHORT_SECONDS) + 1, MOST_COHORTS, demand.pending)
    return tuple((now.timestamp() - age * (1 - index / count), demand.pending / count) for index in range(count))


def advanced(
    cohorts: Cohorts,
    arrived: float,
    demand: Demand,
    since: datetime,
    now: datetime,
    seen_at: datetime | None = None,
    scale: float = 1.0,
) -> Cohorts:
    """Jobs are taken to start in order, so the pending ones are the latest to have arrived."""
    if demand.pending <= 0:
        return ()
    arrived = max(arrived, demand.pending - sum(jobs for _, jobs in cohorts))
    at = (since.timestamp() + (seen_at or now).timestamp()) / 2
    if cohorts and at - cohorts[-1][0] < COHORT_SECONDS * scale:
        cohorts = (*cohorts[:-1], (cohorts[-1][0], cohorts[-1][1] + arrived))
    elif arrived > 0:
        cohorts = (*cohorts, (at, arrived))

    # An older job than ours may be a lone retry, but none can be older than the queue says.
    age = demand.oldest_pending_seconds
    earliest = 0.0 if age is None else now.timestamp() - age
    kept: list[tuple[float, float]] = []
    left = float(demand.pending)
    for at, jobs in reversed(cohorts):
        last = jobs >= left or at <= earliest
        kept.append((max(at, earliest), left if last else jobs))
        left -= jobs
        if last:
            break
    return _thinned(kept[::-1])


def _thinned(cohorts: list[tuple[float, float]]) -> Cohorts:
    """The closest neighbours merge, under the older time, so that no job comes to look younger than it is."""
    while len(cohorts) > MOST_COHORTS:
        index = min(range(1, len(cohorts)), key=lambda later: cohorts[later][0] - cohorts[later - 1][0])
        (at, jobs), (_, more) = cohorts[index - 1 : index + 1]
        cohorts[index - 1 : index + 1] = [(at, jobs + more)]
    return tuple(cohorts)
