"""Turns a selection into sources: which stored versions and combinations are read, and into which groups."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from recallwatch.core.errors import Invalid
from recallwatch.core.names import OTHER
from recallwatch.counts import keys
from recallwatch.counts.sources import LEFT_OUT, UNKNOWN, CountSource, Grouping, LayerFilter
from recallwatch.counts.table import Table
from recallwatch.query.selection import Selection
from recallwatch.schema.catalog import NO_VERSION, OTHER_SEGMENTS, OTHER_VERSION, Model
from recallwatch.schema.history import ALWAYS

EVERY_COMBINATION = ":"  # as `by`: each combination is the group of its own number. No segment key has a colon.
DISCARDED = keys.COMBINATION.size - 1  # a group that no one reads
_ALL_IN_ONE = Grouping(np.zeros(keys.COMBINATION.size, dtype=np.int64))
_EVERY_VERSION = Grouping(np.zeros(keys.VERSION.size, dtype=np.int64))

_Steps = list[tuple[float, int]]  # one number's groups, each with the time until which it holds; the latest first


class _Groups(NamedTuple):
    model: Model  # kept, so that no other takes its `id`
    names: list[str | None]
    combinations: Grouping
    lone_values: Grouping | None  # where the query is about one key alone


@cached(LRUCache(64), lambda model, *query: (id(model), *query), threading.Lock())
def _groups(model: Model, segments: tuple[tuple[str, str], ...], by: str | None) -> _Groups:
    """Give each combination its group. Later combinations never change it, so that cached sums stay valid."""
    wanted = {key: {value for other, value in segments if other == key} for key, _ in segments}
    asked = {*wanted, by} - {None, EVERY_COMBINATION}
    inherited = [key for key in model.late_places if key in asked or by == EVERY_COMBINATION]
    places: dict[str | None, int] = {None: 0}

    def group(number: int, get: Callable[[str], str | None]) -> int:
        if not all(get(key) in values for key, values in wanted.items()):
            return LEFT_OUT
        if by == EVERY_COMBINATION:
            return number
        return 0 if by is None else places.setdefault(get(by), len(places))

    def of_combination(number: int, pairs: Mapping[str, str]) -> _Steps:
        steps = [(np.inf, group(number, (lambda _: OTHER) if number == OTHER_SEGMENTS else pairs.get))]
        times = [(model.inherited_at(key, pairs[key]), key) for key in inherited if key in pairs]
        for time, key in sorted((one for one in times if one[0] > ALWAYS), reverse=True):
            pairs = {**pairs, key: OTHER}
            number = model.combination_numbers.get(frozenset(pairs.items()), OTHER_SEGMENTS)
            steps.append((time, group(number, pairs.get)))
        return steps

    combinations = _grouping([of_combination(*one) for one in enumerate(model.combinations)])
    is_overflow_selected = combinations.groups[OTHER_SEGMENTS] != LEFT_OUT

    def of_lone_value(key: str, value: str) -> _Steps:
        if key not in asked:
            return [(np.inf, LEFT_OUT)]
        own = group(OTHER_SEGMENTS, {key: value}.get)
        # Where the overflow is itself selected, an event with another value must still be taken out of it.
        steps = [(np.inf, DISCARDED if own == LEFT_OUT and is_overflow_selected else own)]
        return [*steps, (time, LEFT_OUT)] if (time := model.inherited_at(key, value)) > ALWAYS else steps

    has_lone_values = model.lone_values and len(asked) == 1
    lone_values = _grouping([of_lone_value(*pair) for pair in model.lone_values]) if has_lone_values else None
    return _Groups(model, list(places), combinations, lone_values)


def _grouping(by_number: Sequence[_Steps]) -> Grouping:
    shape = max(map(len, by_number)), keys.COMBINATION.size
    until, groups = np.full(shape, ALWAYS), np.full(shape, UNKNOWN)
    groups[:, : len(by_number)] = [steps[0][1] for steps in by_number]
    for number, steps in enumerate(by_number if shape[0] > 1 else ()):
        until[: len(steps), number], groups[: len(steps), number] = zip(*steps, strict=True)
    return Grouping(groups[0], list(zip(until[1:], groups[1:], strict=True)))


def version_grouping(model: Model, groups: Mapping[str | None, int]) -> Grouping:
    """Give these versions their groups, and leave out the rest. Those folded away are in the group of `__other__`."""
    by_number, others = np.full(keys.VERSION.size, LEFT_OUT), groups.get(OTHER, LEFT_OUT)
    by_number[[OTHER_VERSION, *map(model.version_numbers.__getitem__, model.folded_versions)]] = others
    by_number[NO_VERSION] = groups.get(None, LEFT_OUT)
    for name, group in groups.items():
        if name in model.version_numbers:
            by_number[model.version_numbers[name]] = group
    if not model.handovers:
        return Grouping(by_number)
    return Grouping(by_number, [(model.owned_since, np.where(model.owned_since > ALWAYS, others, by_number))])


class Slicer:
    """Turns a selection into sources. With `by`, COMBINATION in their tables holds the place in `groups`."""

    def __init__(self, model: Model, selection: Selection, by: str | None = None) -> None:
        if selection.weigh and not model.has_amounts:
            raise Invalid("no event of this model has an `amount`; send it with the events, or leave this out", "weigh")
        self._model, self._selection, self._decides = model, selection, model.has_decisions_by_row
        self._follows_primary = selection.version is None and by != "version" and model.serving.has_promotions
        is_open = selection.version is None and (by == "version" or self._follows_primary)
        version = None if is_open else selection.version_in(model)
        self._name: tuple[Hashable, ...] = (selection.segments, by)
        if self._follows_primary or self._decides:
            self._name += (model.serving.name, self._follows_primary)

        self.groups: list[str | None] = [None]
        self._segments = None
        if selection.segments or by not in (None, "version"):
            self._segments = _groups(model, selection.segments, None if by == "version" else by)
            self.groups = list(self._segments.names)
            self._name += (len(model.combinations) if model.lone_values else None, model.places_inherited)

        self._versions = _EVERY_VERSION
        if by == "version":
            self.groups += [version] if version else model.versions
        if by == "version" or version:
            places = {name: at for at, name in enumerate(self.groups)} if by == "version" else {version: 0}
            self._versions = version_grouping(model, {version: places[version]} if version else places)
            arrays = self._versions.groups, *(until for until, _ in self._versions.earlier)
            self._name += (hash(tuple(one.tobytes() for one in arrays)),)

    def source(self, whole: int = keys.COUNTS, sliced: int = keys.SLICED_COUNTS, signs: bool = True) -> CountSource:
        """Return what to read of a pair of layers. Without `signs` it is quicker, but of no use for ranking."""
        if self._selection.weigh:
            whole, sliced = whole + keys.BY_AMOUNT, sliced + keys.BY_AMOUNT
        is_filtered = bool(self._selection.segments)
        filters = [] if is_filtered else [LayerFilter(whole, self._versions, _ALL_IN_ONE)]
        if segments := self._segments:
            # The events without segments are the whole less the sliced.
            filters.append(LayerFilter(sliced, self._versions, segments.combinations, None if is_filtered else 0))
            if segments.lone_values is not None and sliced in keys.VALUES_OF:
                overflow = int(segments.combinations.groups[OTHER_SEGMENTS])
                taken_from = None if overflow == LEFT_OUT else overflow
                filters.append(LayerFilter(keys.VALUES_OF[sliced], self._versions, segments.lone_values, taken_from))
        decides = self._decides and whole not in keys.PAIR_LAYERS
        if decides or self._follows_primary:
            for one in filters:
                one.serving, one.only_primary, one.decides = self._model.serving, self._follows_primary, decides
        return CountSource((whole, *self._name), filters, signs)

    def strata_source(self) -> CountSource:
        return self.source(keys.STRATA, keys.SLICED_STRATA, signs=False)

    def known_groups(self, table: Table) -> Table:
        """Drop the groups that are newer than this model, which a cached sum may have."""
        return table.part(0, len(self.groups) << keys.COMBINATION.shift)
