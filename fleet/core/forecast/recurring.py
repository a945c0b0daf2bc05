"""The arrivals that may be expected again. One batch is no stream, and work that was announced needs no reserve."""

import statistics
from dataclasses import replace
from datetime import datetime
from itertools import accumulate

from fleet.core.estimates import time_scale
from fleet.core.values.snapshot import Snapshot
from fleet.core.values.trend import SLOTS_PER_HOUR, Period, Trend

STREAM_SLOTS = 3  # arrivals that go on for this many are no batch
LEAST_STEADY_SLOTS = 2 * STREAM_SLOTS - 1
LONGEST_BURST_SLOTS = 12 * SLOTS_PER_HOUR
FLOW_SECONDS = 600  # scaled
SLOTS_IN_RATE = 6 * SLOTS_PER_HOUR  # older arrivals have faded from `arrivals_per_hour`


def steady_rate(trend: Trend, hours: float = 0.0) -> float:
    """The jobs an hour that should go on arriving for that long, because they have for over half as long already."""
    count = max(round(hours * SLOTS_PER_HOUR), LEAST_STEADY_SLOTS)
    slots = trend.history[-count - 1 : -1]
    usual = statistics.median([*slots, *[0.0] * (count - len(slots))])
    return min(trend.arrivals_per_hour or 0.0, usual * SLOTS_PER_HOUR)


def usual_rate(trend: Trend, hours: float) -> float:
    """What the coming hours brought yesterday. A deadline at noon must allow for the morning's rise."""
    day = 24 * SLOTS_PER_HOUR
    if len(trend.history) < day:
        return 0.0
    count = min(max(round(hours * SLOTS_PER_HOUR), LEAST_STEADY_SLOTS), day)
    return statistics.median(trend.history[-day:][:count]) * SLOTS_PER_HOUR  # the median leaves out a batch


def unbroken_rate(trend: Trend) -> float:
    """The arrivals to keep workers for. The mean of a burst fades for hours after its last job has come."""
    rate = trend.arrivals_per_hour or 0.0
    if len(trend.history) > STREAM_SLOTS and not any(trend.history[-STREAM_SLOTS:]):
        return 0.0
    return rate


def flowing_rate(snapshot: Snapshot, now: datetime) -> float:
    """The arrivals to rent ahead for. A lone burst counts only while its jobs still come, which the backlog shows."""
    trend = snapshot.trend
    seconds = FLOW_SECONDS * time_scale(snapshot)
    since = now.timestamp() - seconds
    if not trend.cohorts or trend.cohorts[0][0] > since:
        return trend.arrivals_per_hour or 0.0
    lately = sum(jobs for at, jobs in trend.cohorts if at > since) / seconds * 3600
    return max(lately, recurring(snapshot).arrivals_per_hour or 0.0)


def seen_rate(snapshot: Snapshot) -> float:
    """The arrivals to simulate. The backlog of a first reading is left out, as nobody saw it arrive."""
    seen = sum(snapshot.trend.history[-SLOTS_IN_RATE:]) / (FLOW_SECONDS * time_scale(snapshot) / 3600)
    return min(max(recurring(snapshot).arrivals_per_hour or 0.0, _unceasing_rate(snapshot)), seen)


def _unceasing_rate(snapshot: Snapshot) -> float:
    """The least at which jobs came in each of the last spans. A young history can't tell that from a batch."""
    trend = snapshot.trend
    if trend.last is None:
        return 0.0
    ends = (trend.last.at.timestamp() - back * FLOW_SECONDS for back in range(STREAM_SLOTS))
    fewest = min(sum(jobs for at, jobs in trend.cohorts if end - FLOW_SECONDS < at <= end) for end in ends)
    return min(fewest / FLOW_SECONDS * 3600, trend.arrivals_per_hour or 0.0)


def recurring(snapshot: Snapshot) -> Trend:
    """The trend without the jobs that rules foretold, and with the largest burst no larger than the next."""
    trend = snapshot.trend
    if not snapshot.tuning.burst_share or not any(trend.history):
        return trend
    slots = list(trend.history)
    for period in trend.periods:
        _take_out(slots, period, trend)
    _level_burst(slots, snapshot.tuning.burst_share)
    history = tuple(slots)
    if history[-SLOTS_IN_RATE:] == trend.history[-SLOTS_IN_RATE:]:
        return replace(trend, history=history)
    rest = replace(trend, history=history)
    return replace(rest, arrivals_per_hour=min(trend.arrivals_per_hour or 0.0, rest.mean_arrivals(1)))


def without_peaks(slots: list[float], jobs: float) -> list[float]:
    """With that many jobs taken off the top."""
    tops = accumulate(sorted(slots, reverse=True))
    level = max([0.0, *((total - jobs) / count for count, total in enumerate(tops, start=1))])
    return [min(slot, level) for slot in slots]


def _take_out(slots: list[float], period: Period, trend: Trend) -> None:
    if trend.last is None:
        return
    first_slot = int(trend.last.at.timestamp() / 3600 * SLOTS_PER_HOUR) - len(slots) + 1
    # From one slot earlier, since a batch is often queued just before its rule starts or is written.
    start = max(int(period.starts_at.timestamp() / 3600 * SLOTS_PER_HOUR) - first_slot - 1, 0)
    end = max(int(period.ends_at.timestamp() / 3600 * SLOTS_PER_HOUR) - first_slot + 1, 0)
    slots[start:end] = without_peaks(slots[start:end], period.jobs or sum(slots))


def _level_burst(slots: list[float], share: float) -> None:
    """The burst is the run around the busiest slot in which each has more than `share` of that one's jobs."""
    peak = max(slots)
    start = end = slots.index(peak)
    while start > 0 and slots[start - 1] > share * peak:
        start -= 1
    while end < len(slots) and slots[end] > share * peak:
        end += 1
    goes_on = end >= len(slots) - 1 and end - start >= STREAM_SLOTS
    if goes_on or end - start > LONGEST_BURST_SLOTS:
        return
    # The slots at its edges hold its first and its last jobs.
    start = max(start - 1, 0)
    end += 1
    level = max([0.0, *slots[:start], *slots[end:]])
    slots[start:end] = [min(slot, level) for slot in slots[start:end]]
