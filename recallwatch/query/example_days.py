"""A day's sample of examples, as workers keep it and as queries see it."""

from collections.abc import Iterator

import numpy as np

from recallwatch.core.arrays import Ints
from recallwatch.core.times import DAY, HOUR
from recallwatch.counts.batch import Batch
from recallwatch.counts.examples import MISS, chosen, tags
from recallwatch.schema.catalog import Model
from recallwatch.store.state import PartitionState

MOST_DAYS = 90
# A page asks about a few hours of one slice, so the latest days need many. Older ones are asked about whole.
_FULL_DAYS, _OLDER_KEEP_ONE_IN = 2, 10


def quotas(model: Model, state: PartitionState) -> dict[int, int]:
    """For each day that keeps its examples: the most of each kind in this partition."""
    full = -(-model.examples // model.settings.partitions)
    days = sorted(state.examples, reverse=True)[:MOST_DAYS] if full else []
    return {day: full if age < _FULL_DAYS else -(-full // _OLDER_KEEP_ONE_IN) for age, day in enumerate(days)}


def thinned(model: Model, rows: Batch, most: int) -> Batch:
    """At most so many of each kind, spread over the hours, versions, classes and segment values."""
    is_miss = rows["label"] == MISS
    if max(misses := np.count_nonzero(is_miss), rows.size - misses) <= most:
        return rows
    hour = rows["time"].astype(np.int64) % DAY // HOUR
    groupings = [hour, rows["version"], rows["class"], *_segment_values(model, rows)]
    tag, kept = tags(rows), np.zeros(rows.size, dtype=np.bool_)
    for kind in map(np.flatnonzero, (is_miss, ~is_miss)):
        kept[kind] = chosen(tag[kind], [groups[kind] for groups in groupings], rows["combination"][kind], most)
    return rows.where(kept)


def _segment_values(model: Model, rows: Batch) -> Iterator[Ints]:
    """For each segment key, a number for each row's value."""
    used, index = np.unique(rows["combination"], return_inverse=True)
    combinations = [model.combinations[number] for number in used.tolist()]
    owners = rows.owners("values")
    for key, values in model.segments.items():
        numbers = {value: number for number, value in enumerate(values, 1)}
        found = np.array([numbers.get(pairs.get(key, ""), 0) for pairs in combinations])[index]
        if owners.size:
            lone = np.array([numbers.get(value, 0) * (own == key) for own, value in model.lone_values])[rows["values"]]
            found[owners[lone > 0]] = lone[lone > 0]
        yield found
