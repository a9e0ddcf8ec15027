"""What a label or a hard prediction means: positive, negative, a class, several classes, or no label at all."""

import csv
import re
from collections.abc import Collection, Container, Iterable, Sequence
from typing import Any

from recallwatch.core.errors import Invalid
from recallwatch.core.names import LONGEST_NAME
from recallwatch.inputs.meaning import MISSING, as_name, canonical, folded

POSITIVE_LABEL = 1
NEGATIVE_LABEL = 0
NO_LABEL = -1  # the event is unlabelled
NOT_A_LABEL = -2  # the value is invalid, so its row is rejected

# The usual spellings of a binary label, in their canonical form.
SIDES = dict.fromkeys(["1", "true", "yes", "t", "y", "positive", "pos"], POSITIVE_LABEL)
SIDES |= dict.fromkeys(["0", "-1", "false", "no", "f", "n", "negative", "neg"], NEGATIVE_LABEL)
# "none" is left out, since it is as often a label: the opposite of "toxic", or a class of its own.
NO_LABEL_WORDS = frozenset(MISSING) - {"none"}
# People also use these as labels, such as NA for North America or N/A for the negative. Only tools write the others.
UNCLEAR_WORDS = frozenset({"na", "n/a"})
CLASS_SEPARATORS = "|;,\n&/+ "
_RARELY_IN_A_NAME = "|;,\n"

# These keys also match True, False and whole floats, which Python hashes as their integers.
_NUMBERS: dict[object, int] = {
    1: POSITIVE_LABEL,
    0: NEGATIVE_LABEL,
    -1: NEGATIVE_LABEL,
    "true": POSITIVE_LABEL,
    "false": NEGATIVE_LABEL,
}
_NUMBERS |= {f"{number}{point}": _NUMBERS[number] for number in (1, 0, -1) for point in ("", ".0")}


class BinaryLabels:
    """The spellings that a binary model accepts: the usual ones, and the names that the model declares.

    A usual spelling is dropped where a declared name contradicts it, or with `exclusive`.

    >>> spam = BinaryLabels("spam", ["ham"])
    >>> spam.side("Spam"), spam.side(0.0), spam.side("NA"), spam.side("eggs") == NOT_A_LABEL
    (1, 0, -1, True)
    >>> BinaryLabels(2, [1]).side(0) == NOT_A_LABEL  # where 1 is the negative, 0 would be a guess
    True
    """

    def __init__(self, positive: object = None, negatives: Sequence[object] = (), exclusive: bool = False) -> None:
        self.declared: dict[object, int] = {}
        for name, side in ((positive, POSITIVE_LABEL), *((name, NEGATIVE_LABEL) for name in negatives)):
            for spelling in _spellings_of(name):
                if self.declared.setdefault(spelling, side) != side:
                    raise Invalid("positive_label and negative_label must differ", "negative_label")
        pairs = self.declared.items()
        takes_numbers = not exclusive and all(_NUMBERS.get(name, side) == side for name, side in pairs)
        self._takes_words = takes_numbers and all(SIDES.get(canonical(str(name)), side) == side for name, side in pairs)
        self.spellings: dict[object, int] = {word: side for word, side in SIDES.items() if self._takes_words}
        self.spellings |= (_NUMBERS if takes_numbers else {}) | self.declared
        if 0 in self.declared and -1 not in self.declared:  # naming 0 as the negative says that -1 is something else
            self.spellings = {name: side for name, side in self.spellings.items() if name not in _spellings_of(-1)}
        self._by_folded_name = {folded(name): side for name, side in pairs if isinstance(name, str)}
        # Beside a positive such as "fraud" and no negative, a word such as N/A may well be the negative.
        is_unusual = positive is not None and canonical(str(positive)) not in SIDES
        self._takes_no_label_words = NEGATIVE_LABEL in self.declared.values() or not is_unusual

    def side(self, value: Any) -> int:
        """Return POSITIVE_LABEL, NEGATIVE_LABEL, NO_LABEL or NOT_A_LABEL."""
        if isinstance(value, list | dict):
            return NOT_A_LABEL
        if (value := as_name(value)) is None:
            return NO_LABEL
        if value in self.spellings:
            return self.spellings[value]
        if not isinstance(value, str) or len(value) > LONGEST_NAME:
            return NOT_A_LABEL
        text, bare = folded(value), canonical(value)
        if (side := self._by_folded_name.get(text, self.spellings.get(text))) is not None:
            return side
        if bare in (self.spellings if self._takes_words else self.declared):
            return self.spellings[bare]
        return NO_LABEL if bare in NO_LABEL_WORDS and self._takes_no_label_words else NOT_A_LABEL

    @property
    def has_usual_numbers(self) -> bool:
        """Return whether 1 is positive and 0 is negative."""
        return self.spellings.get(1) == POSITIVE_LABEL and self.spellings.get(0) == NEGATIVE_LABEL


def _spellings_of(name: object) -> list[object]:
    if name is None:
        return []
    text = str(name)
    if text.lower() in ("true", "false"):
        return [text.lower(), int(text.lower() == "true")]
    if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text):
        return [text, f"{text}.0", int(text)]
    return [text]


USUAL_LABELS = BinaryLabels()


def is_fraction(value: str) -> bool:
    """Return whether the text is a number such as 0.5, which is never a label or a class."""
    return bool(re.fullmatch(r"[+-]?\d*[.,]\d+(e[+-]?\d+)?", canonical(value)))


def no_label_words(labels: Iterable[str], classes: Container[str]) -> set[str]:
    """Return the labels that stand for no label: words such as NA, unless the model has a class of that name.

    >>> no_label_words(["EU", "NA", "nan", "none"], {"EU", "NA"})
    {'nan'}
    """
    longest = max(map(len, NO_LABEL_WORDS))
    return {one for one in labels if len(one) <= longest and one.lower() in NO_LABEL_WORDS and one not in classes}


def could_be_classes(words: Iterable[str], classes: Collection[str]) -> set[str]:
    """Return those of the `no_label_words` that could as well be a class that has not been predicted.

    >>> could_be_classes(["NA", "nan"], ["EU", "APAC"]), could_be_classes(["NA"], ["0", "1", "2"])
    ({'NA'}, set())
    """
    is_numbered = bool(classes) and all(canonical(name).removeprefix("-").isdecimal() for name in classes)
    return {word for word in words if word.lower() in UNCLEAR_WORDS and not is_numbered}


def joined_classes(values: Collection[str], scored: Collection[str]) -> tuple[str, str] | None:
    """Find a value that looks like several classes in one cell. Return it with the separator that joins them.

    >>> joined_classes(["billing", "billing|login"], []), joined_classes(["spam", "hate speech"], [])
    (('billing|login', '|'), None)
    """
    if braced := next((value for value in values if value not in scored and braced_classes(value)), None):
        return braced, ","
    alone = {*values, *scored}
    for separator in CLASS_SEPARATORS:
        # With a space or a slash, which many names hold, every part must be a class by itself.
        enough = any if separator in _RARELY_IN_A_NAME else all
        for value in values:
            if separator in value and value not in scored and not is_fraction(value):
                parts = split_classes(value, separator)
                if len(parts) > 1 and enough(part in alone for part in parts):
                    return value, separator
    return None


def braced_classes(cell: str) -> list[str] | None:
    """Return the classes in a PostgreSQL array or a Python set, or None if the cell is neither.

    >>> braced_classes('{a,"b, c"}'), braced_classes("{'a', 'b'}"), braced_classes("{}"), braced_classes('{"a": 1}')
    (['a', 'b, c'], ['a', 'b'], [], None)
    """
    if not re.fullmatch(r"\{[^{}\r\n]{0,65536}\}", cell) or re.search("['\"]:", cell):
        return None
    quote = "'" if cell.startswith("{'") else '"'
    return next(csv.reader([cell[1:-1]], quotechar=quote, escapechar="\\", skipinitialspace=True), [])


def split_classes(cell: str, separator: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, cell.split(separator)))))
