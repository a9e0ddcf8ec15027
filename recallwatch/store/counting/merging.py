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
_MOST_MARKS, _MOST_ENTRIES, _MOST_SECONDS = 2_000_000, 3000, 20 * MINUTE
_MOST_MARKS_A_DAY = 300_000  # a step takes whole days, and needs memory for them
_BACKFILL_MARKS, _QUIET_SECONDS = 100_000, 5  # so many do not wait once nothing more comes
_KEPT_SECONDS = 2 * MINUTE  # merged entries stay this long, for readers who have yet to fetch them
_STEP_MARKS, _STEP_BUCKETS = 150_000, 300

# The marks of the merges that a worker is at, by their tokens, so that it need not fetch them for each step.
Merges = MutableMapping[str, Changes]


def is_full(log: JournalState) -> bool:
    return (
        log.marks >= _MOST_MARKS
        or log.last - (log.merge.through if log.merge else log.merged) >= _MOST_ENTRIES
        or max(log.busy_days.values(), default=0) >= _MOST_MARKS_A_DAY
    )


def merge_due(state: PartitionState, idle: bool = True) -> float:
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
    """It reads the stored journal, so it comes before this turn's own entry."""
    state, log = claim.state, claim.state.journal
    if not log.merge:
        # What came after a removal must stay out of the buckets until the removal has cleared them.
        log.merge = Merge(claim.next_token.decode(), state.clearing.through if state.clearing else log.last, EARLIEST)
        if log.merge.through == log.last:
            log.marks, log.busy_days = 0, {}
        journal.delete_merged(partition, claim)
    merge = log.merge
    changes = merges.pop(merge.token, None) or _by_time(journal.marks_of(partition, log.merged, merge.through))
    # What was past its retention when it came is noted as dropped. All else is kept, since a removal may need it.
    floors = retention_floors([math.inf] * len(RESOLUTIONS), now, state.dropped)
    rest = _between(changes, merge.day, LATEST)
    end = _step_end(rest, floors)
    if end is None:
        log.merged, log.merged_at, log.merge = merge.through, now, None
    else:
        merge.day, merges[merge.token] = end, changes
    buckets.merge(partition, claim, deltas.by_bucket(_between(rest, EARLIEST, end or LATEST), floors))


def _by_time(changes: Changes) -> Changes:
    return {layer: found.take(np.argsort(found.columns["minute"])) for layer, found in changes.items()}


def _between(changes: Changes, start: int, end: int) -> Changes:
    limits = np.array([start // MINUTE, min(end // MINUTE, deltas.LAST_MINUTE)], dtype=np.int32)
    return {layer: found.part(*found.columns["minute"].searchsorted(limits)) for layer, found in changes.items()}


def _step_end(changes: Changes, floors: Floors) -> int | None:
    """The start of the first day that is left for a later step."""
    times = max(changes.values(), key=lambda found: found.size).part(0, _STEP_MARKS + 1).times
    touched = np.where(times >= floors[MINUTE], times, times // HOUR * HOUR)
    last = min(_STEP_MARKS, *np.flatnonzero(np.diff(touched))[_STEP_BUCKETS : _STEP_BUCKETS + 1].tolist(), times.size)
    return int(times[last]) // DAY * DAY + DAY if last < times.size else None
