"""Number versions and segment combinations, and count those past the limits as `__other__`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import compress, repeat
from typing import Any

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.names import OTHER
from recallwatch.counts.keys import COMBINATION
from recallwatch.ingest.columns import Columns, Rejections, as_list, present, types_in
from recallwatch.ingest.values import Names, entries, texts
from recallwatch.schema.catalog import NO_VERSION, OTHER_SEGMENTS, OTHER_VERSION, Model
from recallwatch.settings import Settings

_ABSENT = 0  # the index of a missing value
_OVERFLOW = 1  # the index of a value past the limit
_CHUNK = 4096  # names deduplicated at a time, so that a column of unique values takes little memory
_MOST_NUMBERS = COMBINATION.size - 1  # readers reserve the last number

_Column = tuple[Ints, list[str | None]]  # each row's index, and the list of values that it indexes


def _blank_as_missing(values: list[Any]) -> list[Any]:
    return values if all(values) else [None if value == "" else value for value in values]


def _places(names: list[Any], known: Collection[str], limit: int) -> tuple[Ints, list[str | None]]:
    """Return each name's index in a list of those that are known or within `limit`. Others share the overflow index."""
    places: dict[str | None, int] = {None: _ABSENT, OTHER: _OVERFLOW}
    room = limit - len(known) + (OTHER in known)
    for start in range(0, len(names), _CHUNK):
        # Once the limit is reached, only known names can get an index.
        for name in dict.fromkeys(names[start : start + _CHUNK]) if room > 0 else known:
            if name not in places and (name in known or room > 0):
                room -= name not in known
                places[name] = len(places)
    return np.fromiter(map(places.get, names, repeat(_OVERFLOW)), np.int64, len(names)), list(places)


def _chosen(values: list[Any], chosen: Bools) -> list[Any]:
    return values if chosen.all() else list(compress(values, chosen.tolist()))


def check_versions(columns: Columns, rejections: Rejections) -> list[Any]:
    names = texts(_blank_as_missing(columns.values("version")), "version", rejections)
    if "*" in names:
        rows = [row for row, name in enumerate(names) if name == "*"]
        rejections.add(rows, "version", "'*' means all versions in a query; use another name")
    return names


def number_versions(model: Model, names: list[Any], good: Bools, limit: int, warnings: list[str]) -> tuple[Model, Ints]:
    places, listed = _places(_chosen(names, good), model.version_numbers, limit)
    for name in listed[_OVERFLOW + 1 :]:
        if name and name not in model.version_numbers:
            model = model.with_version(name)
    numbers = np.full(good.size, NO_VERSION)
    numbered = [model.version_numbers.get(name, OTHER_VERSION) if name else NO_VERSION for name in listed]
    numbers[good] = np.array(numbered)[places]
    if (numbers == OTHER_VERSION).any():
        model = model if OTHER in model.version_numbers else model.with_version(OTHER)
        warnings.append(
            f"versions past the limit of {limit} count as one, {OTHER}, in which an id counts once; delete an old one"
        )
    return model, numbers


def date_new_versions(before: Model, after: Model, numbers: Ints, times: Floats | None, now: float) -> Model:
    """Date each new version by its earliest event, so that imported history starts it at the right time."""
    if after is before:
        return after
    since = {
        name: now if times is None else float(np.nan_to_num(times[numbers == number], nan=now).min())
        for name, number in after.version_numbers.items()
        if name not in before.version_numbers and name != OTHER
    }
    return replace(after, versions_since=after.versions_since | since)


@dataclass(frozen=True)
class SegmentColumns:
    keys: Names
    values: list[str]


def check_segments(columns: Columns, rejections: Rejections) -> SegmentColumns:
    keys, column = entries(columns, "segments", rejections)
    values = as_list(column)
    if bool in types_in(values):
        values = [str(value).lower() if type(value) is bool else value for value in values]
    values = texts(_blank_as_missing(values), "segments", rejections, keys.owners)
    reserved = [code for code, key in enumerate(keys.distinct) if key and (":" in key or key in ("version", OTHER))]
    if reserved:
        detail = f"a key cannot be 'version' or {OTHER!r}, or hold a colon; rename it"
        rejections.add(keys.owners[np.isin(keys.codes, reserved)], "segments", detail)
    if not (given := present(values)).all():
        keys = Names(keys.owners[given], keys.codes[given], keys.distinct)
        values = [value for value in values if value is not None]
    return SegmentColumns(keys, values)


def number_segments(
    model: Model, segments: SegmentColumns, good: Bools, limits: Settings, warnings: list[str]
) -> tuple[Model, dict[str, Ints]]:
    """Number the rows' segment combinations. Return the updated model and the batch's segment columns."""
    keys, in_good_row = segments.keys, good[segments.keys.owners]
    room = limits.max_segment_keys - len(model.segments) + (OTHER in model.segments)
    kept = keys.admitted(keys.in_rows(good), model.segments, room)
    columns: dict[str, _Column] = {}  # by key
    given = np.fromiter(segments.values, object, len(segments.values))
    for code, key in keys.listed(kept):
        items = in_good_row & (keys.codes == code)
        known = set(model.segments.get(key, ()))
        places, listed = _places(given[items].tolist(), known, limits.max_segment_values)
        columns[key] = (np.full(good.size, _ABSENT), listed)
        columns[key][0][keys.owners[items]] = places
        if (columns[key][0] == _OVERFLOW).any():
            warnings.append(f"values of {key!r} past the limit of {limits.max_segment_values} count as {OTHER}")
    if (dropped := keys.owners[in_good_row & ~kept[keys.codes]]).size:
        columns[OTHER] = (np.minimum(np.bincount(dropped, minlength=good.size), _OVERFLOW), [None, OTHER])
        warnings.append(f"segment keys past the limit of {limits.max_segment_keys} count as {OTHER}")

    group, first = _group_equal_rows(list(columns.values()), good.size)
    named = [
        map([value and (key, value) for value in values].__getitem__, places[first].tolist())
        for key, (places, values) in columns.items()
    ]
    pairs = list(zip(*named, strict=True)) if named else [()]  # with None for a key that is absent
    numbers = np.array([model.combination_numbers.get(frozenset(filter(None, one)), -1) for one in pairs])
    new = np.flatnonzero(numbers < 0)
    new = new[np.argsort(first[new])]
    room = limits.max_segment_combinations + OTHER_SEGMENTS + 1 - len(model.combination_numbers)
    added = new[: max(min(room, _MOST_NUMBERS - len(model.combinations)), 0)]
    numbers[new] = OTHER_SEGMENTS
    numbers[added] = len(model.combinations) + np.arange(added.size)
    if added.size:
        model = replace(
            model, combinations=model.combinations + [dict(filter(None, pairs[at])) for at in added.tolist()]
        )
    if not (numbers == OTHER_SEGMENTS).any():
        return model, {"combination": numbers[group]}
    warnings.append(
        f"segment combinations past the limit of {limits.max_segment_combinations} count as {OTHER}, "
        "except in a query about one key"
    )
    model, lone = _lone_values(model, columns, (numbers == OTHER_SEGMENTS)[group])
    return model, {"combination": numbers[group]} | lone


def _group_equal_rows(columns: list[_Column], size: int) -> tuple[Ints, Ints]:
    """Group the rows that are equal in every column. Return each row's group, and each group's first row."""
    group, kinds = np.zeros(size, dtype=np.int64), 1
    for places, values in columns:
        if kinds > 1 << 40:
            kinds, group = size, np.unique(group, return_inverse=True)[1]
        group, kinds = group * len(values) + places, kinds * len(values)
    _, first, group = np.unique(group, return_index=True, return_inverse=True)
    return group, first


def _lone_values(model: Model, columns: dict[str, _Column], overflowing: Bools) -> tuple[Model, dict[str, Ints]]:
    """Build the batch's `values` column, so that counts for a single value stay exact when combinations overflow."""
    numbered = dict(model.lone_value_numbers)
    missing = model.lone_values_missing
    table = np.full((overflowing.size, len(columns)), -1)
    for at, (key, (places, values)) in enumerate(columns.items()):
        numbers = np.full(len(values), -1)
        for place in np.unique(places[overflowing & (places > _OVERFLOW)]).tolist():
            pair = (key, str(values[place]))
            if pair in numbered or len(numbered) < _MOST_NUMBERS:
                numbers[place] = numbered.setdefault(pair, len(numbered))
            else:
                missing = True
        table[overflowing, at] = numbers[places[overflowing]]
    now = (True, missing, len(numbered))
    if now != (model.segments_overflowed, model.lone_values_missing, len(model.lone_values)):
        model = replace(model, segments_overflowed=True, lone_values=list(numbered), lone_values_missing=missing)
    return model, {"values": table[table >= 0], "values_length": (table >= 0).sum(axis=1)}
