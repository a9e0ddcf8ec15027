"""A table as a query wants it: some versions and combinations of stored layers, added up in groups.

This is linear. So the same source serves for a bucket and for a change to it, and a sum is kept up to date by changes.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from recallwatch.core.arrays import Bools, Ints
from recallwatch.counts import keys
from recallwatch.counts.marks import Marks, joined
from recallwatch.counts.stack import Stack, holding, largest
from recallwatch.counts.table import Table, merged, run_starts

LEFT_OUT = -1
UNKNOWN = -2  # a combination that is newer than the model that the query was made from


@dataclass
class Pick:
    """Some rows of one layer. In the result VERSION is clear, and COMBINATION is the group."""

    layer: int
    # By number: the group, or a reason to leave it out. At most one of the two has groups other than 0.
    versions: Ints
    combinations: Ints
    taken_from: int | None = None  # a group that also holds these rows, and is to lose them
    met_unknown: bool = False

    def _groups(self, stored: Ints) -> Ints:
        version = self.versions[keys.VERSION.of(stored)]
        combination = self.combinations[keys.COMBINATION.of(stored)]
        self.met_unknown |= bool((combination == UNKNOWN).any())
        groups = np.where((version | combination) < 0, LEFT_OUT, version + combination)
        return groups if self.taken_from is None else np.where(groups == self.taken_from, LEFT_OUT, groups)

    def _groups_of_table(self, stored: Ints) -> Ints:
        starts = run_starts(stored >> keys.SLICE.shift)
        return np.repeat(self._groups(stored[starts]).astype(np.int16), np.diff(starts, append=stored.size))

    def wants(self, stored: Ints) -> Bools:
        return self._groups_of_table(stored) >= 0

    def of_stack(self, wanted: Stack, numbers: Ints) -> list[Table]:
        """With these numbers of its tables in VERSION. Tables of one number are added."""
        if not wanted.keys.size:
            return []
        place = np.repeat(numbers << keys.VERSION.shift, wanted.sizes)
        place |= _in_group(wanted.keys, self._groups_of_table(wanted.keys).astype(np.int64))
        summed = Table(place, wanted.values.astype(holding(largest(wanted.values) * place.size))).rekeyed(place)
        table = Table(summed.keys, summed.values.astype(np.int64, copy=False))
        if self.taken_from is None:
            return [table]
        return [table, -table.rekeyed(table.keys & ~keys.COMBINATION.mask | self.taken_from << keys.COMBINATION.shift)]

    def of_marks(self, marks: Marks) -> Marks:
        """Those without segments may be among them, since no pick of a sliced layer wants those."""
        groups = self._groups(marks.keys)
        marks = marks.rekeyed(_in_group(marks.keys, groups)).where(groups >= 0)
        if self.taken_from is None:
            return marks
        sign = -marks.columns.get("sign", np.ones(marks.size, np.int8))
        return joined([marks, Marks(marks.columns | {"key": _in_group(marks.keys, self.taken_from), "sign": sign})])


def _in_group(stored: Ints, group: Ints | int) -> Ints:
    return stored & ~keys.SLICE.mask | group << keys.COMBINATION.shift


@dataclass(frozen=True)
class Source:
    """The sum of its picks."""

    name: Hashable  # tells it from every other source of the model
    picks: Sequence[Pick]
    signs: bool = True  # whether the evidence of ties is wanted

    @property
    def is_complete(self) -> bool:
        """Whether all that was read through it so far may be kept under its name."""
        return not any(pick.met_unknown for pick in self.picks)

    def of_stacks(self, stacks: Sequence[Stack], numbers: Ints) -> Table:
        """`stacks` are the rows that each pick wants."""
        pairs = zip(self.picks, stacks, strict=True)
        return merged([part for pick, stack in pairs for part in pick.of_stack(stack, numbers)])
