"""From a score to its place on the decimal grid.

There is an edge wherever a number, or its distance from 1, has three significant digits. A cell runs from its edge up
to the next. Within a cell, a `part` says a little more: whether the score is the edge itself, and which side it is
of a declared threshold that falls in that cell. Cell numbers are part of the stored format.
"""

import sys
from collections.abc import Iterable
from functools import cache, lru_cache

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Floats, Ints

ON_EDGE = 0  # the part of a score that equals its cell's edge
INSIDE = 1  # the part of any other score, unless a threshold cuts the cell
FIRST_CUT = 2  # cut r of a cell has parts FIRST_CUT + 2r (below) and the next (at or above)
CUTS_PER_CELL = 95  # the parts above those are for served decisions; see `keys.OWN_DECISION`
NEVER = 0  # the cell of -inf, which stands for a hard "no" and for a class that was given no score

_SLOT_SHIFT = 42  # leaves sign, exponent and ten bits of a float: finer than three digits


@cache
def edges() -> Floats:
    """Return the grid's edges, ascending from -inf to +inf. +inf stands for a hard "yes"."""
    # Integer division rounds once, so each edge is the float that its decimal spelling parses to.
    digits = range(100, 1000)
    sizes = [m / 10**k for k in range(1, 33) for m in digits] + [float(m * 10**k) for k in range(28) for m in digits]
    near_one = [(10**k + sign * m) / 10**k for k in range(3, 20) for m in digits for sign in (-1, 1)]
    positive = np.array([*sizes, 1e30, np.inf])
    grid = np.unique(np.concatenate([positive, -positive, near_one, [0.0, -sys.float_info.max]]))
    grid.flags.writeable = False
    return grid


@cache
def ceilings() -> Floats:
    return np.append(edges()[1:], np.inf)


@cache
def _slots() -> NDArray[np.int32]:
    """Return a look-up table from a float's top bits to its lowest cell, or -1 if they span more than two cells."""
    covered = np.arange(901 << 10, 1150 << 10) << _SLOT_SHIFT  # the exponents of about 1e-37 to 1e38
    low, high = (_search(bits.view(np.float64)) for bits in (covered, covered + (1 << _SLOT_SHIFT) - 1))
    slots = np.full((1 << (63 - _SLOT_SHIFT)) + 1, -1, dtype=np.int32)
    slots[covered >> _SLOT_SHIFT] = np.where(high - low <= 1, low, -1)
    return slots


def _search(scores: Floats) -> Ints:
    return np.searchsorted(edges(), scores, side="right") - 1


@lru_cache(1024)
def cell_of(threshold: float) -> int:
    return int(_search(np.array([threshold]))[0])


def cells_of(scores: Floats) -> Ints:
    """Return the cell of each score.

    >>> edges()[cells_of(np.array([0.57, 0.5712, 0.99951234, -1.234, 651.9]))].tolist()
    [0.57, 0.571, 0.999512, -1.24, 651.0]
    """
    if scores.size < 2000:
        return _search(scores)
    # A binary search misses the processor's cache at most steps. A table settles most positive scores in one.
    slot = np.ascontiguousarray(scores).view(np.uint64) >> np.uint64(_SLOT_SHIFT)
    cells = _slots().take(slot.view(np.int64), mode="clip").astype(np.int64)
    rest = np.flatnonzero(cells < 0)
    cells += scores >= ceilings()[cells]
    cells[rest] = _search(scores[rest])
    return cells


@cache
def bands() -> Ints:
    """Return, for each cell, the first cell of its band. Bands are the same grid with two significant digits."""
    coarse = [m / 10**k for k in range(1, 32) for m in range(10, 100)]
    coarse += [float(m * 10**k) for k in range(29) for m in range(10, 100)]
    near_one = [(10**k + sign * m) / 10**k for k in range(2, 19) for m in range(10, 100) for sign in (-1, 1)]
    starts = np.unique(_search(np.array([-np.inf, 0.0, np.inf, *coarse, *(-size for size in coarse), *near_one])))
    return starts[np.searchsorted(starts, np.arange(edges().size), side="right") - 1]


class Cuts:
    """The thresholds that a model has ever declared between edges, numbered within their cells in that order."""

    def __init__(self, declared: Iterable[float] = ()) -> None:
        self.by_cell: dict[int, list[float]] = {}
        self._parts: dict[float, int] = {}
        thresholds = list(dict.fromkeys(declared))
        for threshold, cell in zip(thresholds, _search(np.array(thresholds)).tolist(), strict=True):
            if threshold != edges()[cell] and len(cuts := self.by_cell.setdefault(cell, [])) < CUTS_PER_CELL:
                self._parts[threshold] = FIRST_CUT + 2 * len(cuts)
                cuts.append(threshold)

    def __contains__(self, threshold: float) -> bool:
        return threshold in self._parts

    def parts_below(self, thresholds: Floats) -> Ints:
        """Return the part just below each threshold, or INSIDE for one that is not a cut."""
        return np.array([self._parts.get(threshold, INSIDE) for threshold in thresholds.tolist()], dtype=np.int64)


def place(scores: Floats, thresholds: Floats, which: Ints | int, cuts: Cuts) -> tuple[Ints, Ints]:
    """Return the cell and part of each score. `thresholds[which]` is the threshold that applies to it."""
    cells = cells_of(scores)
    parts = (scores != edges()[cells]).astype(np.int64)
    below = cuts.parts_below(thresholds)
    if (below != INSIDE).any():
        cut_cells = np.where(below != INSIDE, _search(thresholds), -1)
        split = np.flatnonzero((cells == cut_cells[which]) & (parts == INSIDE))
        chosen = np.broadcast_to(which, scores.shape)[split]
        parts[split] = below[chosen] + (scores[split] >= thresholds[chosen])
    return cells, parts
