"""The arrival times of healthy feeds, and how often a silence in them would page."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.counts.rhythm import Rhythm, habit_of

YEAR = 365 * DAY
_HOLIDAYS = 8  # a year, on which an office is closed


def _poisson(rng, start, a_day):
    return start + np.sort(rng.random(rng.poisson(a_day * 365))) * YEAR


def _is_workday(rng, times):
    days = times // DAY
    holidays = rng.choice(np.arange(days.min(), days.max()), _HOLIDAYS)
    return ((days + 3) % 7 < 5) & ~np.isin(days, holidays)


def _office(rng, start, a_day):
    times, zone = _poisson(rng, start, 3 * a_day), rng.integers(-8, 10) * HOUR
    local = times + zone
    return times[_is_workday(rng, local) & (local % DAY >= 9 * HOUR) & (local % DAY < 17 * HOUR)]


def _batches(rng, start, every, workdays=False):
    times = start + np.arange(0, YEAR, every)
    times = times[_is_workday(rng, times)] if workdays else times
    return np.sort(times + rng.exponential(20 * MINUTE, times.size))


FEEDS = {
    "steady, 1,500 a day": lambda rng, start: _poisson(rng, start, 1500),
    "steady, 24 a day": lambda rng, start: _poisson(rng, start, 24),
    "steady, 2 a day": lambda rng, start: _poisson(rng, start, 2),
    "office hours, 300 a day": lambda rng, start: _office(rng, start, 300),
    "office hours, 10 a day": lambda rng, start: _office(rng, start, 10),
    "a daily batch": lambda rng, start: _batches(rng, start, DAY),
    "a batch on workdays": lambda rng, start: _batches(rng, start, DAY, workdays=True),
    "a weekly batch": lambda rng, start: _batches(rng, start, 7 * DAY),
}


class Silences(NamedTuple):
    pages_a_year: float
    stopped_share: float  # of the time, for which the feed counted as stopped
    last_patience: float  # how long a stop at the end would take to page, over twice the longest gap or 15 minutes


def year_of(name, seed):
    """A feed that begins at any time of the week."""
    rng = np.random.default_rng(seed)
    return FEEDS[name](rng, 20_000 * DAY + rng.random() * 7 * DAY)


def silences(times):
    rhythm, pages, stopped = Rhythm(), 0, 0.0
    for time in times.tolist():
        if rhythm.last and time - rhythm.last > 10 * MINUTE and (overdue := time - habit_of([rhythm]).deadline) > 0:
            pages, stopped = pages + 1, stopped + overdue
        rhythm.note(time, time)
    span, bound = times[-1] - times[0], max(2 * np.diff(times).max(), 15 * MINUTE)
    return Silences(pages * YEAR / span, stopped / span, (habit_of([rhythm]).deadline - times[-1]) / bound)


def flight_times(path):
    """The times in a file's first column. An hour with several rows gets them at random within it."""
    column = pd.read_csv(path).iloc[:, 0]
    seconds = (pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_numpy()
    return np.sort(seconds + (column.name == "hour") * 3600 * np.random.default_rng(0).random(seconds.size))
