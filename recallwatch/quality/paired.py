"""Differences between two versions that scored the same events, with paired intervals.

By the delta method, a metric's error is a sum over events of each one's influence on it. The variance of a difference
follows from each side's own, which its fine histogram gives, and from their correlation, which the coarse joint table
gives.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.counts import measures
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED
from recallwatch.counts.histogram import Histogram
from recallwatch.quality import ranking
from recallwatch.quality.figures import Figure
from recallwatch.quality.ranking import on_average_precision, on_roc_auc
from recallwatch.quality.statistics import Z

# Where the versions seldom disagree, a sample may by chance show far too few disagreements. So the variance is at least
# that of two, a floor which fades as more are seen. One on ranking moves a positive by a share of the whole range.
_UNSEEN, _RANK_STEP = 2, 0.15


class VersionScores(NamedTuple):
    """One version on the shared events."""

    histogram: Histogram
    threshold: float
    has_scores: bool = True
    as_counted: bool = False  # whether the histogram holds the decisions of the joint table


@dataclass(frozen=True)
class Joint:
    """The shared events by outcome and by both sides' coarse places, which ascend as the scores do."""

    outcome: Ints
    candidate: Ints
    baseline: Ints
    values: Ints  # a row of measures for each


class _Metric(NamedTuple):
    value: float
    influence: Floats  # [bin, outcome]: how far one more event of weight 1 would move the value
    step: Floats  # [outcome]: how far it would move if the versions disagreed on one more such event


def gains(candidate: VersionScores, baseline: VersionScores, joint: Joint) -> dict[str, Figure]:
    """Return the candidate's figure less the baseline's, for each metric that both have."""
    ours, theirs = _metrics(candidate), _metrics(baseline)
    squares = measures.squares(joint.values)
    masses = [measures.squares(side.histogram.values) for side in (candidate, baseline)]
    weight = measures.weights(candidate.histogram.values).sum(axis=0)
    typical = masses[0].sum(axis=0) / np.where(weight > 0, weight, 1)
    # A served decision need not follow its score, so a side of decisions is ordered by those alone.
    places = [
        at & 1 if side.as_counted else at for side, at in ((candidate, joint.candidate), (baseline, joint.baseline))
    ]
    found = {}
    for name in (name for name in ours if name in theirs):
        new, old = ours[name], theirs[name]
        spreads = [math.sqrt((mass * one.influence**2).sum()) for mass, one in zip(masses, (new, old), strict=True)]
        by_new = _by_place(new.influence, masses[0], places[0], joint.outcome, squares)
        by_old = _by_place(old.influence, masses[1], places[1], joint.outcome, squares)
        scale = math.sqrt((squares @ by_new**2) * (squares @ by_old**2))
        correlation = min(float(squares @ (by_new * by_old)) / scale, 1.0) if scale else 0.0
        variance = (spreads[0] - spreads[1]) ** 2 + 2 * (1 - correlation) * spreads[0] * spreads[1]
        unseen = _UNSEEN * (np.maximum(new.step, old.step) * typical).max() ** 2
        found[name] = _normal(new.value - old.value, math.hypot(variance, unseen))
    return found


def averaged(classes: list[Figure], weights: Floats, together: float) -> Figure:
    """Average the classes' gains. `together` is how many times the variance may exceed that of independent classes."""
    shares, (values, highs) = weights / weights.sum(), np.array([(one.known[0], one.known[1][1]) for one in classes]).T
    return _normal(float(shares @ values), together * float(shares**2 @ ((highs - values) / Z) ** 2))


def _normal(value: float, variance: float) -> Figure:
    reach = Z * math.sqrt(variance)
    return Figure(value, (value - reach, value + reach))


def _by_place(influence: Floats, mass: Floats, place: Ints, outcome: Ints, squares: Floats) -> Floats:
    """Return the mean influence in the place of each row of the joint table.

    Bins and places hold the same events in the same order, so the running totals say which bins a place is made of.
    """
    means = np.zeros(place.size)
    for kind in np.unique(outcome).tolist():
        rows = np.flatnonzero(outcome == kind)
        _, index = np.unique(-place[rows], return_inverse=True)
        held = np.bincount(index, squares[rows])
        passed, summed = (np.append(0, np.cumsum(one)) for one in (mass[:, kind], mass[:, kind] * influence[:, kind]))
        sums = np.diff(np.interp(np.append(0, np.cumsum(held)), passed, summed))
        means[rows] = (sums / np.where(held > 0, held, 1))[index]
    return means


def _metrics(side: VersionScores) -> dict[str, _Metric]:
    histogram = side.histogram
    split = histogram.split(side.threshold)
    values, weight = split.confusion.metrics(), split.confusion.weight
    positive = np.arange(4) == POSITIVE
    negative = np.isin(np.arange(4), [NEGATIVE, UNLABELLED] if histogram.unlabelled_negative else [NEGATIVE])
    flagged, labelled = np.array([[0.0], [1.0]]), positive | negative
    # Each is a ratio of two sums. These are what an event adds to them, by [flagged, outcome].
    ratios = {
        "precision": (flagged * positive, flagged * labelled),
        "recall": (flagged * positive, positive),
        "f1": (2 * flagged * positive, flagged * labelled + positive),
        "accuracy": (flagged * positive + (1 - flagged) * negative, labelled),
        "specificity": ((1 - flagged) * negative, negative),
        "fpr": (flagged * negative, negative),
        "flag_rate": (flagged, np.ones(4)),
    }
    found, is_flagged = {}, (histogram.floor >= split.used).astype(np.int64)
    for name, (part, whole) in ratios.items():
        if (value := values[name]) is not None:
            influence = (part - value * whole) / (weight * whole).sum()
            found[name] = _Metric(value, influence[is_flagged], np.abs(influence[1] - influence[0]))

    sums = measures.weights(histogram.positives), measures.weights(histogram.negatives)
    (ranked,) = ranking.of_histograms([histogram])
    influences = on_average_precision, on_roc_auc
    for name, figure, influence_of in zip(ranked._fields, ranked, influences, strict=True):
        if side.has_scores and figure.value is not None:
            of_positive, of_negative = influence_of(*sums, figure.value)
            influence = np.outer(of_positive, positive) + np.outer(of_negative, negative)
            found[name] = _Metric(figure.value, influence, _RANK_STEP / sums[0].sum() * positive)
    return found
