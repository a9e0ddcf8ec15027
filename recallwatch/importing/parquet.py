"""Read Parquet. Arrow files and folders of parts are first converted to one Parquet file."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from recallwatch.core.errors import Invalid
from recallwatch.importing.table import CHUNK_ROWS, Chunk
from recallwatch.inputs.arrow_types import plain_array


class ParquetTable:
    """A Parquet file. Structs, and maps in the fields that go by name, become columns with dotted names."""

    unit = "row"

    def __init__(self, path: Path) -> None:
        self._path, self._keys = path, {}
        with self._open() as file:
            for field in file.schema_arrow:
                if pa.types.is_map(field.type) and field.name in ("scores", "segments", "label", "judge"):
                    keys = {key for batch in _batches(file, [field.name]) for key in batch[0].keys.unique().to_pylist()}
                    self._keys[field.name] = sorted(keys)
            empty = {field.name: pa.nulls(0, field.type) for field in file.schema_arrow}
        self._places = [(root, name) for root, column in empty.items() for name in self._leaves(root, column)]
        self.names = [name.strip() for _, name in self._places]

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        row, roots = 0, list(dict.fromkeys(self._places[at][0] for at in columns))
        with self._open() as file:
            for batch in _batches(file, roots):
                leaves = {root: self._leaves(root, batch[root]) for root in roots}
                arrays = {at: plain_array(leaves[self._places[at][0]][self._places[at][1]]) for at in columns}
                row += len(batch)
                yield Chunk(np.arange(row - len(batch), row) + 1, arrays, row / file.metadata.num_rows)

    def _leaves(self, name: str, column: pa.Array) -> dict[str, pa.Array]:
        if name in self._keys:
            return {f"{name}.{key}": pc.map_lookup(column, key, "last") for key in self._keys[name]}
        if not pa.types.is_struct(column.type):
            return {name: column}
        children = zip(column.type, column.flatten(), strict=True)
        return dict(leaf for one, child in children for leaf in self._leaves(f"{name}.{one.name}", child).items())

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        try:
            with pyarrow.parquet.ParquetFile(self._path, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeError) as error:
            raise Invalid(f"the Parquet file cannot be read; is it cut short? {error}") from None


def _batches(file: pyarrow.parquet.ParquetFile, names: list[str]) -> Iterator[pa.RecordBatch]:
    for group in range(file.num_row_groups):  # a single reader would retain every group in memory
        yield from file.iter_batches(CHUNK_ROWS, [group], names, use_threads=False)


def as_parquet(source: Path, path: Path, parts: list[Path] | None = None) -> Path:
    """Convert an Arrow file, or a folder's `parts`, to Parquet. A subfolder such as country=BR adds a column."""
    from pyarrow.dataset import dataset  # imported here, since it is slow to load

    if parts:
        found = dataset(parts, partitioning="hive", partition_base_dir=str(source))
        batches = found.scanner(fragment_readahead=1, batch_readahead=1).to_reader()
    else:
        data = pa.memory_map(str(source)).read_buffer()
        batches = pa.ipc.open_stream(data[8:] if data[:6] == pa.py_buffer(b"ARROW1") else data)  # a file holds a stream
    with pyarrow.parquet.ParquetWriter(path, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return path
