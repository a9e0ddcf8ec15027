"""Select values from records with JMESPath."""

import re
from collections.abc import Iterable
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError

from recallwatch.core.errors import Invalid, quoted

_NAME = r"[A-Za-z_]\w*"  # an unquoted JMESPath identifier
_PLACE = r"\[-?\d{1,9}\]"  # a JMESPath index
_PLAIN = re.compile(rf"(?:{_NAME}|{_PLACE})(?:\.{_NAME}|{_PLACE})*", re.ASCII)
_STEP = re.compile(r"(\w+)|\[(-?\d+)\]")


class Pointer:
    """A compiled JMESPath expression.

    >>> Pointer("output[1]")({"output": [0.1, 0.9]})
    0.9
    >>> Pointer("output[?label=='spam'].score | [0]")({"output": [{"label": "spam", "score": 0.7}]})
    0.7
    >>> Pointer("a.b").column([{"a": {"b": None}}, {"a": {}}], absent="absent")
    [None, 'absent']
    """

    def __init__(self, expression: str) -> None:
        self.expression = expression
        try:
            self._compiled = jmespath.compile(expression)
        except (JMESPathError, RecursionError):
            raise Invalid(
                f"{quoted(expression)} is not JMESPath. Write it like tx.id or output[1], with double quotes round a "
                "name that holds more than letters, digits and _"
            ) from None
        # Plain names and indexes are followed directly, which is much faster than JMESPath's interpreter.
        self.steps: list[str | int] | None = None
        if _PLAIN.fullmatch(expression):
            self.steps = [name or int(place) for name, place in _STEP.findall(expression)]

    def __call__(self, record: Any) -> Any:
        return self.column([record])[0]

    def column(self, records: Iterable[Any], absent: Any = None) -> list[Any]:
        """Return the value in each record, or `absent` where there is none.

        Only a plain path distinguishes null from absent. Any other expression gives `absent` for both, and on errors.
        """
        if self.steps is None:
            return [absent if (value := self._search(record)) is None else value for record in records]
        values = list(records)
        for step in self.steps:
            if isinstance(step, str):
                values = [value.get(step, absent) if isinstance(value, dict) else absent for value in values]
            else:
                shortest = step + 1 if step >= 0 else -step
                values = [one[step] if isinstance(one, list) and len(one) >= shortest else absent for one in values]
        return values

    def _search(self, record: Any) -> Any:
        try:
            return self._compiled.search(record)
        except (ValueError, TypeError, OverflowError, RecursionError):  # JMESPathError is a ValueError
            return None
