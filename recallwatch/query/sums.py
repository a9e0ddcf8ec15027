"""The one read engine.

A request states its needs. Each is a linear function of some buckets, so its result is cached and then kept up to date
from the journal as labels land and its window slides. The buckets that still have to be read are read in one pass.
"""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any, Generic, TypeVar

import numpy as np

from recallwatch.core.arrays import Ints, narrowed
from recallwatch.core.times import DAY, EARLIEST, HOUR, MINUTE
from recallwatch.counts import deltas, keys
from recallwatch.counts.deltas import CountDeltas
from recallwatch.counts.sources import CountSource
from recallwatch.counts.table import EMPTY, Table, merged, plainest, run_starts
from recallwatch.counts.windows import Bucket, Span
from recallwatch.query.abandonment import stop_if_abandoned
from recallwatch.query.buckets import BucketReader, unmerged
from recallwatch.store.activity import Activity, read_partitions
from recallwatch.store.buckets import BucketRef
from recallwatch.store.journal import Journal, JournalPosition

Result = TypeVar("Result", covariant=True)
State = TypeVar("State")
Tables = tuple[Table, ...]

CELL_BITS = 28  # of a key of `Reduced`. Above them is the bucket's start, in minutes.
_MERGE_BYTES = 24 << 20  # of partial results that may gather before they are added up


class Fold(ABC, Generic[State]):
    """A way to combine buckets. It must be linear, so that it can be applied to changes as well."""

    name: Hashable  # tells it from every other fold

    @abstractmethod
    def of_buckets(self, tables: Tables, starts: Ints) -> State:
        """Fold a table for each source, in which VERSION is a place in the buckets' `starts`."""

    @abstractmethod
    def add(self, parts: Sequence[State]) -> State: ...

    @abstractmethod
    def nbytes(self, state: State) -> int: ...

    def only(self, state: State, starts: list[int]) -> State | None:
        """Return the share of the buckets with these starts, or None if the fold does not keep buckets apart."""
        return None

    def of_changes(
        self, changes: Sequence[CountDeltas], starts: Sequence[Ints], sources: Sequence[CountSource]
    ) -> State:
        """Fold each source's changes from the journal. `starts` has the start of each change's bucket."""
        ordered, parts = np.sort(np.concatenate(starts)), []
        distinct = ordered[run_starts(ordered)]
        places = [np.searchsorted(distinct, start) for start in starts]
        for first in range(0, distinct.size, keys.VERSION.size):
            tables = []
            for some, place, source in zip(changes, places, sources, strict=True):
                here = (place >= first) & (place < first + keys.VERSION.size)
                numbered = some.keys[here] | (place[here] - first) << keys.VERSION.shift
                tables.append(some.where(here).rekeyed(numbered).table(source.signs))
            parts.append(self.of_buckets(tuple(tables), distinct[first:]))
        return self.add(parts)


class Total(Fold[Table]):
    """Sums one source over all the buckets."""

    name = "total"

    def of_buckets(self, tables: Tables, starts: Ints) -> Table:
        parts = [plainest(part.keys, part.values) for _, part in tables[0].split(keys.VERSION)]
        total = parts[0] if len(parts) == 1 else merged(parts)
        return Table(total.keys, narrowed(total.values))  # until `add` sums the parts, which may be many

    def of_changes(
        self, changes: Sequence[CountDeltas], starts: Sequence[Ints], sources: Sequence[CountSource]
    ) -> Table:
        return changes[0].table(sources[0].signs)

    def add(self, parts: Sequence[Table]) -> Table:
        return merged(parts)

    def nbytes(self, state: Table) -> int:
        return state.nbytes


class ByBucket(Fold[dict[int, Table]]):
    """Holds one source's table for each bucket, by its start. They are many, so they are held in narrow integers."""

    name = "by bucket"

    def of_buckets(self, tables: Tables, starts: Ints) -> dict[int, Table]:
        parts = ((at, plainest(part.keys, part.values)) for at, part in tables[0].split(keys.VERSION))
        # Each partition has a bucket of its own for one start, so these must be added.
        return self.add([{int(starts[at]): Table(part.keys, narrowed(part.values).copy())} for at, part in parts])

    def add(self, parts: Sequence[dict[int, Table]]) -> dict[int, Table]:
        if len(parts) == 1:
            return parts[0]
        found: dict[int, Table] = {}
        for start, table in (item for part in parts for item in part.items()):
            if start in found:
                total = merged([found[start], table])
                table = Table(total.keys, narrowed(total.values))
            found[start] = table
        return found

    def nbytes(self, state: dict[int, Table]) -> int:
        return sum(table.nbytes for table in state.values())

    def only(self, state: dict[int, Table], starts: list[int]) -> dict[int, Table]:
        return {start: state[start] for start in starts if start in state}


@dataclass(frozen=True)
class Reduced(Fold[Tables]):
    """Shrinks each bucket to a few cells, such as its decisions, and holds all buckets in one table for each result.

    `reduce` must leave VERSION as it is, where it finds the bucket's number, and put all else in CELL_BITS.
    """

    name: Hashable
    reduce: Callable[[Tables], Tables]
    results: int  # how many tables `reduce` gives

    def of_buckets(self, tables: Tables, starts: Ints) -> Tables:
        minutes = _minutes(starts) << CELL_BITS
        return tuple(one.rekeyed(minutes[keys.VERSION.of(one.keys)] | cells_of(one)) for one in self.reduce(tables))

    def add(self, parts: Sequence[Tables]) -> Tables:
        return tuple(merged([part[at] for part in parts]) for at in range(self.results))

    def nbytes(self, state: Tables) -> int:
        return sum(table.nbytes for table in state)

    def only(self, state: Tables, starts: list[int]) -> Tables:
        minutes = _minutes(np.sort(starts))
        edges = np.column_stack([minutes, minutes + 1]).ravel() << CELL_BITS

        def staying(table: Table) -> Table:
            lengths = np.diff(np.searchsorted(table.keys, edges), prepend=0, append=len(table))
            return table.where(np.repeat(np.arange(lengths.size) % 2 == 1, lengths))

        return tuple(map(staying, state))


def _minutes(starts: Ints) -> Ints:
    return (starts - EARLIEST) // MINUTE


def starts_of(table: Table) -> Ints:
    """Return the start of each row's bucket, in a table of `Reduced`."""
    return (table.keys >> CELL_BITS) * MINUTE + EARLIEST


def cells_of(table: Table) -> Ints:
    return table.keys & ((1 << CELL_BITS) - 1)


TOTAL, BY_BUCKET = Total(), ByBucket()


@dataclass(frozen=True, eq=False)
class Need(Generic[Result]):
    """What a request wants of the stored counts.

    `finish` makes the result from the fold's state, followed by the results of the needs in `also`.
    """

    spans: Sequence[Span]
    sources: Sequence[CountSource]
    fold: Fold[Any]
    finish: Callable[..., Result]
    also: "tuple[Need[Any], ...]" = ()


def cache_key(need: Need[Any], spans: Sequence[Span], now: float) -> Hashable:
    """Return a key that stays the same as a window slides, and that tells it from most other windows."""
    length = spans[-1].end - spans[0].start
    hours, minutes = (
        sum(span.end - span.start for span in spans if span.resolution == size) for size in (HOUR, MINUTE)
    )
    # The ragged ends of a window have under two days of hours, and under three hours of minutes.
    detail = (hours // (2 * DAY)).bit_length(), (minutes // (3 * HOUR)).bit_length()
    shape = *detail, round(4 * math.log2(length)), round(max(now - spans[-1].end, 0) / length)
    return need.fold.name, *((source.name, source.signs) for source in need.sources), shape


@dataclass(frozen=True)
class CachedSum:
    spans: list[Span]
    positions: list[JournalPosition]  # of each partition's journal
    written: list[str]  # each partition's last commit that added straight to buckets
    tokens: frozenset[BucketRef]  # the buckets that such commits had written
    state: Any


class RunningSum:
    """Brings one need's result up to date, from as much of a cached one as still holds."""

    def __init__(self, need: Need[Any], spans: list[Span], reader: BucketReader, activity: Activity) -> None:
        self.need, self.spans, self._reader, self._activity = need, spans, reader, activity
        self._written = [partition.state.journal.written for partition in activity.partitions]
        self.unread: list[BucketRef] = []  # the buckets that `read_buckets` must add
        self._tokens: frozenset[BucketRef] = frozenset()
        self._parts: list[Any] = []
        self._pending_bytes = 0

    def is_current(self, cached: CachedSum | None) -> bool:
        """Return whether the journal has all that is new, so that the buckets need not even be listed."""
        is_same = cached is not None and (cached.spans, cached.written) == (self.spans, self._written)
        return is_same and self._continues(cached)

    def start(self, cached: CachedSum | None, refs: list[BucketRef] | None = None) -> "RunningSum":
        """Take over what still holds of `cached`, and note the buckets that remain. `refs` lists those of the spans."""
        if cached and self.is_current(cached):
            self._parts, self._tokens = [self._caught_up(cached)], cached.tokens
            return self
        refs = self._reader.listed(self.spans) if refs is None else refs
        self.unread, self._tokens = refs, _with_tokens(refs)
        if cached and self._continues(cached):
            before = refs if cached.spans == self.spans else self._reader.listed(cached.spans)
            # The two listings are not of one moment, so their tokens are compared too.
            changed = {ref.bucket for ref in (cached.tokens ^ _with_tokens(before)) | (set(before) ^ set(refs))}
            staying = {ref.bucket for ref in before} - changed
            if staying and (state := self._share_of(staying, cached, before)) is not None:
                self._parts, self.unread = [state], [ref for ref in refs if ref.bucket not in staying]
        return self

    def add(self, part: Any) -> None:
        fold = self.need.fold
        self._parts.append(part)
        self._pending_bytes += fold.nbytes(part)
        if self._pending_bytes > _MERGE_BYTES and self._pending_bytes > fold.nbytes(self._parts[0]):
            self._parts, self._pending_bytes = [fold.add(self._parts)], 0

    def add_changes(self, journal: Journal, spans: Ints) -> None:
        """Add the journal's changes to these spans, which are rows as `unmerged` takes them."""
        streams = [unmerged(source, journal, spans) for source in self.need.sources]
        for pieces in zip_longest(*streams, fillvalue=(deltas.NO_DELTAS, EMPTY.keys)):
            changes, starts = zip(*pieces, strict=True)
            if any(some.size for some in changes):
                self.add(self.need.fold.of_changes(changes, starts, self.need.sources))

    def result(self) -> CachedSum:
        positions = [journal.position for journal in self._reader.journals.values()]
        state = self.need.fold.add(self._parts)
        return CachedSum(self.spans, positions, self._written, self._tokens, state)

    def _continues(self, cached: CachedSum | None) -> bool:
        """Return whether each journal goes on from where the cached sum left it. After a failover it may not."""
        journals = self._reader.journals.values()
        if cached is None or len(journals) != len(cached.positions):
            return False
        return all(journal.follows(position) for journal, position in zip(journals, cached.positions, strict=True))

    def _caught_up(self, cached: CachedSum) -> Any:
        """Return the cached state, with the journal entries that are new to it."""
        changes = RunningSum(self.need, cached.spans, self._reader, self._activity)
        for journal, position in zip(self._reader.journals.values(), cached.positions, strict=True):
            if journal.position != position:
                changes.add_changes(journal, np.array([(*span, position.last) for span in cached.spans]))
        return self.need.fold.add([cached.state, changes.result().state]) if changes._parts else cached.state

    def _share_of(self, staying: set[Bucket], cached: CachedSum, before: list[BucketRef]) -> Any:
        """Return the cached state for the buckets that stay in the window, or None if they must be read again."""
        if self.need.fold is not TOTAL:
            return self.need.fold.only(self._caught_up(cached), [bucket.start for bucket in staying])
        leaving = RunningSum(self.need, cached.spans, self._reader, self._activity)
        leaving.unread = [ref for ref in before if ref.bucket not in staying]
        if cached.tokens != _with_tokens(before) or len(leaving.unread) > len(staying):
            return None
        if not leaving.unread:
            return self._caught_up(cached) if _are_retained(cached.spans, self._activity) else None
        read_buckets(self._reader, [leaving])
        # What is subtracted must be what was added. A bucket may have been written to or have expired meanwhile.
        now = Activity(read_partitions(list(self._reader.journals)))
        is_unchanged = _are_retained(cached.spans, now) and cached.tokens == _with_tokens(
            self._reader.listed(cached.spans)
        )
        if not (is_unchanged and may_be_cached(self._reader, [leaving])):
            return None
        return merged([self._caught_up(cached), -leaving.result().state])


def _with_tokens(refs: Sequence[BucketRef]) -> frozenset[BucketRef]:
    return frozenset(ref for ref in refs if ref.token)


def _are_retained(spans: list[Span], activity: Activity) -> bool:
    dropped = activity.dropped
    return all(span.start >= dropped.get(span.resolution, EARLIEST) for span in spans)


def may_be_cached(reader: BucketReader, sums: Sequence[RunningSum]) -> bool:
    return reader.in_step and all(source.is_complete for one in sums for source in one.need.sources)


def read_buckets(reader: BucketReader, sums: Sequence[RunningSum]) -> None:
    """Add to each sum its unread buckets. A bucket that several need is fetched and decoded once."""
    users: dict[BucketRef, list[RunningSum]] = defaultdict(list)
    for one in sums:
        for ref in one.unread:
            users[ref].append(one)
    shared: dict[tuple[RunningSum, ...], list[BucketRef]] = defaultdict(list)
    for ref, its_users in users.items():
        shared[tuple(its_users)].append(ref)

    last_merged: dict[BucketRef, int] = {}
    for group, refs in shared.items():
        for decoded in reader.decoded(refs, [source for one in group for source in one.need.sources]):
            stop_if_abandoned()
            last_merged.update(zip(decoded.refs, decoded.merged, strict=True))
            starts = np.array([ref.bucket.start for ref in decoded.refs])
            for one in group:
                one.add(one.need.fold.of_buckets(tuple(map(decoded.table, one.need.sources)), starts))
    for partition, journal in reader.journals.items():
        for one in sums if journal.chunks else ():
            own = [(*ref.bucket, last_merged[ref]) for ref in one.unread if ref.partition == partition]
            if own:
                one.add_changes(journal, np.array([(size, start, start + size, last) for size, start, last in own]))
