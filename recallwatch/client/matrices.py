"""What a matrix of scores, labels or predictions says: which class each column is for, and for what kind of model."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from recallwatch.client.errors import Rejected
from recallwatch.core.arrays import Bools
from recallwatch.core.names import binary_labels
from recallwatch.schema.model import ModelSettings

Settings = Callable[[], ModelSettings | None]  # asks the server, so it is called only where the data leaves a doubt

_USUAL_LABELS = binary_labels()


def indicators(values: Any, field: str) -> Bools | None:
    """A 0 or 1 for each row and class, if that is what `values` holds."""
    if getattr(values, "shape", ())[1:] > (1,):
        matrix = np.asarray(values.toarray() if hasattr(values, "toarray") else values)
        if matrix.ndim != 2 or not np.isin(matrix, (0, 1)).all():
            raise Rejected(f"{field}: a matrix needs a 0 or 1 for each class")
        return matrix.astype(bool)
    if isinstance(values, str) or not hasattr(values, "__len__") or not _is_row(next(iter(values), None)):
        return None
    try:
        matrix = np.array(list(values))
    except ValueError:  # lists of classes, which differ in length
        return None
    fits = matrix.ndim == 2 and matrix.shape[1] > 1 and matrix.dtype.kind in "biuf" and np.isin(matrix, (0, 1)).all()
    return matrix.astype(bool) if fits else None


def _is_row(value: object) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def named_rows(matrix: Bools, classes: list[str], one_each: bool, field: str) -> list[Any]:
    if matrix.shape[1] != len(classes):
        raise Rejected(f"{field}: a matrix needs a 0 or 1 for each of the {len(classes)} classes")
    if one_each:
        return [classes[at] for at in matrix.argmax(axis=1)]
    return [[classes[at] for at in np.flatnonzero(row)] for row in matrix]


def is_one_hot(matrices: list[Bools], by_class: Mapping[str, Any] | None, settings: Settings) -> bool:
    """Whether the matrices give one class a row, as Keras has them, and are not a multi-label model's."""
    if not all((matrix.sum(axis=1) == 1).all() for matrix in matrices):
        return False
    if (model := settings()) and model.task:
        return model.task != "multilabel"
    if by_class is None:
        return False
    return bool(np.allclose(np.sum([np.asarray(one, float) for one in by_class.values()], axis=0), 1, atol=0.01))


def positive_class(classes: list[str], settings: Settings) -> str | None:
    """Which of two columns is a binary model's score; None if the model is not binary."""
    if len(classes) != 2:
        return None
    model = settings()
    if model and model.task in ("multiclass", "multilabel"):
        return None
    meanings = binary_labels(model.positive_label, model.negative_label) if model else _USUAL_LABELS
    sides = {meanings.get(name, meanings.get(name.lower())): name for name in classes}
    return sides[1] if sides.keys() == {0, 1} else None
