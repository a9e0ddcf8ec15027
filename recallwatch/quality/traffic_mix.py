"""Finds where the traffic of two versions differs: over time, by segment key and in amounts. It reads no score."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import chdtrc, ndtri

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.quality.statistics import TINY

_RISK = 0.001  # of calling a random split unlike; low, since each key and each slice of time is a test
# The total variation distance under which two mixes are alike. Much traffic makes any difference significant, but
# one of this size moves a metric by at most a fiftieth of the gap between the best group and the worst.
_NEGLIGIBLE_DISTANCE = 0.02
_CLEAR_Z = float(ndtri(1 - _RISK / 2))  # standard errors
_NEGLIGIBLE_GAP = 0.1  # between two means, as a share of their pooled mean; much traffic makes any gap significant
MUCH_UNPLACED = 0.1  # of the candidate's events; with fewer in `__other__`, the mix inside it moves a metric little


@dataclass(frozen=True)
class TrafficMix:
    """The events of two versions, as a sparse table of equally long columns."""

    is_candidate: Bools
    time_slice: Ints
    values: Mapping[str, Ints]  # for each segment key, a number for each of its values
    is_positive: Bools
    rows: Ints
    weight: Floats
    square: Floats  # the sum of squared weights
    is_labelled: Bools
    is_unplaced: Bools  # whether a segment value, or the combination, is counted under `__other__`

    @property
    def totals(self) -> tuple[float, float]:
        """Return the weight of the candidate's events, and of the baseline's."""
        return float(self.weight[self.is_candidate].sum()), float(self.weight[~self.is_candidate].sum())

    @property
    def unplaced_share(self) -> float:
        """Return the share of the candidate's events that are counted under `__other__`."""
        return float(self.weight[self.is_candidate & self.is_unplaced].sum() / max(self.totals[0], TINY))

    def steady_runs(self, slices: int) -> list[int]:
        """Join successive slices of time while the split between the versions holds. Return each run's first slice."""
        firsts = [0]
        for last in range(1, slices):
            inside = (self.time_slice >= firsts[-1]) & (self.time_slice <= last)
            if self._differs(self.time_slice, np.where(inside, 0, -1)):
                firsts.append(last)
        return firsts

    def keys_to_stratify(self, firsts: list[int]) -> list[str]:
        """List the keys whose mix differs within the runs that begin at `firsts`, those with few values first.

        If one of them accounts for the others, as country may for currency, only that one is listed.
        """
        run = np.searchsorted(firsts, self.time_slice, side="right") - 1
        unlike = [key for key, values in self.values.items() if self._differs(values, run)]
        unlike.sort(key=lambda key: np.unique(self.values[key]).size)
        for key in unlike:
            strata = self.values[key] * len(firsts) + run
            if not any(self._differs(self.values[other], strata) for other in unlike if other != key):
                return [key]
        return unlike

    def amount_ratio(self, by_amount: "TrafficMix", keys: Sequence[str]) -> float | None:
        """Return the candidate's mean amount over the baseline's, if they clearly differ within the strata of `keys`.

        `by_amount` has those of these events that have an amount, weighted by it.
        """
        cells = _numbered(np.vstack([self._strata(keys), by_amount._strata(keys)]))
        size, (ours, theirs) = int(cells.max()) + 1, np.split(cells, [self.rows.size])
        rows, weight, square = self._sums(ours, size, self.rows, self.weight, self.square)
        with_amount, *sums = by_amount._sums(theirs, size, by_amount.rows, by_amount.weight, by_amount.square)
        share = with_amount / np.maximum(rows, 1)
        return _clear_ratio(weight * share, square * share, *sums)

    def unplaced_positives_differ(self, keys: Sequence[str]) -> bool:
        """Return whether the share of positives in `__other__` clearly differs, whatever the missing labels are.

        Labels may follow a version's flags, so each unlabelled event is given the label that narrows the gap.
        """
        cells = _numbered(self._strata(keys))
        for lower, sign in (self.is_candidate, -1), (~self.is_candidate, 1):
            is_positive = self.is_positive | (lower & ~self.is_labelled)
            columns = self.weight, self.square, self.weight * is_positive, self.square * is_positive
            ratio = _clear_ratio(*self._sums(cells, int(cells.max()) + 1, *(one * self.is_unplaced for one in columns)))
            if ratio is not None and sign * (ratio - 1) > 0:
                return True
        return False

    def _strata(self, keys: Sequence[str]) -> Ints:
        return np.column_stack([self.time_slice, *(self.values[key] for key in keys)])

    def _sums(self, cell: Ints, size: int, *columns: Ints | Floats) -> list[Floats]:
        """Sum each column by [version, cell], with the candidate first."""
        at = cell + size * ~self.is_candidate
        return [np.bincount(at, column, 2 * size).astype(float).reshape(2, size) for column in columns]

    def _differs(self, values: Ints, strata: Ints) -> bool:
        """Return whether the mix of `values` differs clearly, and enough to matter, within strata that both have.

        Rows whose stratum is negative are left out.
        """
        strata = np.where(self.weight > 0, strata, -1)  # an amount may be 0
        shared = np.intersect1d(strata[self.is_candidate], strata[~self.is_candidate])
        chosen = np.isin(strata, shared[shared >= 0])
        if not chosen.any():
            return False
        width, side = int(values.max()) + 1, self.is_candidate[chosen].astype(np.int64)
        cells, cell = np.unique(strata[chosen] * width + values[chosen], return_inverse=True)
        stratum = np.unique(cells // width, return_inverse=True)[1]
        rows, weight, square, positive = (
            np.bincount(side * cells.size + cell, column[chosen], 2 * cells.size).astype(float).reshape(2, -1)
            for column in (self.rows, self.weight, self.square, self.weight * self.is_positive)
        )
        # A small group may hold most of the positives. Its rate is pooled, since labels may follow a version's flags.
        expected_positives = weight * positive.sum(axis=0) / weight.sum(axis=0)
        if max(_distance(one, stratum) for one in (weight, expected_positives)) < _NEGLIGIBLE_DISTANCE:
            return False
        scale = (rows.sum(axis=1) / weight.sum(axis=1))[:, None]  # the versions may be sampled at different rates
        return _p_value(weight * scale, (square * scale**2).sum(axis=0), stratum) < _RISK


def _numbered(rows: Ints) -> Ints:
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


def _clear_ratio(weight: Floats, square: Floats, total: Floats, total_square: Floats) -> float | None:
    """Return the ratio of two versions' means of a non-negative quantity, if they differ clearly and enough to matter.

    The arguments are [version, cell]: the sums of the weights and of the weighted quantity, each with that of its
    squares. Cells count by their precision, so a huge amount mutes only its own. The variance is the larger of the
    pooled one, which holds if the smaller version happens to miss a heavy tail, and Welch's, which holds if it hits it.
    """
    known = (weight > 0).all(axis=0) & (total.sum(axis=0) > 0)
    weight, square, total, total_square = (one[:, known] for one in (weight, square, total, total_square))
    pooled_mean = total.sum(axis=0) / weight.sum(axis=0)
    means = total / weight / pooled_mean
    # The sum of w²(x - mean)² is not stored. This bounds it, in units of the pooled mean.
    spread = total_square / pooled_mean**2 + square
    precision = 1 / (spread.sum(axis=0) / square.sum(axis=0) * (square / weight**2).sum(axis=0))
    variance = max(precision.sum(), precision**2 @ (spread / weight**2).sum(axis=0))
    ours, theirs = means @ precision
    if abs(ours - theirs) <= max(_CLEAR_Z * np.sqrt(variance), _NEGLIGIBLE_GAP * precision.sum()):
        return None
    return float(ours / max(theirs, TINY))


def _distance(weight: Floats, stratum: Ints) -> float:
    """Return the total variation distance of two mixes, given as [version, cell], averaged over the strata."""
    totals = np.array([np.bincount(stratum, one) for one in weight])
    gaps = np.abs(np.subtract(*(weight / np.maximum(totals[:, stratum], TINY))))
    sizes = totals.prod(axis=0) / np.maximum(totals.sum(axis=0), TINY)  # nearly that of the smaller side
    return float(gaps @ sizes[stratum] / max(2 * sizes.sum(), TINY))


def _p_value(weight: Floats, square: Floats, stratum: Ints) -> float:
    """Return the p-value of Pearson's test that the split is the same in all cells of each stratum.

    Small cells make the statistic vary more than a chi-squared variable, so that is scaled to its mean and variance.
    """
    both = weight.sum(axis=0)
    total, cells, sizes = np.bincount(stratum, both), np.bincount(stratum), both**2 / square
    share, size = np.bincount(stratum, weight[1]) / total, np.bincount(stratum, sizes)
    spread = share * (1 - share)
    statistic = float(((weight[1] - both * share[stratum]) ** 2 / (square * spread[stratum])).sum())
    mean = float((cells - 1) @ (size / np.maximum(size - 1, 1)))
    kurtosis = np.maximum(1 / spread - 6, 0)  # the excess kurtosis of one event's version
    variance = 2 * mean + float(kurtosis @ (np.bincount(stratum, 1 / sizes) - cells**2 / size))
    return float(chdtrc(2 * mean**2 / variance, 2 * mean * statistic / variance)) if mean else 1.0
