"""Read a caller's column or matrix, and hold columns for sending: as Arrow if it is installed, or else as JSON.

A column is a list of JSON's values. Only one that came with a type of its own, such as a numpy array of floats, is an
Arrow array instead, since that is much faster.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from functools import cache, cached_property
from importlib import import_module
from typing import Any

import msgspec

from recallwatch.client.encoding import is_infinite, keeping_infinity, to_json
from recallwatch.client.errors import Rejected
from recallwatch.client.transport import ARROW, JSON
from recallwatch.core.errors import Invalid
from recallwatch.core.optional import require
from recallwatch.inputs.meaning import LARGEST_WHOLE, as_name, check_exact, plain

Column = Any  # a list or an Arrow array
Table = Any  # a JsonTable or an Arrow table

_LARGEST_WHOLE_FLOAT32 = 2**24  # beyond it, one float32 stands for several whole numbers


@cache
def arrow() -> Any:
    """Return the module `client.arrow`, or None if numpy or a recent pyarrow is missing."""
    try:
        module = import_module("recallwatch.client.arrow")
    except ImportError:
        return None
    return module if module.IS_USABLE else None


@dataclass(frozen=True)
class JsonTable:
    """Columns for a JSON body, with the members of an Arrow table that batching uses."""

    columns: dict[str, Any]
    size: int

    def __len__(self) -> int:
        return self.size

    def slice(self, start: int, length: int) -> "JsonTable":
        def part(column: Any) -> Any:
            if isinstance(column, dict):
                return {name: part(member) for name, member in column.items()}
            return column[start : start + length]

        return JsonTable(part(self.columns), min(length, self.size - start))

    @cached_property
    def body(self) -> bytes:
        # Without a column of scores or ids, a multilabel model would read a column of predictions as one event's.
        is_unclear = self.columns.keys().isdisjoint(("score", "scores", "id"))
        return to_json(self.columns | ({"id": [None] * self.size} if is_unclear else {}))

    @property
    def nbytes(self) -> int:
        return len(self.body)


def to_table(columns: dict[str, Any]) -> Table:
    """Build a table from equally long columns. `scores` and `segments` may each be a dict of columns."""
    if arrow() and (table := arrow().to_table(columns)) is not None:
        return table
    return JsonTable(_for_json(columns), length(columns))


def to_body(table: Table) -> tuple[bytes, str]:
    """Return a request's body and its media type."""
    return (table.body, JSON) if isinstance(table, JsonTable) else (arrow().to_stream(table), ARROW)


def _for_json(column: Any) -> Any:
    if isinstance(column, dict):
        return {name: _for_json(member) for name, member in column.items()}
    cells = as_list(column)
    if math.inf in cells or -math.inf in cells:
        return list(map(keeping_infinity, cells))
    return cells


def length(column: Any) -> int:
    """Return the number of rows in a column, or in a dict of equally long ones."""
    return length(next(iter(column.values()), [])) if isinstance(column, dict) else len(column)


def as_list(column: Column) -> list[Any]:
    return column if isinstance(column, list) else arrow().to_list(column)


def json_values(values: Iterable[Any], name: str) -> list[Any]:
    """Convert values as JSON would carry them. NaN and pandas' NA become None, while an infinity stays."""
    try:
        given = list(values)
        cells = msgspec.json.decode(to_json(given))
    except (TypeError, ValueError, OverflowError) as error:
        raise Rejected(f"{name}: {error}") from None
    if None not in cells:
        return cells
    return [
        float(one) if cell is None and one is not None and is_infinite(one) else cell
        for one, cell in zip(given, cells, strict=True)
    ]


def native(values: Any) -> Any:
    """Convert a polars Series through Arrow, which preserves integers, and nested cells to Python objects."""
    is_polars = type(values).__name__ == "Series" and hasattr(values, "to_arrow")
    if not is_polars and not hasattr(values, "to_pylist"):
        return values
    if not arrow():
        require("numpy")
        require("pyarrow")
        raise ImportError("this needs a newer pyarrow; install it with: pip install --upgrade pyarrow", name="pyarrow")
    return arrow().unnested(values.to_arrow() if is_polars else values)


def to_column(values: Any, name: str) -> Column:
    values = native(values)
    if hasattr(values, "__array__") and not hasattr(values, "to_pylist"):
        is_series = hasattr(values, "iloc") and values.ndim == 1
        if not is_series:
            values = require("numpy").asarray(values)
            values = values[:, 0] if values.shape[1:] == (1,) else values
        if values.dtype == "float16":
            values = _widened(values)
        if values.dtype == object:
            return _uniform(json_values(_decoded(values.tolist()), name))
    elif not hasattr(values, "to_pylist"):
        return _uniform(json_values(values, name))
    if arrow() and (column := arrow().typed_column(values)) is not None:
        return column
    return _typed_cells(values, name)


def _widened(values: Any) -> Any:
    """Convert narrow floats by their shortest decimal form, so that 0.7 stays 0.7."""
    return require("numpy").asarray(values).astype(str).astype(float)


def _typed_cells(values: Any, name: str) -> list[Any]:
    """Return the cells of a numpy array or a pandas Series, as the server would read them from Arrow."""
    kind = getattr(getattr(values, "dtype", None), "kind", None) if getattr(values, "ndim", 1) == 1 else None
    if kind == "f":
        if hasattr(values, "iloc"):
            values = values.to_numpy(f"f{values.dtype.itemsize}", na_value=math.nan)
        floats = _widened(values) if values.dtype == "float32" else values
        return [cell if cell == cell else None for cell in floats.tolist()]
    return _uniform(json_values(_decoded(values.tolist()) if kind in ("b", "i", "u", "U", "S") else values, name))


def _decoded(cells: list[Any]) -> list[Any]:
    """Convert a warehouse's bytes to text, and its decimals to numbers."""
    if {bytes, Decimal}.isdisjoint(map(type, cells)):
        return cells
    return [plain(cell) if isinstance(cell, bytes | Decimal) else cell for cell in cells]


def _uniform(cells: list[Any]) -> list[Any]:
    """Give the cells one type, as Arrow needs. A mixture of numbers and text becomes text."""
    types = set(map(type, cells)) - {type(None)}
    if types == {int, float}:
        return [float(cell) if type(cell) is int and abs(cell) <= LARGEST_WHOLE else cell for cell in cells]
    if len(types) > 1:
        return [
            cell if cell is None or isinstance(cell, str) else to_json(keeping_infinity(cell)).decode()
            for cell in cells
        ]
    return cells


def to_names(values: Any, name: str) -> Column:
    """Build a column of classes or ids. Whole floats become integers, since pandas uses floats where there are gaps."""
    column = to_column(values, name)
    if arrow() and arrow().holds_times(column):  # as a name, a time is its text
        return json_values(arrow().to_list(column) if hasattr(values, "to_pylist") else values, name)
    try:
        if not isinstance(column, list):
            return arrow().whole_as_integers(column, name)
        if float not in set(map(type, column)):
            return column
        is_narrow = str(getattr(values, "dtype", "")).lower() == "float32"
        numbers = [cell for cell in column if cell is not None]
        check_exact(numbers, _LARGEST_WHOLE_FLOAT32 if is_narrow else LARGEST_WHOLE, name)
    except Invalid as error:
        raise Rejected(error.detail) from None
    whole = list(map(as_name, column))
    return column if float in set(map(type, whole)) else whole


def is_row(value: object) -> bool:
    return isinstance(value, list | tuple) or type(value).__name__ == "ndarray"


def score_columns(scores: Any) -> list[Any]:
    """Return the columns of a matrix of scores. One score a row gives one column."""
    if hasattr(scores, "__array__"):
        if len(getattr(scores, "shape", [0])) == 1:
            return [scores]
        if (matrix := require("numpy").asarray(scores)).ndim == 2:
            return list(matrix.T)
    elif hasattr(scores, "__getitem__") and not isinstance(scores, str | bytes) and not hasattr(scores, "shape"):
        samples = dict(zip(map(type, scores), scores, strict=True)).values()  # one cell of each type
        if not any(is_row(cell) or getattr(cell, "ndim", 0) for cell in samples):
            return [scores]
        if not all(is_row(cell) or getattr(cell, "ndim", 0) for cell in samples) or len(set(map(len, scores))) > 1:
            raise Rejected("scores: the rows differ in length")
        if all(hasattr(cell, "__array__") for cell in samples):
            return score_columns(require("numpy").asarray(scores))
        return list(zip(*scores, strict=True))
    raise Rejected("scores: give one score a row, or a matrix with a column for each class")
