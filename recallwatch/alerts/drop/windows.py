"""Compares windows of cohorts with the events before them, in log odds.

On that scale a rate of zero is far from any healthy one, however widely a model varies, so a collapse stands out.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from recallwatch.alerts.drop.spread import HALF, Spread, log_odds_shift
from recallwatch.alerts.drop.trials import Trials
from recallwatch.core.arrays import Bools, Floats, Ints, running_sums
from recallwatch.core.times import MINUTE
from recallwatch.quality.statistics import TINY, binomial_deviance

_LEAST_SHARE = 1e-9  # keeps an expected share of hits clear of 0 and 1
_NEWTON_STEPS = 2  # that correct a common shift, for sides whose expected shares differ or are near 1
_UNSEEN = 2  # events of the rarer outcome that are added to a standard error, so that a lucky run does not seem exact


class Tally(NamedTuple):
    """Sums over ranges of cohorts, in arrays of any one shape."""

    rows: Floats
    total: Floats  # hits and misses
    hits: Floats
    expected: Floats  # the hits at the usual rate
    gain: Floats  # their derivative with respect to that rate
    misjudged: Floats  # the standard error of `expected` that comes from the share of labels still to come
    hit_square: Floats
    miss_square: Floats
    seconds: Floats

    @property
    def share(self) -> Floats:
        """Return the expected share of hits."""
        return np.clip(self.expected / np.maximum(self.total, TINY), _LEAST_SHARE, 1 - _LEAST_SHARE)

    @property
    def binomial(self) -> Floats:
        """Return the variance of the hits, were all events independent and of one weight."""
        return self.total * self.share * (1 - self.share)

    @property
    def weight(self) -> Floats:
        """Return how many times that variance uneven weights make it."""
        pairs = (self.hit_square, self.hits), (self.miss_square, self.total - self.hits)
        # The floors keep the rounding error of two running sums from counting.
        of_hits, of_misses = (np.maximum(square / np.maximum(total, _LEAST_SHARE), 1) for square, total in pairs)
        return (1 - self.share) * of_hits + self.share * of_misses

    @property
    def shift(self) -> Floats:
        """Return the log odds of a hit, less those expected."""
        return log_odds_shift(self.hits, self.expected, self.total)

    @property
    def excess(self) -> Floats:
        """Return how far the true rate is above the usual one."""
        return (self.hits - self.expected) / np.maximum(self.gain, _LEAST_SHARE)

    @property
    def error(self) -> Floats:
        """Return the standard error of `excess` from sampling."""
        return np.sqrt(self.binomial * self.weight + _UNSEEN) / np.maximum(self.gain, _LEAST_SHARE)

    def hits_at(self, shift: Floats | float) -> Floats:
        """Return the hits to expect if the log odds were so much higher."""
        return self.total * np.clip(expit(logit(self.share) + shift), _LEAST_SHARE, 1 - _LEAST_SHARE)


class RunningTally:
    """Running sums over the cohorts, from which any range is read."""

    def __init__(self, trials: Trials, rates: Floats, counted: Floats | Bools) -> None:
        """Sum the cohorts, each weighted by `counted`, against the true `rates` that are expected of them."""
        count, shown = trials.count, trials.shown(rates)
        misjudged = count * shown * np.where(trials.passing > 0, 1, 1 - shown) * trials.error
        sums = [trials.rows, count, trials.hits, count * shown, trials.gain(rates), misjudged]
        squares = [counted * trials.hit_square, counted * trials.miss_square]
        self._sums, self._trials = running_sums(np.array([*sums, *squares]) * counted), trials

    def between(self, first: Ints | int, after: Ints | int, now: Floats | float) -> Tally:
        first, after = np.broadcast_arrays(first, after)
        rows, count, hits, *rest = np.maximum(self._sums[:, after] - self._sums[:, first], 0)
        start, end = self._trials.start.take(first, mode="clip"), self._trials.end[after - 1]
        return Tally._make(
            [rows, count, np.minimum(hits, count), *rest, np.maximum(np.minimum(end, now) - start, MINUTE)]
        )


@dataclass(frozen=True)
class Comparison:
    """Windows against earlier events, or else against the usual rate itself."""

    window: Tally
    before: Tally | None
    spread: Spread
    doubt: float = 0  # without `before`: the variance of the usual rate's log odds

    @cached_property
    def shift(self) -> Floats:
        """Return the change in log odds. Unlike the fall, it is the same however many labels have come."""
        return self.window.shift - (self.before.shift if self.before else 0)

    @cached_property
    def fall(self) -> Floats:
        """Return how far the true rate has fallen."""
        window = self.window
        expected = window.hits_at(self.before.shift) if self.before else window.expected
        return (expected - window.hits) / np.maximum(window.gain, _LEAST_SHARE)

    @cached_property
    def deviance(self) -> Floats:
        """Return twice the log likelihood ratio of a change against none, as if the true rate never varied."""
        window = self.window
        if not self.before:
            return binomial_deviance(window.hits, window.hits_at(0), window.total) / window.weight
        sides = [(side, side.weight) for side in (window, self.before)]
        pooled = np.sum([np.array([side.hits, side.expected, side.total]) / weight for side, weight in sides], axis=0)
        shift = log_odds_shift(*pooled)
        for _ in range(_NEWTON_STEPS):
            fits = [(side, weight, side.hits_at(shift)) for side, weight in sides]
            slope = sum(fit * (1 - fit / np.maximum(side.total, TINY)) / weight for side, weight, fit in fits)
            shift = shift + sum((side.hits - fit) / weight for side, weight, fit in fits) / (slope + HALF)
        return np.sum([binomial_deviance(one.hits, one.hits_at(shift), one.total) / weight for one, weight in sides], 0)

    @cached_property
    def variation(self) -> Floats:
        """Return the variance of the shift that the model's ordinary variation brings."""
        earlier = self.spread.of(self.before.seconds, self.before.total) if self.before else self.doubt
        return self.spread.of(self.window.seconds, self.window.total) + earlier

    @cached_property
    def score(self) -> Floats:
        """Return the z-score of the fall, allowing for chance, ordinary variation and the labels still to come."""
        sides = (self.window, self.before) if self.before else (self.window,)
        misjudged = sum((side.misjudged / np.maximum(side.binomial, _LEAST_SHARE)) ** 2 for side in sides)
        return self.score_with(self.variation + misjudged)

    def score_with(self, variance: Floats | float) -> Floats:
        """Return the z-score of the fall if, besides chance, the shift had this variance."""
        return fall_score(self.shift, self.deviance, variance)


def fall_score(shift: Floats, deviance: Floats, variance: Floats | float) -> Floats:
    """Return the z-score of a fall in log odds, whose sampling variance is the one that its deviance implies.

    With no other variance it is the root of the deviance, which is right for few events and for rare ones.

    >>> fall_score(np.array([-1.0, -1.0, 1.0]), np.array([25.0, 1e9, 25.0]), np.array([0, 0.25, 0])).round(1).tolist()
    [5.0, 2.0, -5.0]
    """
    return -shift * np.sqrt(deviance / np.maximum(shift**2 + variance * deviance, TINY))
