"""Which events a query is about: their versions, segments, class and period, and how they are grouped."""

import math
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from recallwatch.core.arrays import Floats, Ints
from recallwatch.core.errors import Invalid, quoted
from recallwatch.core.names import ALL_VERSIONS, OTHER
from recallwatch.core.times import DAY, MINUTE, parse_duration, parse_timestamp
from recallwatch.counts import keys
from recallwatch.counts.serving import EVERY_VERSION
from recallwatch.counts.sources import LEFT_OUT, UNKNOWN, CountSource, LayerFilter
from recallwatch.counts.table import Table
from recallwatch.counts.windows import floor_to
from recallwatch.quality.observed import MetricOptions
from recallwatch.query.view import View
from recallwatch.schema.catalog import NO_VERSION, OTHER_SEGMENTS, Model

EVERY_COMBINATION = ":"  # as `by`: each combination is the group of its own number. No segment key has a colon.
DISCARDED = keys.COMBINATION.size - 1  # a group that no one reads
_ALL_IN_ONE = np.zeros(keys.COMBINATION.size, dtype=np.int64)


@dataclass(frozen=True)
class Selection:
    """An event must match every segment key, in any of the values given for it."""

    version: str | None = None  # None is the primary version, if the model has one
    segments: tuple[tuple[str, str], ...] = ()
    class_name: str | None = None

    def version_in(self, model: Model) -> str | None:
        """Return the version that is selected now, or None for all."""
        return None if self.version == ALL_VERSIONS else self.version or model.settings.primary_version

    def version_within(self, model: Model, start: float, end: float) -> str | None:
        """Return the one version that is selected over a range of time, or None if there are several."""
        if self.version is not None or not model.serving.has_promotions:
            return self.version_in(model)
        times = model.serving.since[model.serving.eras_within(start, end)].tolist()
        names = {model.primary_at(time) for time in times}
        return names.pop() if len(names) == 1 else None

    def thresholds_within(self, model: Model, start: float, end: float) -> Floats:
        """Return the distinct sets of thresholds that decided the selected events of a range, as [set, class]."""
        serving = model.serving
        if serving.has_one_threshold:
            return serving.thresholds
        eras = serving.eras_within(start, end)
        rows, primary = serving.rows[eras], serving.primary[eras]
        if self.version is not None:
            number = (
                EVERY_VERSION if self.version == ALL_VERSIONS else model.version_numbers.get(self.version, NO_VERSION)
            )
            primary = np.full(primary.size, number)
        pooled = rows[primary == EVERY_VERSION][:, list(model.version_numbers.values()) or [NO_VERSION]]
        named = primary != EVERY_VERSION
        return serving.thresholds[np.union1d(pooled, rows[named, np.maximum(primary[named], NO_VERSION)])]


def parse_segments(filters: list[str]) -> tuple[tuple[str, str], ...]:
    pairs = [text.partition(":")[::2] for text in filters]
    for text, (key, value) in zip(filters, pairs, strict=True):
        if not key or not value:
            raise Invalid(f"{quoted(text)} is not a segment filter; write it as key:value, like country:BR", "segment")
    return tuple(sorted(set(pairs)))


class _Groups(NamedTuple):
    model: Model  # kept, so that no other takes its `id`
    names: list[str | None]
    combinations: Ints  # each one's group, as `LayerFilter` takes them
    lone_values: Ints | None  # the same, where the query is about one key alone


@cached(LRUCache(64), lambda model, *query: (id(model), *query), threading.Lock())
def _groups(model: Model, segments: tuple[tuple[str, str], ...], by: str | None) -> _Groups:
    """Give each combination its group. Later combinations never change it, so that cached sums stay valid."""
    wanted = {key: {value for other, value in segments if other == key} for key, _ in segments}
    places: dict[str | None, int] = {None: 0}

    def group(number: int, get: Callable[[str], str | None]) -> int:
        if not all(get(key) in values for key, values in wanted.items()):
            return LEFT_OUT
        if by == EVERY_COMBINATION:
            return number
        return 0 if by is None else places.setdefault(get(by), len(places))

    def padded(groups: list[int]) -> Ints:
        return np.array(groups + [UNKNOWN] * (keys.COMBINATION.size - len(groups)))

    combinations = [
        group(number, (lambda _: OTHER) if number == OTHER_SEGMENTS else pairs.get)
        for number, pairs in enumerate(model.combinations)
    ]
    asked, lone_values = {*wanted, by} - {None, EVERY_COMBINATION}, None
    if model.lone_values and len(asked) == 1:
        # Where the overflow is itself selected, an event with another value must still be taken out of it.
        unwanted = LEFT_OUT if combinations[OTHER_SEGMENTS] == LEFT_OUT else DISCARDED
        found = [group(OTHER_SEGMENTS, {key: value}.get) if key in asked else None for key, value in model.lone_values]
        lone_values = padded([LEFT_OUT if at is None else unwanted if at == LEFT_OUT else at for at in found])
    return _Groups(model, list(places), padded(combinations), lone_values)


class Slicer:
    """Turns a selection into sources. With `by`, COMBINATION in their tables holds the place in `groups`."""

    def __init__(self, model: Model, selection: Selection, by: str | None = None) -> None:
        version = selection.version_in(model)
        number = None if version is None else model.version_numbers.get(version, -1)
        follows_primary = selection.version is None and by != "version" and model.serving.has_promotions
        if selection.version is None and (by == "version" or follows_primary):
            number = None
        self._serving, self._follows_primary, self._decides = (
            model.serving,
            follows_primary,
            model.has_thresholds_by_row,
        )
        self._filtered = bool(selection.segments)
        self._versions = np.zeros(keys.VERSION.size, dtype=np.int64)
        self._name: tuple[Hashable, ...] = (number, selection.segments, by)
        if follows_primary or self._decides:
            self._name += (model.serving.name, follows_primary)
        self.groups: list[str | None] = [None]
        self._segments = None
        if self._filtered or by not in (None, "version"):
            self._segments = _groups(model, selection.segments, None if by == "version" else by)
            self.groups = list(self._segments.names)
            self._name += (len(model.combinations) if model.lone_values else None,)
        if by == "version":
            self.groups += model.versions
            self._versions[list(model.version_numbers.values())] = range(1, len(self.groups))
            self._name += tuple(model.version_numbers.values())
        if number is not None:
            self._versions[np.arange(keys.VERSION.size) != number] = LEFT_OUT

    def source(self, whole: int = keys.COUNTS, sliced: int = keys.SLICED_COUNTS, signs: bool = True) -> CountSource:
        """Return what to read of a pair of layers. Without `signs` it is quicker, but of no use for ranking."""
        filters = [] if self._filtered else [LayerFilter(whole, self._versions, _ALL_IN_ONE)]
        if segments := self._segments:
            # The events without segments are the whole less the sliced.
            filters.append(LayerFilter(sliced, self._versions, segments.combinations, None if self._filtered else 0))
            if segments.lone_values is not None and sliced in keys.VALUES_OF:
                overflow = int(segments.combinations[OTHER_SEGMENTS])
                taken_from = None if overflow == LEFT_OUT else overflow
                filters.append(LayerFilter(keys.VALUES_OF[sliced], self._versions, segments.lone_values, taken_from))
        decides = self._decides and whole not in keys.PAIR_LAYERS
        if decides or self._follows_primary:
            for one in filters:
                one.serving, one.only_primary, one.decides = self._serving, self._follows_primary, decides
        return CountSource((whole, *self._name), filters, signs)

    def known_groups(self, table: Table) -> Table:
        """Drop the groups that are newer than this model, which a cached sum may have."""
        return table.part(0, len(self.groups) << keys.COMBINATION.shift)


@dataclass(frozen=True)
class Period:
    """A range that is `seconds` long, or unlimited, unless both ends are given. With neither, it runs up to now."""

    seconds: float | None = DAY
    start: float | None = None
    end: float | None = None

    @classmethod
    def parse(cls, window: str | None, start: str | None, end: str | None, prefix: str = "") -> "Period":
        first = None if start is None else parse_query_time(start, f"{prefix}start")
        last = None if end is None else parse_query_time(end, f"{prefix}end")
        if first is not None and last is not None:
            if window is not None:
                raise Invalid("give `window`, or `start` and `end`, but not all three", "window")
            if first >= last:
                raise Invalid(f"`{prefix}end` must be after `{prefix}start`", f"{prefix}end")
        if window == "all" or (window is None and first is not None):
            return cls(None, first, last)
        seconds = parse_duration(window or "24h", "window")
        if not seconds:
            raise Invalid("a window must be longer than 0s", "window")
        return cls(seconds, first, last)

    @property
    def is_all(self) -> bool:
        return self.seconds is None and self.start is None and self.end is None

    def exact(self, now: float) -> tuple[float, float]:
        """Return the range without rounding, for what is not stored in buckets. An open end is infinite."""
        length = math.inf if self.seconds is None else self.seconds
        if self.start is not None:
            return self.start, self.start + length if self.end is None else self.end
        return (now - length, math.inf) if self.end is None else (self.end - length, self.end)

    def resolve(self, view: View) -> tuple[int, int]:
        """Return the range, rounded out to stored buckets."""
        present = floor_to(view.now, MINUTE) + MINUTE
        start, end = self.start, self.end
        if self.seconds is not None:
            if start is None:
                start = (view.now if end is None else end) - self.seconds
            elif end is None:
                end = start + self.seconds
        elif start is None:
            first, last = view.extent() or (present - MINUTE, present)
            end = last if end is None else end
            start = min(first, end - 1)
        return view.round_out(start, max(present, start + 1) if end is None else end)


@dataclass(frozen=True)
class Query:
    """What a read route is asked."""

    selection: Selection = Selection()
    period: Period = Period()
    options: MetricOptions = field(default_factory=MetricOptions)

    def of_version(self, version: str | None) -> "Query":
        return replace(self, selection=replace(self.selection, version=version))

    def between(self, start: float, end: float) -> "Query":
        return replace(self, period=Period(None, start, end))


def parse_query_time(text: str, field: str) -> float:
    # In a URL that nobody encoded, the plus of an offset arrives as a space.
    unencoded = len(text) > 19 and text[-6] == " " and text[-3] == ":"
    return parse_timestamp(f"{text[:-6]}+{text[-5:]}" if unencoded else text, field)
