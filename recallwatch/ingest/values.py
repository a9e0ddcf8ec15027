"""Validate single columns. Each check has a fast path for a clean column, and inspects rows only to reject them."""

import math
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import chain, count
from typing import Any

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.errors import Invalid, quoted
from recallwatch.core.names import LONGEST_NAME, check_name
from recallwatch.core.times import EARLIEST, epoch_seconds, format_timestamp, parse_timestamp
from recallwatch.counts.windows import LONGEST_AHEAD
from recallwatch.ingest.columns import Column, Columns, Rejections, as_list, present, types_in
from recallwatch.inputs.labels import NO_LABEL, NOT_A_LABEL, BinaryLabels
from recallwatch.inputs.meaning import as_name
from recallwatch.store.join.pages import Hashes, hash_id


def _shown(value: Any) -> str:
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    return quoted(value.item() if isinstance(value, np.generic) else value)


def _as_float(value: Any) -> float:
    is_number = type(value) is float or (type(value) is int and value.bit_length() < 1024)
    return value if is_number else math.nan


def as_floats(column: Column) -> Floats:
    """Convert a column to floats, with NaN for anything that is not a number."""
    if isinstance(column, np.ndarray):
        if column.dtype.kind in "fiu":
            return column.astype(np.float64, copy=False)
    elif types_in(column) == {float}:
        return np.array(column, dtype=np.float64)
    return np.array([_as_float(value) for value in as_list(column)], dtype=np.float64)


def numbers(column: Column, field: str, rejections: Rejections, owners: Ints | None = None) -> Floats:
    """Return finite numbers, with NaN for those missing or rejected. `owners` maps each value to its row."""
    floats = as_floats(column)
    finite = np.isfinite(floats)
    if np.count_nonzero(finite) == finite.size:
        return floats
    bad = np.flatnonzero(~finite & present(column))
    rows = bad if owners is None else owners[bad]
    rejections.add(rows, field, lambda place: f"must be a finite number, not {_shown(column[bad[place]])}")
    return np.where(finite, floats, np.nan)


def compact(column: Column) -> Column:
    """Convert a list of only small integers and booleans to an array, at C speed. Return any other unchanged."""
    try:
        return np.frombuffer(bytes(column), dtype=np.uint8) if isinstance(column, list) else column
    except (TypeError, ValueError):
        return column


def sides(column: Column, labels: BinaryLabels) -> Ints:
    """Apply `labels.side` to a column."""
    column = compact(column)
    if isinstance(column, np.ndarray) and column.dtype.kind in "fiu":
        if labels.has_usual_numbers and column.dtype.kind != "f" and not np.count_nonzero(column >> 1):
            return column.astype(np.int64)
        distinct, index = np.unique(column, return_inverse=True)
        return _looked_up(distinct.tolist(), labels)[index]
    return _looked_up(as_list(column), labels)


def _looked_up(values: list[Any], labels: BinaryLabels) -> Ints:
    known = labels.spellings | {None: NO_LABEL}
    with suppress(KeyError, TypeError):
        return np.fromiter(map(known.__getitem__, values), np.int64, len(values))
    side_of_text = cache(labels.side)
    found = (side_of_text(value) if type(value) is str else labels.side(value) for value in values)
    return np.fromiter(found, np.int64, len(values))


def binary(column: Column, field: str, labels: BinaryLabels, rejections: Rejections) -> tuple[Ints, Column]:
    """Return each row's side, and the column made `compact`. Reject the rows that hold anything else."""
    found = sides(compacted := compact(column), labels)
    if (bad := (found == NOT_A_LABEL).nonzero()[0]).size:
        allowed = "1 or 0, true or false, null, or" if labels.has_usual_numbers else "only"
        fix = f"use {allowed} the model's positive_label and negative_label, which a PATCH of the model sets"
        rejections.add(bad, field, lambda place: f"{_shown(column[bad[place]])} is not a binary label; {fix}")
    return found, compacted


def _reason(check: Callable[[Any], object], value: Any) -> str:
    try:
        check(value)
    except Invalid as error:
        return error.detail
    return ""


def _or_none(check: Callable[[Any], Any], values: list[Any]) -> list[Any]:
    checked = []
    for value in values:
        try:
            checked.append(None if value is None else check(value))
        except Invalid:
            checked.append(None)
    return checked


def times(column: Column, rejections: Rejections, now: float) -> Floats:
    """Return epoch seconds, with NaN for times that are missing or cannot be parsed."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "M":
        seconds = np.where(np.isnat(column), np.nan, column.astype(np.int64) / 1e6)
        rejections.add(np.flatnonzero(seconds < EARLIEST), "timestamp", "is before the year 1")
    else:
        seconds, clear = epoch_seconds(as_floats(column))
        rest = np.flatnonzero(~clear & present(column))
        if rest.size:
            everything = as_list(column)
            values = [_shown(v) if isinstance(v := everything[row], list | dict) else v for row in rest.tolist()]
            seconds[rest] = np.array(_or_none(parse_timestamp, values), dtype=np.float64)
            bad = np.flatnonzero(np.isnan(seconds[rest]))
            rejections.add(rest[bad], "timestamp", lambda place: _reason(parse_timestamp, values[bad[place]]))
    ahead = np.flatnonzero(seconds > now + LONGEST_AHEAD)
    rejections.add(
        ahead,
        "timestamp",
        lambda place: (
            f"{format_timestamp(seconds[ahead[place]])} is more than an hour ahead of the server's clock; "
            "check the time zone, since a timestamp without one is taken as UTC"
        ),
    )
    return seconds


def texts(values: list[Any], field: str, rejections: Rejections, owners: Ints | None = None) -> list[Any]:
    """Return names as text, with None for those missing or rejected."""
    if float in (kinds := types_in(values)):
        values = list(map(as_name, values))
        kinds = types_in(values)
    if kinds == {int} and max(map(int.bit_length, values)) < 256:
        return list(map(str, values))
    if kinds == {str} and all(values) and max(map(len, values)) <= LONGEST_NAME and "".join(values).isascii():
        return values

    def check(value: Any) -> str:
        if isinstance(value, list | dict):
            raise Invalid(f"must be text or an integer, not {_shown(value)}")
        if isinstance(value, float) and value.is_integer():
            raise Invalid(f"{value!r} has lost digits as a float; send it as an integer or as text")
        return check_name(value)

    checked = _or_none(check, values)
    bad = np.flatnonzero(present(values) & ~present(checked))
    rejections.add(bad if owners is None else owners[bad], field, lambda place: _reason(check, values[bad[place]]))
    return checked


def id_hashes(ids: list[str | None]) -> Hashes:
    """Hash each id, with 0 for a missing one."""
    return np.array([hash_id(text) if text else 0 for text in ids], dtype=np.uint64)


@dataclass(frozen=True)
class Names:
    """Dictionary-encoded names. `codes` index `distinct`, and `owners` gives each name's row."""

    owners: Ints
    codes: Ints
    distinct: list[str]

    @classmethod
    def of(cls, names: list[Any], owners: Ints) -> "Names":
        """Encode names in order of first appearance. None, for a missing or rejected name, gets a code too."""
        seen: dict[str, int] = {}
        first = np.fromiter(map(seen.setdefault, names, count()), np.int64, len(names))
        return cls(owners, (np.cumsum(first == np.arange(first.size)) - 1)[first], list(seen))

    def in_rows(self, good: Bools) -> Bools:
        """Return a mask of the codes that the `good` rows use."""
        return np.bincount(self.codes[good[self.owners]], minlength=len(self.distinct)) > 0

    def admitted(self, used: Bools, known: Container[str], room: int) -> Bools:
        """Return a mask of the `used` codes whose names are known, plus the first `room` others."""
        admitted = np.fromiter(map(known.__contains__, self.distinct), np.bool_, len(self.distinct))
        admitted[np.flatnonzero(used & ~admitted)[: max(room, 0)]] = True
        return admitted & used

    def listed(self, chosen: Bools) -> list[tuple[int, str]]:
        return [(code, self.distinct[code]) for code in np.flatnonzero(chosen).tolist()]


def entries(columns: Columns, field: str, rejections: Rejections) -> tuple[Names, Column]:
    """Return the names and values in a field that holds an object for each row. Skip null values."""
    values: Column
    if field in columns.wide:
        group = columns.wide[field]
        for name in group:
            if reason := _reason(check_name, name):
                raise Invalid(f"a name in `{field}` {reason}", field)
        rows = np.arange(columns.size)
        names = Names(np.repeat(rows, len(group)), np.tile(np.arange(len(group)), rows.size), list(group))
        if group and all(isinstance(column, np.ndarray) and column.dtype.kind == "f" for column in group.values()):
            return names, np.column_stack(list(group.values())).ravel()
        values = [None] * names.codes.size
        for place, column in enumerate(group.values()):
            values[place :: len(group)] = as_list(column)
    else:
        objects = columns.values(field)
        if types_in(objects) != {dict}:
            bad = [row for row, value in enumerate(objects) if value is not None and type(value) is not dict]
            rejections.add(bad, field, "must be an object of names and values")
            objects = [value if type(value) is dict else {} for value in objects]
        owners = np.repeat(np.arange(columns.size), list(map(len, objects)))
        names = Names.of(list(chain.from_iterable(objects)), owners)
        bad_names = Rejections(len(names.distinct))
        checked = texts(names.distinct, field, bad_names)
        bad_items = np.flatnonzero(~bad_names.good[names.codes])
        rejections.add(
            owners[bad_items],
            field,
            lambda place: "a name " + _reason(check_name, names.distinct[names.codes[bad_items[place]]]),
        )
        names = Names(owners, names.codes, checked)
        values = list(chain.from_iterable(map(dict.values, objects)))
    if not (given := present(values)).all():
        names = Names(names.owners[given], names.codes[given], names.distinct)
        values = [value for value in values if value is not None]
    return names, values
