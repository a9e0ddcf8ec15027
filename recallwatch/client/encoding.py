"""Encode Python, numpy and pandas values as JSON."""

import math
from collections.abc import Mapping
from datetime import date
from numbers import Real
from typing import Any

import msgspec
from pydantic import BaseModel

from recallwatch.inputs.meaning import as_name as as_name  # the buffer applies it to what it encodes

# msgspec would write null, which would pass for a missing value. The server reads these, and rejects their rows.
_INFINITIES = {math.inf: msgspec.Raw(b"Infinity"), -math.inf: msgspec.Raw(b"-Infinity")}


def is_infinite(value: Any) -> bool:
    return isinstance(value, Real) and value in _INFINITIES


def keeping_infinity(value: Any) -> Any:
    """Return the value in a form that `to_json` does not turn from infinite into missing."""
    return _INFINITIES[value] if is_infinite(value) else value


def plain(value: Any) -> Any:
    """Convert a value that JSON cannot encode. numpy and pandas types are duck-typed, to avoid importing them."""
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, BaseModel):
        fields = type(value).model_fields.items()
        given = {field.alias or name: getattr(value, name) for name, field in fields if name in value.model_fields_set}
        return given | (value.model_extra or {})  # a newer server's fields go back to it
    if isinstance(value, Mapping) or hasattr(value, "items"):
        return {str(key): item for key, item in value.items()}
    if hasattr(value, "__array__"):
        array = value.__array__()
        if array.ndim:
            return list(array)
        if array.dtype.kind == "f":
            return float(str(array[()]))  # the shortest decimal form: float32's 0.7 is not 0.699999988
        return (array.astype("datetime64[us]") if array.dtype.kind == "M" else array).item()
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent")


to_json = msgspec.json.Encoder(enc_hook=plain, decimal_format="number").encode
