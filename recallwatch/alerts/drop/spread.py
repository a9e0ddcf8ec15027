"""How far a healthy model's true rate varies over an hour, a day or a week: the allowance for windows of each length.

For each of a few lengths, every window of the history is set against what was expected of it. What chance does not
explain is the spread. The allowance is that spread, widened for how little history it rests on, and again if the worst
windows were worse than a normal curve would make them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtri, stdtrit

from recallwatch.core.arrays import Bools, Floats, Ints, running_sums
from recallwatch.core.times import DAY, HOUR
from recallwatch.quality.statistics import TINY, shortfall

LENGTHS = np.array([1, 3, 8, 24, 72])  # in hours
_STRIDES = (1, 1, 2, 6, 12)  # hours between the windows of each length
A_DAY = 3  # the index of 24 hours in LENGTHS
_TREND_DAYS = 29  # the width of the running median
_STEP = 0.8  # a step that explains this share of the variation is a drop
_TAIL = 3e-5  # about the chance at which a window pages
_CAP = 4.0  # no window teaches more than one this many standard errors out
_INCIDENT = 5.5  # standard errors, beyond which a past fall may be an incident
_APART = 1.7  # it is one only if it is this many times as far out as the next
_MOST_INCIDENTS = 3  # more falls than this are the model's habit
# These shape the widening for heavy tails. They were set by simulation.
_SLACK = 0.7  # how far the worst stretches may pass a normal curve's before any widening
_POWER = 5.0  # how steeply it grows beyond that
_MOST_WIDENED = 12.0
_LEAST_WIDENED = (0.8, 0.8, 0.6, 0.05, 0)  # by length, as a share of the spread
_HANDED_ON = 0.7  # the power of one length's widening that the next inherits
_PERSISTENCE = 0.75  # past the longest length, the spread falls by this power of the length; 1 if days were independent
_CAUTIOUS_DAYS = 7  # the prior holds in full until every weekday has been seen


@dataclass(frozen=True)
class Spread:
    """Variances of the true rate over windows of `LENGTHS`."""

    measured: Floats
    allowed: Floats

    def over(self, seconds: Floats) -> Floats:
        """Return the variance to allow for the true rate of windows this many seconds long."""
        hours = np.maximum(seconds / HOUR, 1e-9)
        # An hour's spread may come from a few bad minutes.
        within = self.measured[0] * (np.clip(1 / hours, 1, 4) - 1)
        part = np.minimum(LENGTHS[-1] / hours, 1)
        carried = min(self.measured[-1], self.allowed[-1]) * (part**_PERSISTENCE - part)
        return np.exp(np.interp(np.log(hours), np.log(LENGTHS), np.log(self.allowed + 1e-12))) * part + carried + within


def given_spread(wobble: float) -> Spread:
    """Return the spread of a model whose every day has a rate of its own, with this standard deviation."""
    return Spread(np.zeros(LENGTHS.size), wobble**2 * np.minimum(DAY / HOUR / LENGTHS, 1))


@dataclass(frozen=True)
class Hours:
    """The history as [day, hour] tables. A day that is only stored whole is all in its first hour."""

    count: Floats
    expected: Floats
    excess: Floats  # hits over those expected
    gain: Floats
    chance: Floats  # the variance of the hits
    hourly: Bools  # by day


def learn_spread(hours: Hours, prior: float, days: float) -> Spread:
    """Learn the spread from so many `days`. `prior` is the standard deviation to assume until they tell."""
    excess = hours.excess - _step(hours) * hours.gain
    excess -= _trend(excess, hours.gain)[:, None] * hours.gain
    windows = _Windows(hours, excess)
    if incidents := windows.incidents():
        windows = _Windows(hours, excess, incidents)
    measured, allowed = np.zeros(LENGTHS.size), np.zeros(LENGTHS.size)
    most = prior**2
    for at in range(A_DAY + 1):
        measured[at], surely, wanted = windows.spread(at)
        # With little history the doubt has no bound, and nothing could ever page. Shorter windows show what to fear.
        most = max(prior**2, 4 * surely, min(most, allowed[at - 1] if at else 0))
        allowed[at] = min(wanted, most)
    # Longer windows are few, so they are asked only how far one day's luck carries over to the next.
    measured[-1] = windows.spread(LENGTHS.size - 1)[0]
    allowed[-1] = allowed[A_DAY] * windows.carried_over()
    # A weekend that has not been seen yet may be unlike anything that has.
    allowed = np.maximum(allowed, prior**2 * min(_CAUTIOUS_DAYS / max(days, 1), 1) ** 3 * np.minimum(24 / LENGTHS, 1))
    # A short window lies in a day, and has that day's luck too.
    return Spread(measured, np.maximum.accumulate(allowed[::-1])[::-1])


def _step(hours: Hours) -> Floats:
    """Return the offset of a clear fall that still goes on. That is a drop, loaded with the history."""
    used = np.flatnonzero(hours.gain)
    step = np.zeros(hours.gain.shape)
    if used.size > 2:
        gain, excess = hours.gain.flat[used], hours.excess.flat[used]
        excess = excess - gain * excess.sum() / gain.sum()
        before, gained = np.cumsum(gain)[:-1], np.cumsum(excess)[:-1]
        falls = gained * (1 / before + 1 / np.maximum(gain.sum() - before, TINY))
        at = int(np.argmax(falls * np.maximum(gained, 0)))
        noise = hours.chance.flat[used] / gain
        beyond_chance = (excess**2 / gain - noise).sum()
        explained, day = falls[at] * max(gained[at], 0), used[: at + 1] // 24
        daily = np.bincount(day, gain[: at + 1])
        earlier = (
            np.bincount(day, excess[: at + 1] - gain[: at + 1] * gained[at] / before[at])[daily > 0] ** 2
            / daily[daily > 0]
        )
        # It must be nearly all of the variation, or stand far out from that of the days before it.
        needed = min(_STEP * beyond_chance, _INCIDENT**2 * earlier.mean() if earlier.size >= _CAUTIOUS_DAYS else np.inf)
        if explained > max(needed, _INCIDENT**2 * noise.mean()):
            step.flat[used[at + 1 :]] = -falls[at]
    return step


def _trend(excess: Floats, gain: Floats) -> Floats:
    """Return each day's running median. It follows a lasting change, which must not be learned as variation."""
    gain = gain.sum(axis=1)
    used = np.flatnonzero(gain)
    trend = np.zeros(len(gain))
    if used.size > _TREND_DAYS // 2:
        rates = excess.sum(axis=1)[used] / gain[used]
        padded = np.pad(rates, _TREND_DAYS // 2, mode="reflect")
        trend[used] = np.sort(np.lib.stride_tricks.sliding_window_view(padded, _TREND_DAYS))[:, _TREND_DAYS // 2]
    return trend


class _Windows:
    """All the history's windows of each of `LENGTHS`, with the variation that chance does not explain."""

    def __init__(self, hours: Hours, excess: Floats, without: Sequence[slice] = ()) -> None:
        coarse = hours.gain * ~hours.hourly[:, None]
        table = np.stack([hours.count, hours.expected, excess, hours.gain, hours.chance, coarse]).reshape(6, -1)
        for part in without:
            table[:, part] = 0
        # About the pooled rate, as the baseline is.
        table[2] -= table[3] * table[2].sum() / max(table[3].sum(), TINY)
        used = np.flatnonzero(table[3])
        self._span = (int(used[0]), int(used[-1]) + 1) if used.size else (0, 0)
        self._sums = running_sums(table)
        self._fits = [self._fit(length, stride) for length, stride in zip(LENGTHS.tolist(), _STRIDES, strict=True)]

    def _fit(self, length: int, stride: int) -> tuple[Ints, Floats, float, float, float]:
        """Fit the windows of one length.

        Return each window's first hour and z-score, the spread, the typical sampling variance, and the degrees of
        freedom.
        """
        first = np.arange(self._span[1] - length, self._span[0] - 1, -stride)[::-1]
        sums = self._sums[:, first + length] - self._sums[:, first]
        use = (sums[0] > 1e-6) & (sums[4] > 1e-9) & ((length >= 24) | (sums[5] < 1e-6))
        first, (count, expected, excess, gain, chance, _) = first[use], sums[:, use]
        if not first.size:
            return first, excess, 0.0, 0.0, 0.0
        square, noise = (excess / gain) ** 2, chance / gain**2
        spread = max(float(np.median(square)) / 0.455 - float(np.median(noise)), 0)
        for _ in range(4):
            total = noise + spread
            weight = total**-2
            spread = max(float(np.dot(weight, np.minimum(square, _CAP**2 * total) - noise) / weight.sum()), 0)
        binomial = np.maximum(expected * (1 - expected / count), 1e-9)
        scores = shortfall(expected + excess, expected, count) / np.sqrt((chance + gain**2 * spread) / binomial)
        # Overlapping windows tell about half as much again as those that lie apart.
        apart = weight.sum() ** 2 / np.dot(weight, weight) * stride / length
        freedom = apart * (1.4 if length > 1 else 1) - 1
        freedom /= 1 + 0.5 / np.average(binomial, weights=weight)  # a window that seldom holds a miss tells less
        return first, scores, spread, float(np.dot(weight, noise) / weight.sum()), freedom

    def incidents(self) -> list[slice]:
        """Return the hours of the few worst falls, if they stand too far from all others to be normal variation."""
        found = []
        for length, (first, scores, _, _, freedom) in zip(LENGTHS.tolist(), self._fits, strict=True):
            if freedom >= 6 and scores.max() > _INCIDENT:
                begins, ends = np.flatnonzero(np.diff(scores > 2, prepend=False, append=False)).reshape(-1, 2).T
                peaks = np.maximum.reduceat(scores, begins)
                worst = np.argsort(-peaks)[: _MOST_INCIDENTS + 1]
                ranked = np.append(peaks[worst], 0)[: _MOST_INCIDENTS + 1]
                apart = np.flatnonzero(ranked[:-1] > np.maximum(_INCIDENT, _APART * ranked[1:]))
                found += [
                    slice(first[begins[at]], first[ends[at] - 1] + length) for at in worst[: apart.max(initial=-1) + 1]
                ]
        return found

    def spread(self, at: int) -> tuple[float, float, float]:
        """Return one length's spread as measured, a lower bound on it, and what is safe to allow."""
        *_, spread, noise, freedom = self._fits[at]
        if freedom < 1:
            return spread, 0.0, np.inf
        total = noise + spread
        widened = float(stdtrit(freedom, _TAIL) / ndtri(_TAIL)) ** 2
        # Real variation is seldom normal, even if the history has not shown it yet.
        heavy = max(self._heavy_tails[at], 1 + _LEAST_WIDENED[at] * spread / total)
        surely = max(total * heavy / (1 + 2 * np.sqrt(2 / freedom)) - noise, 0)
        return spread, surely, total * widened * heavy - noise

    def carried_over(self) -> float:
        """Return the share of a day's spread that is left in the longest windows."""
        independent = float(LENGTHS[A_DAY] / LENGTHS[-1])
        (*_, day, day_noise, _), (*_, longest, noise, freedom) = self._fits[A_DAY], self._fits[-1]
        if freedom < 4:
            return independent
        return float(np.clip((longest + noise) / (day + day_noise), independent, 1))

    @cached_property
    def _heavy_tails(self) -> list[float]:
        """Return each length's widening. A long window holds the short ones, and so has some of their tail."""
        found = [1.0]
        for length, (first, scores, *_) in zip(LENGTHS.tolist(), self._fits, strict=True):
            found.append(max(self._heavy_tail(first, scores, length), found[-1] ** _HANDED_ON))
        return found[1:]

    @staticmethod
    def _heavy_tail(first: Ints, scores: Floats, length: int) -> float:
        """Return the factor to widen a variance by, from how the three worst stretches compare with a normal's."""
        apart = first.size * _STRIDES[LENGTHS.tolist().index(length)] / length
        if apart < 10:
            return 1.0
        stretch = first // max(2 * length, 12)
        worst = np.sort(np.maximum.reduceat(scores, np.flatnonzero(np.diff(stretch, prepend=-1))))[::-1][:3]
        normal = -ndtri((np.arange(worst.size) + 0.6) / (apart * (2.5 if length > 1 else 1)))
        return float(
            np.clip((max(worst.mean(), 0) / (normal.mean() + _SLACK / normal.mean())) ** _POWER, 1, _MOST_WIDENED)
        )
