"""Reweights cohorts whose labels are not an even sample of their side: drawn reviews, and review queues.

Each sample is brought to its right share one UTC day at a time. Verdicts play no part, so a judge whose prompt changes
cannot move the rate that a rule watches.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import DAY
from recallwatch.counts.cohorts import UNLABELLED, UNOBSERVABLE, Cohorts, Sums
from recallwatch.counts.table import run_starts
from recallwatch.quality.estimate.selection_bias import blend


class Reweighting(NamedTuple):
    """The factors of three samples: all the team's own labels, the queued among them, and the drawn reviews."""

    is_drawn: Bools  # by cohort: whether its labels now stand for all its events
    weights: Floats  # [sample, cohort, flagged]
    squares: Floats

    def applied(self, cohorts: Cohorts) -> Cohorts:
        samples = _samples(cohorts)
        weight, square = (
            sum(factor[..., None] * getattr(one, name) for factor, one in zip(factors, samples, strict=True))
            for name, factors in (("weight", self.weights), ("square", self.squares))
        )
        weight, square = np.maximum(weight, 0), np.maximum(square, 0)
        # A queued label that is weighted down is that much less evidence.
        thinning = np.minimum(self.weights[1] / self.weights[0].clip(1), 0)[..., None]
        rows = cohorts.rows + np.rint(thinning * samples[1].rows).astype(np.int64)
        rows += samples[2].rows * (np.arange(4) < UNLABELLED)
        # The events without a label are those that the labels leave unrepresented.
        rest = cohorts.weight[..., :UNOBSERVABLE].sum(axis=2) - weight[..., :UNLABELLED].sum(axis=2)
        weight[..., UNLABELLED], weight[..., UNOBSERVABLE] = rest, cohorts.weight[..., UNOBSERVABLE]
        weight[self.is_drawn, :, UNLABELLED:] = 0
        return replace(cohorts, rows=rows, weight=weight, square=square, queued=None, drawn=None)


def reweighting(cohorts: Cohorts, sides: list[int]) -> Reweighting | None:
    """Return the factors for a rate that rests on these sides, or None if the cohorts have only one sample."""
    if cohorts.queued is None and cohorts.drawn is None:
        return None
    whole, queued, drawn = _samples(cohorts)
    answered = drawn.rows[..., :UNLABELLED].sum(axis=(1, 2))
    # The events since the last draw are a period apart, which no review can stand for yet.
    last = np.flatnonzero(answered).max(initial=-1)
    period = 2 * (cohorts.start // DAY) + (np.arange(answered.size) > last)
    starts = run_starts(period)

    def by_period(table: Floats | Ints, outcomes: int = UNLABELLED) -> Floats:
        sums = np.add.reduceat(table[..., :outcomes].sum(axis=2, dtype=np.float64), starts)
        return np.repeat(sums, np.diff(starts, append=period.size), axis=0)

    # Queued events are labelled far more often, so their labels are weighted down to the share of the others.
    total, in_queue = by_period(whole.weight, 4), by_period(queued.weight, 4)
    own, own_queued = by_period(whole.weight), by_period(queued.weight)
    is_mixed = (by_period(whole.rows - queued.rows, 4) > 0) & (own_queued > 0)
    thinning = np.ones(total.shape)
    np.divide((own - own_queued).clip(0) * in_queue, (total - in_queue) * own_queued, out=thinning, where=is_mixed)
    own, own_square = own + (thinning - 1) * own_queued, by_period(whole.square)
    own_square += (thinning**2 - 1) * by_period(queued.square)

    expanded = by_period(drawn.weight)
    own_factor, drawn_factor = blend((own.clip(0), own_square), (expanded, by_period(drawn.square)), total)
    is_drawn = expanded[:, sides].sum(axis=1) > 0
    # A period in which one side has no label at all says nothing of the rate.
    is_judged = ((own + expanded <= 0) & (total > 0))[:, sides].sum(axis=1) == 0
    own_factor = np.where(is_drawn[:, None], own_factor * is_judged[:, None], 1)
    drawn_factor *= (is_drawn & is_judged)[:, None]
    weights = np.array([own_factor, own_factor * (thinning - 1), drawn_factor])
    return Reweighting(is_drawn, weights, np.array([own_factor**2, own_factor**2 * (thinning**2 - 1), drawn_factor**2]))


def _samples(cohorts: Cohorts) -> tuple[Sums, Sums, Sums]:
    whole = Sums(cohorts.rows, cohorts.weight, cohorts.square)
    none = Sums(0 * whole.rows, 0 * whole.weight, 0 * whole.square)
    return whole, cohorts.queued or none, cohorts.drawn or none
