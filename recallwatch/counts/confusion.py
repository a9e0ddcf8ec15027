"""A two-by-two confusion matrix, and the metrics that follow from it alone."""

import math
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
        rows = sums[..., measures.ROWS].astype(np.float64) if measures.is_weighted(sums) else None
        return cls(measures.weights(sums), measures.squares(sums), unlabelled_negative, rows)

    def __add__(self, other: "Confusion") -> "Confusion":
        rows = None if self.rows is None and other.rows is None else self._rows + other._rows
        return Confusion(self.weight + other.weight, self.square + other.square, self.unlabelled_negative, rows)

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
        sums = (one.sum(axis=1).tolist() for one in (self._rows, self.weight, self.square))
        return [
            (weight, square) if each is None else (rows * each, rows * each**2)
            for each, rows, weight, square in zip(self.ordinary_weights, *sums, strict=True)
        ]

    def _cells(self, sums: Floats) -> tuple[float, float, float, float]:
        tn, fp = sums[:, NEGATIVE] + sums[:, UNLABELLED] if self.unlabelled_negative else sums[:, NEGATIVE]
        return float(sums[1, POSITIVE]), float(fp), float(sums[0, POSITIVE]), float(tn)

    @cached_property
    def counts(self) -> tuple[float, float, float, float]:
        """tp, fp, fn and tn."""
        return self._cells(self.weight)

    @property
    def squares(self) -> tuple[float, float, float, float]:
        """The sums of squared weights, in the order of `counts`."""
        return self._cells(self.square)

    @property
    def support(self) -> float:
        return float(self.weight[:, POSITIVE].sum())

    def metrics(self, beta: float = 1.0) -> dict[str, float | None]:
        """Return every metric by name. A metric is None where it would be 0/0."""
        tp, fp, fn, tn = self.counts
        (passed, _), (flagged, _) = self.events
        recall, specificity = ratio(tp, tp + fn), ratio(tn, tn + fp)
        return {
            "precision": ratio(tp, tp + fp),
            "recall": recall,
            "f1": ratio(2 * tp, 2 * tp + fn + fp),
            "f_beta": ratio((1 + beta**2) * tp, (1 + beta**2) * tp + beta**2 * fn + fp),
            "accuracy": ratio(tp + tn, tp + fp + fn + tn),
            "specificity": specificity,
            "fpr": ratio(fp, tn + fp),
            "balanced_accuracy": None if recall is None or specificity is None else (recall + specificity) / 2,
            "mcc": ratio(tp * tn - fp * fn, math.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn))),
            "flag_rate": ratio(flagged, flagged + passed),
        }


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
