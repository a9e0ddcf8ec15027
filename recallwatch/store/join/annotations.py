"""Merges the annotations of each id's rows, for all the ids of a commit at once."""

from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Ints
from recallwatch.counts import annotations, keys
from recallwatch.counts.annotations import CHANCE, CLASS_LABEL, REPORT, Annotations, pair_numbers
from recallwatch.counts.batch import NO_LABEL, Batch
from recallwatch.counts.table import run_starts

_KINDS = 4


class MergedAnnotations(NamedTuple):
    """The outcome of `merged`, with one item for each id."""

    rows: Batch  # its annotations as they stand in the end
    changed: Bools  # whether they differ from the remembered ones
    relabelled: Bools  # whether the labels of single classes among them do
    was_labelled: Bools  # whether the remembered ones had such a label


def merged(rows: Batch, owner: Ints, is_held: Bools, counts: Bools, time: Ints, labels: Batch) -> MergedAnnotations:
    """Choose each id's annotation of each kind and class: the latest, or of chances the largest.

    `counts` marks the rows that take effect, and `time` dates those that were sent. `labels` has each id's whole label
    as it stands in the end, which replaces any earlier label of a single class.
    """
    source = rows.owners("annotations")
    items, source = rows["annotations"][counts[source]], source[counts[source]]
    items["time"] = np.where(is_held[source], items["time"], time[source])
    slot = pair_numbers(owner[source], items["class"]) * _KINDS + items["kind"]
    # A later row wins a tie, so that a label sent right after another still corrects it.
    order = np.lexsort((items["time"], np.where(items["kind"] == CHANCE, items["value"], 0), slot))
    items, source, slot = items[order], source[order], slot[order]
    starts = run_starts(slot)
    repeats = np.diff(starts, append=slot.size)
    final, (pair, kind) = items[starts + repeats - 1], np.divmod(slot[starts], _KINDS)
    own = pair // keys.CLASS.size

    stands = (kind != CLASS_LABEL) | (final["time"] >= labels["label_time"][own])
    # A report holds only while every label that its class has had was reported.
    whole = np.bincount(owner[counts & (rows["label"] != NO_LABEL)], minlength=labels.size)
    named = (slot // _KINDS)[(items["kind"] == CLASS_LABEL) & (rows["label"][source] == NO_LABEL)]
    given = whole[own] + np.searchsorted(named, pair, "right") - np.searchsorted(named, pair)
    has_label = (labels["label"][own] != NO_LABEL) | np.isin(pair, pair[stands & (kind == CLASS_LABEL)])
    stands &= (kind != REPORT) | ((repeats >= given) & has_label)

    held = is_held[source]
    before = _Slots(slot[held], items[held])
    different = before.differences(_Slots(slot[starts][stands], final[stands]))

    def ids_of(slots: Ints) -> Bools:
        return np.bincount(slots // (_KINDS * keys.CLASS.size), minlength=labels.size) > 0

    return MergedAnnotations(
        Batch(labels.size, annotations.as_columns(own[stands], final[stands], labels.size)),
        ids_of(different),
        ids_of(different[different % _KINDS == CLASS_LABEL]),
        ids_of(before.slot[before.slot % _KINDS == CLASS_LABEL]),
    )


class _Slots(NamedTuple):
    slot: Ints  # one number for an id, a class and a kind; ascending
    items: Annotations

    def differences(self, other: "_Slots") -> Ints:
        """Return the slots that only one of the two has, or whose value or label's time differs."""
        _, ours, theirs = np.intersect1d(self.slot, other.slot, return_indices=True)
        one, two = self.items[ours], other.items[theirs]
        differs = (one["value"] != two["value"]) | ((one["kind"] == CLASS_LABEL) & (one["time"] != two["time"]))
        return np.append(np.setxor1d(self.slot, other.slot), self.slot[ours][differs])
