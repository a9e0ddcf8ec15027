"""What a matrix of scores, labels or predictions says: which class each column is for, and for what kind of model."""

from collections.abc import Callable, Mapping
from typing import Any

import msgspec
import numpy as np

from recallwatch.client.encoding import to_json
from recallwatch.client.errors import Rejected
from recallwatch.core.arrays import Bools
from recallwatch.inputs.meaning import is_multiclass
from recallwatch.inputs.score_lists import class_scores, listed_positive, literal
from recallwatch.schema.model import ModelSettings

Settings = Callable[[], ModelSettings | None]  # asks the server, so it is called only where the data leaves a doubt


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
    """Whether the matrices give one class a row, and are not a multi-label model's."""
    if not all((matrix.sum(axis=1) == 1).all() for matrix in matrices):
        return False
    model = settings()
    return is_multiclass(model.task if model else None, [np.asarray(one, float) for one in (by_class or {}).values()])


def positive_of(classes: list[str], settings: Settings) -> str | None:
    """Return the positive class of lists of scores, or None if they are not a binary model's."""
    if len(classes) > 2:
        return None
    model = settings() or ModelSettings()
    return None if model.task in ("multiclass", "multilabel") else listed_positive(classes, model.binary_labels())


def listed_scores(scores: Any) -> list[dict[str, Any]] | None:
    """Each row's scores by class, if each cell of a column holds them all. A matrix is not such a column."""
    if isinstance(scores, Mapping | str) or not hasattr(scores, "__len__") or len(getattr(scores, "shape", ())) > 1:
        return None
    first = literal(next((row for row in scores if row is not None), None))
    if _is_row(first) and len(first) and not hasattr(scores, "shape"):
        first = first[0]
    if not _is_row(first) and not isinstance(first, Mapping):
        return None
    return [class_scores(row) or {} for row in msgspec.json.decode(to_json(list(scores)))]
