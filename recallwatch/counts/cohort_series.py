"""Long runs of cohorts that stay short to read: days, then hours, then minutes towards the present."""

from collections.abc import Iterable
from dataclasses import fields
from itertools import pairwise
from typing import Any

import numpy as np

from recallwatch.core.arrays import Bools
from recallwatch.core.times import DAY, EARLIEST, HOUR, MINUTE
from recallwatch.counts.cohorts import Cohorts, LateLabels
from recallwatch.counts.windows import RESOLUTIONS, Floors, Span, floor_to, round_down, round_up, stepped

_ALL_KEPT = dict.fromkeys(RESOLUTIONS, EARLIEST)
_NONE = np.zeros(0, np.int64)
NO_COHORTS = Cohorts(
    _NONE, _NONE, np.zeros((0, 2, 4), np.int64), np.zeros((0, 2, 4)), np.zeros((0, 2, 4)), LateLabels(*[_NONE] * 5)
)


def finer_towards(start: int, now: float, cuts: Iterable[float] = (), floors: Floors = _ALL_KEPT) -> list[Span]:
    """Minutes for the last hour or two, and hours for the last two days or three. No bucket straddles a cut."""
    end = round_up(floor_to(now, MINUTE) + MINUTE, floors)
    minutes_from, hours_from = floor_to(now - HOUR, HOUR), floor_to(now - 2 * DAY, DAY)
    inner = {round_down(edge, floors) for edge in (minutes_from, hours_from, *cuts)}
    spans = []
    for first, last in pairwise(sorted({start, end, *(edge for edge in inner if start < edge < end)})):
        spans += stepped(first, last, MINUTE if last > minutes_from else HOUR if last > hours_from else DAY, floors)
    return spans


def between(cohorts: Cohorts, start: int, end: int) -> Cohorts:
    """Those that begin in a range."""
    first, last = np.searchsorted(cohorts.start, [start, end]).tolist()
    late = _picked(cohorts.late, (cohorts.late.cohort >= first) & (cohorts.late.cohort < last))
    return Cohorts(**_picked(cohorts, slice(first, last)), late=LateLabels(**late | {"cohort": late["cohort"] - first}))


def _picked(table: Cohorts | LateLabels, which: slice | Bools) -> dict[str, Any]:
    return {field.name: getattr(table, field.name)[which] for field in fields(table) if field.name != "late"}
