"""Encodes a table as bytes.

After the number of rows and of columns come up to four sections: key differences, row counts, sign sums and weights.
Each is compressed apart, since their statistics differ. Within one, integers are zigzagged and split into byte planes,
of which only those in use are kept.
"""

import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Ints, holding, largest, narrowed
from recallwatch.counts.grid import ON_EDGE
from recallwatch.counts.keys import EVENT, KIND, PART
from recallwatch.counts.measures import PLAIN_WIDTH, ROWS, SIGNS, WEIGHTED_WIDTH, is_weighted
from recallwatch.counts.stack import Stack
from recallwatch.counts.table import Table, widened

_HEADER = struct.Struct("<IB")
_SECTION = struct.Struct("<BI")  # planes, and compressed length
# Counts hardly repeat, so looking for matches costs time and bits. What pays is the entropy coder.
_PARAMETERS = zstandard.ZstdCompressionParameters.from_level(1, min_match=7, hash_log=6, write_checksum=False)
_BLOCK_FROM = 512  # rows from which each plane is worth a code table of its own
_PART_ROWS = 100_000
_CACHED_ROWS = 16_000  # that stay in the processor's cache from one pass to the next
_SECTIONS = {1: 2, PLAIN_WIDTH: 3, WEIGHTED_WIDTH: 4}  # by the number of columns
_BYTES = (1, 1, 2, 4, 4, 8, 8, 8, 8)  # the integer size for each number of byte planes

Wanted = Callable[[Ints], Bools]


class Damaged(Exception):
    """Stored bytes are not what this format writes."""


class _Contexts(threading.local):
    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(compression_params=_PARAMETERS)
        self.general = zstandard.ZstdCompressor(level=1, write_checksum=True)
        self.decompressor = zstandard.ZstdDecompressor()


_contexts = _Contexts()


def compressed(data: bytes) -> bytes:
    return _contexts.general.compress(data)


def decompressed(data: bytes) -> bytes:
    return _contexts.decompressor.decompress(data)


def encode(table: Table) -> bytes:
    return encode_all(Stack(np.array([len(table)]), table.keys, table.values))[0]


def encode_all(stack: Stack) -> list[bytes]:
    limits, values = stack.limits, stack.values
    firsts = np.array(limits[:-1])[stack.sizes > 0]
    sections = [_packed(_steps(stack.keys, firsts), limits), _packed(values[:, ROWS].copy(), limits)]
    if (width := min(values.shape[1], PLAIN_WIDTH)) > 1:
        # A sum of signs has the parity of the row count, or is 0 on an edge, so its last bit need not be stored.
        halves = np.empty((len(values), 8), holding(largest(values[:, SIGNS]) // 2 + 1))
        np.right_shift(values[:, SIGNS], 1, out=halves, casting="unsafe")
        sections.append(_packed(halves, [8 * limit for limit in limits]))
    blobs = []
    for (start, end), *packed in zip(pairwise(limits), *sections, strict=True):
        if weighted := is_weighted(values) and (weights := values[start:end, PLAIN_WIDTH:].T).any():
            packed += _packed(weights.copy(), [0, weights.size])
        blobs.append(_HEADER.pack(end - start, WEIGHTED_WIDTH if weighted else width) + b"".join(packed))
    return blobs


def rows_of(blob: bytes) -> int:
    """Return the row count in the blob's header, without checking that the blob is intact."""
    return _HEADER.unpack_from(blob)[0] if len(blob) >= _HEADER.size else 0


def decode(blob: bytes, wanted: Wanted | None = None, signs: bool = True) -> Table:
    if not blob:
        raise Damaged("a bucket is empty")
    _, keys, values = decode_all([blob], wanted, signs)
    return Table(keys, values.astype(np.int64))


def decode_all(blobs: Sequence[bytes], wanted: Wanted | None = None, signs: bool = True) -> Stack:
    """Decode the rows whose keys are `wanted`, with sign sums only if `signs`. An empty blob is an empty table."""
    unpacked = _Unpacked(blobs, signs)
    if wanted is None or (mask := wanted(unpacked.keys)).all():
        return Stack(unpacked.sizes, *unpacked.rows(slice(None)))
    chosen = np.flatnonzero(mask)
    return Stack(np.diff(chosen.searchsorted(np.cumsum(unpacked.sizes)), prepend=0), *unpacked.rows(chosen))


def plus(blobs: Sequence[bytes], changes: Stack) -> Stack:
    """Decode tables and add their changes. A single large table is processed in parts, to bound memory."""
    if len(blobs) > 1 or rows_of(blobs[0]) <= _PART_ROWS:
        return decode_all(blobs).plus(changes)
    stored = _Unpacked(blobs, signs=True)
    keys, size = np.empty(stored.keys.size + changes.keys.size, np.int64), 0
    # One array serves for both, as the keys that are written never catch up with those still to be read.
    keys[changes.keys.size :], stored.keys = stored.keys, keys[changes.keys.size :]
    values = np.zeros((keys.size, 1), np.int8)
    for part in _plus_in_parts(stored, changes):
        kind = np.promote_types(values.dtype, holding(largest(part.values)))
        if (kind, width := max(values.shape[1], part.values.shape[1])) != (values.dtype, values.shape[1]):
            done, values = values[:size], np.zeros((keys.size, width), kind)
            values[:size, : done.shape[1]] = done
        rows = slice(size, size := size + len(part))
        keys[rows], values[rows] = part.keys, widened(part.values, width)
    return Stack(np.array([size]), keys[:size], values[:size])


def _plus_in_parts(stored: "_Unpacked", change: Stack) -> Iterator[Table]:
    limits = [0, *change.keys.searchsorted(stored.keys[_PART_ROWS::_PART_ROWS]), change.keys.size]
    for part, (start, end) in enumerate(pairwise(limits)):
        keys, values = stored.rows(slice(part * _PART_ROWS, (part + 1) * _PART_ROWS))
        own = Stack(np.array([end - start]), change.keys[start:end], change.values[start:end])
        yield from Stack(np.array([keys.size]), keys, values).plus(own._replace(values=narrowed(own.values))).tables()


def _steps(keys: Ints, firsts: Ints) -> Ints:
    steps = keys.copy()
    steps[1:] -= keys[:-1]
    steps[firsts] = keys[firsts]
    return steps


def _packed(numbers: NDArray[Any], limits: list[int]) -> list[bytes]:
    """Return a compressed section for each range between `limits`. This may overwrite `numbers`."""
    narrow = narrowed(numbers).ravel()
    for start in range(0, narrow.size, _PART_ROWS):
        part = narrow[start : start + _PART_ROWS]
        part[:] = (part << 1) ^ (part >> (8 * part.itemsize - 1))
    zigzag = narrow.view(f"<u{narrow.itemsize}")
    filled = [start for start, end in pairwise(limits) if start < end]
    highest = iter(np.maximum.reduceat(zigzag, filled).tolist() if filled else ())
    data = zigzag.view(np.uint8).reshape(-1, narrow.itemsize).T
    sections, compressor = [], _contexts.compressor
    for start, end in pairwise(limits):
        planes = data[: max(-(-next(highest).bit_length() // 8), 1) if start < end else 1, start:end]
        if end - start < _BLOCK_FROM:
            packed = compressor.compress(planes.tobytes())
        else:
            stream = compressor.compressobj(planes.size)
            blocks = [
                stream.compress(plane.copy()) + stream.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK) for plane in planes
            ]
            packed = b"".join(blocks) + stream.flush()
        sections.append(_SECTION.pack(len(planes), len(packed)) + packed)
    return sections


class _Sections(NamedTuple):
    rows: int
    width: int
    packed: list[tuple[int, bytes]]  # of each section: its planes, and their bytes

    @classmethod
    def of(cls, blob: bytes) -> "_Sections":
        if not blob:
            return cls(0, 1, [])
        rows, width = _HEADER.unpack_from(blob)
        if width not in _SECTIONS:
            raise Damaged("a bucket's header is impossible")
        packed, end = [], _HEADER.size
        for _ in range(_SECTIONS[width]):
            planes, length = _SECTION.unpack_from(blob, end)
            end += _SECTION.size + length
            packed.append((planes, blob[end - length : end]))
        if end != len(blob):
            raise Damaged("a bucket's length is wrong")
        return cls(rows, width, packed)

    def unpacked(self, section: int, columns: int) -> list[memoryview]:
        """Return a section's byte planes, or an empty list if the table has no such section."""
        if section >= len(self.packed):
            return []
        (planes, packed), size = self.packed[section], self.rows * columns
        if not 1 <= planes <= 8 or zstandard.frame_content_size(packed) != planes * size:
            raise Damaged("a section of a bucket has the wrong size")
        data = memoryview(_contexts.decompressor.decompress(packed))
        return [data[plane * size : (plane + 1) * size] for plane in range(planes)]


class _Unpacked:
    """Tables with their keys decoded. Other columns stay as byte planes until needed, since widening them is slow."""

    def __init__(self, blobs: Sequence[bytes], signs: bool) -> None:
        try:
            tables = [_Sections.of(blob) for blob in blobs]
            width = max((table.width for table in tables if table.rows), default=1)
            self.sizes, self.keys = np.array([table.rows for table in tables]), _keys(tables)
            self._counts = _planes(tables, 1, 1)[..., 0]
            self._halves = _planes(tables, 2, 8) if signs and width > 1 else None
            self._weights = _weight_planes(tables) if width > PLAIN_WIDTH else None
        except (struct.error, zstandard.ZstdError) as error:
            raise Damaged(f"a bucket cannot be read: {error}") from None

    def rows(self, chosen: Ints | slice) -> tuple[Ints, NDArray[Any]]:
        """Return the keys and values of the chosen rows."""

        def of_chosen(planes: NDArray[np.uint8]) -> NDArray[Any]:
            return _numbers(planes[:, chosen] if isinstance(chosen, slice) else planes.take(chosen, axis=1))

        keys, counts = self.keys[chosen], of_chosen(self._counts)
        values = counts[:, None]
        if self._halves is not None:
            halves = of_chosen(self._halves)
            values = np.empty((keys.size, PLAIN_WIDTH), holding(max(largest(counts), 2 * largest(halves) + 1)))
            has_signs = (PART.of(keys) != ON_EDGE) & (KIND.of(keys) < EVENT)
            signs, size = halves.astype(values.dtype, copy=False), values.itemsize
            signs += signs
            # numpy is slow on rows of eight numbers, so each row is handled as whole words.
            odd = (counts & has_signs).astype(np.uint64) * np.ones(8 // size, values.dtype).view(np.uint64)
            for word in signs.view(np.uint64).T:
                word |= odd
            fields = values.view([("rows", values.dtype), ("signs", f"V{8 * size}")])[:, 0]
            fields["rows"], fields["signs"] = counts, signs.view(f"V{8 * size}")[:, 0]
        if self._weights is not None:
            values = np.hstack([widened(values, PLAIN_WIDTH), of_chosen(self._weights)])
        return keys, values


def _keys(tables: list[_Sections]) -> Ints:
    steps = _numbers(_planes(tables, 0, 1)[..., 0]).astype(np.int64, copy=False)
    firsts = np.cumsum([0, *(table.rows for table in tables if table.rows)])[:-1]
    if np.count_nonzero(steps <= 0) != np.count_nonzero(steps[firsts] <= 0):
        raise Damaged("a bucket's keys are out of order")
    if firsts.size > 1:  # each table's steps begin at 0
        steps[firsts[1:]] -= np.add.reduceat(steps, firsts)[:-1]
    return np.cumsum(steps, out=steps)


def _planes(tables: list[_Sections], section: int, columns: int) -> NDArray[np.uint8]:
    """Return a section of all the tables, indexed [plane, row, column]. A plane that a table lacks is 0."""
    found = [table.unpacked(section, columns) for table in tables]
    count = max(1, *map(len, found))
    pieces = [
        planes[plane] if plane < len(planes) else bytes(table.rows * columns)
        for plane in range(count)
        for planes, table in zip(found, tables, strict=True)
    ]
    return np.frombuffer(b"".join(pieces), np.uint8).reshape(count, -1, columns)


def _weight_planes(tables: list[_Sections]) -> NDArray[np.uint8]:
    """Return the weights as `_planes` would. They are stored column by column, so they are transposed."""
    columns = WEIGHTED_WIDTH - PLAIN_WIDTH
    planes = _planes(tables, 3, columns)
    limits = pairwise(np.cumsum([0, *(table.rows for table in tables)]).tolist())
    turned = [planes[:, start:end].reshape(len(planes), columns, end - start).swapaxes(1, 2) for start, end in limits]
    return np.concatenate(turned, axis=1)


def _numbers(planes: NDArray[np.uint8]) -> NDArray[Any]:
    """Join byte planes into integers of the narrowest signed type that holds them."""
    size = _BYTES[len(planes)]
    data = np.zeros((*planes.shape[1:], size), dtype=np.uint8)
    for start in range(0, len(data), _CACHED_ROWS):
        part = data[start : start + _CACHED_ROWS]
        for place, plane in enumerate(planes):
            part[..., place] = plane[start : start + _CACHED_ROWS]
        zigzag = part.view(f"<u{size}")
        zigzag[:] = (zigzag >> 1) ^ -(zigzag & 1)
    return data.view(f"<i{size}")[..., 0]
