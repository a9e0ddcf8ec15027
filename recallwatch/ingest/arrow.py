"""Read an Arrow IPC stream into the same columns as the equivalent JSON."""

import re
import struct
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from recallwatch.core.errors import Invalid, Malformed, TooLarge, quoted
from recallwatch.ingest.columns import Column, as_list
from recallwatch.inputs.arrow_types import PANDAS_INDEX, check_whole, is_bytes, is_list, plain_array
from recallwatch.inputs.meaning import plain
from recallwatch.settings import Settings

_FRAME_MAGICS = (b"\x04\x22\x4d\x18", b"\x28\xb5\x2f\xfd")  # LZ4 and Zstandard
_INDEX = re.compile(PANDAS_INDEX)
_OPTIONS = pa.ipc.IpcReadOptions(use_threads=False)
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_arrow(body: bytes, limits: Settings) -> dict[str, Any]:
    if body.startswith(b"ARROW1"):
        body = body[8:]  # an Arrow file is a stream between magic bytes and a footer
    columns = plain_columns(body) or _any_columns(body, limits)
    return {name: column for name, column in columns.items() if not _INDEX.fullmatch(name)}


def _any_columns(body: bytes, limits: Settings) -> dict[str, Any]:
    try:
        if any(magic in body for magic in _FRAME_MAGICS) and _is_compressed(body):
            raise Invalid("an Arrow stream's buffers must not be compressed, as their size is then unknown; use gzip")
        reader = pa.ipc.open_stream(body, options=_OPTIONS)
        batches = list(reader)
        names = reader.schema.names
        if len(set(names)) < len(names):
            raise Invalid("two columns have one name; rename one")
        if sum(batch.num_rows for batch in batches) > limits.max_rows:
            raise TooLarge(f"the body has over {limits.max_rows} rows; send smaller batches")
        budget = limits.max_body_bytes
        for batch in batches:
            batch.validate()
            for name, array in zip(names, batch.columns, strict=True):
                budget -= _cost(array, name, budget)
            if budget < 0:
                raise TooLarge("the Arrow stream stands for more values than a body may hold; send smaller batches")
            batch.validate(full=True)
            if "id" in names:
                check_whole(batch["id"], "id")
        if len(batches) != 1:
            batches = pa.Table.from_batches(batches, reader.schema).combine_chunks().to_batches()
        return {name: _column(array) for batch in batches for name, array in zip(names, batch.columns, strict=True)}
    except (pa.ArrowException, OSError, struct.error, UnicodeError) as error:
        raise Malformed(f"the body is not a whole Arrow IPC stream: {quoted(str(error), 200)}") from None


def _is_compressed(body: bytes) -> bool:
    """Look for the `compression` field in each batch's flatbuffer, since pyarrow decompresses without a limit."""

    def field(data: bytes, table: int, index: int) -> int:
        slots = table - struct.unpack_from("<i", data, table)[0]
        if 4 + 2 * index >= struct.unpack_from("<H", data, slots)[0]:
            return 0
        offset = struct.unpack_from("<H", data, slots + 4 + 2 * index)[0]
        return offset and table + offset + struct.unpack_from("<I", data, table + offset)[0]

    for message in pa.ipc.MessageReader.open_stream(body):
        if message.type != "schema":
            data = message.metadata.to_pybytes()
            header = field(data, struct.unpack_from("<I", data)[0], 2)
            if field(data, field(data, header, 1) if message.type == "dictionary" else header, 3):
                return True
    return False


def _cost(array: pa.Array, name: str, budget: int, depth: int = 0) -> int:
    """Return the fewest bytes that JSON would need. Arrow can describe far more data than its bytes hold."""
    kind, cost = array.type, 2 * len(array)
    if kind in AS_NUMPY or cost > budget:
        return cost
    if depth < 3 and pa.types.is_struct(kind):
        return sum(_cost(array.field(index), name, budget, depth + 1) for index in range(kind.num_fields))
    if depth < 3 and (is_list(kind) or pa.types.is_map(kind)):
        return cost + _cost(array.values, name, budget, depth + 1)
    if depth < 3 and pa.types.is_dictionary(kind):
        return cost + _cost(array.dictionary, name, budget, depth + 1)
    if depth < 3 and isinstance(kind, pa.BaseExtensionType):
        return _cost(array.storage, name, budget, depth + 1)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        return cost + int(np.frombuffer(array.buffers()[1] or b"", np.uint32, 4 * len(array))[::4].sum(dtype=np.int64))
    simple = (
        "null",
        "boolean",
        "floating",
        "decimal",
        "string",
        "large_string",
        "timestamp",
        "date",
        "fixed_size_binary",
    )
    if is_bytes(kind) or any(getattr(pa.types, f"is_{family}")(kind) for family in simple):
        return cost
    raise Invalid(f"a column of Arrow type {quoted(str(kind))} cannot be read; use numbers, text or times", name[:60])


def _column(array: pa.Array, nested: bool = False) -> Column | dict[str, Any]:
    kind = array.type
    if kind in AS_NUMPY:
        # Array.to_numpy would load pandas, wherever that is installed.
        return array.to_pylist() if array.null_count else np.from_dlpack(array)
    if pa.types.is_date(kind):
        return _column(array.cast(pa.timestamp("ms")))
    if pa.types.is_timestamp(kind):
        ticks = array.cast(pa.int64()).fill_null(0).to_numpy()
        moments = (np.clip(ticks / _PER_SECOND[kind.unit], -1e12, 1e12) * 1e6).round().astype("datetime64[us]")
        return np.where(np.asarray(array.is_null()), np.datetime64("NaT", "us"), moments)
    if pa.types.is_dictionary(kind):
        values = [*_listed(array.dictionary), None]
        indices = array.indices.cast(pa.int64()).fill_null(-1) if array.null_count else array.indices
        return np.fromiter(values, object, len(values))[np.from_dlpack(indices).astype(np.int64)].tolist()
    if pa.types.is_struct(kind):
        # Segment values repeat, and a string that is made once is also hashed once.
        children = [child.dictionary_encode() if child.type == pa.string() else child for child in array.flatten()]
        fields = {field.name: _column(child, True) for field, child in zip(kind, children, strict=True)}
        return [{}] * len(array) if nested else fields
    if pa.types.is_fixed_size_list(kind):
        return _column(array.cast(pa.list_(kind.value_type)))
    if is_list(kind) or pa.types.is_map(kind):
        is_map = pa.types.is_map(kind)
        items = list(zip(_listed(array.keys), _listed(array.items), strict=True)) if is_map else _listed(array.values)
        if is_map and not all(isinstance(key, str | int) for key, _ in items):
            raise Invalid("the keys of an Arrow map must be text or integers")
        spans = zip(pairwise(array.offsets.to_pylist()), array.is_valid().to_pylist(), strict=True)
        return [(dict if is_map else list)(items[start:end]) if valid else None for (start, end), valid in spans]
    array = plain_array(array)
    if pa.types.is_decimal(array.type):
        return list(map(plain, array.to_pylist()))
    return array.to_pylist() if array.type == kind else _column(array, nested)


def _listed(array: pa.Array) -> list[Any]:
    column = _column(array, nested=True)
    assert not isinstance(column, dict)
    return as_list(column)


AS_NUMPY = {
    pa.from_numpy_dtype(code): np.dtype(code) for code in ("f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}

_END = b"\xff\xff\xff\xff\0\0\0\0"
_MOST_BYTES = 256 << 10  # larger bodies take the general path
_MOST_HEADER_BYTES = 2048  # bounds the headers that are cached as keys


class _Place(NamedTuple):
    dtype: np.dtype[Any]
    rows: int
    offset: int


def plain_columns(body: bytes) -> dict[str, NDArray[Any]] | None:
    """Return zero-copy columns if the body is one batch of numbers without nulls, or else None."""
    schema_end = 8 + int.from_bytes(body[4:8], "little")
    headers_end = schema_end + 8 + int.from_bytes(body[schema_end + 4 : schema_end + 8], "little")
    if headers_end > _MOST_HEADER_BYTES or not headers_end + len(_END) < len(body) <= _MOST_BYTES:
        return None
    if body.endswith(_END) and (places := _places(body[:headers_end], len(body))):
        return {name: np.frombuffer(body, *place) for name, place in places.items()}
    return None


@lru_cache(1024)
def _places(headers: bytes, size: int) -> dict[str, _Place] | None:
    blank = pa.py_buffer(headers.ljust(size - len(_END), b"\0") + _END)
    source = pa.BufferReader(blank)
    try:
        batch = pa.ipc.open_stream(source).read_next_batch()
        batch.validate()
        names = batch.schema.names
    except (pa.ArrowException, OSError, StopIteration, UnicodeError):
        return None
    if source.tell() != size - len(_END) or len(set(names)) < len(names) or not batch.num_rows:
        return None
    places = {}
    for name, array in zip(names, batch.columns, strict=True):
        if array.type not in AS_NUMPY or array.null_count:
            return None
        data = array.buffers()[1]
        # pyarrow copies a buffer that it has to realign, decompress or byte-swap.
        if not len(headers) <= data.address - blank.address <= size - data.size:
            return None
        places[name] = _Place(AS_NUMPY[array.type], batch.num_rows, data.address - blank.address)
    return places
