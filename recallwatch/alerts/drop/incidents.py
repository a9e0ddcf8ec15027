"""What one detector's windows say of a drop: whether there is one, when it began, and whether it is over."""

from dataclasses import dataclass

import numpy as np

from recallwatch.alerts.drop.bursts import LONGEST
from recallwatch.alerts.drop.detector import Detector, Scans
from recallwatch.alerts.drop.windows import Windows
from recallwatch.core.arrays import Floats
from recallwatch.core.times import HOUR

_LIKELY = 9.0  # the starts within this deviance of the likeliest are its range
_RECOVERY = 0.38  # the log-likelihood ratio that ends an alert, as a part of the squared limit that would begin one
_BURST_Z = 3.0  # standard errors, beyond which a window of minutes may be the start of a burst


@dataclass(frozen=True)
class Breach:
    first: int  # the cohort in which it most likely began
    after: int
    start: float
    start_range: tuple[float, float]
    window: Windows  # since then
    score: float
    limit: float
    burst: bool


def breach(detector: Detector, scans: Scans, now: float, judged_from: float) -> Breach | None:
    """Return the drop that the windows show at `now`, dated by its likeliest start, or None.

    Windows that begin before `judged_from` are ignored.
    """
    row, trials = scans.rows[now], detector.trials
    if not scans.breached[row].any():
        return None
    found, after = scans.windows[row], int(scans.after[row])
    breached = scans.breached[row] & (trials.start[found.first] >= judged_from)
    if not breached.any():
        return None
    best = int(np.argmax(np.where(breached, found.score, -np.inf)))
    lost = found.expected - found.hits
    lately = lost[found.seconds <= max(LONGEST + HOUR, found.seconds[0])].max()
    burst = found.score[best] * (1 - lately / lost[best]) < scans.limit[row, best] and may_pass(detector, scans, now)
    if burst and not detector.rule.tell_bursts:
        return None
    # Walking back from the present, the first clear recovery hides any drop before it.
    if (over := recovery(detector, scans, now, float(trials.start[found.first[best]]))) is not None:
        return breach(detector, scans, now, over) if over > judged_from else None
    floor = max(int(found.first[scans.usable[row]].min()), int(np.searchsorted(trials.start, judged_from)))
    firsts = np.arange(
        max(floor, int(np.searchsorted(trials.start, now - 4 * (now - trials.start[found.first[best]]) - LONGEST))),
        after,
    )
    each = scans.normal.sums.windows(firsts, np.array([after]), now)
    # The same allowance for all, or the spread would favour whichever start is earliest.
    deviance = (
        np.maximum(each.shortfall, 0) ** 2
        * found.chance[best]
        / (found.passing[best] + np.minimum(each.lasting, found.lasting[best]))
    )
    deviance *= (found.passing[best] + found.lasting[best]) / (
        found.passing[best] + np.maximum(each.lasting, found.lasting[best])
    )
    at = int(np.argmax(deviance))
    likely = firsts[deviance >= deviance[at] - _LIKELY]
    start = float(trials.start[firsts[at]])
    # The drop may have begun late in the cohort before, too late to show there.
    earliest = max(float(trials.start[max(likely[0] - 1, 0)]), float(trials.start[likely[0]] - each.seconds[at]))
    ends = earliest, min(float(trials.end[likely[-1]]), now)
    return Breach(
        int(firsts[at]),
        after,
        start,
        ends,
        each[at],
        float(found.score[best]),
        float(scans.limit[row, best]),
        bool(burst),
    )


def may_pass(detector: Detector, scans: Scans, now: float) -> bool:
    """Return whether the latest events look like a burst that has not yet lasted."""
    row, trials = scans.rows[now], detector.trials
    found, newest = scans.windows[row], min(float(trials.end[scans.after[row] - 1]), now)
    if (known := detector.bursts.may_pass(newest)) is not None:
        return known
    # One that began minutes ago is still lost in its hour.
    score = np.where(found.seconds < LONGEST / 2, found.shortfall, 0)
    at = int(np.argmax(score))
    start = float(trials.start[found.first[at]])
    return score[at] > _BURST_Z and detector.bursts.explain(
        start, max(newest, start + 1), float(found.hits[at]), float(found.count[at])
    )


def recovery(detector: Detector, scans: Scans, now: float, since: float) -> float | None:
    """Return when the drop that began at `since` ended, or None if that is not about as clear as a page."""
    row, trials, normal = scans.rows[now], detector.trials, scans.normal
    begun, after = int(np.searchsorted(trials.end, since, side="right")), int(scans.after[row])
    if begun >= after:
        return None
    firsts = np.maximum(scans.windows.first[row], begun)
    at_start = np.full(firsts.shape, begun)
    later = normal.sums.windows(firsts, np.array([after]), now, at_start)
    fallen = normal.sums.windows(at_start, np.maximum(firsts, begun + 1), now)
    least = float(detector.rule.least_fall(np.array(normal.level)))
    # Labels may also have been corrected, so that there never was a drop.
    log_odds = np.where(
        firsts > begun, np.minimum(fallen.log_odds, _log_odds(normal.level, least)), _log_odds(normal.level, 2 * least)
    )
    margin = np.minimum(fallen.fall / 3, 1.5 * later.error)
    is_back = later.fall <= np.maximum(detector.rule.least_fall(later.baseline) / 2, margin * (firsts > begun))
    over = is_back & (later.count > 0) & (later.against(log_odds) >= _RECOVERY * scans.limit[row] ** 2)
    return float(trials.start[firsts[over][0]]) if over.any() else None


def _log_odds(level: float, fall: float) -> Floats:
    """Return the change in log odds that a fall from `level` comes to."""
    fallen = max(level - fall, level / 50)
    return np.log(fallen * (1 - level) / (level * (1 - fallen)))
