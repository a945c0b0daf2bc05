"""Lays out what the model's `show` has put before the operator."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from agent.models import Exhibit
from agent.web.markup import heading
from fleet.admin import plotting
from fleet.reports.query import written

MOST_TICKS = 4
YEAR = len("2026-")


class Bar(NamedTuple):
    label: str
    text: str
    width: str
    is_negative: bool


@dataclass(frozen=True)
class Bars:
    title: str
    bars: list[Bar]


@dataclass(frozen=True)
class Lines:
    title: str
    shapes: list[plotting.Shape]
    levels: list[str]  # the vertical axis, from the top
    ticks: list[tuple[str, str]]  # per cent from the left, and text
    tips: list[str]  # one for each slot


@dataclass(frozen=True)
class Shown:
    exhibit: Exhibit

    @property
    def headings(self) -> list[str]:
        return list(map(heading, self.exhibit.content["columns"]))

    @property
    def charts(self) -> list[Bars | Lines]:
        return list(map(_chart, self.exhibit.content["charts"]))


def _chart(stored: dict[str, Any]) -> Bars | Lines:
    title = heading(stored["figure"])
    if "bars" in stored:
        return Bars(title, _bars(stored["labels"], stored["bars"]))
    return _lines(title, stored["labels"], [plotting.Series(**line) for line in stored["lines"]])


def _bars(labels: list[str], values: list[float | None]) -> list[Bar]:
    longest = max(abs(value or 0) for value in values) or 1
    return [
        Bar(label, written(value), f"{abs(value or 0) / longest:.1%}", (value or 0) < 0)
        for label, value in zip(labels, values, strict=True)
    ]


def _lines(title: str, labels: list[str], series: list[plotting.Series]) -> Lines:
    known = [value for each in series for value in each.values if value is not None]
    levels = plotting.levels(max(known, default=0), min(known, default=0))
    tips = []
    for index, label in enumerate(labels):
        tips.append("\n".join([label, *(f"{each.name} {written(each.values[index])}".strip() for each in series)]))
    every = -(-len(labels) // MOST_TICKS)
    places = range(every // 2, len(labels), every)
    return Lines(
        title=title,
        shapes=[plotting.shape(each, levels[0], levels[-1]) for each in series],
        levels=[f"{level:,.6g}" for level in levels],
        ticks=[(f"{(index + 0.5) / len(labels):.2%}", _short(labels[index])) for index in places],
        tips=tips,
    )


def _short(label: str) -> str:
    """A day or a time without its year, so that four of them fit on a phone."""
    if label.count("-") == 2:
        return label[YEAR:]
    return label
