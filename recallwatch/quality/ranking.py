"""Average precision and ROC AUC from histograms, with certain bounds for the unknown order inside their bins.

Arrays have the bins on their last axis, highest score first, so that one call serves many histograms.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.counts.confusion import NO_POSITIVES, REASONS
from recallwatch.counts.histogram import Histogram
from recallwatch.counts.ranks import Ranks, in_batches
from recallwatch.quality.figures import Figure
from recallwatch.quality.statistics import effective_size, wilson

_ROUNDING = 1e-12  # bounds must also hold against another program's floating-point sums
_SERIES_FROM = 20  # from here, what the series for a digamma leaves out is under 1e-15


class Ranked(NamedTuple):
    average_precision: Figure
    roc_auc: Figure


_UNDEFINED = Ranked(Figure(None, reason=NO_POSITIVES), Figure(None, reason=REASONS["balanced_accuracy"]))


def of_histograms(histograms: Sequence[Histogram]) -> list[Ranked]:
    found = [_UNDEFINED] * len(histograms)
    for places, ranks in in_batches(histograms):
        if ranks.rows.size:
            for at, *figures in zip(places, _average_precisions(ranks), _roc_aucs(ranks), strict=True):
                found[at] = Ranked(*figures)
    return found


def of_weights(
    positive: Floats, negative: Floats, tied: Bools, positive_squares: Floats, negative_squares: Floats
) -> Ranked:
    """Return the figures of estimated weights, of which some are positive, without bounds."""
    hit = positive > 0
    p, both = positive[hit], (positive + negative)[hit]
    # Unless its bin is a tie, a positive ranks behind half of the others in it.
    own = np.minimum(positive_squares[hit] / p, p)
    behind = np.where(tied[hit], 0, 0.5)
    tp, flagged = (
        np.cumsum(positive)[hit] - behind * (p - own),
        np.cumsum(positive + negative)[hit] - behind * (both - own),
    )
    value, squares = min(float(p @ (tp / flagged) / p.sum()), 1.0), (positive_squares, negative_squares)
    ap = _figure(value, float(_precision_size(positive, negative, squares, np.array([value]))[0]))
    if not negative.any():
        return Ranked(ap, _UNDEFINED.roc_auc)
    return Ranked(ap, _figure(*(float(one[0]) for one in _auc(positive, negative, squares))))


def _figure(value: float, size: float, low: float | None = None, high: float | None = None) -> Figure:
    """Give a value Wilson's interval, which stays honest near 0 and 1, and move it inside its certain bounds."""
    interval = wilson(value, size)
    if low is None or high is None:
        return Figure(value, interval, size=size)
    bounds = max(low - _ROUNDING, 0.0), min(high + _ROUNDING, 1.0)
    return Figure(min(max(value, low, 0.0), high, 1.0), interval, bounds, size=size)


def _figures(is_defined: Bools, undefined: Figure, *columns: Floats) -> list[Figure]:
    rows = zip(is_defined.ravel().tolist(), np.hstack(columns).tolist(), strict=True)
    return [_figure(*row) if defined else undefined for defined, row in rows]


def _total(values: Floats) -> Floats:
    return values.sum(axis=-1, keepdims=True)


def _divisor(values: Floats) -> Floats:
    """Return the total to divide by. It is 1 for a histogram that has none, whose figure is then not used."""
    total = _total(values)
    return np.where(total > 0, total, 1)


def _roc_aucs(ranks: Ranks) -> list[Figure]:
    positive, negative, untied = ranks.positive, ranks.negative, ranks.is_hit.copy()
    untied[ranks.is_hit] = ~ranks.tied
    value, size = _auc(positive, negative, ranks.squares)
    doubt = _total(positive * negative * untied) / (_divisor(positive) * _divisor(negative)) / 2
    has_pairs = (_total(positive) > 0) & (_total(negative) > 0)
    return _figures(has_pairs, _UNDEFINED.roc_auc, value, size, value - doubt, value + doubt)


def _auc(positive: Floats, negative: Floats, squares: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    """Return ROC AUC and its effective sample size."""
    won = _total(negative * (positive.cumsum(axis=-1) - positive / 2))
    value = np.minimum(won / (_divisor(positive) * _divisor(negative)), 1)
    fallback = np.minimum(_kish_size(positive, squares[0]), _kish_size(negative, squares[1]))
    return value, _size(value, on_roc_auc(positive, negative, value), squares, fallback)


def _average_precisions(ranks: Ranks) -> list[Figure]:
    """Return the step sums of (R_n - R_n-1) * P_n. Each bin's term is the mean precision at its positives."""
    positive, negative, squares, is_hit, rows = ranks[:5]
    hits, alarms, at = positive.cumsum(axis=-1).ravel(), negative.cumsum(axis=-1).ravel(), np.flatnonzero(is_hit)
    p, q, tp, fp = (one.take(at) for one in (positive, negative, hits, alarms))
    tp_before, fp_before = hits[at - 1], alarms[at - 1]

    as_one_tie = tp / (tp + fp)
    best = tp / (tp + fp_before)  # the positives first, all tied
    # The worst is the negatives first, then the positives one by one; weights can make those steps infinitely small.
    ahead = tp_before + fp
    if ranks.is_weighted:
        worst = 1 - fp * np.log1p(p / np.where(fp > 0, ahead, 1)) / p
    else:
        worst = 1 - fp * _reciprocal_sum(ahead + 1, p) / p
    shuffled = _mean_over_orders(tp_before, fp_before, p, q, squares[0].take(at) / p, rows)
    estimate = shuffled + _tie_share(rows, ranks.signs) * (as_one_tie - shuffled)

    def mean(precision: Floats) -> Floats:
        terms = np.zeros(positive.shape)
        terms.put(at, p * np.where(ranks.tied | (rows == 1), as_one_tie, precision))
        return _total(terms) / _divisor(positive)

    value = np.minimum(mean(np.clip(estimate, worst, best)), 1)
    size = _precision_size(positive, negative, squares, value)
    return _figures(_total(positive) > 0, _UNDEFINED.average_precision, value, size, mean(worst), mean(best))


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


def _precision_size(positive: Floats, negative: Floats, squares: tuple[Floats, Floats], value: Floats) -> Floats:
    return _size(value, on_average_precision(positive, negative, value), squares, _kish_size(positive, squares[0]))


def _kish_size(weights: Floats, squares: Floats) -> Floats:
    return effective_size(_total(weights), _total(squares))


def _size(value: Floats, influences: tuple[Floats, Floats], squares: tuple[Floats, Floats], fallback: Floats) -> Floats:
    """Return the effective sample size by the delta method. At a value of 0 or 1, a variance says nothing."""
    variance = _total(squares[0] * influences[0] ** 2 + squares[1] * influences[1] ** 2)
    size = value * (1 - value) / np.maximum(variance, _ROUNDING**2)
    return np.where((variance > _ROUNDING**2) & (size != 0), size, fallback)


def on_roc_auc(positive: Floats, negative: Floats, value: Floats | float) -> tuple[Floats, Floats]:
    """Return how far one more positive, and one more negative, in each bin would move ROC AUC (DeLong's terms)."""
    positives, negatives = _divisor(positive), _divisor(negative)
    lost, won = (
        (negative.cumsum(axis=-1) - negative / 2) / negatives,
        (positive.cumsum(axis=-1) - positive / 2) / positives,
    )
    return (1 - lost - value) / positives, (won - value) / negatives


def on_average_precision(positive: Floats, negative: Floats, value: Floats | float) -> tuple[Floats, Floats]:
    """Return the same for average precision: by an event's own term, and through the precision of all below it."""
    tp, fp, positives = positive.cumsum(axis=-1), negative.cumsum(axis=-1), _divisor(positive)
    flagged = np.where(tp + fp > 0, tp + fp, 1)
    leverage = positive / (flagged * flagged)
    through_alarms, through_hits = ((leverage * one)[..., ::-1].cumsum(axis=-1)[..., ::-1] for one in (fp, tp))
    return (tp / flagged - value + through_alarms) / positives, -through_hits / positives
