"""A two-by-two confusion matrix, and the metrics that follow from it alone."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.counts import measures
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED
from recallwatch.counts.weighting import OutcomeSums, ordinary_weight

NO_POSITIVES = "no event is labelled positive"
NO_NEGATIVES = "no event is labelled negative"
NO_LABELS = "no event is labelled"

# Why each metric can be 0/0.
REASONS = {
    "precision": "no labelled event is predicted positive",
    "recall": NO_POSITIVES,
    "f1": "no labelled event is positive or predicted positive",
    "f_beta": "no labelled event is positive or predicted positive",
    "accuracy": NO_LABELS,
    "specificity": NO_NEGATIVES,
    "fpr": NO_NEGATIVES,
    "balanced_accuracy": "it needs both positive and negative labels",
    "mcc": "the labels, or the predictions, are all the same",
    "flag_rate": "there are no events",
}


@dataclass(frozen=True)
class Confusion:
    """Sums of weights, and of their squares, by [flagged, outcome]."""

    weight: Floats
    square: Floats
    unlabelled_negative: bool
    rows: Floats | None = None  # the events, where their weights are not all 1

    @classmethod
    def of(cls, sums: Ints, unlabelled_negative: bool = False) -> "Confusion":
        rows = sums[..., measures.ROWS].astype(np.float64)
        if not measures.is_weighted(sums):
            return cls(rows, rows, unlabelled_negative)
        return cls(measures.weights(sums), measures.squares(sums), unlabelled_negative, rows)

    @classmethod
    def total(cls, parts: Sequence["Confusion"], unlabelled_negative: bool) -> "Confusion":
        def summed(each: list[Floats]) -> Floats:
            return np.array(each).reshape(-1, 2, 4).sum(axis=0)

        rows = None if all(part.rows is None for part in parts) else summed([part._rows for part in parts])
        weight, square = summed([part.weight for part in parts]), summed([part.square for part in parts])
        return cls(weight, square, unlabelled_negative, rows)

    def __add__(self, other: "Confusion") -> "Confusion":
        return Confusion.total([self, other], self.unlabelled_negative)

    @property
    def is_weighted(self) -> bool:
        """Return False only where every weight is known to be 1."""
        return self.square is not self.weight

    @property
    def _rows(self) -> Floats:
        return self.weight if self.rows is None else self.rows

    @cached_property
    def ordinary_weights(self) -> list[float | None]:
        """Return, for each side that carries audit or holdout weights, what one of its rows truly stands for."""
        if self.rows is None:
            return [None, None]
        sides = map(OutcomeSums, self.rows, self.weight, self.square)
        return [ordinary_weight(side, self.unlabelled_negative) for side in sides]

    @cached_property
    def events(self) -> list[tuple[float, float]]:
        """Return the weight, and the sum of squared weights, of the events that passed and of those flagged."""
        sums = (map(sum, one.tolist()) for one in (self._rows, self.weight, self.square))
        return [
            (weight, square) if each is None else (rows * each, rows * each**2)
            for each, rows, weight, square in zip(self.ordinary_weights, *sums, strict=True)
        ]

    def _cells(self, sums: Floats) -> tuple[float, float, float, float]:
        below, above = sums.tolist()
        if self.unlabelled_negative:
            below[NEGATIVE] += below[UNLABELLED]
            above[NEGATIVE] += above[UNLABELLED]
        return above[POSITIVE], above[NEGATIVE], below[POSITIVE], below[NEGATIVE]

    @cached_property
    def counts(self) -> tuple[float, float, float, float]:
        """tp, fp, fn and tn."""
        return self._cells(self.weight)

    @property
    def squares(self) -> tuple[float, float, float, float]:
        """The sums of squared weights, in the order of `counts`."""
        return self._cells(self.square) if self.is_weighted else self.counts

    @property
    def support(self) -> float:
        tp, _, fn, _ = self.counts
        return tp + fn

    def metrics(self, beta: float = 1.0) -> dict[str, float | None]:
        return {name: self.metric(name, beta) for name in REASONS}

    def metric(self, name: str, beta: float = 1.0) -> float | None:
        """Return one metric, or None where it would be 0/0."""
        tp, fp, fn, tn = self.counts
        match name:
            case "recall":
                return ratio(tp, tp + fn)
            case "precision":
                return ratio(tp, tp + fp)
            case "f1":
                return ratio(2 * tp, 2 * tp + fn + fp)
            case "f_beta":
                return ratio((1 + beta**2) * tp, (1 + beta**2) * tp + beta**2 * fn + fp)
            case "accuracy":
                return ratio(tp + tn, tp + fp + fn + tn)
            case "specificity":
                return ratio(tn, tn + fp)
            case "fpr":
                return ratio(fp, tn + fp)
            case "balanced_accuracy":
                return (tp / (tp + fn) + tn / (tn + fp)) / 2 if tp + fn and tn + fp else None
            case "mcc":
                return ratio(tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))
            case "flag_rate":
                (passed, _), (flagged, _) = self.events
                return ratio(flagged, flagged + passed)
        raise KeyError(name)


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def threshold_bounds(certain: Confusion, doubtful: Confusion) -> dict[str, tuple[float, float] | None]:
    """Return the bounds of precision and recall, if any event flagged only in `doubtful` may truly be flagged."""
    (tp, fp, fn, _), (most_tp, most_fp, _, _) = certain.counts, doubtful.counts
    corners = [ratio(hits, hits + alarms) for hits in (tp, most_tp) for alarms in (fp, most_fp)]
    precisions = [precision for precision in corners if precision is not None]
    return {
        "precision": (min(precisions), max(precisions)) if precisions else None,
        "recall": (tp / (tp + fn), min(most_tp / (tp + fn), 1.0)) if tp + fn else None,
    }
