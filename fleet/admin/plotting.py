"""The geometry of a chart, for a template to draw in SVG."""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

Values = Sequence[float | None]  # one for each slot; None leaves a gap


class Series(NamedTuple):
    name: str  # also its class in the stylesheet
    values: Values
    filled: bool = False


class Shape(NamedTuple):
    name: str
    line: str
    area: str


def levels(peak: float, trough: float = 0.0) -> list[float]:
    """Round numbers from at least the peak down to zero, or to the trough if that is below it."""
    peak = max(peak, 0.0)
    trough = min(trough, 0.0)
    if peak == trough:
        peak = 1.0
    unit = 10.0 ** math.floor(math.log10((peak - trough) / 5))
    step = next(unit * factor for factor in (1, 2, 2.5, 5, 10, 20) if peak - trough <= 5 * unit * factor)
    return [step * count for count in range(math.ceil(peak / step), math.floor(trough / step) - 1, -1)]


def shape(series: Series, top: float, bottom: float = 0.0) -> Shape:
    """In a box that is one unit wide for each slot, and 100 high."""
    lines = []
    areas = []
    for known, run in groupby(enumerate(series.values), lambda point: point[1] is not None):
        if known:
            middles = [(index + 0.5, 100 * (top - (value or 0)) / (top - bottom)) for index, value in run]
            first, first_height = middles[0]
            last, last_height = middles[-1]
            points = [(first - 0.5, first_height), *middles, (last + 0.5, last_height)]
            lines.append("M" + " ".join(f"{x:g},{y:.1f}" for x, y in points))
            if series.filled:
                areas.append(f"{lines[-1]}V100H{first - 0.5:g}Z")
    return Shape(series.name, "".join(lines), "".join(areas))
