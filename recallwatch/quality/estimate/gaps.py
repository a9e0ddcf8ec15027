"""Finds the events of a side that no label can stand in for."""

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.counts.cohorts import POSITIVE, UNLABELLED, UNOBSERVABLE
from recallwatch.quality.delays.arrival import SIDES
from recallwatch.quality.estimate import selection_bias
from recallwatch.quality.estimate.sides import Side, Unknown

_LET_THROUGH = "let a random share of them through, and send those as observable"
AUDIT = "label a random share of them"
# The lowest scores need no label of their own, if this many labels just above them are all negative.
_CLEAN_LABELS = 100
_NEGLIGIBLE_PART = 0.01


def gap_in(side: Side, flagged: int, mode: str, standing: Floats) -> Unknown | None:
    """Return why a side is unknown if some stretch of its scores has no label to stand in for it."""
    every = side.rows.sum(axis=1)

    def lack(bins: slice, where: str) -> Unknown:
        if side.rows[bins, UNOBSERVABLE].any() and not side.rows[bins, UNLABELLED].any():
            return Unknown(f"the outcome of no event {where} can be observed; {_LET_THROUGH}")
        return Unknown(f"no event {where} has a label; {AUDIT}, or wait for their labels", not standing.any())

    if not standing.any():
        return lack(slice(None), SIDES[flagged])
    if mode == "ignore":  # the labels stand in for observable events, and those for the others
        standing = side.rows[:, :UNOBSERVABLE].sum(axis=1)
    least = _NEGLIGIBLE_PART * every.sum() if flagged else 0
    top, bottom = selection_bias.bare_start(standing, every), selection_bias.bare_start(standing[::-1], every[::-1])
    if top and every[:top].sum() > least:
        return lack(slice(top), f"{SIDES[flagged]} with a score of {side.floor[top - 1]:g} or more")
    if not bottom or every[-bottom:].sum() <= least:
        return None
    if np.isnan(side.floor[-1]):
        return lack(slice(-bottom, None), "of some predicted classes")
    lowest = np.cumsum(standing[::-1]) - standing[::-1] < _CLEAN_LABELS
    if flagged or standing.sum() < _CLEAN_LABELS or side.rows[::-1][lowest, POSITIVE].any():
        return lack(slice(-bottom, None), f"{SIDES[flagged]} with a score under {side.floor[-bottom - 1]:g}")
    return None
