"""What is wrong with a model's data, and which figures that could move.

A `Defect` is a fault of the data with its extent. Set against one window's figures, it becomes a `DataProblem`, which
names the figures that it affects. Those are then unknown everywhere: in replies, gates, rules and the report.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
    "ids_reused",
    "versions_overlap",
    "rows_rejected",
    "backlog",
    "uncounted",
    "over_limit",
    "source_failing",
    "score_scale",
    "misread",
    "events_ahead",
    "window_widened",
    "query_mismatch",
]
STOPS = ("events_stopped", "labels_stopped", "source_failing")  # these need attention even if no figure is affected
METRICS = (*ESTIMATED, "flag_rate")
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
    doubt: float = 0  # the share of the window's events that are missing or wrong
    affects: tuple[str, ...] = ()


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


def doubt_in(defect: Defect, start: float, end: float, volume: Volume, now: float) -> float:
    """Return the share of a window's events that a defect may have lost or made wrong."""
    rows, positives = volume.within(start, end)
    first, last = max(defect.start, start), min(defect.end, end)
    if defect.is_silence:
        began = max(start, float(volume.start[0])) if volume.start.size else start
        return float(np.clip((min(last, now) - first) / max(min(end, now) - began, 1), 0, 1))
    if defect.share:
        # Events that all have one timestamp fill no part of their bucket.
        inside = volume.within(first, last)[0] if defect.end == math.inf else volume.around(first, min(last, end - 1))
        return defect.share * (min(inside / rows, 1) if rows else 1)
    lost = defect.uncounted + sum(
        one.rows * max(min(one.end + 1, end) - max(one.start, start), 0) / (one.end + 1 - one.start)
        for one in defect.lost
    )
    return share_lost(lost, rows, positives, defect.skew)


def share_lost(lost: float, rows: float, positives: float, skew: float = SKEW) -> float:
    """Return the share of the positives that may be among `lost` rows.

    >>> round(share_lost(10, 100_000, 1000), 4), round(share_lost(10, 100_000, 1000, skew=math.inf), 4)
    (0.001, 0.0099)
    """
    if not lost:
        return 0.0
    odds = min(skew * lost / max(rows, 1), lost / max(positives, 1))
    return odds / (1 + odds)


def judge(defect: Defect, doubt: float, figures: Figures) -> DataProblem:
    """Find the figures that could move by more than their interval, were the events in doubt all of one outcome."""
    affects = (name for name in defect.metrics if doubt and shift_of(figures[name], doubt) > _reach(figures[name]))
    return DataProblem(defect, doubt, tuple(affects))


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
    return any(one.affects or one.defect.code in STOPS for one in problems)
