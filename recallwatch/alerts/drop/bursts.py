"""Bursts: extra misses that pass within two hours while hits hold.

A fraud ring adds misses. When a model breaks, its hits fall too.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from recallwatch.alerts.drop.trials import Trials
from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import DAY, HOUR
from recallwatch.counts.table import run_starts
from recallwatch.quality.statistics import TINY, shortfall, surplus

LONGEST = 2 * HOUR

_USUAL_DAYS = 15  # that the usual rate and volume are taken from
_BUSY_HOURS = 6  # that show how busy today is
_BUSY_LAG = 3  # they end this many hours back, since the latest may belong to the burst
_BUSY_PRIOR = 20  # hits of a usual day that are added, so that a few do not make it seem busy
_FEWEST_HOURS = 12  # with events, before the usual volume counts as known
# How far a period's hits fall short, in standard errors.
_SUSPECT_Z = 1.5  # joins a run; low, since a run also needs one sure period
_STRONG_Z = 2.5  # counts towards the length of the run
_BROKEN_Z = 3.0  # with lost hits, marks a drop rather than a burst
_SURE_Z = 4.0  # makes its run a burst
_EXTRA_EVENTS_Z = 3.0  # standard errors of extra events, beyond which they are no accident of volume
_MOST_HOURS = 5  # of bursts that follow closely on each other
_MOST_CAUGHT = 0.25  # of a burst's extra events


class Burst(NamedTuple):
    start: int
    end: int
    extra_misses: float


def is_burst(hits: Floats, count: Floats, usual_hits: Floats, usual_count: Floats) -> Bools:
    """Mark where extra events explain a low rate better than lost hits do. That is false where usual is NaN."""
    with np.errstate(invalid="ignore"):
        more, lost = surplus(count, usual_count), -surplus(hits, usual_hits)
        missed = hits - usual_hits < 3 * np.sqrt(usual_hits + 1) + _MOST_CAUGHT * (count - usual_count)
        return (more > np.maximum(lost, 1)) & missed


class Bursts:
    """Finds bursts among hours, or days where no more is stored. Each is compared only with its past."""

    def __init__(self, trials: Trials, least_fall: float, now: float) -> None:
        firsts = run_starts(trials.start // HOUR)
        self._period = np.repeat(np.arange(firsts.size), np.diff(firsts, append=len(trials)))
        self._start = start = trials.start[firsts] // HOUR * HOUR
        whole_day = trials.end[firsts] - start >= DAY
        self._end = start + np.where(whole_day, DAY, HOUR)
        hits, count = np.add.reduceat(trials.hits, firsts), np.add.reduceat(trials.count, firsts)
        days, day = np.unique(start // DAY, return_inverse=True)
        self._before = (
            np.arange(days.size)[:, None] - 1 - np.arange(_USUAL_DAYS) % np.maximum(np.arange(days.size), 1)[:, None]
        )
        rate = self._usual_rate(trials, day[self._period])[day]
        period = trials[firsts]
        shown = np.clip(period.shown(rate), 1e-6, 1 - 1e-6)
        self._usual_hits = self._usual_volume(hits, np.fmin(count * shown, 2 * hits + 2), period, day, whole_day)
        self._usual_count = self._usual_hits / shown
        passed = np.clip((now - start) / (self._end - start), 1 / 60, 1)
        usual_hits, usual_count = self._usual_hits * passed, self._usual_count * passed
        expected = count * shown
        score = np.nan_to_num(shortfall(hits, expected, count)) * (hits < count * period.shown(rate - least_fall))
        self._extra = np.maximum(count - hits - usual_count + usual_hits, 0)
        self._score = score * is_burst(hits, count, usual_hits, usual_count)
        # Hours in which hits were lost. A busy hour beside them is part of the same drop.
        self._broken = (
            (self._score == 0) & (score > _BROKEN_Z) & (np.nan_to_num(surplus(hits, usual_hits)) < -_SUSPECT_Z)
        )
        self._plain = np.nan_to_num(surplus(count, usual_count)) > _EXTRA_EVENTS_Z
        self._runs = self._find_runs()

    def _usual_rate(self, trials: Trials, day: Ints) -> Floats:
        """Return, for each day, the median rate of the days before it. That is NaN for the first."""
        hits = np.bincount(day, trials.hits / trials.hit_share * trials.mature)
        count = hits + np.bincount(day, trials.misses / trials.miss_share * trials.mature)
        judged = np.flatnonzero(count)
        if not judged.size:
            return np.full(count.size, np.nan)
        place = np.arange(judged.size)[:, None]
        medians = np.median((hits[judged] / count[judged])[place - np.arange(_USUAL_DAYS) % (place + 1)], axis=1)
        latest = np.searchsorted(judged, np.arange(count.size)) - 1
        return np.where(latest >= 0, np.clip(medians[latest], 1e-6, 1 - 1e-6), np.nan)

    def _usual_volume(self, hits: Floats, unbroken: Floats, period: Trials, day: Ints, whole_day: Bools) -> Floats:
        """Predict each period's hits without a burst. `unbroken` are those that it would have at the usual rate."""
        hour, share = self._start // HOUR % 24, period.hit_share
        # The first hour began at any minute. Taken as whole, it would make that hour of later days seem busy.
        trust = np.append(1 if whole_day[0] else 0.001, np.ones(day.size - 1))
        tables = np.zeros((2, len(self._before), 24))  # hits, and the share of them that has come
        tables[1] = (np.bincount(day, share) / np.bincount(day))[:, None]
        tables[0, day, hour], tables[1, day, hour] = hits * trust, share * trust
        tables[0, day[whole_day]] = hits[whole_day, None] / 24
        tables[1, 0, : hour[0]] = 0
        sums = tables[:, np.maximum(self._before, 0)].sum(axis=2)
        sums = 2 * sums + np.roll(sums, 1, -1) + np.roll(sums, -1, -1) + 0.05 * sums.mean(axis=-1, keepdims=True)
        usual = sums[0] / np.maximum(sums[1], TINY)
        tables[0, day[~whole_day], hour[~whole_day]] = (unbroken * trust)[~whole_day]
        actual, due = (
            np.cumsum(np.pad(one.ravel(), (_BUSY_HOURS + _BUSY_LAG, 0))) for one in (tables[0], usual * tables[1])
        )
        slot = day * 24 + hour
        busy = (actual[slot + _BUSY_HOURS] - actual[slot] + _BUSY_PRIOR) / (
            due[slot + _BUSY_HOURS] - due[slot] + _BUSY_PRIOR
        )
        found = np.where(whole_day, usual.sum(axis=1)[day], usual[day, hour] * busy) * share
        return np.where((day > 0) & (np.arange(day.size) >= _FEWEST_HOURS), found, np.nan)

    def _find_runs(self) -> list[tuple[int, int, float]]:
        """Return each run of suspect periods: its first, the one after its last, and when it proved to last."""
        suspects = np.flatnonzero(self._score > _SUSPECT_Z)
        apart = self._start[suspects[1:]] - self._end[suspects[:-1]] > LONGEST
        runs = []
        for run in np.split(suspects, np.flatnonzero(apart) + 1) if (self._score > _SURE_Z).any() else ():
            if self._score[run].max() > _SURE_Z:
                lasting_from = self._lasting_from(run[self._score[run] > _STRONG_Z])
                near = slice(*np.searchsorted(self._start, [self._start[run[0]] - HOUR, self._end[run[-1]] + HOUR]))
                if not self._plain[run].any() and self._broken[near].any():
                    lasting_from = min(lasting_from, float(self._start[near][self._broken[near]][0]))
                runs.append((int(run[0]), int(run[-1]) + 1, lasting_from))
        return runs

    def _lasting_from(self, strong: Ints) -> float:
        """Return when a run of strong periods became too long for a burst, or infinity if it never did."""
        start, hourly = self._start[strong], self._end[strong] - self._start[strong] == HOUR
        for at in range(1, min(strong.size, _MOST_HOURS + 1)):
            row = strong[: at + 1][start[: at + 1] - start[at] == (np.arange(at + 1) - at) * HOUR]
            # Two hours can touch three of the clock, but then the outer two share what the middle one has.
            long = row.size > 3 or (row.size == 3 and self._extra[row].sum() > 2.4 * self._extra[row].max())
            if long or at == _MOST_HOURS or not hourly[at]:
                return float(start[at])
        return np.inf

    @property
    def passed(self) -> list[Burst]:
        """Return the bursts that did not last, including one that is under way."""
        found = []
        for first, after, lasting_from in self._runs:
            if lasting_from == np.inf:
                strong = first + np.flatnonzero(self._score[first:after] > _STRONG_Z)
                found.append(
                    Burst(int(self._start[strong[0]]), int(self._end[strong[-1]]), self._extra[first:after].sum())
                )
        return found

    @cached_property
    def cohorts(self) -> Bools:
        """Mark the cohorts inside a burst."""
        inside = np.zeros(self._start.size, np.bool_)
        for first, after, lasting_from in self._runs:
            inside[first:after] |= (self._score[first:after] > _SUSPECT_Z) & (lasting_from == np.inf)
        return inside[self._period]

    @cached_property
    def plain(self) -> Bools:
        """Mark the cohorts with so many extra events that they cannot be a collapse in a small slice."""
        inside = np.zeros(self._start.size, np.bool_)
        for first, after, lasting_from in self._runs:
            run = slice(first, after)
            inside[run] = (self._score[run] > _SUSPECT_Z) & self._plain[run].any() & (self._start[run] < lasting_from)
        return inside[self._period]

    def may_pass(self, time: float) -> bool | None:
        """Return whether the run around `time` could still be a burst, or None if there is no such run."""
        for first, after, lasting_from in self._runs:
            if self._start[first] < time <= self._end[after - 1]:
                return time <= lasting_from
        return None

    def explain(self, start: float, end: float, hits: float, count: float) -> bool:
        """Return whether a window of minutes looks like the beginning of a burst."""
        at = int(np.searchsorted(self._start, end)) - 1
        if any(lasting < end <= self._end[after - 1] + HOUR for _, after, lasting in self._runs):
            return False
        part = np.array([(end - start) / (self._end[at] - self._start[at])])
        return bool(
            is_burst(np.array([hits]), np.array([count]), self._usual_hits[at] * part, self._usual_count[at] * part)[0]
        )
