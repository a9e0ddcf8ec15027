"""Numbers segment combinations, and counts those past the limits as `__other__`."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from itertools import chain, repeat

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.names import OTHER
from recallwatch.core.times import DAY
from recallwatch.counts.keys import COMBINATION
from recallwatch.counts.windows import floor_to
from recallwatch.ingest.columns import Columns, Rejections, as_list, blank_as_missing, present, types_in
from recallwatch.ingest.traffic import Traffic
from recallwatch.ingest.values import Names, entries, texts
from recallwatch.schema.catalog import OTHER_SEGMENTS, LatePlace, Model
from recallwatch.settings import Settings

_ABSENT = 0  # the index of a missing value
_OVERFLOW = 1  # the index of a value past the limit
_CHUNK = 4096  # names deduplicated at a time, so that a column of unique values takes little memory
_MOST_NUMBERS = COMBINATION.size - 1  # readers reserve the last number

_Column = tuple[Ints, list[str | None]]  # each row's index, and the list of values that it indexes


def _places(names: list[str], known: Collection[str], limit: int, shares: Mapping[str, float]) -> _Column:
    """Return each name's index in a list of those that are known or within `limit`. Others share the overflow index.

    Free places go first to the names with the largest `shares`, and then in the order of arrival.
    """
    places: dict[str | None, int] = {None: _ABSENT, OTHER: _OVERFLOW}
    room = limit - len(known) + (OTHER in known)
    chunks = (names[start : start + _CHUNK] for start in range(0, len(names), _CHUNK))
    for chunk in chain([sorted(shares, key=shares.__getitem__, reverse=True)], chunks):
        # Once the limit is reached, only known names can get an index.
        for name in dict.fromkeys(chunk) if room > 0 else known:
            if name not in places and (name in known or room > 0):
                room -= name not in known
                places[name] = len(places)
    return np.fromiter(map(places.get, names, repeat(_OVERFLOW)), np.int64, len(names)), list(places)


@dataclass(frozen=True)
class SegmentColumns:
    keys: Names
    values: list[str]


def check_segments(columns: Columns, rejections: Rejections) -> SegmentColumns:
    keys, column = entries(columns, "segments", rejections)
    values = as_list(column)
    if bool in types_in(values):
        values = [str(value).lower() if type(value) is bool else value for value in values]
    values = texts(blank_as_missing(values), "segments", rejections, keys.owners)
    reserved = [code for code, key in enumerate(keys.distinct) if key and (":" in key or key in ("version", OTHER))]
    if reserved:
        detail = f"a key cannot be 'version' or {OTHER!r}, or hold a colon; rename it"
        rejections.add(keys.owners[np.isin(keys.codes, reserved)], "segments", detail)
    if not (given := present(values)).all():
        keys = Names(keys.owners[given], keys.codes[given], keys.distinct)
        values = [value for value in values if value is not None]
    return SegmentColumns(keys, values)


def number_segments(
    model: Model, segments: SegmentColumns, times: Floats, good: Bools, limits: Settings, warnings: list[str]
) -> tuple[Model, dict[str, Ints], Traffic]:
    """Number the rows' segment combinations.

    Return the updated model, the batch's segment columns, and the traffic of the keys that have no free place.
    """
    columns, traffic = _value_columns(model, segments, times, good, limits, warnings)
    numbered, numbers = _number_combinations(model, columns, good.size, limits, warnings)
    if numbered is not model:
        numbered = _noting_late_places(model, numbered, float(times[good].min(initial=np.inf)))
    if good.any() and (day := floor_to(times[good].max(), DAY)) > model.segments_day:
        numbered = replace(numbered, segments_day=day)
    return numbered, numbers, traffic.since(model.segments_day)  # Old history must not take today's places.


def _noting_late_places(before: Model, after: Model, since: float) -> Model:
    """Record the values that get a free place in a key that has overflowed, as after a deletion or a higher limit."""
    places = after.late_places
    for key in {key for pairs in before.combination_numbers for key, value in pairs if value == OTHER} - {OTHER}:
        new = set(after.segments[key]) - set(before.segments[key]) - places.get(key, {}).keys()
        if new:
            place = LatePlace(int(min(since, before.segments_day + DAY)), is_inherited=False)
            places = places | {key: places.get(key, {}) | dict.fromkeys(sorted(new), place)}
    return after if places is after.late_places else replace(after, late_places=places)


def _value_columns(
    model: Model, segments: SegmentColumns, times: Floats, good: Bools, limits: Settings, warnings: list[str]
) -> tuple[dict[str, _Column], Traffic]:
    """Return a column for each key, in which the values past the limit are one."""
    traffic, limit = Traffic(), limits.max_segment_values
    keys, in_good_row = segments.keys, good[segments.keys.owners]
    room = limits.max_segment_keys - len(model.segments) + (OTHER in model.segments)
    kept = keys.admitted(keys.in_rows(good), model.segments, room)
    columns: dict[str, _Column] = {}  # by key
    given = np.fromiter(segments.values, object, len(segments.values))
    for code, key in keys.listed(kept):
        items = in_good_row & (keys.codes == code)
        known, names = set(model.segments.get(key, ())), given[items].tolist()
        places, listed = _places(names, known, limit, {})
        overflows = bool((places == _OVERFLOW).any())
        if overflows or len(known) > limit:
            traffic.count(key, names, times[keys.owners[items]])
        if overflows:
            warnings.append(f"values of {key!r} past the limit of {limit} count as {OTHER}")
        if overflows and len(known - {OTHER}) < limit:  # The last free places are given out again, by traffic.
            places, listed = _places(names, known, limit, traffic.shares(key))
        columns[key] = (np.full(good.size, _ABSENT), listed)
        columns[key][0][keys.owners[items]] = places
    if (dropped := keys.owners[in_good_row & ~kept[keys.codes]]).size:
        columns[OTHER] = (np.minimum(np.bincount(dropped, minlength=good.size), _OVERFLOW), [None, OTHER])
        warnings.append(f"segment keys past the limit of {limits.max_segment_keys} count as {OTHER}")
    return columns, traffic


def _number_combinations(
    model: Model, columns: dict[str, _Column], size: int, limits: Settings, warnings: list[str]
) -> tuple[Model, dict[str, Ints]]:
    group, first = _group_equal_rows(list(columns.values()), size)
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
