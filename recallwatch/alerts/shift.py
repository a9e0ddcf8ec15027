"""How far one distribution of scores is from another."""

import math
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats, running_sums

# Two samples of one distribution are further apart than this, over the root of their size, one time in a thousand.
_KOLMOGOROV = 1.95


class Scores(NamedTuple):
    floor: Floats  # of each bin, falling
    weight: Floats
    events: float  # the effective number

    def share_from(self, scores: Floats) -> Floats:
        """Return the share of the weight at or above each of `scores`."""
        above = running_sums(self.weight)
        return above[np.searchsorted(-self.floor, -scores, side="right")] / (above[-1] or 1)


def distance(one: Scores, other: Scores) -> tuple[float, float]:
    """Return the Kolmogorov-Smirnov distance, and how much of it chance could explain."""
    scores = np.union1d(one.floor, other.floor)
    gap = np.abs(one.share_from(scores) - other.share_from(scores)).max(initial=0)
    return float(gap), _KOLMOGOROV * math.sqrt(1 / one.events + 1 / other.events)
