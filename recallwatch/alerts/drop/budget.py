"""Shares a rule's budget of false alarms among windows of all lengths, from a minute to a year."""

import numpy as np
from scipy.special import ndtri

from recallwatch.alerts.drop.rule import DropRule
from recallwatch.alerts.drop.spread import Spread
from recallwatch.alerts.drop.trials import Trials
from recallwatch.core.arrays import Floats
from recallwatch.core.times import DAY, HOUR, MINUTE

YEAR = 365.25 * DAY
# Each is about a fifth longer than the one before, so that one of them fits any drop closely.
LENGTHS = np.concatenate(
    [
        np.array([1, 2, 3, 4, 6, 8, 11, 15, 20, 26, 34, 45]) * MINUTE,
        np.unique(np.rint(np.geomspace(1, 365 * 24, 48))) * HOUR,
    ]
)
_BY_THE_DAY = 14 * DAY  # longer windows begin at midnight, since older events may be read only by the day

_FEWEST_EVENTS = 3  # a window is taken to be at least long enough for this many
_USUAL_LIMIT = 4  # standard errors, near enough, at which a window pages
_LOWEST_LIMIT = 3.2  # and the fewest, however generous the budget
_CHANCES = 18  # independent ones that a window has within its own length, with the lengths near it; set by simulation
_LEAST_RENEWED = 0.3  # of a window, when it moves on by its own length
_PATIENCE = 8 * DAY  # longer windows get less of the budget


def window_starts(newest: Floats) -> Floats:
    """Return when the window of each length begins. All but the shortest begin where stored buckets do."""
    grain = np.where(LENGTHS < HOUR, MINUTE, np.where(LENGTHS <= _BY_THE_DAY, HOUR, DAY))
    return np.ceil((newest - LENGTHS) / grain) * grain


def limits(week: Trials, level: float, spread: Spread, rule: DropRule) -> Floats:
    """Return, for each of `LENGTHS`, the z-score at which a window pages. `week` shows the volume.

    Most of the budget goes to the lengths at which the drop that matters, twice the least fall, just shows.
    """
    shown, span = week.shown(level), float(week.end[-1] - week.start[0])
    chance = span / np.dot(week.count, shown * (1 - shown))  # the sampling variance of one second's log odds
    seconds = np.maximum(LENGTHS, _FEWEST_EVENTS * span / week.count.sum())
    variance, doubled = (chance / one + spread.over(one) for one in (seconds, 2 * seconds))
    matters = rule.fall_in_log_odds(level, 2 * float(rule.least_fall(np.array(level))))
    detectable = _USUAL_LIMIT * np.sqrt(variance) / matters  # 1 where that drop just shows
    # Shorter windows still find larger drops. Longer ones add only drops that matter little, so their share falls fast.
    share = np.where(detectable > 1, 1 / detectable, detectable**3)
    # A false alarm takes about its window's length to end.
    share *= np.minimum(_PATIENCE / seconds, 1)
    share /= np.dot(share * (seconds == LENGTHS), np.gradient(np.log(LENGTHS))) or share.sum()
    # Each length's share is divided among its chances to page in a year. It has fewer where the spread outweighs
    # chance, since a window that moves on a little is then nearly the same window.
    renewed = np.clip(2 * (1 - doubled / variance), _LEAST_RENEWED, 1)
    chances = _CHANCES * renewed**2 * YEAR / seconds
    return np.maximum(-ndtri(np.minimum(rule.budget * share / chances, 0.5)), _LOWEST_LIMIT)


def limit_at(limits: Floats, seconds: Floats) -> Floats:
    return np.interp(np.log(seconds), np.log(LENGTHS), limits)
