"""Reading buckets as they stand: their stored tables, and what the journal adds to them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from recallwatch.core.arrays import Ints
from recallwatch.core.errors import Conflict
from recallwatch.core.times import DAY, format_timestamp
from recallwatch.counts import keys, marks
from recallwatch.counts.marks import Marks
from recallwatch.counts.sources import Pick, Source
from recallwatch.counts.stack import Stack, in_groups
from recallwatch.counts.table import EMPTY, Table, merged, plainest
from recallwatch.counts.windows import Bucket, Span, floor_to
from recallwatch.reading.cache import StampedCache
from recallwatch.settings import MIB
from recallwatch.store import buckets, codec
from recallwatch.store.buckets import Listed, Stored
from recallwatch.store.codec import Damaged
from recallwatch.store.journal import Journal
from recallwatch.store.partition import Partition

Tables = tuple[Table, ...]  # one for each source asked for
Sources = tuple[Source, ...]

_FETCH_BYTES = 4 * MIB
_MERGE_ROWS = 300_000


def size_of(tables: Tables) -> int:
    return sum(table.nbytes for table in tables)


def added(stream: Iterable[Tables], layers: int) -> Tables:
    pending: list[Tables] = [(EMPTY,) * layers]
    rows = 0
    for tables in stream:
        pending.append(tables)
        rows += sum(map(len, tables))
        if rows > max(_MERGE_ROWS, sum(map(len, pending[0]))):
            pending, rows = [tuple(map(merged, zip(*pending, strict=True)))], 0
    return tuple(map(merged, zip(*pending, strict=True)))


def damage_notice(bucket: Bucket) -> str:
    day = format_timestamp(floor_to(bucket.start, DAY))[:10]
    return f"some stored counts of {day} are damaged; restore a backup, or delete that day's events and send them again"


class Numbered(NamedTuple):
    listed: Sequence[Listed]
    held: list[int]  # the last entry of the journal that each holds
    tables: Tables  # VERSION is a place in `listed`


class TableReader:
    """Reads some sources of one model, as of one copy of each partition's journal."""

    def __init__(self, journals: Mapping[Partition, Journal], sources: Sources, cache: StampedCache) -> None:
        self.journals, self.sources, self._cache = journals, sources, cache
        self.name = tuple(source.name for source in sources)
        self._in_step = True

    @property
    def may_be_kept(self) -> bool:
        """A bucket can be ahead of the journal's copy. That is a true answer, but no start for later changes."""
        return self._in_step and all(source.is_complete for source in self.sources)

    def listed(self, spans: Sequence[Span]) -> list[Listed]:
        """By start, with the buckets that only the journal knows of so far."""
        if not spans:
            return []
        found = buckets.listed(list(self.journals), spans)
        for partition, journal in self.journals.items():
            if journal.chunks:
                stored = {entry.bucket for entry in found if entry.partition is partition}
                found += [Listed(partition, bucket, b"") for bucket in journal.buckets(spans) if bucket not in stored]
        return sorted(found, key=lambda entry: entry.bucket.start)

    def lacking(self, source: Source, journal: Journal, spans: Ints) -> Iterator[tuple[Marks, Ints]]:
        """What the journal adds to the source, in pieces, with the start of each mark's bucket.

        `spans` has a row for each, in order of time: resolution, start, end, and the last entry that it already holds.
        """
        resolution, start, end, held = spans.T
        for layer in {_source_of(pick) for pick in source.picks}:
            for some in journal.after(int(held.min()), layer, int(start[0]), int(end[-1])):
                found = marks.joined([pick.of_marks(some) for pick in source.picks if _source_of(pick) == layer])
                if found.size:
                    times = found.times
                    span = np.searchsorted(start, times, side="right") - 1
                    lacked = (times < end[span]) & (found.columns["entry"] > held[span])
                    yield found.where(lacked), (times - times % resolution[span])[lacked]

    def each(self, listed: Sequence[Listed], keep: bool = True) -> Iterator[Tables]:
        """Each bucket's tables."""
        unmerged = {
            partition: [_ByStart(list(self.lacking(source, journal, spans)), source.signs) for source in self.sources]
            for partition, journal in self.journals.items()
            if journal.chunks and (spans := spans_of(partition, listed, [journal.merged] * len(listed))).size
        }
        for entry, (tables, held) in zip(listed, self.stored(listed, keep), strict=True):
            more = [found.table(entry.bucket.start, held) for found in unmerged.get(entry.partition, ())]
            yield tuple(map(merged, zip(tables, more, strict=True))) if more else tables

    def stored(self, listed: Sequence[Listed], keep: bool = False) -> Iterator[tuple[Tables, int]]:
        """Each bucket's tables without the journal, and the last entry that they hold.

        Those with a token are kept in the cache even without `keep`, since a write to one makes a sum start again.
        """
        known = [self._known(entry) for entry in listed]
        fetched = self._apart([entry for entry, one in zip(listed, known, strict=True) if not one], keep)
        return (one or next(fetched) for one in known)

    def numbered(self, listed: Sequence[Listed]) -> Iterator[Numbered]:
        """The buckets without the journal, many at a time."""
        for group in in_groups(self._fetched(listed), lambda pair: pair[1].rows):
            entries, found = zip(*group, strict=True)
            for entry, stored in group:
                journal = self.journals[entry.partition]
                self._in_step &= journal.merged <= stored.merged <= journal.position.last
            yield Numbered(entries, [stored.merged for stored in found], self._decoded(group))

    def _apart(self, listed: Sequence[Listed], keep: bool) -> Iterator[tuple[Tables, int]]:
        for entries, held, together in self.numbered(listed):
            apart = [
                {number: plainest(one.keys, one.values) for number, one in table.split(keys.VERSION)}
                for table in together
            ]
            for number, (entry, last) in enumerate(zip(entries, held, strict=True)):
                tables = tuple(found.get(number, EMPTY) for found in apart)
                if (keep or entry.token) and self.may_be_kept:
                    own = tuple(Table(table.keys, table.values.copy()) for table in tables)  # not to hold the others
                    value = (own, last, self.journals[entry.partition].position)
                    self._cache.put((entry[:2], self.name), entry.token, value, size_of(own))
                yield tables, last

    def _fetched(self, listed: Sequence[Listed]) -> Iterator[tuple[Listed, Stored]]:
        """A bounded amount at a time."""
        layers = sorted({pick.layer for source in self.sources for pick in source.picks})
        at, count = 0, 4
        while group := listed[at : at + count]:
            fetched = buckets.read(group, layers)
            yield from zip(group, fetched, strict=True)
            at += count
            count = min(max(_FETCH_BYTES // max([1, *(one.nbytes for one in fetched)]), 1), 4 * count, 256)

    def _known(self, entry: Listed) -> tuple[Tables, int] | None:
        journal = self.journals[entry.partition]
        if known := self._cache.get((entry[:2], self.name), entry.token):
            tables, held, position = known
            if held >= journal.merged and journal.follows(position):
                return tables, held
        return None

    def _decoded(self, group: list[tuple[Listed, Stored]]) -> Tables:
        def stack(pick: Pick, signs: bool) -> Stack:
            return codec.decode_all([blob for _, one in group for blob in one.parts(pick.layer)], pick.wants, signs)

        try:
            stacks = [[stack(pick, source.signs) for pick in source.picks] for source in self.sources]
        except Damaged:
            for one in group[:-1]:  # to name the one at fault
                self._decoded([one])
            raise Conflict(damage_notice(group[-1][0].bucket)) from None
        numbers = np.arange(len(group)).repeat(2)
        return tuple(source.of_stacks(own, numbers) for source, own in zip(self.sources, stacks, strict=True))


def spans_of(partition: Partition, listed: Sequence[Listed], held: Sequence[int]) -> Ints:
    """A partition's buckets, as `lacking` takes them."""
    own = [(*entry.bucket, last) for entry, last in zip(listed, held, strict=True) if entry.partition == partition]
    return np.array([(size, start, start + size, last) for size, start, last in own], dtype=np.int64)


def _source_of(pick: Pick) -> int:
    return marks.source_of(pick.layer)


class _ByStart:
    def __init__(self, pieces: list[tuple[Marks, Ints]], signs: bool) -> None:
        starts = np.concatenate([EMPTY.keys, *(starts for _, starts in pieces)])
        self._marks, self._signs, self._order = marks.joined([found for found, _ in pieces]), signs, np.argsort(starts)
        self._starts = starts[self._order]

    def table(self, start: int, after: int) -> Table:
        rows = self._order[slice(*self._starts.searchsorted([start, start + 1]))]
        if not rows.size:
            return EMPTY
        return self._marks.take(rows[self._marks.columns["entry"][rows] > after]).table(self._signs)
