"""Stored buckets as cohorts, for label maturity and alert rules."""

from typing import Literal

import numpy as np

from recallwatch.core.arrays import Ints
from recallwatch.counts import keys, measures, windows
from recallwatch.counts.cohorts import Cohorts, LateLabels
from recallwatch.counts.table import EMPTY, Table, run_starts, runs
from recallwatch.reading.decision_reader import Decider
from recallwatch.reading.reader import View
from recallwatch.reading.running import starts_of
from recallwatch.reading.selection import DISCARDED, Selection, Slicer
from recallwatch.reading.tables import Sources, Tables

_OUTCOME, _GROUP = keys.Field(8, 2), keys.Field(10, 13)  # of a reduced key, above its PART

Late = Literal["delays", "rows", None]


def cohorts_in(
    view: View,
    selection: Selection,
    threshold: float | None,
    spans: list[windows.Span],
    by: str | None = None,
    late: Late = "rows",
) -> dict[str | None, Cohorts]:
    """A cohort for each bucket of `spans`, by group. Without `by`, the one key is None, and is always there.

    `by` is a segment key, "version" or "class"; None then holds the events with no such value, if there are any.
    Classes are pooled unless one is selected. A `threshold` of None is the model's own decision: for a multiclass
    model argmax, which a threshold replaces only for one selected class.

    `late` says what is wanted of the late labels: their delays, only their rows (all in the first bin), or nothing.
    """
    model = view.model
    by_class = by == "class" and model.has_classes
    slicer = Slicer(model, selection, None if by_class else by)
    decider = Decider(model, selection.class_name, threshold)

    def regrouped(table: Table, part: int = 1) -> Table:
        group = (keys.CLASS if by_class else keys.COMBINATION).of(table.keys)
        cells = group << _GROUP.shift | keys.KIND.of(table.keys) << _OUTCOME.shift
        return table.rekeyed(table.keys & (keys.VERSION.mask | part) | cells)

    def reduce(tables: Tables) -> Tables:
        counts, *delays = (table.where(keys.COMBINATION.of(table.keys) != DISCARDED) for table in tables)
        kept = keys.PART.mask if late == "delays" else 1
        return regrouped(decider.counts(counts)), *(regrouped(decider.delays(table), kept) for table in delays)

    layers: Sources = slicer.layers(signs=False)
    if late:
        layers += slicer.layers(keys.DELAYS, keys.SLICED_DELAYS, signs=False)
    tables = view.by_bucket(spans, layers, ("cohorts", decider.name, by_class, late), reduce)
    counts, delays = _by_group(tables[0]), _by_group(tables[1]) if late else {}
    lengths = np.array(sorted((span.start, span.resolution) for span in spans if span.start < span.end), np.int64)
    names: list[str | None] = list(model.class_numbers) if by_class else slicer.groups
    return {
        names[group]: _cohorts(lengths.reshape(-1, 2), counts.get(group, EMPTY), delays.get(group, EMPTY))
        for group in (counts if by else [0])
        if group < len(names) and (not by_class or names[group] in model.classes)
    }


def _by_group(table: Table) -> dict[int, Table]:
    group = _GROUP.of(table.keys).astype(np.uint16)  # which numpy sorts by radix
    if not group.any():
        return {0: table} if len(table) else {}
    order = np.argsort(group, kind="stable")
    key, values = table.keys[order], table.values.take(order, axis=0)
    return {number: Table(key[span], values[span]) for number, span in runs(group[order].astype(np.int64))}


def _cohorts(lengths: Ints, counts: Table, delays: Table) -> Cohorts:
    """`lengths` has the start and resolution of each span."""
    start = starts_of(counts)
    starts = start[run_starts(start)]
    sums = np.zeros((starts.size, 2, 4, counts.values.shape[1]), dtype=np.int64, order="F")
    sums[np.searchsorted(starts, start), keys.PART.of(counts.keys), _OUTCOME.of(counts.keys)] = counts.values
    part, cohort = keys.PART.of(delays.keys), np.searchsorted(starts, starts_of(delays))
    return Cohorts(
        start=starts,
        end=starts + lengths[np.searchsorted(lengths[:, 0], starts, side="right") - 1, 1],
        rows=sums[..., measures.ROWS],
        weight=measures.weights(sums),
        square=measures.squares(sums),
        late=LateLabels(cohort, part & 1, _OUTCOME.of(delays.keys), part >> 1, delays.values[:, measures.ROWS]),
    )
