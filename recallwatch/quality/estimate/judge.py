"""A judge's own errors, measured against the labels."""

from typing import NamedTuple

import numpy as np

from recallwatch.counts.cohorts import NEGATIVE, POSITIVE
from recallwatch.counts.strata import JUDGED_NEGATIVE, JUDGED_POSITIVE, NO_VERDICT
from recallwatch.quality.estimate import stand_ins
from recallwatch.quality.estimate.sides import Side, Sides
from recallwatch.quality.figures import Figure
from recallwatch.quality.statistics import RISK, TINY, Sum, widening

_NOTHING = Sum(0, 0, 0)
_COMPARED = 4  # figures, any of which may show a change: two on each side


class JudgeSide(NamedTuple):
    """On one side of the model's threshold, summed over the classes."""

    found: Sum = _NOTHING  # positives that the judge called positive
    missed: Sum = _NOTHING
    false_alarms: Sum = _NOTHING
    labels: int = 0
    verdicts: int = 0

    def plus(self, other: "JudgeSide") -> "JudgeSide":
        return JudgeSide._make(ours + theirs for ours, theirs in zip(self, other, strict=True))  # type: ignore[operator]

    @property
    def figures(self) -> dict[str, Figure]:
        pairs = {"precision": self.false_alarms, "recall": self.missed}
        return {name: Figure.estimated(self.found, rest) for name, rest in pairs.items()}


JudgeSides = tuple[JudgeSide, JudgeSide]  # not flagged, and flagged


def judge_sides(classes: list[Sides]) -> JudgeSides:
    below = above = JudgeSide()
    for sides in classes:
        own_below, own_above = map(_measured, stand_ins.in_use(sides), sides)
        below, above = below.plus(own_below), above.plus(own_above)
    return below, above


def _measured(in_use: Side, side: Side) -> JudgeSide:
    if (cells := side.strata) is None:
        return JudgeSide()
    factors = stand_ins.expansion(side) if in_use.strata else cells.is_counted
    rows, weight, square = cells.sums[0], cells.sums[1] * factors, cells.sums[2] * factors**2

    def total(verdict: int, outcome: int) -> Sum:
        stratum = cells.verdict == verdict
        chosen = stratum & (cells.outcome == outcome)
        return Sum(
            float(weight @ chosen), float(square @ chosen), float(square @ stratum / max(weight @ stratum, TINY))
        )

    is_judged = cells.verdict != NO_VERDICT
    return JudgeSide(
        total(JUDGED_POSITIVE, POSITIVE),
        total(JUDGED_NEGATIVE, POSITIVE),
        total(JUDGED_POSITIVE, NEGATIVE),
        int(rows @ (is_judged & (factors > 0))),
        int(rows @ (is_judged & cells.is_counted)),
    )


def has_changed(now: JudgeSides, before: JudgeSides) -> bool:
    """Return whether the judge's precision or recall, on either side, differs by more than chance explains."""
    differences = [
        figure.minus(earlier.figures[name]).stretched(widening(RISK / _COMPARED)).interval
        for later, earlier in zip(now, before, strict=True)
        for name, figure in later.figures.items()
    ]
    return any(np.prod(ends) > 0 for ends in differences if ends)
