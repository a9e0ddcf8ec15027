"""Cohorts as Bernoulli trials: hits and misses, with how far missing labels distort each."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from recallwatch.alerts.drop.samples import Reweighting, reweighting
from recallwatch.core.arrays import Bools, Floats, Ints, running_sums
from recallwatch.core.times import DAY
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE, Cohorts
from recallwatch.quality.delays.arrival import MOST_ERROR, NEGLIGIBLE, DelayModel, Kind, Ratio

Cells = tuple[tuple[int, int], ...]  # of the confusion matrix, as (flagged, outcome)

_LEAST_SHARE = 1e-6  # keeps a cohort that should have no labels yet from dividing by zero
_FEWEST_WEIGHED = 20  # events that it takes to tell their typical weight
# The present share of an audit is taken from this many labels, or from a week's if those are fewer.
_AUDIT_ROWS = 100
_AUDIT_SECONDS = 7 * DAY


@dataclass(frozen=True)
class TrialCounts:
    """Which events are the hits of a rate, and which its misses."""

    hits: Cells
    misses: Cells

    @staticmethod
    def of(ratio: Ratio) -> "TrialCounts":
        return TrialCounts((Kind.HIT.value,), (ratio.other.value,) if ratio.other else ((1, NEGATIVE), (1, UNLABELLED)))


_FLAGGED, _PASSED = (tuple((side, outcome) for outcome in range(4)) for side in (1, 0))
FLAGS, PASSES = TrialCounts(_FLAGGED, _PASSED), TrialCounts(_PASSED, _FLAGGED)


@dataclass(frozen=True)
class Trials:
    """One entry a cohort. For precision, the misses are the false alarms.

    Hits and misses are counted in units of their own typical weight, so that each is about one piece of evidence. That
    unit, the labels still to come and those never to come are all in the shares: of a true rate p, a cohort shows
    `p * hit_share / (p * hit_share + (1 - p) * miss_share + p * passing)`.
    """

    start: Ints
    end: Ints
    rows: Floats
    labelled: Bools
    hits: Floats
    misses: Floats
    hit_square: Floats
    miss_square: Floats
    hit_scale: Floats  # from a sum of weights to `hits`; 0 where the cohort cannot be judged
    miss_scale: Floats
    hit_share: Floats
    miss_share: Floats
    passing: Floats  # the share of hits that count as misses until their label comes
    arrived: Floats  # the lesser share of hits and of misses that has had the time to come
    error: Floats  # the relative error of the shares
    mature: Bools

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, which: slice | Bools | Ints) -> "Trials":
        return Trials(*(getattr(self, name)[which] for name in _COLUMNS))

    @property
    def count(self) -> Floats:
        return self.hits + self.misses

    def seen(self, rate: float | Floats) -> Floats:
        """Return what each true event adds to `count`, at this true rate."""
        return rate * (self.hit_share + self.passing) + (1 - rate) * self.miss_share

    def shown(self, rate: float | Floats) -> Floats:
        """Return the share of hits that each cohort is expected to show, at this true rate."""
        return rate * self.hit_share / self.seen(rate)

    def gain(self, rate: float | Floats) -> Floats:
        """Return the derivative of each cohort's expected hits with respect to the true rate."""
        return self.count * self.hit_share * self.miss_share / self.seen(rate) ** 2

    def since(self, time: float) -> "Trials":
        return self[int(np.searchsorted(self.start, time)) :]

    def until(self, time: float) -> "Trials":
        return self[: int(np.searchsorted(self.end, time, side="right"))]

    def touching(self, start: float, end: float) -> Bools:
        return (self.end > start) & (self.start < end)

    def rate(self, unseen: float = 0) -> float | None:
        """Return the true rate that best explains these cohorts, or None if they have no trials.

        With no miss at all, `unseen` of the hits are taken for misses, but at most half.
        """
        hits, count = self.hits.sum(), self.count
        if not count.any():
            return None
        hits -= 0 if self.misses.any() else min(unseen, hits / 2)
        if hits in (0, count.sum()) or ((self.hit_share == self.miss_share).all() and not self.passing.any()):
            return float(hits / count.sum())
        low, high, rate = 0.0, 1.0, 0.5
        for _ in range(50):  # Newton's method, kept inside what is known to hold the answer
            excess = float(np.dot(count, self.shown(rate)) - hits)
            low, high = (rate, high) if excess < 0 else (low, rate)
            step = excess / float(self.gain(rate).sum())
            if abs(step) < 1e-9:
                break
            rate = rate - step if low < rate - step < high else (low + high) / 2
        return rate


_COLUMNS = [column.name for column in fields(Trials)]


def trials_of(cohorts: Cohorts, delay_model: DelayModel, ratio: Ratio, now: float, sampled: bool = False) -> Trials:
    """Build the trials of recall or precision. With `sampled`, only some events ever get a label.

    A cohort of unknown maturity is included, but is empty and immature.
    """
    if (factors := reweighting_for(cohorts, ratio)) is None:
        return _of_even_sample(cohorts, delay_model, ratio, now, sampled)
    # Beside drawn reviews, the team's own labels are brought to the same scale, or the first draw would be a fall.
    sampled |= cohorts.drawn is not None
    cohorts, is_drawn = factors.applied(cohorts), factors.is_drawn
    own = _of_even_sample(_only(cohorts, ~is_drawn), delay_model, ratio, now, sampled)
    # Labels that stand for all their day's events have allowed for those that are late.
    drawn = _of_even_sample(_only(cohorts, is_drawn), DelayModel(delay_model.horizon), ratio, now, sampled=False)
    return Trials(*(np.where(is_drawn, getattr(drawn, name), getattr(own, name)) for name in _COLUMNS))


def reweighting_for(cohorts: Cohorts, ratio: Ratio) -> Reweighting | None:
    return reweighting(cohorts, [0, 1] if ratio.other is Kind.MISS else [1])


def _only(cohorts: Cohorts, chosen: Bools) -> Cohorts:
    """Return the same cohorts, of which all but the chosen are empty."""
    kept = chosen[:, None, None]
    return replace(cohorts, rows=cohorts.rows * kept, weight=cohorts.weight * kept, square=cohorts.square * kept)


def _of_even_sample(cohorts: Cohorts, delay_model: DelayModel, ratio: Ratio, now: float, sampled: bool) -> Trials:
    outcomes = TrialCounts.of(ratio)
    hit_share, hit_error = delay_model.shares(cohorts, Kind.HIT, now)
    if ratio.other is None:
        labelled = cohorts.rows[:, :, [NEGATIVE, POSITIVE]].any(axis=(1, 2))
        miss_share, miss_error = np.ones_like(hit_share), np.zeros_like(hit_share)
    else:
        labelled = _sum(cohorts.rows, outcomes.hits + outcomes.misses) > 0
        miss_share, miss_error = delay_model.shares(cohorts, ratio.other, now)
    learned = ~np.isnan(hit_share + miss_share)
    hit_share, miss_share = (np.where(learned, np.maximum(one, _LEAST_SHARE), 1) for one in (hit_share, miss_share))
    error, arrived = np.hypot(hit_error / hit_share, miss_error / miss_share), np.minimum(hit_share, miss_share)
    # A label where none was thought possible says that the curve is wrong, not that the model is.
    known = learned & (error < MOST_ERROR) & (arrived > _LEAST_SHARE)
    mature = known & (arrived >= 1 - NEGLIGIBLE) & (error <= 2 * NEGLIGIBLE)
    passing = 1 - hit_share if ratio.other is None else np.zeros_like(hit_share)
    if ratio.other is Kind.MISS:  # precision's two kinds are on one side of the threshold, and are sampled alike
        passed, flagged = (_labelled_share(cohorts, side, mature, sampled) for side in (0, 1))
        hit_share, miss_share = hit_share * flagged, miss_share * passed
        known &= np.minimum(flagged, passed) > 0
    columns = {"labelled": labelled & learned, "arrived": arrived, "error": error, "mature": mature & known}
    return _scaled(cohorts, outcomes, known, hit_share, miss_share, passing, **columns)


def flag_trials(cohorts: Cohorts, outcomes: TrialCounts) -> Trials:
    """Build the trials of `FLAGS` or `PASSES`, which need no labels."""
    ones, every = np.ones(len(cohorts.start)), np.ones(len(cohorts.start), np.bool_)
    return _scaled(
        cohorts, outcomes, every, ones, ones, 0 * ones, labelled=every, arrived=ones, error=0 * ones, mature=every
    )


def _scaled(
    cohorts: Cohorts,
    outcomes: TrialCounts,
    known: Bools,
    hit_share: Floats,
    miss_share: Floats,
    passing: Floats,
    **rest: Any,
) -> Trials:
    hit_unit, miss_unit = _unit(cohorts, outcomes.hits), _unit(cohorts, outcomes.misses)
    hit_scale, miss_scale = known / hit_unit, known / miss_unit
    return Trials(
        start=cohorts.start,
        end=cohorts.end,
        rows=_sum(cohorts.rows, outcomes.hits + outcomes.misses) * known,
        hits=_sum(cohorts.weight, outcomes.hits) * hit_scale,
        misses=_sum(cohorts.weight, outcomes.misses) * miss_scale,
        hit_square=_sum(cohorts.square, outcomes.hits) * hit_scale**2,
        miss_square=_sum(cohorts.square, outcomes.misses) * miss_scale**2,
        hit_scale=hit_scale,
        miss_scale=miss_scale,
        hit_share=np.where(known, hit_share, 1) / hit_unit,
        miss_share=np.where(known, miss_share, 1) / miss_unit,
        passing=passing / miss_unit,
        **rest,
    )


def _sum(table: Floats | Ints, cells: Cells) -> Floats:
    sides, outcomes = zip(*cells, strict=True)
    return table[:, sides, outcomes].sum(axis=1, dtype=np.float64)


def _unit(cohorts: Cohorts, cells: Cells) -> float:
    """Return the typical weight of these events. While they are few, other labels on their side stand in."""
    if _sum(cohorts.rows, cells).sum() < _FEWEST_WEIGHED:
        cells = tuple({*cells, (cells[0][0], NEGATIVE), (cells[0][0], POSITIVE)})
    if (cohorts.weight == cohorts.rows).all():
        return 1.0
    day = np.unique(cohorts.start // DAY, return_inverse=True)[1]
    weight, square = (np.bincount(day, _sum(table, cells)) for table in (cohorts.weight, cohorts.square))
    if not weight.any():
        return float(cohorts.square.sum() / (cohorts.weight.sum() or 1)) or 1.0
    return float(np.median(square[weight > 0] / weight[weight > 0]))  # of days, so that one huge weight does not set it


def _labelled_share(cohorts: Cohorts, side: int, mature: Bools, sampled: bool) -> Floats:
    """Return the share of each cohort's events, on one side, whose outcome will be known in the end."""
    weight = cohorts.weight[:, side]
    known = weight[:, : UNLABELLED if sampled else UNOBSERVABLE].sum(axis=1)
    total = weight.sum(axis=1)
    if (known == total).all():
        return np.ones_like(total)
    if not sampled:
        return np.divide(known, total, out=np.ones_like(total), where=total > 0)
    # Pooled over the latest mature cohorts, since one alone may hold no audited event at all.
    known_so_far, total_so_far = (running_sums(one * mature) for one in (known, total))
    rows_so_far = running_sums(cohorts.rows[:, side, :UNLABELLED].sum(axis=1) * mature)
    last = np.maximum.accumulate(np.arange(1, len(total) + 1) * mature)
    first = np.maximum(
        np.searchsorted(rows_so_far, rows_so_far[last] - _AUDIT_ROWS) - 1,
        np.searchsorted(cohorts.start, cohorts.start[np.maximum(last - 1, 0)] - _AUDIT_SECONDS),
    )
    pooled = total_so_far[last] - total_so_far[first]
    return np.divide(known_so_far[last] - known_so_far[first], pooled, out=np.zeros_like(pooled), where=pooled > 0)
