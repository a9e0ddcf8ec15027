"""Parse JSON as Python writes it, which includes NaN."""

import json
from dataclasses import dataclass
from typing import Any

import msgspec

_decode = msgspec.json.Decoder().decode


@dataclass(frozen=True)
class Broken:
    """Text that is not JSON."""

    reason: str


def json_value(text: bytes | str) -> Any:
    """
    >>> json_value("[1, NaN]"), json_value("[1,")
    ([1, nan], Broken(reason='Expecting value at line 1, column 4'))
    """
    try:
        try:
            return _decode(text)
        except ValueError:
            # This parser is slower, but accepts NaN and out-of-range numbers, so only their own rows are rejected.
            text = text.decode(errors="surrogateescape") if isinstance(text, bytes) else text
            return json.loads(text, parse_int=_integer)
    except json.JSONDecodeError as error:
        return Broken(f"{error.msg} at line {error.lineno}, column {error.colno}")
    except RecursionError:
        return Broken("it is nested too deeply")


def _integer(digits: str) -> int | float:
    return int(digits) if len(digits) < 1000 else float("inf")
