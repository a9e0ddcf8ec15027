"""Bursts: extra misses that pass within two hours while hits hold.

A fraud ring adds misses. When a model breaks, its hits fall too.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from recallwatch.alerts.drop.trials import Trials
from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import DAY, HOUR
from recallwatch.counts.table import run_starts
from recallwatch.quality.statistics import TINY, shortfall, surplus

LONGEST = 2 * HOUR

_USUAL_DAYS = 14  # from which an hour's usual hits and misses are taken
_FEWEST_PERIODS = 12  # with events, before the usual volume counts as known
_BORROWED_DAYS = 0.3  # the weight, in days of its own, that an hour gives to the mean of all hours
_FEWEST_TRIMMED = 3  # days, beyond which the largest is left out
_UNSEEN_MISSES = 1 / _USUAL_DAYS  # added to the usual ones, or every miss would be a burst where they are rare
_WHOLE_DAY = 24  # the slot, after the hours', of a day that is only stored whole
# In standard errors:
_EXTRA_Z = 1.0  # of extra events, from which they may explain a low rate
_LOW_Z = 2.5  # of a low rate, from which a period with extra events is part of a burst
_PEAK_Z = 3.2  # that its worst period must reach; a smaller burst could not page
_SURE_Z = 4.5  # from which a period counts even without extra events
_MOST_CAUGHT = 0.25  # of a burst's extra events
# Two hours can touch three of the clock, but then the outer two share what the middle one has.
_MOST_HOURS, _MOST_PEAKS = 3, 2.4


class Burst(NamedTuple):
    start: int
    end: int
    extra_misses: float


def _is_burst(hits: Floats, count: Floats, usual_hits: Floats, usual_count: Floats, if_all_missed: Floats) -> Bools:
    """Mark where extra events explain a low rate better than lost hits do. That is false where usual is NaN.

    `if_all_missed` are the misses that a dead model would show. Under an audit they are far fewer than `usual_count`.
    """
    with np.errstate(invalid="ignore"):
        extra = np.maximum(surplus(count, usual_count), surplus(count - hits, if_all_missed))
        more_hits = surplus(hits, usual_hits)
        are_missed = (more_hits < _SURE_Z) | (hits - usual_hits < _MOST_CAUGHT * (count - usual_count))
        return (extra > np.maximum(-more_hits, _EXTRA_Z)) & are_missed


class Bursts:
    """Finds bursts among hours, or days where no more is stored. Each is compared only with its past."""

    def __init__(self, trials: Trials, now: float) -> None:
        firsts = run_starts(trials.start // HOUR)
        self._start = start = trials.start[firsts] // HOUR * HOUR
        is_day = trials.end[firsts] - start >= DAY
        self._end = end = start + np.where(is_day, DAY, HOUR)
        hits, misses = (np.add.reduceat(one, firsts) for one in (trials.hits, trials.misses))
        day, slot = np.unique(start // DAY, return_inverse=True)[1], np.where(is_day, _WHOLE_DAY, start // HOUR % 24)
        hit_share, miss_share = trials.hit_share[firsts], trials.miss_share[firsts]
        usual_hits, usual_misses = _usual(hits, hit_share, day, slot), _usual(misses, miss_share, day, slot)
        usual_misses += _UNSEEN_MISSES
        count, usual_count = hits + misses, usual_hits + usual_misses
        self._usual = np.array([usual_hits, usual_count, usual_misses + usual_hits * miss_share / hit_share])

        low = np.nan_to_num(shortfall(hits, count * usual_hits / usual_count, count))
        is_extra = (low > _LOW_Z) & _is_burst(hits, count, *self._usual)
        extra_misses = np.maximum(count - usual_count, 1)
        # An hour that is not over is judged by `explains`.
        suspects = np.flatnonzero((is_extra | (low > _SURE_Z)) & (end <= now))
        is_new_run = (np.diff(suspects) > 1) & (start[suspects[1:]] - end[suspects[:-1]] >= LONGEST)
        inside, self.passed = np.zeros(start.size, np.bool_), list[Burst]()
        for run in np.split(suspects, np.flatnonzero(is_new_run) + 1) if suspects.size else ():
            extra = extra_misses[run]
            is_short = (
                run.size <= (1 if is_day[run].any() else _MOST_HOURS) and extra.sum() <= _MOST_PEAKS * extra.max()
            )
            sums = (one[run].sum() for one in (hits, count, *self._usual))
            if is_short and low[run].max() > _PEAK_Z and _is_burst(*sums):
                inside[run] = True
                self.passed.append(Burst(int(start[run[0]]), int(end[run[-1]]), float(extra.sum())))
        self.cohorts: Bools = np.repeat(inside, np.diff(firsts, append=len(trials)))

    def explains(self, start: float, end: float, hits: float, count: float) -> bool:
        """Return whether a window that ends now looks like a burst, which may yet pass."""
        periods = slice(int(np.searchsorted(self._end, start, side="right")), int(np.searchsorted(self._start, end)))
        part = (end - start) / max((self._end[periods] - self._start[periods]).sum(), 1)
        usual = (np.array(one[periods].sum() * part) for one in self._usual)
        return end - start <= LONGEST and bool(_is_burst(np.array(hits), np.array(count), *usual))


def _usual(amounts: Floats, shares: Floats, day: Ints, slot: Ints) -> Floats:
    """Predict each period's amount from the same hour of the days before, and NaN where too few came before.

    `shares` say how much of each has had the time to come. Hours without events are left out, so that a daily batch is
    set against earlier batches.
    """
    table = np.zeros((2, day.max(initial=0) + 1 + _USUAL_DAYS, _WHOLE_DAY + 1))
    table[:, day + _USUAL_DAYS, slot] = amounts, shares
    earlier = sliding_window_view(table[:, :-1], _USUAL_DAYS, axis=1)
    # The largest is left out, since it may have been a burst itself.
    largest = np.take_along_axis(earlier, earlier[:1].argmax(axis=-1, keepdims=True), axis=-1)[..., 0]
    sums = earlier.sum(axis=-1) - largest * (np.count_nonzero(earlier[1], axis=-1) > _FEWEST_TRIMMED)
    (amount, share), (all_amounts, all_shares) = sums[:, day, slot], sums[..., :_WHOLE_DAY].sum(axis=-1)[:, day]
    borrowed = _BORROWED_DAYS * shares * (slot != _WHOLE_DAY) * (all_shares > 0)
    with np.errstate(invalid="ignore"):
        usual = (amount + borrowed * all_amounts / np.maximum(all_shares, TINY)) / (share + borrowed)
    return np.where(np.arange(day.size) >= _FEWEST_PERIODS, np.maximum(usual, 0) * shares, np.nan)
