"""The options of an import, and the questions that it asks where they leave a file ambiguous."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from recallwatch.core.errors import Invalid
from recallwatch.inputs.tasks import Task

PLACE = r"\[(-?\d{1,9})\]"  # a column's position, written as a JMESPath index


@dataclass(frozen=True)
class Options:
    score: str | None = None
    confidence: str | None = None
    class_scores: Sequence[str] = ()
    prediction: str | None = None
    label: str | None = None
    judge: str | None = None
    reported: str | None = None
    timestamp: str | None = None
    id: str | None = None
    weight: str | None = None
    amount: str | None = None
    version_column: str | None = None
    segments: Sequence[str] = ()
    ignore: Sequence[str] = ()
    labels_only: bool = False
    unlabelled: bool = False

    version: str | None = None
    positive: str | None = None
    negatives: Sequence[str] = ()
    date_format: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    separator: str | None = None
    header_row: int | None = None
    class_separator: str | None = None
    missing: Sequence[str] = ()
    na_is_class: bool = False
    spellings: Literal["merge", "keep"] | None = None
    output_values: Literal["rows", "classes"] | None = None
    text_columns: Sequence[str] = ()
    whole_columns: Sequence[str] = ()

    task: Task | None = None
    threshold: float | None = None

    def __post_init__(self) -> None:
        if sum(map(bool, [self.score, self.class_scores, self.labels_only])) > 1:
            raise Invalid("give only one of --score, --class-score and --labels-only")
        if self.prediction and self.labels_only:
            raise Invalid("give only one of --prediction and --labels-only")
        if self.confidence and (self.score or self.class_scores or self.labels_only):
            raise Invalid("--confidence cannot go with --score, --class-score or --labels-only")
        if self.unlabelled and (self.label or self.labels_only):
            raise Invalid("--unlabelled cannot go with --label or --labels-only")
        if self.version and self.version_column:
            raise Invalid("give only one of --version and --version-column")
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise Invalid("--separator is one character, such as ; or the word tab")
        if self.class_separator == "":
            raise Invalid("--class-separator cannot be empty")
        if self.class_separator and self.task not in (None, "multilabel"):
            raise Invalid("--class-separator is for a multilabel model")
        if self.threshold is not None and not math.isfinite(self.threshold):
            raise Invalid("--threshold must be a finite number")

    def class_columns(self) -> list[tuple[str, str]]:
        """Split each CLASS=COL option into its class and column, ignoring JMESPath operators such as ==."""
        parts = (re.split(r"(?<![=!<>])=(?!=)", choice) for choice in self.class_scores)
        return [("=".join(part[:-1]).strip(), part[-1]) for part in parts]

    def roles(self) -> dict[str, str]:
        """Return the column that the options name for each event field."""
        roles = ("score", "prediction", "label", "judge", "reported", "timestamp", "id", "weight", "amount")
        named = {role: getattr(self, role) for role in roles}
        return {role: name for role, name in (named | {"version": self.version_column}).items() if name is not None}

    def named_columns(self) -> list[str]:
        classes = [column for _, column in self.class_columns()]
        names = [*self.roles().values(), self.confidence or "", *classes, *self.segments, *self.ignore]
        return [name for name in names if not re.fullmatch(PLACE, name)]


MOST_ANSWERS = 8  # a wide file has too many columns to offer each


class Answer(NamedTuple):
    meaning: str  # a clause that follows "if"
    arguments: list[str]  # what to add to the command


def answer(meaning: str, *options: str | tuple[str, str]) -> Answer:
    """Build an answer from flags, and from pairs of an option and its value.

    >>> answer("-1 is negative", ("--negative", "-1"), "--dry-run").arguments
    ['--negative=-1', '--dry-run']
    """
    arguments: list[str] = []
    for option in options:
        if isinstance(option, str):
            arguments.append(option)
        else:
            arguments += ["=".join(option)] if option[1].startswith("-") else option
    return Answer(meaning, arguments)


class Question(Invalid):
    """Raised for an ambiguous file. The command line prints `doubt`, and a whole command for each answer."""

    def __init__(self, doubt: str, *answers: Answer) -> None:
        self.doubt, self.answers = doubt, answers
        fixes = (f"If {one.meaning}, pass {shlex.join(one.arguments)}." for one in answers)
        super().__init__(" ".join([f"{doubt}.", *fixes]))
