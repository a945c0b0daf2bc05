"""What the work asks of a launch made now. Times are hours, and rates jobs an hour."""

import math
from datetime import datetime

from fleet.core.forecast import estimates
from fleet.core.forecast.capacity import Capacity
from fleet.core.forecast.due_jobs import Deadlines, deadlines
from fleet.core.forecast.spells import spells_above
from fleet.core.values.demand import Demand
from fleet.core.values.snapshot import Snapshot

USUAL_LATE = 0.02  # of jobs
MARGIN_PER_LATE = 2.0  # each percent of late jobs beyond that takes this many percent off the wait
HIGH_STAKE = 1.2  # a backlog of this many times the recent work gets the whole of the next margin
STAKE_MARGIN = 0.045
WIDEST_MARGIN = 0.3
FORECAST_HOURS = 0.25  # of arrivals that launches provide for
LASTING_HOURS = 4.0  # where such a rate has tended to last longer than this, they provide for the rest too
SHORTEST_WORK_HOURS = 0.45  # no worker is rented for less
ROOMY_HOURS = 0.7  # of the wait left after a boot; with less, launches are hurried
HASTE_MARGIN = 0.12  # of the wait
HASTE_CUT = 0.6  # of the shortest work, that haste may give up
EXPOSURE_HOURS = 0.55  # of the boot beyond the wait, over which the reserve goes from none to all
EXPOSURE_AT_BOOT = 0.75  # of the reserve, where the wait is just one boot
LATE_FOR_PEAK = 0.1  # with this share of jobs late, the reserve is for the busiest hour
SILENT_HOURS = 26  # after this long without a job, earlier days are no reason for a reserve
LEAST_RESERVE = 0.5  # an average fades, but never reaches zero
CATCH_UP_SHARE = 0.5  # of the wait, added to the work for a backlog that is already late
RECENT_HOURS = 0.5


def planned_wait(snapshot: Snapshot, demand: Demand) -> float:
    """Hours. The rest of the allowed wait is a margin for slow boots and wrong estimates.

    It widens as jobs prove late, and with the backlog's share of all recent work, which one mishap could make late.
    """
    record = snapshot.trend.late
    late = record.value(0.0, max(demand.pending, 1))
    stake = min(demand.pending / max(record.weight * HIGH_STAKE, 1), 1.0)
    margin = min(MARGIN_PER_LATE * max(late - USUAL_LATE, 0.0) + STAKE_MARGIN * stake, WIDEST_MARGIN)
    return snapshot.policy.max_wait_minutes / 60 * (1 - margin)


def shortfall(snapshot: Snapshot, demand: Demand, have: Capacity, now: datetime) -> tuple[float, Deadlines]:
    """The jobs an hour that a launch now would have to add, and the deadlines behind that."""
    trend, wait = snapshot.trend, planned_wait(snapshot, demand)
    boot = estimates.typical_boot_minutes(snapshot) / 60
    rate = min(trend.arrivals_per_hour or 0.0, trend.mean_arrivals(RECENT_HOURS))
    if not demand.pending and not demand.running:
        rate = 0.0
    # The less of the wait a boot leaves, the less a later launch can put right, and the further this one must look.
    haste = min(max(1 - (wait - boot) / ROOMY_HOURS, 0.0), 1.0)
    wait *= 1 - HASTE_MARGIN * haste
    window = SHORTEST_WORK_HOURS * (1 - haste * HASTE_CUT)
    ahead = FORECAST_HOURS + haste * boot + _lasting_hours(snapshot, rate, have.planned)
    due = deadlines(snapshot, demand, now, wait=wait, rate=rate, ahead=max(ahead, boot + window - wait))
    if lost := due.missed(have, wait - snapshot.policy.max_wait_minutes / 60):
        window += CATCH_UP_SHARE * wait * min(lost / max(demand.pending, 1), 1.0)
        due = deadlines(snapshot, demand, now, wait=wait, rate=rate, ahead=max(ahead, boot + window - wait))
    return due.shortfall(have, boot, window), due


def _lasting_hours(snapshot: Snapshot, rate: float, planned: float) -> float:
    """Renting early for a rise that will last costs no more, and keeps the wait in hand for a peak on top of it."""
    if not 0 < planned < rate:
        return 0.0
    past = spells_above(snapshot, (planned + rate) / 2).past
    return max(sum(hours for _, hours in past) / (len(past) + 1) - LASTING_HOURS, 0.0)


def reserve(snapshot: Snapshot, demand: Demand, boots_ahead: float) -> float:
    """When jobs can't wait for a boot, capacity has to be there before them.

    It is enough for a busy hour like the last few, and for the busiest that this time of day has brought in a week.
    The more jobs are late all the same, the nearer it comes to the week's busiest hour.
    """
    trend, boot = snapshot.trend, estimates.typical_boot_minutes(snapshot) / 60
    exposure = min((boot - snapshot.policy.max_wait_minutes / 60) / EXPOSURE_HOURS + EXPOSURE_AT_BOOT, 1.0)
    if exposure <= 0 or demand.self_limited:
        return 0.0
    hours = trend.hourly_arrivals()
    if not any(hours[-SILENT_HOURS:]):
        hours = []
    lately = (trend.arrivals_per_hour or 0.0) + trend.swing()
    span = math.ceil(boot * boots_ahead) + 1
    at_this_time = [jobs for start in range(len(hours) - 24, -1, -24) for jobs in hours[start : start + span]]
    any_time = max(hours, default=0.0) * min(trend.late.value(0.0, 1) / LATE_FOR_PEAK, 1.0)
    rate = exposure * max(lately, any_time, *at_this_time)
    return rate if rate >= LEAST_RESERVE else 0.0
