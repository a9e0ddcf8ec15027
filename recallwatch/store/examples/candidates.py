"""The ids that a review may be drawn from: for each day, a bounded random sample of every kind of event.

Each id has a lasting random position from 0 to 1. Events are grouped by version, class, side, verdict and range of
scores, and a group keeps those whose position is under its limit. So a rare group keeps all its events, and the limit
is the chance that each had of being kept. Candidates are stored as examples are: `score` holds the limit, `label` the
verdict and side, and `other` the range of scores.
"""

import numpy as np

from recallwatch.core.arrays import Floats, Ints
from recallwatch.core.times import DAY
from recallwatch.counts import annotations, grid, keys
from recallwatch.counts.annotations import CHANCE, MOST_CLASSES, REPORT, VERDICT
from recallwatch.counts.batch import NO_LABEL, Batch, concatenated
from recallwatch.counts.table import run_starts
from recallwatch.counts.tally import decisions
from recallwatch.schema.catalog import Model
from recallwatch.store.join.pages import Hashes, hash_id
from recallwatch.store.state import ExampleDay

MOST_DAYS = 31
_FULL_DAYS = 8  # the latest days, which get the full quota: a week, and the day that has begun
_OLDER_KEEP_ONE_IN = 10
_EXAMPLES_PER_CANDIDATE = 2  # a day's quota is `examples` over this, since far more days get all of it
_MOST_QUOTAS = 4  # a multilabel model has a quota for each class, up to this many
_RANGE_CELLS = 300  # of the grid, which makes three ranges to a power of ten
_ANY_CLASS = MOST_CLASSES  # a group that every multilabel event is in, whichever classes it scores
_POSITIONS = 2.0**32


def can_be_reviewed(model: Model) -> bool:
    return model.task != "multiclass" and len(model.class_numbers) <= MOST_CLASSES


def positions(model: Model, ids: Hashes) -> Floats:
    """Return each id's random position. It goes by the low half of the hash, which is all that a candidate holds."""
    mixed = ids & np.uint64(0xFFFFFFFF) ^ np.uint64(hash_id(model.uid))
    for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
        mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(multiplier)
    return ((mixed >> np.uint64(32)) + 0.5) / _POSITIONS


def limits_of(rows: Batch) -> Floats:
    """Return the chance that each candidate had of being kept."""
    return rows["score"]


def quotas(model: Model, days: dict[int, ExampleDay]) -> dict[int, int]:
    """Return this partition's limit on candidates for each day that retains any."""
    classes = min(max(len(model.classes), 1), _MOST_QUOTAS) * can_be_reviewed(model)
    full = -(-model.examples * classes // (_EXAMPLES_PER_CANDIDATE * model.settings.partitions))
    latest = sorted(days, reverse=True)[:MOST_DAYS] if full else []
    return {day: full if age < _FULL_DAYS else -(-full // _OLDER_KEEP_ONE_IN) for age, day in enumerate(latest)}


def candidates(rows: Batch, model: Model, newest: float) -> Batch:
    """Return a row for each group of each prediction that a review could still be drawn for."""
    is_open = (rows["label"] == NO_LABEL) & rows["observable"]
    if rows["annotations"].size:
        is_open |= rows["partial"] | annotations.rows_with(rows, REPORT) | annotations.rows_with(rows, CHANCE)
    if not can_be_reviewed(model) or not (rows := rows.where(is_open & (rows["time"] > newest - MOST_DAYS * DAY))).size:
        return Batch(0, {})
    event, class_, score, flagged, *_ = decisions(rows, model.scheme)
    verdict = np.nan_to_num(annotations.values_at(rows, VERDICT, event, class_) + 1).astype(np.int64)
    found = rows.only("id", "time", "version")
    groups = {"label": 2 * verdict + flagged, "other": grid.cells_of(score) // _RANGE_CELLS, "class": class_}
    parts = [found.in_order(event).with_columns(**groups)]
    if model.has_classes:
        zeros = np.zeros(rows.size, np.int64)
        parts.append(found.with_columns(label=zeros, other=zeros, **{"class": zeros + _ANY_CLASS}))
    found = concatenated(parts)
    return found.with_columns(score=np.ones(found.size))


def thinned(model: Model, rows: Batch, most: int) -> Batch:
    """Return at most `most` of one day's candidates, each once, and as many from every group that has enough."""
    if not rows.size:
        return rows
    position, group = positions(model, rows["id"]), _groups(rows)
    order = np.argsort(group << 32 | (position * _POSITIONS).astype(np.int64))
    position, group = position[order], group[order]
    starts = run_starts(group)
    limits = np.minimum.reduceat(limits_of(rows)[order], starts)
    index = np.repeat(np.arange(starts.size), np.diff(starts, append=order.size))
    stays = (position < limits[index]) & ((np.diff(position, prepend=-1) != 0) | (np.diff(index, prepend=-1) != 0))
    order, position, index = order[stays], position[stays], index[stays]

    sizes = np.bincount(index, minlength=starts.size)
    depth, firsts = _depth(sizes, most), np.cumsum(sizes) - sizes
    limits[sizes > depth] = position[firsts[sizes > depth] + depth]
    kept = position < limits[index]
    return rows.in_order(order[kept]).with_columns(score=limits[index[kept]])


def _groups(rows: Batch) -> Ints:
    group = rows["version"].astype(np.int64) << keys.CLASS.bits | rows["class"]
    return np.unique((group << 16 | rows["other"]) << 8 | rows["label"], return_inverse=True)[1]


def _depth(sizes: Ints, most: int) -> int:
    """Return the most that each group may keep, for all together to keep no more than `most`. It is at least 1.

    >>> _depth(np.array([2, 50, 100]), 42), _depth(np.array([2, 3]), 42)
    (20, 3)
    """
    ascending = np.sort(sizes)
    fair = (most - (np.cumsum(ascending) - ascending)) // np.arange(sizes.size, 0, -1)
    too_large = np.flatnonzero(ascending > fair)
    return max(int(fair[too_large[0]] if too_large.size else ascending[-1]), 1)
