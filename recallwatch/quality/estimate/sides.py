"""The events on one side of the threshold: as they were counted, and with their missing labels filled in."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints, sums_at
from recallwatch.counts import keys, measures
from recallwatch.counts.classes import Argmax
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED
from recallwatch.counts.histogram import Histogram
from recallwatch.counts.strata import EXPANDED, EXPANDED_REPORT, ORIGIN, OWN, QUEUED, STRATUM, VERDICT
from recallwatch.counts.table import Table
from recallwatch.counts.weighting import OutcomeSums
from recallwatch.quality.statistics import Sum


class Strata(NamedTuple):
    """A side's events by bin, stratum, origin and outcome, as equally long columns. See `counts.strata`."""

    bin: Ints
    stratum: Ints
    origin: Ints
    outcome: Ints
    sums: Floats  # [rows, weight and square; cell]

    @property
    def verdict(self) -> Ints:
        return VERDICT.of(self.stratum << STRATUM.shift)

    @property
    def is_queued(self) -> Bools:
        return QUEUED.of(self.stratum << STRATUM.shift) > 0

    @property
    def is_counted(self) -> Bools:
        """Mark the cells that hold each event once."""
        return self.origin != EXPANDED

    @property
    def is_stand_in(self) -> Bools:
        """Mark the labels that can stand for other events: the team's own, and the drawn ones as expanded."""
        return np.isin(self.origin, (OWN, EXPANDED)) & (self.outcome < UNLABELLED)

    def where(self, chosen: Bools) -> "Strata":
        return Strata._make(column[..., chosen] for column in self)


def _with_reports_as_answers(cells: Strata) -> Strata:
    """Count the drawn events that were reported as answered only as far as the other drawn events are.

    A report answers its review at once, and is nearly always of a mistake. While reviews are open, reports would
    otherwise be too large a part of the answers.
    """
    is_report, is_review = cells.origin == EXPANDED_REPORT, cells.origin == EXPANDED
    if not is_report.any():
        return cells
    drawn, answered = (cells.sums[0] @ chosen for chosen in (is_review, is_review & (cells.outcome < UNLABELLED)))
    share, reports = answered / drawn if drawn else 1.0, cells.where(is_report)
    reports = reports._replace(origin=np.full(reports.bin.size, EXPANDED))
    as_answered = reports._replace(sums=reports.sums * np.array([[share], [share], [share**2]]))
    as_open = reports._replace(outcome=np.full(reports.bin.size, UNLABELLED), sums=reports.sums * (1 - share))
    found = Strata._make(
        np.concatenate(one, axis=-1) for one in zip(cells.where(~is_report), as_answered, as_open, strict=True)
    )
    return found.where(found.sums[0] != 0)


@dataclass(frozen=True)
class Side:
    """Bins by falling score. `rows`, `weight` and `square` are indexed [bin, outcome]."""

    floor: Floats
    tied: Bools
    rows: Floats
    weight: Floats
    square: Floats
    by_count: "Side | None" = None  # the same events, where `weight` holds amounts
    strata: Strata | None = None  # None unless some event of the window is in the strata layer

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
        return replace(self, rows=self.rows * kept, weight=self.weight * kept, square=self.square * kept, strata=None)

    def with_strata(self, table: Table, bins: Ints) -> "Side":
        """Attach the rows of the strata layer that lie in these bins. All other events are in the first stratum."""
        inside = (bins >= 0) & (bins < self.floor.size)
        stored, values = table.keys[inside], table.values[inside]
        stratum, origin, outcome = (one.of(stored) for one in (STRATUM, ORIGIN, keys.KIND))
        sums = np.array([values[:, measures.ROWS], measures.weights(values), measures.squares(values)], np.float64)
        listed = _with_reports_as_answers(Strata(bins[inside], stratum, origin, outcome, sums))
        rest = np.array([self.rows, self.weight, self.square]) - self._summed(listed, listed.is_counted, listed.outcome)
        bin_, kind = np.nonzero(rest[0] > 0)
        columns = map(np.append, listed[:-1], (bin_, 0 * bin_, 0 * bin_, kind))
        return replace(self, strata=Strata._make([*columns, np.hstack([listed.sums, rest[:, bin_, kind].clip(0)])]))

    def own(self, chosen: Bools | None = None) -> "Side":
        """Return the events of the chosen cells of `strata`, or all, with no labels but the team's own."""
        if (cells := self.strata) is None:
            return self
        outcome = np.where(cells.origin == OWN, cells.outcome, np.maximum(cells.outcome, UNLABELLED))
        rows, weight, square = self._summed(cells, cells.is_counted & (True if chosen is None else chosen), outcome)
        return Side(self.floor, self.tied, rows, weight, square, self.by_count and self.by_count.own())

    def drawn(self, chosen: Bools | None = None) -> "Side":
        """Return the drawn events of the chosen cells of `strata`, or all, each with its weight over its chance."""
        assert self.strata
        cells = ~self.strata.is_counted & (True if chosen is None else chosen)
        rows, weight, square = self._summed(self.strata, cells, self.strata.outcome)
        return Side(self.floor, self.tied, rows, weight, square)

    def of_cells(self, chosen: Bools) -> "Side":
        """Return the side that the chosen cells of `strata` make up by themselves."""
        assert self.strata
        cells = self.strata.where(chosen)
        rows, weight, square = self._summed(cells, cells.is_counted, cells.outcome)
        return Side(self.floor, self.tied, rows, weight, square, strata=cells)

    def _summed(self, cells: Strata, chosen: Bools, outcome: Ints) -> Floats:
        place, size = (4 * cells.bin + outcome)[chosen], self.floor.size
        return np.array([sums_at(place, one[chosen], 4 * size) for one in cells.sums]).reshape(3, size, 4)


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


class Unknown(NamedTuple):
    """Why a side cannot be filled in."""

    reason: str
    awaits_labels: bool = False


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
