"""The keyword arguments of the reads, and their form in a URL."""

from collections.abc import Mapping
from datetime import date
from typing import Any, Literal, TypedDict

from recallwatch.client.producer import Time


class Scope(TypedDict, total=False):
    """Which events. `window` is 24h unless it, or `start`, is given."""

    window: str | None
    start: Time | None
    end: Time | None
    version: str | None
    segments: Mapping[str, str | list[str]] | None  # any of a key's values, and all of the keys
    class_name: str | None


class Scoring(Scope, total=False):
    beta: float | None
    zero_division: float | None


class Query(Scoring, total=False):
    threshold: float | None
    average: Literal["macro", "micro", "weighted"] | None


def parameters(query: Mapping[str, Any], **more: Any) -> dict[str, Any]:
    named = {**query, **more}
    for spelling, ours in (("segment", "segments"), ("class", "class_name")):
        if spelling in named:  # the server refuses any other unknown name
            raise TypeError(f"the client's name for `{spelling}` is `{ours}`")
    named["class"] = named.pop("class_name", None)
    named["segment"] = [
        f"{key}:{value}"
        for key, values in (named.pop("segments", None) or {}).items()
        for value in (values if isinstance(values, list) else [values])
    ]
    return {name: value.isoformat() if isinstance(value, date) else value for name, value in named.items()}
