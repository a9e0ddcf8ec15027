"""Labels that contradict each other: a correction beside what it corrects, and -1 beside 0."""

import re
from dataclasses import replace
from itertools import compress

import numpy as np

from recallwatch.core.arrays import Bools, Ints
from recallwatch.core.errors import quoted
from recallwatch.counts.batch import Batch
from recallwatch.ingest.columns import Column, Columns
from recallwatch.inputs.meaning import MISSING, WHOLE_AS_FLOAT, canonical
from recallwatch.inputs.plausibility import MINUS_ONE
from recallwatch.schema.catalog import Model

_WHOLE_AS_FLOAT = re.compile(WHOLE_AS_FLOAT)


def later_row_wins(labels: Batch) -> Batch:
    """Of one request's labels with the same id and time, the last stands for all."""
    ids = np.sort(labels["id"])
    if not np.count_nonzero(ids[1:] == ids[:-1]):
        return labels
    keys = list(zip(labels["id"].tolist(), np.nan_to_num(labels["time"], nan=np.inf).tolist(), strict=True))
    last = {key: row for row, key in enumerate(keys)}
    return labels.in_order(np.array([last[key] for key in keys]))


def note_negatives(
    model: Model, labels: Column, meant: Ints, good: Bools, is_first: bool, warnings: list[str]
) -> Model:
    """The model remembers whether its negatives came as 0 or as -1, since each may come in a request of its own."""
    if model.settings.negative_label is not None:
        return model
    # The usual request stops here. The masks below run on AVX-512, which slows the whole process on some Xeons.
    if not is_first and -1 not in model.negatives_seen and _are_unsigned(labels):
        return model
    found = _negatives(labels, (meant == 0) & good)
    seen = sorted(found.union(model.negatives_seen))
    if -1 in found and len(seen) == 2:
        warnings.append(MINUS_ONE)
    if seen == model.negatives_seen or (seen == [0] and not is_first):  # a plain 0 is not worth saving the model for
        return model
    return replace(model, negatives_seen=seen)


def _are_unsigned(labels: Column) -> bool:
    if isinstance(labels, list):
        return False
    return labels.dtype.kind in "ub" or (labels.dtype.kind == "i" and np.bitwise_or.reduce(labels) >= 0)


def _negatives(labels: Column, negative: Bools) -> set[int]:
    if isinstance(labels, np.ndarray):
        below = np.count_nonzero(negative & (labels < 0)) if labels.dtype.kind in "if" else 0
        return {number for number, rows in ((-1, below), (0, np.count_nonzero(negative) - below)) if rows}
    return {-(canonical(str(label)) == "-1") for label in set(compress(labels, negative.tolist()))}


def id_warnings(columns: Columns) -> list[str]:
    """An id that is sent as text stays as it is, so str() of a float cannot be mended here. The first row tells."""
    first = columns.plain["id"][0]
    if type(first) is not str or not (_WHOLE_AS_FLOAT.match(first) or first.lower() in MISSING):
        return []
    return [
        f"the id {quoted(first)} is text, and joins only the same text. If it was made from a column of floats, send "
        "the numbers themselves, or null for none"
    ]
