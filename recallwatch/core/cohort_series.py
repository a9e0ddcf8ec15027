"""Long runs of cohorts that stay short to read: days, then hours, then minutes towards the present."""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from itertools import pairwise
from typing import Any

import numpy as np

from recallwatch.core.cohorts import Cohorts, LateLabels
from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.core.windows import Span, ceil_to, cover, floor_to

_NONE = np.zeros(0, np.int64)
NO_COHORTS = Cohorts(
    _NONE, _NONE, np.zeros((0, 2, 4), np.int64), np.zeros((0, 2, 4)), np.zeros((0, 2, 4)), LateLabels(*[_NONE] * 5)
)


def finer_towards(start: int, now: float, cuts: Iterable[float] = ()) -> list[Span]:
    """Minutes for the last hour or two, and hours for the last two days or three. No bucket straddles a cut."""
    end = floor_to(now, MINUTE) + MINUTE
    minutes_from, hours_from = floor_to(now - HOUR, HOUR), floor_to(now - 2 * DAY, DAY)
    inner = {minutes_from, hours_from, *(ceil_to(cut, MINUTE) for cut in cuts)}
    spans = []
    for first, last in pairwise(sorted({start, end, *(edge for edge in inner if start < edge < end)})):
        spans += cover(first, last, MINUTE if first >= minutes_from else HOUR if first >= hours_from else DAY)
    return spans


def joined(parts: Sequence[Cohorts]) -> Cohorts:
    """Runs that follow one another."""
    parts = [NO_COHORTS, *parts]
    offsets = np.cumsum([0, *(len(part.start) for part in parts)])
    lates = [replace(part.late, cohort=part.late.cohort + offset) for part, offset in zip(parts, offsets, strict=False)]
    late = LateLabels(**_columns(lates, [column.name for column in fields(LateLabels)]))
    return Cohorts(**_columns(parts, ["start", "end", "rows", "weight", "square"]), late=late)


def _columns(parts: Sequence[object], names: Sequence[str]) -> dict[str, Any]:
    return {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
