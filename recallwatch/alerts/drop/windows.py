"""Compares every window that ends now with the baseline: how far it has fallen, and how far it must to page."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, logit, ndtri

from recallwatch.alerts.drop.spread import Spread
from recallwatch.alerts.drop.trials import Trials
from recallwatch.core.arrays import Bools, Floats, Ints, running_sums
from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.quality.statistics import TINY, shortfall

YEAR = 365.25 * DAY
LONGEST_WINDOW = 365 * DAY
LENGTHS = np.concatenate(
    [
        np.array([1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 34, 45]) * MINUTE,
        np.unique(np.rint(np.geomspace(1, LONGEST_WINDOW / HOUR, 48))) * HOUR,
    ]
)

# How many independent chances a window has in its own length, with the other lengths near it. Set by simulation.
_CHANCES = 18.0
_FEWEST_EVENTS = 3  # a window is taken to be at least long enough for this many
_LOWEST_LIMIT = 3.2  # standard errors, however generous the budget
_PATIENCE = 8 * DAY  # longer windows get less of the budget


def limits(spread: Spread, noise_a_second: float, events_a_second: float, least_fall: float, budget: float) -> Floats:
    """Return, for each of `LENGTHS`, the z-score at which a window pages within its share of the budget.

    Most of the budget goes to the lengths at which the drop that matters, twice the least fall, just shows.
    """
    seconds = np.maximum(LENGTHS, _FEWEST_EVENTS / events_a_second)
    variance, doubled = (noise_a_second / one + spread.over(one) for one in (seconds, 2 * seconds))
    detectable = 4 * np.sqrt(variance) / (2 * least_fall)
    share = np.where(detectable > 1, 1 / detectable, detectable**3)
    # A false alarm takes about its window's length to end.
    share *= np.minimum(_PATIENCE / seconds, 1)
    share /= np.dot(share * (seconds == LENGTHS), np.gradient(np.log(LENGTHS))) or share.sum()
    # Where the spread outweighs chance, a window moved on a little is nearly the same window.
    renewed = np.clip(2 * (1 - doubled / variance), 0.3, 1)
    chances = _CHANCES * renewed**2 * YEAR / seconds
    return np.maximum(-ndtri(np.minimum(budget * share / chances, 0.5)), _LOWEST_LIMIT)


@dataclass(frozen=True)
class Windows:
    """Sums over windows, in arrays of any one shape."""

    first: Ints  # the first cohort
    seconds: Floats
    count: Floats
    hits: Floats
    expected: Floats
    gain: Floats
    baseline: Floats  # the true rate before the window, with neither cycles nor mix
    baseline_rows: Floats
    baseline_error: Floats
    chance: Floats  # the variance of the hits, as a multiple of the binomial one: from weights
    passing: Floats  # from those, the spread and the labels still to come
    lasting: Floats  # from the error of the baseline

    def __getitem__(self, which: int | Bools) -> "Windows":
        return Windows(**{name: getattr(self, name)[which] for name in self.__dataclass_fields__})

    @cached_property
    def fall(self) -> Floats:
        """Return how far the true rate is under what was expected."""
        return (self.expected - self.hits) / np.maximum(self.gain, TINY)

    @cached_property
    def shortfall(self) -> Floats:
        """Return the z-score of the missing hits, as if events were independent."""
        return shortfall(self.hits, self.expected, self.count) / np.sqrt(self.chance)

    @cached_property
    def score(self) -> Floats:
        """Return the z-score that also allows for the spread, late labels and the baseline's error."""
        return self.shortfall * np.sqrt(self.chance / (self.passing + self.lasting))

    @property
    def error(self) -> Floats:
        """Return the standard error of the fall."""
        return np.sqrt(self.count * self._rate * (1 - self._rate) * (self.passing + self.lasting)) / np.maximum(
            self.gain, TINY
        )

    @property
    def log_odds(self) -> Floats:
        """Return the change in log odds. Unlike the fall, it is the same however many labels have come."""
        return logit((self.hits + 0.5) / (self.count + 1)) - logit(self._rate)

    def against(self, log_odds: Floats) -> Floats:
        """Return the log-likelihood ratio of no fall against a fall of these log odds.

        The baseline's error is left out, since it never averages out and could keep an alert from ending.
        """
        fallen = np.maximum(expit(logit(self._rate) + log_odds), self._rate / 30)
        ratio = self.hits * np.log(self._rate / fallen) + (self.count - self.hits) * np.log(
            (1 - self._rate) / (1 - fallen)
        )
        return ratio / self.passing

    @cached_property
    def _rate(self) -> Floats:
        return np.clip(self.expected / np.maximum(self.count, TINY), 1e-9, 1 - 1e-9)


class Sums:
    """Running sums over the cohorts, from which any window is read."""

    def __init__(
        self,
        trials: Trials,
        level: float,
        rates: Floats,
        judged: Floats,
        reference: Bools,
        spread: Spread,
        error: float,
    ) -> None:
        """Sum the cohorts, each weighted by `judged`, against the true `rates` that are expected around `level`.

        The level is corrected by the `reference` cohorts before each window. Without any, it is taken as given, with
        the standard error `error`.
        """
        shown, gain, count = trials.shown(rates), trials.gain(rates), trials.count
        expected = count * shown
        by_share = expected * np.where(trials.passing > 0, 1, 1 - shown) * trials.error
        own = [count, trials.hits, expected, gain, by_share]
        squares = [judged**2 * trials.hit_square, judged**2 * trials.miss_square]
        chance = (
            expected
            * (1 - shown)
            * (
                (1 - shown) * _weight(trials.hit_square, trials.hits)
                + shown * _weight(trials.miss_square, trials.misses)
            )
        )
        before = [trials.rows, trials.hits - expected, gain, chance, trials.end - trials.start]
        table = [*(judged * one for one in own), *squares, *(reference * one for one in before)]
        self._sums = running_sums(table)
        self._trials, self._level, self._spread, self._error = trials, level, spread, error
        self._learned = bool(reference.any())

    def windows(self, first: Ints, after: Ints, now: Floats | float, baseline_until: Ints | None = None) -> Windows:
        """Sum the cohorts from each `first` up to `after`. The baseline ends at `first` by default."""
        at_first = self._sums[:, first]
        count, hits, expected, gain, by_share, hit_square, miss_square = self._sums[:7, after] - at_first[:7]
        count, hits = np.maximum(count, 0), np.clip(hits, 0, count)
        seconds = np.maximum(np.minimum(self._trials.end[after - 1], now) - self._trials.start[first], MINUTE)
        shift, variance, baseline_rows = (
            np.zeros(first.shape),
            np.full(first.shape, self._error**2),
            np.full(first.shape, np.inf),
        )
        if self._learned:
            baseline_rows, excess, before, chance, span = (
                at_first[7:] if baseline_until is None else self._sums[7:, baseline_until]
            )
            before = np.maximum(before, 1e-100)
            # Two more misses keep a lucky run from seeming exact.
            shift, variance = excess / before, (chance + 2) / before**2 + self._spread.over(np.maximum(span, HOUR))
        # At a rate of exactly 1, a single miss would be infinite evidence.
        least = np.minimum(
            gain * np.minimum(np.sqrt(variance), 0.01), (count - expected) if not self._learned else count / 2
        )
        expected = np.clip(expected + gain * shift, 1e-6 * count, count - np.maximum(least, 1e-6 * count))
        rate = expected / np.maximum(count, TINY)
        binomial = np.maximum(expected * (1 - rate), TINY)
        # A short window may not have met the heavy events yet.
        chance = (1 - rate) * _weight(hit_square, hits) + rate * _weight(miss_square, count - hits)
        passing = chance + (gain**2 * self._spread.over(seconds) + by_share**2) / binomial
        lasting = gain**2 * variance / binomial
        return Windows(
            first,
            seconds,
            count,
            hits,
            expected,
            gain,
            self._level + shift,
            baseline_rows,
            np.sqrt(variance),
            chance,
            passing,
            lasting,
        )


def _weight(square: Floats, weight: Floats) -> Floats:
    """Return the typical weight. The floor keeps the rounding error of two running sums from counting."""
    return np.maximum(square / np.maximum(weight, 1e-9), 1)
