"""Refusals. The type tells the caller what to do: correct the request, slow down, or try again."""

from collections.abc import Iterable


class Refusal(Exception):
    """`detail` names the cause and the fix; `field` is the part of the request at fault, where there is one."""

    def __init__(self, detail: str, field: str | None = None) -> None:
        super().__init__(detail)
        self.detail = detail
        self.field = field


class Malformed(Refusal):
    """The request cannot be read at all."""


class Invalid(Refusal, ValueError):
    """A value is wrong. Also a ValueError, so that pydantic validators can raise it."""


class NotFound(Refusal):
    """No such model, rule or id."""


class Conflict(Refusal):
    """The request contradicts what is already stored."""


class PreconditionFailed(Refusal):
    """What is stored has changed since the caller read it: read it again."""


class TooLarge(Refusal):
    """The request is past a size limit: split it."""


class Busy(Refusal):
    """A backlog or a cap is full: slow down, then retry."""


class Unavailable(Refusal):
    """The store cannot be reached or cannot take writes. A write may have been stored: retry with the same key."""


def quoted(value: object, most: int = 60) -> str:
    """Return a user's value escaped and truncated, for use in a message."""
    text = repr(value[: most + 1] if isinstance(value, str) else value)
    return text if len(text) <= most else text[:most] + "..."


def listed(values: Iterable[object], most: int = 12) -> str:
    shown = list(values)
    more = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(quoted(value) for value in shown[:most]) + more
