"""A rate by segment: the slices that could collapse, and what the mix of them does to the whole."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from scipy import sparse

from recallwatch.alerts.drop.trials import Trials
from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.quality.statistics import TINY

Slice = tuple[tuple[str, str], ...]  # one value of a segment key, or of each of two

FEWEST_ROWS = 50
MOST_SLICES = 1000
_NEARLY_ALL = 0.98
_PULL = 30  # a segment's rate is pulled towards the whole's as by this many events
# A slice's labels may take longer or shorter than the model's, by this much in log odds while none has come.
_OWN_DELAYS = 0.5


@dataclass(frozen=True)
class Cells:
    """Sums of weights for each cohort and combination of segment values, as equally long columns."""

    start: Ints  # of the cohort
    combination: Ints  # a place in `combinations`
    rows: Floats
    hits: Floats
    misses: Floats
    hit_square: Floats
    miss_square: Floats
    combinations: Sequence[Mapping[str, str]]


class Segments:
    def __init__(self, trials: Trials, cells: Cells) -> None:
        """Index the cells by cohort. Those of a cohort that `trials` lacks are left out."""
        cohort = np.minimum(np.searchsorted(trials.start, cells.start), len(trials) - 1)
        self._trials, self._cells, self._cohort = trials, cells, cohort
        self._known = trials.start[cohort] == cells.start
        self._hits, self._misses = (
            self._table(cells.hits, trials.hit_scale),
            self._table(cells.misses, trials.miss_scale),
        )
        self._count = self._hits + self._misses
        self._mix: tuple[bytes, Floats] | None = None

    def _table(self, values: Floats, scale: Floats) -> sparse.csc_array:
        """Arrange scaled values as [combination, cohort]."""
        shape = len(self._cells.combinations), len(self._trials)
        return sparse.csc_array(
            (values * scale[self._cohort] * self._known, (self._cells.combination, self._cohort)), shape
        )

    @cached_property
    def slices(self) -> list[Slice]:
        """List the slices to watch, single values before pairs."""
        return list(self._members)

    @cached_property
    def _members(self) -> dict[Slice, tuple[int, ...]]:
        cells = self._cells
        rows = np.bincount(cells.combination, cells.rows * self._known, len(cells.combinations))
        members: dict[Slice, list[int]] = {}
        for size in (1, 2):
            for number in np.flatnonzero(rows).tolist():
                for chosen in combinations(sorted(cells.combinations[number].items()), size):
                    members.setdefault(chosen, []).append(number)
        # Of two slices with the same events, the simpler name serves.
        named = {tuple(numbers): name for name, numbers in reversed(members.items())}
        sizes = {numbers: rows[list(numbers)].sum() for numbers in named}
        most = _NEARLY_ALL * self._trials.rows.sum()
        kept = sorted(
            (numbers for numbers in named if FEWEST_ROWS <= sizes[numbers] <= most), key=lambda one: -sizes[one]
        )
        return {named[numbers]: numbers for numbers in sorted(kept[:MOST_SLICES], key=lambda one: len(named[one]))}

    @cached_property
    def _membership(self) -> sparse.csr_array:
        """Mark the combinations of each slice, as [slice, combination]."""
        numbers = np.array([number for members in self._members.values() for number in members], np.int64)
        ends = np.cumsum([0, *map(len, self._members.values())])
        return sparse.csr_array(
            (np.ones(numbers.size), numbers, ends), (len(self.slices), len(self._cells.combinations))
        )

    def sums_between(self, edges: Ints, counted: Bools) -> tuple[Floats, Floats]:
        """Return the hits and the trials of the `counted` cohorts from each edge to the next, as [slice, part]."""
        cohorts = np.flatnonzero(counted[edges[0] : edges[-1]]) + edges[0]
        places = cohorts, np.searchsorted(edges, cohorts, side="right") - 1
        parts = sparse.csc_array((np.ones(cohorts.size), places), (len(self._trials), edges.size - 1))
        hits, count = ((self._membership @ (table @ parts)).toarray() for table in (self._hits, self._count))
        return hits, count

    def share_of(self, chosen: Slice) -> float:
        """Return a slice's part of the sum of the sizes of all slices."""
        return (
            float(self._sizes[self.slices.index(chosen)] / self._sizes.sum())
            if chosen in self._members
            else 1 / max(len(self.slices), 1)
        )

    @cached_property
    def _sizes(self) -> Floats:
        return self._membership @ self._count.sum(axis=1)

    def totals(self, per_hit: Floats, per_miss: Floats) -> tuple[Floats, Floats]:
        """Sum each slice's hits and misses over all cohorts, with these weights for the cohorts."""
        return self._membership @ (self._hits @ per_hit), self._membership @ (self._misses @ per_miss)

    def members(self, chosen: Slice) -> Bools:
        """Mark the combinations that are in a slice."""
        return np.array([set(chosen) <= combination.items() for combination in self._cells.combinations])

    def trials_of(self, member: Bools) -> Trials:
        """Return the trials of the marked combinations. Cohorts without any of their events are included."""
        cells, whole = self._cells, self._trials
        use = member[cells.combination] & self._known
        scales = {"rows": 1.0 * (whole.hit_scale > 0), "hits": whole.hit_scale, "misses": whole.miss_scale}
        scales |= {"hit_square": whole.hit_scale**2, "miss_square": whole.miss_scale**2}
        columns = {
            name: np.bincount(self._cohort[use], getattr(cells, name)[use], len(whole)) * scale
            for name, scale in scales.items()
        }
        return replace(whole, error=np.hypot(whole.error, _OWN_DELAYS * (1 - whole.arrived)), **columns)

    def mix(self, reference: Bools, member: Bools | None = None) -> Floats:
        """Return what each cohort's segments add to its rate, if each has its rate of the `reference` cohorts.

        With `member`, only the events of those combinations count.
        """
        name = np.flatnonzero(reference).tobytes()
        if self._mix is None or self._mix[0] != name:
            self._mix = name, self._added(np.pad(reference, (0, len(self._trials) - len(reference))))
        if member is None:
            return (self._mix[1] @ self._count) / self._trials.count
        added, count = (self._mix[1] * member) @ self._count, (1.0 * member) @ self._count
        return added / np.maximum(count, TINY) - added[: len(reference)][reference].sum() / (
            count[: len(reference)][reference].sum() or 1
        )

    def _added(self, reference: Bools) -> Floats:
        """Return what each combination adds to the rate. A rare one borrows from the values that it is made of."""
        trials, added = self._trials, np.zeros(len(self._cells.combinations))
        if (level := trials[reference].rate()) is None:
            return added
        level = float(np.clip(level, 1e-4, 1 - 1e-4))
        excess = self._hits @ (1.0 * reference) - self._count @ (trials.shown(level) * reference)
        gain = self._count @ (trials.gain(level) / trials.count * reference)
        # With an audit, an event tells less than its gain.
        shown = trials.shown(level)
        pull = _PULL * np.dot(trials.count * reference, shown * (1 - shown)) / (level * (1 - level) * gain.sum() or 1)
        for value in [*self._values, np.arange(added.size)]:
            added += (np.bincount(value, excess - gain * added) / (np.bincount(value, gain) + pull + TINY))[value]
        return added - np.dot(added, gain) / max(trials.gain(level)[reference].sum(), TINY)

    @cached_property
    def _values(self) -> list[Ints]:
        """Return, for each key, the number of each combination's value."""
        found = self._cells.combinations
        keys = sorted({key for combination in found for key in combination})
        return [np.unique([combination.get(key, "") for combination in found], return_inverse=True)[1] for key in keys]
