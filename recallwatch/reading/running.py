"""Sums over many buckets that follow the journal and a sliding window, without reading those buckets again."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from recallwatch.core.arrays import Ints
from recallwatch.core.times import DAY, EARLIEST, HOUR, MINUTE
from recallwatch.counts import keys, marks
from recallwatch.counts.marks import Marks
from recallwatch.counts.table import EMPTY, Table, merged, run_starts
from recallwatch.counts.windows import Bucket, Span
from recallwatch.reading.tables import TableReader, Tables, added, spans_of
from recallwatch.store.activity import Activity, read_partitions
from recallwatch.store.buckets import Listed
from recallwatch.store.journal import Journal, Position

CELL_BITS = 28  # of a key of `ByBucket`. Above them is the bucket's start, in minutes.


@dataclass(frozen=True)
class Kept:
    spans: list[Span]
    positions: list[Position]  # of each partition's journal
    written: list[str]  # each partition's last commit that added straight to buckets
    tokens: frozenset[Listed]  # the buckets that such commits had written
    tables: Tables


def shape_of(spans: Sequence[Span], now: float) -> Hashable:
    """Stays the same as a window slides, and tells it from most others."""
    length = spans[-1].end - spans[0].start
    # The ragged ends of a window have under two days of hours, and under three hours of minutes.
    hours, minutes = (
        sum(span.end - span.start for span in spans if span.resolution == size) for size in (HOUR, MINUTE)
    )
    detail = (hours // (2 * DAY)).bit_length(), (minutes // (3 * HOUR)).bit_length()
    return *detail, round(4 * math.log2(length)), round(max(now - spans[-1].end, 0) / length)


class Running(ABC):
    def __init__(self, reader: TableReader, activity: Activity) -> None:
        self.reader, self.activity = reader, activity
        self._written = [partition.state.journal.written for partition in activity.partitions]

    @abstractmethod
    def of_stored(self, listed: Sequence[Listed]) -> Iterator[tuple[Tables, list[int]]]:
        """What some of the buckets add without the journal, and the last entry that each of them holds."""

    @abstractmethod
    def of_marks(self, found: Sequence[Marks], starts: Sequence[Ints]) -> Tables:
        """For each source: its marks, and the start of each one's bucket."""

    @abstractmethod
    def only(self, kept: Kept, tables: Tables, listed: list[Listed], staying: set[Bucket]) -> Tables | None:
        """Of `tables`, which hold `listed`, the share of `staying`. None if it is better to read that again."""

    def is_current(self, kept: Kept | None, spans: list[Span]) -> bool:
        """Whether the journal alone has all that is new, so that the buckets need not even be listed."""
        return kept is not None and (kept.spans, kept.written) == (spans, self._written) and self._follows(kept)

    def follow(self, kept: Kept | None, spans: list[Span], listed: list[Listed] | None = None) -> Kept:
        """The result for `spans`, from as much of `kept` as still holds."""
        positions = [journal.position for journal in self.reader.journals.values()]
        if kept and self.is_current(kept, spans):
            return Kept(spans, positions, self._written, kept.tokens, self._advanced(kept))
        listed = self.reader.listed(spans) if listed is None else listed
        tables, staying = None, set[Bucket]()
        if kept and self._follows(kept):
            before = listed if kept.spans == spans else self.reader.listed(kept.spans)
            rewritten = {entry.bucket for entry in kept.tokens ^ _with_tokens(before)}
            # The two listings are not of one moment, so their tokens are compared too.
            rewritten |= {entry.bucket for entry in set(before) ^ set(listed)}
            if staying := {entry.bucket for entry in before} - rewritten:
                tables = self.only(kept, self._advanced(kept), before, staying)
        fresh = self.of_buckets([entry for entry in listed if tables is None or entry.bucket not in staying])
        tables = fresh if tables is None else added([tables, fresh], len(fresh))
        return Kept(spans, positions, self._written, _with_tokens(listed), tables)

    def _follows(self, kept: Kept) -> bool:
        journals = self.reader.journals.values()
        return len(journals) == len(kept.positions) and all(
            journal.follows(position) for journal, position in zip(journals, kept.positions, strict=True)
        )

    def of_buckets(self, listed: Sequence[Listed]) -> Tables:
        reader, held = self.reader, list[int]()

        def stored() -> Iterator[Tables]:
            for tables, lasts in self.of_stored(listed):
                held.extend(lasts)
                yield tables

        tables = added(stored(), len(reader.sources))
        journals = [(partition, journal) for partition, journal in reader.journals.items() if journal.chunks]
        return self._with_marks(
            tables, [(journal, spans_of(partition, listed, held)) for partition, journal in journals]
        )

    def _advanced(self, kept: Kept) -> Tables:
        pairs = zip(self.reader.journals.values(), kept.positions, strict=True)
        behind = [(journal, position.last) for journal, position in pairs if journal.position != position]
        spans = [(journal, np.array([(*span, last) for span in kept.spans])) for journal, last in behind]
        return self._with_marks(kept.tables, spans)

    def _with_marks(self, tables: Tables, lacking: list[tuple[Journal, Ints]]) -> Tables:
        def changes() -> Iterator[Tables]:
            for journal, spans in (pair for pair in lacking if pair[1].size):
                streams = [self.reader.lacking(source, journal, spans) for source in self.reader.sources]
                for pieces in zip_longest(*streams, fillvalue=(marks.NO_MARKS, EMPTY.keys)):
                    found, starts = zip(*pieces, strict=True)
                    if any(some.size for some in found):
                        yield self.of_marks(found, starts)

        return tuple(map(merged, zip(tables, added(changes(), len(tables)), strict=True)))


def _with_tokens(listed: Sequence[Listed]) -> frozenset[Listed]:
    return frozenset(entry for entry in listed if entry.token)


class Total(Running):
    """Each source, summed over all the buckets."""

    def of_stored(self, listed: Sequence[Listed]) -> Iterator[tuple[Tables, list[int]]]:
        return ((tables, [held]) for tables, held in self.reader.stored(listed))

    def of_marks(self, found: Sequence[Marks], starts: Sequence[Ints]) -> Tables:
        return tuple(some.table(source.signs) for some, source in zip(found, self.reader.sources, strict=True))

    def only(self, kept: Kept, tables: Tables, listed: list[Listed], staying: set[Bucket]) -> Tables | None:
        leaving = [entry for entry in listed if entry.bucket not in staying]
        if kept.tokens != _with_tokens(listed) or len(leaving) > len(staying):
            return None
        if not leaving and self._are_whole(kept.spans, None):
            return tables
        taken = self.of_buckets(leaving)
        # What is taken away must be what was added. A bucket may have been written to or have expired meanwhile.
        if not self.reader.may_be_kept or not self._are_whole(kept.spans, kept.tokens):
            return None
        return added([tables, tuple(-table for table in taken)], len(tables))

    def _are_whole(self, spans: list[Span], tokens: frozenset[Listed] | None) -> bool:
        activity = self.activity if tokens is None else Activity(read_partitions(list(self.reader.journals)))
        dropped = activity.dropped
        if any(span.start < dropped.get(span.resolution, EARLIEST) for span in spans):
            return False
        return tokens is None or tokens == _with_tokens(self.reader.listed(spans))


class ByBucket(Running):
    """A linear reduction of each bucket, such as its decisions, in one table for each result.

    `reduce` must leave VERSION as it is, where it finds a number for the bucket, and put all else in CELL_BITS.
    """

    def __init__(self, reader: TableReader, activity: Activity, reduce: Callable[[Tables], Tables]) -> None:
        super().__init__(reader, activity)
        self._reduce = reduce

    def of_stored(self, listed: Sequence[Listed]) -> Iterator[tuple[Tables, list[int]]]:
        for entries, held, tables in self.reader.numbered(listed):
            yield self._dated(tables, np.array([entry.bucket.start for entry in entries])), held

    def of_marks(self, found: Sequence[Marks], starts: Sequence[Ints]) -> Tables:
        ordered, parts = np.sort(np.concatenate(starts)), []
        distinct = ordered[run_starts(ordered)]
        places = [np.searchsorted(distinct, start) for start in starts]
        for first in range(0, distinct.size, keys.VERSION.size):
            tables = []
            for some, place, source in zip(found, places, self.reader.sources, strict=True):
                here = (place >= first) & (place < first + keys.VERSION.size)
                numbered = some.keys[here] | (place[here] - first) << keys.VERSION.shift
                tables.append(some.where(here).rekeyed(numbered).table(source.signs))
            parts.append(self._dated(tuple(tables), distinct[first:]))
        return tuple(map(merged, zip(*parts, strict=True)))

    def only(self, kept: Kept, tables: Tables, listed: list[Listed], staying: set[Bucket]) -> Tables:
        minutes = _minutes(np.sort([bucket.start for bucket in staying]))

        def stays(table: Table) -> Table:
            bounds = np.searchsorted(table.keys, np.column_stack([minutes, minutes + 1]).ravel() << CELL_BITS)
            lengths = np.diff(bounds, prepend=0, append=len(table))
            return table.where(np.repeat(np.arange(lengths.size) % 2 == 1, lengths))

        return tuple(map(stays, tables))

    def _dated(self, tables: Tables, starts: Ints) -> Tables:
        return tuple(
            table.rekeyed(_minutes(starts)[keys.VERSION.of(table.keys)] << CELL_BITS | cells_of(table))
            for table in self._reduce(tables)
        )


def _minutes(starts: Ints) -> Ints:
    return (starts - EARLIEST) // MINUTE


def starts_of(table: Table) -> Ints:
    """The start of each row's bucket, in a table of `ByBucket`."""
    return (table.keys >> CELL_BITS) * MINUTE + EARLIEST


def cells_of(table: Table) -> Ints:
    return table.keys & ((1 << CELL_BITS) - 1)
