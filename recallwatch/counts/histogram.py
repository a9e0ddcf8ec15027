"""One class's scores in falling order, from which the confusion matrix at any threshold is read."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.counts import grid, keys, measures
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE
from recallwatch.counts.confusion import Confusion
from recallwatch.counts.table import Table, run_starts


@dataclass(frozen=True)
class Split:
    """The counts at a threshold. One that is not exact has `doubtful`: the counts if its whole cell were flagged."""

    confusion: Confusion
    used: float
    doubtful: Confusion | None


class Ranks(NamedTuple):
    """A histogram's bins that have positives, with all the negatives between two of them as one bin.

    No ranking metric can tell the difference, and where positives are rare this is far shorter.
    """

    hit: Ints  # the histogram's bins that have positives
    at: Ints  # where they are here
    positive: Floats
    negative: Floats
    squares: tuple[Floats, Floats]


@dataclass(frozen=True)
class Histogram:
    """Bins that do not overlap, highest first. Only bins with events are present."""

    floor: Floats  # a bin's scores are at least this
    ceiling: Floats  # and less than this, unless `tied`
    tied: Bools  # every score is exactly the floor
    values: Ints  # [bin, outcome, measure], without the signs unless it is weighted
    cuts: grid.Cuts
    unlabelled_negative: bool
    table: Table  # what it was made from
    table_rows: Ints  # [outcome, bin]: a row of that table, or -1
    place: Ints  # each bin's cell and part, as they lie in a key

    @classmethod
    def of(cls, table: Table, cuts: grid.Cuts, unlabelled_negative: bool = False) -> "Histogram":
        """Build a histogram from a table whose keys hold only an outcome, a cell and a part."""
        table = _without_partial_cuts(table, cuts)
        place = table.keys & (keys.CELL.mask | keys.PART.mask)
        order = np.argsort(place, kind="stable")[::-1]  # the quick sort here, as each outcome is in order already
        starts = run_starts(place := place[order])
        bins = np.zeros(place.size, np.int64)
        bins[starts[1:]] = 1
        table_rows = np.full((4, starts.size), -1)
        table_rows.ravel()[(table.keys[order] >> keys.KIND.shift) * starts.size + bins.cumsum()] = order
        # The bins lie innermost in memory, where numpy sums many times faster.
        columns = table.values.T if measures.is_weighted(table.values) else table.values.T[:1]
        values = np.append(columns, np.zeros((len(columns), 1), np.int64), axis=1).take(table_rows, axis=1).T
        cell, part = keys.CELL.of(place := place[starts]), keys.PART.of(place)
        floor, ceiling = grid.edges()[cell], grid.ceilings()[cell]
        for at in np.flatnonzero(part >= grid.FIRST_CUT):
            rank, above = divmod(part[at] - grid.FIRST_CUT, 2)
            (floor if above else ceiling)[at] = cuts.by_cell[cell[at]][rank]
        return cls(floor, ceiling, part == grid.ON_EDGE, values, cuts, unlabelled_negative, table, table_rows, place)

    def bins_of(self, stored: Ints) -> Ints:
        """Return the bin of each key of a table that holds some of the same events."""
        return np.searchsorted(-self.place, -(stored & (keys.CELL.mask | keys.PART.mask)))

    @property
    def positives(self) -> Ints:
        return self.values[:, POSITIVE]

    @cached_property
    def negatives(self) -> Ints:
        negatives = self.values[:, NEGATIVE]
        return negatives + self.values[:, UNLABELLED] if self.unlabelled_negative else negatives

    @cached_property
    def ranks(self) -> Ranks:
        is_hit = measures.weights(self.positives) != 0
        begins = np.append(True, is_hit)  # a bin begins at each hit and after it; the last closes them all
        begins[:-1] |= is_hit
        begins[-1] = True
        limits = np.flatnonzero(begins)
        starts, so_far = limits[:-1], np.zeros((self.values.shape[2], begins.size), np.int64)
        np.cumsum(self.negatives.T, axis=1, out=so_far[:, 1:])
        positives, negatives = self.positives.T.take(starts, axis=1).T, np.diff(so_far.take(limits, axis=1)).T
        squares, at = (measures.squares(positives), measures.squares(negatives)), np.flatnonzero(is_hit[starts])
        return Ranks(starts[at], at, measures.weights(positives), measures.weights(negatives), squares)

    def signs(self, bins: Ints) -> Ints:
        """Return the sign sums of these bins, over positives and negatives together."""
        rows = self.table_rows[: UNOBSERVABLE if self.unlabelled_negative else UNLABELLED].take(bins, axis=1)
        found = self.table.values.take(rows, axis=0)
        found[rows < 0] = 0
        return found.sum(axis=0)[:, measures.SIGNS]

    @property
    def has_hard_predictions(self) -> bool:
        return bool(self.floor.size and self.floor[0] == np.inf)

    def split(self, threshold: float) -> Split:
        cell = grid.cells_of(np.array([threshold]))[0]
        above = int((self.floor >= threshold).sum())
        straddled = (self.floor < threshold) & (self.ceiling > threshold) & ~self.tied
        if grid.edges()[cell] == threshold or (threshold in self.cuts and not straddled.any()):
            return Split(self._confusion(above), threshold, None)
        used = float(grid.ceilings()[cell])
        moved = self._confusion(int((self.floor >= used).sum()))
        return Split(moved, min(used, np.finfo(np.float64).max), self._confusion(above + int(straddled.sum())))

    def _confusion(self, flagged_bins: int) -> Confusion:
        sums = np.stack([self.values[flagged_bins:].sum(axis=0), self.values[:flagged_bins].sum(axis=0)])
        return Confusion.of(sums, self.unlabelled_negative)

    def curve(self) -> "ThresholdCurve":
        """Return the counts at each threshold that flags more events than the one above it."""
        last = np.append(run_starts(self.floor.view(np.int64))[1:], self.floor.size)[: self.floor.size] - 1
        if measures.is_weighted(self.values):  # events of weight 0 add no point
            last = last[
                measures.weights(np.diff(np.cumsum(self.values.sum(axis=1), axis=0)[last], axis=0, prepend=0)) > 0
            ]
        last = last[np.isfinite(self.floor[last])]

        def above_and_below(values: Ints) -> tuple[Floats, Floats]:
            above = np.cumsum(values, axis=0)[last]
            return measures.weights(above), measures.weights(values.sum(axis=0) - above)

        (tp, fn), (fp, tn) = above_and_below(self.positives), above_and_below(self.negatives)
        return ThresholdCurve(self.floor[last], tp, fp, fn, tn)

    def flag_rates(self, thresholds: Floats, served: float) -> Floats:
        """Return the share of the events that each threshold flags. Sampling went by the `served` threshold."""
        sums, flagged_bins = self.values.sum(axis=1), int((self.floor >= served).sum())
        events, sides = measures.weights(sums), (slice(flagged_bins, None), slice(flagged_bins))
        for side, each in zip(sides, self._confusion(flagged_bins).ordinary_weights, strict=True):
            if each is not None:
                events[side] = each * sums[side, measures.ROWS]
        so_far = np.append(0, np.cumsum(events))
        with np.errstate(invalid="ignore"):
            return so_far[np.searchsorted(-self.floor, -thresholds, side="right")] / so_far[-1]


@dataclass(frozen=True)
class ThresholdCurve:
    threshold: Floats
    tp: Floats
    fp: Floats
    fn: Floats
    tn: Floats

    def errors_at(self, thresholds: Floats) -> tuple[Floats, Floats]:
        """Return the false positives and the misses at any thresholds. The curve must have a point."""
        points = np.searchsorted(-self.threshold, -thresholds, side="right")
        return np.append(0, self.fp)[points], np.append(self.tp[0] + self.fn[0], self.fn)[points]

    def thinned(self, most: int) -> Ints:
        """Return the indexes of at most `most` points, including both ends, spread over the PR and ROC curves."""
        if self.threshold.size <= most:
            return np.arange(self.threshold.size)
        with np.errstate(invalid="ignore"):
            axes = [self.tp / (self.tp + self.fn), self.tp / (self.tp + self.fp), self.fp / (self.fp + self.tn)]
        steps = np.abs(np.diff(np.nan_to_num(axes))).sum(axis=0) + 1e-3 / self.threshold.size
        length = np.append(0, np.cumsum(steps))
        return np.unique(np.searchsorted(length, np.linspace(0, length[-1], most)))


def _without_partial_cuts(table: Table, cuts: grid.Cuts) -> Table:
    """Undo each cut that not all of its cell's scores were counted under, since it cannot split that cell."""
    if (part := table.keys.astype(np.uint8)).max(initial=0) < grid.FIRST_CUT:  # PART is the lowest byte
        return table
    cell, rekeyed = keys.CELL.of(table.keys), table.keys
    for split_cell in np.unique(cell[part >= grid.FIRST_CUT]).tolist():
        inside = (cell == split_cell) & (part != grid.ON_EDGE)
        ranks = (part[inside].astype(np.int64) - grid.FIRST_CUT) // 2
        if ranks.min() != ranks.max() or ranks[0] >= len(cuts.by_cell.get(split_cell, ())):
            rekeyed = np.where(inside, rekeyed & ~keys.PART.mask | grid.INSIDE, rekeyed)
    return table if rekeyed is table.keys else table.rekeyed(rekeyed)
