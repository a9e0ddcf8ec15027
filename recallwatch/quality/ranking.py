"""Average precision and ROC AUC from a histogram, with certain bounds for the unknown order inside its bins."""

from dataclasses import replace

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.counts import measures
from recallwatch.counts.histogram import Histogram
from recallwatch.quality.figures import Figure
from recallwatch.quality.statistics import effective_size, wilson

_ROUNDING = 1e-12  # bounds must also hold against another program's floating-point sums
_SERIES_FROM = 20  # from here, what the series for a digamma leaves out is under 1e-15


def _within(figure: Figure, low: float, high: float) -> Figure:
    """Give a figure its certain bounds, and move its value inside them."""
    value = min(max(figure.known[0], low, 0.0), high, 1.0)
    return replace(figure, value=value, bounds=(max(low - _ROUNDING, 0.0), min(high + _ROUNDING, 1.0)))


def roc_auc(histogram: Histogram) -> Figure | None:
    hit, at, positive, negative, squares = histogram.ranks
    pairs = positive.sum() * negative.sum()
    if not pairs:
        return None
    figure = _auc(positive, negative, *squares)
    doubt = float((positive * negative)[at[~histogram.tied[hit]]].sum() / pairs / 2)
    return _within(figure, figure.known[0] - doubt, figure.known[0] + doubt)


def of_weights(
    positive: Floats, negative: Floats, tied: Bools, positive_squares: Floats, negative_squares: Floats
) -> tuple[Figure, Figure]:
    """Return the average precision and ROC AUC of estimated weights, of which some are positive, without bounds."""
    hit = positive > 0
    p, both = positive[hit], (positive + negative)[hit]
    # Unless its bin is a tie, a positive ranks behind half of the others in it.
    own = np.minimum(positive_squares[hit] / p, p)
    behind = np.where(tied[hit], 0, 0.5)
    tp, flagged = (
        np.cumsum(positive)[hit] - behind * (p - own),
        np.cumsum(positive + negative)[hit] - behind * (both - own),
    )
    value = min(float(p @ (tp / flagged) / p.sum()), 1.0)
    ap = _with_sampling_error(positive, negative, positive_squares, negative_squares, value)
    return ap, _auc(positive, negative, positive_squares, negative_squares) if negative.any() else Figure(None)


def _auc(positive: Floats, negative: Floats, positive_squares: Floats, negative_squares: Floats) -> Figure:
    value = min(float((negative * (np.cumsum(positive) - positive / 2)).sum() / (positive.sum() * negative.sum())), 1.0)
    variance = _variance(on_roc_auc(positive, negative, value), positive_squares, negative_squares)
    size = min(effective_size(positive, positive_squares), effective_size(negative, negative_squares))
    return _as_share(value, variance, size)


def average_precision(histogram: Histogram) -> Figure | None:
    """Return the step sum of (R_n - R_n-1) * P_n. Each bin's term is the mean precision at its positives."""
    hit, at, positive, negative, squares = histogram.ranks
    if not hit.size:
        return None
    hits, alarms = (np.cumsum(np.append(0, one)) for one in (positive, negative))
    p, q, tp, fp = (one[at] for one in (positive, negative, hits[1:], alarms[1:]))
    tp_before, fp_before = hits[at], alarms[at]
    rows = histogram.positives[hit, measures.ROWS] + histogram.negatives[hit, measures.ROWS]

    as_one_tie = tp / (tp + fp)
    best = tp / (tp + fp_before)  # the positives first, all tied
    # The worst is the negatives first, then the positives one by one; weights can make those steps infinitely small.
    ahead = tp_before + fp
    if measures.is_weighted(histogram.values):
        worst = 1 - fp * np.log1p(p / np.where(fp > 0, ahead, 1)) / p
    else:
        worst = 1 - fp * _reciprocal_sum(ahead + 1, p) / p
    shuffled = _mean_over_orders(tp_before, fp_before, p, q, squares[0][at] / p, rows)
    estimate = shuffled + _tie_share(rows, histogram.signs(hit)) * (as_one_tie - shuffled)

    known = histogram.tied[hit] | (rows == 1)
    value, low, high = (
        float((p * np.where(known, as_one_tie, precision)).sum() / p.sum())
        for precision in (np.clip(estimate, worst, best), worst, best)
    )
    return _within(_with_sampling_error(positive, negative, *squares, min(value, 1.0)), low, high)


def _mean_over_orders(tp: Floats, fp: Floats, p: Floats, q: Floats, own: Floats, rows: Ints) -> Floats:
    """Return the precision that a bin's positive can expect if all its scores differ and every order is as likely.

    It stands at each rank with equal chance, behind that many average others. Exact without weights.
    """
    others = np.maximum(p + q - own, 1e-12 * own)
    step, positive_share = others / np.maximum(rows - 1, 1), np.clip((p - own) / others, 0, 1)
    hits, seen = tp + own, tp + fp + own
    return positive_share + (hits - positive_share * seen) / (rows * step) * _reciprocal_sum(seen / step, rows)


def _tie_share(rows: Ints, signs: Ints) -> Floats:
    """Estimate the chance that two events of a bin have one score: 1 exactly if all do."""
    sums = signs.astype(np.float64)
    agreement = np.einsum("ij,ij->i", sums, sums) / signs.shape[1] - rows
    return np.clip(agreement / np.maximum(rows * (rows - 1.0), 1), 0, 1)


def _reciprocal_sum(first: Floats, terms: Floats | Ints) -> Floats:
    """Sum 1/first + 1/(first + 1) + ..., a difference of digammas, by their series once the terms are small."""
    first, terms, total = first.copy(), terms.astype(np.float64), np.zeros(first.size)
    small = np.flatnonzero(first < _SERIES_FROM)
    if small.size:
        steps = np.minimum(terms[small], _SERIES_FROM)
        offsets = np.arange(_SERIES_FROM)
        total[small] = ((offsets < steps[:, None]) / (first[small, None] + offsets)).sum(axis=1)
        first[small] += steps
        terms[small] -= steps

    def tail(x: Floats) -> Floats:
        inverse = 1 / (x * x)
        return 0.5 / x + inverse * (1 / 12 - inverse * (1 / 120 - inverse * (1 / 252 - inverse / 240)))

    return total + np.log1p(terms / first) + (tail(first) - tail(first + terms))


def _with_sampling_error(
    positive: Floats, negative: Floats, squares: Floats, negative_squares: Floats, value: float
) -> Figure:
    variance = _variance(on_average_precision(positive, negative, value), squares, negative_squares)
    return _as_share(value, variance, effective_size(positive, squares))


def _variance(influences: tuple[Floats, Floats], positive_squares: Floats, negative_squares: Floats) -> float:
    """Return the variance by the delta method."""
    return float((positive_squares * influences[0] ** 2 + negative_squares * influences[1] ** 2).sum())


def _as_share(value: float, variance: float, fallback_size: float) -> Figure:
    """Give a value Wilson's interval, which stays honest near 0 and 1. At those very values a variance says nothing."""
    size = (value * (1 - value) / variance if variance > _ROUNDING**2 else 0) or fallback_size
    return Figure(value, wilson(value, size), size=size)


def on_roc_auc(positive: Floats, negative: Floats, value: float) -> tuple[Floats, Floats]:
    """Return how far one more positive, and one more negative, in each bin would move ROC AUC (DeLong's terms)."""
    lost, won = ((np.cumsum(other) - other / 2) / other.sum() for other in (negative, positive))
    return (1 - lost - value) / positive.sum(), (won - value) / negative.sum()


def on_average_precision(positive: Floats, negative: Floats, value: float) -> tuple[Floats, Floats]:
    """Return the same for average precision: by an event's own term, and through the precision of all below it."""
    tp, fp = np.cumsum(positive), np.cumsum(negative)
    flagged = np.where(tp + fp > 0, tp + fp, 1)
    leverage = positive / (flagged * flagged)
    by_positive = tp / flagged - value + np.cumsum((leverage * fp)[::-1])[::-1]
    return by_positive / tp[-1], -np.cumsum((leverage * tp)[::-1])[::-1] / tp[-1]
