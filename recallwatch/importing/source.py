"""Open a file, a folder or a pipe as a table. The format is detected from the content, never from the name."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa

from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing import delimited, parquet, records, workbook
from recallwatch.importing.options import Options
from recallwatch.importing.table import FileTable, TextFile

_COMPRESSED: dict[bytes, Any] = {rb"\x1f\x8b": gzip, rb"BZh[1-9]1AY": bz2, rb"\xfd7zXZ": lzma}
# Formats that are not read, by how their files start. Text ones may follow comments and blank lines.
_UNREAD = {
    rb"(?i)(\xef\xbb\xbf)?(\s*%[^\n]*\n)*\s*@relation\s": "ARFF",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html|table)": "XML or HTML",
    rb"\x93NUMPY": "NumPy's format",
    rb"\x80[\x02-\x05]": "A pickle",
    rb"SQLite format 3": "An SQLite database",
    rb"Obj\x01": "Avro",
    rb"ORC[\x00-\x1f]": "ORC",
    rb"\x89HDF": "HDF5",
    rb"(RDX[23]\n)?X\n\x00": "R's format",
    rb"%PDF-": "PDF",
    rb"\x28\xb5\x2f\xfd": "Zstandard compression",
}


@contextmanager
def plain_file(name: str) -> Iterator[Path]:
    """Yield a path that can be read repeatedly. A pipe, a folder or a compressed file is copied to a temporary file."""
    with TemporaryDirectory(prefix="recallwatch-") as scratch:
        try:
            path = Path(name)
            if name != "-" and path.is_dir():
                path = _joined(path, Path(scratch, "joined"))
            elif name == "-" or not path.is_file():
                path = _copied(sys.stdin.buffer if name == "-" else path.open("rb"), Path(scratch, "piped"))
            if packer := _packer(path):
                path = _copied(packer.open(path), Path(scratch, "unpacked"))
            if _head(path).startswith((b"ARROW1", b"\xff\xff\xff\xff")):
                path = parquet.as_parquet(path, Path(scratch, "parquet"))
        except (EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile) as error:
            raise Invalid(f"the compressed file is damaged or cut short: {error}") from None
        except (OSError, pa.ArrowException) as error:
            raise Invalid(f"cannot read {quoted(name, 200)}: {getattr(error, 'strerror', None) or error}") from None
        yield path


def _joined(folder: Path, path: Path) -> Path:
    """Join a folder's parts, as Spark and SageMaker write them. Skip files such as _SUCCESS and .crc."""
    parts = [one for one in sorted(folder.rglob("*")) if not re.search("/[._]", f"/{one.relative_to(folder)}")]
    if (parts := list(filter(Path.is_file, parts))) and _head(parts[0]).startswith(b"PAR1"):
        return parquet.as_parquet(folder, path, parts)
    for part in parts:
        _copied((_packer(part) or io).open(part, "rb"), path, b"\n")
    return path if parts else _copied(io.BytesIO(), path)


def open_table(path: Path, options: Options) -> FileTable:
    if _head(path).startswith(b"PAR1"):
        return parquet.ParquetTable(path)
    if _head(path).startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return workbook.WorkbookTable(path, options)
    for start_pattern, name in _UNREAD.items():
        if re.match(start_pattern, _head(path, 1 << 16)):
            raise Invalid(f"{name} is not read; save the table as CSV, JSON Lines, Parquet or xlsx")
    file = TextFile(path, options.encoding)
    with file.open() as stream:
        start = stream.read(1024)
    if start.lstrip().startswith('"{""'):
        raise Invalid("each line is JSON in quotes, as a spreadsheet saves it; import the original JSON Lines file")
    if line := file.line_of_appended_utf16():
        raise Invalid(f"the file turns into UTF-16 at line {line}, as PowerShell's >> writes it; split the file there")
    if sum(one < "\t" or unicodedata.category(one) == "Cn" for one in start) > len(start) / 100 + 1:
        raise Invalid("the file is not CSV, TSV, JSON, JSON Lines, Parquet or xlsx; convert it, or name its --encoding")
    opening = None if options.separator else records.json_opening(file)
    return (
        records.JsonTable(file, opening, options.output_values) if opening else delimited.DelimitedTable(file, options)
    )


def _head(path: Path, size: int = 8) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _packer(path: Path) -> Any:
    return next((module for magic, module in _COMPRESSED.items() if re.match(magic, _head(path))), None)


def _copied(source: Any, path: Path, end: bytes = b"") -> Path:
    with source, path.open("ab") as copy:
        shutil.copyfileobj(source, copy)
        copy.write(end)
    return path
