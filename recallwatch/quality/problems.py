"""What is wrong with a model's data, and which figures that could move.

A `Defect` is a fault of the data with its extent. Set against one window's figures, it becomes a `DataProblem`, which
names the figures that it affects. Those are then unknown everywhere: in replies, gates, rules and the report.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.counts.cohorts import POSITIVE, Cohorts
from recallwatch.quality.figures import ESTIMATED, Figure, Figures

Code = Literal[
    "events_stopped",
    "labels_stopped",
    "labels_unmatched",
    "labels_overdue",
    "labels_selective",
    "labels_reversed",
    "reviews_unanswered",
    "ids_reused",
    "versions_overlap",
    "rows_rejected",
    "backlog",
    "uncounted",
    "over_limit",
    "source_failing",
    "score_scale",
    "amounts_missing",
    "amounts_stopped",
    "misread",
    "events_ahead",
    "window_widened",
    "query_mismatch",
]
SILENCES = ("events_stopped", "labels_stopped", "source_failing")
STOPS = (*SILENCES, "amounts_stopped")  # these need attention even if no figure is affected
METRICS = (*ESTIMATED, "flag_rate")
# The others can be so precise that a single lost label affects them, which nobody should be woken for.
_HEADLINE = frozenset(("recall", "precision", "flag_rate"))
SMALLEST_SHIFT = 0.01  # a figure that can move no further than this, or than its interval reaches, is not affected
# Lost rows are seldom a fair sample. They are taken to be positives up to this many times as often as the others.
SKEW = 10
_NO_INTERVAL = 0.5  # how far the interval of a figure with no evidence reaches


class LostRows(NamedTuple):
    """Rows that are missing from the counts, spread evenly over a range of event time."""

    start: float
    end: float
    rows: float


@dataclass(frozen=True)
class Defect:
    """A fault of the data. It touches the windows that overlap `start` to `end`. With no extent it is harmless."""

    code: Code
    text: str
    fix: str
    since: float | None = None
    start: float = -math.inf
    end: float = math.inf
    # Its extent is one of these:
    share: float = 0  # of the stored events in its range, which are in doubt
    is_silence: bool = False  # whether the events of its range are missing
    lost: tuple[LostRows, ...] = ()
    uncounted: float = 0  # rows that are missing, and may belong to any window
    hidden_in: tuple[str, ...] = ()  # segment keys, or "version", whose `__other__` may hold the events of its range
    skew: float = SKEW
    metrics: tuple[str, ...] = METRICS  # those that it can move
    version: str | None = None  # the only one whose events it concerns
    is_current: bool = True  # False for one that concerns only earlier windows
    pages_after: float | None = None  # how long it must last before the rule `data` fires; None if it never does

    @property
    def needs_volume(self) -> bool:
        return bool(self.share or self.is_silence or self.lost or self.uncounted)

    def touches(self, start: float, end: float) -> bool:
        return self.start < end and self.end >= start


@dataclass(frozen=True)
class DataProblem:
    defect: Defect
    # By metric, the share of the events behind it that are missing or wrong.
    doubt: Mapping[str, float] = field(default_factory=dict)
    affects: tuple[str, ...] = ()


class Extent(NamedTuple):
    """How much of a window a defect touches: a share of it, or so many rows that are lost beside those stored."""

    share: float = 0
    lost: float = 0
    rows: float = 0
    positives: float = 0


@dataclass(frozen=True)
class Volume:
    """A model's events over time, which says how large a share of a window a defect is."""

    start: Floats
    end: Floats
    rows: Floats
    positives: Floats

    @classmethod
    def of(cls, cohorts: Cohorts, classes: int, now: float) -> "Volume":
        end = np.clip(now, cohorts.start + 1.0, cohorts.end)
        rows, positives = cohorts.rows.sum(axis=(1, 2)) / max(classes, 1), cohorts.rows[:, :, POSITIVE].sum(axis=1)
        return cls(cohorts.start.astype(np.float64), end, rows, positives.astype(np.float64))

    def within(self, start: float, end: float) -> tuple[float, float]:
        """Return the events and the positives of a range. A bucket that it cuts counts in proportion."""
        part = np.maximum(np.minimum(self.end, end) - np.maximum(self.start, start), 0) / (self.end - self.start)
        return float(self.rows @ part), float(self.positives @ part)

    def around(self, start: float, end: float) -> float:
        """Return the events of the buckets that overlap a range, whole."""
        return float(self.rows[(self.start <= end) & (self.end > start)].sum())


def extent_in(defect: Defect, start: float, end: float, volume: Volume, now: float) -> Extent:
    """Return how much of a window a defect may have lost or made wrong."""
    rows, positives = volume.within(start, end)
    first, last = max(defect.start, start), min(defect.end, end)
    if defect.is_silence:
        began = max(start, float(volume.start[0])) if volume.start.size else start
        return Extent(float(np.clip((min(last, now) - first) / max(min(end, now) - began, 1), 0, 1)))
    if defect.share:
        # Events that all have one timestamp fill no part of their bucket.
        inside = volume.within(first, last)[0] if defect.end == math.inf else volume.around(first, min(last, end - 1))
        return Extent(defect.share * (min(inside / rows, 1) if rows else 1))
    lost = defect.uncounted + sum(
        one.rows * max(min(one.end + 1, end) - max(one.start, start), 0) / (one.end + 1 - one.start)
        for one in defect.lost
    )
    return Extent(0, lost, rows, positives)


def share_lost(lost: float, rows: float, behind: float, skew: float = SKEW) -> float:
    """Return the share of some kind of event that may be among `lost` rows, if `behind` of the stored rows are of it.

    >>> round(share_lost(10, 100_000, 1000), 4), round(share_lost(10, 100_000, 1000, skew=math.inf), 4)
    (0.001, 0.0099)
    """
    odds = min(skew * lost / max(rows, 1), lost / max(behind, 1))
    return odds / (1 + odds)


def judge(defect: Defect, extent: Extent, figures: Figures) -> DataProblem:
    """Find the figures that could move by more than their interval, were the events in doubt all of one outcome."""
    doubt = dict.fromkeys(defect.metrics, extent.share) if extent.share else {}
    if extent.lost:
        _, lost, rows, positives = extent
        flagged, negatives = rows * (figures["flag_rate"].value or 0), rows - positives
        behind = {"precision": flagged, "f1": (flagged + positives) / 2, "specificity": negatives, "fpr": negatives}
        behind |= {"accuracy": rows, "flag_rate": rows}
        doubt = {name: share_lost(lost, rows, behind.get(name, positives), defect.skew) for name in defect.metrics}
    affects = (name for name, share in doubt.items() if shift_of(figures[name], share) > _reach(figures[name]))
    return DataProblem(defect, doubt, tuple(affects))


def total_shift(problems: Sequence[DataProblem], name: str, figure: Figure) -> float:
    """Return how far all the problems together could move a metric's figure."""
    return sum(shift_of(figure, one.doubt.get(name, 0)) for one in problems)


def shift_of(figure: Figure, doubt: float) -> float:
    """Return how far a figure would move if the events in doubt were all of the worst outcome for it."""
    return doubt if figure.value is None else doubt * max(abs(figure.value), 1 - abs(figure.value))


def _reach(figure: Figure) -> float:
    """Return the largest shift that does not matter."""
    if figure.value is None:
        return _NO_INTERVAL
    low, high = figure.interval or (0, 0)
    return max((high - low) / 2, SMALLEST_SHIFT)


def reasons(problems: Sequence[DataProblem]) -> Mapping[str, str]:
    """Return, for each affected metric, why it is unknown."""
    return {name: f"{one.defect.text} {one.defect.fix}".strip() for one in reversed(problems) for name in one.affects}


def needs_attention(problems: Sequence[DataProblem]) -> bool:
    return any(one.defect.code in STOPS or not _HEADLINE.isdisjoint(one.affects) for one in problems)
