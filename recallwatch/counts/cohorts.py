"""Counts at one threshold, period by period: what label maturity and alert rules are computed from."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import DAY, EARLIEST, HOUR, MINUTE
from recallwatch.counts.windows import RESOLUTIONS, Floors, Span, floor_to, round_down, round_up, stepped

# What is known of a prediction's outcome. These numbers are part of the stored format.
NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE = range(4)

# Bin i holds delays from DELAY_EDGES[i] up to DELAY_EDGES[i + 1] seconds: four bins to a doubling.
DELAY_BINS = 128
DELAY_EDGES: Floats = np.concatenate([[0.0], 2.0 ** (np.arange(DELAY_BINS) / 4)])

_LARGE_ROWS = 20


def delay_bin(seconds: Floats) -> Ints:
    return np.clip(np.searchsorted(DELAY_EDGES, seconds, side="right") - 1, 0, DELAY_BINS - 1)


@dataclass(frozen=True)
class LateLabels:
    """Labels that came apart from their predictions, as a sparse table of equally long columns.

    A label sent inside its event has no known delay and is not here.
    """

    cohort: Ints  # an index into the cohorts
    flagged: Ints  # 1 where the prediction was positive
    label: Ints  # NEGATIVE or POSITIVE
    delay: Ints  # a bin of DELAY_EDGES: the label's timestamp less the prediction's
    rows: Ints
    amounts: Floats | None = None  # [cell, sum and sum of squares], where events are weighed by amount


class Sums(NamedTuple):
    """Some of the events of successive cohorts. Each table is indexed [cohort, flagged, outcome]."""

    rows: Ints
    weight: Floats
    square: Floats

    def of(self, cohorts: slice) -> "Sums":
        return Sums(self.rows[cohorts], self.weight[cohorts], self.square[cohorts])


@dataclass(frozen=True)
class Cohorts:
    """The predictions of successive periods, by event time, with their labels as they stand now.

    Periods ascend and do not overlap. They may differ in length, and those without events are left out.
    `rows`, `weight` and `square` are indexed [cohort, flagged, outcome].
    """

    start: Ints
    end: Ints
    rows: Ints
    weight: Floats
    square: Floats  # the sum of squared weights, for effective sample sizes
    late: LateLabels
    queued: Sums | None = None  # those of the events that were flagged for some class of a multilabel model
    drawn: Sums | None = None  # the events drawn for review, each over its chance; the tables above lack their labels
    reported: Sums | None = None  # those of `drawn` that a report has answered

    @cached_property
    def fully_labelled(self) -> Bools:
        """Whether each cohort is complete. A small one with late labels needs all earlier cohorts complete too.

        It may have all its labels by luck, and trusting that would favour the labels that come first.
        """
        waiting = self.rows[:, :, UNLABELLED].sum(axis=1)
        inline = np.bincount(self.late.cohort, minlength=len(waiting)) == 0
        large = self.rows.sum(axis=(1, 2)) >= _LARGE_ROWS
        return (np.cumsum(waiting) == 0) | ((waiting == 0) & (inline | large))


_ALL_KEPT = dict.fromkeys(RESOLUTIONS, EARLIEST)
_NONE = np.zeros(0, np.int64)
_NO_LATE_LABELS = LateLabels(_NONE, _NONE, _NONE, _NONE, _NONE)
NO_COHORTS = Cohorts(
    _NONE, _NONE, np.zeros((0, 2, 4), np.int64), np.zeros((0, 2, 4)), np.zeros((0, 2, 4)), _NO_LATE_LABELS
)


def finer_towards(start: int, now: float, cuts: Iterable[float] = (), floors: Floors = _ALL_KEPT) -> list[Span]:
    """Return spans from `start` to `now`: days, then hours for the last 2-3 days, then minutes for the last 1-2 hours.

    No bucket straddles one of `cuts`.
    """
    end = round_up(floor_to(now, MINUTE) + MINUTE, floors)
    minutes_from, hours_from = floor_to(now - HOUR, HOUR), floor_to(now - 2 * DAY, DAY)
    inner = {round_down(edge, floors) for edge in (minutes_from, hours_from, *cuts)}
    spans = []
    for first, last in pairwise(sorted({start, end, *(edge for edge in inner if start < edge < end)})):
        spans += stepped(first, last, MINUTE if last > minutes_from else HOUR if last > hours_from else DAY, floors)
    return spans


def between(cohorts: Cohorts, start: int, end: int) -> Cohorts:
    """Return the cohorts that begin from `start` up to `end`."""
    first, last = np.searchsorted(cohorts.start, [start, end]).tolist()
    late = _picked(cohorts.late, (cohorts.late.cohort >= first) & (cohorts.late.cohort < last))
    span = slice(first, last)
    return Cohorts(
        cohorts.start[span],
        cohorts.end[span],
        *Sums(cohorts.rows, cohorts.weight, cohorts.square).of(span),
        replace(late, cohort=late.cohort - first),
        *(one and one.of(span) for one in (cohorts.queued, cohorts.drawn, cohorts.reported)),
    )


def _picked(late: LateLabels, which: Bools) -> LateLabels:
    columns = {field.name: getattr(late, field.name) for field in fields(late)}
    return LateLabels(**{name: column[which] for name, column in columns.items() if column is not None})


def still_to_come(start: Ints, end: Ints, delay: Ints, rows: Ints, now: float) -> Ints:
    """Return how many late labels had not come by `now`, of those with events from `start` to `end` and a delay bin.

    Events are taken to lie evenly in their cohort, and delays in their bin.

    >>> still_to_come(np.array([0, 0]), np.array([60, 60]), delay_bin(np.array([1.0, 600])), np.array([10, 10]), 120)
    array([ 0, 10])
    """
    shortest, longest = DELAY_EDGES[delay], DELAY_EDGES[delay + 1]
    length, width = end - start, longest - shortest
    passed = np.clip(now - start - shortest, 0, length + width)
    # The sum of two uniform variables has a trapezoid for its density.
    first, *others = (np.maximum(passed - corner, 0) ** 2 for corner in (0, length, width))
    return np.rint(rows * (1 - (first - sum(others)) / (2 * length * width))).astype(np.int64)


def as_of(cohorts: Cohorts, now: float) -> Cohorts:
    """Return the cohorts that had ended by an earlier time, with the labels that had come by then."""
    past = between(cohorts, EARLIEST, int(cohorts.start[cohorts.end <= now].max(initial=EARLIEST)) + 1)
    late = past.late
    coming = still_to_come(past.start[late.cohort], past.end[late.cohort], late.delay, late.rows, now)
    part = coming / np.maximum(late.rows, 1)

    def unlabelled(sums: Floats, moved: Floats | Ints) -> Floats:
        """Move so much of each cell of late labels to the events without a label."""
        taken = np.zeros(sums.shape)
        np.add.at(taken, (late.cohort, late.flagged, late.label), moved)
        taken = np.minimum(taken, sums)
        left: Floats = sums - taken
        left[..., UNLABELLED] += taken.sum(axis=-1)
        return left

    tables, cells = (past.weight, past.square), (late.cohort, late.flagged, late.label)
    if late.amounts is None:  # The weights of late labels are not stored, so each has its cohort's mean.
        moved = [coming * table[cells] / np.maximum(past.rows[cells], 1) for table in tables]
    else:
        moved, late = list(late.amounts.T * part), replace(late, amounts=late.amounts * (1 - part[:, None]))
    arrived = _picked(replace(late, rows=late.rows - coming), late.rows > coming)
    rows = np.rint(unlabelled(past.rows.astype(np.float64), coming)).astype(np.int64)
    weight, square = map(unlabelled, tables, moved)
    return replace(past, rows=rows, weight=weight, square=square, late=arrived)
