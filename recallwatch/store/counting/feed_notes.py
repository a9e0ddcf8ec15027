"""A turn's additions to the feed log: when its rows arrived, how late its labels were, and what was lost."""

from collections.abc import Sequence

import numpy as np

from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import HOUR, MINUTE
from recallwatch.counts import keys
from recallwatch.counts.annotations import has_label
from recallwatch.counts.batch import NO_AMOUNT, NO_DECISION, NO_LABEL, Batch
from recallwatch.counts.cohorts import POSITIVE
from recallwatch.counts.rhythm import Rhythm, habit_of
from recallwatch.counts.tally import binary_flagged
from recallwatch.schema.catalog import Model
from recallwatch.store import entries
from recallwatch.store.feed_log import GAPS, Loss, LossKind, Scale, Side, learned_horizon, with_loss
from recallwatch.store.join.pages import Hashes
from recallwatch.store.join.rules import JoinResult
from recallwatch.store.state import Losses, PartitionState

_ROUNDING = 0.01  # a probability may be this far outside 0 to 1
_STRAY_TIMES = 0.01  # of the rows at each end, which do not date a loss
_EARLIER_TIMES = 0.1  # unmatched labels reach back as far as all but this share of those that came with them
_LONGEST_DETAIL = 200
_BACK_ON_SCALE = 100  # probabilities in a row, after which an accepted change of scale is over
_FEWEST_OWED = 10  # a gap in which fewer labels were due may be chance
_CATCH_UP_TIME = 0.2  # of a gap's length, in which the labels that come after it count as its own
_CAUGHT_UP = 0.25  # a gap is closed once less than this share of its labels is missing


class FeedNotes:
    """Records one turn. Create it before the turn changes the state."""

    def __init__(self, state: PartitionState, model: Model, rows: Sequence[entries.RowsEntry]) -> None:
        self._state, self._log, self._model, self._rows = state, state.feed, model, rows
        self._conflicts_before = state.ids.conflicting
        self._first, self._last = min(row.arrival for row in rows), max(row.arrival for row in rows)
        self._event_times = self._labelled_times = np.zeros(0)
        if not self._log.began:
            self._log.began = model.created_at if state.events_arrived else self._first
            self._log.earliest = model.created_at if state.events_arrived else None

    def sent(self, batch: Batch) -> None:
        """Record the events among the rows as they were sent, with the labels inside them."""
        events = batch.where(~batch["is_label"]) if "is_label" in batch else batch
        if not events.size:
            return
        log, flagged = self._log, self._flagged(events)
        if "id" in events and (not log.sample_id or self._last // HOUR > log.events.last // HOUR):
            log.sample_id = self._id_text(events["id"][-1:], batch)
        log.events.note(self._first, self._last)
        self._note_primary(events)
        if "amount" in events and (events["amount"] != NO_AMOUNT).any():
            log.amounts.note(self._first, self._last)
        count = int(np.count_nonzero(flagged))
        for side, own in zip(log.sides, (events.size - count, count), strict=True):
            side.events, side.event_at = side.events + own, self._last if own else side.event_at
        self._event_times = events["time"]
        log.earliest = min(float(self._event_times.min()), log.earliest or self._last)
        self._note_labels(has_label(events), flagged)
        if self._model.task == "binary":  # No threshold decides an event that has its own decision, whatever its scale.
            self._note_scales(events.where(events["served"] == NO_DECISION) if "served" in events else events)

    def joined(self, result: JoinResult, batch: Batch) -> None:
        """Record the late labels of a join: their delays, and those that found no prediction."""
        log, before = self._log, self._log.joined
        late = result.after.where(result.relabelled & ~np.isnan(result.after["known_at"]))
        if late.size:
            self._labelled_times = late["time"]
            self._note_labels(np.ones(late.size, np.bool_), self._flagged(late))
            # A label with no timestamp is dated by its arrival, which says nothing of a prediction that was imported.
            undated = late["known_at"] >= self._first - MINUTE
            delay = late["known_at"] - np.where(undated, late["since"], late["time"])
            log.positive_delays.add(delay[positive := self._positive(late)])
            log.negative_delays.add(delay[~positive])
        if "version" in result.after and (shared := _repeats(result.after)).size > (
            known := _repeats(result.before).size
        ):
            self._add(self._loss("shared", shared.size - known, result.after["time"][shared]))
        if "orphan" in result.before or "orphan" in result.after:
            # An orphan that holds only a verdict is no lost label.
            were, are = (
                rows.where(rows["orphan"] & ((rows["label"] != NO_LABEL) | (rows["annotations_length"] == 0)))
                for rows in (result.before, result.after)
            )
            self._note_orphans(were, are, batch, before)
        if self._model.task != "multiclass":
            self._note_reversals(result)

    def finish(self) -> None:
        """Record the rows that were rejected, or that contradicted stored ones."""
        state = self._state
        for entry in self._rows:
            if entry.lost and entry.is_label:
                state.lost_labels = state.lost_labels.plus(entry.lost)
                self._add_rejected("labels", entry.lost, self._labelled_times)
            elif entry.lost:
                state.lost_events = state.lost_events.plus(entry.lost)
                for_label = (entry.lost.last_cause or "").startswith("label")
                self._add_rejected("labels" if for_label else "events", entry.lost, self._event_times)
        if conflicts := state.ids.conflicting - self._conflicts_before:
            times = self._event_times if self._event_times.size else self._labelled_times
            self._add(self._loss("reused", min(conflicts, sum(row.size for row in self._rows)), times))

    def _flagged(self, rows: Batch) -> Bools:
        if self._model.task != "binary":
            return np.zeros(rows.size, np.bool_)
        return binary_flagged(rows, self._model.scheme)

    def _positive(self, rows: Batch) -> Bools:
        """With classes, every label is some class's positive."""
        return rows["label"] != NO_LABEL if self._model.has_classes else rows["label"] == POSITIVE

    def _note_reversals(self, result: JoinResult) -> None:
        ids, gains, losses, confirmed = result.reversals
        self._log.confirmed += confirmed
        if ids.size and (times := result.after["time"][np.isin(result.after["id"], ids)]).size:
            loss = self._loss("reversed", int(gains.sum() + losses.sum()), times)
            loss.positives, loss.confirmed, self._log.confirmed = int(gains.sum()), self._log.confirmed, 0
            self._add(loss)

    def _note_primary(self, events: Batch) -> None:
        log, name = self._log, self._model.settings.primary_version
        if name is None:
            log.primary = Rhythm()
        elif (events["version"] == self._model.version_numbers.get(name, keys.VERSION.size)).any():
            log.primary.note(self._first, self._last)

    def _note_labels(self, labelled: Bools, flagged: Bools) -> None:
        for side, gap, own in zip(self._log.sides, GAPS, (~flagged, flagged), strict=True):
            if count := int(np.count_nonzero(labelled & own)):
                if self._model.settings.labels.unlabelled == "negative":
                    self._note_gap(side, gap, count)
                side.labels.note(self._first, self._last)
                side.labelled, side.events_by_last_label = side.labelled + count, side.events

    def _note_gap(self, side: Side, kind: LossKind, count: int) -> None:
        """Record a stop that ends with these labels. Its positives read as negatives, unless their labels catch up."""
        log, stopped = self._log, side.labels.last
        if (owed := round(side.labels_owed)) >= _FEWEST_OWED and self._first >= habit_of([side.labels]).deadline:
            self._add(Loss(kind, stopped, self._first, stopped - log.label_reach, self._first, owed, positives=owed))
        for gap in [one for one in log.losses if one.kind == kind][-1:]:
            if self._first - gap.last <= _CATCH_UP_TIME * (gap.last - gap.first):
                gap.rows -= count
                if gap.rows < _CAUGHT_UP * gap.positives:
                    log.losses.remove(gap)

    def _note_scales(self, events: Batch) -> None:
        score, version = events["score"], events["version"]
        odd = ((score < -_ROUNDING) | (score > 1 + _ROUNDING)) & np.isfinite(score)  # hard predictions are infinite
        for number in np.flatnonzero(np.bincount(version)).tolist() if "version" in events else [0]:
            scale, own = self._log.scales.setdefault(number, Scale()), version == number
            if not (chosen := odd & own).any():
                count = int(np.count_nonzero(own))
                scale.inside, scale.run = scale.inside + (0 if scale.outside else count), scale.run + count
                if scale.run >= _BACK_ON_SCALE:
                    scale.outside = [one for one in scale.outside if one.last > self._model.problems_accepted_at]
                continue
            times, scores = events["time"][chosen], score[chosen]
            low, high = (scale.low, scale.high) if scale.outside else (0, 0)
            scale.run, scale.low, scale.high = 0, min(low, float(scores.min())), max(high, float(scores.max()))
            loss = Loss("off scale", self._first, self._last, float(times.min()), float(times.max()), scores.size)
            scale.outside = with_loss(scale.outside, loss)

    def _note_orphans(self, before: Batch, after: Batch, batch: Batch, joined_before: tuple[int, int]) -> None:
        log = self._log
        adopted, new = (
            before.where(~np.isin(before["id"], after["id"])),
            after.where(~np.isin(after["id"], before["id"])),
        )
        if adopted.size:
            log.adopt(adopted.size, int(self._positive(adopted).sum()))
        # At first, labels also come for predictions that were made before the model's first event.
        horizon = min(learned_horizon(log.positive_delays, log.negative_delays), self._model.id_lifetime)
        dated = np.fmin(new["known_at"], self._last)
        is_early = dated < (log.earliest or log.began) + horizon
        kinds: list[tuple[LossKind, Bools]] = [("unmatched at start", is_early), ("unmatched", ~is_early)]
        for kind, chosen in kinds:
            if (own := new.where(chosen)).size:
                loss = self._loss(kind, own.size, np.zeros(0), self._id_text(own["id"][-1:], batch))
                loss.start = min(loss.start, float(np.quantile(dated[chosen], _STRAY_TIMES)) - log.label_reach)
                if self._labelled_times.size:
                    loss.start = min(loss.start, float(np.quantile(self._labelled_times, _EARLIER_TIMES)))
                loss.positives = int(self._positive(own).sum())
                loss.joined_before, loss.joined_after = joined_before, log.joined
                self._add(loss)

    def _id_text(self, hashes: Hashes, batch: Batch) -> str:
        return str(entries.names_of(hashes, batch["id"], [row for row in self._rows if row.size])[0])[:_LONGEST_DETAIL]

    def _add_rejected(self, kind: LossKind, lost: Losses, times: Floats) -> None:
        self._add(self._loss(kind, lost.rejected + lost.dropped, times, (lost.last_cause or "")[:_LONGEST_DETAIL]))

    def _loss(self, kind: LossKind, rows: int, times: Floats, detail: str = "") -> Loss:
        """Date lost rows by the event times of those that came with them, or else by their arrival."""
        start, end = np.quantile(times, [_STRAY_TIMES, 1 - _STRAY_TIMES]).tolist() if times.size else self._guess(kind)
        return Loss(kind, self._first, self._last, start, end, rows, detail)

    def _guess(self, kind: LossKind) -> tuple[float, float]:
        if kind == "events":
            return self._first, self._last
        end = min(max(self._state.last_event.values(), default=self._last), self._last)
        return end - self._log.label_reach, end

    def _add(self, loss: Loss) -> None:
        self._log.add_loss(loss, self._model.problems_accepted_at)


def _repeats(rows: Batch) -> Ints:
    """Return the places of the rows that have the id of the row before, as another version's prediction has."""
    return np.flatnonzero(rows["id"][1:] == rows["id"][:-1]) + 1
