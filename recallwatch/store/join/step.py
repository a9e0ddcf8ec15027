"""The join in a worker's turn: matches new rows to remembered ids, and sweeps out the expired ones."""

import math
from dataclasses import dataclass

import numpy as np

from recallwatch.core.arrays import Bools, Floats
from recallwatch.core.times import HOUR
from recallwatch.counts.annotations import with_class_labels
from recallwatch.counts.batch import Batch
from recallwatch.counts.pairs import Pairs, left_behind, pairs_of
from recallwatch.schema.catalog import Model
from recallwatch.store.join import rules
from recallwatch.store.join.pages import IdPages, has_expired, is_removed
from recallwatch.store.partition import Claim, Partition
from recallwatch.store.state import PartitionState

_SWEEP_PAGES = 4000
_SWEEPS_PER_HORIZON = 50  # so an id outstays its horizon in memory by about 2%
_FORGOTTEN_AT_ONCE = 0.1  # of the time that the held ids span, since each sweep reads every page
_YOUNGEST_FOR_MEMORY = HOUR  # younger ids stay when memory is short, as something else must then be filling it
_WORTH_FORGETTING = 0.001  # of the store's memory; a partition with fewer ids than that frees nothing


@dataclass(frozen=True)
class IdRoom:
    """How much room there is for ids."""

    max_ids: float = math.inf  # of each model
    short_of_bytes: int | None = None  # the store's memory, if it is nearly full

    def cutoff(self, state: PartitionState, model: Model, now: float) -> int | None:
        """Return the time before which a partition must now forget its ids early, or None if it need not."""
        oldest = state.sweep.oldest
        if not model.has_auto_horizon or oldest is None or state.sweep.page or oldest < state.forget_before:
            return None
        cutoff = int(oldest + _FORGOTTEN_AT_ONCE * (now - oldest)) + 1
        if state.ids.held > self.max_ids / model.settings.partitions:
            return cutoff if cutoff <= now else None
        is_large = self.short_of_bytes and state.page_bytes > _WORTH_FORGETTING * self.short_of_bytes
        return cutoff if is_large and cutoff < now - _YOUNGEST_FOR_MEMORY else None


class JoinStep:
    def __init__(self, partition: Partition, claim: Claim, model: Model) -> None:
        self._claim, self._state, self._model = claim, claim.state, model
        self._pages = IdPages(partition, claim.state)
        self.changes: list[Batch] = []  # the events to count and to take back
        self.pairs: list[Pairs] = []  # the same, of the ids that several versions scored

    def take(self, sent: Batch) -> rules.JoinResult:
        """Join rows to the remembered ids, and collect the changes to counts. Every row must have an id."""
        state, pages = self._state, self._pages
        # Grow first, so that new ids go straight to the pages that they will stay in.
        new = sent.size - int(sent["is_label"].sum())
        pages.grow(state.ids.held + new, state.page_bytes + sent["scores"].nbytes + sent["annotations"].nbytes)
        hashes = np.sort(sent["id"])
        found = pages.find(hashes[np.append(True, hashes[1:] != hashes[:-1])])
        held = found.rows()
        held = held.where(~self._forget(held, self._first_arrivals(held, sent)))
        joined = rules.join(held, sent, len(self._model.epochs) - 1, state.ids)
        pages.cut(found)
        pages.add(
            joined.stored.with_columns(removals=np.full(joined.after.size, state.removals * bool(state.removing)))
        )
        self.changes.append(joined.changes())
        self.pairs += [pairs_of(joined.before, joined.left, -1), pairs_of(joined.after, joined.came, 1)]
        if state.sweep.oldest is None:
            state.sweep.oldest = int(sent["arrival"].min())
        return joined

    def sweep(self, now: float) -> None:
        """Sweep the next pages for expired and removed ids. A split moves rows only forward, so none is missed."""
        state, sweep = self._state, self._state.sweep
        if not sweep.page:
            sweep.started = sweep.oldest_seen = int(now)
            sweep.removals = state.removals
        found = self._pages.in_pages(sweep.page, _SWEEP_PAGES)
        rows = found.rows()
        self._pages.cut(found.where(gone := self._forget(rows, now)))
        sweep.oldest_seen = int(rows["since"][~gone].min(initial=int(sweep.oldest_seen)))
        sweep.page += _SWEEP_PAGES
        if sweep.page >= self._pages.count:
            sweep.page, sweep.oldest = 0, sweep.oldest_seen if state.ids.held else None
            for removal in state.removing:
                removal.has_ids &= removal.number > sweep.removals

    def finish(self) -> None:
        self._pages.grow(self._state.ids.held, self._state.page_bytes)
        self._pages.write(self._claim)

    def _has_expired(self, rows: Batch, now: Floats | float) -> Bools:
        return has_expired(rows, self._model.id_lifetime, now) | (rows["since"] < self._state.forget_before)

    def _first_arrivals(self, held: Batch, sent: Batch) -> Floats | float:
        """Return the time to check each held row's expiry at: when its id first arrived in this commit."""
        latest = float(sent["arrival"].max())
        if not self._has_expired(held, latest).any():
            return latest
        ids, first = np.unique(sent["id"], return_index=True)
        return sent["arrival"][first[np.searchsorted(ids, held["id"])]]

    def _forget(self, rows: Batch, now: Floats | float) -> Bools:
        """Return which rows are removed or expired, and update the id counts. `rows` must hold whole ids."""
        removed, rows = is_removed(rows, self._state.removing), with_class_labels(rows)
        if removed.any():
            rules.remove(rows, removed, self._state.ids)
            unbounded = [removal for removal in self._state.removing if removal.at_all_times]
            self.pairs.append(left_behind(rows, removed, is_removed(rows, unbounded)))
        expired = self._has_expired(rows, now) & ~removed
        if expired.any():
            self.changes.append(rules.expire(rows.where(expired), self._state.ids))
        return removed | expired


def sweep_due(state: PartitionState, model: Model) -> float:
    sweep = state.sweep
    if sweep.page or any(removal.has_ids for removal in state.removing):
        return 0
    if sweep.oldest is None:
        return float("inf")
    if sweep.oldest < state.forget_before:
        return 0
    return max(sweep.oldest + model.id_lifetime + 1, sweep.started + model.id_lifetime / _SWEEPS_PER_HORIZON)
