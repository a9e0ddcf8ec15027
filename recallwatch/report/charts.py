"""Lays out a metric over time, in the coordinates of the report's SVG."""

import math
import statistics
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby
from typing import NamedTuple

from recallwatch.core.times import to_datetime
from recallwatch.core.wording import day_text
from recallwatch.quality.estimate.window import WindowQuality
from recallwatch.quality.figures import Figure, Figures
from recallwatch.query.changes import LevelChange

LEFT = 40  # the edges of the plot area, in SVG units
RIGHT = 750
TOP = 22
BOTTOM = 180
_LEAST_SPAN = 0.1

Point = tuple[float, float]


class Step(NamedTuple):
    """What a chart needs of one point of a series."""

    start: int
    end: int
    rows: int
    figures: Figures

    @classmethod
    def of(cls, quality: WindowQuality) -> "Step":
        figures = {name: quality.estimated.figures[name] for name in ("recall", "precision")}
        return cls(quality.start, quality.end, quality.observed.rows, figures)


@dataclass(frozen=True)
class Chart:
    lines: list[list[Point]]
    bands: list[list[Point]]
    partial: list[Point]
    levels: list[list[Point]]  # each lasting change: the level before, the step, and the level after
    marks: list[tuple[float, int]]  # x, and the number of a timeline entry
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(points: list[Step], metric: str, changes: list[LevelChange], times: list[float], now: float) -> Chart | None:
    """Lay out one metric, or return None if no point has it. `times` are those of the timeline's entries."""
    figures = [(point, point.figures[metric] if point.figures[metric].interval else None) for point in points]
    partial, start, end = _partial(points, now), points[0].start, points[-1].end
    shown = [one for one in changes if one.metric == metric and start < one.time < end]
    values = [
        value
        for point, figure in figures
        if figure
        for value in (figure.known[:1] if point.start in partial else figure.known[1])
    ]
    if not values:
        return None
    ticks = _ticks([*values, *(level for one in shown for level in (one.before, one.after))])

    def x(time: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * min(max((time - start) / (end - start), 0), 1), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0]), 1)

    def middle(point: Step) -> float:
        return x(point.start + (max(min(point.end, now), point.start) - point.start) / 2)

    runs: list[list[tuple[float, Figure]]] = [
        [(middle(point), figure) for point, figure in run if figure]
        for whole, run in groupby(figures, lambda item: bool(item[1]) and item[0].start not in partial)
        if whole
    ]
    return Chart(
        # A point that stands alone is drawn twice, so that its line has two ends.
        lines=[[(at, y(figure.known[0])) for at, figure in [run[0], *run]] for run in runs],
        bands=[
            [(at, y(figure.known[1][side])) for side, way in ((1, run), (0, run[::-1])) for at, figure in way]
            for run in runs
        ],
        partial=[(middle(point), y(figure.known[0])) for point, figure in figures if figure and point.start in partial],
        levels=[
            [(x(at), y(one.before)) for at in (one.start, one.time)]
            + [(x(at), y(one.after)) for at in (one.time, one.end)]
            for one in shown
        ],
        marks=[(x(time), number) for number, time in enumerate(times, 1)],
        x_ticks=[(x(time.timestamp()), text) for time, text in _times(to_datetime(start), to_datetime(end))],
        y_ticks=[(y(tick), f"{tick:.2f}") for tick in ticks],
    )


def _partial(points: list[Step], now: float) -> set[int]:
    """Return the starts of the point that is still running, and of a thin one at either end of the data."""
    filled = [point for point in points if point.rows]
    usual = statistics.median(point.rows for point in filled) if filled else 0
    thin = [point for point in filled[:1] + filled[-1:] if point.rows < usual / 2]
    return {point.start for point in [*thin, *(point for point in filled if point.end > now)]}


def _times(start: datetime, end: datetime) -> list[tuple[datetime, str]]:
    """Choose a few round times, each with room for its label before the end."""
    length = end - start
    unit = next((one for one in (timedelta(days=1), timedelta(hours=1)) if length >= 3 * one), timedelta(minutes=1))
    midnight = start.replace(hour=0, minute=0)
    first, step = midnight + unit * math.ceil((start - midnight) / unit), unit * math.ceil(length / unit / 8)
    times = [time for at in range(8) if (time := first + at * step) < end - length / 10]
    return [(time, day_text(time) if unit.days else f"{time.day} {time:%b, %H:%M}") for time in times]


def _ticks(values: list[float]) -> list[float]:
    """Choose the ticks of the y axis, never over so narrow a range that noise looks like a collapse.

    >>> _ticks([0.93, 0.96])
    [0.85, 0.9, 0.95, 1.0]
    """
    margin = max(_LEAST_SPAN - (max(values) - min(values)), 0) / 2
    low, high = max(min(values) - margin, 0), min(max(values) + margin, 1)
    step = next(size for size in (0.05, 0.1, 0.2) if high - low <= 5 * size)
    return [round(step * at, 2) for at in range(math.floor(low / step), math.ceil(high / step) + 1)]
