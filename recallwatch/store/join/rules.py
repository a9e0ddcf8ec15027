"""Joining labels to predictions by id, for all the rows of a commit at once.

Rows take effect in their order. There is no loop over them, not even where thousands share an id: which prediction
and which label stand at each row is worked out with running maxima.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import MICROSECONDS
from recallwatch.counts.annotations import REPORT, rows_with, states_label, with_class_labels
from recallwatch.counts.batch import CONFIRMED, NEVER_LABELLED, NO_LABEL, OVERRULED, Batch, concatenated
from recallwatch.counts.table import run_starts
from recallwatch.store.join import annotations
from recallwatch.store.state import JoinCounts

_COMPARED = ("score", "served", "combination", "weight", "amount", "observable")  # to tell a repeat from a conflict
_PREDICTION = ("id", "scores", "version", "values", "epoch", "scores_every_class", *_COMPARED)
_LABEL = ("label", "truths")


class Reversals(NamedTuple):
    """The labels that replaced a different one, other than by a report or with `replace`."""

    ids: NDArray[np.uint64]
    gains: Bools  # whether each made its event, or some class of it, positive
    losses: Bools  # and whether it did the opposite
    confirmed: int  # how many later labels agreed with the one before instead


@dataclass(frozen=True)
class JoinResult:
    """Every row of the ids that a commit touched, as it was and as it is now. The rows of an id are together.

    A row is one version's prediction with the id's label, or with `orphan` a label alone. The labels of single
    classes are merged into it, except in `stored`.
    """

    before: Batch
    after: Batch
    left: Bools  # mask of `before`: the rows to subtract from the counts
    came: Bools  # mask of `after`: the rows to add to the counts
    relabelled: Bools  # mask of `after`: those of them that are new, or whose label has changed
    stored: Batch  # `after`, as it is to be remembered
    reversals: Reversals

    def changes(self) -> Batch:
        return concatenated([as_counted(self.before.where(self.left), -1), as_counted(self.after.where(self.came), 1)])


def is_waiting(rows: Batch) -> Bools:
    return (rows["label"] == NO_LABEL) & rows["observable"] & ~rows["orphan"]


def as_counted(rows: Batch, sign: int) -> Batch:
    """Convert remembered predictions to events, to be added (`sign` 1) or subtracted (-1)."""
    events = rows.only(*_PREDICTION, *_LABEL, "time", "annotations", "partial")
    columns = {"epoch": rows["epoch"], "waiting": is_waiting(rows), "delay": rows["known_at"] - rows["time"]}
    return events.with_columns(**columns, sign=np.full(rows.size, sign, dtype=np.int8))


def expire(rows: Batch, counts: JoinCounts) -> Batch:
    """Expire whole ids in `counts`. Return the changes that leave their predictions counted, but not as waiting."""
    waiting, orphans = rows.where(is_waiting(rows)), int(rows["orphan"].sum())
    counts.held -= np.unique(rows["id"]).size
    counts.orphaned -= orphans
    counts.orphans_expired += orphans
    counts.expired += waiting.size
    counts.waiting -= waiting.size
    after = as_counted(waiting, 1).with_columns(waiting=np.zeros(waiting.size, dtype=np.bool_))
    return concatenated([as_counted(waiting, -1), after])


def remove(rows: Batch, removed: Bools, counts: JoinCounts) -> None:
    """Update `counts` for the `removed` rows. `rows` must have every row of the ids concerned."""
    counts.held -= np.setdiff1d(rows["id"][removed], rows["id"][~removed]).size
    counts.waiting -= int((is_waiting(rows) & removed).sum())


def join(held: Batch, sent: Batch, epoch: int, counts: JoinCounts) -> JoinResult:
    """Apply the `sent` rows to `held`, the remembered rows of the same ids, and update `counts`."""
    moment = np.rint(sent["time"] * MICROSECONDS).astype(np.int64)
    seconds = (moment // MICROSECONDS).astype(np.float64)
    sent = sent.with_columns(
        since=np.where(sent["is_label"], 0, seconds).clip(np.floor(sent["arrival"])).astype(np.int64),
        timed=sent["time"] != sent["arrival"],
        time=seconds,
        label_time=moment,
        known_at=np.where(sent["is_label"], seconds, np.nan),
        epoch=np.full(sent.size, epoch, dtype=np.int32),
    )
    rows = concatenated([held, sent])
    order = _stable_order(rows["id"])
    rows, is_held = rows.in_order(order), order < held.size
    firsts = run_starts(rows["id"])
    owner = np.repeat(np.arange(firsts.size), np.diff(firsts, append=rows.size))

    predictions = _predictions(rows, owner, is_held, counts)
    labels = _labels(rows, owner, is_held, predictions, counts)

    # Each prediction that stands, and a row for each id that has none.
    lone = np.flatnonzero(np.bincount(owner[predictions.standing], minlength=firsts.size) == 0)
    source = np.sort(np.append(predictions.standing, firsts[lone]))
    own = owner[source]
    orphan = np.isin(own, lone)
    starts_horizon = predictions.accepted.copy()
    starts_horizon[firsts] = True
    since = np.maximum.reduceat(np.where(starts_horizon, rows["since"], 0), firsts)
    after = rows.only(*_PREDICTION).in_order(source)
    after = after.with_columns(**labels.rows.in_order(own).columns, time=predictions.time[source], since=since[own])
    after = after.with_columns(orphan=orphan) if lone.size else after

    relabelled = changed = labels.changed
    is_first = labels.is_first
    if rows["annotations"].size:
        takes_effect = is_held | rows["is_label"] | predictions.accepted | predictions.repeated
        time = np.where(rows["is_label"], rows["label_time"], predictions.time.astype(np.int64) * MICROSECONDS)
        merged = annotations.merged(rows, owner, is_held, takes_effect, time, labels.rows)
        after = after.with_columns(**merged.rows.in_order(own).columns)
        changed, relabelled = changed | merged.changed, relabelled | merged.relabelled
        had_whole = np.bincount(owner[is_held & (rows["label"] != NO_LABEL)], minlength=firsts.size) > 0
        is_first = (is_first | (merged.relabelled & ~had_whole)) & ~merged.was_labelled

    kept = np.zeros(rows.size, dtype=np.bool_)
    kept[source] = is_held[source] & ~changed[own]
    stored, before, after = after, with_class_labels(rows.where(is_held)), with_class_labels(after)
    left, came = ~kept[is_held] & ~before["orphan"], ~kept[source] & ~orphan
    joined = JoinResult(
        before, after, left, came, came & (relabelled[own] | ~is_held[source]), stored, labels.reversals
    )
    counts.held += int((~is_held[firsts]).sum())
    counts.orphaned += lone.size - int(before["orphan"].sum())
    counts.waiting += int(is_waiting(after).sum() - is_waiting(before).sum())
    first_met = predictions.is_new[source] | is_first[own]
    counts.joined += int((first_met & ~orphan & ~np.isnan(after["known_at"])).sum())
    return joined


def _stable_order(ids: NDArray[np.uint64]) -> Ints:
    """Return an order that groups equal ids and preserves their order, faster than a stable argsort."""
    order = np.argsort(ids)
    number = np.cumsum(np.append(False, ids[order[1:]] != ids[order[:-1]]))
    return np.sort(number * ids.size + order) % ids.size


class _Predictions(NamedTuple):
    standing: Ints  # the rows that stand in the end, one for each id and version
    # For every row:
    accepted: Bools  # it stood, at least for a while
    repeated: Bools  # it says the same as the one that stood
    is_new: Bools  # its id and version were not remembered
    time: Floats  # of the prediction that stood once it was taken


def _predictions(rows: Batch, owner: Ints, is_held: Bools, counts: JoinCounts) -> _Predictions:
    """Choose the prediction for each id and version: the first, unless a later one has `replace`."""
    at = np.flatnonzero(~rows["is_label"] & ~rows["orphan"])
    group = owner[at] << 16 | rows["version"][at]
    order = np.argsort(group, kind="stable")
    at, group = at[order], group[order]
    first = np.zeros(at.size, dtype=np.bool_)
    first[run_starts(group)] = True
    accepted, repeated, is_new = np.zeros((3, rows.size), dtype=np.bool_)
    is_new[at] = ~is_held[at[_latest(first)]]
    time, stands = rows["time"].copy(), first
    if not first.all():
        replaces, timed = rows["replace"][at], rows["timed"][at]
        # A replacement without a timestamp keeps the stored time, so that a retry cannot move the event.
        time[at] = time[at[_latest(first | (replaces & timed))]]
        earlier = np.roll(at[_latest(first | replaces)], 1)
        same = ~first & (~timed | (rows["time"][at] == time[earlier]))
        for column in (_content(rows, "scores"), *(rows[name] for name in _COMPARED if name in rows)):
            same &= column[at] == column[earlier]
        stands, repeated[at] = first | (replaces & ~same), same
        counts.conflicting += int((~stands & ~same).sum())
        counts.corrected += int((stands & ~first).sum())
        counts.repeated += int((same & (rows["label"][at] == NO_LABEL)).sum())
    accepted[at] = stands
    return _Predictions(at[_latest(stands)[np.roll(first, -1)]], accepted, repeated, is_new, time)


class _Labels(NamedTuple):
    """The outcome of `_labels`, with one item for each id."""

    rows: Batch  # its label as it stands in the end
    changed: Bools  # whether that differs from the remembered one, or was known at another time
    is_first: Bools  # whether it had never had one
    reversals: Reversals  # of all the ids together


def _labels(rows: Batch, owner: Ints, is_held: Bools, predictions: _Predictions, counts: JoinCounts) -> _Labels:
    """Choose each id's label: the one with the latest time. In a tie the first wins, unless another has `replace`."""
    ids, is_label, labelled = int(owner[-1]) + 1, states_label(rows), rows["label"] != NO_LABEL
    remembered = is_held & (rows["label_time"] != NEVER_LABELLED)
    remembered[1:] &= owner[1:] != owner[:-1]
    # A label inside an event counts at the stored time, so that a retry cannot undo a later correction.
    inside = ~is_held & labelled & (predictions.accepted | predictions.repeated)
    at = np.flatnonzero(remembered | is_label | inside)
    time = np.where(inside, predictions.time.astype(np.int64) * MICROSECONDS, rows["label_time"])[at]
    own, has_label = owner[at], labelled[at]
    label = (_content(rows, "truths") + rows["label"].astype(np.uint64))[at]
    known_at = np.where(has_label, rows["known_at"][at], np.nan)
    starts = run_starts(own)
    first = np.zeros(at.size, dtype=np.bool_)
    first[starts] = True

    standing, final_known_at = starts, known_at
    reversing, reversed_rows, confirmed = at[:0], at[:0], 0
    if not first.all():
        rank = own * at.size + np.unique(time, return_inverse=True)[1]
        latest = np.roll(np.maximum.accumulate(rank), 1)
        stands = first | (rank > latest) | ((rank == latest) & rows["replace"][at])
        earlier = np.roll(_latest(stands), 1)
        same = ~first & (label == label[earlier])
        ousts, loses, ties = (
            ~first & ~same & stands,
            ~same & ~stands & (rank < latest),
            ~same & ~stands & (rank == latest),
        )
        counts.repeated += int((same & ~predictions.accepted[at]).sum())
        counts.conflicting += int(ties.sum())
        counts.outdated += int(loses.sum())
        counts.corrected += int((ousts & has_label).sum())
        counts.retracted += int((ousts & ~has_label).sum())
        reverses = ousts & has_label & has_label[earlier] & ~(rows["replace"] | rows_with(rows, REPORT))[at]
        reversing, reversed_rows = at[reverses], at[earlier[reverses]]
        confirmed = int((same & has_label & (rank > latest)).sum())
        standing = _latest(first | ousts)[np.roll(first, -1)]
        # A delay runs to the first time that the label was known. NaN, for one inside its event, is before all.
        since = np.repeat(standing, np.diff(starts, append=at.size))
        agrees = (np.arange(at.size) >= since) & (label == label[since])
        final_known_at = np.minimum.reduceat(np.where(agrees, known_at, np.inf), starts)

    heard, was_held = own[starts], is_held[at[starts]]
    place = np.full(ids, starts.size)  # an id without a label takes the row of defaults that is put last
    place[heard] = np.arange(starts.size)
    found = rows.only(*_LABEL).in_order(at[standing])
    found = found.with_columns(known_at=final_known_at, label_time=np.maximum.reduceat(time, starts))
    changed, is_first = np.zeros((2, ids), dtype=np.bool_)
    same_delay = (final_known_at == known_at[starts]) | (np.isnan(final_known_at) & np.isnan(known_at[starts]))
    changed[heard] = np.where(was_held, (label[standing] != label[starts]) | ~same_delay, has_label[standing])
    is_first[heard] = ~was_held
    final = concatenated([found, Batch(1, {})]).in_order(place)
    return _Labels(final, changed, is_first, _reversals(rows, reversing, reversed_rows, confirmed))


def _reversals(rows: Batch, later: Ints, earlier: Ints, confirmed: int) -> Reversals:
    """Return the reversals of the `earlier` rows by the `later` ones, and those made within one request."""
    overruled = later[:0]
    if "superseded" in rows:
        overruled = np.flatnonzero(rows["superseded"] == OVERRULED)
        confirmed += int(np.count_nonzero(rows["superseded"] == CONFIRMED))
    if not later.size and not overruled.size:
        return Reversals(rows["id"][:0], np.zeros(0, np.bool_), np.zeros(0, np.bool_), confirmed)
    positives = rows["label"].astype(np.int64) + rows["truths_length"]
    # An overruled row holds the label that replaced its own, which was the opposite.
    change = np.append(positives[later] - positives[earlier], np.where(positives[overruled] > 0, 1, -1))
    return Reversals(rows["id"][np.append(later, overruled)], change >= 0, change <= 0, confirmed)


def _latest(chosen: Bools) -> Ints:
    """Return, for each position, the index of the last True at or before it. The first item must be True."""
    return np.maximum.accumulate(np.where(chosen, np.arange(chosen.size), 0))


def _content(rows: Batch, name: str) -> NDArray[np.uint64]:
    """Return a hash of each row's list that ignores the order of its items."""
    sums, items = np.zeros(rows.size, dtype=np.uint64), rows[name]
    if items.size:
        parts: list[Any] = [items["class"], items["score"].copy().view(np.uint64)] if items.dtype.names else [items]
        mixed = np.ones(items.size, dtype=np.uint64)
        for part in parts:
            mixed += part
            for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
                mixed *= np.uint64(multiplier)
                mixed ^= mixed >> np.uint64(32)
        np.add.at(sums, rows.owners(name), mixed)
    return sums
