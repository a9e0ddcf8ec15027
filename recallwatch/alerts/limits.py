"""A `below` or `above` rule's verdict on one group."""

from dataclasses import dataclass

from recallwatch.alerts.states import Judgement
from recallwatch.quality.figures import Figure


@dataclass(frozen=True)
class Limits:
    below: float | None
    above: float | None
    min_rows: int = 0


def judge_limits(limits: Limits, figure: Figure, start: float | None = None) -> Judgement:
    """Judge a figure of the events since `start`. If it has an interval, all of that must be on one side of a limit."""
    value, rows = figure.value, None if figure.size is None else round(figure.size)
    if rows is not None and 0 < rows < limits.min_rows:
        return Judgement("insufficient_data", value, f"the window has {rows:,} of the {limits.min_rows:,} rows needed")
    if value is None:
        return Judgement("insufficient_data", reason=figure.reason)
    low, high = figure.interval or (value, value)
    below, above = limits.below, limits.above
    passed = below if below is not None and high < below else above if above is not None and low > above else None
    if passed is not None:
        return Judgement("breached", value, start=start, rows=rows, limit=passed)
    if (below is None or low >= below) and (above is None or high <= above):
        return Judgement("clear", value, start=start, rows=rows)
    return Judgement("insufficient_data" if figure.reason else "undecided", value, figure.reason)
