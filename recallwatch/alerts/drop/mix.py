"""A fall of the whole that is only a change of mix: each segment does as it did, but the weak ones have grown."""

from dataclasses import dataclass

import numpy as np

from recallwatch.alerts.drop.detector import Detector, Scans
from recallwatch.core.arrays import Bools, Floats, Ints, running_sums
from recallwatch.core.times import DAY
from recallwatch.quality.statistics import TINY

_DAYS = 8  # the oldest may have been caught only in part
_MAD_TO_DEVIATION = 1.4826  # for a normal variable
_FEWEST_DAYS = 5  # of baseline
_LASTING = 4.5  # standard errors of a week, to page
_MOST_ODD_DAYS = 3  # that may fail to show it, or have no events
_ONE_DAY = 4.0  # standard errors of a day, for a remark in the timeline


@dataclass(frozen=True)
class MixShifts:
    """The effect of the mix of segments, at each of the times scanned."""

    first: Ints  # [time, day]: the first cohort of the last day, the last two, and so on
    after: Ints
    fall: Floats  # [time, day]: how much of the rate the mix took on that day
    shifted: Bools  # on the last day
    lasted: Bools
    ended: Bools


def mix_shifts(detector: Detector, scans: Scans) -> MixShifts:
    """Measure the mix over mature cohorts only, since the first labels are no fair sample of the segments."""
    normal = scans.normal
    trials, size = detector.trials[: len(normal.mix)], len(normal.mix)
    calm = detector.calm[:size]
    after = np.maximum.accumulate(np.arange(1, size + 1) * calm)[scans.after - 1]
    edges = np.searchsorted(trials.start, trials.end[np.maximum(after - 1, 0), None] - np.arange(_DAYS + 1) * DAY)
    edges[:, 0] = after
    gain = trials.gain(normal.level) * calm
    columns = [gain, gain * normal.mix, trials.hits * calm - trials.count * trials.shown(normal.level) * calm]
    sums = running_sums([*columns, *(column * normal.reference for column in columns[:2])])
    weight, added, excess = sums[:3, edges[:, :-1]] - sums[:3, edges[:, 1:]]
    usual = sums[4, edges[:, -1:]] / np.maximum(sums[3, edges[:, -1:]], TINY)
    fall = np.where(weight > 0, usual - added / np.maximum(weight, TINY), np.nan)
    week = np.nansum(fall * weight, axis=1) / np.maximum(weight.sum(axis=1), TINY)
    spread = _daily_spread(trials.start, gain * normal.reference * (np.arange(size) < edges[0, -1]), normal.mix)
    least = float(detector.rule.least_fall(np.array(normal.level)))
    # Most days must show it, or a few odd ones in a row would pass for a week.
    is_clear = fall >= max(least, _LASTING * spread / np.sqrt(_DAYS))
    lasted = (week >= least) & ((~is_clear).sum(axis=1) <= _MOST_ODD_DAYS)
    lasted &= -excess.sum(axis=1) >= least * weight.sum(axis=1)
    # A day without events, as a weekend may be, says nothing. The others must show a third of it, and the oldest half.
    lasted &= ~(fall < week[:, None] / 3).any(axis=1) & (fall[:, -1] >= week / 2)
    shifted = fall[:, 0] >= max(least, _ONE_DAY * spread)
    return MixShifts(edges[:, 1:], after, fall, shifted, lasted, fall[:, :2].max(axis=1) < least / 2)


def _daily_spread(start: Ints, gain: Floats, mix: Floats) -> float:
    """Return the standard deviation of what the mix adds to a day's rate, from the median absolute deviation."""
    day = np.unique(start // DAY, return_inverse=True)[1]
    weight = np.bincount(day, gain)
    if np.count_nonzero(weight) < _FEWEST_DAYS:
        return np.inf
    daily = np.bincount(day, gain * mix)[weight > 0] / weight[weight > 0]
    return float(_MAD_TO_DEVIATION * np.median(np.abs(daily - np.median(daily))))
