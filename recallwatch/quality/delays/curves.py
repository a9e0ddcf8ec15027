"""How long labels take, learned from cohorts that have not all had the time to receive theirs.

A young cohort shows only its short delays, so the plain distribution of delays seen is too fast. Each bin is therefore
learned only from the cohorts old enough to have filled it, as the share that it adds to the bins before it, and these
shares are chained down from the horizon (the Lynden-Bell estimator; actuaries call it the chain ladder).
"""

from dataclasses import dataclass, replace

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.counts.cohorts import DELAY_BINS, DELAY_EDGES

FEWEST_LABELS = 20
# The relative error, at the start of the curve, that is allowed for variation too small to be seen in the cohorts.
MISFIT = 0.05
# A change of delays counts when it is this many standard errors, and moves this share of the labels.
CHANGE_SCORE, CHANGE_SIZE = 3.5, 0.1
_STEPS = np.linspace(1 / 16, 15 / 16, 8)  # where in its period a cohort is sampled


def edges_within(horizon: float) -> Floats:
    return np.append(DELAY_EDGES[:DELAY_BINS][DELAY_EDGES[:DELAY_BINS] < horizon], horizon)


@dataclass(frozen=True)
class Delays:
    """Late labels of one kind, as equally long columns. Only the bins before `reach` have had time to fill."""

    cohort: Ints
    delay: Ints
    reach: Ints
    rows: Ints | Floats

    def tally(self, bins: int, among: Bools | None = None) -> tuple[Floats, Floats]:
        """Count the labels in each bin, and those up to it, among the cohorts old enough to have filled it."""
        rows = self.rows * (self.delay < self.reach) * (True if among is None else among)
        inside = np.bincount(self.delay, rows, bins + 1).astype(np.float64)
        return inside[:bins], np.cumsum(inside - np.bincount(self.reach, rows, bins + 1))[:bins]


@dataclass(frozen=True)
class DelayCurve:
    """The share of labels that has arrived by each age, and its standard error."""

    ages: Floats
    share: Floats
    error: Floats
    scatter: Floats  # the part of the error by which cohorts really differ

    def between(self, youngest: Floats, oldest: Floats) -> tuple[Floats, Floats]:
        """Return the share and its error for cohorts whose events are spread between two ages."""
        ages = youngest[:, None] + (oldest - youngest)[:, None] * _STEPS
        share = np.interp(ages, self.ages, self.share)
        error = np.interp(ages, self.ages, self.error, left=0, right=0).sum(axis=1) / len(_STEPS)
        # The events may as well be bunched at one end of the period.
        return share.sum(axis=1) / len(_STEPS), np.hypot(error, (share[:, -1] - share[:, 0]) / 4)

    def surely_by(self, ages: Floats) -> Floats:
        """Return the share in the bins that have ended by each age, even for a slow cohort."""
        edge = np.maximum(np.searchsorted(self.ages, ages, side="right") - 1, 0)
        return self.share[edge] - 2 * self.scatter[edge]

    def quantile(self, share: float) -> float:
        after = int(np.searchsorted(self.share, share))
        return float(np.interp(share, self.share[after - 1 : after + 1], self.ages[after - 1 : after + 1]))

    def doubted(self, error: Floats) -> "DelayCurve":
        return replace(self, error=np.hypot(self.error, error))


def learn_curve(delays: Delays, edges: Floats) -> DelayCurve | None:
    """Learn a delay curve. Return None if too few labels are from cohorts that have had the whole horizon."""
    inside, so_far = delays.tally(len(edges) - 1)
    if so_far[-1] < FEWEST_LABELS:
        return None
    share = _chain(inside, so_far)
    greenwood = inside / np.maximum(so_far * (so_far - inside), 1)
    variance = np.append(np.cumsum(greenwood[::-1])[::-1] + so_far[-1] ** -2, 0)
    error = share * np.sqrt(variance + (MISFIT * (1 - share)) ** 2)
    # Inside a bin the curve is drawn straight, which is wrong by as much as the bin stands out from its neighbours.
    mass = np.pad(np.diff(share), 1)
    spike = np.pad(np.maximum(mass[1:-1] - (mass[:-2] + mass[2:]) / 2, 0), 1)
    error = np.hypot(error, np.maximum(spike[:-1], spike[1:]) / 2)
    scatter = _scatter(delays, share)
    return DelayCurve(edges, share, np.hypot(error, scatter), scatter)


def _scatter(delays: Delays, share: Floats) -> Floats:
    """Return how far a cohort deviates from the curve beyond chance, as weekends and weekly batches make it."""
    use = (share[delays.reach] >= 0.9) & (delays.delay < delays.reach)
    _, first, cohort = np.unique(delays.cohort[use], return_index=True, return_inverse=True)
    cells = np.bincount(cohort * len(share) + delays.delay[use] + 1, delays.rows[use], len(first) * len(share))
    seen = np.cumsum(cells.reshape(len(first), len(share)), axis=1)
    total, expected = seen[:, -1:], np.minimum(share / share[delays.reach[use][first], None], 1)
    by_chance = expected * (1 - expected)
    excess = ((seen - total * expected) ** 2 / np.maximum(total, 1) - by_chance).sum(axis=0)
    noise = np.sqrt(2 * (by_chance**2).sum(axis=0))
    return np.sqrt(np.maximum(excess - 2 * noise, 0) / max(total.sum(), 1))


def mismatch(delays: Delays, recent: Bools, curve: DelayCurve) -> Floats | None:
    """Return the curve's possible error at each age if recent labels' delays differ from the rest, else None.

    A log-rank test in reverse time. It looks only at how each cohort's labels are spread over its life so far, so more
    or fewer labels, as in an attack, do not move it.
    """
    bins = len(curve.ages) - 1
    inside, so_far = delays.tally(bins)
    recent_inside, recent_so_far = delays.tally(bins, recent)
    hazard, part = inside / np.maximum(so_far, 1), recent_so_far / np.maximum(so_far, 1)
    variance = np.sum(so_far * hazard * (1 - hazard) * part * (1 - part))
    excess = np.sum(recent_inside - recent_so_far * hazard)
    if recent_inside.sum() < FEWEST_LABELS or excess**2 <= CHANGE_SCORE**2 * max(variance, 1):
        return None
    # Both curves are scaled to the last bin of which the recent cohorts have seen enough.
    seen = np.arange(bins) <= np.flatnonzero(recent_so_far >= recent_so_far.max() / 4)[-1]
    before = _chain((inside - recent_inside) * seen, so_far - recent_so_far)
    gap = np.abs(_chain(recent_inside * seen, recent_so_far) - before)
    if gap.max() < CHANGE_SIZE:
        return None
    # The gap shows only the change of shape. The level moves too, most in the middle of the curve.
    return np.maximum(gap, 3 * gap.max() * curve.share * (1 - curve.share))


def _chain(inside: Floats, so_far: Floats) -> Floats:
    return np.append(np.cumprod((1 - inside / np.maximum(so_far, 1))[::-1])[::-1], 1.0)
