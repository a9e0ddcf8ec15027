"""The ids that a partition remembers, for joining labels and for spotting repeats.

An id has a row for each version that scored it, or one for a label that waits. Rows are packed about eight to a page,
and pages are fields of a few large hashes. That spreads Redis's cost of a field over several ids, whatever its listpack
settings. The number of pages grows by linear hashing, a few pages at a time, so the work for one id never grows.
"""

import math
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Ints
from recallwatch.counts.batch import Batch
from recallwatch.counts.table import run_starts, runs
from recallwatch.store.activity import read_partitions
from recallwatch.store.join import id_rows
from recallwatch.store.partition import Claim, Partition
from recallwatch.store.state import PartitionState, Removing

_IDS_PER_PAGE = 8
_PAGE_BYTES = 1024  # large rows have fewer neighbours, since a change to one rewrites them all
_SPLITS = 500  # pages that are split together, since a few cost nearly as much
_MOST_SPLITS = 25_000  # in one commit, which stays short even if the pages are far too full
PAGES_PER_KEY = 1 << 16  # about 25 MB, which a cluster can still move between nodes

Hashes = NDArray[np.uint64]


def hash_id(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode()) or 1


def partitions_of(hashes: Hashes, partitions: int) -> Hashes:
    # Pages go by the low bits.
    return (hashes >> np.uint64(40)) % np.uint64(partitions)


def _pages_of(hashes: Hashes, pages: int) -> Ints:
    size = 1 << (pages - 1).bit_length()
    page = (hashes & np.uint64(size - 1)).astype(np.int64)
    return np.where(page < pages, page, page - size // 2)


def _distinct(numbers: Ints) -> Ints:
    ascending = np.sort(numbers)
    return ascending[run_starts(ascending)]


def ids_within(state: PartitionState, size: int) -> float:
    """Return about how many ids a commit may touch without rewriting more than `size` bytes of pages."""
    if state.page_bytes <= size:
        return math.inf
    # An id's page holds its own rows, and an average page's worth of others.
    return size / (state.page_bytes / max(state.ids.held, 1) + state.page_bytes / state.pages)


def has_expired(rows: Batch, horizon: int, now: float | NDArray[np.float64]) -> Bools:
    return now >= rows["since"] + horizon + 1  # `since` was rounded down


def is_removed(rows: Batch, removals: Sequence[Removing]) -> Bools:
    """Return which rows a removal in progress has deleted, although they are still in their pages."""
    removed = np.zeros(rows.size, dtype=np.bool_)
    for removal in removals:
        chosen = (rows["removals"] < removal.number) & (rows["time"] >= removal.start) & (rows["time"] < removal.end)
        removed |= chosen if removal.versions is None else chosen & np.isin(rows["version"], removal.versions)
    return removed & ~rows["orphan"] if removals else removed


class PageRows(NamedTuple):
    """Rows of some pages, in the order of those pages and of their places in them."""

    data: id_rows.Bytes
    page: Ints
    start: Ints  # in `data`
    offset: Ints  # in the page
    length: Ints
    id: Hashes

    def rows(self) -> Batch:
        return id_rows.decode(self.data, self.start)

    def where(self, chosen: Bools) -> "PageRows":
        return PageRows(self.data, *(column[chosen] for column in self[1:]))  # type: ignore[arg-type]


class IdPages:
    """The pages that one commit works on. A result of `find` or `in_pages` is valid until the next `cut`."""

    def __init__(self, partition: Partition, state: PartitionState) -> None:
        self.count = state.pages
        self._partition = partition
        self._pages: dict[int, bytes] = {}
        self._stored_bytes = 0
        self._changed: list[Ints] = []

    def find(self, hashes: Hashes) -> PageRows:
        """Return the rows of these ids, which must be distinct."""
        numbers = _pages_of(hashes, self.count)
        order = np.argsort(numbers)  # memory is read several times faster in order
        return self._found(numbers[order], hashes[order])

    def in_pages(self, first: int, count: int) -> PageRows:
        return self._found(np.arange(first, min(first + count, self.count)))

    def cut(self, found: PageRows) -> None:
        pages = self._pages
        places = (found.page, found.offset, found.offset + found.length)
        for number, start, end in zip(*(column[::-1].tolist() for column in places), strict=True):
            page = pages[number]
            pages[number] = page[:start] + page[end:]
        self._changed.append(found.page)

    def add(self, rows: Batch) -> None:
        """Append rows to their pages, which must have been read already."""
        if rows.size:
            data, starts = id_rows.encode(rows)
            self._append(rows["id"], data, starts[:-1], starts[1:])

    def grow(self, ids: int, size: int) -> None:
        """Split pages to make room for `ids` ids of `size` bytes in total."""
        count = max(-(-ids // _IDS_PER_PAGE), min(size // _PAGE_BYTES, ids))
        count = min(count, self.count + _MOST_SPLITS)
        if count <= self.count + min(self.count // 100, _SPLITS):
            return
        found = self._found(_distinct(_pages_of(np.arange(self.count, count, dtype=np.uint64), self.count)))
        self.cut(moving := found.where(_pages_of(found.id, count) != found.page))
        self._pages.update(dict.fromkeys(range(self.count, count), b""))
        self.count = count
        self._append(moving.id, moving.data.tobytes(), moving.start, moving.start + moving.length)

    def write(self, claim: Claim) -> None:
        claim.state.pages = self.count
        claim.state.page_bytes += sum(map(len, self._pages.values())) - self._stored_bytes
        for key, numbers in self._by_key(_distinct(np.concatenate([*self._changed, np.zeros(0, np.int64)]))):
            pages = list(map(self._pages.__getitem__, numbers))
            pairs: list[bytes] = [b""] * (2 * sum(map(bool, pages)))
            pairs[::2], pairs[1::2] = [b"%d" % number for number in compress(numbers, pages)], filter(None, pages)
            claim.write("HSET", key, pairs)
            if not all(pages):
                claim.write("HDEL", key, [number for number, page in zip(numbers, pages, strict=True) if not page])

    def _append(self, hashes: Hashes, data: bytes, starts: Ints, ends: Ints) -> None:
        pages, numbers = self._pages, _pages_of(hashes, self.count)
        order = np.sort(numbers * numbers.size + np.arange(numbers.size)) % max(numbers.size, 1)
        for number, start, end in zip(*(column[order].tolist() for column in (numbers, starts, ends)), strict=True):
            pages[number] += data[start:end]
        self._changed.append(numbers)

    def _found(self, numbers: Ints, hashes: Hashes | None = None) -> PageRows:
        """Return the rows in the ascending pages `numbers`: all, or in page `numbers[i]` those of id `hashes[i]`."""
        distinct = numbers[run_starts(numbers)]
        page = distinct.searchsorted(numbers)
        pages = self._fetched(distinct.tolist())
        data = np.frombuffer(b"".join(pages), np.uint8)
        limits = np.append(0, np.cumsum(np.fromiter(map(len, pages), np.int64, len(pages))))
        which, start, length, ids = id_rows.walk(data, limits[page], limits[page + 1])
        rows = np.arange(ids.size) if hashes is None else np.flatnonzero(ids == hashes[which])
        rows = rows[np.argsort(start[rows])]
        owner, start = page[which[rows]], start[rows]
        return PageRows(data, distinct[owner], start, start - limits[owner], length[rows], ids[rows])

    def _fetched(self, ascending: list[int]) -> list[bytes]:
        known = self._pages
        wanted = [number for number in ascending if number not in known] if known else ascending
        calls = [("HMGET", key, *numbers) for key, numbers in self._by_key(wanted)]
        pages = [page or b"" for reply in self._partition.read(calls) for page in reply] if calls else []
        self._stored_bytes += sum(map(len, pages))
        known.update(zip(wanted, pages, strict=True))
        return pages if wanted is ascending else list(map(known.__getitem__, ascending))

    def _by_key(self, ascending: Ints | list[int]) -> list[tuple[str, list[int]]]:
        numbers = np.asarray(ascending, dtype=np.int64)
        groups = runs(numbers // PAGES_PER_KEY)
        return [(self._partition.key(f"pages:{key}"), numbers[span].tolist()) for key, span in groups]


def look_up(partitions: Sequence[Partition], id_hash: int) -> Batch:
    """Return an id's rows. The batch is empty if the id is unknown."""
    hashes = np.array([id_hash], dtype=np.uint64)
    return look_up_all(partitions[partitions_of(hashes, len(partitions))[0]], hashes)


def look_up_all(partition: Partition, hashes: Hashes) -> Batch:
    """Return the rows that one partition holds for these distinct ids."""
    state = read_partitions([partition])[0].state
    while True:
        rows = IdPages(partition, state).find(hashes).rows()
        # A commit between the two reads may have split an id's page.
        if np.isin(hashes, rows["id"]).all() or state.pages == (state := read_partitions([partition])[0].state).pages:
            return rows.where(~is_removed(rows, state.removing))
