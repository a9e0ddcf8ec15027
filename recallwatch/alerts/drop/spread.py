"""How far a healthy model's log odds vary over an hour, a day or a week.

It is learned from the differences between neighbouring windows of each length, as Allan's variance is. A lasting fall
makes one such difference and a slow decline almost none. So a drop is kept from teaching by comparing no windows across
its edges.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats, Ints, running_sums
from recallwatch.core.times import DAY, HOUR
from recallwatch.quality.statistics import TINY

LENGTHS = np.array([1, 3, 6, 12, 24, 48, 96])  # in hours
A_DAY = 4  # the index of 24 hours in LENGTHS
HALF = 0.5  # of an event, added to each outcome so that no log odds are infinite
_CAUTIOUS_DAYS = 7  # the prior holds in full until every weekday has been seen

# These were set on the streams of the pager's benchmark.
_EDGE_Z = 6  # standard errors, by the median difference, from which one is the edge of an incident
_MOST_EDGES = 6  # more falls than these make are the model's habit, and are learned
_CLIP = 4.5  # standard errors, beyond which a difference teaches no more
_DOUBT = 7  # a variance is widened by this over its degrees of freedom, about as Student's t would widen it
_MOST_DOUBT = 4  # but to at most this many times what is sure of it or of a shorter window's, or else the prior's
_YOUNG_DAYS = 4  # and by this over the days of history, since the cycles were fitted to those same days
_FADING = 3  # the power of the days by which the prior then fades
_LEAST_TAIL, _MOST_TAIL = 0.1, 1.0  # bounds on the kurtosis in excess of a normal variable's, as a share of that
# That excess widens all windows by this share of itself, and an hour by so many times itself. One bad spell weighs less
# in a longer window, so the second fades by this power of the length.
_TAIL_OF_ALL, _TAIL_OF_AN_HOUR, _DILUTION = 0.25, 10, 0.85
_MOST_TAILED = 0.45  # a larger variance adds no more for its tails, or a dead model would seem a bad spell
_WANDER_SHARE, _MOST_WANDER = 0.55, 0.09  # a share of the variance, and the largest standard deviation
_LULL = 2.5  # a window with this many times fewer trials than usual varies as a shorter one does
_OF_A_SLICE = 3.5  # a slice varies at least this many times as much as the whole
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

    def at_least(self, errors: float) -> float:
        """Return the variance less so many standard errors."""
        error = np.sqrt(2 / max(self.freedom, TINY))
        return max(float((self.variance + self.chance) / (1 + errors * error) - self.chance), 0)


def learn_spread(hours: Hours, prior: float, cut: int | None = None) -> Spread:
    """Learn the spread of a history.

    `prior` is the standard deviation to assume until the history tells. `cut` is the hour at which a drop began.
    """
    has_events = hours.total.any(axis=1)
    days = int(has_events.sum())
    sums = running_sums([table[has_events].ravel() for table in hours])
    edges = [] if cut is None else [int(np.repeat(has_events, 24)[: max(cut, 0)].sum())]
    steps = []
    for length in LENGTHS.tolist():
        pairs = _pairs(sums, length).apart_from(edges)
        if len(edges) + len(found := pairs.edges()) <= _MOST_EDGES:
            edges += found
        steps.append(_step(pairs.apart_from(edges)))
    measured, allowed = map(_window_variances, _step_variances(steps, prior))
    allowed += _YOUNG_DAYS / days * measured + _for_tails(measured, steps) + _for_wander(measured)
    # A weekend that has not been seen yet may be unlike anything that has.
    least = given_spread(prior).allowed * min(_CAUTIOUS_DAYS / days, 1) ** _FADING
    seconds = (np.ptp(np.flatnonzero(hours.total)) + 1) * HOUR
    return Spread(measured, np.maximum(allowed, least), float(hours.total.sum() / seconds))


def _for_tails(measured: Floats, steps: list[_Step]) -> Floats:
    """Return the variance to add because bad spells are worse than a normal curve would make them."""
    excess = np.clip(max(step.kurtosis for step in steps[:A_DAY]) - 1, _LEAST_TAIL, _MOST_TAIL)
    return np.minimum(measured, _MOST_TAILED) * excess * (_TAIL_OF_ALL + _TAIL_OF_AN_HOUR * LENGTHS**-_DILUTION)


def _for_wander(measured: Floats) -> Floats:
    """Return the variance to add because part of the variation may last for days, which a few weeks cannot show."""
    return np.minimum(_WANDER_SHARE * measured, _MOST_WANDER**2)


def _step_variances(steps: list[_Step], prior: float) -> tuple[Floats, Floats]:
    """Return each length's variance as measured, and as widened for how few differences it rests on."""
    measured, allowed = np.zeros((2, LENGTHS.size))
    most = prior**2 / 2  # a step's share of the variance of a window
    for at, step in enumerate(steps):
        if at <= A_DAY:
            # With little history the doubt has no bound, and nothing could page. What is sure shows what to fear.
            feared = _MOST_DOUBT * max(one.at_least(2) for one in steps[: at + 1])
            widened = step.variance + (step.variance + step.chance) * _DOUBT / step.freedom if step.freedom else feared
            measured[at], allowed[at] = np.minimum([step.variance, widened], max(most, feared))
        else:
            # Longer windows are few, so they are asked only whether one day's luck clearly carries over to the next.
            surely = step.at_least(1) if step.freedom > _FEWEST_LONG_PAIRS else 0
            carried = np.clip(surely - measured[at - 1] / 2, 0, measured[at - 1] / 2)
            measured[at], allowed[at] = measured[at - 1] / 2 + carried, allowed[at - 1] / 2 + carried
    return measured, allowed


def _window_variances(steps: Floats) -> Floats:
    """Return the variance of a window of each length: that of the next longer one, and of its own place within that."""
    within = steps * np.append(1 - LENGTHS[:-1] / LENGTHS[1:], 1)
    return np.cumsum(within[::-1])[::-1]


class _Pairs(NamedTuple):
    """Neighbouring windows of one length."""

    length: int
    middle: Ints  # the hour at which the second begins
    squares: Floats  # half the squared difference of their log odds
    chance: Floats  # what sampling alone would make that

    def apart_from(self, edges: list[int]) -> "_Pairs":
        """Return the pairs that lie wholly on one side of each edge. An edge may be anywhere in its hour."""
        is_clear = (np.abs(self.middle[:, None] - np.array(edges) - 0.5) > self.length).all(axis=1)
        return _Pairs(self.length, self.middle[is_clear], self.squares[is_clear], self.chance[is_clear])

    def typical_variance(self) -> float:
        """Return the variance beyond chance by the median, which a few incidents do not move."""
        return max(float(np.median(self.squares)) / _MEDIAN_SQUARE - float(np.median(self.chance)), 0)

    def edges(self) -> list[int]:
        """Return the hours at which the rate jumped far more than it typically does."""
        if not self.middle.size:
            return []
        size = self.squares / (self.chance + self.typical_variance())
        far = np.flatnonzero(size > _EDGE_Z**2)
        runs = np.split(far, np.flatnonzero(np.diff(self.middle[far]) > 1) + 1)
        return [int(self.middle[run[np.argmax(size[run])]]) for run in runs if run.size]


def _pairs(sums: Floats, length: int) -> _Pairs:
    """Set each window of this many hours beside the next. `sums` are the running sums of the tables of `Hours`."""
    count, hits, expected, square = np.maximum(sums[:, length:] - sums[:, :-length], 0)
    hits, expected, has_events = np.minimum(hits, count), np.minimum(expected, count), count > _NO_EVENTS
    shift = log_odds_shift(hits, expected, count)
    chance = (1 / (hits + HALF) + 1 / (count - hits + HALF)) * np.maximum(square / np.maximum(count, _NO_EVENTS), 1)
    first = np.flatnonzero(has_events[:-length] & has_events[length:])
    second = first + length
    return _Pairs(length, second, (shift[second] - shift[first]) ** 2 / 2, (chance[second] + chance[first]) / 2)


def _step(pairs: _Pairs) -> _Step:
    length, _, squares, chance = pairs
    if not squares.size:
        return _Step(0, 0, 0, 1)
    variance = pairs.typical_variance()
    for _ in range(_ITERATIONS):
        weight = (chance + variance) ** -2.0
        clipped = np.minimum(squares, _CLIP**2 * (chance + variance))
        variance = max(float(np.average(clipped - chance, weights=weight)), 0)
    freedom = float(weight.sum() ** 2 / np.dot(weight, weight)) / length * (_OVERLAP if length > 1 else 1)
    second, fourth = (np.average((squares / (chance + variance)) ** power, weights=weight) for power in (1, 2))
    kurtosis = float(fourth / max(_NORMAL_KURTOSIS * second**2, TINY))
    return _Step(variance, float(np.average(chance, weights=weight)), freedom, kurtosis)
