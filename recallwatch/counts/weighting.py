"""Tells whether some events were weighted to stand for others that were sent as well, and so must not count twice."""

import math
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.counts.cohorts import UNLABELLED, UNOBSERVABLE

# Two totals agree if they are within this ratio of each other, plus this many standard errors.
_RATIO, _ERRORS = 1.05, 3.3
_ALL_ARRIVED = np.ones(2)


class OutcomeSums(NamedTuple):
    """The events on one side of the threshold, by outcome."""

    rows: Floats
    weight: Floats
    square: Floats


def carries_audit_weights(side: OutcomeSums, late: Floats = _ALL_ARRIVED) -> bool:
    """Return whether the labelled rows were weighted to stand for the unlabelled ones.

    They are then heavier than those, and together weigh what all the rows would. `late` scales each outcome up to the
    labels that it will end with.
    """
    rows, weight, square = (sums[:UNOBSERVABLE] for sums in side)
    if not rows[:UNLABELLED].sum() or not rows[UNLABELLED] or (rows == weight).all():
        return False
    if not weight[UNLABELLED]:
        return True
    noise = math.sqrt(square[:UNLABELLED].sum()) / (weight[:UNLABELLED].sum() or 1)
    labelled, heavy = (float(sums[:UNLABELLED] @ late) for sums in (rows, weight))
    return _weigh_as_all(labelled, heavy, rows.sum(), weight.sum(), noise)


def carries_holdout_weights(side: OutcomeSums) -> bool:
    """Return whether the events let through were weighted to stand for the blocked ones."""
    rows, weight, square = side
    if (rows == weight).all() or not (heavy := weight[:UNOBSERVABLE].sum()):
        return False
    noise = math.sqrt(square[:UNOBSERVABLE].sum()) / heavy
    return _weigh_as_all(rows[:UNOBSERVABLE].sum(), heavy, rows.sum(), weight.sum(), noise)


def _weigh_as_all(some: float, heavy: float, rows: float, weight: float, noise: float) -> bool:
    """Return whether `some` rows, which weigh `heavy`, weigh what all the rows would if they were like the others."""
    if some >= rows or not 0 < heavy < weight:
        return False
    plain = (weight - heavy) / (rows - some)
    # Their weights must fit the whole far better than they fit being ordinary rows.
    as_whole, as_plain = (abs(math.log(heavy / (count * plain))) for count in (rows, some))
    return bool(as_whole < math.log(_RATIO) + _ERRORS * noise and as_plain > max(2 * as_whole, _ERRORS * noise))


def ordinary_weight(side: OutcomeSums, unlabelled_negative: bool) -> float | None:
    """Return what each row truly stands for where some carry the weight of others too, and otherwise None.

    >>> holdout = OutcomeSums(*np.array([[0, 100, 0, 900], [0, 1000, 0, 900], [0, 10_000, 0, 900]], float))
    >>> ordinary_weight(holdout, unlabelled_negative=False)
    1.0
    """
    if carries_holdout_weights(side):
        outcome = UNOBSERVABLE
    elif not unlabelled_negative and carries_audit_weights(side):
        outcome = UNLABELLED
    else:
        return None
    return float(side.weight[outcome] / side.rows[outcome]) or None
