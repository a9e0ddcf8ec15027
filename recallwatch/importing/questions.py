"""How an import stops when a file can be read in more than one way."""

import shlex
from typing import NamedTuple

from recallwatch.core.errors import Invalid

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
    """`doubt` says what is ambiguous. The command line prints a whole command for each answer."""

    def __init__(self, doubt: str, *answers: Answer) -> None:
        self.doubt, self.answers = doubt, answers
        fixes = (f"If {one.meaning}, pass {shlex.join(one.arguments)}." for one in answers)
        super().__init__(" ".join([f"{doubt}.", *fixes]))
