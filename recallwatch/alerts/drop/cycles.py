"""How a rate moves with the hour of the day and the day of the week."""

from dataclasses import dataclass, field

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import DAY, HOUR
from recallwatch.quality.statistics import TINY

_FEWEST_DAYS = 2
_FEWEST_WEEKS = 2


@dataclass(frozen=True)
class Cycles:
    """What each hour and weekday, in UTC, adds to the rate."""

    by_hour: Floats = field(default_factory=lambda: np.zeros(24))
    by_weekday: Floats = field(default_factory=lambda: np.zeros(7))

    def at(self, start: Ints, end: Ints) -> Floats:
        return self.by_hour[start // HOUR % 24] * (end - start < DAY) + self.by_weekday[start // DAY % 7]


def learn_cycles(first_day: int, excess: Floats, gain: Floats, hourly: Bools) -> tuple[Cycles, Floats]:
    """Learn the cycles from [day, hour] tables of excess hits, and of their derivative by the rate.

    Also return what the cycles add to each hour when learned without its own day. The residuals are then as large as
    they will be on days to come.
    """
    by_hour, fitted = np.zeros(24), np.zeros_like(excess)
    weight = gain * hourly[:, None]
    if np.count_nonzero(weight.any(axis=1)) >= _FEWEST_DAYS:
        own_day = excess.sum(axis=1, keepdims=True) / np.maximum(gain.sum(axis=1, keepdims=True), TINY)
        by_hour, fitted = _effects(excess * hourly[:, None] - own_day * weight, weight, smooth=True)
        fitted *= hourly[:, None]
    lead, days = first_day % 7, len(excess)
    weeks = [
        np.pad(one.sum(axis=1), (lead, -(lead + days) % 7)).reshape(-1, 7) for one in (excess - fitted * gain, gain)
    ]
    if np.count_nonzero(weeks[1]) < 7 * _FEWEST_WEEKS:
        return Cycles(by_hour), fitted
    by_weekday, daily = _effects(weeks[0], weeks[1], smooth=False)
    return Cycles(by_hour, by_weekday), fitted + daily.ravel()[lead : lead + days, None]


def _effects(excess: Floats, gain: Floats, smooth: bool) -> tuple[Floats, Floats]:
    """Return each column's effect, shrunk by the share of it that is chance, and the same leaving out each row."""
    total, weight = excess.sum(axis=0), gain.sum(axis=0)
    total = total - weight * total.sum() / weight.sum()
    mean = total / np.maximum(weight, TINY)
    cells, columns = np.count_nonzero(gain), np.count_nonzero(weight)
    if cells <= columns + 1 or columns < 2:
        return np.zeros_like(mean), np.zeros_like(excess)
    within = ((excess - gain * mean) ** 2 / np.maximum(gain, TINY)).sum() / (cells - columns)
    between = (total * mean).sum() / (columns - 1)
    # A cycle must stand out from chance by a standard error before any of it is believed.
    signal = between - within * (1 + np.sqrt(2 / (columns - 1)))
    if signal <= 0:
        return np.zeros_like(mean), np.zeros_like(excess)
    prior = max(within / signal, 1e-9) * weight.sum() / columns
    if smooth:
        # Neighbouring hours are alike, so they lend each other evidence where each has too little.
        lend = prior / (prior + weight.mean())
        total, weight, excess, gain = (
            one + lend * (np.roll(one, 1, -1) + np.roll(one, -1, -1)) for one in (total, weight, excess, gain)
        )
    return total / (weight + prior), (total - excess) / (weight - gain + prior)
