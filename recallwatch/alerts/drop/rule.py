"""The parameters of a rule that watches for a drop, and the baseline that it measures from."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import logit

from recallwatch.alerts.drop.trials import Trials
from recallwatch.core.arrays import Floats
from recallwatch.core.times import DAY, HOUR
from recallwatch.schema.alert_state import Baseline

FEWEST_LEARNED = 100  # labelled events in a baseline that the rule learns
FEWEST_GIVEN = 30  # and in one whose period the user chose
LEARNED_DAYS = 56  # whole weeks, so that every weekday counts alike
LEARNED_ERROR = 1 / 5  # the largest standard error of a learned baseline, as a share of the drop


def learned_period(trials: Trials, drop: float) -> tuple[float, float]:
    """Return the period of a learned baseline: the first eight weeks, or longer if those have too few labels.

    The period never moves on, so a slow decline never becomes normal.
    """
    if not len(trials):
        return np.inf, np.inf
    # Two more hits and misses keep a lucky run from seeming exact.
    hits, misses = np.cumsum(trials.hits) + 2, np.cumsum(trials.misses) + 2
    odds = hits / misses * np.cumsum(trials.miss_share) / np.cumsum(trials.hit_share)
    error = odds / (1 + odds) ** 2 * np.sqrt(1 / hits + 1 / misses)
    enough = np.flatnonzero((error <= LEARNED_ERROR * drop) & (np.cumsum(trials.rows) >= FEWEST_LEARNED))
    weeks = (trials.start[0] // DAY + LEARNED_DAYS) * DAY
    return float(trials.start[0]), float(max(weeks, -(-trials.end[enough[0]] // DAY) * DAY)) if enough.size else np.inf


def measure_baseline(trials: Trials) -> Baseline | None:
    """Return the rate of these cohorts with its standard error, or None if they have too few labels."""
    value = trials.rate()
    if value is None or trials.rows.sum() < FEWEST_GIVEN:
        return None
    count = trials.count
    daily = np.bincount(np.unique(trials.start // DAY, return_inverse=True)[1], count)
    days = float(count.sum() ** 2 / np.dot(daily, daily))
    shown = trials.shown(inside := float(np.clip(value, 1e-6, 1 - 1e-6)))
    error = float(np.sqrt(np.dot(count, shown * (1 - shown)) + 2) / trials.gain(inside).sum())
    return Baseline(round(value, 6), round(error, 6), round(days, 2), int(trials.start[0]), int(trials.end[-1]))


# Until its history shows otherwise, a model's log odds are taken to vary by day with this standard deviation.
_PRIOR = 0.2  # at a recall of 0.8, that is 0.032
_GIVEN_PRIOR = 1 / 20  # as a part of the drop: whoever gives a baseline expects the model to stay near it
COLLAPSE = 3 / 4  # a fall by this part of a rate matters, however small the rate, and is never ordinary
_LEAST_LEFT = 1 / 50  # of a rate, after the largest fall that is reckoned with


@dataclass(frozen=True)
class DropRule:
    drop: float
    budget: float = 1  # false alarms a year
    wobble: float | None = None
    baseline: Baseline | tuple[float, float] | None = None  # a number, a period, or to be learned
    stale_after: float = 2 * DAY
    learn_from: float = -math.inf
    tell_bursts: bool = False
    factor: float | None = None  # in place of `drop`: the odds must fall to this part
    collapse: bool = False  # only a fall much larger than `drop` counts
    fewest_rows: int = 100  # in a measured baseline

    def least_fall(self, rate: Floats) -> Floats:
        """Return the smallest fall from `rate` that may page, however significant a smaller one is."""
        if self.factor is not None:
            return rate - rate / (rate + (1 - rate) * self.factor)
        if self.collapse:  # three times `drop`, but at least a quarter of the rate
            return np.clip(3 * self.drop, rate / 4, COLLAPSE * rate)
        return np.minimum(self.drop / 2, COLLAPSE * rate)

    def fall_in_log_odds(self, level: float, fall: float) -> float:
        return float(logit(level) - logit(max(level - fall, level * _LEAST_LEFT)))

    def prior(self, level: float, seconds: float) -> float:
        """Return the standard deviation of the log odds to assume, given a history of this many seconds."""
        if isinstance(self.baseline, Baseline) and self.baseline.start is None and self.factor is None:
            return _GIVEN_PRIOR * self.drop / (level * (1 - level))
        # Events that are only minutes apart share their hour and their day.
        return _PRIOR * float(np.interp(seconds, [HOUR, 3 * HOUR], [0.5, 1]))
