"""Converts events to the marks that they add to the counts."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import MINUTE
from recallwatch.counts import annotations, grid, keys, measures, strata
from recallwatch.counts.batch import NO_AMOUNT, NO_DECISION, NO_LABEL, Batch, ranges
from recallwatch.counts.cohorts import NEGATIVE, POSITIVE, UNLABELLED, UNOBSERVABLE, delay_bin
from recallwatch.counts.deltas import Changes, CountDeltas
from recallwatch.counts.table import run_starts

_HEAVIEST = 1e15  # the weight of a mark, even one that is expanded; a sum of squares could not hold much more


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
    factor: Floats | None = None  # by which the weight of each one's event is multiplied


class _Layers(NamedTuple):
    counts: list[Increments]
    delays: list[Increments]
    strata: list[Increments]


def marked(batch: Batch, binning: Binning) -> Changes:
    """Return the marks that the events add to each layer, not yet summed."""
    counts, delays, stratified = _binary(batch, binning) if binning.task == "binary" else _classes(batch, binning)
    if "waiting" in batch:
        waiting = np.flatnonzero(batch["waiting"])
        counts.append(Increments(waiting, np.full(waiting.size, keys.pack(keys.WAITING))))
    layers = {keys.COUNTS: counts, keys.DELAYS: delays, keys.STRATA: stratified}
    return {own: marks for layer, found in layers.items() for own, marks in placed(batch, found, layer).items()}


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
        amount, weight = batch["amount"][event], changes[own].columns.get("weight", batch["weight"][event])
        weighed = CountDeltas(changes[own].columns | {"weight": np.minimum(weight * amount, _HEAVIEST)})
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


def _binary(batch: Batch, binning: Binning) -> _Layers:
    outcome = outcomes(batch)
    scores = scored(batch, binning, slice(None), 0, batch["score"], outcome)
    if "served" in batch:
        scores = _with_own_decisions(batch, scores, batch["served"] > 0)
    stratified, is_apart = list[Increments](), None
    if batch["annotations"].size:
        stratified, is_apart = _stratified(batch, scores, np.zeros(batch.size, np.bool_))
    if "delay" not in batch:
        return _Layers([scores], [], stratified)
    late = np.flatnonzero(~np.isnan(batch["delay"]))
    flagged = binary_flagged(batch, binning, late)
    delays = _delayed(batch, late, 0, keys.CELL.of(scores.keys[late]), flagged, outcome[late])
    delays = _with_own_sides(batch, delays) if "served" in batch else delays
    return _Layers([scores], [delays if is_apart is None else _marked_apart(delays, is_apart[late])], stratified)


def _stratified(batch: Batch, scores: Increments, queued: Bools) -> tuple[list[Increments], Bools]:
    """Return the increments of the strata layer, and which scores have a label that is not the team's own."""
    event, class_ = np.arange(batch.size)[scores.event], keys.CLASS.of(scores.keys)
    verdict, report, chance = (
        annotations.values_at(batch, kind, event, class_)
        for kind in (annotations.VERDICT, annotations.REPORT, annotations.CHANCE)
    )
    is_drawn, is_labelled = ~np.isnan(chance), keys.KIND.of(scores.keys) < UNLABELLED
    is_volunteered = is_labelled & annotations.are_apart(batch, event, class_)
    origin = np.select([is_drawn, is_volunteered], [strata.DRAWN, strata.REPORTED], strata.OWN)
    judged = np.select([verdict == 0, verdict == 1], [strata.JUDGED_NEGATIVE, strata.JUDGED_POSITIVE])
    stratum = judged << strata.VERDICT.shift | queued.astype(np.int64) << strata.QUEUED.shift

    def increments(chosen: Bools, origin: Ints, factor: Floats | None = None) -> Increments:
        tagged = scores.keys | stratum | origin << strata.ORIGIN.shift
        return Increments(event[chosen], tagged[chosen], np.asarray(scores.fingerprint)[chosen], factor)

    found = [increments((stratum | origin != 0) & (class_ < annotations.MOST_CLASSES), origin)]
    if is_drawn.any():
        expanded = np.where(is_labelled & ~np.isnan(report), strata.EXPANDED_REPORT, strata.EXPANDED)
        found.append(increments(is_drawn, expanded, 1 / chance[is_drawn]))
    return found, origin != strata.OWN


def _marked_apart(delays: Increments, is_apart: Bools) -> Increments:
    return replace(delays, keys=delays.keys | is_apart.astype(np.int64) << keys.APART.shift)


class Decisions(NamedTuple):
    """One row for each class of each event that is scored, true or annotated. A binary event has one class, 0."""

    event: Ints
    class_: Ints
    score: Floats
    flagged: Bools
    true: Bools
    labelled: Bools


def decisions(batch: Batch, binning: Binning) -> Decisions:
    if binning.task == "binary":
        flagged = binary_flagged(batch, binning)
        zeros = np.zeros(batch.size, dtype=np.int64)
        label = batch["label"]
        return Decisions(np.arange(batch.size), zeros, batch["score"], flagged, label == POSITIVE, label != NO_LABEL)
    event, class_ = batch.owners("scores"), batch["scores"]["class"].astype(np.int64)
    score = np.ascontiguousarray(batch["scores"]["score"])
    if "served" in batch:
        event, class_, score, chosen = _apart_from_decisions(batch, event, class_, score)
    if binning.task == "multiclass":
        true_event = np.flatnonzero(batch["label"] != NO_LABEL)
        true_class = batch["label"][true_event].astype(np.int64)
        true = batch["label"][event] == class_
        unscored = np.bincount(event[true], minlength=batch.size)[true_event] == 0
        more_event, more_class, more_true = true_event[unscored], true_class[unscored], unscored[unscored]
        flagged = np.zeros(event.size, dtype=np.bool_)
        flagged[_first_highest(event, score)] = True
    else:
        scored_pairs = annotations.pair_numbers(event, class_)
        true_pairs = named = annotations.pair_numbers(batch.owners("truths"), batch["truths"])
        if batch["annotations"].size:
            annotated = annotations.pair_numbers(batch.owners("annotations"), batch["annotations"]["class"])
            named = np.union1d(true_pairs, annotated)
        more = named[~np.isin(named, scored_pairs)]
        (more_event, more_class), more_true = np.divmod(more, keys.CLASS.size), np.isin(more, true_pairs)
        true = np.isin(scored_pairs, true_pairs)
        flagged = score >= binning.thresholds.ravel()[_threshold_index(batch, binning, event, class_)]
    if "served" in batch:
        flagged = np.where(batch["served"][event] == NO_DECISION, flagged, chosen)
    unscored_rows = (more_event, more_class, np.full(more_true.size, -np.inf), np.zeros_like(more_true), more_true)
    event, class_, *rest = map(np.append, (event, class_, score, flagged, true), unscored_rows)
    return Decisions._make([event, class_, *rest, are_labelled(batch, event, class_)])


def are_labelled(batch: Batch, event: Ints, class_: Ints) -> Bools:
    """Mark those of the given classes of events that have a label."""
    labelled = (batch["label"] != NO_LABEL)[event]
    if "partial" not in batch:
        return labelled
    is_named = ~np.isnan(annotations.values_at(batch, annotations.CLASS_LABEL, event, class_))
    return labelled & (is_named | ~batch["partial"][event])


def _apart_from_decisions(batch: Batch, event: Ints, class_: Ints, score: Floats) -> tuple[Ints, Ints, Floats, Bools]:
    """Return the scores without the items that stand for decisions, and whether each one's class was chosen.

    A chosen class that has no score stays, and ranks lowest.
    """
    is_choice, pair = (score == np.inf) & (batch["served"][event] != NO_DECISION), event * keys.CLASS.size + class_
    stays = ~(is_choice & np.isin(pair, pair[~is_choice]))
    chosen = np.isin(pair[stays], pair[is_choice])
    return event[stays], class_[stays], np.where(is_choice, -np.inf, score)[stays], chosen


def _classes(batch: Batch, binning: Binning) -> _Layers:
    """Return the increments of each class against the rest. The totals imply unscored false classes."""
    has_label = batch["label"] != NO_LABEL
    outcome = np.where(has_label, POSITIVE, outcomes(batch))
    event, class_, score, flagged, true, labelled = decisions(batch, binning)
    counts = [Increments(slice(None), keys.pack(keys.EVENT, cell=outcome))]
    if binning.task == "multiclass":
        actual = batch["label"] * has_label.astype(int)
        counts.append(Increments(slice(None), keys.pack(keys.PAIR, class_[flagged], actual, outcome)))
    if "partial" in batch:
        partial, is_named = np.flatnonzero(batch["partial"]), labelled & batch["partial"][event]
        counts.append(Increments(partial, np.full(partial.size, keys.pack(keys.PARTIAL))))
        counts.append(Increments(event[is_named], keys.pack(keys.PARTIAL, class_[is_named], 1)))
    kind = np.where(labelled, np.where(true, POSITIVE, NEGATIVE), np.maximum(outcome[event], UNLABELLED))
    scores = scored(batch, binning, event, class_, score, kind)
    has_own = "served" in batch and binning.task == "multilabel"  # a multiclass decision is in the PAIR count
    counts.append(_with_own_decisions(batch, scores, flagged) if has_own else scores)
    stratified, is_apart = list[Increments](), None
    if batch["annotations"].size or "scores_every_class" in batch:
        queued = batch["scores_every_class"] & (np.bincount(event[flagged], minlength=batch.size) > 0)
        stratified, is_apart = _stratified(batch, counts[-1], queued[event])
    if "delay" not in batch:
        return _Layers(counts, [], stratified)
    cells = np.zeros_like(event) if binning.task == "multiclass" else keys.CELL.of(scores.keys)
    late = ~np.isnan(batch["delay"][event]) & labelled & (flagged | true)
    delays = _delayed(batch, event[late], class_[late], cells[late], flagged[late], kind[late])
    delays = _with_own_sides(batch, delays) if has_own else delays
    return _Layers(counts, [delays if is_apart is None else _marked_apart(delays, is_apart[late])], stratified)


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
    columns |= {name: spread(name) for name in optional if name in batch}
    if any(one.factor is not None for one in increments):
        factors = [np.ones(one.keys.size) if one.factor is None else one.factor for one in increments]
        columns["weight"] = np.minimum(spread("weight") * np.concatenate(factors), _HEAVIEST)
    return CountDeltas(columns)


def _by_value(batch: Batch, event: Ints, marks: CountDeltas) -> tuple[CountDeltas, Ints]:
    """Return a copy of each mark for each single segment value of its event, and the event of each copy."""
    lengths = batch["values_length"].astype(np.int64)
    value = batch["values"][ranges((np.cumsum(lengths) - lengths)[event], lengths[event])].astype(np.int64)
    source = np.repeat(np.arange(event.size), lengths[event])
    copies = marks.take(source)
    return copies.rekeyed(copies.keys & ~keys.COMBINATION.mask | value << keys.COMBINATION.shift), event[source]
