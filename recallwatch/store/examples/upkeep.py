"""Updates the examples in a worker's turn: applies what the join changed, and holds each day to its quota."""

from collections.abc import Sequence

import numpy as np

from recallwatch.core.arrays import Ints
from recallwatch.core.times import DAY
from recallwatch.counts.batch import NO_LABEL, Batch, concatenated
from recallwatch.counts.table import runs
from recallwatch.schema.catalog import Model
from recallwatch.store import entries
from recallwatch.store.codec import Damaged
from recallwatch.store.examples import days
from recallwatch.store.examples.days import ExampleChange
from recallwatch.store.examples.sample import mistakes, quotas, tags, thinned
from recallwatch.store.join.rules import JoinResult
from recallwatch.store.partition import Claim, Partition
from recallwatch.store.state import ExampleDay, PartitionState

_MOST_CHANGES = 200  # per day; a change costs more to store than the one example that it may hold
_STEP_DAYS = 4  # days compacted per turn, in addition to those that the turn filled


def changes_of(
    joined: JoinResult, sent: Batch, rows: Sequence[entries.RowsEntry], model: Model, state: PartitionState
) -> dict[int, ExampleChange]:
    """Return the change that a join makes to each day's examples.

    `sent` is `rows` as one batch. Any row that changes a prediction carries its id, so `rows` supply the ids' text.
    """
    if not model.examples:
        return {}
    withdrawn = _withdrawn(joined.before.where(joined.left), model, state)
    found = mistakes(joined.after.where(joined.came), model.scheme, model.unlabelled_negative)
    if found.size:
        state.unlabelled_examples |= bool((found["label"] == NO_LABEL).any())
        found = found.in_order(np.argsort(found["time"]))
        found = found.with_columns(name=entries.names_of(found["id"], sent["id"], rows))
        found = found.where(found["name"] != "")  # accepted while the model retained no examples
    spans, row = dict(runs(_days(found))), np.arange(found.size)
    return {
        day: ExampleChange.of(day, found.in_order(row[spans.get(day, slice(0))]), withdrawn.get(day))
        for day in spans.keys() | withdrawn.keys()
    }


def _withdrawn(left: Batch, model: Model, state: PartitionState) -> dict[int, Ints]:
    """Return, by day, the tags of retracted rows that may be examples. Any labelled row may be: thresholds change."""
    unlabelled = left["label"] == NO_LABEL
    rows = left.where(~unlabelled)
    if state.unlabelled_examples:
        flagged = mistakes(left.where(unlabelled), model.scheme, unlabelled_negative=True)
        rows = concatenated([one.only("id", "time", "version") for one in (rows, flagged)])
    if not rows.size:
        return {}
    rows = rows.in_order(np.argsort(rows["time"]))
    tag = tags(rows)
    return {day: tag[span] for day, span in runs(_days(rows)) if day in state.examples}


def _days(rows: Batch) -> Ints:
    return rows["time"].astype(np.int64) // DAY * DAY


def note_removal(partition: Partition, claim: Claim, removal: entries.Remove) -> None:
    """Record a removal in each day that it touches. Readers apply it at once, and later turns erase the ids."""
    written = []
    for day, kept in claim.state.examples.items():
        if removal.start - DAY < day < removal.end:
            written.append((day, kept.changes, ExampleChange(removal=removal)))
            kept.changes, kept.erasing = kept.changes + 1, True
    days.write(partition, claim, written)


def is_due(state: PartitionState, model: Model) -> bool:
    most = quotas(model, state)
    return any(_is_untidy(kept, most.get(day, 0)) for day, kept in state.examples.items())


def _is_untidy(kept: ExampleDay, most: int) -> bool:
    return kept.erasing or kept.quota > most


def keep(partition: Partition, claim: Claim, model: Model, changes: dict[int, ExampleChange], oldest: int) -> None:
    """Write the changes, delete the days before `oldest`, and thin the days that exceed their quota."""
    state, written, steps = claim.state, [], _STEP_DAYS
    for day in changes:
        state.examples.setdefault(day, ExampleDay())
    most_by_day = quotas(model, state)
    for day, kept in list(state.examples.items()):
        most, change = most_by_day.get(day, 0) if day >= oldest else 0, changes.get(day)
        kept.quota = max(kept.quota, most)
        kept.added += len(change.ids) + len(change.withdrawn) // 8 if change else 0
        if not most:
            days.delete(partition, claim, day, state.examples.pop(day).changes)
        elif (
            kept.added > most or kept.changes >= _MOST_CHANGES or (_is_untidy(kept, most) and (steps := steps - 1) >= 0)
        ):
            rows = thinned(model, days.outcome(day, [*_stored(partition, day, kept), change or ExampleChange()]), most)
            days.delete(partition, claim, day, state.examples.pop(day).changes)
            if rows.size:
                written.append((day, 0, ExampleChange.of(day, rows)))
                state.examples[day] = ExampleDay(changes=1, quota=most)
        elif change:
            written.append((day, kept.changes, change))
            kept.changes += 1
    days.write(partition, claim, written)


def _stored(partition: Partition, day: int, kept: ExampleDay) -> list[ExampleChange]:
    try:
        return days.read(partition, day, kept.changes)
    except Damaged:
        return []  # examples are not worth stopping the counts for
