"""Whether scores mean what they say, as probabilities."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.counts import measures
from recallwatch.counts.confusion import NO_LABELS
from recallwatch.counts.histogram import Histogram
from recallwatch.quality.figures import Figure
from recallwatch.quality.statistics import Interval, Sum
from recallwatch.quality.window_counts import WindowCounts

SLACK = 1e-3  # probabilities that were summed in float32 can land a little outside 0 to 1


@dataclass(frozen=True)
class Bin:
    low: float
    high: float
    count: float
    mean_score: float
    positive_rate: float
    interval: Interval | None


@dataclass(frozen=True)
class Reliability:
    bins: list[Bin]
    expected_calibration_error: float
    brier_score: float
    bounds: dict[str, Interval]


def are_probabilities(histogram: Histogram) -> bool:
    floor = histogram.floor[histogram.floor > -np.inf]
    return bool(((floor >= -SLACK) & (floor < 1 + SLACK)).all())


def reliability(histogram: Histogram, bins: int) -> Reliability | None:
    """Over equal bins that hold their upper end, as scikit-learn's do. A class with no score has probability 0."""
    positive, negative = measures.weights(histogram.positives), measures.weights(histogram.negatives)
    total = (positive + negative).sum()
    if not total:
        return None
    low = np.where(histogram.floor == -np.inf, 0, histogram.floor)
    high = np.where(histogram.tied, low, histogram.ceiling)
    score = (low + high) / 2
    limits = np.arange(bins + 1) / bins
    index = np.searchsorted(limits[1:-1], score)

    def per_bin(values: Floats) -> Floats:
        return np.bincount(index, values, bins).astype(np.float64)

    hits, misses, scores = per_bin(positive), per_bin(negative), per_bin((positive + negative) * score)
    hit_squares, miss_squares = (per_bin(measures.squares(side)) for side in (histogram.positives, histogram.negatives))
    count = hits + misses
    curve = [
        Bin(
            limits[at],
            limits[at + 1],
            count[at],
            scores[at] / count[at],
            hits[at] / count[at],
            Figure.counted(Sum(hits[at], hit_squares[at], 0), Sum(misses[at], miss_squares[at], 0)).interval,
        )
        for at in np.flatnonzero(count)
    ]
    error = float(np.abs(hits - scores).sum() / total)
    brier = float((positive * (1 - score) ** 2 + negative * score**2).sum() / total)
    reach = (high - low) / 2  # how far a score can be from the middle of its cell
    error_doubt = float(((positive + negative) * reach).sum() / total) + 1e-12
    brier_doubt = (positive * (2 * np.abs(1 - score) + reach) + negative * (2 * np.abs(score) + reach)) * reach
    doubt = float(brier_doubt.sum() / total) + 1e-12
    bounds = {
        "expected_calibration_error": (max(error - error_doubt, 0), error + error_doubt),
        "brier_score": (max(brier - doubt, 0), brier + doubt),
    }
    return Reliability(curve, error, brier, bounds)


def top_label_error_of(window: WindowCounts, bins: int) -> Figure:
    """Return the calibration error of a multiclass model's top scores. Other models have none."""
    model = window.model
    if model.task != "multiclass":
        return Figure(None)
    if model.has_own_decisions:
        return Figure(None, reason="the served class is stored in place of the one with the top score")
    matrix, numbers = window.argmax.matrix, [model.class_numbers[name] for name in model.classes]
    histograms = [window.histogram(name) for name in model.classes]
    return top_label_error(histograms, matrix.sum(axis=0)[numbers], float(matrix.trace()), bins)


def top_label_error(classes: Sequence[Histogram], predicted: Floats, right: float, bins: int) -> Figure:
    """Return the expected calibration error of the top score, as the chance that its class is the true one.

    `predicted` is the labelled weight that each class was predicted for, and `right` the weight predicted rightly.
    Scores are stored class by class. One over a half is surely its event's top score. The other events share one bin,
    and their top scores are taken to be the highest that their classes have left.
    """
    if not (total := float(predicted.sum())):
        return Figure(None, reason=NO_LABELS)
    limits = np.arange(bins + 1) / bins
    gaps, sure_hits, least, most, reach = np.zeros(bins), 0.0, 0.0, 0.0, 0.0
    for histogram, events in zip(classes, predicted.tolist(), strict=True):
        scored = histogram.floor > -np.inf
        hits = measures.weights(histogram.positives)[scored]
        weight = hits + measures.weights(histogram.negatives)[scored]
        low, high = histogram.floor[scored], np.where(histogram.tied, histogram.floor, histogram.ceiling)[scored]
        score = (low + high) / 2
        sure = score > 0.5
        if (left := events - weight[sure].sum()) < -SLACK * total:
            return Figure(None, reason="some events have several scores over a half, so they are not probabilities")
        gaps += np.bincount(np.searchsorted(limits[1:-1], score[sure]), (hits - weight * score)[sure], bins)
        sure_hits += float(hits[sure].sum())
        most += _first(weight[~sure], score[~sure], left)
        least += _first(weight[~sure][::-1], score[~sure][::-1], left)
        reach += float(weight @ (high - low)) / 2
    sure_error, hits_left = float(np.abs(gaps).sum()), right - sure_hits
    nearest, farthest = max(hits_left - most, least - hits_left, 0), max(most - hits_left, hits_left - least)
    bounds = max(sure_error + nearest - reach, 0) / total, (sure_error + farthest + reach) / total + 1e-12
    return Figure((sure_error + abs(hits_left - most)) / total, bounds=bounds)


def _first(weight: Floats, score: Floats, amount: float) -> float:
    """Sum the first scores, up to so much weight."""
    return float(np.clip(amount - (np.cumsum(weight) - weight), 0, weight) @ score)
