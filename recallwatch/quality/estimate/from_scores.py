"""Reading scores through a calibration that was learned from earlier labels.

The calibration is an isotonic fit of the rate of positives to the score. Models drift, so each side of the threshold
has an offset, in log odds, which a Bayesian filter follows from one period of the reference to the next. The filter
weighs several accounts of how the offset moves by how well they have foretold it, and its forecast gives the intervals.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.times import DAY
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE, Cohorts
from recallwatch.quality.delays.arrival import NEGLIGIBLE, DelayModel, Kind
from recallwatch.quality.estimate.sides import Amount, Filled, Side, Sides
from recallwatch.quality.statistics import Z

FEWEST_OF_EACH = 20
# Scores beyond the range of the labelled ones take the nearest rate, if they are no more than this part of a side.
MOST_OUTSIDE = 0.2

_OFFSETS = np.linspace(-3, 3, 301)
# An account is a lasting step and a passing wobble for each period, as standard deviations in log odds.
_ACCOUNTS = np.array(list(product((0.01, 0.05, 0.2), (0.01, 0.1, 0.3, 0.6))))
# In every account, a period may also bring a jump that nothing foretold.
_JUMP_CHANCE, _JUMP_SIZE = 0.08, 0.5
_SEGMENT_SPREAD = 1.0  # how far a segment's own offset is expected to lie from the whole model's
_FADING = 3  # periods
_MOST_PERIODS_AHEAD, _MOST_WOBBLE = 20, 3


@dataclass(frozen=True)
class ScoredOutcomes:
    """Labelled weights on one side of the threshold, by falling score."""

    floor: Floats
    positive: Floats
    negative: Floats
    square: float

    @classmethod
    def of(cls, side: Side, unlabelled_negative: bool) -> "ScoredOutcomes":
        negatives = [NEGATIVE, UNLABELLED] if unlabelled_negative else [NEGATIVE]
        square = float(side.square[:, [POSITIVE, *negatives]].sum())
        return cls(_finite(side.floor), side.weight[:, POSITIVE], side.weight[:, negatives].sum(axis=1), square)

    @property
    def weight(self) -> float:
        return float(self.positive.sum() + self.negative.sum())


@dataclass(frozen=True)
class Shift:
    """How one segment's offset differs from the whole model's."""

    mean: float = 0.0
    error: float = 0.0


@dataclass(frozen=True)
class ScoreCalibration:
    floor: Floats  # ascending
    rate: Floats
    beliefs: tuple[Floats, ...]  # for each side, the probability of each [account, offset] in the last period
    rows: tuple[float, ...]  # for each side, how many labels it rests on
    period: float  # the mean length of the periods, in seconds
    end: float

    def rates(self, floor: Floats) -> Floats:
        return np.interp(_finite(floor), self.floor, self.rate)

    def shift_of(self, outcomes: ScoredOutcomes) -> Shift:
        """Estimate how far a segment departs from the calibration, from its labels in the whole reference."""
        belief = _likelihood(self.rates(outcomes.floor), outcomes) * _bell(_SEGMENT_SPREAD)
        mean = float(np.average(_OFFSETS, weights=belief))
        return Shift(mean, float(np.sqrt(np.average((_OFFSETS - mean) ** 2, weights=belief))))

    def reaches(self, sides: Sides) -> bool:
        """Return whether the reference had labelled events with scores like these."""
        for side, rows in zip(sides, self.rows, strict=True):
            floor, weight = _finite(side.floor), side.weight.sum(axis=1)
            outside = weight[(floor < self.floor[0]) | (floor > self.floor[-1])].sum()
            if weight.any() and (
                not rows or (outside > MOST_OUTSIDE * weight.sum() and side.rows.sum() >= FEWEST_OF_EACH)
            ):
                return False
        return True

    def filled(self, side: Side, flagged: int, start: float, end: float, shift: Shift) -> Filled:
        ahead = min(((start + end) / 2 - self.end) / self.period + 0.5, _MOST_PERIODS_AHEAD)
        # A short window wobbles more than a whole period does.
        wobble = min(max(self.period / (end - start), 1) ** 0.5, _MOST_WOBBLE)
        belief = self.beliefs[flagged]
        # The longer ago the last labels were, the less their offset says beside the reference as a whole.
        centre = float(belief.sum(axis=0) @ _OFFSETS) * math.exp(-max(start - self.end, 0) / self.period / _FADING)
        forecast = _blurred(_moved(belief, max(ahead, 1)), np.hypot(_ACCOUNTS[:, 1] * wobble, shift.error)).sum(axis=0)
        ends = np.interp([0.025, 0.975], np.cumsum(forecast) / forecast.sum(), _OFFSETS)
        rate = self.rates(side.floor)
        usual, least, most = (_shifted(rate, offset + shift.mean) for offset in (centre, *ends))
        weight, square = side.weight.sum(axis=1), side.square.sum(axis=1)
        total = float(weight @ usual)
        doubt = max(float(weight @ most) - total, total - float(weight @ least)) / Z / (total or 1)
        typical = float(square.sum() / (weight.sum() or 1))
        unit = max(typical, float(weight.sum()) / max(self.rows[flagged], 1))
        positives = Amount(weight * usual, square * usual, unit, doubt, unsettled=1)
        negatives = Amount(weight * (1 - usual), square * (1 - usual), unit, unsettled=1)
        return Filled(side.floor, side.tied, positives, negatives, remainder=True)


def calibrate(
    periods: Sequence[tuple[ScoredOutcomes, ScoredOutcomes]], start: float, end: float
) -> ScoreCalibration | None:
    """Learn a calibration from the two sides of successive periods, or None if an outcome has too few labels."""
    from scipy.optimize import isotonic_regression  # here, since it is large and most servers never need it

    every = [side for period in periods for side in period]
    if not every:
        return None
    floor, place = np.unique(np.concatenate([side.floor for side in every]), return_inverse=True)
    positive = np.bincount(place, np.concatenate([side.positive for side in every]))
    total = positive + np.bincount(place, np.concatenate([side.negative for side in every]))
    typical = sum(side.square for side in every) / (total.sum() or 1)
    if not typical or min(positive.sum(), (total - positive).sum()) < FEWEST_OF_EACH * typical:
        return None
    floor, positive, total = floor[total > 0], positive[total > 0], total[total > 0]
    rate = isotonic_regression(positive / total, weights=total).x.clip(0, 1)
    by_side = list(zip(*periods, strict=True))
    beliefs = tuple(
        _followed([_likelihood(np.interp(one.floor, floor, rate), one) for one in side]) for side in by_side
    )
    rows = tuple(sum(one.weight**2 / one.square for one in side if one.square) for side in by_side)
    return ScoreCalibration(floor, rate, beliefs, rows, (end - start) / len(periods), end)


def _followed(likelihoods: Sequence[Floats]) -> Floats:
    belief = np.tile(_bell(_JUMP_SIZE), (len(_ACCOUNTS), 1))
    for likelihood in likelihoods:
        belief = _moved(belief, 1) * _blurred(likelihood[None], _ACCOUNTS[:, 1])
        belief /= belief.sum()
    return belief


def _likelihood(rate: Floats, outcomes: ScoredOutcomes) -> Floats:
    """Return the likelihood of each offset in log odds. Bins are first pooled by their rate, to a tenth."""
    total = outcomes.positive + outcomes.negative
    if not total.any():
        return np.ones(len(_OFFSETS))
    rate = rate.clip(1e-9, 1 - 1e-9)
    _, level = np.unique(np.round(np.log(rate / (1 - rate)), 1), return_inverse=True)
    weight = np.bincount(level, total)
    mean = np.bincount(level, total * rate)[weight > 0] / weight[weight > 0]
    fit = _OFFSETS * outcomes.positive.sum() - np.log1p(np.expm1(_OFFSETS)[:, None] * mean) @ weight[weight > 0]
    return np.exp((fit - fit.max()) * total.sum() / outcomes.square)


def _moved(belief: Floats, periods: float) -> Floats:
    jumped = 1 - (1 - _JUMP_CHANCE) ** periods
    steps = _ACCOUNTS[:, 0] * periods**0.5
    return (1 - jumped) * _blurred(belief, steps) + jumped * _blurred(belief, np.hypot(steps, _JUMP_SIZE))


def _blurred(curves: Floats, spreads: Floats) -> Floats:
    """Add normal noise to the offset of each curve, with that curve's own spread."""
    size = 1024
    frequency = 2 * np.pi * np.fft.rfftfreq(size, _OFFSETS[1] - _OFFSETS[0])
    spectrum = np.fft.rfft(curves, size) * np.exp(-0.5 * (spreads[:, None] * frequency) ** 2)
    return np.fft.irfft(spectrum, size)[:, : len(_OFFSETS)].clip(1e-14 * curves.max())


def _bell(spread: float) -> Floats:
    return np.exp(-0.5 * (_OFFSETS / spread) ** 2)


def _shifted(rate: Floats, offset: float) -> Floats:
    raised = rate * np.exp(offset)
    return raised / (raised + 1 - rate)


def _finite(floor: Floats) -> Floats:
    """Hard predictions lie at the infinities, between which nothing can be interpolated."""
    return floor.clip(-1e100, 1e100)


# A reference goes back until it has this many of the rarer outcome, within these lengths.
ENOUGH_LABELS, SHORTEST, LONGEST = 25_000, 28 * DAY, 365 * DAY
PERIODS = 24
# Where every event is meant to get a label, a cohort with fewer than this share is not a fair sample.
_LABELLED = 0.9
# A label that came early is a biased one, and costs the reference as much as this many ripe ones add.
_EARLY_COST = 20


class Reference(NamedTuple):
    edges: list[int]  # of successive periods with about equally many labels
    labels: Floats  # how many it has, by [flagged, outcome]


def reference_in(
    cohorts: Cohorts, delay_model: DelayModel, unlabelled: str, before: int, now: float
) -> Reference | None:
    rows = cohorts.rows[..., :UNOBSERVABLE].astype(np.float64)
    waiting = rows[..., UNLABELLED].sum(axis=1)
    if unlabelled == "negative":
        rows[..., NEGATIVE] += rows[..., UNLABELLED]
    labels = rows[..., :UNLABELLED]
    count = labels.sum(axis=(1, 2))

    kinds = [Kind.HIT, Kind.MISS] if unlabelled == "negative" else list(Kind)
    shares = np.array([delay_model.shares(cohorts, kind, now)[0] for kind in kinds])
    if unlabelled == "sampled":  # delays that are not known are taken to be alike, as in the estimate from labels
        shares = np.nan_to_num(shares, nan=1)
    ripe = (shares >= 1 - NEGLIGIBLE).all(axis=0) & (cohorts.end <= before)
    if unlabelled == "ignore":
        ripe &= count >= _LABELLED * (count + waiting)
    elif unlabelled == "negative" and not delay_model.distributions:
        # Labels come inside their events here. After the last miss, nothing shows that they came at all.
        ripe &= np.cumsum(labels[::-1, 0, POSITIVE])[::-1] > 0

    gain = np.cumsum(np.where(ripe, count, -_EARLY_COST * count)[::-1])[::-1]  # of each cohort and all after it
    if not (ripe & (count > 0)).any():
        return None
    last = int(np.argmin(np.append(gain[1:], 0) + np.where(ripe & (count > 0), 0, np.inf)))
    rarer = np.cumsum(labels[last::-1].sum(axis=1), axis=0).min(axis=1)[::-1]
    age = cohorts.end[last] - cohorts.start[: last + 1]
    needless = np.append((rarer[1:] >= ENOUGH_LABELS) & (age[1:] >= SHORTEST), False) | (age > LONGEST)
    kept = np.cumsum(np.where(ripe, count, -_EARLY_COST * count)[last::-1])[::-1]
    first = int(np.argmax(np.where(needless | ~(ripe & (count > 0))[: last + 1], -np.inf, kept)))

    so_far = np.cumsum(count[first : last + 1])
    ends = first + np.unique(np.searchsorted(so_far, np.linspace(0, so_far[-1], PERIODS + 1)[1:]))
    return Reference([int(cohorts.start[first]), *cohorts.end[ends].tolist()], labels[first : last + 1].sum(axis=0))
