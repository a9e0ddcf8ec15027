"""A multi-label model's lists of classes, as JSON, Python and numpy write them."""

import json
import re
from collections import Counter

import pyarrow as pa

from recallwatch.importing.table import as_names

_ITEM = r"""'[^'\\]*'|"[^"\\]*"|\d+"""
_LIST = re.compile(rf"\[\s*(?:(?:{_ITEM})(?:\s*,\s*|\s+|(?=\])))*\]")


def class_list(cell: str) -> list[str] | None:
    """
    >>> class_list('["a", "b"]'), class_list("['a' 'b']"), class_list("[7]"), class_list("[]"), class_list("a")
    (['a', 'b'], ['a', 'b'], ['7'], [], None)
    """
    if not cell.startswith("["):
        return None
    try:
        items = json.loads(cell)
    except (ValueError, RecursionError):
        if not _LIST.fullmatch(cell):
            return None
        items = [item if item.isdigit() else item[1:-1] for item in re.findall(_ITEM, cell)]
    if not {*map(type, items)} <= {str, int}:
        return None
    names = [str(item).encode(errors="backslashreplace").decode().strip() for item in items]
    if not all(map(str.isascii, names)):
        names = as_names(pa.array(names, pa.string())).to_pylist()
    # With a repeat it is more likely a 0 or 1 for each class, which names none.
    return names if all(names) and len(set(names)) == len(names) else None


def members(cells: Counter[str]) -> Counter[str]:
    """Counts each list's classes in place of the list."""
    counts: Counter[str] = Counter()
    for cell, count in cells.items():
        classes = class_list(cell)
        counts.update(dict.fromkeys([cell] if classes is None else classes, count))
    return counts
