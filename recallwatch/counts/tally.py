"""Converts events to the marks that they add to the counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import MINUTE
from recallwatch.counts import grid, keys, measures
from recallwatch.counts.batch import NO_AMOUNT, NO_DECISION, NO_LABEL, Batch, ranges
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE, delay_bin
from recallwatch.counts.deltas import Changes, CountDeltas
from recallwatch.counts.table import run_starts


@dataclass(frozen=True)
class Binning:
    """The task and thresholds of a model, which decide the keys that its events are counted under."""

    task: str
    thresholds: Floats  # [row, class]; the last column is for all further classes
    cuts: grid.Cuts
    rows: Ints = field(default_factory=lambda: np.zeros((1, keys.VERSION.size), np.int64))  # by [epoch, version]
    since: Floats = field(default_factory=lambda: np.array([-np.inf]))  # the event time from which each epoch holds

    def epochs_at(self, times: Floats) -> Ints:
        """Return the latest epoch that holds for events of these times."""
        return np.searchsorted(np.minimum.accumulate(self.since[::-1])[::-1], times, side="right") - 1


@dataclass(frozen=True)
class Increments:
    """Counts to add: each adds 1 under its key, on behalf of its event."""

    event: Ints | slice
    keys: Ints
    fingerprint: Ints | None = None


def marked(batch: Batch, binning: Binning) -> Changes:
    """Return the marks that the events add to each layer, not yet summed."""
    counts, delays = _binary(batch, binning) if binning.task == "binary" else _classes(batch, binning)
    if "waiting" in batch:
        waiting = np.flatnonzero(batch["waiting"])
        counts.append(Increments(waiting, np.full(waiting.size, keys.pack(keys.WAITING))))
    return placed(batch, counts, keys.COUNTS) | placed(batch, delays, keys.DELAYS)


def placed(batch: Batch, increments: Sequence[Increments], layer: int) -> Changes:
    """Convert increments to marks of the even `layer`, of its layer of single segment values, and of their twins."""
    if not any(one.keys.size for one in increments):
        return {}
    changes = {layer: _marks_of(batch, increments, weighted=layer not in keys.ROWS_ONLY)}
    has_amounts = "amount" in batch
    if not (has_amounts or batch["values"].size):
        return changes
    events = {layer: np.concatenate([np.arange(batch.size)[one.event] for one in increments])}
    if batch["values"].size:
        lone = keys.VALUES_OF[layer + 1]
        changes[lone], events[lone] = _by_value(batch, events[layer], changes[layer])
    for own, event in events.items() if has_amounts else ():
        amount = batch["amount"][event]
        weighed = CountDeltas(changes[own].columns | {"weight": batch["weight"][event] * amount})
        changes[own + keys.BY_AMOUNT] = weighed.where(amount != NO_AMOUNT)
    return {own: marks for own, marks in changes.items() if marks.size}


def outcomes(batch: Batch) -> Ints:
    """Return each event's label, or UNLABELLED or UNOBSERVABLE if it has none."""
    label = batch["label"].astype(np.int64)
    missing = np.where(batch["observable"], UNLABELLED, UNOBSERVABLE) if "observable" in batch else UNLABELLED
    return np.where(label == NO_LABEL, missing, label)


def scored(
    batch: Batch, binning: Binning, event: Ints | slice, class_: Ints | int, score: Floats, kind: Ints
) -> Increments:
    which = _threshold_index(batch, binning, event, class_)
    cells, parts = grid.place(score, binning.thresholds.ravel(), which, binning.cuts)
    fingerprint = np.where(parts == grid.ON_EDGE, measures.NO_SIGNS, measures.fingerprints(score))
    return Increments(event, keys.pack(kind, class_, cells, parts), fingerprint)


def _threshold_index(batch: Batch, binning: Binning, event: Ints | slice, class_: Ints | int) -> Ints | int:
    count, width = binning.thresholds.shape
    row: Ints | int = 0
    if count > 1:
        epoch = batch["epoch"][event] if "epoch" in batch else -1
        row = binning.rows[epoch, batch["version"][event] if "version" in batch else 0]
    return row * width + (np.minimum(class_, width - 1) if width > 1 else 0)


def _with_own_decisions(batch: Batch, scores: Increments, flagged: Bools) -> Increments:
    """Put the decision into the key of each score that came with one."""
    fits = keys.OWN_DECISION.of(scores.keys) == 0  # a part with a higher number loses its cut
    plain = np.where(fits, scores.keys, scores.keys & ~keys.PART.mask | grid.INSIDE)
    decided = plain | np.where(flagged, keys.OWN_FLAGGED, keys.OWN_PASSED) << keys.OWN_DECISION.shift
    has_own, prints = batch["served"][scores.event] != NO_DECISION, np.asarray(scores.fingerprint)
    # The codec expects signs under every part but ON_EDGE. Scores on an edge are equal, so any one fingerprint serves.
    prints = np.where(has_own & (prints == measures.NO_SIGNS), 0, prints)
    return Increments(scores.event, np.where(has_own, decided, scores.keys), prints)


def _delayed(
    batch: Batch, event: Ints, class_: Ints | int, cells: Ints | int, flagged: Bools, label: Ints
) -> Increments:
    part = 2 * delay_bin(batch["delay"][event]) + flagged
    return Increments(event, keys.pack(label, class_, grid.bands()[cells], part))


def _with_own_sides(batch: Batch, delays: Increments) -> Increments:
    has_own = batch["served"][delays.event] != NO_DECISION
    return replace(delays, keys=delays.keys | has_own.astype(np.int64) << keys.OWN_SIDE.shift)


def binary_flagged(batch: Batch, binning: Binning, event: Ints | slice = slice(None)) -> Bools:
    """Return each event's own decision, or else whether its score reaches its threshold."""
    flagged = batch["score"][event] >= binning.thresholds.ravel()[_threshold_index(batch, binning, event, 0)]
    if "served" not in batch:
        return flagged
    return np.where(batch["served"][event] == NO_DECISION, flagged, batch["served"][event] > 0)


def _binary(batch: Batch, binning: Binning) -> tuple[list[Increments], list[Increments]]:
    outcome = outcomes(batch)
    scores = scored(batch, binning, slice(None), 0, batch["score"], outcome)
    if "served" in batch:
        scores = _with_own_decisions(batch, scores, batch["served"] > 0)
    if "delay" not in batch:
        return [scores], []
    late = np.flatnonzero(~np.isnan(batch["delay"]))
    flagged = binary_flagged(batch, binning, late)
    delays = _delayed(batch, late, 0, keys.CELL.of(scores.keys[late]), flagged, outcome[late])
    return [scores], [_with_own_sides(batch, delays) if "served" in batch else delays]


class Decisions(NamedTuple):
    """One row for each class of each event that is scored or true. A binary event has one class, 0."""

    event: Ints
    class_: Ints
    score: Floats
    flagged: Bools
    true: Bools


def decisions(batch: Batch, binning: Binning) -> Decisions:
    if binning.task == "binary":
        flagged = binary_flagged(batch, binning)
        zeros = np.zeros(batch.size, dtype=np.int64)
        return Decisions(np.arange(batch.size), zeros, batch["score"], flagged, batch["label"] == POSITIVE)
    event, class_ = batch.owners("scores"), batch["scores"]["class"].astype(np.int64)
    score = np.ascontiguousarray(batch["scores"]["score"])
    if "served" in batch:
        event, class_, score, chosen = _apart_from_decisions(batch, event, class_, score)
    if binning.task == "multiclass":
        true_event = np.flatnonzero(batch["label"] != NO_LABEL)
        true_class = batch["label"][true_event].astype(np.int64)
        true = batch["label"][event] == class_
        unscored = np.bincount(event[true], minlength=batch.size)[true_event] == 0
        flagged = np.zeros(event.size, dtype=np.bool_)
        flagged[_first_highest(event, score)] = True
    else:
        true_event, true_class = batch.owners("truths"), batch["truths"].astype(np.int64)
        scored_pairs, true_pairs = event * keys.CLASS.size + class_, true_event * keys.CLASS.size + true_class
        true, unscored = np.isin(scored_pairs, true_pairs), ~np.isin(true_pairs, scored_pairs)
        flagged = score >= binning.thresholds.ravel()[_threshold_index(batch, binning, event, class_)]
    if "served" in batch:
        flagged = np.where(batch["served"][event] == NO_DECISION, flagged, chosen)
    more = np.ones(np.count_nonzero(unscored), dtype=np.bool_)
    unscored_truths = (true_event[unscored], true_class[unscored], np.full(more.size, -np.inf), ~more, more)
    return Decisions._make(map(np.append, (event, class_, score, flagged, true), unscored_truths))


def _apart_from_decisions(batch: Batch, event: Ints, class_: Ints, score: Floats) -> tuple[Ints, Ints, Floats, Bools]:
    """Return the scores without the items that stand for decisions, and whether each one's class was chosen.

    A chosen class that has no score stays, and ranks lowest.
    """
    is_choice, pair = (score == np.inf) & (batch["served"][event] != NO_DECISION), event * keys.CLASS.size + class_
    stays = ~(is_choice & np.isin(pair, pair[~is_choice]))
    chosen = np.isin(pair[stays], pair[is_choice])
    return event[stays], class_[stays], np.where(is_choice, -np.inf, score)[stays], chosen


def _classes(batch: Batch, binning: Binning) -> tuple[list[Increments], list[Increments]]:
    """Return count and delay increments, each class against the rest. The totals imply unscored false classes."""
    labelled = batch["label"] != NO_LABEL
    outcome = np.where(labelled, POSITIVE, outcomes(batch))
    event, class_, score, flagged, true = decisions(batch, binning)
    counts = [Increments(slice(None), keys.pack(keys.EVENT, cell=outcome))]
    if binning.task == "multiclass":
        actual = batch["label"] * labelled.astype(int)
        counts.append(Increments(slice(None), keys.pack(keys.PAIR, class_[flagged], actual, outcome)))
    kind = np.where(labelled[event], np.where(true, POSITIVE, NEGATIVE), outcome[event])
    scores = scored(batch, binning, event, class_, score, kind)
    has_own = "served" in batch and binning.task == "multilabel"  # a multiclass decision is in the PAIR count
    counts.append(_with_own_decisions(batch, scores, flagged) if has_own else scores)
    if "delay" not in batch:
        return counts, []
    cells = np.zeros_like(event) if binning.task == "multiclass" else keys.CELL.of(scores.keys)
    late = ~np.isnan(batch["delay"][event]) & (flagged | true)
    delays = _delayed(batch, event[late], class_[late], cells[late], flagged[late], kind[late])
    return counts, [_with_own_sides(batch, delays) if has_own else delays]


def _first_highest(event: Ints, score: Floats) -> Ints:
    """Return the index of each event's top score. In a tie the first wins, as in numpy's argmax."""
    highest = np.flatnonzero(score == np.maximum.reduceat(score, run_starts(event))[event])
    return highest[run_starts(event[highest])]


def _marks_of(batch: Batch, increments: Sequence[Increments], weighted: bool) -> CountDeltas:
    """Convert increments to marks, adding the time, version, combination, sign and weight of their events."""

    def spread(name: str) -> NDArray[Any]:
        return np.concatenate([batch[name][one.event] for one in increments])

    key = np.concatenate([one.keys for one in increments])
    for name, place in (("version", keys.VERSION), ("combination", keys.COMBINATION)):
        if name in batch:
            key |= spread(name).astype(np.int64) << place.shift
    prints = [
        np.full(one.keys.size, measures.NO_SIGNS) if one.fingerprint is None else one.fingerprint for one in increments
    ]
    columns = {"minute": np.floor(spread("time")).astype(np.int64) // MINUTE, "key": key}
    columns["fingerprint"] = np.concatenate(prints)
    optional = ("sign", "weight") if weighted else ("sign",)
    return CountDeltas(columns | {name: spread(name) for name in optional if name in batch})


def _by_value(batch: Batch, event: Ints, marks: CountDeltas) -> tuple[CountDeltas, Ints]:
    """Return a copy of each mark for each single segment value of its event, and the event of each copy."""
    lengths = batch["values_length"].astype(np.int64)
    value = batch["values"][ranges((np.cumsum(lengths) - lengths)[event], lengths[event])].astype(np.int64)
    source = np.repeat(np.arange(event.size), lengths[event])
    copies = marks.take(source)
    return copies.rekeyed(copies.keys & ~keys.COMBINATION.mask | value << keys.COMBINATION.shift), event[source]
