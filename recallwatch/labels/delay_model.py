"""Which share of each cohort's labels has arrived."""

from dataclasses import dataclass, field
from enum import Enum
from typing import Literal

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.core.times import format_duration
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNOBSERVABLE, Cohorts
from recallwatch.labels.delays import FEWEST_LABELS, DelayCurve
from recallwatch.labels.gaps import Gaps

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
    code: Literal["labels_stopped", "delays_changed", "labels_missing"]
    detail: str


@dataclass(frozen=True)
class DelayDistribution:
    """How labels of one kind come: a share inside their events, and the rest along a curve."""

    curve: DelayCurve | None
    inline: float


@dataclass(frozen=True)
class DelayModel:
    """What has been learned of a model's labels. Without `distributions`, none comes late."""

    horizon: float
    distributions: dict[Kind, DelayDistribution] = field(default_factory=dict)
    paused: dict[int, tuple[float, float]] = field(default_factory=dict)  # by side: between when its labels stopped
    outage_since: float | None = None  # where a pause is longer than usual
    warnings: tuple[LabelWarning, ...] = ()
    gaps: dict[int, Gaps] = field(default_factory=dict)  # by side

    def shares(self, cohorts: Cohorts, kind: Kind, now: float) -> tuple[Floats, Floats]:
        """For each cohort, the share of these labels that should have come (NaN if unknown), and its error."""
        share, error = np.ones(len(cohorts.start)), np.zeros(len(cohorts.start))
        distribution = self.distributions.get(kind)
        if distribution is None:
            return share, error
        # After labels stop, cohorts do not ripen: otherwise the missing misses would pass for better recall.
        earliest, latest = self.paused.get(kind.side, (now, now))
        ages = {as_of: ages_of(cohorts, as_of, now) for as_of in (earliest, latest)}
        open_ = (ages[earliest][0] < self.horizon) & ~cohorts.fully_labelled
        if distribution.curve is not None:
            found = [distribution.curve.between(young[open_], old[open_]) for young, old in ages.values()]
            (least, error_then), (most, error_now) = found[0], found[-1]
            share[open_] = 1 - (1 - distribution.inline) * (1 - (least + most) / 2)
            error[open_] = (1 - distribution.inline) * np.hypot(np.maximum(error_then, error_now), (most - least) / 2)
        elif self.is_unknown(kind):
            share[open_] = np.nan
        if gaps := self.gaps.get(kind.side):
            # Which outcomes the missing labels had is anyone's guess.
            missing = share * gaps.within(cohorts.start, cohorts.end)
            return share - missing, np.hypot(error, missing)
        return share, error

    def is_late(self, kind: Kind) -> bool:
        return kind in self.distributions and self.distributions[kind].inline < 1 - NEGLIGIBLE

    def is_unknown(self, kind: Kind) -> bool:
        return self.is_late(kind) and self.distributions[kind].curve is None

    def why_unknown(self, kind: Kind) -> str:
        return (
            f"the delay of {kind.description} is not known yet: that takes {FEWEST_LABELS} late ones for predictions "
            f"older than the horizon of {format_duration(self.horizon)}; if labels never take that long, shorten "
            "`labels.horizon`"
        )


def exposure(cohorts: Cohorts, side: int) -> Floats:
    """The predictions on one side of the threshold that can get a label."""
    return cohorts.weight[:, side, :UNOBSERVABLE].sum(axis=1)


def ages_of(cohorts: Cohorts, as_of: float, now: float) -> tuple[Floats, Floats]:
    """Of each cohort's youngest and oldest event, at a time no later than now."""
    return as_of - np.minimum(cohorts.end, np.maximum(now, cohorts.start)), as_of - cohorts.start.astype(np.float64)
