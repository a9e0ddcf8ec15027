"""Finds the columns that hold one score for each class: cat and dog, prob_cat and prob_dog, or scores.cat."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import Invalid
from recallwatch.importing.labels import POSITIVE, canonical, canonical_counts
from recallwatch.importing.table import MISSING, listed

_WORDS = r"(?:y_)?(?:(?:pred|predicted|class)_)?(?:p|pr|preds?|probs?|proba|probability|scores?|logits?)"
_AFFIXED = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"(?P<affix>\.?{_WORDS}[_.: ](?:class_)?)(?P<name>.+)",
        rf"(?P<affix>{_WORDS}[(\[])(?P<name>.+)[)\]]",
        r"(?P<affix>p|prob|proba)(?P<name>\d+)",
        rf"(?P<name>.+?)(?P<affix>[_. ]{_WORDS})",
    )
]


def affix_and_class(column: str) -> tuple[str, str]:
    """
    >>> affix_and_class(".pred_VF"), affix_and_class("cat")
    (('.pred_', 'VF'), ('', 'cat'))
    """
    match = next(filter(None, (pattern.fullmatch(column) for pattern in _AFFIXED)), None)
    return (match["affix"].lower(), match["name"]) if match else ("", column)


def find_class_columns(names: list[str], numeric: Mapping[int, Floats], labels: Counter[str]) -> dict[str, int]:
    """`numeric` and `labels` are the first rows of the spare columns of numbers, and of the label column."""
    families: dict[str, dict[str, int]] = defaultdict(dict)
    for at in numeric:
        affix, name = affix_and_class(names[at])
        families[affix][name] = at
    counts = canonical_counts(labels)
    for word in MISSING:
        del counts[word]
    fitting = []
    for affix, family in families.items():
        seen = {name: at for name, at in family.items() if canonical(name) in counts}
        covered = sum(counts[name] for name in set(map(canonical, seen)))
        if affix and len(family) == 1 and canonical(next(iter(family))) in POSITIVE - {"y", "t"}:  # not y_pred
            fitting.append(family)
        elif seen and covered >= 0.99 * counts.total() and len(family) > 1:
            fitting.append(_complete(seen, family, names, numeric))
    if len(fitting) > 1:
        raise _ask(names, [at for family in fitting for at in family.values()])
    return fitting[0] if fitting else {}


def _complete(
    seen: dict[str, int], family: dict[str, int], names: list[str], numeric: Mapping[int, Floats]
) -> dict[str, int]:
    """A class may be absent from the first labels. Its column is told from a feature's by the sum of 1."""
    fractional = {name: at for name, at in family.items() if name in seen or not _whole(numeric[at])}
    shares = {name: at for name, at in fractional.items() if name in seen or _share(numeric[at])}
    for choice in (family, shares, seen):
        sums = np.sum([numeric[at] for at in choice.values()], axis=0)
        if len(choice) > 1 and np.mean(np.abs(sums - 1) < 0.03) > 0.9:
            return choice
    if fractional == seen and len(seen) > 1:
        return seen
    raise _ask(names, list(family.values()))


def _whole(values: Floats) -> bool:
    return not np.any(np.nan_to_num(values) % 1)


def _share(values: Floats) -> bool:
    return not np.any((values < 0) | (values > 1))


def _ask(names: list[str], columns: list[int]) -> Invalid:
    return Invalid(
        f"cannot tell which of {listed(names[at] for at in columns)} hold the classes' scores. Name each with "
        "--class-score COLUMN, or a binary model's one score with --score"
    )
