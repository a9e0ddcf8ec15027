"""From the predictions of ids that several versions scored to the counts of their pairs. See `pair_keys`."""

from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import MINUTE
from recallwatch.counts import keys
from recallwatch.counts.batch import NO_LABEL, Batch, concatenated, ranges
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED
from recallwatch.counts.deltas import Changes
from recallwatch.counts.pair_keys import (
    HIGH_FLAGGED,
    JOINT,
    LOW_FLAGGED,
    LOW_PLACE,
    OTHER_LATER,
    OTHER_VERSION,
    OWN_LATER,
    coarse_places,
)
from recallwatch.counts.table import run_starts
from recallwatch.counts.tally import Binning, Increments, are_labelled, decisions, outcomes, placed, scored

_NONE = np.empty(0, dtype=np.int64)
_MOST_MARKS = 4_000_000  # of one commit


def most_ids(versions: int) -> int:
    """Return how many ids a commit may take if every version scored each. A label moves three marks of each pair."""
    return _MOST_MARKS // max(3 * versions * (versions - 1), 1) + 1


class Pairs(NamedTuple):
    """Two predictions of one id, for each pair."""

    low: Batch  # that of the version with the lower number
    high: Batch

    @property
    def size(self) -> int:
        return self.low.size

    @property
    def time(self) -> Floats:
        """A pair is counted once, at the time of the earlier of the two."""
        return np.minimum(self.low["time"], self.high["time"])

    def are_later(self) -> tuple[Bools, Bools]:
        """Return whether the low prediction, and whether the high one, lies in a later minute than the pair."""
        low, high = self.low["time"] // MINUTE, self.high["time"] // MINUTE
        return low > high, high > low


def pairs_of(rows: Batch, changed: Bools, sign: int) -> Pairs:
    """Return the pairs that include a `changed` row. The rows of each id must be adjacent."""
    return _taken(rows, *_places(rows, changed), sign)


def left_behind(rows: Batch, removed: Bools, at_all_times: Bools) -> Pairs:
    """Return the pairs to subtract because they lose a prediction, but lie in a minute that the removal leaves."""
    low, high = _places(rows, removed)
    minute = rows["time"] // MINUTE
    cleared = at_all_times[low] | at_all_times[high]
    cleared |= (removed[low] & (minute[low] <= minute[high])) | (removed[high] & (minute[high] <= minute[low]))
    return _taken(rows, low[~cleared], high[~cleared], -1)


def _places(rows: Batch, changed: Bools) -> tuple[Ints, Ints]:
    ids = rows["id"]
    if "version" not in rows or not (ids[1:] == ids[:-1]).any():
        return _NONE, _NONE
    starts, row = run_starts(ids), np.arange(rows.size)
    later = np.repeat(np.append(starts[1:], rows.size), np.diff(starts, append=rows.size)) - row - 1
    one, other = np.repeat(row, later), ranges(row + 1, later)
    wanted = changed[one] | changed[other]
    one, other = one[wanted], other[wanted]
    swapped = rows["version"][one] > rows["version"][other]
    return np.where(swapped, other, one), np.where(swapped, one, other)


def _taken(rows: Batch, low: Ints, high: Ints, sign: int) -> Pairs:
    if not low.size:
        return Pairs(Batch(0, {}), Batch(0, {}))
    return Pairs(rows.in_order(low).with_columns(sign=np.full(low.size, sign, dtype=np.int8)), rows.in_order(high))


def pair_deltas(found: list[Pairs], binning: Binning) -> Changes:
    pairs = Pairs(concatenated([one.low for one in found]), concatenated([one.high for one in found]))
    if not pairs.size:
        return {}
    shared = _shared(pairs)
    outcome = outcomes(shared)
    sides = [(rows["version"].astype(np.int64), later) for rows, later in zip(pairs, pairs.are_later(), strict=True)]
    low, high = (
        own << keys.VERSION.shift
        | other << OTHER_VERSION.shift
        | late << OWN_LATER.shift
        | other_late << OTHER_LATER.shift
        for (own, late), (other, other_late) in (sides, sides[::-1])
    )
    if binning.task == "binary":
        return placed(shared, _binary(pairs, binning, outcome, low, high), keys.PAIRS)
    return placed(shared, _classes(pairs, binning, outcome, low), keys.PAIRS)


def _shared(pairs: Pairs) -> Batch:
    """Return one event for each pair, reconciling the segments, time and weight of its two predictions."""
    low, high = pairs
    # The segments are the earlier one's, unless it has none.
    from_high = (low["combination"] == 0) | ((high["time"] < low["time"]) & (high["combination"] != 0))
    segments = concatenated([one.only("combination", "values") for one in pairs])
    shared = segments.in_order(np.arange(pairs.size) + from_high * pairs.size)
    shared = shared.with_columns(time=pairs.time, **low.only("label", "sign").columns)
    if "weight" in low or "weight" in high:  # the more thinly sampled version decides which ids are shared
        shared = shared.with_columns(weight=np.maximum(low["weight"], high["weight"]))
    if "amount" in low or "amount" in high:  # a shadow may be sent without one
        shared = shared.with_columns(amount=np.maximum(low["amount"], high["amount"]))
    return shared.with_columns(observable=low["observable"] & high["observable"])


def _binary(pairs: Pairs, binning: Binning, outcome: Ints, low: Ints, high: Ints) -> list[Increments]:
    """Return a binary model's pair counts. `low` and `high` are the key prefixes of the two versions."""
    found, places = [], []
    for rows, start in zip(pairs, (low, high), strict=True):
        fine = scored(rows, binning, slice(None), 0, rows["score"], outcome)
        found.append(Increments(fine.event, start | fine.keys, fine.fingerprint))
        places.append(coarse_places(keys.CELL.of(fine.keys), decisions(rows, binning).flagged))
    joint = keys.pack(JOINT + outcome) | places[0] << LOW_PLACE.shift | places[1]
    return [*found, Increments(slice(None), low | joint)]


def _classes(pairs: Pairs, binning: Binning, outcome: Ints, low: Ints) -> list[Increments]:
    """Return pair counts by class. A false class that neither version flagged is omitted: the totals imply it."""
    labelled, is_true = pairs.low["label"] != NO_LABEL, 4
    outcome = np.where(labelled, POSITIVE, outcome)
    places, bits = [], []
    for rows, field in zip(pairs, (LOW_FLAGGED, HIGH_FLAGGED), strict=True):
        event, class_, _, flagged, true, _ = decisions(rows, binning)
        places.append((event * keys.CLASS.size + class_)[flagged | true])
        bits.append((flagged << field.shift | true * is_true)[flagged | true])
    place, index = np.unique(np.concatenate(places), return_inverse=True)
    said = np.zeros(place.size, dtype=np.int64)
    np.bitwise_or.at(said, index, np.concatenate(bits))
    event, class_ = np.divmod(place, keys.CLASS.size)
    missing = np.maximum(outcome[event], UNLABELLED)
    kind = np.where(are_labelled(pairs.low, event, class_), np.where(said & is_true, POSITIVE, NEGATIVE), missing)
    of_classes = low[event] | keys.pack(JOINT + kind, 0, 1 + class_, said & ~is_true)
    return [Increments(slice(None), low | keys.pack(JOINT + outcome)), Increments(event, of_classes)]
