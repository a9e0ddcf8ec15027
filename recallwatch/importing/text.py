"""A file's bytes as text."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import charset_normalizer

from recallwatch.core.errors import Invalid, quoted

UNDECODED = "\ufffd"
_MARKS = (  # UTF-32's little-endian mark begins with UTF-16's
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)


class TextFile:
    """
    Bytes that are not UTF-8 become UNDECODED unless an encoding is given. No guess tells the 8-bit encodings apart
    reliably, so the user is asked, but only if such a byte stands in a column that is used.
    """

    def __init__(self, path: Path, encoding: str | None) -> None:
        self.path = path
        self.size = max(path.stat().st_size, 1)
        with path.open("rb") as file:
            evident = _evident_encoding(file.read(4096))
        self.encoding = evident or encoding or "utf-8"
        self._errors = "strict" if encoding else "replace"
        try:
            "".encode(self.encoding)
        except LookupError:
            raise Invalid(f"{quoted(encoding)} is not an encoding; use a name such as cp1252 or shift_jis") from None

    @contextmanager
    def open(self) -> Iterator[io.TextIOWrapper]:
        """Every kind of line end reads as a newline."""
        with self.path.open(encoding=self.encoding, errors=self._errors) as stream:
            try:
                yield stream
            except UnicodeError:
                raise Invalid(f"the file is not in {self.encoding}; give its real encoding with --encoding") from None

    def progress(self, stream: io.TextIOWrapper) -> float:
        return min(os.lseek(stream.fileno(), 0, os.SEEK_CUR) / self.size, 1.0)


def _evident_encoding(head: bytes) -> str | None:
    for mark, encoding in _MARKS:
        if head.startswith(mark):
            return encoding
    # UTF-16 with no mark: every other byte of its digits and separators is zero.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) < len(head) / 20:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def encoding_advice(path: Path) -> str | None:
    """What to tell a user in whose text UNDECODED was found; None if the file itself spells that character."""
    with path.open("rb") as file:
        if _evident_encoding(file.read(4096)):
            return None
        file.seek(0)
        odd_lines = bytearray()
        for line in file:
            if line.decode(errors="ignore").encode() != line:
                odd_lines += line
                if len(odd_lines) > 1 << 16:
                    break
    if not odd_lines:
        return None
    guess = charset_normalizer.from_bytes(bytes(odd_lines)).best()
    other = f"; a detector suggests {guess.encoding}" if guess and guess.encoding != "cp1252" else ""
    return f"the file is not UTF-8. Name its encoding, such as --encoding cp1252 for Windows in Western Europe{other}"
