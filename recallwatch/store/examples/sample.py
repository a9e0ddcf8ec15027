"""Which predictions are mistakes, and which of a day's mistakes are kept as examples."""

from collections.abc import Sequence

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.names import OTHER
from recallwatch.core.times import DAY, HOUR
from recallwatch.counts import keys
from recallwatch.counts.batch import NO_DECISION, NO_LABEL, Batch
from recallwatch.counts.table import run_starts
from recallwatch.counts.tally import Binning, decisions
from recallwatch.schema.catalog import OTHER_SEGMENTS, Model
from recallwatch.store.state import ExampleDay

MISS = 1  # as `label`; a false alarm has 0, or NO_LABEL
OWN_DECISION = 1  # as `other`, unless the model is multiclass: the event came with its decision


def mistakes(rows: Batch, binning: Binning, unlabelled_negative: bool) -> Batch:
    """Return a row for each class that a prediction missed or flagged wrongly.

    `label` is the label for that class. For a multiclass event, `other` is the class that it was confused with.
    """
    labelled = rows["label"] != NO_LABEL
    judged = labelled | rows["observable"] if unlabelled_negative else labelled
    if not judged.any():
        return Batch(0, {})
    if "epoch" in rows and len(binning.thresholds) > 1:
        # An unlabelled row keeps the epoch that it was counted under, by which it is found again to be withdrawn.
        rows = rows.with_columns(epoch=np.where(labelled, binning.epochs_at(rows["time"]), rows["epoch"]))
    event, class_, score, flagged, true, known = decisions(rows, binning)
    counts = (known | (unlabelled_negative & judged[event])) & (rows["weight"] > 0)[event]
    wrong = np.flatnonzero((flagged != true) & counts)
    event, class_, true = event[wrong], class_[wrong], true[wrong]
    other = np.where(rows["served"][event] == NO_DECISION, 0, OWN_DECISION)
    if binning.task == "multiclass":  # each wrong event has two rows, whose classes are each other's
        other = np.bincount(event, class_, rows.size).astype(np.int64)[event] - class_
    found = rows.only("id", "time", "version", "combination", "values").in_order(event)
    label = np.where(known[wrong], true, NO_LABEL)
    return found.with_columns(score=score[wrong], label=label, other=other, **{"class": class_})


def tags(rows: Batch) -> Ints:
    """Return a tag that identifies each prediction within its day, and gives a random order independent of arrival."""
    return (rows["id"] & np.uint64(0xFFFFFFFF)).astype(np.int64) << keys.VERSION.bits | rows["version"]


def chosen(tag: Ints, groupings: Sequence[Ints], cells: Ints, most: int) -> Bools:
    """Select at most `most` rows, round-robin from every group of each grouping, such as each country and each hour.

    So a rare group keeps about as many as a common one. `cells` is a grouping too, but may have far more groups than
    there is room for, so it is given half as much room as the others together.

    >>> rare = np.arange(1000) < 5
    >>> int(chosen(np.arange(1000)[::-1], [rare.astype(int)], np.zeros(1000, int), 10)[rare].sum())
    5
    """
    if tag.size <= most:
        return np.ones(tag.size, dtype=np.bool_)
    order = np.argsort(tag)
    turns = [_turns(groups[order]) for groups in groupings]
    of_cells, count = _turns(cells[order])
    slowed = of_cells * max(2 * count / sum(count for _, count in turns), 1)
    turn = np.minimum.reduce([slowed, *(turn for turn, _ in turns)])
    kept = np.zeros(tag.size, dtype=np.bool_)
    kept[order[np.argpartition(turn, most)[:most]]] = True
    return kept


def _turns(groups: Ints) -> tuple[Floats, int]:
    """Return each row's rank in its group, plus a fraction that preserves row order, and the number of groups."""
    order = np.argsort(groups.astype(np.uint16), kind="stable")  # a radix sort, at this width
    starts = run_starts(groups[order])
    turn = np.arange(groups.size) / groups.size
    turn[order] += np.arange(groups.size) - np.repeat(starts, np.diff(starts, append=groups.size))
    return turn, starts.size


MOST_DAYS = 90
# The dashboard queries a few hours of one slice, so recent days need many examples. Older days are queried whole.
_FULL_DAYS = 2  # the latest days, which get the full quota
_OLDER_KEEP_ONE_IN = 10  # older days get the quota divided by this


def quotas(model: Model, days: dict[int, ExampleDay]) -> dict[int, int]:
    """Return, for each day that retains examples, this partition's limit on misses and likewise on false alarms."""
    full = -(-model.examples // model.settings.partitions)
    latest = sorted(days, reverse=True)[:MOST_DAYS] if full else []
    return {day: full if age < _FULL_DAYS else -(-full // _OLDER_KEEP_ONE_IN) for age, day in enumerate(latest)}


def thinned(model: Model, rows: Batch, most: int) -> Batch:
    """Return at most `most` misses and `most` false alarms, spread over hours, versions, classes and segments."""
    is_miss = rows["label"] == MISS
    if max(misses := np.count_nonzero(is_miss), rows.size - misses) <= most:
        return rows
    hour = rows["time"].astype(np.int64) % DAY // HOUR
    groupings = [hour, rows["version"], rows["class"], *(segment_values(model, rows, key) for key in model.segments)]
    tag, kept = tags(rows), np.zeros(rows.size, dtype=np.bool_)
    for kind in map(np.flatnonzero, (is_miss, ~is_miss)):
        kept[kind] = chosen(tag[kind], [groups[kind] for groups in groupings], rows["combination"][kind], most)
    return rows.where(kept)


def segment_values(model: Model, rows: Batch, key: str) -> Ints:
    """Return the place of each row's value in `model.segments[key]`, or -1 where it has none."""
    values = model.segments.get(key, [])
    places = {value: place for place, value in enumerate(values)}
    used, index = np.unique(rows["combination"], return_inverse=True)
    named = [OTHER if number == OTHER_SEGMENTS else model.combinations[number].get(key, "") for number in used.tolist()]
    found = np.array([places.get(value, -1) for value in named], np.int64)[index]
    if (owners := rows.owners("values")).size:  # An event whose combination found no place has its values apart.
        lone = np.array([places.get(value, -1) if own == key else -1 for own, value in model.lone_values])[
            rows["values"]
        ]
        found[owners[lone >= 0]] = lone[lone >= 0]
    since = np.array([*(model.inherited_at(key, value) for value in values), -np.inf])
    return np.where(rows["time"] < since[found], places.get(OTHER, -1), found)
