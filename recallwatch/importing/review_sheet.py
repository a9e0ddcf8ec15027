"""The CSV file that `recallwatch review` writes, a reviewer fills in, and `recallwatch import` loads as labels."""

import csv
import re
from collections.abc import Iterable, Sequence
from typing import TextIO
from urllib.parse import quote, unquote

from recallwatch.inputs.meaning import folded
from recallwatch.schema.reviews import Review

COLUMNS = ("id", "timestamp", "url", "label")
TEXT_MARK = "'"  # a spreadsheet takes a cell that begins with it for text

_SHORT_INTEGER = re.compile(r"0|[1-9][0-9]{0,10}")  # a spreadsheet saves a longer one as 1.23E+11
_MONTH = r"(?:(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(?:r?uary|ch|il|e|y|ust|t|t?ember|ober)?)"
# Matches what could become a formula, a number, a date, a time or a truth value.
_CONVERTED = re.compile(rf"[\W_].*|\d(?:[\W\detz]|[ap]m?|{_MONTH})*|{_MONTH}\W*\d[\W\d]*|true|false", re.IGNORECASE)
_SEPARATOR = ";"  # where the decimal mark is a comma, a spreadsheet starts a new cell here


def write(reviews: Iterable[Review], class_name: str | None, file: TextIO) -> None:
    """Write a row for each review. With `class_name`, the last column takes a yes or a no for that class alone."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow([*COLUMNS[:-1], f"label.{class_name}" if class_name else "label"])
    writer.writerows([id_cell(one.id), f"{one.timestamp:%Y-%m-%dT%H:%M:%SZ}", one.url, ""] for one in reviews)


def is_header(names: Sequence[str]) -> bool:
    """Return whether a file begins with a review sheet's columns. A reviewer may add others after them."""
    return tuple(folded(name).partition(".")[0] for name in names[: len(COLUMNS)]) == COLUMNS


def id_cell(id: str) -> str:
    r"""Return an id as a cell that neither a spreadsheet nor a terminal will change or act on.

    >>> print(*map(id_cell, ["tx-1", "42", "=1+1", "-5", "007", "50%\n"]))
    tx-1 42 '=1+1 '-5 '007 '50%25%0A
    """
    is_plain = id.isprintable() and id == id.strip() and _SEPARATOR not in id
    if is_plain and (_SHORT_INTEGER.fullmatch(id) or not _CONVERTED.fullmatch(id)):
        return id
    escaped = (one if one.isprintable() and one not in f"% {_SEPARATOR}" else quote(one) for one in id)
    return TEXT_MARK + "".join(escaped)


def id_in(cell: str) -> str:
    """Return the id that `id_cell` wrote. A spreadsheet may have taken the mark off, and kept the rest as text."""
    return unquote(cell.removeprefix(TEXT_MARK)) if cell.startswith(TEXT_MARK) else cell
