import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import accumulate, pairwise
from typing import NamedTuple

from fleet.errors import FleetError
from fleet.sandbox.arrivals import Series, Shape

STEP_SECONDS = 300.0
LONGEST_STEP_SECONDS = 3600.0
MOST_DAYS = 366
SHAPE_START = datetime(2026, 1, 5, tzinfo=UTC)  # fixed, so that a shape gives the same result on any day


class TraceError(FleetError):
    pass


class Span(NamedTuple):
    """Jobs that arrived evenly over a time, or all at once if it has no length."""

    start: datetime
    seconds: float
    jobs: float


@dataclass(frozen=True)
class Trace:
    source: str  # where it came from and how it was read
    start: datetime
    series: Series
    period_seconds: float = 0.0  # within which its file doesn't say when a job came

    @property
    def jobs(self) -> int:
        return sum(self.series.counts)

    def first(self, days: float) -> "Trace":
        steps = math.ceil(days * 86_400 / self.series.step_seconds)
        if steps >= len(self.series.counts):
            return self
        source = f"{self.source}, the first {days:g} of its {self.series.hours / 24:.3g} days"
        return replace(self, source=source, series=replace(self.series, counts=self.series.counts[:steps]))

    def too_coarse_for(self, wait_minutes: float) -> str:
        """A warning, if a burst that would be late can hide within one period."""
        minutes = self.period_seconds / 60
        if minutes <= wait_minutes:
            return ""
        return (
            f"The file's periods last {minutes:,.0f} minutes, which is longer than the wait of {wait_minutes:,.0f}. "
            "It doesn't show the bursts within a period, so real waits and costs may be far from these. "
            "Use a file with shorter periods, or with the exact time of each job."
        )

    def scaled(self, jobs_per_hour: float) -> "Trace":
        """The same shape at another mean rate."""
        if not self.jobs:
            raise TraceError(f"No job arrives in that time, so there is nothing to scale: {self.source}.")
        factor = jobs_per_hour / self.series.jobs_per_hour
        return replace(self, series=replace(self.series, counts=_whole(count * factor for count in self.series.counts)))


def from_shape(name: str, jobs_per_hour: float, days: float, seed: int = 0) -> Trace:
    shape = Shape(name, jobs_per_hour)
    steps = range(math.ceil(days * 86_400 / shape.step_seconds))
    counts = tuple(shape.count(step, seed, SHAPE_START) for step in steps)
    return Trace(f"the built-in shape {name}", SHAPE_START, Series(counts, shape.step_seconds))


def from_times(source: str, times: Sequence[datetime]) -> Trace:
    """One moment for each job."""
    first = min(times)
    start = first - timedelta(seconds=first.timestamp() % STEP_SECONDS)
    return from_spans(source, [Span(start, 0, 0), *(Span(at, 0, 1) for at in times)])


def from_spans(source: str, spans: Sequence[Span], step: float = STEP_SECONDS) -> Trace:
    if not STEP_SECONDS <= step <= LONGEST_STEP_SECONDS:
        step = STEP_SECONDS
    start = min(span.start for span in spans)
    jobs: dict[int, float] = {}
    for span in spans:
        since = (span.start - start).total_seconds() / step
        until = since + span.seconds / step
        for index in range(int(since), max(math.ceil(until - 1e-9), int(since) + 1)):
            if until > since:
                share = (min(until, index + 1) - max(since, index)) / (until - since)
            else:
                share = 1
            jobs[index] = jobs.get(index, 0) + span.jobs * share
    return Trace(source, start, Series(_whole(jobs.get(index, 0) for index in range(max(jobs) + 1)), step))


def _whole(amounts: Iterable[float]) -> tuple[int, ...]:
    """Carries fractions forward, so that a thin series keeps its total."""
    totals = (round(total) for total in accumulate(amounts, initial=0.0))
    return tuple(after - before for before, after in pairwise(totals))
