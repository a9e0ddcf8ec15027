"""The ids that two versions both scored, and whether they can stand for all events."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.counts import grid, keys, measures, pair_keys
from recallwatch.counts.classes import sums_by
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE
from recallwatch.counts.confusion import Confusion
from recallwatch.counts.histogram import Histogram
from recallwatch.counts.pair_keys import JOINT
from recallwatch.counts.table import Table, summed
from recallwatch.quality.paired import Joint, VersionScores
from recallwatch.quality.window_counts import WindowCounts, class_number
from recallwatch.schema.catalog import Model

_CLEAR = 3.3  # standard errors, which chance passes once in a thousand times
MATTERS = 0.01  # of a metric
_UNEVEN = 0.05  # of the share that has a label
# Each share's cells of `Confusion.counts`, the other cells of its denominator, and which way is harder.
_SHARES = (("recall", [0], [2], -1), ("precision", [0], [1], -1), ("share of positives", [0, 2], [1, 3], 1))


@dataclass(frozen=True)
class SharedIds:
    """The stored counts of the ids that two versions both scored."""

    model: Model
    candidate: WindowCounts  # these two are empty for a model with classes
    baseline: WindowCounts
    together: Table  # the joint counts, with the outcome as KIND
    candidate_is_low: bool
    by_count: "SharedIds | None" = None  # the same ids by count, where this weighs them by amount

    @classmethod
    def of(cls, model: Model, candidate: Table, baseline: Table, candidate_is_low: bool) -> "SharedIds":
        """Build it from the pair counts under each of the two versions, whose keys name no version any more."""
        ours, theirs = (WindowCounts(model, one.where(keys.KIND.of(one.keys) < JOINT)) for one in (candidate, baseline))
        low = candidate if candidate_is_low else baseline
        together = low.where(keys.KIND.of(low.keys) >= JOINT)
        return cls(model, ours, theirs, together.rekeyed(together.keys - keys.pack(JOINT)), candidate_is_low)

    @cached_property
    def totals(self) -> Ints:
        """Return the sums by [outcome, measure], in which an id counts once."""
        table = self.together
        table = table.where(keys.CELL.of(table.keys) == 0) if self.model.has_classes else table
        return sums_by(keys.KIND.of(table.keys), table.values, 4)

    @property
    def size(self) -> int:
        return int(self.totals[:, measures.ROWS].sum())

    def labelled(self, *whole: WindowCounts) -> list[int]:
        """Count the labelled shared ids, and then the labelled events of each of the given windows."""
        outcomes = labelled_outcomes(self.model.unlabelled_negative)
        return [int(sums[outcomes, measures.ROWS].sum()) for sums in (self.totals, *(one.totals for one in whole))]

    def are_most_of(self, candidate: WindowCounts, baseline: WindowCounts) -> bool:
        """Return whether the shared ids are most of either version's labelled events, so that the verdict is theirs."""
        ids, *whole = self.labelled(candidate, baseline)
        return ids > 0 and 2 * ids >= min(whole)

    def joint(self, class_name: str | None) -> Joint:
        """Return the joint table of one class, or of all pooled. The last bit of a place says if it was flagged."""
        table, fields = self.together, (pair_keys.LOW_PLACE, pair_keys.HIGH_PLACE)
        if self.model.has_classes:
            table, fields = self._of_class(class_name), (pair_keys.LOW_FLAGGED, pair_keys.HIGH_FLAGGED)
        ours, theirs = fields if self.candidate_is_low else fields[::-1]
        return Joint(keys.KIND.of(table.keys), ours.of(table.keys), theirs.of(table.keys), table.values)

    def _of_class(self, name: str | None) -> Table:
        cells = keys.CELL.of(self.together.keys)
        marked = self.together.where(cells > 0 if name is None else cells == 1 + class_number(self.model, name))
        rest = self.totals * (len(self.model.classes) if name is None else 1)
        rest -= sums_by(keys.KIND.of(marked.keys), marked.values, 4)
        rest[NEGATIVE] += rest[POSITIVE]  # the labelled ids of which the class is false, and that neither flagged
        rest[POSITIVE] = 0
        return summed(
            np.append(marked.keys & ~keys.CELL.mask, keys.pack(np.arange(4))), np.vstack([marked.values, rest])
        )

    def decisions(self, joint: Joint) -> tuple[VersionScores, VersionScores]:
        """Return the two sides as they decided when they were counted, with no scores."""
        sides = []
        for place in (joint.candidate, joint.baseline):
            cell = np.where(place & 1, grid.edges().size - 1, grid.NEVER)
            table = summed(keys.pack(joint.outcome, 0, cell), joint.values)
            histogram = Histogram.of(table, grid.Cuts(), self.model.unlabelled_negative)
            sides.append(VersionScores(histogram, 0.0, has_scores=False, as_counted=True))
        return sides[0], sides[1]


def labelled_outcomes(unlabelled_negative: bool) -> slice:
    return slice(3 if unlabelled_negative else 2)


def labels_follow_decisions(joint: Joint, unlabelled_negative: bool) -> bool:
    """Return whether an id's chance of a label depends on which version flagged it, with no weights to undo that."""
    cell, rows = 2 * (joint.candidate & 1) + (joint.baseline & 1), joint.values[:, measures.ROWS]
    labelled = joint.outcome < labelled_outcomes(unlabelled_negative).stop
    sizes = np.bincount(cell, rows, 4)

    def uneven(amounts: Floats, squares: Floats) -> bool:
        sums, spreads = (np.bincount(cell, one * labelled, 4) for one in (amounts, squares))
        overall = spreads.sum() / sizes.sum() - (sums.sum() / sizes.sum()) ** 2
        for at in np.flatnonzero((sizes > 0) & (sizes < sizes.sum())):
            size, total, spread = (np.array([one[at], one.sum() - one[at]]) for one in (sizes, sums, spreads))
            share = total / size
            error = math.sqrt((np.maximum(spread / size - share**2, max(overall, 0)) / size).sum())
            if abs(share[0] - share[1]) > max(_CLEAR * error, _UNEVEN * share.max()):
                return True
        return False

    plain = rows.astype(np.float64)
    return uneven(plain, plain) and uneven(measures.weights(joint.values), measures.squares(joint.values))


def harder_outside(shared: Confusion, whole: Confusion) -> tuple[str, float, float] | None:
    """Name a share by which the baseline's other events are clearly harder, with its value inside and outside.

    What the candidate alone finds hard does not show in the baseline's figures, but does in the positives left out.
    """
    inside, everything = (
        np.array([one.counts, Confusion(one.square, one.square, one.unlabelled_negative).counts])
        for one in (shared, whole)
    )
    outside = np.maximum(everything - inside, 0)  # [weights or their squares, tp fp fn tn]
    for name, part, rest, harder in _SHARES:
        sides = [(one[0, part].sum(), *one[:, part + rest].sum(axis=1)) for one in (inside, outside)]
        (some, total, square), (others, other_total, other_square) = sides
        if not all((total, square, other_total, other_square)):
            continue
        share, other_share, overall = some / total, others / other_total, (some + others) / (total + other_total)
        sizes = total**2 / square, other_total**2 / other_square  # Kish's
        # Half an event less, since a handful of events is far from normal.
        excess = harder * (other_share - share) - 0.5 / min(sizes)
        is_clear = excess > _CLEAR * math.sqrt(overall * (1 - overall) * sum(1 / size for size in sizes))
        if is_clear and abs(overall - share) >= MATTERS * (overall if harder > 0 else 1):
            return name, float(share), float(other_share)
    return None
