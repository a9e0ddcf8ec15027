"""Applies a model's history to stored counts: which version was primary, and at which threshold, at each time.

Counts are stored by version and score, so this is done when they are read, and a change can be dated into the past.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.counts import decisions, grid, keys, strata
from recallwatch.counts.cohorts import UNOBSERVABLE

EVERY_VERSION = -1  # as an era's primary version, where none is named
NO_SUCH_VERSION = -2  # where it has no events


@dataclass(frozen=True, eq=False)
class Serving:
    """An era is a stretch of time in which no threshold changes, nor the primary version."""

    since: Floats  # the start of each era; the first is -inf
    primary: Ints  # by era: a version's number
    rows: Ints  # [era, version]: a row of `thresholds`
    thresholds: Floats  # [row, class]; the last column is for all further classes
    cuts: grid.Cuts
    has_own_decisions: bool  # whether some events came with their decisions, which no threshold overrules

    @cached_property
    def name(self) -> int:
        """Return a key that tells this history from any other, for caches."""
        arrays = self.since, self.primary, self.rows, self.thresholds
        return hash((self.has_own_decisions, *(one.tobytes() for one in arrays)))

    @cached_property
    def has_promotions(self) -> bool:
        return bool(np.ptp(self.primary))

    @property
    def has_one_threshold(self) -> bool:
        return len(self.thresholds) == 1

    def eras_at(self, times: Floats | Ints) -> Ints:
        return np.searchsorted(self.since, times, side="right") - 1

    def eras_within(self, start: float, end: float) -> slice:
        return slice(
            int(self.since.searchsorted(start, side="right")) - 1, int(self.since.searchsorted(max(end, start + 1)))
        )

    def is_primary(self, eras: Ints, versions: Ints) -> Bools:
        primary = self.primary[eras]
        return (primary == EVERY_VERSION) | (primary == versions)

    def index(self, eras: Ints, versions: Ints, classes: Ints) -> Ints:
        """Return the place of each event's threshold in the flattened `thresholds`."""
        width = self.thresholds.shape[1]
        return self.rows[eras, versions] * width + np.minimum(classes, width - 1)

    def decided(self, stored: Ints, eras: Ints, layer: int) -> Ints:
        """Return stored keys with their served decision: FLAGGED for a score, and the flag that a late label has."""
        class_ = keys.CLASS.of(stored & ~strata.TAGS if layer in keys.STRATA_LAYERS else stored)
        which = self.index(eras, keys.VERSION.of(stored), class_)
        if layer in keys.DELAY_LAYERS:
            side = decisions.delays_flagged(stored, self.thresholds.ravel(), which)
            return np.where(stored & keys.OWN_SIDE.mask, stored & ~keys.OWN_SIDE.mask, stored & ~1 | side)
        flagged = decisions.scores_flagged(stored, self.thresholds.ravel(), which, self.cuts)
        # FLAGGED takes a bit from the parts, so the cuts of a cell past the 63rd are not told apart.
        plain = np.where(stored & keys.FLAGGED.mask, stored & ~keys.PART.mask | grid.INSIDE, stored)
        if self.has_own_decisions:
            own = keys.OWN_DECISION.of(stored)
            plain = np.where(own >= keys.OWN_PASSED, stored & ~keys.OWN_DECISION.mask, plain)
            flagged = np.where(own >= keys.OWN_PASSED, own == keys.OWN_FLAGGED, flagged)
        is_score = keys.KIND.of(stored) <= UNOBSERVABLE
        return plain | (flagged & is_score).astype(np.int64) << keys.FLAGGED.shift
