"""Parse numbers as people write them: 0.5, 0,5, 1,234.5, 1.234,5, 1 234,5 and 50%."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import Invalid, quoted
from recallwatch.importing.options import Question, answer
from recallwatch.importing.table import Chunk, as_text, fits, mask

MARKS = {"point": ".", "comma": ","}
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}%?$"  # the mark could separate thousands or decimals
_SPELLED = {
    ".": r"^[+-]?((\d+|[1-9]\d{0,2}([, ']\d{3})+)(\.\d*)?|\.\d+)([eE][+-]?\d+|%)?$",
    ",": r"^[+-]?((\d+|[1-9]\d{0,2}([. ']\d{3})+)(,\d*)?|,\d+)([eE][+-]?\d+|%)?$",
}


class DecimalSurvey:
    """Decides what 1,234 and 1.234 mean, from the other numbers in the file."""

    def __init__(self) -> None:
        self._certain: set[str] = set()
        self._ambiguous: dict[str, str | None] = {}  # the first ambiguous value with each mark

    def see(self, chunk: Chunk, at: int) -> None:
        if not pa.types.is_string(chunk.columns[at].type):
            return
        text = _ascii_marks(as_text(chunk.columns[at]))
        for mark, other in (".,", ",."):
            if (holding := mask(pc.match_substring(text, mark))).any():
                self._ambiguous[mark] = self._ambiguous.get(mark) or chunk.cite(text, holding & fits(text, _EITHER))
                if mark not in self._certain and (fits(text, _SPELLED[mark]) > fits(text, _SPELLED[other])).any():
                    self._certain.add(mark)

    def mark(self, chosen: str | None) -> str:
        if chosen is not None:
            if (mark := MARKS.get(chosen.lower(), chosen)) not in MARKS.values():
                raise Invalid(f"--decimal is point or comma, not {quoted(chosen)}")
            return mark
        if len(self._certain) == 1:
            return next(iter(self._certain))
        if doubt := self._ambiguous.get(",") or (self._certain and self._ambiguous.get(".")):
            raise Question(
                f"{doubt} could have three decimals or be over a thousand, and the other numbers do not settle it",
                *(answer(f"the decimal mark is a {name}", ("--decimal", name)) for name in MARKS),
            )
        return "."


def read_numbers(column: pa.Array, mark: str) -> Floats:
    """Parse a column, with NaN for a cell that is not a number. `mark` applies only to ambiguous cells."""
    if pa.types.is_floating(column.type):
        return column.to_numpy(zero_copy_only=False)
    text = as_text(column)
    if mark == "." or not pa.types.is_string(column.type):
        with suppress(pa.ArrowInvalid):
            text[:16].cast(pa.float64())  # a cast that fails for every cell is slow
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    text = _ascii_marks(text)
    plain = pc.coalesce(_plain(text, mark), _plain(text, "," if mark == "." else "."))
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _ascii_marks(text: pa.Array) -> pa.Array:
    """Replace typographic minus signs, spaces and apostrophes by their ASCII forms."""
    if pc.all(pc.string_is_ascii(text)).as_py() is False:
        for odd, plain in (("\u2212", "-"), ("[\u00a0\u2009\u202f]", " "), ("\u2019", "'")):
            text = pc.replace_substring_regex(text, odd, plain)
    return pc.replace_substring(text, " %", "%")


def _plain(text: pa.Array, mark: str) -> pa.Array:
    """Rewrite numbers with this decimal mark in Python's notation. Other cells become null."""
    fitting = pc.if_else(pc.match_substring_regex(text, _SPELLED[mark]), text, pa.scalar(None, pa.string()))
    digits = pc.replace_substring_regex(fitting, "[, ']" if mark == "." else "[. ']", "")
    return pc.replace_substring(pc.replace_substring(digits, ",", "."), "%", "e-2")
