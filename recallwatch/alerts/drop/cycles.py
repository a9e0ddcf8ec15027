"""How a rate moves with the hour of the day and the day of the week."""

from dataclasses import dataclass, field

import numpy as np
from scipy.special import expit, logit

from recallwatch.alerts.drop.spread import HALF, Hours, log_odds_shift
from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import DAY, HOUR
from recallwatch.quality.statistics import TINY

_FEWEST_DAYS = 3  # from which an hourly cycle is learned
_FEWEST_WEEKS = 2  # and a weekly one


@dataclass(frozen=True)
class Cycles:
    """What each hour and weekday, in UTC, adds to the log odds."""

    by_hour: Floats = field(default_factory=lambda: np.zeros(24))
    by_weekday: Floats = field(default_factory=lambda: np.zeros(7))

    def applied(self, rates: Floats, start: Ints, end: Ints) -> Floats:
        """Return the rates of these cohorts with the cycles added."""
        by_hour = self.by_hour[start // HOUR % 24] * (end - start < DAY)
        return expit(logit(rates) + by_hour + self.by_weekday[start // DAY % 7])


def learn_cycles(hours: Hours, first_day: int, by_the_day: Bools) -> Cycles:
    """Learn the cycles. `first_day` counts from the epoch, and `by_the_day` marks days that have no hours."""
    count, hits, expected, _ = hours
    by_hour, by_weekday, hourly = np.zeros(24), np.zeros(7), ~by_the_day[: len(count)]
    if np.count_nonzero(count[hourly].any(axis=1)) >= _FEWEST_DAYS:
        by_hour = _effects(hits[hourly], expected[hourly], count[hourly])
    if np.count_nonzero(count.any(axis=1)) >= 7 * _FEWEST_WEEKS:
        lead = first_day % 7
        padding = lead, -(lead + len(count)) % 7
        by_weekday = _effects(*(np.pad(one.sum(axis=1), padding).reshape(-1, 7) for one in (hits, expected, count)))
    return Cycles(by_hour, by_weekday)


def _effects(hits: Floats, expected: Floats, count: Floats) -> Floats:
    """Return each column's shift in log odds, shrunk by the share of it that may be chance. A row is one cycle."""
    totals = hits.sum(axis=0), expected.sum(axis=0), count.sum(axis=0)
    columns, cells = np.count_nonzero(totals[2]), np.count_nonzero(count)
    if columns < 2 or cells <= columns + 1:
        return np.zeros(count.shape[1])
    effect = log_odds_shift(*totals) - log_odds_shift(*(one.sum() for one in totals))
    # The rows show how far a column's total strays, which is further than chance alone would take it.
    share = np.clip(totals[0] / np.maximum(totals[2], TINY), 0, 1)
    binomial = (totals[0] + HALF) * (totals[2] - totals[0] + HALF) / (totals[2] + 2 * HALF)
    residuals = hits - expected - count * (share - totals[1] / np.maximum(totals[2], TINY))
    residuals -= count * residuals.sum(axis=1, keepdims=True) / np.maximum(count.sum(axis=1, keepdims=True), TINY)
    dispersion = max(float((residuals**2).sum() / binomial.sum()) * cells / (cells - columns), 1)
    noise = dispersion / binomial
    # A cycle must stand out from chance by a standard error before any of it is believed.
    excess = float((effect**2 / noise).sum()) - (columns - 1) - np.sqrt(2 * (columns - 1))
    signal = max(excess, 0) / float((1 / noise).sum())
    return effect * signal / (signal + noise)
