"""Shrinking a table to its decisions: for each group and class, the events flagged and not, by outcome."""

from dataclasses import dataclass

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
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
    as_served: bool = False  # whether the keys hold the decisions already, in place of `thresholds`


def decided(table: Table, rule: DecisionRule) -> Table:
    """Reduce scores to decisions. In the result, KIND is the outcome, PART is 1 for flagged, and SLICE is unchanged."""
    if not rule.classes and rule.thresholds is not None:
        return by_side(table.where(keys.KIND.of(table.keys) <= UNOBSERVABLE), rule)
    groups = []
    for group, counts in table.split(keys.SLICE):
        if rule.thresholds is None:
            sums = Argmax.of(counts, rule.classes).sums.swapaxes(1, 2)
            class_, outcome, flagged = np.nonzero(sums.any(axis=-1))
            found = Table(keys.pack(outcome, class_, part=flagged), sums[class_, outcome, flagged])
        else:
            found = by_side(with_unscored(counts, rule.classes), rule)
        groups.append(Table(found.keys | group << keys.SLICE.shift, found.values))
    return merged(groups)


def by_side(scores: Table, rule: DecisionRule) -> Table:
    """Reduce a table that holds only scores to its decisions, under a rule with thresholds."""
    assert rule.thresholds is not None
    if rule.as_served:
        flagged = keys.FLAGGED.of(scores.keys) > 0
    else:
        flagged = scores_flagged(scores.keys, rule.thresholds, _classes(scores, rule.thresholds), rule.cuts)
    return scores.rekeyed(scores.keys & ~(keys.CELL.mask | keys.PART.mask) | flagged)


def scores_flagged(stored: Ints, thresholds: Floats, which: Ints | int, cuts: grid.Cuts) -> Bools:
    """Mark the keys that reach `thresholds[which]`. In its own cell, only those that are known to are marked."""
    cells = grid.cells_of(thresholds)
    on_edge, below = grid.edges()[cells] == thresholds, cuts.parts_below(thresholds)
    above = np.where(below == grid.INSIDE, -1, below + 1)
    cell, part = keys.CELL.of(stored), keys.PART.of(stored)
    return (cell > cells[which]) | ((cell == cells[which]) & (on_edge[which] | (part == above[which])))


def delays_flagged(stored: Ints, thresholds: Floats, which: Ints | int) -> Bools:
    """Mark the late labels whose events reach a threshold. In the band that it splits, they keep their stored side."""
    band, own_band = keys.CELL.of(stored), grid.bands()[grid.cells_of(thresholds)]
    starts_band = grid.edges()[own_band] == thresholds
    return (band > own_band[which]) | ((band == own_band[which]) & (starts_band[which] | (stored & 1 == 1)))


def delays_at(delays: Table, rule: DecisionRule) -> Table:
    """Reduce late labels to their delays and their side of the threshold."""
    assert rule.thresholds is not None
    which = _classes(delays, rule.thresholds)
    flagged = delays.keys & 1 if rule.as_served else delays_flagged(delays.keys, rule.thresholds, which)
    return delays.rekeyed(delays.keys & ~(keys.CELL.mask | 1) | flagged)


def _classes(table: Table, thresholds: Floats) -> Ints | int:
    """Return each row's index in `thresholds`."""
    return np.minimum(keys.CLASS.of(table.keys), thresholds.size - 1) if thresholds.size > 1 else 0
