"""What a single value means: no value, a whole number, or one of a model's classes."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from datetime import date
from decimal import Decimal
from itertools import product
from typing import Any
from uuid import UUID

from recallwatch.core.elementwise import Numbers, count_where, elementwise
from recallwatch.core.errors import Invalid

MISSING = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "nat", "\\n")  # words that stand for no value
LARGEST_WHOLE = 2**53  # beyond it, one float stands for several whole numbers
SUM_TOLERANCE = 0.03  # how far rounding can take the sum of several probabilities from 1
WHOLE_AS_FLOAT = r"^(0|-?[1-9]\d*)\.0$"

# Every letter case is listed, so that a column of ids can be checked without lowercasing each one.
_MISSING_SPELLINGS = {"".join(one) for word in MISSING for one in product(*zip(word, word.upper(), strict=True))}
# Hugging Face calls a class that was given no name LABEL_0, LABEL_1 and so on.
_NUMBERED = re.compile(r"(?:LABEL_)?(0|-?[1-9]\d*)(?:\.0+)?", re.ASCII)
_WHOLE = re.compile(r"(?:label_|\+)?(-?\d+)([.,]0*(e[+-]?0+)?)?")


def folded(name: str) -> str:
    """Normalise a name's case, Unicode form and whitespace.

    >>> folded(" Y_True ")
    'y_true'
    """
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def canonical(value: str) -> str:
    """Return the form that all spellings of a label share.

    >>> canonical("1.0"), canonical("LABEL_1"), canonical(" TRUE"), canonical("007")
    ('1', '1', 'true', '007')
    """
    text = folded(value).replace("\u2212", "-")
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def as_name(value: Any) -> Any:
    """Convert a whole float to an integer and NaN to None, since pandas stores integers with gaps as floats.

    >>> as_name(7.0), as_name(float("nan")), as_name("7.0")
    (7, None, '7.0')
    """
    if not isinstance(value, float):
        return value
    return None if value != value else int(value) if value.is_integer() and abs(value) <= LARGEST_WHOLE else value


def check_exact(numbers: Numbers, largest: int, name: str) -> None:
    """Raise Invalid for floats beyond the `largest` exact integer of their type, since two ids would count as one."""
    if count_where(lambda _, number: abs(number) > largest, numbers):
        if count_where(lambda _, number: abs(number) == math.inf, numbers):
            raise Invalid(f"{name}: an infinity names nothing; pass None where there is no value", name)
        raise Invalid(f"{name}: as floats, numbers this long have lost digits; pass them as integers or text", name)


def without_missing_ids(ids: list[Any]) -> list[Any]:
    """Replace words such as NA, which stand for no id, by None. As ids, they would make all their rows count as one.

    >>> without_missing_ids(["tx-1", "nan", None])
    ['tx-1', None, None]
    """
    if _MISSING_SPELLINGS.isdisjoint(ids):
        return ids
    return [None if one in _MISSING_SPELLINGS else one for one in ids]


def plain(value: Any) -> Any:
    """Convert a database's value to the type that JSON would carry.

    >>> plain(Decimal("101")), plain(Decimal("0.70")), plain(date(2026, 3, 1)), plain(b"ab")
    (101, 0.7, '2026-03-01', 'ab')
    """
    if isinstance(value, Decimal):
        return int(value) if value.is_finite() and value == value.to_integral_value() else float(value)
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, bytes | memoryview):
        return bytes(value).decode(errors="backslashreplace")
    return str(value) if isinstance(value, UUID) else value


def same_classes(names: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """Map each name to the known class that is the same number in another spelling.

    If either side has two spellings of one number, they are two classes and are not mapped.

    >>> same_classes(["2.0", "1", "007", "3", "3.0"], ["2", "LABEL_1", "7", "3"])
    {'2.0': '2', '1': 'LABEL_1'}
    """
    ours, theirs = _by_number(names), _by_number(known)
    pairs = ((spellings, theirs.get(number, [])) for number, spellings in ours.items())
    return {one[0]: other[0] for one, other in pairs if len(one) == len(other) == 1 and one != other}


def _by_number(names: Iterable[str]) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    for name in dict.fromkeys(names):
        if number := _NUMBERED.fullmatch(name):
            spellings.setdefault(number[1], []).append(name)
    return spellings


def indicator_width(rows: Collection[Any]) -> int | None:
    """Return the length of the rows if all are one-hot or multi-hot lists, or else None.

    >>> indicator_width([[0, 0, 1], [1.0, 0.0, 1.0]]), indicator_width([[0, 2]]), indicator_width([[0], [0, 1]])
    (3, None, None)
    """
    if not rows or not all(type(row) is list and all(flag in (0, 1) for flag in row) for row in rows):
        return None
    widths = set(map(len, rows))
    return widths.pop() if len(widths) == 1 and min(widths) > 1 else None


def indicated(flags: list[Any], classes: list[str], one_each: bool) -> str | list[Any]:
    """Return the classes that a row of indicators marks. With `one_each`, return a single class without a list.

    >>> indicated([0, 1], ["a", "b"], one_each=True), indicated([1, 1], ["a", "b"], one_each=False)
    ('b', ['a', 'b'])
    """
    names = [name for name, flag in zip(classes, flags, strict=True) if flag]
    return names[0] if one_each and len(names) == 1 else names


def mostly_one(sums: Numbers) -> bool:
    """Return whether these sums of probabilities are 1, allowing for rounding and for a tenth of bad rows."""
    close = count_where(lambda _, total: abs(total - 1) < SUM_TOLERANCE, sums)
    return close > 0.9 * count_where(lambda xp, total: xp.isfinite(total), sums)


def add_up_to_one(columns: Sequence[Numbers]) -> bool:
    """Return whether these columns hold the scores of mutually exclusive classes."""
    return mostly_one(elementwise(lambda _, *scores: sum(scores), *columns))


def is_multiclass(task: str | None, scores: Sequence[Numbers]) -> bool:
    """Return whether one-hot rows belong to a multiclass model, as in Keras, and not to a multilabel one."""
    return task != "multilabel" if task else add_up_to_one(scores)
