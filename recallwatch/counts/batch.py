"""Events or labels as columns. A column that would hold only its default is left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Ints
from recallwatch.inputs.labels import NO_LABEL as NO_LABEL

NEVER_LABELLED = -(1 << 62)
NO_DECISION = -1
NO_AMOUNT = -1.0
CONFIRMED, OVERRULED = 1, 2
SCORED = np.dtype([("class", "<u2"), ("score", "<f8")])
ANNOTATION = np.dtype([("class", "u1"), ("kind", "u1"), ("value", "<f4"), ("time", "<i8")])  # see `annotations`

# Names, types and defaults are part of the stored format.
COLUMNS: dict[str, tuple[np.dtype[Any], float | None]] = {
    "score": (np.dtype("<f8"), 0.0),  # of a binary event; -inf and +inf are hard predictions
    "label": (np.dtype("<i2"), NO_LABEL),  # 0 or 1; a class's number; or 0 for any multilabel label
    "time": (np.dtype("<f8"), np.nan),  # NaN is the time of arrival
    "id": (np.dtype("<u8"), 0),  # a hash; 0 is no id
    "name": (np.dtype(object), None),  # the id as text, for examples; it goes no further than the stream
    "version": (np.dtype("<u2"), 0),
    "combination": (np.dtype("<u2"), 0),
    "weight": (np.dtype("<f8"), 1.0),
    "amount": (np.dtype("<f8"), NO_AMOUNT),
    # The decision that came beside the score: 0 or 1. With classes it is 1, and the chosen ones follow the others in
    # `scores`, with a score of +inf.
    "served": (np.dtype("i1"), NO_DECISION),
    "observable": (np.dtype("?"), True),
    "scores_length": (np.dtype("<u2"), 0),
    "truths_length": (np.dtype("<u2"), 0),
    "values_length": (np.dtype("u1"), 0),
    "annotations_length": (np.dtype("<u2"), 0),
    "scores_every_class": (np.dtype("?"), False),  # of a multilabel event, which may then be counted as queued
    "superseded": (np.dtype("i1"), 0),  # CONFIRMED or OVERRULED, if a later row of its request labels the same id
    # Added by the worker:
    "partial": (np.dtype("?"), False),  # only the classes of its label annotations are labelled
    "timed": (np.dtype("?"), False),  # whether it was sent with a timestamp
    "replace": (np.dtype("?"), False),
    "arrival": (np.dtype("<f8"), 0.0),
    "is_label": (np.dtype("?"), False),
    "sign": (np.dtype("i1"), 1),  # -1 takes an event back out of the counts
    "waiting": (np.dtype("?"), False),
    "delay": (np.dtype("<f8"), np.nan),  # of a label that came apart from its event
    "epoch": (np.dtype("<i4"), 0),  # which of the model's successive thresholds the event is counted under
    # Of a remembered prediction, beside those above. All but the last are alike in the rows of one id.
    "since": (np.dtype("<i8"), 0),  # when the id's horizon began
    "label_time": (np.dtype("<i8"), NEVER_LABELLED),  # in microseconds: of the latest label or retraction
    "known_at": (np.dtype("<f8"), np.nan),  # when the label was first known, unless it came inside an event
    "orphan": (np.dtype("?"), False),  # the row holds only a label, whose prediction has not come
    "removals": (np.dtype("<u4"), 0),  # the last removal under way when the row was stored, which it outlives
}
# Several items for each row, laid end to end. The column `<name>_length` says how many each row has.
LISTS: dict[str, np.dtype[Any]] = {
    "scores": SCORED,
    "truths": np.dtype("<u2"),
    "values": np.dtype("<u2"),  # the segment values of an event whose combination found no place
    "annotations": ANNOTATION,
}


@dataclass(frozen=True)
class Batch:
    size: int
    columns: dict[str, NDArray[Any]]

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name in self.columns:
            return self.columns[name]
        if name in LISTS:
            return np.empty(0, dtype=LISTS[name])
        dtype, default = COLUMNS[name]
        return np.full(self.size, default, dtype=dtype)

    def with_columns(self, **columns: NDArray[Any]) -> "Batch":
        return Batch(self.size, self.columns | columns)

    def owners(self, name: str) -> Ints:
        """Return the row that each item of a list column belongs to."""
        return np.repeat(np.arange(self.size), self[f"{name}_length"])

    def pieces(self, rows: int) -> list["Batch"]:
        """Split the batch, in order, into batches of at most `rows` rows."""
        if self.size <= rows:
            return [self] if self.size else []
        limits = np.append(np.arange(0, self.size, rows), self.size)
        cuts = {name: np.append(0, np.cumsum(self[f"{name}_length"], dtype=np.int64))[limits] for name in LISTS}
        parts = {name: np.split(column, cuts.get(name, limits)[1:-1]) for name, column in self.columns.items()}
        sizes = np.diff(limits).tolist()
        return [Batch(size, {name: part[at] for name, part in parts.items()}) for at, size in enumerate(sizes)]

    def in_order(self, rows: Ints) -> "Batch":
        """Return the rows at these indexes, in that order."""
        places = {name: self._items_of(name, rows) for name in LISTS if name in self.columns}
        return Batch(rows.size, {name: column.take(places.get(name, rows)) for name, column in self.columns.items()})

    def _items_of(self, name: str, rows: Ints) -> Ints:
        lengths = self[f"{name}_length"].astype(np.int64)
        return ranges((np.cumsum(lengths) - lengths)[rows], lengths[rows])

    def where(self, chosen: NDArray[np.bool_]) -> "Batch":
        if chosen.all():
            return self
        return self.in_order(np.flatnonzero(chosen))

    def only(self, *names: str) -> "Batch":
        """Return a batch with only these columns and lists. Absent ones stay absent."""
        wanted = {*names, *(f"{name}_length" for name in names)}
        return Batch(self.size, {name: column for name, column in self.columns.items() if name in wanted})


def ranges(starts: Ints, lengths: Ints) -> Ints:
    """Return the concatenation of `arange(start, start + length)` for each start and length.

    >>> ranges(np.array([10, 0]), np.array([2, 3])).tolist()
    [10, 11, 0, 1, 2]
    """
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


def dtype_of(name: str) -> np.dtype[Any]:
    return LISTS[name] if name in LISTS else COLUMNS[name][0]


def concatenated(batches: Sequence[Batch]) -> Batch:
    batches = [batch for batch in batches if batch.size]
    if len(batches) == 1:
        return batches[0]
    names = {name for batch in batches for name in batch.columns}
    columns = {name: np.concatenate([batch[name] for batch in batches]) for name in names}
    return Batch(sum(batch.size for batch in batches), columns)
