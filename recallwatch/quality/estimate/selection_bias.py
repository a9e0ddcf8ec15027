"""Labels that depend on the score: noticing that, and correcting for it.

The correction is Begg and Greenes' for verification bias: labelled events stand in for the others of like score. Its
arguments are columns with one entry for each bin, by falling score. Bands are drawn from where the stand-ins lie, never
from their outcomes, so drawing them adds no bias.
"""

import math
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.counts.table import run_starts
from recallwatch.quality.statistics import TINY, binomial_deviance, effective_size, poisson_deviance

# Stand-ins to a band. Narrow bands follow a share that varies with the score, and add 1/size to the variance.
BAND_SIZE, FEWEST_BANDS = 20, 20
# The deviance from which a change of share is no accident, although it is the best of thousands of places.
STEP_DEVIANCE = 25
# A stretch of scores has no stand-ins by design, if the share next to it would have given it this many.
EXPECTED_IN_GAP = 20
_NEIGHBOURS = 10
_UNEVEN = 1.25


class SamplingStep(NamedTuple):
    at: int  # the first bin after it
    ratio: float  # the larger share over the smaller


def step_in(standing: Floats, rows: Floats) -> SamplingStep | None:
    """Find where the labelled share changes most clearly, as it does where reviews end and an audit begins."""
    some, total = standing.sum(), rows.sum()
    if len(rows) < 2 or not 0 < some < total:
        return None
    before, among = np.cumsum(standing)[:-1], np.cumsum(rows)[:-1]
    parts = (before, among), (some - before, total - among)
    deviance = sum(binomial_deviance(hits.clip(0, size), size * some / total, size) for hits, size in parts)
    at = int(np.argmax(deviance))
    if np.max(deviance) < STEP_DEVIANCE:
        return None
    low, high = sorted([before[at] / among[at], (some - before[at]) / (total - among[at])])
    return SamplingStep(at + 1, high / low if low > 0 else np.inf)


def is_uneven(standing: Floats, rows: Floats) -> bool:
    step = step_in(standing, rows)
    return step is not None and step.ratio > _UNEVEN


def bands(standing: Floats, rows: Floats) -> Ints:
    """Return the first bin of each band of scores. Every band has labelled rows, so there must be some."""
    step = step_in(standing, rows)
    if step is None or not (standing[: step.at].any() and standing[step.at :].any()):
        return even_bands(standing, rows)
    before, after = (even_bands(standing[part], rows[part]) for part in (slice(step.at), slice(step.at, None)))
    return np.append(before, step.at + after)


def even_bands(standing: Floats, rows: Floats, size: float | None = None) -> Ints:
    """Return the first bins of bands that have `size` stand-ins each, by default few enough to follow their share."""
    held = np.flatnonzero(standing)
    before, total = np.cumsum(standing[held]) - standing[held], standing.sum()
    size = size or min(max(total // FEWEST_BANDS, 1), BAND_SIZE)
    opening = before[before <= max(total - size, 0)]  # what is left over joins the last band
    firsts = run_starts((opening // size).astype(np.int64))[1:]
    # The events between two bands go to the nearer one.
    so_far, last, first = np.cumsum(rows), held[firsts - 1], held[firsts]
    middle = np.searchsorted(so_far - rows / 2, (so_far[last] + so_far[first - 1]) / 2)
    return np.append(0, middle.clip(last + 1, first))


def scales(starts: Ints, standing: Floats, total: Floats) -> Floats:
    """Return each bin's factor, which brings the labelled rows of its band up to the weight of the whole band."""
    some, whole = np.add.reduceat(standing, starts), np.add.reduceat(total, starts)
    return np.repeat(np.divide(whole, some, out=np.ones(len(some)), where=some > 0), np.diff(starts, append=len(total)))


def blend(own: tuple[Floats, Floats], drawn: tuple[Floats, Floats], total: Floats) -> tuple[Floats, Floats]:
    """Return the factors that bring two samples of each group of events up to its `total` weight, together.

    Each is given by its sums of weights and of their squares. The team's own labels count for themselves, and the rest
    of the events are shared between the two samples by their effective sizes.

    >>> own, drawn = (np.array([30.0]), np.array([30.0])), (np.array([1000.0]), np.array([100_000.0]))
    >>> [factor.item() for factor in blend(own, drawn, np.array([1030.0]))]
    [26.0, 0.25]
    """
    own_size, drawn_size = effective_size(*own), effective_size(*drawn)
    rest = total - own[0]
    part = np.where(rest < 0, 1, own_size / np.maximum(own_size + drawn_size, TINY))
    own_factor, drawn_factor = (
        np.divide(share * rest, weight, out=np.zeros(rest.shape), where=weight > 0)
        for share, weight in ((part, own[0]), (1 - part, drawn[0]))
    )
    return 1 + own_factor, drawn_factor


def bare_start(standing: Floats, rows: Floats) -> int:
    """Count the first bins that have no labelled row. Return 0 if chance explains that many."""
    so_far = np.cumsum(standing)
    first = int(np.searchsorted(so_far, 0, side="right"))
    if not first:
        return 0
    near = slice(first, int(np.searchsorted(so_far, min(_NEIGHBOURS, so_far[-1]))) + 1)
    if standing[near].sum() < _NEIGHBOURS / 2:  # too few to tell their share
        return 0
    return first if rows[:first].sum() * standing[near].sum() / rows[near].sum() >= EXPECTED_IN_GAP else 0


# Shares of labels differ when they are this many standard errors apart, and one is this many times the other.
SCORE, RATIO = 3.3, 1.05


def imbalance(labelled: Floats, due: Floats, doubt: float) -> float | None:
    """Return how many times as often flagged events get a label, or None unless the two sides clearly differ.

    The tables are [cohort, flagged]: the rows with a label, and those whose label would have come by now. Sides are
    compared within each cohort (Mantel and Haenszel), so a period without labels is no imbalance. `doubt` is the
    relative error of `due`.
    """
    part = due / np.maximum(due.sum(axis=1, keepdims=True), TINY)
    found = labelled.sum(axis=1)
    seen, expected = labelled.sum(axis=0), found @ part
    if not expected.all():
        return None
    deviance = float(poisson_deviance(seen, expected).sum())
    unlabelled = 1 - min(float(found.sum() / due.sum()), 0.9)  # shares near 1 vary less
    below, above = (labelled * part[:, ::-1]).sum(axis=0).tolist()
    ratio = above / below if below else math.inf
    size = abs(math.log(ratio)) if ratio else math.inf
    return ratio if deviance > SCORE**2 * unlabelled and size > math.log(RATIO) + SCORE * doubt else None
