"""Which groups a drop comes from."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from recallwatch.alerts.drop.rule import FEWEST_GIVEN
from recallwatch.alerts.drop.trials import Trials

# To be blamed, a group must have fallen this many times as far as the rest, and this many standard errors further.
FURTHER = 2
SURELY = 2.5


class Loss(NamedTuple):
    group: str
    value: float
    baseline: float
    share: float
    new: bool
    stands_out: bool  # in an even fall, most of the loss is simply where most of the traffic is


class _Fall(NamedTuple):
    value: float
    usual: float
    new: bool
    weight: float
    variance: float  # of the fall
    lost: float


def losses(groups: Mapping[str | None, Trials], start: float, overall: float | None) -> list[Loss]:
    """Return the named groups that have lost hits since `start`, most first.

    Each is compared with its own earlier rate, so that one that was always weak is not blamed. A new one is compared
    with `overall`, the earlier rate of all, if that is known.
    """
    falls = {name: fall for name, trials in groups.items() if (fall := _fall(trials, start, overall))}
    total = sum(fall.lost for fall in falls.values() if fall.lost > 0)
    found = []
    for name, fall in falls.items():
        if name and fall.lost > 0:
            share, rest = fall.lost / total, [one for other, one in falls.items() if other != name]
            found.append(Loss(name, fall.value, fall.usual, share, fall.new, share > 0.5 and _is_apart(fall, rest)))
    return sorted(found, key=lambda loss: -loss.share)


def _fall(trials: Trials, start: float, overall: float | None) -> _Fall | None:
    before, after = trials.until(start), trials.since(start)
    before = before[before.mature]
    new = bool(before.rows.sum() < FEWEST_GIVEN)
    usual, value = overall if new else before.rate(), after.rate()
    if usual is None or value is None:
        return None
    count, middle = after.count, (usual + value) / 2
    variance = middle * (1 - middle) * (1 / _effective(after) + (0 if new else 1 / _effective(before)))
    # In sums of weights, since each group counts its hits in a unit of its own.
    weight = float(np.dot(count, 1 / after.seen(value)))
    lost = weight * (usual - value)
    return _Fall(value, usual, new, weight, variance, lost)


def _effective(trials: Trials) -> float:
    """Return the effective sample size of some trials."""
    return float(
        trials.gain(0.5).sum() ** 2
        / np.dot(trials.hit_square + trials.miss_square, 4 * trials.shown(0.5) * (1 - trials.shown(0.5)))
    )


def _is_apart(fall: _Fall, rest: list[_Fall]) -> bool:
    """Return whether one group has fallen clearly further than the rest."""
    if not rest:
        return fall.new  # as a version that has replaced the others
    weight = sum(one.weight for one in rest)
    own, others = fall.usual - fall.value, sum(one.weight * (one.usual - one.value) for one in rest) / weight
    variance = fall.variance + sum(one.weight**2 * one.variance for one in rest) / weight**2
    return own > FURTHER * others and own - others > SURELY * math.sqrt(variance)
