"""Shrinking a table to its decisions: for each group and class, the events flagged and not, by outcome."""

from dataclasses import dataclass

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.counts import grid, keys
from recallwatch.counts.classes import Argmax, with_unscored
from recallwatch.counts.cohorts import UNOBSERVABLE
from recallwatch.counts.table import Table, merged


@dataclass(frozen=True)
class DecisionRule:
    """How scores become decisions."""

    classes: int  # 0 for a binary model
    thresholds: Floats | None  # by class; None is argmax
    cuts: grid.Cuts


def decided(table: Table, rule: DecisionRule) -> Table:
    """Reduce scores to decisions. In the result, KIND is the outcome, PART is 1 for flagged, and SLICE is unchanged."""
    if not rule.classes and rule.thresholds is not None:
        return _flagged(table.where(keys.KIND.of(table.keys) <= UNOBSERVABLE), rule.thresholds, rule.cuts)
    groups = []
    for group, counts in table.split(keys.SLICE):
        if rule.thresholds is None:
            sums = Argmax.of(counts, rule.classes).sums.swapaxes(1, 2)
            class_, outcome, flagged = np.nonzero(sums.any(axis=-1))
            found = Table(keys.pack(outcome, class_, part=flagged), sums[class_, outcome, flagged])
        else:
            found = _flagged(with_unscored(counts, rule.classes), rule.thresholds, rule.cuts)
        groups.append(Table(found.keys | group << keys.SLICE.shift, found.values))
    return merged(groups)


def _flagged(scores: Table, thresholds: Floats, cuts: grid.Cuts) -> Table:
    """Rekey scores by whether they are flagged. In a threshold's own cell, only those known to reach it are."""
    cells = grid.cells_of(thresholds)
    on_edge, below = grid.edges()[cells] == thresholds, cuts.parts_below(thresholds)
    above = np.where(below == grid.INSIDE, -1, below + 1)
    class_, cell, part = _classes(scores, thresholds), keys.CELL.of(scores.keys), keys.PART.of(scores.keys)
    flagged = (cell > cells[class_]) | ((cell == cells[class_]) & (on_edge[class_] | (part == above[class_])))
    return scores.rekeyed(scores.keys & ~(keys.CELL.mask | keys.PART.mask) | flagged)


def delays_at(delays: Table, thresholds: Floats) -> Table:
    """Rekey late labels by whether `thresholds` flag them. In a band that a threshold splits, use the stored flag."""
    cells = grid.cells_of(thresholds)
    class_ = _classes(delays, thresholds)
    band, own_band = keys.CELL.of(delays.keys), grid.bands()[cells]
    starts_band = grid.edges()[own_band] == thresholds
    flagged = (band > own_band[class_]) | ((band == own_band[class_]) & (starts_band[class_] | (delays.keys & 1 == 1)))
    return delays.rekeyed(delays.keys & ~(keys.CELL.mask | 1) | flagged)


def _classes(table: Table, thresholds: Floats) -> Ints | int:
    """Return each row's index in `thresholds`."""
    return np.minimum(keys.CLASS.of(table.keys), thresholds.size - 1) if thresholds.size > 1 else 0
