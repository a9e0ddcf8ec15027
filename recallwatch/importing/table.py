"""The form that every file format is read into: named columns, one chunk of rows at a time."""

import io
import json
import mmap
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.arrays import Bools, Ints
from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing.options import Question, answer
from recallwatch.inputs.meaning import MISSING

CHUNK_ROWS = 16384  # converted at a time, which bounds memory
UNCALCULATED = "#UNCALCULATED!"  # stands for a formula whose value the workbook does not hold
# #N/A is left out, since it is how a lookup says that there is no label.
SPREADSHEET_ERRORS = (UNCALCULATED, "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!")


class Refused(NamedTuple):
    line: int
    detail: str


@dataclass
class Chunk:
    lines: Ints
    columns: dict[int, pa.Array]  # by position in FileTable.names
    progress: float  # the share of the file that has been read
    refused: list[Refused] = field(default_factory=list)
    unit: str = "line"

    def cite(self, cells: pa.Array, rows: Bools) -> str | None:
        """Return the line number and cell of the first selected row, for a message."""
        first = np.flatnonzero(rows)[:1]
        return next((f"{self.unit} {self.lines[row]}: {quoted(cells[row].as_py())}" for row in first), None)


class FileTable(Protocol):
    names: list[str]
    unit: str  # what Chunk.lines counts: "line", "row" or "record"

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        """Yield chunks from the first row on, on every call. Skip rows that are wholly empty."""


def chunk_of(rows: Sequence[Sequence[object]], lines: list[int], columns: Sequence[int], progress: float) -> Chunk:
    arrays = {at: array_of([row[at] if at < len(row) else None for row in rows]) for at in columns}
    return Chunk(np.array(lines, np.int64), arrays, progress)


def array_of(cells: list[object]) -> pa.Array:
    """Build an array of strings or floats. Any other mixture becomes text, as a CSV file would hold it."""
    types = set(map(type, cells)) - {type(None)}
    with suppress(UnicodeEncodeError):  # JSON can encode a lone surrogate
        if types <= {str} or types == {float}:
            return pa.array(cells, pa.float64() if float in types else pa.string())
    return pa.array([cell_text(cell) for cell in cells], pa.string())


def cell_text(cell: object) -> str | None:
    if cell is None or cell != cell:
        return None
    if isinstance(cell, float):
        return repr(cell).removesuffix(".0")
    if isinstance(cell, bool | list | dict):
        return json.dumps(cell, default=str)
    return str(cell).encode(errors="backslashreplace").decode()


def as_text(column: pa.Array) -> pa.Array:
    """Return the cells as trimmed text, with null for empty ones."""
    if pa.types.is_floating(column.type) or pa.types.is_nested(column.type):
        column = pa.array([cell_text(cell) for cell in column.to_pylist()], pa.string())
    text = pc.utf8_trim_whitespace(column.cast(pa.string()))
    return pc.if_else(empty, pa.scalar(None, pa.string()), text) if (empty := pc.equal(text, "")).true_count else text


def as_names(column: pa.Array) -> pa.Array:
    """Return normalised text, since macOS decomposes accents and web pages hold no-break spaces."""
    text = as_text(column)
    if pc.all(pc.string_is_ascii(text)).as_py() is not False:
        return text
    return mapped(text, lambda name: unicodedata.normalize("NFC", name).replace("\u00a0", " "), pa.string())


def counted(column: pa.Array) -> Counter[str]:
    return Counter({one["values"]: one["counts"] for one in as_names(column).drop_null().value_counts().tolist()})


def as_ids(column: pa.Array) -> pa.Array:
    """Return the cells as ids, with null for words such as NA, which would make all their rows count as one."""
    ids = as_text(column)
    return pc.if_else(pc.is_in(pc.ascii_lower(ids), pa.array(MISSING)), pa.scalar(None, pa.string()), ids)


def without_point(names: pa.Array) -> pa.Array:
    """Rewrite 101.0 as 101, for numbers small enough that a float holds all their digits."""
    plain = pc.all(pc.ascii_is_decimal(names)).as_py()
    return names if plain else pc.replace_substring_regex(names, r"^(-?(?:\d{1,15}|[1-8]\d{15}))[.,]0+$", r"\1")


def fits(text: pa.Array, pattern: str) -> Bools:
    return mask(pc.match_substring_regex(text, pattern))


def mask(flags: pa.Array) -> Bools:
    return flags.fill_null(False).to_numpy(zero_copy_only=False)


def mapped(names: pa.Array, meaning: Callable[[str], object], kind: pa.DataType) -> pa.Array:
    """Map a column through `meaning`, which is called once for each distinct name."""
    coded = names.dictionary_encode()
    return pa.array(list(map(meaning, coded.dictionary.to_pylist())), kind).take(coded.indices)


UNDECODED = "\ufffd"  # stands for a byte that is not UTF-8, which matters only in a column that is used


def ask_encoding(problem: str) -> Question:
    return Question(
        f"{problem}: the file is not UTF-8. Name its encoding with --encoding",
        answer("it was saved by Windows in Western Europe or the Americas", ("--encoding", "cp1252")),
    )


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._size = path, max(path.stat().st_size, 1)
        with path.open("rb") as file:
            unicode = json.detect_encoding(file.read(4))
        self._encoding = encoding if encoding and unicode == "utf-8" else unicode
        self._errors = "strict" if encoding else "replace"
        try:
            "".encode(self._encoding)
        except LookupError:
            raise Invalid(f"{quoted(encoding)} is not an encoding; use a name such as cp1252 or shift_jis") from None

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        """Open the file as text, with universal newlines."""
        try:
            with self._path.open(encoding=self._encoding, errors=self._errors) as stream:
                yield stream
        except UnicodeError:
            raise Invalid(f"the file is not in {self._encoding}; give its real encoding with --encoding") from None

    def progress(self, stream: io.TextIOWrapper) -> float:
        return min(os.lseek(stream.fileno(), 0, os.SEEK_CUR) / self._size, 1.0)

    def line_of_appended_utf16(self) -> int | None:
        """Return the line at which UTF-16 text follows text in another encoding, if it does."""
        if self._encoding.startswith(("utf-16", "utf-32")) or self._size == 1:
            return None
        with self._path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            start = data.rfind(b"\n", 0, max(data.find(b"\0"), 0)) + 1
            if not start or not re.match(rb"(\xff\xfe)?([\t -~]\0){3}", data[start : start + 8]):
                return None
            return data[:start].count(b"\n") + 1

    def is_undecodable(self) -> bool:
        """Return whether the file has invalid UTF-8, as opposed to a literal UNDECODED character."""
        with self._path.open("rb") as file:
            return self._encoding == "utf-8" and any(line.decode(errors="ignore").encode() != line for line in file)
