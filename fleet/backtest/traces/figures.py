"""What a column's figures mean. Monitoring exports rates, running totals and queue lengths more often than counts."""

import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from itertools import pairwise
from typing import NamedTuple, NoReturn

from fleet.backtest.traces import cells
from fleet.backtest.traces.table import words
from fleet.backtest.traces.trace import Span, TraceError
from fleet.text import untrusted


class Meaning(StrEnum):
    COUNTS = "counts"  # of the jobs that arrived in each step
    TOTAL = "running-total"
    PER_SECOND = "per-second"
    PER_MINUTE = "per-minute"
    PER_HOUR = "per-hour"


RATE_SECONDS = {Meaning.PER_SECOND: 1, Meaning.PER_MINUTE: 60, Meaning.PER_HOUR: 3600}
RATES = {"s": Meaning.PER_SECOND, "m": Meaning.PER_MINUTE, "h": Meaning.PER_HOUR}
WINDOW_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
COUNT_WORDS = {"arrivals", "count", "counts", "jobs", "tasks", "proofs", "requests", "value", "n"}
QUEUE_WORDS = {"pending", "backlog", "depth", "length", "running"}
LEVEL_WORDS = QUEUE_WORDS | {"rate", "per", "h", "s", "cumulative"}

PER = r"(?:(?: ?/ ?|[ _]per[ _])(s|sec|second|m|min|minute|h|hr|hour)|(?<=[\d k][rcoq])p([sm]))"
UNIT = re.compile(rf"(.*?\d(?: ?(?:k|mil|bil))?) ?[a-z]*?{PER}", re.IGNORECASE)
RATE_NAME = re.compile(rf"{PER}\b", re.IGNORECASE)
PROMQL = re.compile(r"\b(?:i?(rate)|increase)\(.*\[(?:(\d+)([smhd])|\$\w+)\]\)")
COUNTER_NAME = re.compile(r"_total\b|cumulative|running.total", re.IGNORECASE)
# Exporters' names for a queue's length, and labels, which a count per step seldom keeps.
GAUGE_NAME = re.compile(r"\{.*\}|queue.?(?:len|size)|\bwaiting\b|messages.ready|\bin.queue", re.IGNORECASE)
SAY_WHICH = "Say which with --values counts, per-second, per-minute, per-hour or running-total."


class Arrivals(NamedTuple):
    spans: list[Span]
    step: float
    how: str  # the column was read


@dataclass(frozen=True)
class Column:
    title: str
    times: Sequence[datetime]  # of all rows
    known: Sequence[tuple[datetime, float]]  # of those that hold a figure

    def arrivals(self, meaning: Meaning | None, *, chosen: bool) -> Arrivals:
        """`chosen` says that a person named this column. Raises TraceError where the meaning is in doubt."""
        moments = sorted(set(self.times))
        if len(moments) < 2:
            raise TraceError("It has counts for one time only, so the length of a step is unknown.")
        apart = gaps(moments)
        step = min(apart) if is_regular(apart) else statistics.median_low(apart)
        meaning = meaning or self._meaning(step, chosen)
        if meaning is Meaning.TOTAL:
            return Arrivals(self._increases(), step, "as a running total")
        lengths = {at: min(step, length) for at, length in zip(moments, [*apart, step], strict=True)}
        per = RATE_SECONDS.get(meaning)
        spans = [Span(at, lengths[at], value * lengths[at] / per if per else value) for at, value in self.known]
        if per:
            how = f"as jobs {meaning.replace('-', ' ')}"
        else:
            how = f"per {step / 60:.4g} minutes"
        how += ", rows of the same time added up" if len(moments) < len(self.times) else ""
        if QUEUE_WORDS & set(words(self.title)) and not per:
            how += ", taken for arrivals though its name suggests a queue's length"
        return Arrivals([*spans, *(Span(at, step, 0) for at in (moments[0], moments[-1]))], step, how)

    def _meaning(self, step: float, chosen: bool) -> Meaning:
        values = [value for _, value in sorted(self.known)]
        rises, falls = (sum(sign * (b - a) > 0 for a, b in pairwise(values)) for sign in (1, -1))
        query = PROMQL.search(self.title)
        if query:
            scaled = re.search(r"\)\s*[*/]|\d\s*\*", self.title)
            if scaled or (not query[1] and query[2] and int(query[2]) * WINDOW_SECONDS[query[3]] != step):
                self._refuse(f"is scaled, or counts over a window other than the rows' step. {SAY_WHICH}")
            if query[1]:
                return Meaning.PER_SECOND
            return Meaning.COUNTS
        rate = RATE_NAME.search(self.title)
        if rate:
            return RATES[(rate[1] or rate[2])[0].lower()]
        if COUNTER_NAME.search(self.title) and rises > falls and falls <= max(1, len(values) // 10):
            return Meaning.TOTAL
        fractional = 2 * sum(value % 1 > 0 for value in values) > sum(map(bool, values))
        vague = not set(words(self.title)) & (COUNT_WORDS - {"value"})
        if fractional and (vague or min(values) < max(values) < 1):
            self._refuse(f"holds fractions, as a rate does. {SAY_WHICH}")
        barely_grows = rises >= 3 and not falls and values[-1] < 1.1 * values[0]
        if barely_grows or (rises >= 24 and falls <= rises // 50):
            self._refuse(f"keeps growing, as a running total does. {SAY_WHICH}")
        if GAUGE_NAME.search(self.title) or (QUEUE_WORDS & set(words(self.title)) and not chosen):
            self._refuse(
                "may be a queue's length, which doesn't show how many jobs arrived. Export a counter of enqueued or "
                "finished jobs instead. If it does count the arrivals of each step, say --values counts."
            )
        return Meaning.COUNTS

    def _increases(self) -> list[Span]:
        points = sorted(self.known)
        if len(dict(points)) < len(points) or len(points) < 2:
            self._refuse("needs one figure for each time to be a running total. Export the sum of its series.")
        spans = []
        (since, before) = points[0]
        for (at, value), (_, following) in pairwise([*points[1:], points[-1]]):
            if value < before <= following:
                continue  # one reading was wrong or partial
            # A total that falls far has restarted from zero. One that dips has lost one of its sources.
            if value >= before:
                jobs = value - before
            else:
                jobs = value if value < before / 2 else 0
            spans.append(Span(since, (at - since).total_seconds(), jobs))
            since = at
            before = value
        return spans

    def _refuse(self, why: str) -> NoReturn:
        raise TraceError(f'The column "{untrusted.name(self.title, 60)}" {why}')


def split_unit(text: str) -> tuple[str, Meaning | None]:
    """The number and the rate in a cell such as "0.2 ops/s"."""
    if len(text) <= cells.LONGEST_CELL and text[-1:].isalpha() and (match := UNIT.fullmatch(text)):
        return match[1], RATES[(match[2] or match[3])[0].lower()]
    return text, None


def is_figure(text: str) -> bool:
    return cells.is_count(split_unit(text)[0])


def is_metric(title: str, sample: list[str]) -> bool:
    """Whether its name or its unit shows that monitoring exported it."""
    named = PROMQL.search(title[:1000]) or re.search(r"_total\b|\{", title)
    return any(map(is_figure, sample)) and bool(named or any(split_unit(text)[1] for text in sample))


def gaps(moments: list[datetime]) -> list[float]:
    return [(later - earlier).total_seconds() for earlier, later in pairwise(moments)]


def is_regular(apart: list[float]) -> bool:
    """Whether the rows are a step of a minute or more apart, though some steps may be missing."""
    step = min(apart, default=0)
    return step >= 60 and all(gap % step == 0 for gap in apart)
