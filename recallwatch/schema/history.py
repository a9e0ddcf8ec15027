"""What a model has served: its thresholds and its primary version, each with the time that it took effect."""

import math
from bisect import bisect_right
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

import numpy as np

from recallwatch.core.arrays import Floats
from recallwatch.counts import keys
from recallwatch.counts.grid import Cuts
from recallwatch.counts.serving import EVERY_VERSION, NO_SUCH_VERSION, Serving
from recallwatch.schema.model import ModelSettings

Value = TypeVar("Value")
OwnThreshold = float | dict[str, float]  # of one version: for all its classes, or for some
Thresholds = tuple[float, dict[str, float]]  # the model's, and those of single classes
ALWAYS = -math.inf


@dataclass(frozen=True)
class Dated(Generic[Value]):
    """The successive values of one setting. The first holds for all time before the second."""

    values: list[Value] = field(default_factory=list)  # empty until one is declared
    since: list[int] = field(default_factory=list)  # of each but the first

    def at(self, time: float) -> Value:
        return self.values[bisect_right(self.since, time)]

    def changed(self, old: Value, new: Value, default: Value, since: float | None, now: int) -> "Dated[Value]":
        """Return this with a value that holds from `since` on. By default that is now, or always for the first one."""
        values = self.values or [old]
        if since is None:
            if self.values and new == old:
                return self
            since = now if self.values or old != default else ALWAYS
        if since == ALWAYS:
            return Dated([new])
        earlier = [time for time in self.since if time < since]
        values = values[: len(earlier) + 1]
        return Dated(values, earlier) if values[-1] == new else Dated([*values, new], [*earlier, int(since)])


@dataclass(frozen=True)
class History:
    """A setting with no values here has always been as it is now."""

    primary: Dated[str | None] = field(default_factory=Dated)
    thresholds: Dated[Thresholds] = field(default_factory=Dated)
    versions: dict[str, Dated[OwnThreshold | None]] = field(default_factory=dict)
    # For each change that was dated into the past, the time from which it holds; 0 if that is all history.
    corrections: list[int] = field(default_factory=list)

    @property
    def has_changes(self) -> bool:
        return bool(self.primary.since or self.thresholds.since or any(one.since for one in self.versions.values()))

    def changed(
        self, old: ModelSettings, new: ModelSettings, named: Collection[str], since: float | None, now: int
    ) -> "History":
        """Record a change of settings. `named` has those that the request gave, and `version:NAME` for a version's."""
        primary, thresholds, versions = self.primary, self.thresholds, dict(self.versions)
        if old.primary_version != new.primary_version or ("primary_version" in named and new.primary_version):
            primary = primary.changed(old.primary_version, new.primary_version, None, since, now)
        before, after, default = map(_thresholds, (old, new, ModelSettings()))
        if before != after or "threshold" in named or "thresholds" in named:
            thresholds = thresholds.changed(before, after, default, since, now)
        for name in old.version_thresholds | new.version_thresholds:
            was, is_now = old.version_thresholds.get(name), new.version_thresholds.get(name)
            if was != is_now or f"version:{name}" in named:
                dated = versions.get(name, Dated())
                # A live version that has served at a declared threshold is not declaring its first.
                has_served = name == old.primary_version and (self.thresholds.values or before != default)
                own_since = now if since is None and has_served and was != is_now else since
                versions[name] = dated.changed(was, is_now, None, own_since, now)
        pairs: list[tuple[Dated[Any], bool]] = [
            (primary, old.primary_version != new.primary_version),
            (thresholds, before != after),
            *(
                (versions[name], one != old.version_thresholds.get(name))
                for name, one in new.version_thresholds.items()
            ),
        ]
        if since is None and any(is_moved and not dated.since for dated, is_moved in pairs):
            since = ALWAYS
        found = History(primary, thresholds, versions, self.corrections)
        is_correction = since is not None and since < now and found != self
        return replace(found, corrections=[*self.corrections, int(max(since or 0, 0))]) if is_correction else found

    def primary_at(self, settings: ModelSettings, time: float) -> str | None:
        return self.primary.at(time) if self.primary.values else settings.primary_version

    def serving(
        self, settings: ModelSettings, numbers: Mapping[str, int], classes: Sequence[str], cuts: Cuts
    ) -> Serving:
        """Lay the history out as arrays, for versions with these numbers and classes in this order."""
        own = {name: dated for name, dated in self.versions.items() if name in numbers}
        times = {*self.primary.since, *self.thresholds.since, *(time for one in own.values() for time in one.since)}
        since = np.array([ALWAYS, *sorted(times)])
        table = ThresholdTable(classes)
        rows = np.empty((since.size, keys.VERSION.size), np.int64)
        for era, time in enumerate(since.tolist()):
            shared = self.thresholds.at(time) if self.thresholds.values else _thresholds(settings)
            rows[era] = table.row(shared)
            for name, dated in own.items():
                rows[era, numbers[name]] = table.row(shared, dated.at(time))
        names = (self.primary_at(settings, time) for time in since.tolist())
        primary = [EVERY_VERSION if name is None else numbers.get(name, NO_SUCH_VERSION) for name in names]
        return Serving(since, np.array(primary), rows, table.array(), cuts)


class ThresholdTable:
    """Numbers the distinct sets of thresholds, each of which has one for every class and a last for all others."""

    def __init__(self, classes: Sequence[str]) -> None:
        self._classes = classes
        self._rows: dict[tuple[float, ...], int] = {}

    def row(self, shared: Thresholds, own: OwnThreshold | None = None) -> int:
        """Return the row for the model's thresholds with a version's own laid over them."""
        default, by_class = shared
        if isinstance(own, dict):
            by_class = by_class | own
        elif own is not None:
            default, by_class = own, {}
        return self._rows.setdefault(
            (*(by_class.get(name, default) for name in self._classes), default), len(self._rows)
        )

    def array(self) -> Floats:
        return np.array(list(self._rows), np.float64)


def named_in(given: Mapping[str, object]) -> list[str]:
    """List the settings that a request's body declares, as `History.changed` takes them."""
    own = given.get("version_thresholds")
    return [*given, *(f"version:{name}" for name in (own if isinstance(own, dict) else ()))]


def _thresholds(settings: ModelSettings) -> Thresholds:
    return settings.threshold, settings.thresholds
