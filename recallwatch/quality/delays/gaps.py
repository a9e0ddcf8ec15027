"""Cohorts whose labels were lost in an outage, or are still held up by one, although later labels have come."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import format_timestamp
from recallwatch.counts.cohorts import UNLABELLED, UNOBSERVABLE, Cohorts
from recallwatch.quality.statistics import TINY

# Labels are missing when this many were due and none came: by chance, six times in a million.
OVERDUE = 12
# Or when they fall short by this part of those due, and by this many standard errors.
SHORT_BY, SHORT_SCORE = 0.2, 5


class Flow(NamedTuple):
    """Labels of one kind, for each cohort."""

    seen: Floats
    due: Floats
    surely_due: Floats


class Shortfall(NamedTuple):
    """A run of cohorts that lack labels."""

    start: int
    end: int
    missing: float  # the part of those due

    @property
    def detail(self) -> str:
        period = f"{format_timestamp(self.start)} to {format_timestamp(self.end)}"
        return f"about {self.missing:.0%} of the labels due for predictions from {period} have not come"


@dataclass(frozen=True)
class Gaps:
    """Periods, in order, with the part of its labels that each lacks."""

    start: Ints
    end: Ints
    missing: Floats
    worst: Shortfall

    def within(self, start: Ints, end: Ints) -> Floats:
        """Return the share of its labels that each of these periods lacks."""
        lacking = self.missing * (self.end - self.start)
        so_far = np.cumsum(lacking)
        times, sums = np.ravel([self.start, self.end], "F"), np.ravel([so_far - lacking, so_far], "F")
        return np.clip((np.interp(end, times, sums) - np.interp(start, times, sums)) / (end - start), 0, 1)


def find_gaps(
    start: Ints,
    end: Ints,
    waiting: Floats,
    positives: Flow,
    negatives: Flow | None,
    reach: float,
    is_real: Callable[[float, float], bool],
) -> Gaps | None:
    """Find the cohorts on one side of the threshold whose labels are missing, or return None if none are.

    An outage also thins the cohorts up to `reach` away from those that it empties. `is_real` tells whether the model
    itself explains why a period has no labels.
    """
    flows = [positives] if negatives is None else [positives, negatives]
    seen, due, surely_due = np.sum(flows, axis=0)
    due, surely_due = np.minimum(due, seen + waiting), np.minimum(surely_due, seen + waiting)
    # A flood of false alarms makes hits rare among the flagged, but no rarer by the hour.
    by_time = seen.sum() * (end - start) / (end - start).sum()
    struck = _in_empty_run(seen, surely_due) & _in_empty_run(seen, by_time)
    for first, after in np.flatnonzero(np.diff(struck, prepend=False, append=False)).reshape(-1, 2):
        struck[first:after] = not is_real(start[first], end[after - 1])
    if negatives is not None:
        # A model that changes trades one outcome for the other. Only the feed makes both scarce.
        scarce = [flow.seen <= (1 - SHORT_BY / 2) * flow.due for flow in flows]
        short = surely_due - seen > np.maximum(SHORT_BY * surely_due, SHORT_SCORE * np.sqrt(surely_due))
        struck |= short & scarce[0] & scarce[1]
    if not struck.any():
        return None
    near = np.searchsorted(start[struck], end + reach) > np.searchsorted(end[struck], start - reach, side="right")
    missing = np.where(due > 0, 1 - seen / np.maximum(due, TINY), struck)
    which = near & (missing > 0)
    return (
        Gaps(start[which], end[which], missing[which], _worst(start, end, seen, due, struck)) if which.any() else None
    )


def find_shortfall(cohorts: Cohorts) -> Shortfall | None:
    """Return a period with far fewer labels than the others, for a model whose labels come inside its events."""
    rows, seen = (cohorts.rows[..., :outcomes].sum(axis=(1, 2)) * 1.0 for outcomes in (UNOBSERVABLE, UNLABELLED))
    if not seen.any():
        return None
    usual = float(np.quantile(seen / np.maximum(rows, 1), 0.75, weights=rows, method="inverted_cdf"))
    due = usual * rows
    struck = due - seen > np.maximum(SHORT_BY * due, SHORT_SCORE * np.sqrt(due))
    struck[np.flatnonzero(seen)[-1] + 1 :] = False  # their labels may simply be on their way
    struck[: np.flatnonzero(seen)[0]] = False
    return _worst(cohorts.start, cohorts.end, seen, due, struck) if struck.any() else None


def _worst(start: Ints, end: Ints, seen: Floats, due: Floats, struck: Bools) -> Shortfall:
    """Return the run of marked cohorts that lacks the most labels."""
    runs = [slice(*ends) for ends in np.flatnonzero(np.diff(struck, prepend=False, append=False)).reshape(-1, 2)]
    run = max(runs, key=lambda run: (due[run] - seen[run]).sum())
    return Shortfall(int(start[run][0]), int(end[run][-1]), float(1 - seen[run].sum() / (due[run].sum() or 1)))


def _in_empty_run(seen: Floats, due: Floats) -> Bools:
    """Mark the cohorts in a run without any label, over which so many were due that it is no chance.

    Each cohort with a label starts a new run, so the running count of those numbers the runs.
    """
    run, empty = np.cumsum(seen > 0), seen == 0
    return empty & (np.bincount(run, due * empty)[run] >= OVERDUE)
