"""The keys of the pair layers, which count the ids that two versions both scored.

CLASS always says which the other version is. A binary model's pair adds three counts: each version's score on the fine
grid, under that version and with the outcome as KIND; and the two scores together on a coarse grid, under the version
with the lower number and with a KIND of JOINT plus the outcome. A model with classes has only joint counts, of
decisions: CELL is 1 plus the class, or 0 for the pair itself, and PART says which of the two flagged it.
"""

from functools import cache

import numpy as np

from recallwatch.core.arrays import Bools, Ints
from recallwatch.counts import grid, keys

OTHER_VERSION = keys.Field(keys.CLASS.shift, keys.VERSION.bits)
# A pair counts at the time of its earlier prediction. These say that a version's own came in a later minute.
OWN_LATER, OTHER_LATER = (keys.Field(keys.CLASS.shift + keys.VERSION.bits + bit, 1) for bit in range(2))
JOINT = 4
# Of a binary model's joint counts: twice the coarse band, plus 1 if it was flagged. So places ascend as scores do.
LOW_PLACE, HIGH_PLACE = keys.Field(13, 13), keys.Field(0, 13)
LOW_FLAGGED, HIGH_FLAGGED = keys.Field(1, 1), keys.Field(0, 1)  # of a model with classes


@cache
def _coarse_bands() -> Ints:
    """Return each cell's band on the grid whose second digit is 0 or 5. Band numbers are part of the stored format."""
    digits = range(10, 100, 5)
    sizes = [m / 10**k for k in range(1, 32) for m in digits] + [float(m * 10**k) for k in range(29) for m in digits]
    near_one = [(10**k + sign * m) / 10**k for k in range(2, 19) for m in digits for sign in (-1, 1)]
    edges = np.array([0.0, np.inf, *sizes, *(-size for size in sizes), *near_one])
    return np.searchsorted(np.unique(grid.cells_of(edges)), np.arange(grid.edges().size), side="right")


def coarse_places(cells: Ints, flagged: Bools) -> Ints:
    """Return twice each cell's coarse band, plus 1 if it is flagged.

    >>> scores = np.array([0.3, 0.31, 0.34, 0.35])
    >>> np.diff(coarse_places(grid.cells_of(scores), scores >= 0.333)).tolist()
    [0, 1, 2]
    """
    return 2 * _coarse_bands()[cells] + flagged


def are_removed(stored: Ints, versions: list[int], at_all_times: bool) -> Bools:
    """Return which pair keys of a bucket are deleted along with these versions' predictions in it."""
    removed = np.zeros(stored.size, dtype=np.bool_)
    for version, later in ((keys.VERSION, OWN_LATER), (OTHER_VERSION, OTHER_LATER)):
        removed |= np.isin(version.of(stored), versions) & (at_all_times | (later.of(stored) == 0))
    return removed
