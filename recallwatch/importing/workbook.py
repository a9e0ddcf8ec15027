"""Read spreadsheets: xlsx, xls, xlsb and ods."""

import re
import zipfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum

from recallwatch.core.errors import Invalid, listed, quoted
from recallwatch.importing.frame import ROWS_SEARCHED, find_header
from recallwatch.importing.options import Options, Question, answer
from recallwatch.importing.table import CHUNK_ROWS, UNCALCULATED, Chunk, cell_text, chunk_of
from recallwatch.inputs.meaning import folded

_XLSX_INDEXES = ("workbook.xml", "_rels/workbook.xml.rels")  # the sheets' names, and the file that holds each
_LINK_ID = "{http://schemas.openxmlformats.org/officeDocument/2006/relationships}id"
# Captures an xlsx cell's column, row, attributes and error. The error is empty for a formula with no value.
_BROKEN_CELL = re.compile(
    rb'<c r="([A-Z]{1,3})(\d+)"([^<>]*)>'
    rb"(?:(?:<f[^<]*(?:</f>)?)?<v>(#[^<]*)</v>|<f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>)"
)


class WorkbookTable:
    unit = "row"

    def __init__(self, path: Path, options: Options) -> None:
        try:
            with path.open("rb") as file:  # given a path, the reader would go by its extension
                sheets = _sheets(CalamineWorkbook.from_filelike(file), options.sheet)
        except CalamineError as error:
            advice = "If it is an archive, unpack it first"
            raise Invalid(f"the file cannot be read as a spreadsheet ({error}). {advice}") from None
        if not (
            headers := [(header, sheet) for sheet in sheets if (header := find_header(_head(sheet, options), options))]
        ):
            raise Invalid("the file is empty")
        tables = [(header, sheet) for header, sheet in headers if header.known > 1] or headers
        if len(tables) > 1:
            answers = (answer(f"it is {quoted(sheet.name)}", ("--sheet", sheet.name)) for _, sheet in tables)
            raise Question("more than one sheet could hold the data", *answers)
        self._header, self._sheet = tables[0]
        self.names = [name.strip() for name in _head(self._sheet, options)[self._header.at]]
        self._broken = _broken_cells(path, self._sheet)

    def chunks(self, columns: Sequence[int]) -> Iterator[Chunk]:
        below = islice(enumerate(self._sheet.iter_rows(), 1), self._header.at + 1, None)
        filled = ((number, row) for number, row in below if any(str(cell).strip() for cell in row))
        while numbered := list(islice(filled, CHUNK_ROWS)):
            rows = [[None if cell == "" else cell for cell in self._with_errors(*one)] for one in numbered]
            lines = [number for number, _ in numbered]
            yield chunk_of(rows, lines, columns, min(lines[-1] / self._sheet.height, 1.0))

    def _with_errors(self, number: int, row: list[Any]) -> list[Any]:
        if broken := self._broken.get(number):
            return [broken.get(at, cell) for at, cell in enumerate(row)]
        return row


def _broken_cells(path: Path, sheet: CalamineSheet) -> dict[int, dict[int, str]]:
    """Return an xlsx sheet's errors and uncalculated formulas by row and column. The reader gives them as empty."""
    try:
        with zipfile.ZipFile(path) as archive:
            book, links = (ElementTree.fromstring(archive.read(f"xl/{name}")) for name in _XLSX_INDEXES)
            entry = next(one for one in book.iterfind(".//{*}sheet") if one.get("name") == sheet.name)
            target = next(link.attrib["Target"] for link in links if link.get("Id") == entry.get(_LINK_ID))
            cells = _BROKEN_CELL.findall(archive.read(target[1:] if target.startswith("/") else f"xl/{target}"))
    except (zipfile.BadZipFile, KeyError, StopIteration, ElementTree.ParseError):  # not xlsx
        return {}
    broken: dict[int, dict[int, str]] = {}
    first_column = sheet.start[1] if sheet.start else 0
    for letters, row, attributes, error in cells:
        if b't="str"' not in attributes and error != b"#N/A":  # a formula's text may be empty, or start with #
            column = sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(reversed(letters))) - 1
            broken.setdefault(int(row), {})[column - first_column] = error.decode(errors="replace") or UNCALCULATED
    return broken


def _sheets(book: CalamineWorkbook, wanted: str | None) -> list[CalamineSheet]:
    names = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    chosen = [name for name in names if wanted is None or folded(name) == folded(wanted)]
    if wanted is not None and not chosen:
        raise Invalid(f"--sheet: there is no sheet {quoted(wanted)}. The sheets are {listed(names)}")
    return [sheet for sheet in map(book.get_sheet_by_name, chosen) if sheet.height]


def _head(sheet: CalamineSheet, options: Options) -> list[list[str]]:
    return [
        [cell_text(cell) or "" for cell in row]
        for row in islice(sheet.iter_rows(), ROWS_SEARCHED + (options.header_row or 0))
    ]
