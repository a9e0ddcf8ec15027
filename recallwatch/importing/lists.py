"""Read cells that hold lists: of classes, of a score for each class, or of a 0 or 1 for each class."""

import math
from collections import Counter
from operator import methodcaller
from typing import Any

import pyarrow as pa

from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing.frame import Frame
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.table import array_of, as_names, cell_text
from recallwatch.inputs.labels import SIDES, braced_classes, no_label_words, split_classes
from recallwatch.inputs.meaning import canonical, indicated, indicator_width, is_multiclass
from recallwatch.inputs.score_lists import CLASS_PARTS, PairScale, binary_scores, class_scores, literal, score_pairs
from recallwatch.inputs.tasks import SCORED_ROWS

MOST_LABELS = 10_000  # distinct values; a column with more does not hold classes


def class_list(cell: str, separator: str | None = None) -> list[str] | None:
    """Return the classes that a cell lists, or None. With a `separator`, every cell that has a label is a list.

    >>> class_list('["a", "b"]'), class_list("['a' 'b']"), class_list("[7]"), class_list("[]"), class_list("a")
    (['a', 'b'], ['a', 'b'], ['7'], [], None)
    >>> class_list("a | b", "|"), class_list("a", "|")
    (['a', 'b'], ['a'])
    """
    if not isinstance(items := literal(cell), list):
        items = braced_classes(cell)
    if items is None or not {*map(type, items)} <= {str, int}:
        return split_classes(cell, separator) if separator and not no_label_words([cell], ()) else None
    names = [str(item).encode(errors="backslashreplace").decode().strip() for item in items]
    if not all(map(str.isascii, names)):
        names = as_names(pa.array(names, pa.string())).to_pylist()
    # A list with a repeated item is probably a 0 or 1 for each class, not a list of names.
    return names if all(names) and len(set(names)) == len(names) else None


def class_answers(cell: str) -> dict[str, str] | None:
    """Return the answer for each class that a cell's object gives one for, or None if the cell holds no object.

    >>> class_answers('{"hate": true, "spam": 0, "scam": null}'), class_answers('["hate"]')
    ({'hate': 'true', 'spam': '0'}, None)
    """
    if not isinstance(given := literal(cell), dict) or not given:  # {} is PostgreSQL's empty list
        return None
    names = as_names(array_of(list(map(str, given)))).to_pylist()
    answers = ((cell_text(one) or "").strip() for one in given.values())
    return {name: one for name, one in zip(names, answers, strict=True) if name and not is_blank(one)}


def is_blank(cell: Any) -> bool:
    text = (cell_text(cell) or "").strip()
    return not text or bool(no_label_words([text], ()))


def named_classes(cell: str, separator: str | None = None) -> list[str] | None:
    """Return the classes that a cell lists or answers for, or None if it does neither."""
    return class_list(cell, separator) if (answers := class_answers(cell)) is None else list(answers)


def answers_column(frame: Frame, name: str, classes: dict[str, int], whole: int | None) -> int:
    """Add a column of objects, from a column for each class. Where all are blank, it has the cell of `whole`."""

    def read(*row: Any) -> object:
        answers = {name: cell for name, cell in zip(classes, row, strict=False) if not is_blank(cell)}
        return answers or (None if whole is None else row[-1])

    return frame.add_by_row(name, [*classes.values(), *([] if whole is None else [whole])], read)


def members(cells: Counter[str], separator: str | None = None) -> Counter[str]:
    """Count the classes in each list, instead of the lists themselves."""
    counts: Counter[str] = Counter()
    for cell, count in cells.items():
        counts.update(dict.fromkeys([cell] if (classes := named_classes(cell, separator)) is None else classes, count))
    return counts


def score_types(frame: Frame, at: int) -> set[type]:
    return {type(score) for row in _scores(frame.sample[at].drop_null()[:20]) for score in row.values()}


def with_its_classes(frame: Frame, at: int, spare: list[int]) -> int:
    """Combine a column of scores with the sibling columns in which Vertex AI and Spark name their classes."""
    parent = frame.names[at][: frame.names[at].rfind(".") + 1]
    parts = {part: one for part in CLASS_PARTS for one in spare if frame.names[one] == parent + part}
    keys, sources = ["values", *parts], [at, *parts.values()]
    return frame.add_by_row(frame.names[at], sources, lambda *row: dict(zip(keys, row, strict=True))) if parts else at


def score_columns(frame: Frame, at: int) -> dict[str, int]:
    """Add a column for each class that any row of the file scores, and return their positions."""
    names: dict[str, object] = {}
    for row in (row for chunk in frame.chunks([at]) for row in _scores(chunk.columns[at])):
        names |= row
        if len(names) > MOST_LABELS:
            raise Invalid(f"{quoted(frame.names[at])} scores over {MOST_LABELS:,} classes")
    kind = pa.struct([(name, pa.float64()) for name in names])
    parsed = frame.add(frame.names[at], [at], lambda cells: pa.array(_scores(cells), kind))
    return {name: frame.add(f"{frame.names[at]}[{name}]", [parsed], methodcaller("field", name)) for name in names}


def first_scores(
    frame: Frame, columns: dict[str, int], decimal: str, keep_empty: bool = False
) -> list[dict[str, float]]:
    """Return the finite scores of the first rows, by class."""
    numbers = [read_numbers(frame.sample[at][:SCORED_ROWS], decimal).tolist() for at in columns.values()]
    pairs = (zip(columns, row, strict=True) for row in zip(*numbers, strict=True))
    rows = ({name: score for name, score in row if math.isfinite(score)} for row in pairs)
    return [row for row in rows if row or keep_empty]


def binary_column(frame: Frame, at: int, positive: str, scale: PairScale) -> int:
    """Add the positive class's score, from a column of lists."""
    name = f"{frame.names[at]}[{positive}]"
    return frame.add(name, [at], lambda cells: pa.array(binary_scores(*score_pairs(_scores(cells), positive), scale)))


def softmax_column(frame: Frame, positive: int, negative: int) -> int:
    """Add the positive class's probability, from the two classes' logits."""

    def read(*columns: pa.Array) -> pa.Array:
        own, other = (read_numbers(column, ".") for column in columns)
        return pa.array(binary_scores(own, other, "logit"))

    return frame.add(f"{frame.names[positive]}-{frame.names[negative]}", [positive, negative], read)


def _scores(cells: pa.Array) -> list[dict[str, float]]:
    return [class_scores(cell) or {} for cell in cells.to_pylist()]


def first_flags(frame: Frame, at: int) -> list[Any]:
    return [_flags(literal(cell)) for cell in frame.sample[at].drop_null()[:300].to_pylist()]


def _flags(cell: Any) -> Any:
    """Convert a list's binary words to 0 and 1. Return any other cell unchanged."""
    return [SIDES.get(canonical(str(item)), item) for item in cell] if type(cell) is list else cell


def name_indicators(frame: Frame, fields: dict[str, int], classes: dict[str, int], task: str | None) -> None:
    """Replace one-hot or multi-hot labels, predictions and verdicts by class names, in the score columns' order."""
    for roles in ({"label", "prediction"}, {"judge"}):
        _name_indicators(frame, fields, roles & fields.keys(), classes, task)


def _name_indicators(
    frame: Frame, fields: dict[str, int], roles: set[str], classes: dict[str, int], task: str | None
) -> None:
    rows = [row for role in roles for row in first_flags(frame, fields[role])]
    if not (width := indicator_width(rows)) or (width != len(classes) and (classes or width == 2)):
        return
    scores = [read_numbers(frame.sample[at], ".") for at in classes.values()]
    names, one_each = list(classes or map(str, range(width))), max(map(sum, rows)) == 1 and is_multiclass(task, scores)

    def named(cell: Any) -> object:  # pandas' get_dummies writes a missing label as all zeros
        if one_each and isinstance(cell, dict):  # a one-hot row with blank cells
            cell = [cell.get(name, 0) for name in classes or names]
        found = indicated(_flags(cell), names, one_each) if indicator_width([_flags(cell)]) == width else cell
        return (found or None) if one_each else found

    fields |= {role: frame.add_by_row(frame.names[fields[role]], [fields[role]], named) for role in roles}
