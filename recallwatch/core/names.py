"""Checks the names that users give."""

import re

from recallwatch.core.errors import Invalid, quoted

ALL_VERSIONS = "*"
OTHER = "__other__"  # stands for the versions and segments past a model's limits
LONGEST_NAME = 256
LONGEST_MODEL_NAME = 128

_SURROGATE = re.compile("[\ud800-\udfff]")


def check_name(value: object) -> str:
    """Validate a class, version, segment or id, and return it as text. Only integers are converted."""
    if type(value) is int:
        value = str(value) if value.bit_length() < 4 * LONGEST_NAME else "9" * (LONGEST_NAME + 1)
    if not isinstance(value, str):
        raise Invalid(f"must be text or an integer, not {quoted(value)}")
    if not 0 < len(value) <= LONGEST_NAME:
        raise Invalid(f"must be 1 to {LONGEST_NAME} characters long")
    if not value.isascii() and _SURROGATE.search(value):
        raise Invalid(f"{quoted(value)} is not valid Unicode; send UTF-8")
    return value


def check_model_name(name: str) -> str:
    if not 0 < len(name) <= LONGEST_MODEL_NAME or not name.isprintable() or "/" in name or name in (".", ".."):
        raise Invalid(f"a model's name is 1 to {LONGEST_MODEL_NAME} printable characters, with no slash", "model")
    return name
