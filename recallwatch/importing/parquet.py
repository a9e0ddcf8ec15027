"""Parquet."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recallwatch.core.errors import Invalid
from recallwatch.importing.table import CHUNK_ROWS, Chunk, array_of


class ParquetTable:
    """Struct columns, and maps named scores or segments, become columns with dotted names."""

    unit = "row"

    def __init__(self, path: Path) -> None:
        self._path = path
        # For each column: the file's own column that holds it, and the struct fields or map key below that.
        self._places: list[tuple[str, ...]] = []
        with self._open() as file:
            for field in file.schema_arrow:
                if pa.types.is_map(field.type) and field.name in ("scores", "segments"):
                    keys = {key for batch in self._batches(file, [field.name]) for key in _keys(batch[0])}
                    self._places += [(field.name, key) for key in sorted(keys)]
                else:
                    self._places += _leaves(field)
        self.names = [".".join(map(str, place)).strip() for place in self._places]

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        row = 0
        with self._open() as file:
            for batch in self._batches(file, list(dict.fromkeys(self._places[at][0] for at in columns))):
                arrays = {at: _plain(_below(batch[self._places[at][0]], self._places[at][1:])) for at in columns}
                row += len(batch)
                yield Chunk(np.arange(row - len(batch), row) + 1, arrays, row / file.metadata.num_rows)

    def _open(self) -> pyarrow.parquet.ParquetFile:
        try:
            return pyarrow.parquet.ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise _damaged(error) from None

    def _batches(self, file: pyarrow.parquet.ParquetFile, names: list[str]) -> Iterator[pa.RecordBatch]:
        try:
            for group in range(file.num_row_groups):  # one reader over all groups holds on to what it has read
                yield from file.iter_batches(CHUNK_ROWS, [group], names, use_threads=False)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise _damaged(error) from None


def _damaged(error: Exception) -> Invalid:
    return Invalid(f"the Parquet file cannot be read; is it cut short? {error}")


def _keys(column: pa.MapArray) -> list[str]:
    return column.keys.unique().to_pylist()


def _leaves(field: pa.Field) -> list[tuple[str, ...]]:
    if not pa.types.is_struct(field.type):
        return [(field.name,)]
    return [(field.name, *below) for child in field.type for below in _leaves(child)]


def _below(column: pa.Array, path: tuple[str, ...]) -> pa.Array:
    for name in path:
        column = (
            pc.map_lookup(column, name, "last") if pa.types.is_map(column.type) else pc.struct_field(column, [name])
        )
    return column


def _plain(column: pa.Array) -> pa.Array:
    """A narrow float is read by its shortest decimal form, so that 0.7 is the 0.7 that a CSV file would hold."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column.type, pa.BaseExtensionType):  # such as UUIDs
        return array_of(column.to_pylist())
    if pa.types.is_large_string(column.type) or pa.types.is_string_view(column.type):
        return column.cast(pa.string())
    if pa.types.is_float16(column.type):
        return pa.array(column.to_numpy(zero_copy_only=False).astype(str).astype(np.float64))
    if pa.types.is_float32(column.type) or pa.types.is_decimal(column.type):
        return column.cast(pa.string()).cast(pa.float64()) if _has_fraction(column.type) else column
    if pa.types.is_binary(column.type) or pa.types.is_large_binary(column.type) or pa.types.is_binary_view(column.type):
        return array_of([cell and cell.decode(errors="backslashreplace") for cell in column.to_pylist()])
    if pa.types.is_fixed_size_binary(column.type):
        return array_of([cell and cell.hex() for cell in column.to_pylist()])
    return column


def _has_fraction(kind: pa.DataType) -> bool:
    """Warehouses export whole numbers, long ids among them, as decimals of scale 0."""
    return not pa.types.is_decimal(kind) or kind.scale > 0
