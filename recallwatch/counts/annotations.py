"""What is known of an event beside its label: verdicts, labels of single classes, reports, and chances of review.

An annotation is about one class of one event, and a binary event has only the class 0. An event has at most one of
each kind for a class. Their numbers are part of the stored format.
"""

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import MICROSECONDS
from recallwatch.counts import keys
from recallwatch.counts.batch import ANNOTATION, NO_LABEL, Batch

CLASS_LABEL = 0  # `value` is 1 or 0. It overrides the event's list of true classes, if that is older.
VERDICT = 1  # `value` is a judge's 1 or 0
REPORT = 2  # the class has had no label but volunteered ones
CHANCE = 3  # it was drawn for review, and `value` is the chance that it had of that

MOST_CLASSES = 64  # of a model with annotations, since an id's row may hold four for each class

Annotations = NDArray[np.void]


def made(kind: int, class_: Ints | int, value: Floats | Ints | Bools) -> Annotations:
    items = np.zeros(len(value), ANNOTATION)
    items["kind"], items["class"], items["value"] = kind, class_, value
    return items


def as_columns(owners: Ints, items: Annotations, rows: int) -> dict[str, NDArray[np.generic]]:
    """Return the two columns of a batch in which each item belongs to the row that `owners` gives."""
    lengths = np.bincount(owners, minlength=rows).astype(np.uint16)
    return {"annotations": items[np.argsort(owners, kind="stable")], "annotations_length": lengths}


def of_kind(batch: Batch, kind: int) -> tuple[Ints, Annotations]:
    """Return the annotations of one kind, and before them the row of each."""
    chosen = batch["annotations"]["kind"] == kind
    return batch.owners("annotations")[chosen], batch["annotations"][chosen]


def rows_with(batch: Batch, kind: int) -> Bools:
    return np.bincount(of_kind(batch, kind)[0], minlength=batch.size) > 0


def values_at(batch: Batch, kind: int, event: Ints, class_: Ints) -> Floats:
    """Return the value of one kind of annotation for each given class of an event, or NaN where there is none."""
    owners, items = of_kind(batch, kind)
    if not owners.size:
        return np.full(event.size, np.nan)
    held, wanted = pair_numbers(owners, items["class"]), pair_numbers(event, class_)
    order = np.argsort(held, kind="stable")
    at = order.take(np.searchsorted(held[order], wanted), mode="clip")
    return np.where(held[at] == wanted, items["value"][at], np.nan).astype(np.float64)


def are_apart(batch: Batch, event: Ints, class_: Ints) -> Bools:
    """Mark the classes of events whose label, if they have one, is not part of the team's own sample.

    It was reported, or its event was drawn. A review of one class is no fair sample of others that it may label too.
    """
    return ~np.isnan(values_at(batch, REPORT, event, class_)) | rows_with(batch, CHANCE)[event]


def pair_numbers(event: Ints, class_: NDArray[np.integer]) -> Ints:
    """Return one number for each class of an event. `divmod` by the size of CLASS gives the two back."""
    return event * keys.CLASS.size + class_.astype(np.int64)


def states_label(rows: Batch) -> Bools:
    """Mark the label rows that give or retract a whole label, rather than only annotate their event."""
    return rows["is_label"] & ((rows["label"] != NO_LABEL) | (rows["annotations_length"] == 0))


def has_label(rows: Batch) -> Bools:
    """Mark the rows that have a label, whole or of some classes."""
    labelled = rows["label"] != NO_LABEL
    return labelled | rows_with(rows, CLASS_LABEL) if rows["annotations"].size else labelled


def with_class_labels(rows: Batch) -> Batch:
    """Merge the labels of single classes into each row's label. A row that has no other becomes `partial`."""
    if not rows["annotations"].size:
        return rows
    owners, items = of_kind(rows, CLASS_LABEL)
    if not owners.size:
        return rows
    named, listed = pair_numbers(owners, items["class"]), pair_numbers(rows.owners("truths"), rows["truths"])
    true = np.union1d(np.setdiff1d(listed, named), named[items["value"] > 0])
    true_owners, true_classes = np.divmod(true, keys.CLASS.size)
    partial = (rows["label"] == NO_LABEL) & rows_with(rows, CLASS_LABEL)
    first = np.full(rows.size, np.inf)
    np.minimum.at(first, owners, items["time"] // MICROSECONDS)
    # A label that came inside its event has the event's own time, and so no delay.
    known_at = np.where(partial & (first > rows["time"]), first, rows["known_at"])
    return rows.with_columns(
        label=np.where(partial, 0, rows["label"]).astype(rows["label"].dtype),
        partial=partial,
        known_at=known_at,
        truths=true_classes.astype(np.uint16),
        truths_length=np.bincount(true_owners, minlength=rows.size).astype(np.uint16),
    )
