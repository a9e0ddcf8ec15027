"""The events on one side of the threshold: as they were counted, and with their missing labels filled in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.counts import measures
from recallwatch.counts.classes import Argmax
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED
from recallwatch.counts.histogram import Histogram
from recallwatch.counts.weighting import OutcomeSums
from recallwatch.quality.statistics import Sum


@dataclass(frozen=True)
class Side:
    """Bins by falling score. `rows`, `weight` and `square` are indexed [bin, outcome]."""

    floor: Floats
    tied: Bools
    rows: Floats
    weight: Floats
    square: Floats
    by_count: "Side | None" = None  # the same events, where `weight` holds amounts

    @property
    def sampling(self) -> OutcomeSums:
        """Return the sums of the weights that the events were sent with."""
        side = self.by_count or self
        return OutcomeSums(side.rows.sum(axis=0), side.weight.sum(axis=0), side.square.sum(axis=0))

    @classmethod
    def of(cls, floor: Floats, tied: Bools, values: Ints) -> "Side":
        rows = values[..., measures.ROWS].astype(np.float64)
        if not measures.is_weighted(values):
            return cls(floor, tied, rows, rows, rows)
        return cls(floor, tied, rows, measures.weights(values), measures.squares(values))

    def only(self, outcomes: Sequence[int]) -> "Side":
        kept = np.isin(np.arange(4), outcomes)
        return replace(self, rows=self.rows * kept, weight=self.weight * kept, square=self.square * kept)


Sides = tuple[Side, Side]  # not flagged, and flagged


def split_at(histogram: Histogram, flagged_bins: int) -> Sides:
    below, above = (
        Side.of(histogram.floor[part], histogram.tied[part], histogram.values[part])
        for part in (slice(flagged_bins, None), slice(flagged_bins))
    )
    return below, above


def split_by_argmax(argmax: Argmax, class_: int) -> Sides:
    """Split one class against the rest. The bins are the predicted classes, by falling share of labels."""
    every = Side.of(np.zeros(0), np.zeros(0, np.bool_), argmax.sums[:, 1])
    labelled = every.weight[:, :UNLABELLED].sum(axis=1)
    true = np.divide(argmax.matrix[class_], labelled, out=np.zeros(len(labelled)), where=labelled > 0).clip(0, 1)

    def recast(sums: Floats) -> Floats:
        sums, both = sums.copy(), sums[:, :UNLABELLED].sum(axis=1)
        sums[:, POSITIVE], sums[:, NEGATIVE] = both * true, both * (1 - true)
        return sums

    rows, weight, square = recast(every.rows), recast(every.weight), recast(every.square)
    order = np.argsort(-rows[:, :UNLABELLED].sum(axis=1) / np.maximum(rows.sum(axis=1), 1), kind="stable")
    below, above = (
        Side(np.full(bins.size, np.nan), np.ones(bins.size, np.bool_), rows[bins], weight[bins], square[bins])
        for bins in (order[order != class_], np.array([class_]))
    )
    return below, above


@dataclass(frozen=True)
class Amount:
    """The estimated weight of one outcome, bin by bin."""

    weight: Floats
    variance: Floats
    unit: float  # what one more label would add
    doubt: float = 0.0  # a relative error that all bins share
    unsettled: float = 0.0  # the part of the total's variance that having every label would remove

    @property
    def total(self) -> Sum:
        value = float(self.weight.sum())
        return Sum(value, float(self.variance.sum()) + (self.doubt * value) ** 2, self.unit)


@dataclass(frozen=True)
class Filled:
    """A side in which every event has an outcome."""

    floor: Floats
    tied: Bools
    positives: Amount
    negatives: Amount
    # Where the negatives are simply the rest of a known total, every error in the positives is one in them too.
    remainder: bool = False


def resplit(parts: Sequence[Filled], threshold: float) -> tuple[Filled, Filled]:
    """Sides of one class or of several, pooled and divided at another threshold."""
    floor, place = np.unique(np.concatenate([-part.floor for part in parts]), return_inverse=True)
    floor = -floor
    tied = np.bincount(place, np.concatenate([~part.tied for part in parts]), floor.size) == 0

    def pooled(amounts: list[Amount], kept: Bools) -> Amount:
        weight = np.bincount(place, np.concatenate([one.weight for one in amounts]), floor.size)[kept]
        variance = np.bincount(place, np.concatenate([one.variance for one in amounts]), floor.size)[kept]
        inside = [kept[np.searchsorted(-floor, -part.floor)] for part in parts]
        present = [(one, bins) for one, bins in zip(amounts, inside, strict=True) if bins.any()]
        error = np.linalg.norm([one.doubt * one.weight[bins].sum() for one, bins in present])
        return Amount(
            weight.astype(np.float64),
            variance.astype(np.float64),
            unit=max((one.unit for one, _ in present), default=0),
            doubt=float(error / (weight.sum() or 1)),
            unsettled=max((one.unsettled for one, _ in present), default=0),
        )

    positives, negatives = [part.positives for part in parts], [part.negatives for part in parts]
    remainder = any(part.remainder for part in parts)
    below, above = (
        Filled(floor[kept], tied[kept], pooled(positives, kept), pooled(negatives, kept), remainder)
        for kept in (floor < threshold, floor >= threshold)
    )
    return below, above
