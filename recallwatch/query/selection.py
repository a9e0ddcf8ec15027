"""Which events a query is about: their versions, segments, class and period."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.core.errors import Invalid, quoted
from recallwatch.core.names import ALL_VERSIONS, OTHER
from recallwatch.core.times import DAY, MINUTE, parse_duration, parse_timestamp
from recallwatch.counts.serving import EVERY_VERSION
from recallwatch.counts.windows import floor_to
from recallwatch.quality.observed import MetricOptions
from recallwatch.query.view import View
from recallwatch.schema.catalog import NO_VERSION, Model
from recallwatch.schema.queries import Weigh


@dataclass(frozen=True)
class Selection:
    """An event must match every segment key, in any of the values given for it."""

    version: str | None = None  # None is the primary version, if the model has one
    segments: tuple[tuple[str, str], ...] = ()
    class_name: str | None = None
    weigh: Weigh | None = None  # None counts each event by its weight alone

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
        is_pooled = self.version in (ALL_VERSIONS, OTHER)
        number = EVERY_VERSION if is_pooled else model.version_numbers.get(self.version or "", NO_VERSION)
        eras = serving.eras_within(start if is_pooled else max(start, model.owned_since[number]), end)
        rows, primary = serving.rows[eras], serving.primary[eras]
        if self.version is not None:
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
    with_estimate: bool = True  # without it, neither the estimate nor the problems are worked out

    def of_version(self, version: str | None) -> "Query":
        return replace(self, selection=replace(self.selection, version=version))

    def between(self, start: float, end: float) -> "Query":
        return replace(self, period=Period(None, start, end))


def parse_query_time(text: str, field: str) -> float:
    # In a URL that nobody encoded, the plus of an offset arrives as a space.
    unencoded = len(text) > 19 and text[-6] == " " and text[-3] == ":"
    return parse_timestamp(f"{text[:-6]}+{text[-5:]}" if unencoded else text, field)
