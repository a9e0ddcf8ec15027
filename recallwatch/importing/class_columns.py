"""Find the columns that hold one score for each class: cat and dog, prob_cat and prob_dog, or scores.cat."""

import re
from collections import Counter, defaultdict
from itertools import product
from typing import Any

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import listed
from recallwatch.importing import lists
from recallwatch.importing.frame import Frame, bare
from recallwatch.importing.numbers import read_numbers
from recallwatch.importing.options import Options, Question, answer
from recallwatch.importing.table import counted
from recallwatch.inputs.labels import NEGATIVE_LABEL, NOT_A_LABEL, SIDES, USUAL_LABELS, joined_classes
from recallwatch.inputs.meaning import MISSING, add_up_to_one, canonical, indicator_width

_MOST_LABELS = 0.5  # a family must name the classes of more than this share of the labels
_MOST_TYPOS = 0.4  # of a column of yes and no; high, since a reviewer may have answered only a few rows
_WORDS = r"(?:y_)?(?:(?:pred|predicted|class)_)?(?:p|pr|preds?|probs?|proba|probability|scores?|logits?)"
_AFFIXED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<affix>\.?{_WORDS}[_.: ](?:class_)?)(?P<name>.+)",
        rf"(?P<affix>.*?[_.]{_WORDS}[_.: ])(?P<name>.+)",  # after a model's name, or in a nested object
        rf"(?P<affix>{_WORDS}[(\[])(?P<name>.+)[)\]]",
        r"(?P<affix>p|prob|proba)(?P<name>\d+)",
        rf"(?P<name>.+?)(?P<affix>[_. ]{_WORDS})",
    )
]


def affix_and_class(column: str) -> tuple[str, str]:
    """Split a column's name into its affix and its class name.

    >>> affix_and_class(".pred_VF"), affix_and_class("cat")
    (('.pred_', 'VF'), ('', 'cat'))
    """
    match = next(filter(None, (pattern.fullmatch(column) for pattern in _AFFIXED)), None)
    return (match["affix"].lower(), match["name"]) if match else ("", column)


class ClassColumns:
    """Groups the unused numeric columns into families. A family shares an affix, and has a column for each class."""

    def __init__(self, frame: Frame, spare: list[int], class_separator: str | None = None) -> None:
        self._frame, self._spare, self._separator = frame, spare, class_separator
        self._numbers = {at: read_numbers(frame.sample[at], ".") for at in spare}
        self._fractional = {at for at in spare if np.any(np.nan_to_num(self._numbers[at]) % 1)}
        self._families: dict[str, dict[str, int]] = defaultdict(dict)
        for at in (at for at in spare if np.isfinite(self._numbers[at]).mean() > 0.5):
            affix, name = affix_and_class(frame.names[at])
            self._families[affix][name] = at
        # These families have an affix and fractional values, so they are scores even if no label confirms it.
        self._evident = [one for affix, one in self._families.items() if affix and self._fractional & {*one.values()}]

    def scores(self, label: int) -> dict[str, int]:
        """Return the family whose class names match the labels, or ask if several do."""
        if width := indicator_width(lists.first_flags(self._frame, label)):
            return next((family for family in self._evident if len(family) == width), {})
        counts, fitting = self._classes_in(label), []
        for affix, family in self._families.items():
            seen = {name: at for name, at in family.items() if canonical(name) in counts}
            covered = sum(counts[name] for name in set(map(canonical, seen)))
            if affix and len(family) == 1 and SIDES.get(word := canonical(*family)) and word not in "yt":  # not y_pred
                fitting.append(family)
            elif seen and covered > _MOST_LABELS * counts.total() and len(family) > 1:
                fitting.append(self._complete(seen, family))
        if len(fitting) > 1:
            raise self._ask(*fitting)
        return fitting[0] if fitting else {}

    def _classes_in(self, label: int) -> Counter[str]:
        """Count the first labels' classes, in canonical form. Joined ones are split, and asked about later."""
        cells = counted(self._frame.sample[label])
        joined = joined_classes(cells, [name for family in self._evident for name in family])
        counts: Counter[str] = Counter()
        for name, rows in lists.members(cells, self._separator or (joined[1] if joined else None)).items():
            counts[canonical(name)] += rows
        return Counter({name: rows for name, rows in counts.items() if name not in MISSING})

    def indicators(self, named: dict[str, int]) -> list[tuple[str, dict[str, int]]]:
        """Find the sets of columns that are named after the classes, such as cat_outcome and dog_outcome.

        Return each with the rest of its name, such as outcome.
        """
        found, names = [], self._frame.names
        for family in [named] if named else self._evident:
            alike: dict[str, list[tuple[str, int]]] = defaultdict(list)
            for name, at in product(family, (at for at in self._spare if not affix_and_class(names[at])[0])):
                if (rest := re.sub(rf"(?i)(?<![^\W_]){re.escape(name)}(?![^\W_])", "", names[at])) != names[at]:
                    alike[rest].append((name, at))
            found += [
                (bare(rest), dict(one)) for rest, one in alike.items() if len(one) == len(dict(one)) == len(family)
            ]
        return found

    def _complete(self, seen: dict[str, int], family: dict[str, int]) -> dict[str, int]:
        """Add the columns of classes that the first labels lack. Scores differ from features in that they sum to 1."""
        fractional = {name: at for name, at in family.items() if name in seen or at in self._fractional}
        shares = {name: at for name, at in fractional.items() if name in seen or is_share(self._numbers[at])}
        for choice in (family, shares, seen):
            if len(choice) > 1 and add_up_to_one([self._numbers[at] for at in choice.values()]):
                return choice
        if fractional == seen and len(seen) > 1:
            return seen
        raise self._ask(family)

    def _ask(self, *families: dict[str, int]) -> Question:
        names = [[self._frame.address(at) for at in family.values()] for family in families]
        shown = self._frame.shown(at for family in families for at in family.values())
        return Question(
            f"cannot tell which of {shown} hold the classes' scores. Name each with --class-score COLUMN, or a binary "
            "model's one score with --score",
            *(
                answer(
                    f"they are {listed(one, 4)}", *(("--class-score" if one[1:] else "--score", name) for name in one)
                )
                for one in names
            ),
        )


def indicator_column(frame: Frame, classes: dict[str, int], options: Options, allows_gaps: bool) -> int | None:
    """Add a column that joins the 0 or 1 of each class, or return None if the columns hold something else.

    With `allows_gaps`, a blank cell is a class that was not reviewed, and its row becomes an object by class.
    """
    name, columns = "+".join(frame.names[at] for at in classes.values()), list(classes.values())
    missing, blank_is_no = {*map(canonical, options.missing)}, "" in options.negatives

    def read(*row: Any) -> object:
        answers = {
            class_name: cell
            for class_name, cell in zip(classes, row, strict=True)
            if not lists.is_blank(cell) and canonical(str(cell)) not in missing
        }
        if blank_is_no:
            return [cell if not lists.is_blank(cell) else 0 for cell in row]
        return [*row] if len(answers) == len(row) or (answers and not allows_gaps) else answers or None

    rows = lists.first_flags(frame, at := frame.add_by_row(name, columns, read))
    if indicator_width(rows):
        return at
    if not rows or not allows_gaps or not are_answers(frame, columns):
        return None
    sides = {SIDES.get(canonical(cell)) for at in columns for cell in counted(frame.sample[at])}
    is_object = all("." in frame.names[at] for at in columns)  # as in label.hate, where a gap has only one meaning
    if NEGATIVE_LABEL not in sides and not is_object and "" not in options.missing:
        raise Question(
            f"{frame.shown(columns)} have blank cells, and no 0",
            answer("a blank cell means that the event lacks that class", ("--negative", "")),
            answer("it means that the class was not reviewed", ("--missing", "")),
        )
    return lists.answers_column(frame, name, classes, None)


def are_answers(frame: Frame, columns: list[int]) -> bool:
    """Return whether nearly all the first cells of these columns are a yes, a no or blank."""
    cells = sum((counted(frame.sample[at]) for at in columns), Counter[str]())
    others = sum(rows for cell, rows in cells.items() if USUAL_LABELS.side(cell) == NOT_A_LABEL)
    return others <= _MOST_TYPOS * cells.total()


def is_share(numbers: Floats) -> bool:
    return not np.any((numbers < 0) | (numbers > 1))
