"""What one detector's windows say of a drop: whether there is one, when it began, and whether it is over."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from recallwatch.alerts.drop.bursts import LONGEST
from recallwatch.alerts.drop.detector import WEEK, Detector, Scans
from recallwatch.alerts.drop.rule import COLLAPSE, LEARNED_ERROR
from recallwatch.alerts.drop.windows import Comparison
from recallwatch.core.arrays import Floats, Ints
from recallwatch.quality.statistics import TINY

_LIKELY = 9.0  # the starts whose squared z-score is within this of the likeliest's are its range
_SEARCHED = 4  # times the length of the window that paged, in which its start is looked for
_RECOVERY = 0.76  # the evidence that ends an alert, as a part of that which would begin one
_LEFT_OVER = 1 / 3  # of a fall, the most that may remain after a recovery, and only if chance can explain it
_CHANCE_Z = 1.5  # standard errors that chance readily explains
_CLEAR_Z = 3.0  # and that it seldom does, although they are too few to page
_ORDINARY_Z = 2.0  # a fall that has shrunk to fewer standard errors than this was ordinary variation


class Breach(NamedTuple):
    start: float
    start_range: tuple[float, float]
    score: float
    limit: float
    burst: bool = False


def breach(detector: Detector, scans: Scans, now: float, judged_from: float) -> Breach | None:
    """Return the drop that the windows show at `now`, dated by its likeliest start, or None.

    Windows that begin before `judged_from` are ignored.
    """
    row, trials = scans.rows[now], detector.trials
    if not scans.breached[row].any():
        return None
    firsts, after = scans.first[row], int(scans.after[row])
    if not (breached := scans.breached[row] & (trials.start[firsts] >= judged_from)).any():
        return None
    best = int(np.argmax(np.where(breached, scans.score[row], -np.inf)))
    # Walking back from the present, the first clear recovery hides any drop before it.
    if (over := recovery(detector, scans, now, began := float(trials.start[firsts[best]]))) is not None:
        return breach(detector, scans, now, over) if over > judged_from else None
    earliest = max(
        now - _SEARCHED * (now - began) - LONGEST, judged_from, trials.start[firsts[scans.usable[row]].min()]
    )
    starts = np.arange(np.searchsorted(trials.start, earliest), after)
    found = scans.normal.since(starts, after, now)
    return _dated(
        detector, found, starts, firsts[best], now, float(scans.score[row, best]), float(scans.limit[row, best])
    )


def deeper(detector: Detector, scans: Scans, now: float, began: float, since: float) -> Breach | None:
    """Return a collapse that began after `since`, on top of a drop that `began` earlier, or None."""
    row, trials, normal = scans.rows[now], detector.trials, scans.normal
    # The cohort in which the drop began may be partly healthy, so it does not show the fallen level.
    begun, firsts, after = detector.cohort_at(began) + 1, scans.first[row], int(scans.after[row])
    # A collapse from a level that has fallen is a fall from the baseline too, unless that is too uncertain to show one.
    later = (scans.score[row] > _ORDINARY_Z) & (trials.start[firsts] >= since) & (firsts > begun)
    if not later.any():
        return None

    def against_the_drop(starts: Ints) -> Comparison:
        window, before = normal.judged.between(starts, after, now), normal.judged.between(begun, starts, now)
        return Comparison(window, before, normal.variation.spread)

    found, limit = against_the_drop(firsts[later]), scans.limit[row, later]
    is_large = found.fall >= replace(detector.rule, collapse=True).least_fall(normal.level_before(found))
    if not (breached := is_large & (found.score >= limit)).any():
        return None
    best, starts = int(np.argmax(np.where(breached, found.score, -np.inf))), np.arange(firsts[later].min(), after)
    return _dated(detector, against_the_drop(starts), starts, firsts[later][best], now, found.score[best], limit[best])


def _dated(
    detector: Detector, found: Comparison, starts: Ints, paged: int, now: float, score: float, limit: float
) -> Breach | None:
    """Date a drop among the windows from `starts` on, of which that from `paged` paged. A burst gives None."""
    trials, own = detector.trials, int(paged - starts[0])
    # The same allowance for all, or ordinary variation would favour whichever start is earliest.
    evidence = found.deviance * (found.shift < 0) * min(score**2 / max(found.deviance[own], TINY), 1)
    at, newest = int(np.argmax(evidence)), min(float(trials.end[starts[-1]]), now)
    likely, start = starts[evidence >= evidence[at] - _LIKELY], float(trials.start[starts[at]])
    since = trials[starts[at] : starts[-1] + 1]
    is_burst = detector.bursts.explains(start, max(newest, start + 1), since.hits.sum(), since.count.sum())
    if is_burst and not detector.rule.tell_bursts:
        return None
    # The drop may have begun late in the cohort before, too late to show there.
    earliest = max(float(trials.start[max(likely[0] - 1, 0)]), float(trials.start[likely[0]] - (newest - start)))
    return Breach(start, (earliest, min(float(trials.end[likely[-1]]), now)), float(score), float(limit), is_burst)


def recovery(detector: Detector, scans: Scans, now: float, began: float) -> float | None:
    """Return when the drop that `began` at some time ended, or None if that is not about as clear as a page."""
    row, normal, rule = scans.rows[now], scans.normal, detector.rule
    begun, after = detector.cohort_at(began), int(scans.after[row])
    if begun >= after:
        return None
    firsts = np.maximum(scans.first[row], begun)
    window = normal.judged.between(firsts, after, now)
    later = normal.against_baseline(window, begun, now)
    fallen = normal.since(np.full(firsts.size, begun), np.maximum(firsts, begun + 1), now)
    least = rule.least_fall(normal.level_before(later))
    is_back = (later.fall <= least / 2) | ((later.score <= _CHANCE_Z) & (later.fall <= _LEFT_OVER * fallen.fall))
    if not (is_back := is_back & (window.total > 0)).any():
        return None
    # Labels may also have been corrected, so that there never was a drop. It is then taken to be one that matters.
    smallest, matters = (-rule.fall_in_log_odds(normal.level, times * float(least[0])) for times in (1, 2))
    depth = np.where(firsts > begun, np.minimum(fallen.shift, smallest), matters)
    usual = later.before.shift if later.before else 0
    # The baseline's error is left out, since it never averages out and could keep an alert from ending.
    as_usual, as_fallen = (_misfit(later, usual + shift) for shift in (0, depth))
    over = is_back & (as_fallen - as_usual >= _RECOVERY * scans.limit[row] ** 2)
    return float(detector.trials.start[firsts[over][0]]) if over.any() else None


def _misfit(found: Comparison, shift: Floats | float) -> Floats:
    """Return the squared z-score of windows against log odds that are so much above the usual ones."""
    window = found.window
    return Comparison(window._replace(expected=window.hits_at(shift)), None, found.spread).score ** 2


def was_ordinary(detector: Detector, scans: Scans, now: float, began: float, paged: float) -> bool:
    """Return whether all events since a drop `began` now look like ordinary variation, and so do the latest ones."""
    row, begun = scans.rows[now], detector.cohort_at(began)
    if begun >= (after := int(scans.after[row])):
        return False
    # An hour that is taken for a burst is left out, and the few minutes after it must not speak for the whole drop.
    excused = detector.trials.end[begun:after][detector.in_burst[begun:after]]
    if excused.size and now - excused[-1] < LONGEST:
        return False
    found = scans.normal.since(np.append(begun, np.maximum(scans.first[row], begun)), after, now)
    # Doubt about the labels still to come is no such evidence, and nor is the lack of a baseline.
    score, is_collapse = found.score_with(found.variation), found.fall >= COLLAPSE * scans.normal.level_before(found)
    if not detector.is_usable(found)[0] or is_collapse[0] or is_collapse[1:][score[1:] > _ORDINARY_Z].any():
        return False
    # A real fall grows clearer as its evidence doubles. One that is only a lucky baseline does not.
    is_overdue = _is_slight(detector, found) and now - paged >= max(WEEK, paged - began)
    return bool(score[0] < (_CLEAR_Z if is_overdue else _ORDINARY_Z) and score.max() < _CLEAR_Z)


def _is_slight(detector: Detector, found: Comparison) -> bool:
    """Return whether the baseline rests on so few days or labels that it may be high by luck."""
    before = found.before
    return bool(before and (before.seconds[0] < WEEK or before.error[0] > LEARNED_ERROR * detector.rule.drop))


def has_fallen(detector: Detector, scans: Scans, now: float, since: float) -> bool:
    """Return whether the rate since some time is lower by the drop that matters, clearly but not enough to page."""
    found = scans.normal.since(np.array([detector.cohort_at(since)]), scans.after[scans.rows[now]], now)
    return bool(found.fall[0] >= detector.rule.drop and found.score[0] >= _CLEAR_Z)
