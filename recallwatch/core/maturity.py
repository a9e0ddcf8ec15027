"""Which share of each cohort's labels has arrived, and whether labels still come as they used to."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE, Cohorts
from recallwatch.core.delays import FEWEST_LABELS, DelayCurve, Delays, edges_within, learn_curve, mismatch
from recallwatch.core.times import DAY, MINUTE, format_duration, format_timestamp

# Labels have stopped when this many were due and none came: by chance, six times in a million.
OVERDUE = 12
# A shorter pause is corrected for, but not worth a warning.
NOTABLE_PAUSE = 10 * MINUTE
NEGLIGIBLE = 0.02
SIDES = ("below the threshold", "above the threshold")


class Kind(Enum):
    """A cell of the confusion matrix, as (flagged, label). Each has delays of its own."""

    HIT = (1, POSITIVE)
    MISS = (0, POSITIVE)
    FALSE_ALARM = (1, NEGATIVE)
    PASS = (0, NEGATIVE)

    @property
    def side(self) -> int:
        return self.value[0]

    @property
    def description(self) -> str:
        return f"{'positive' if self.value[1] == POSITIVE else 'negative'} labels {SIDES[self.side]}"

    def of(self, table: Floats | Ints) -> Floats:
        return table[:, self.value[0], self.value[1]].astype(np.float64)


@dataclass(frozen=True)
class LabelWarning:
    code: Literal["labels_stopped", "delays_changed"]
    detail: str


@dataclass(frozen=True)
class Pace:
    """How labels of one kind come: a share inside their events, and the rest along a curve."""

    curve: DelayCurve | None
    inline: float


@dataclass(frozen=True)
class Arrivals:
    """What has been learned of a model's labels. Without `paces`, none comes late."""

    horizon: float
    paces: dict[Kind, Pace] = field(default_factory=dict)
    stopped_at: dict[int, float] = field(default_factory=dict)  # by side
    warnings: tuple[LabelWarning, ...] = ()

    def shares(self, cohorts: Cohorts, kind: Kind, now: float) -> tuple[Floats, Floats]:
        """For each cohort, the share of these labels that should have come (NaN if unknown), and its error."""
        share, error = np.ones(len(cohorts.start)), np.zeros(len(cohorts.start))
        pace = self.paces.get(kind)
        if pace is None:
            return share, error
        # After labels stop, cohorts do not ripen: otherwise the missing misses would pass for better recall.
        as_of = self.stopped_at.get(kind.side, now)
        youngest, oldest = _ages(cohorts, as_of, now)
        open_ = (youngest < self.horizon) & ~_fully_labelled(cohorts)
        if pace.curve is not None:
            late, late_error = pace.curve.between(youngest[open_], oldest[open_])
            share[open_], error[open_] = pace.inline + (1 - pace.inline) * late, (1 - pace.inline) * late_error
        elif self.is_unknown(kind):
            share[open_] = np.nan
        return share, error

    def is_unknown(self, kind: Kind) -> bool:
        pace = self.paces.get(kind)
        return pace is not None and pace.curve is None and pace.inline < 1 - NEGLIGIBLE

    def why_unknown(self, kind: Kind) -> str:
        return (
            f"the delay of {kind.description} is not known yet: that takes {FEWEST_LABELS} late ones for predictions "
            f"older than the horizon of {format_duration(self.horizon)}; if labels never take that long, shorten "
            "`labels.horizon`"
        )


def learning_span(horizon: float) -> float:
    """How far back delays are learned from."""
    return max(3 * horizon, 30 * DAY)


def learn_arrivals(cohorts: Cohorts, horizon: float, now: float) -> Arrivals:
    history = _History(cohorts, horizon, now)
    if not history.teaches.any():
        return Arrivals(horizon)
    paces, stopped_at, warnings = {}, {}, []
    for side in (0, 1):
        curves = {kind: history.curve(kind, now) for kind in Kind if kind.side == side}
        last, overdue = history.overdue(side, curves)
        if overdue >= OVERDUE:
            stopped_at[side] = last
            # The silence would be learned as if the longer delays had become rare.
            curves = {kind: history.curve(kind, last) or curve for kind, curve in curves.items()}
            if now - last >= NOTABLE_PAUSE:
                detail = f"no labels {SIDES[side]} since about {format_timestamp(last)}; some {overdue:.0f} were due"
                warnings.append(LabelWarning("labels_stopped", detail))
        as_of = stopped_at.get(side, now)
        for kind, curve in curves.items():
            if curve is not None and (change := history.change(kind, curve, as_of)):
                curve = curve.doubted(change[1])
                detail = (
                    f"the delays of {kind.description} for predictions of the last {format_duration(change[0])} "
                    "do not match the earlier ones, so projections are less certain"
                )
                warnings.append(LabelWarning("delays_changed", detail))
            paces[kind] = Pace(curve, history.inline_share(kind, curve, as_of))
    return Arrivals(horizon, paces, stopped_at, tuple(warnings))


def exposure(cohorts: Cohorts, side: int) -> Floats:
    """The predictions on one side of the threshold that can get a label."""
    return cohorts.weight[:, side, :UNOBSERVABLE].sum(axis=1)


def _ages(cohorts: Cohorts, as_of: float, now: float) -> tuple[Floats, Floats]:
    return as_of - np.minimum(cohorts.end, np.maximum(now, cohorts.start)), as_of - cohorts.start.astype(np.float64)


def _fully_labelled(cohorts: Cohorts) -> Bools:
    """A small cohort may be fully labelled by luck, and counting on that would favour the labels that come first."""
    waiting = cohorts.rows[:, :, UNLABELLED].sum(axis=1)
    inline = np.bincount(cohorts.late.cohort, minlength=len(waiting)) == 0
    large = cohorts.rows.sum(axis=(1, 2)) >= FEWEST_LABELS
    return (np.cumsum(waiting) == 0) | ((waiting == 0) & (inline | large))


class _History:
    """The late labels that can teach something: those of recent cohorts, with delays inside the horizon."""

    def __init__(self, cohorts: Cohorts, horizon: float, now: float) -> None:
        self.cohorts, self.late, self.horizon, self.now = cohorts, cohorts.late, horizon, now
        self.edges = edges_within(horizon)
        self.recent = cohorts.end > now - learning_span(horizon)
        self.teaches = self.recent[self.late.cohort] & (self.late.delay < len(self.edges) - 1) & (self.late.rows > 0)

    def cells(self, kind: Kind) -> Bools:
        return self.teaches & (self.late.flagged == kind.side) & (self.late.label == kind.value[1])

    def per_cohort(self, cells: Bools) -> Floats:
        return np.bincount(self.late.cohort[cells], self.late.rows[cells], len(self.recent)).astype(np.float64)

    def delays(self, kind: Kind, as_of: float) -> Delays:
        cells = self.cells(kind)
        reach = np.maximum(np.searchsorted(self.edges, as_of - self.cohorts.end, side="right") - 1, 0)
        # The oldest cohorts need not sit out the horizon if next to nothing in them is still waiting.
        waiting = np.cumsum(self.cohorts.rows[:, kind.side, UNLABELLED] * self.recent)
        done = np.flatnonzero(waiting <= NEGLIGIBLE * np.cumsum(self.per_cohort(cells)))
        if len(done):
            reach[: done[-1] + 1] = len(self.edges) - 1
        return Delays(self.late.delay[cells], reach[self.late.cohort[cells]], self.late.rows[cells])

    def curve(self, kind: Kind, as_of: float) -> DelayCurve | None:
        return learn_curve(self.delays(kind, as_of), self.edges)

    def overdue(self, side: int, curves: dict[Kind, DelayCurve | None]) -> tuple[float, float]:
        """The latest time at which this side surely got a label, and how many have fallen due since."""
        cohorts, cells = self.cohorts, self.teaches & (self.late.flagged == side)
        if not cells.any():
            return self.now, 0
        last = float(np.max(cohorts.start[self.late.cohort[cells]] + self.edges[self.late.delay[cells]]))
        # Only bins that begin after that time are known to be empty.
        first_empty = np.minimum(np.searchsorted(self.edges, last - cohorts.start, side="right"), len(self.edges) - 1)
        rows = cohorts.rows[:, side, :UNOBSERVABLE].sum(axis=1)
        waiting = cohorts.rows[:, side, UNLABELLED]
        rows *= self.recent & (waiting + self.per_cohort(cells) > 0)
        due = np.zeros(len(rows))
        for kind, curve in curves.items():
            if curve is not None:
                share = curve.between(*_ages(cohorts, self.now, self.now))[0]
                filled = curve.share[first_empty]
                rate = self.late.rows[self.cells(kind)].sum() / max(np.dot(rows, np.minimum(filled, share)), 1)
                due += rate * rows * np.maximum(share - filled, 0)
        return last, float(np.minimum(due, waiting).sum())

    def change(self, kind: Kind, curve: DelayCurve, as_of: float) -> tuple[float, Floats] | None:
        """The span of recent cohorts whose delays differ most from the earlier ones', and the doubt that this casts."""
        delays = self.delays(kind, as_of)
        age = as_of - self.cohorts.start[self.late.cohort[self.cells(kind)]]
        spans = [self.horizon, *(span for n in range(8) if (span := self.horizon / 2 / 4**n) >= 5 * MINUTE)]
        found = [(span, doubt) for span in spans if (doubt := mismatch(delays, age <= span, curve)) is not None]
        return max(found, key=lambda one: float(one[1].max()), default=None)

    def inline_share(self, kind: Kind, curve: DelayCurve | None, as_of: float) -> float:
        """Among the cohorts still open. Older ones may have been sent in another way, as a backfill is."""
        youngest, oldest = _ages(self.cohorts, as_of, self.now)
        open_ = (youngest < self.horizon) & ~_fully_labelled(self.cohorts)
        late = self.per_cohort(self.cells(kind))[open_].sum()
        inline = kind.of(self.cohorts.rows)[open_].sum() - late
        if inline < (1 if curve else FEWEST_LABELS):
            return 0.0
        if curve is not None:
            share = curve.between(youngest[open_], oldest[open_])[0]
            late /= max(np.average(share, weights=exposure(self.cohorts, kind.side)[open_] + 1e-9), NEGLIGIBLE)
        return float(inline / (inline + late))
