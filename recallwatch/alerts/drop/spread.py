"""How far a healthy model's log odds vary over an hour, a day or a week.

It is learned from the differences between neighbouring windows of each length, as Allan's variance is. A lasting fall
makes one such difference and a slow decline almost none, so neither is learned as variation.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats, running_sums
from recallwatch.core.times import DAY, HOUR
from recallwatch.quality.statistics import TINY

LENGTHS = np.array([1, 3, 6, 12, 24, 48, 96])  # in hours
A_DAY = 4  # the index of 24 hours in LENGTHS
HALF = 0.5  # of an event, added to each outcome so that no log odds are infinite
_CAUTIOUS_DAYS = 7  # the prior holds in full until every weekday has been seen

# These were set on the streams of the pager's benchmark.
_CLIP = 4.5  # standard errors: a larger difference teaches no more, so that a past incident does not blind the rule
_DOUBT = 10  # a variance is widened by this over its degrees of freedom, about as Student's t would widen it
_MOST_DOUBT = 2  # but by at most this many times the variance, or the prior's
_YOUNG_DAYS = 4  # and by this over the days of history, since the cycles were fitted to those same days
_FADING = 3  # the power of the days by which the prior then fades
_LEAST_TAIL, _MOST_TAIL = 0.1, 1.0  # bounds on the kurtosis in excess of a normal variable's, as a share of that
# That excess widens all windows by this share of itself, and an hour by so many times itself. One bad spell weighs less
# in a longer window, so the second fades by this power of the length.
_TAIL_OF_ALL, _TAIL_OF_AN_HOUR, _DILUTION = 0.65, 8, 0.85
_LULL = 2.5  # a window with this many times fewer trials than usual varies as a shorter one does
_OF_A_SLICE = 3  # a slice varies at least this many times as much as the whole
_FEWEST_LONG_PAIRS = 4  # degrees of freedom, from which windows longer than a day are heeded

_MEDIAN_SQUARE = 0.455  # of a standard normal variable
_NORMAL_KURTOSIS = 3
_NO_EVENTS = 1e-6  # a smaller count is the rounding error of two running sums
_ITERATIONS = 4
_OVERLAP = 1.4  # overlapping pairs of windows tell this many times as much as those that lie apart


def log_odds_shift(hits: Floats, expected: Floats, count: Floats) -> Floats:
    """Return the log odds of a hit, less those expected."""
    return np.log((hits + HALF) * (count - expected + HALF) / ((count - hits + HALF) * (expected + HALF)))


@dataclass(frozen=True)
class Spread:
    """Variances of the true log odds over windows of `LENGTHS`."""

    measured: Floats
    allowed: Floats  # wider, for how little history there is and for heavy tails
    count_a_second: float | None = None  # the usual traffic

    def over(self, seconds: Floats) -> Floats:
        """Return the variance to allow for windows this many seconds long."""
        hours = np.maximum(seconds / HOUR, 1)
        within = np.exp(np.interp(np.log(hours), np.log(LENGTHS), np.log(self.allowed + TINY)))
        return within * np.minimum(LENGTHS[-1] / hours, 1)

    def usually_over(self, seconds: Floats) -> Floats:
        """Return the variance that such windows have had, with no allowance for doubt."""
        return Spread(self.measured, self.measured).over(seconds)

    def as_part_of(self, whole: "Spread") -> "Spread":
        """Return this as a slice's spread. Few events hide variation, but it has the whole's and some of its own."""
        return replace(self, allowed=np.maximum(self.allowed, _OF_A_SLICE * whole.measured))

    def of(self, seconds: Floats, count: Floats) -> Floats:
        """Return the variance to allow for windows with so many trials, which in a lull is that of shorter ones."""
        return self.over(np.minimum(seconds, _LULL * count / self.count_a_second) if self.count_a_second else seconds)


def given_spread(deviation: float) -> Spread:
    """Return the spread of a model whose every day has log odds of its own, with this standard deviation."""
    return Spread(np.zeros(LENGTHS.size), deviation**2 * np.minimum(DAY / HOUR / LENGTHS, 1))


class Hours(NamedTuple):
    """The history as [day, hour] tables. A day that is only stored whole is all in its first hour."""

    total: Floats  # hits and misses
    hits: Floats
    expected: Floats
    square: Floats  # the sum of squared weights


class _Step(NamedTuple):
    """How much neighbouring windows of one length differ, as half the variance of their difference."""

    variance: float  # beyond chance
    chance: float
    freedom: float  # the degrees of freedom
    kurtosis: float  # over that of a normal variable


def learn_spread(hours: Hours, prior: float, cut: int | None = None) -> Spread:
    """Learn the spread of a history.

    `prior` is the standard deviation to assume until the history tells. No windows are compared across the hour `cut`.
    """
    has_events = hours.total.any(axis=1)
    days = int(has_events.sum())
    sums = running_sums([table[has_events].ravel() for table in hours])
    place = None if cut is None else int(np.repeat(has_events, 24)[: max(cut, 0)].sum())
    steps = [_step(sums, length, place) for length in LENGTHS.tolist()]
    measured, allowed = map(_window_variances, _step_variances(steps, prior))
    tail = np.clip(max(step.kurtosis for step in steps[:A_DAY]) - 1, _LEAST_TAIL, _MOST_TAIL)
    allowed += measured * (_YOUNG_DAYS / days + tail * (_TAIL_OF_ALL + _TAIL_OF_AN_HOUR * LENGTHS**-_DILUTION))
    # A weekend that has not been seen yet may be unlike anything that has.
    least = given_spread(prior).allowed * min(_CAUTIOUS_DAYS / days, 1) ** _FADING
    seconds = (np.ptp(np.flatnonzero(hours.total)) + 1) * HOUR
    return Spread(measured, np.maximum(allowed, least), float(hours.total.sum() / seconds))


def _step_variances(steps: list[_Step], prior: float) -> tuple[Floats, Floats]:
    """Return each length's variance as measured, and as widened for how few differences it rests on."""
    measured, allowed = np.zeros((2, LENGTHS.size))
    for at, (variance, chance, freedom, _) in enumerate(steps):
        if at <= A_DAY:
            # With little history the doubt has no bound, and nothing could page. Shorter windows show what to fear.
            measured[at] = variance
            most = max(prior**2, _MOST_DOUBT * measured.max())
            allowed[at] = variance + (min((variance + chance) * _DOUBT / freedom, most) if freedom else most)
        else:
            # Longer windows are few, so they are asked only whether one day's luck clearly carries over to the next.
            surely = (variance + chance) / (1 + np.sqrt(2 / freedom)) - chance if freedom > _FEWEST_LONG_PAIRS else 0
            carried = np.clip(surely - measured[at - 1] / 2, 0, measured[at - 1] / 2)
            measured[at], allowed[at] = measured[at - 1] / 2 + carried, allowed[at - 1] / 2 + carried
    return measured, allowed


def _window_variances(steps: Floats) -> Floats:
    """Return the variance of a window of each length: that of the next longer one, and of its own place within that."""
    within = steps * np.append(1 - LENGTHS[:-1] / LENGTHS[1:], 1)
    return np.cumsum(within[::-1])[::-1]


def _step(sums: Floats, length: int, cut: int | None) -> _Step:
    """Compare each window of this many hours with the next. `sums` are the running sums of the tables of `Hours`."""
    count, hits, expected, square = np.maximum(sums[:, length:] - sums[:, :-length], 0)
    hits, expected = np.minimum(hits, count), np.minimum(expected, count)
    has_events = count > _NO_EVENTS
    shift = log_odds_shift(hits, expected, count)
    chance = (1 / (hits + HALF) + 1 / (count - hits + HALF)) * np.maximum(square / np.maximum(count, _NO_EVENTS), 1)
    first = np.flatnonzero(has_events[:-length] & has_events[length:])
    if cut is not None:
        first = first[(first >= cut) | (first + 2 * length <= cut)]
    if not first.size:
        return _Step(0, 0, 0, 1)
    squares, chance = (shift[first + length] - shift[first]) ** 2 / 2, (chance[first + length] + chance[first]) / 2
    variance = max(float(np.median(squares)) / _MEDIAN_SQUARE - float(np.median(chance)), 0)
    for _ in range(_ITERATIONS):
        weight = (chance + variance) ** -2.0
        clipped = np.minimum(squares, _CLIP**2 * (chance + variance))
        variance = max(float(np.average(clipped - chance, weights=weight)), 0)
    freedom = float(weight.sum() ** 2 / np.dot(weight, weight)) / length * (_OVERLAP if length > 1 else 1)
    second, fourth = (np.average((squares / (chance + variance)) ** power, weights=weight) for power in (1, 2))
    kurtosis = float(fourth / max(_NORMAL_KURTOSIS * second**2, TINY))
    return _Step(variance, float(np.average(chance, weights=weight)), freedom, kurtosis)
