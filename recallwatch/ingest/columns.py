"""A body's rows as columns of unchecked values, and the record of which rows are rejected."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Ints

MOST_ERRORS = 10_000  # listed in a reply, which bounds its size

# In a list, None is a missing value. A numpy array has no missing values.
Column = list[Any] | NDArray[Any]


class Rejections:
    """Records which rows are rejected, with the first reason found for each."""

    def __init__(self, size: int) -> None:
        self.good: Bools = np.ones(size, dtype=np.bool_)
        self.count = 0
        self._reasons: dict[int, tuple[str | None, str]] = {}

    def add(self, rows: Ints | list[int], field: str | None, detail: str | Callable[[int], str]) -> None:
        """Reject the ascending `rows`. A callable `detail` gets an index into `rows`, and runs for listed errors."""
        if not len(rows):
            return
        distinct, places = np.unique(rows, return_index=True)
        new = self.good[distinct]
        self.good[distinct] = False
        self.count += int(new.sum())
        for row, place in zip(distinct[new][:MOST_ERRORS].tolist(), places[new].tolist(), strict=False):
            self._reasons[row] = (field, detail if isinstance(detail, str) else detail(place))

    def listed(self) -> list[dict[str, Any]]:
        first = sorted(self._reasons.items())[:MOST_ERRORS]
        return [{"index": row, "field": field, "detail": detail} for row, (field, detail) in first]

    def first_reason(self) -> str:
        field, detail = self._reasons[min(self._reasons)]
        return f"{field}: {detail}" if field else detail

    def copy(self) -> "Rejections":
        other = Rejections(self.good.size)
        if self.count:
            other.good, other.count, other._reasons = self.good.copy(), self.count, dict(self._reasons)
        return other


@dataclass
class Columns:
    size: int
    rejections: Rejections
    plain: dict[str, Column] = field(default_factory=dict)
    # `scores` and `segments` may come as a column for each name, instead of an object for each row.
    wide: dict[str, dict[str, Column]] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.plain or name in self.wide

    def values(self, name: str) -> list[Any]:
        return as_list(self.plain[name]) if name in self.plain else [None] * self.size

    def given(self, name: str) -> Bools:
        if name in self.wide:
            return np.logical_or.reduce([np.zeros(self.size, dtype=np.bool_), *map(present, self.wide[name].values())])
        return present(self.plain[name]) if name in self.plain else np.zeros(self.size, dtype=np.bool_)


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else column.tolist()


def present(column: Column) -> Bools:
    if isinstance(column, list) and not all(column) and type(None) in types_in(column):
        return np.array([value is not None for value in column], dtype=np.bool_)
    return np.ones(len(column), dtype=np.bool_)


def types_in(values: Iterable[Any]) -> set[type]:
    return set(map(type, values))


def blank_as_missing(values: list[Any]) -> list[Any]:
    return values if all(values) else [None if value == "" else value for value in values]


def chosen_values(values: list[Any], chosen: Bools) -> list[Any]:
    return values if chosen.all() else list(compress(values, chosen.tolist()))
