"""Read CSV, TSV and other delimited text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from recallwatch.core.errors import Invalid
from recallwatch.importing.frame import ROWS_SEARCHED, Header, find_header
from recallwatch.importing.options import Options
from recallwatch.importing.table import Chunk, Refused, TextFile, chunk_of

SEPARATORS = ",;\t| "
BLOCK_CHARACTERS = 1 << 19  # read at a time, which bounds memory
LONGEST_FIELD = 1 << 24  # characters; the csv module's default is too small for cells with documents
_EMPTY_ROW = re.compile(f"\n[{SEPARATORS}]*\n")
_NOT_A_ROW = re.compile(r"```\w*|\x1a")  # a Markdown code fence, or DOS's end of file


class DelimitedTable:
    unit = "line"

    def __init__(self, file: TextFile, options: Options) -> None:
        csv.field_size_limit(LONGEST_FIELD)
        self._file = file
        with file.open() as stream:
            head = list(islice(stream, ROWS_SEARCHED + (options.header_row or 0)))
        guesses = [
            guess for separator in options.separator or SEPARATORS if (guess := _guess(separator, head, options))
        ]
        if not guesses:
            raise Invalid(
                f"row {options.header_row} is empty; check --header-row" if options.header_row else "the file is empty"
            )
        best = max(guesses, key=_Guess.likelihood)
        self._separator, self.names, self._header_line = best.separator, best.names, best.line
        self._named_width = max(at for at, name in enumerate(self.names) if name) + 1

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        with self._file.open() as stream:
            line = sum(1 for _ in islice(stream, self._header_line))
            while block := stream.read(BLOCK_CHARACTERS) + stream.readline():
                if chunk := self._read_plain(block, line, columns):
                    line += len(chunk.lines)
                else:
                    chunk, line = self._read_any(block, stream, line, columns)
                chunk.progress = self._file.progress(stream)
                yield chunk

    def _read_plain(self, block: str, line: int, columns: Sequence[int]) -> Chunk | None:
        """Parse a block with Arrow's fast reader, which has no line numbers. Return None unless each line is a row."""
        if (
            '"' in block
            or self._separator not in SEPARATORS.strip(" ")
            or _EMPTY_ROW.search("\n" + block.removesuffix("\n") + "\n")
        ):
            return None
        names = [str(at) for at in range(len(self.names))]
        wanted = [names[at] for at in columns]
        data = block.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
                pyarrow.csv.ParseOptions(delimiter=self._separator),
                pyarrow.csv.ConvertOptions(include_columns=wanted, column_types=dict.fromkeys(wanted, pa.string())),
            )
        except pa.ArrowInvalid:
            return None
        if len(table) != block.count("\n") + (not block.endswith("\n")):
            return None
        return Chunk(np.arange(len(table)) + line + 1, {at: table[names[at]].combine_chunks() for at in columns}, 0)

    def _read_any(self, block: str, rest: io.TextIOWrapper, line: int, columns: Sequence[int]) -> tuple[Chunk, int]:
        block_lines = io.StringIO(block).readlines()
        # A quoted field may run past the block's end, into the rest of the file.
        reader = csv.reader(chain(block_lines, rest), delimiter=self._separator, skipinitialspace=True, strict=True)
        rows, lines, refused = [], [], []
        while reader.line_num < len(block_lines):
            start = line + reader.line_num + 1
            try:
                row = next(reader)
            except csv.Error as error:
                raise Invalid(
                    f"line {start}: a quoted field is not closed properly ({error}), so the rows after it cannot be "
                    'told apart. Close it, and write a quote inside a field as ""'
                ) from None
            if not (text := "".join(row).strip()):
                continue
            if len(row) >= self._named_width and not "".join(row[len(self.names) :]).strip():
                rows.append(row)
                lines.append(start)
            elif not _NOT_A_ROW.fullmatch(text):
                advice = f"; name every column, and put quotes round a value that holds {self._separator!r}"
                detail = f"the header has {len(self.names)} fields, and this row has {len(row)}"
                refused.append(Refused(start, detail + advice if len(row) > len(self.names) else detail))
        return replace(chunk_of(rows, lines, columns, 0), refused=refused), line + reader.line_num


class _Guess(NamedTuple):
    """The table that results from splitting the first lines at one candidate separator."""

    separator: str
    header: Header
    names: list[str]
    line: int  # the line on which the header ends
    is_regular: bool  # whether it has several columns, and most rows have as many fields as the header

    def likelihood(self) -> tuple[int, ...]:
        """Rank this guess. A space also separates prose, so it wins only if no other separator gives known columns."""
        is_mark, known = self.separator != " ", self.header.known
        return self.is_regular and is_mark and known > 0, self.is_regular or is_mark, known, is_mark, self.header.width


def _guess(separator: str, head: list[str], options: Options) -> _Guess | None:
    reader = csv.reader(head, delimiter=separator, skipinitialspace=True)
    try:
        rows = [(row, reader.line_num) for row in reader]
    except csv.Error:
        return None
    if (header := find_header([row for row, _ in rows], options)) is None:
        return None
    (names, line), below = rows[header.at], [row for row, _ in rows[header.at + 1 :] if row]
    # R's write.table starts each row with its name, in a column that the header leaves out.
    if below and (separator in " \t" or head[line].startswith('"')):
        named_rows = {row[0] for row in below if len(row) == len(names) + 1 and row[-1]}
        names = ["", *names] if len(named_rows) == len(below) else names
    is_regular = header.width > 1 and 2 * sum(len(row) == len(names) for row in below) >= len(below)
    return _Guess(separator, header, [name.strip() for name in names], line, is_regular)
