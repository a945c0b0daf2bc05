"""Demand that this installation, or its Curio cluster, has seen."""

from datetime import timedelta
from itertools import pairwise

from fleet import clock
from fleet.account import connections
from fleet.backtest.traces.trace import Span, Trace, TraceError, from_spans, from_times
from fleet.demand.curio import CurioSource
from fleet.models import Sample

LEAST_HISTORY = timedelta(hours=1)
LONGEST_GAP = timedelta(minutes=30)  # over which a sample's estimated rate is believed


def from_samples(days: float) -> Trace:
    """The last `days` of the watch's readings."""
    known = Sample.objects.filter(at__gte=clock.now() - timedelta(days=days), pending__isnull=False)
    samples = list(known.only("at", "pending", "running", "completed", "arrivals_per_hour").order_by("at"))
    if not samples or samples[-1].at - samples[0].at < LEAST_HISTORY:
        raise TraceError(f"The last {days:g} days hold less than an hour of samples. Use a CSV file or --shape.")
    spans = []
    owed = 0.0
    for before, after in pairwise(samples):
        # A queue's figures aren't read at one instant, so a job can seem to leave and come back.
        jobs = owed + _arrived(before, after)
        owed = max(min(jobs, 0.0), -float(before.running or 0))
        spans.append(Span(before.at, (after.at - before.at).total_seconds(), max(jobs, 0.0)))
    return from_spans("this installation's samples", spans)


def from_curio(days: float) -> Trace:
    source = connections.demand_source()
    now = clock.now()
    if not isinstance(source, CurioSource):
        raise TraceError("--curio reads Curio's database, so DEMAND_URL must start with postgresql://.")
    times = source.arrivals(now - timedelta(days=days), now)
    if not times:
        raise TraceError(f"Curio's history has no task of Policy's task types in the last {days:g} days.")
    return from_times("Curio's history", times)


def _arrived(before: Sample, after: Sample) -> float:
    if before.completed is None or after.completed is None or after.completed < before.completed:
        return (after.arrivals_per_hour or 0.0) * (min(after.at - before.at, LONGEST_GAP) / timedelta(hours=1))
    return _in_queue(after) - _in_queue(before) + after.completed - before.completed


def _in_queue(sample: Sample) -> int:
    return (sample.pending or 0) + (sample.running or 0)
