"""Measures a model's judge over a window, and over the one before it."""

from typing import NamedTuple

from recallwatch.quality.estimate.judge import JudgeSides, judge_sides
from recallwatch.quality.estimate.window import sides_of
from recallwatch.quality.observed import MetricOptions, assess
from recallwatch.query import results
from recallwatch.query.selection import Query, Selection
from recallwatch.query.view import View


class JudgedPeriod(NamedTuple):
    start: int
    end: int
    sides: JudgeSides


def judged_periods(view: View, query: Query) -> tuple[JudgedPeriod | None, JudgedPeriod | None]:
    """Return the query's window and the equally long one before it. One that has no verdicts is None."""
    if not view.model.has_annotations or not view.model.has_strata:
        return None, None
    start, end = query.period.resolve(view)
    earlier = view.round_out(2 * start - end, start)[0]
    return _judged(view, query.selection, start, end), _judged(view, query.selection, earlier, start)


def _judged(view: View, selection: Selection, start: int, end: int) -> JudgedPeriod | None:
    observed = assess(results.counts(view, selection, start, end), selection.class_name, MetricOptions())
    sides = judge_sides([sides_of(one)[0] for one in (observed.classes.values() if observed.average else [observed])])
    return JudgedPeriod(start, end, sides) if any(side.verdicts for side in sides) else None
