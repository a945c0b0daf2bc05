"""How many jobs must have started by when. Times are hours from now."""

from dataclasses import dataclass, replace
from datetime import datetime

from fleet.core.forecast import backlog, look_ahead, untaken
from fleet.core.forecast.capacity import Capacity
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import Cohorts

UPCOMING_HOURS = 1.25  # how far Curio's look-ahead sees
MARKET_WAIT_HOURS = 0.5  # the Snark Market wants its proof 45 minutes after handing out the job


@dataclass(frozen=True, slots=True)
class Deadlines:
    points: tuple[tuple[float, float], ...]  # (hours, jobs due by then), in order

    def first_miss(self, capacity: Capacity) -> float | None:
        return next((hours for hours, due in self.points if due > capacity.jobs_by(hours) + 0.5), None)

    def missed(self, capacity: Capacity, until: float) -> float:
        """How many of the jobs due by `until` will start late."""
        late = before = 0.0
        for hours, due in self.points:
            if hours > until:
                break
            late += min(max(due - capacity.jobs_by(hours), 0.0), due - before)
            before = due
        return late

    def shortfall(self, capacity: Capacity, boot: float, window: float) -> float:
        """The rate to add after `boot`, given at least `window` to work in. Below zero, that much is to spare."""
        reach = boot + window
        due_in_reach = 0.0
        worst = -capacity.planned
        for hours, due in self.points:
            if hours <= reach:
                due_in_reach = due
            else:
                worst = max(worst, (due - capacity.jobs_by(hours)) / (hours - boot))
        return max(worst, (due_in_reach - capacity.jobs_by(reach)) / window)


def cohorts(snapshot: Snapshot, demand: Demand, now: datetime) -> Cohorts:
    trend = snapshot.trend
    demand = untaken.without(demand, snapshot.trend.untaken)
    if trend.doubt:
        return backlog.advanced(trend.cohorts, 0, replace(demand, oldest_pending_seconds=None), now, now)
    return trend.cohorts or backlog.first_seen(demand, now)


def deadlines(
    snapshot: Snapshot, demand: Demand, now: datetime, *, wait: float, rate: float, ahead: float
) -> Deadlines:
    """For the pending jobs, the look-ahead's, and `ahead` hours of arrivals at `rate`, if each may wait `wait`."""
    seconds = now.timestamp()
    market = min(demand.market_pending, demand.pending)
    share = 1 - market / demand.pending if demand.pending else 0.0
    dues = [((at - seconds) / 3600 + wait, jobs * share) for at, jobs in cohorts(snapshot, demand, now)]
    if market:
        dues.append((min(wait, MARKET_WAIT_HOURS), market))
    # The look-ahead and the arrival rate foretell the same jobs.
    upcoming = look_ahead.expected(snapshot, demand)
    if upcoming > rate * min(ahead, UPCOMING_HOURS):
        dues.append((wait + UPCOMING_HOURS, upcoming))
        if ahead > UPCOMING_HOURS:
            dues.append((wait + ahead, rate * (ahead - UPCOMING_HOURS)))
    else:
        dues.append((wait + ahead, rate * ahead))

    points = []
    total = 0.0
    for hours, jobs in sorted(dues):
        if jobs > 0:
            total += jobs
            points.append((hours, total))
    return Deadlines(tuple(points))
