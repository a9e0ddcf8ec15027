"""Which events are worth a review, and what more reviews would buy.

The chance of an event goes by Neyman's allocation: it is in proportion to how uncertain its outcome is, times how far
that outcome moves recall and precision. Events are alike if they share a side, a band of scores and a verdict. These
rates only decide how narrow the estimate gets. It is unbiased under any of them, since each draw keeps its chance.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints, sums_at
from recallwatch.counts.cohorts import POSITIVE, UNLABELLED
from recallwatch.counts.strata import JUDGED_POSITIVE
from recallwatch.counts.table import EMPTY
from recallwatch.quality.estimate.sides import Amount, Filled, Side, Sides
from recallwatch.quality.statistics import TINY

# Where each band of scores ends, as a share of its side's events, from the highest score down. Most misses lie just
# below the threshold, so the bands there are the narrowest.
_BAND_ENDS = (np.array([0.003, 0.01, 0.03, 0.1, 0.3]), np.array([0.2, 0.4, 0.6, 0.8, 0.9]))
_BANDS, _VERDICTS = 6, JUDGED_POSITIVE + 1
_SPREAD_EVENLY = 0.3  # of the reviews, so that a blind spot of both the model and the judge can show
# Before any label, three quarters of the flagged events are taken to be hits, and the misses to be half as many.
_PRIOR_PRECISION, _PRIOR_MISSES = 0.75, 0.5
_MOST_MIXED = 0.5  # the share of mistakes at which an outcome is least certain
# One stratum has few labels, so the strata of each band are corrected together, then those of each verdict, and only
# then each alone. Each step is given by the axes that it pools, and by how many mistakes its prior is worth.
_CORRECTIONS: tuple[tuple[tuple[int, ...], int], ...] = (((2,), 2), ((1,), 2), ((), 10))
_PRECISION_COUNTS = 1 / 3  # of an error in recall, which is the harder to know and what a team is paged for
_FEWEST_FLAGGED = 0.002  # of the events; a model that flags fewer, or none, may still be missing as many


@dataclass(frozen=True)
class Design:
    """One class's strata. The tables are indexed [flagged, band, verdict]."""

    floors: tuple[Floats, Floats]  # by side: the lowest score of each band but the last, falling
    unlabelled: Floats  # the events that have no label of the team's own
    positive: Floats  # the share of positives that is expected
    rate: Floats  # the chance of being drawn, for each review

    def rates(self, score: Floats, flagged: Bools, verdict: Ints) -> Floats:
        below, above = (np.searchsorted(-floors, -score) for floors in self.floors)
        return self.rate[flagged.astype(np.int64), np.where(flagged, above, below), verdict]


def design(sides: Sides) -> Design:
    """Learn the strata, and how mixed each is, from the recent events of one class."""
    floors, *tables = zip(*map(_by_stratum, sides, _BAND_ENDS), strict=True)
    events, unlabelled, labels, positives = map(np.array, tables)
    flagged = max(events[1].sum(), _FEWEST_FLAGGED * events.sum(), 1)
    mistaken = _share_of_mistakes(events, labels, np.array([positives[0], labels[1] - positives[1]]), flagged)
    positive = np.array([mistaken[0], 1 - mistaken[1]])

    misses, hits = (events * positive).sum(axis=(1, 2)) + 1
    # How far one more positive on each side moves recall; above the threshold, it moves precision too.
    of_recall = np.array([hits, misses]) / (hits + misses) ** 2
    influence = np.hypot(of_recall, [0, _PRECISION_COUNTS / flagged])[:, None, None]
    neyman, frame = influence * np.sqrt(positive * (1 - positive)), np.maximum(unlabelled, TINY)
    rate = (1 - _SPREAD_EVENLY) * neyman / max((neyman * frame).sum(), neyman.min()) + _SPREAD_EVENLY / max(
        frame.sum(), 1
    )
    return Design(floors, unlabelled, positive, rate)


def _share_of_mistakes(events: Floats, labels: Floats, found: Floats, flagged: float) -> Floats:
    """Estimate each stratum's share of mistakes, from those that its labels have `found`.

    Before any label, each stratum is taken to hold as many of its side's mistakes as any other, whatever the verdict.
    So small strata are looked at closely, and a judge is trusted no more than it has earned.
    """
    mistakes = flagged * np.array([_PRIOR_MISSES, 1 - _PRIOR_PRECISION])[:, None, None]
    strata = np.maximum(np.count_nonzero(events, axis=(1, 2), keepdims=True), 1)
    share = np.minimum(mistakes / strata / np.maximum(events, 1), _MOST_MIXED)
    for axes, strength in _CORRECTIONS:
        seen, expected = (one.sum(axis=axes, keepdims=True) + strength for one in (found, labels * share))
        share = np.minimum(share * seen / expected, _MOST_MIXED)
    return share


def _by_stratum(side: Side, ends: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Return a side's floors, and by [band, verdict] its events, the unlabelled, the stand-ins and their positives."""
    cells = side.strata or side.with_strata(EMPTY, EMPTY.keys).strata
    assert cells
    so_far = np.cumsum(side.rows.sum(axis=1))
    floors = side.floor[np.searchsorted(so_far, ends * so_far[-1])] if so_far.size else np.full(ends.size, np.inf)
    place = np.searchsorted(-floors, -side.floor)[cells.bin] * _VERDICTS + cells.verdict
    is_open = cells.is_counted & ~cells.is_stand_in & (cells.outcome <= UNLABELLED)
    chosen = cells.is_counted, is_open, cells.is_stand_in, cells.is_stand_in & (cells.outcome == POSITIVE)
    events, unlabelled, labels, positives = (
        sums_at(place, cells.sums[0] * one, _BANDS * _VERDICTS).reshape(_BANDS, _VERDICTS) for one in chosen
    )
    return floors, events, unlabelled, labels, positives


class Draw(NamedTuple):
    reviews: Ints  # the candidates to hand out
    chance: Floats  # of each candidate that is drawn, labelled already or not; 0 for the others


def draw(position: Floats, rate: Floats, limit: Floats, available: Bools, returning: Bools, count: int) -> Draw:
    """Draw until `count` available candidates are found, by priority sampling (Duffield, Lund and Thorup, 2007).

    Each event has a lasting random `position` from 0 to 1, and is drawn if that is under its chance. So draws may
    overlap freely: an event's chance is simply the largest that it has had. `limit` is the chance that it had of
    being a candidate. Those that are `returning` were drawn before, and are handed out first. If they have no
    `rate`, being of another window, they take half of the draw at most, so that a backlog cannot hide today's events.

    >>> ones = np.ones(4)
    >>> found = draw(np.array([0.1, 0.3, 0.2, 0.8]), np.array([1.0, 1, 1, 10]), ones, ones > 0, ones < 0, 2)
    >>> found.reviews.tolist(), found.chance.tolist()
    ([3, 0], [0.2, 0.0, 0.0, 1.0])
    """
    priority = np.divide(position, rate, out=np.full(rate.size, np.inf), where=rate > 0)
    inside, outside = (np.flatnonzero(available & returning & chosen) for chosen in (rate > 0, rate <= 0))
    again = np.append(inside, outside[: -(-count // 2)])[:count]
    fresh = np.flatnonzero(available & ~returning & (rate > 0))
    fresh, wanted = fresh[np.argsort(priority[fresh])], count - again.size
    bar = priority[fresh[wanted]] if wanted < fresh.size else np.inf
    chance = np.zeros(rate.size)
    drawn = np.flatnonzero(priority < bar)
    chance[drawn] = np.minimum(bar * rate[drawn], limit[drawn])
    return Draw(np.append(again, fresh[:wanted]), chance)


def after_reviews(sides: tuple[Filled, ...], plan: Design, count: int) -> tuple[Filled, Filled]:
    """Return the same estimate, with the errors that it would have after so many more reviews of its window."""
    chance = np.minimum(plan.rate * count, 1)
    # The variance that the new reviews alone would leave, and the typical weight of one of them.
    spread = plan.unlabelled * (1 - chance) / np.maximum(chance, TINY)
    weight = spread.sum(axis=(1, 2)) / np.maximum(plan.unlabelled.sum(axis=(1, 2)), 1) + 1
    variance = (spread * plan.positive * (1 - plan.positive)).sum(axis=(1, 2))

    def narrowed(side: Filled, flagged: int) -> Filled:
        mistakes = side.negatives if flagged else side.positives
        now = mistakes.total.with_unseen_half().variance * mistakes.unsettled
        # Independent samples add their precisions.
        left = (variance[flagged] + weight[flagged] ** 2 / 2) / (variance[flagged] + weight[flagged] ** 2 / 2 + now)

        def amount(one: Amount) -> Amount:
            part, unit = 1 - one.unsettled * (1 - left), 1 / (1 / max(one.unit, TINY) + 1 / weight[flagged])
            return replace(one, variance=one.variance * part, doubt=one.doubt * left, unit=float(unit))

        return replace(side, positives=amount(side.positives), negatives=amount(side.negatives))

    return (narrowed(sides[0], 0), narrowed(sides[1], 1)) if count else (sides[0], sides[1])
