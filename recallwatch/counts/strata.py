"""The keys of the strata layers, which say how some of the counted events differ from the rest.

They hold the events that a judge has seen, that a review queue takes, or whose labels were reported or drawn. A key is
that of the event's score in the counts, with its stratum and origin above the class's number.
"""

import numpy as np

from recallwatch.core.arrays import Bools, Ints
from recallwatch.counts import keys
from recallwatch.counts.annotations import MOST_CLASSES
from recallwatch.counts.cohorts import UNLABELLED
from recallwatch.counts.table import Table, merged

_ABOVE_CLASS = keys.CLASS.shift + (MOST_CLASSES - 1).bit_length()
VERDICT = keys.Field(_ABOVE_CLASS, 2)
NO_VERDICT, JUDGED_NEGATIVE, JUDGED_POSITIVE = range(3)
# The event was flagged for some class. Teams review those whole, so its other classes get labels more often too.
QUEUED = keys.Field(VERDICT.shift + VERDICT.bits, 1)
STRATUM = keys.Field(VERDICT.shift, VERDICT.bits + QUEUED.bits)  # the two together

ORIGIN = keys.Field(STRATUM.shift + STRATUM.bits, 3)
OWN = 0  # any label is the team's own, as of an audit
REPORTED = 1  # its label stands in for no other
DRAWN = 2  # it was drawn for review
EXPANDED = 3  # a drawn event once more, with its weight divided by its chance
EXPANDED_REPORT = 4  # the same, where a report took the place of a reviewer's answer

TAGS = STRATUM.mask | ORIGIN.mask


def set_apart(stored: Ints) -> Bools:
    """Mark the keys of labels that were reported or drawn, and so are not the team's own."""
    return np.isin(ORIGIN.of(stored), (REPORTED, DRAWN)) & (keys.KIND.of(stored) < UNLABELLED)


def as_unlabelled(table: Table) -> Table:
    return table.rekeyed(table.keys & ~keys.KIND.mask | UNLABELLED << keys.KIND.shift)


def untagged(table: Table) -> Table:
    return table.without(STRATUM, ORIGIN)


def samples_in(table: Table) -> tuple[Table, Table, Table, Table]:
    """Return four untagged tables that a reader of cohorts needs.

    They are the change that leaves the counts with only the team's own labels; the queued events, with only those
    labels too; the drawn events, expanded; and those of them that a report has answered.
    """
    origin = ORIGIN.of(table.keys)
    is_expanded = origin >= EXPANDED
    apart = table.where(set_apart(table.keys))
    change = merged([-apart, as_unlabelled(apart)])
    plain = merged([table.where(~is_expanded), change])
    queued, reported = plain.where(QUEUED.of(plain.keys) > 0), table.where(origin == EXPANDED_REPORT)
    return untagged(change), untagged(queued), untagged(table.where(is_expanded)), untagged(reported)
