"""Merging a partition's journal into its buckets, a few days at a time."""

import math
from collections.abc import MutableMapping

import numpy as np

from recallwatch.core.times import DAY, EARLIEST, HOUR, LATEST, MINUTE
from recallwatch.counts import deltas
from recallwatch.counts.deltas import Changes
from recallwatch.counts.windows import RESOLUTIONS, Floors, retention_floors
from recallwatch.store import buckets, journal
from recallwatch.store.partition import Claim, Partition
from recallwatch.store.state import JournalState, Merge, PartitionState

# A merge costs about the same however few marks it brings, but a reader that starts cold must fetch them all.
_MOST_MARKS = 2_000_000  # unmerged marks that start a merge
_MOST_ENTRIES = 3000  # unmerged entries that start a merge
_MOST_SECONDS = 20 * MINUTE  # the age of the oldest unmerged entry that starts a merge
_MOST_MARKS_A_DAY = 300_000  # a step takes whole days, and needs memory for them
_BACKFILL_MARKS = 100_000  # this many unmerged marks are treated as a backfill
_QUIET_SECONDS = 5  # a backfill is merged once no entry has come for this long
_KEPT_SECONDS = 2 * MINUTE  # merged entries stay this long, for readers who have yet to fetch them
_STEP_MARKS = 150_000  # per merge step, rounded up to a whole day
_STEP_BUCKETS = 300  # likewise

# A worker's cache of the marks of each merge in progress, by merge token, so that each step need not fetch them.
Merges = MutableMapping[str, Changes]


def is_full(log: JournalState) -> bool:
    return (
        log.marks >= _MOST_MARKS
        or log.last - (log.merge.through if log.merge else log.merged) >= _MOST_ENTRIES
        or max(log.busy_days.values(), default=0) >= _MOST_MARKS_A_DAY
    )


def merge_due(state: PartitionState, idle: bool = True) -> float:
    """Return when the next merge step is due: 0 for now, or infinity if none is needed."""
    log = state.journal
    if log.merge:
        return 0
    if removal := state.clearing:
        return 0 if log.merged < removal.through else math.inf
    if log.last == log.merged:
        return math.inf
    if is_full(log):
        return 0
    after_backfill = log.last_at + _QUIET_SECONDS if idle and log.marks >= _BACKFILL_MARKS else math.inf
    return min(log.first_at + _MOST_SECONDS, after_backfill)


def deletion_due(log: JournalState) -> float:
    return log.merged_at + _KEPT_SECONDS if log.deleted < log.merged else math.inf


def merge_step(partition: Partition, claim: Claim, now: float, merges: Merges) -> None:
    """Merge the next few days. Call this before the turn appends its own entry, since it reads the stored journal."""
    state, log = claim.state, claim.state.journal
    if not log.merge:
        # What came after a removal must stay out of the buckets until the removal has cleared them.
        log.merge = Merge(claim.next_token.decode(), state.clearing.through if state.clearing else log.last, EARLIEST)
        if log.merge.through == log.last:
            log.marks, log.busy_days = 0, {}
        journal.delete_merged(partition, claim)
    merge = log.merge
    changes = merges.pop(merge.token, None) or _by_time(journal.marks_of(partition, log.merged, merge.through))
    # Skip only what was already past retention on arrival. Everything else is merged, since a removal may need it.
    floors = retention_floors([math.inf] * len(RESOLUTIONS), now, state.dropped)
    rest = _between(changes, merge.day, LATEST)
    end = _step_end(rest, floors)
    if end is None:
        log.merged, log.merged_at, log.merge = merge.through, now, None
    else:
        merge.day, merges[merge.token] = end, changes
    buckets.merge(partition, claim, deltas.by_bucket(_between(rest, EARLIEST, end or LATEST), floors))


def _by_time(changes: Changes) -> Changes:
    return {layer: marks.take(np.argsort(marks.columns["minute"])) for layer, marks in changes.items()}


def _between(changes: Changes, start: int, end: int) -> Changes:
    limits = np.array([start // MINUTE, min(end // MINUTE, deltas.LAST_MINUTE)], dtype=np.int32)
    return {layer: marks.part(*marks.columns["minute"].searchsorted(limits)) for layer, marks in changes.items()}


def _step_end(changes: Changes, floors: Floors) -> int | None:
    """Return the start of the first day to leave for a later step, or None if this step can finish the merge."""
    times = max(changes.values(), key=lambda marks: marks.size).part(0, _STEP_MARKS + 1).times
    touched = np.where(times >= floors[MINUTE], times, times // HOUR * HOUR)
    last = min(_STEP_MARKS, *np.flatnonzero(np.diff(touched))[_STEP_BUCKETS : _STEP_BUCKETS + 1].tolist(), times.size)
    return int(times[last]) // DAY * DAY + DAY if last < times.size else None
