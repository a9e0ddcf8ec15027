"""Reading a model with several classes: each class against the rest, and the argmax confusion matrix."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.counts import grid, keys, measures
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE
from recallwatch.counts.confusion import ratio
from recallwatch.counts.table import Table, merged


def sums_by(index: Ints, values: Ints, size: int) -> Ints:
    """Add each row of `values` to the row of the result that `index` gives."""
    sums = np.zeros((values.shape[1], size), dtype=np.int64)
    for total, column in zip(sums, values.T, strict=True):  # `add.at` is ten times quicker on one axis than on two
        np.add.at(total, index, column)
    return sums.T.copy()


def event_totals(table: Table) -> Ints:
    """Return sums over all events, indexed [outcome, measure]. Labelled events are under POSITIVE."""
    events = table.where(keys.KIND.of(table.keys) == keys.EVENT)
    return sums_by(keys.CELL.of(events.keys), events.values, 4)


def unreviewed(table: Table, classes: int) -> Ints:
    """Return, by [class, measure], the sums over the events that have a label for other classes but not for it."""
    partial = table.where((keys.KIND.of(table.keys) == keys.PARTIAL) & (keys.CLASS.of(table.keys) < max(classes, 1)))
    events, named = (partial.where(keys.CELL.of(partial.keys) == cell) for cell in (0, 1))
    return events.values.sum(axis=0) - sums_by(keys.CLASS.of(named.keys), named.values, classes)


def with_unscored(table: Table, classes: int) -> Table:
    """Return the scores of the first `classes` classes. An event that did not score a class ranks lowest in it."""
    kind, class_ = keys.KIND.of(table.keys), keys.CLASS.of(table.keys)
    chosen = (kind <= UNOBSERVABLE) & (class_ < classes)
    scores, totals = table.where(chosen), event_totals(table)
    seen = sums_by(class_[chosen] * 4 + kind[chosen], scores.values, classes * 4).reshape(classes, 4, totals.shape[1])
    missing, lacking = totals - seen, unreviewed(table, classes)
    missing[:, POSITIVE] -= lacking
    missing[:, UNLABELLED] += lacking
    missing[:, NEGATIVE] += missing[:, POSITIVE]
    missing[:, POSITIVE] = 0  # an unscored true class is stored
    missing[..., measures.SIGNS] = 0
    class_, outcome = np.nonzero(missing.any(axis=-1))
    return merged([scores, Table(keys.pack(outcome, class_, grid.NEVER), missing[class_, outcome])])


@dataclass(frozen=True)
class Argmax:
    """The decisions of a multiclass model."""

    sums: Ints  # [class, flagged, outcome, measure]: each class against the rest
    labelled: Table  # CLASS is the top class, and CELL the true one

    @classmethod
    def of(cls, table: Table, classes: int) -> "Argmax":
        pairs = table.where(keys.KIND.of(table.keys) == keys.PAIR)
        pairs = pairs.where(np.maximum(keys.CLASS.of(pairs.keys), keys.CELL.of(pairs.keys)) < classes)
        top, actual, outcome = (field.of(pairs.keys) for field in (keys.CLASS, keys.CELL, keys.PART))
        labelled = outcome == POSITIVE
        wrong = labelled & (top != actual)
        values = measures.without_signs(pairs.values)

        sums = np.zeros((classes, 2, 4, values.shape[1]), dtype=np.int64)
        flagged = sums_by(4 * top + np.where(wrong, NEGATIVE, outcome), values, 4 * classes)
        sums[:, 1], sums[:, 0, POSITIVE] = (
            flagged.reshape(sums[:, 1].shape),
            sums_by(actual[wrong], values[wrong], classes),
        )
        totals = sums[:, 1].sum(axis=0)
        totals[POSITIVE] += totals[NEGATIVE]  # all the labelled events
        sums[:, 0, NEGATIVE] = totals[POSITIVE] - sums[:, :, :UNLABELLED].sum(axis=(1, 2))
        sums[:, 0, UNLABELLED:] = totals[UNLABELLED:] - sums[:, 1, UNLABELLED:]
        return cls(sums, pairs.where(labelled))

    @cached_property
    def matrix(self) -> Floats:
        """The weights by [actual, predicted]."""
        matrix, (key, values) = np.zeros((len(self.sums),) * 2), (self.labelled.keys, self.labelled.values)
        matrix[keys.CELL.of(key), keys.CLASS.of(key)] = measures.weights(values)
        return matrix

    @cached_property
    def _margins(self) -> tuple[Floats, Floats, Floats]:
        """The diagonal of the matrix, and its sums by actual class and by predicted class."""
        hits, misses, alarms = (
            measures.weights(self.sums[:, side, outcome])
            for side, outcome in ((1, POSITIVE), (0, POSITIVE), (1, NEGATIVE))
        )
        return hits, hits + misses, hits + alarms

    @property
    def accuracy(self) -> float | None:
        hits, actual, _ = self._margins
        return ratio(float(hits.sum()), float(actual.sum()))

    @property
    def balanced_accuracy(self) -> float | None:
        hits, actual, _ = self._margins
        return float((hits[actual > 0] / actual[actual > 0]).mean()) if actual.any() else None

    @property
    def mcc(self) -> float | None:
        hits, actual, predicted = self._margins
        total = actual.sum()
        if np.count_nonzero(actual) < 2 or np.count_nonzero(predicted) < 2:
            return None
        spread = (actual * (total - actual)).sum() * (predicted * (total - predicted)).sum()
        return ratio(float(hits.sum() * total - (actual * predicted).sum()), float(np.sqrt(spread)))
