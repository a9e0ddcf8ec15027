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
from recallwatch.quality.estimate.selection_bias import blend
from recallwatch.quality.estimate.stand_ins import LEAST_COVERED
from recallwatch.quality.statistics import TINY, Z

_GAP_REVIEWS = 7  # a stretch that could expect so many answers, and has none, was not drawn from; by chance 1 in 1,000
_EVERY_OUTCOME = 4


class _Samples(NamedTuple):
    """The second is a part of the first, and the fourth a part of the third. Those parts are over-represented."""

    own: Sums  # all the events, with the team's own labels
    queued: Sums
    drawn: Sums
    reported: Sums

    @classmethod
    def of(cls, cohorts: Cohorts) -> "_Samples":
        own = Sums(cohorts.rows, cohorts.weight, cohorts.square)
        none = Sums(0 * own.rows, 0 * own.weight, 0 * own.square)
        return cls(own, cohorts.queued or none, cohorts.drawn or none, cohorts.reported or none)


class Reweighting(NamedTuple):
    """The factors by which the four samples are added up. A part that is weighted down has a negative one."""

    is_drawn: Bools  # by cohort: whether its labels now stand for all its events
    weights: Floats  # [sample, cohort, flagged]
    squares: Floats
    rows: Floats  # a label that is weighted down is that much less evidence

    def applied(self, cohorts: Cohorts) -> Cohorts:
        samples = _Samples.of(cohorts)
        rows, weight, square = (
            np.maximum(sum(factor[..., None] * one[at] for factor, one in zip(factors, samples, strict=True)), 0)
            for at, factors in enumerate((self.rows, self.weights, self.squares))
        )
        rows[..., UNLABELLED:] = cohorts.rows[..., UNLABELLED:]
        # The events without a label are those that the labels leave unrepresented.
        rest = cohorts.weight[..., :UNOBSERVABLE].sum(axis=2) - weight[..., :UNLABELLED].sum(axis=2)
        weight[..., UNLABELLED], weight[..., UNOBSERVABLE] = rest, cohorts.weight[..., UNOBSERVABLE]
        weight[self.is_drawn, :, UNLABELLED:] = 0
        sums = {"rows": np.rint(rows).astype(np.int64), "weight": weight, "square": square}
        return replace(cohorts, **sums, queued=None, drawn=None, reported=None)


def reweighting(cohorts: Cohorts, sides: list[int]) -> Reweighting | None:
    """Return the factors for a rate that rests on these sides, or None if the cohorts have only one sample."""
    if cohorts.queued is None and cohorts.drawn is None:
        return None
    own, queued, drawn, reported = _Samples.of(cohorts)
    # The part of a day that draws have covered is one period, and the rest of that day another.
    days = np.unique(cohorts.start // DAY, return_inverse=True)[1]
    reviews = drawn.rows - reported.rows
    period = 2 * days + _are_drawn_from(days, own.rows.sum(axis=(1, 2)), reviews[..., :UNLABELLED].sum(axis=(1, 2)))

    def by_period(table: Floats | Ints, outcomes: int = UNLABELLED) -> Floats:
        by_side = table[..., :outcomes].sum(axis=2, dtype=np.float64).T
        return np.column_stack([np.bincount(period, one)[period] for one in by_side])

    def thinned(sample: Sums, part: Sums, kept: Floats) -> tuple[Floats, Floats]:
        """Return the weight of a sample's labels, and its square, once only a share of one part is kept."""
        weight = by_period(sample.weight) + (kept - 1) * by_period(part.weight)
        return weight.clip(0), (by_period(sample.square) + (kept**2 - 1) * by_period(part.square)).clip(0)

    # Queued events are labelled far more often, so their labels are weighted down to the share of the others.
    total, in_queue = by_period(own.weight, _EVERY_OUTCOME), by_period(queued.weight, _EVERY_OUTCOME)
    of_queue, of_others = by_period(queued.weight), by_period(own.weight - queued.weight).clip(0)
    is_mixed = (by_period(own.rows - queued.rows, _EVERY_OUTCOME) > 0) & (of_queue > 0)
    queue_kept = np.divide(
        of_others * in_queue, (total - in_queue) * of_queue, out=np.ones(total.shape), where=is_mixed
    )
    # Reports answer their reviews at once, so they are weighted down to the share of the others that is answered.
    reports_kept = by_period(reviews) / np.maximum(by_period(reviews, _EVERY_OUTCOME), TINY)
    (labelled, _), (answered, variance) = both = (
        thinned(own, queued, queue_kept),
        thinned(drawn, reported, reports_kept),
    )

    unlabelled, reach = (
        one[:, sides].sum(axis=1) for one in (total - by_period(own.weight), answered + Z * np.sqrt(variance))
    )
    is_drawn = (answered[:, sides].sum(axis=1) > 0) & (reach >= LEAST_COVERED * unlabelled)
    # A period in which one side has no label at all says nothing of the rate.
    counts = (is_drawn & ((labelled + answered > 0) | (total <= 0))[:, sides].all(axis=1))[:, None]
    own_factor, drawn_factor = blend(*both, total)
    own_factor, drawn_factor = np.where(is_drawn[:, None], own_factor * counts, 1), drawn_factor * counts

    def factors(of_own: Floats, of_drawn: Floats, power: int) -> Floats:
        queue, reports = queue_kept**power - 1, reports_kept**power - 1
        return np.array([of_own, of_own * queue, of_drawn, of_drawn * reports])

    rows = factors(np.ones(total.shape), np.ones(total.shape) * counts, 1)
    rows[1] = np.minimum(rows[1], 0)
    return Reweighting(is_drawn, factors(own_factor, drawn_factor, 1), factors(own_factor**2, drawn_factor**2, 2), rows)


def _are_drawn_from(days: Ints, events: Ints, answers: Ints) -> Bools:
    """Mark the cohorts that lie between answered reviews, except in gaps that are too long for chance.

    >>> _are_drawn_from(np.zeros(7, int), np.array([9, 9, 1, 9, 90, 9, 9]), np.array([0, 9, 0, 9, 0, 9, 0])).tolist()
    [False, True, True, True, False, True, False]
    """
    has_answer = answers > 0
    rate = answers.sum() / max(events @ np.isin(days, days[has_answer]), 1)
    gap = np.cumsum(has_answer)  # Each cohort without an answer is in the gap after the last one that has any.
    is_short = np.bincount(gap, events * ~has_answer) * rate < _GAP_REVIEWS
    return has_answer | (is_short[gap] & (gap > 0) & (gap < gap.max(initial=0)))
