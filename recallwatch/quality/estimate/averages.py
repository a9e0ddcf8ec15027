"""One estimate from those of a model's classes."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import reduce
from operator import add
from typing import TypeVar

import numpy as np

from recallwatch.core.errors import quoted
from recallwatch.counts.confusion import REASONS, ratio
from recallwatch.quality.estimate import summary
from recallwatch.quality.estimate.sides import resplit
from recallwatch.quality.estimate.summary import Estimated
from recallwatch.quality.figures import ESTIMATED, RANKING, Figure, Figures, averaged
from recallwatch.quality.statistics import Interval

_OF_THE_MATRIX = ("accuracy", "balanced_accuracy", "mcc")
_MOST_WARNINGS = 10
_Item = TypeVar("_Item")


def averaged_over(classes: Mapping[str, Estimated], average: str, is_argmax: bool, observed: Figures) -> Estimated:
    each = classes.values()
    basis = tuple(name for name in _once(one.basis for one in each) if name != "labels") or ("labels",)
    found = Estimated(
        basis,
        {name: observed[name] for name in ESTIMATED},
        _once(one.assumes for one in each),
        tuple(f"class {quoted(name)}: {text}" for name, one in classes.items() for text in one.warnings)[:1],
        adjusted=any(one.adjusted for one in each),
        label_warnings=_once(one.label_warnings for one in each)[:_MOST_WARNINGS],
        unanswered=next(
            (f"Class {quoted(name)}: {one.unanswered}" for name, one in classes.items() if one.unanswered), None
        ),
        classes=classes,
    )
    if not found.adjusted:
        return found
    for name, one in classes.items():
        if one.unknown:
            reason = f"for class {quoted(name)}, {one.unknown}"
            return replace(found, figures=summary.unknown(reason), unknown=reason)

    positives = [one.positives for one in each if one.positives]
    hits, misses = (reduce(add, sums) for sums in zip(*positives, strict=True))
    supports = {name: hit.value + miss.value for name, (hit, miss) in zip(classes, positives, strict=True)}
    whole = all(one.sides for one in each)
    sides = tuple(side for one in each for side in one.sides) if whole else ()
    by_score = tuple(side for one in each for side in one.by_score) if all(one.by_score for one in each) else ()
    pooled = summary.decided(sides[::2], sides[1::2]) | {"recall": summary.recall_of(hits, misses)}
    figures, weights = {}, supports if average == "weighted" else None
    for metric in ESTIMATED:
        own = {name: one.figures[metric] for name, one in classes.items()}
        if lost := next((figure for figure in own.values() if figure.value is None and not _is_empty(figure)), None):
            figures[metric] = lost
        elif metric in _OF_THE_MATRIX:
            figures[metric] = _of_the_matrix(metric, classes, pooled["recall"]) if is_argmax else observed[metric]
        elif average != "micro":
            figures[metric] = averaged(metric, own, weights)
        elif metric in RANKING:
            figures[metric] = summary.ranked(*resplit(by_score, np.inf))[metric]
        else:
            figures[metric] = pooled[metric]
    plausible = _plausible(figures, classes)
    return replace(
        found, figures=figures, plausible=plausible, sides=sides, by_score=by_score, positives=(hits, misses)
    )


def _once(groups: Iterable[Iterable[_Item]]) -> tuple[_Item, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def _is_empty(figure: Figure) -> bool:
    """Return whether a figure is null for being 0/0, and not for being unknown."""
    return figure.reason in REASONS.values()


def _of_the_matrix(metric: str, classes: Mapping[str, Estimated], hit_rate: Figure) -> Figure:
    if metric == "accuracy":
        return hit_rate
    if metric == "balanced_accuracy":
        mean = averaged(metric, {name: one.figures["recall"] for name, one in classes.items()}, None)
        return mean if mean.value is None else Figure(mean.value)
    sides = [one.sides for one in classes.values()]
    hits = np.array([above.positives.total.value for _, above in sides])
    actual = hits + [below.positives.total.value for below, _ in sides]
    predicted = hits + [above.negatives.total.value for _, above in sides]
    total = actual.sum()
    predicted *= total / (predicted.sum() or 1)
    spread = (actual @ (total - actual)) * (predicted @ (total - predicted))
    value = ratio(float(hits.sum() * total - actual @ predicted), math.sqrt(max(spread, 0)))
    return Figure(None, reason=REASONS["mcc"]) if value is None else Figure(min(max(value, -1.0), 1.0))


def _plausible(figures: Figures, classes: Mapping[str, Estimated]) -> dict[str, Interval]:
    sides = [side for one in classes.values() for side in one.sides]
    if sides:
        return summary.plausible(figures, sides, sides[1::2])
    return {name: figure.interval for name, figure in figures.items() if figure.interval}
