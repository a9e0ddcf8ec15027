"""A file's bytes as text."""

import io
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing.questions import Question, answer

UNDECODED = "\ufffd"  # stands for a byte that is not UTF-8, which matters only in a column that is used


def ask_encoding(trouble: str) -> Question:
    return Question(
        f"{trouble}: the file is not UTF-8. Name its encoding with --encoding",
        answer("it was saved by Windows in Western Europe or the Americas", ("--encoding", "cp1252")),
    )


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        self._path, self._size = path, max(path.stat().st_size, 1)
        with path.open("rb") as file:
            unicode = json.detect_encoding(file.read(4))
        self._encoding = encoding if encoding and unicode == "utf-8" else unicode
        self._errors = "strict" if encoding else "replace"
        try:
            "".encode(self._encoding)
        except LookupError:
            raise Invalid(f"{quoted(encoding)} is not an encoding; use a name such as cp1252 or shift_jis") from None

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        """Every kind of line end reads as a newline."""
        try:
            with self._path.open(encoding=self._encoding, errors=self._errors) as stream:
                yield stream
        except UnicodeError:
            raise Invalid(f"the file is not in {self._encoding}; give its real encoding with --encoding") from None

    def progress(self, stream: io.TextIOWrapper) -> float:
        return min(os.lseek(stream.fileno(), 0, os.SEEK_CUR) / self._size, 1.0)

    def is_undecodable(self) -> bool:
        """False if the file itself spells UNDECODED."""
        with self._path.open("rb") as file:
            return self._encoding == "utf-8" and any(line.decode(errors="ignore").encode() != line for line in file)
