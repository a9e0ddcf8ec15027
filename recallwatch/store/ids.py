"""The ids that a partition remembers, for joining labels and for spotting repeats.

Records are packed about six to a page, a MessagePack map from id hash to record, and pages are fields of a few large
hashes. That spreads Redis's cost of a field over several ids, whatever its listpack settings. The number of pages
grows by linear hashing, a few pages at a time, so the work for one id never grows.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from recallwatch.core.arrays import Bools, Ints
from recallwatch.core.table import runs
from recallwatch.store.activity import read_shards
from recallwatch.store.shard import Claim, Shard

_IDS_PER_PAGE = 6
_OPEN_PAGES = 500
_PAGES_PER_KEY = 1 << 16  # about 20 MB, which a cluster can still move between nodes

Hashes = NDArray[np.uint64]


class Prediction(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    time: int
    score: float | bytes  # for a model with classes, the bytes of its `SCORED` items
    version: int = 0
    combination: int = 0
    epoch: int = 0
    weight: float | None = None
    observable: bool = True


class Record(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    since: int  # when its horizon began
    predictions: list[Prediction]  # one for each version
    label: int | bytes | None = None  # for a multilabel model, the bytes of the true classes' numbers
    label_time: int | None = None  # in microseconds: of the latest label, which may have been a retraction
    known_at: int | None = None  # when this label was first known, unless it came inside an event

    def has_expired(self, horizon: int, now: float) -> bool:
        return now >= self.since + horizon + 1  # `since` was rounded down


Page = dict[int, Any]  # a Record, or the msgspec.Raw of one that has not been opened

_encode = msgspec.msgpack.Encoder().encode
_decode_page: Callable[[bytes], Page] = msgspec.msgpack.Decoder(dict[int, msgspec.Raw]).decode
_decode_record = msgspec.msgpack.Decoder(Record).decode


def hash_id(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode()) or 1


def partitions_of(hashes: Hashes, partitions: int) -> Hashes:
    # Pages go by the low bits.
    return (hashes >> np.uint64(40)) % np.uint64(partitions)


def _pages_of(hashes: Hashes, pages: int) -> Ints:
    size = 1 << (pages - 1).bit_length()
    page = (hashes & np.uint64(size - 1)).astype(np.int64)
    return np.where(page < pages, page, page - size // 2)


def opened(page: Page, id_hash: int) -> Record:
    """The record, now held by its page as an object that may be changed."""
    record = page[id_hash]
    if type(record) is msgspec.Raw:
        record = page[id_hash] = _decode_record(record)
    return record


class IdPages:
    """The pages that one commit works on. Only a few are decoded at a time, as objects take many times the room."""

    def __init__(self, shard: Shard, count: int) -> None:
        self.count = count
        self._shard = shard
        self._stored: dict[int, bytes | None] = {}
        self._changed: dict[int, bytes | None] = {}

    def visit(self, hashes: Hashes) -> Iterator[tuple[Bools, list[Page]]]:
        """Some of the ids at a time, each with its page, which may be changed until the next are asked for."""
        numbers = _pages_of(hashes, self.count)
        distinct = np.unique(numbers).tolist()
        self._fetch(distinct)
        for at in range(0, len(distinct), _OPEN_PAGES):
            chunk = distinct[at : at + _OPEN_PAGES]
            chosen = (numbers >= chunk[0]) & (numbers <= chunk[-1])
            pages = self._open(chunk)
            yield chosen, list(map(pages.__getitem__, numbers[chosen].tolist()))
            self._close(pages)

    def records(self, first: int, count: int) -> Iterator[tuple[Page, int, Record]]:
        """Every record of some pages, which may be changed."""
        numbers = list(range(first, min(first + count, self.count)))
        self._fetch(numbers)
        pages = self._open(numbers)
        for page in pages.values():
            for id_hash in list(page):
                yield page, id_hash, opened(page, id_hash)
        self._close(pages)

    def grow(self, ids: int) -> None:
        """Make room for that many ids."""
        count = -(-ids // _IDS_PER_PAGE)
        if count <= self.count:
            return
        parents = np.unique(_pages_of(np.arange(self.count, count, dtype=np.uint64), self.count)).tolist()
        self._fetch(parents)
        for at in range(0, len(parents), _OPEN_PAGES):
            pages = self._open(parents[at : at + _OPEN_PAGES])
            hashes = np.fromiter(chain.from_iterable(pages.values()), dtype=np.uint64)
            old, new = _pages_of(hashes, self.count), _pages_of(hashes, count)
            for id_hash, source, home in zip(
                *(column[old != new].tolist() for column in (hashes, old, new)), strict=True
            ):
                pages.setdefault(home, {})[id_hash] = pages[source].pop(id_hash)
            self._close(pages)
        self._stored |= dict.fromkeys(range(self.count, count))
        self.count = count

    def write(self, claim: Claim) -> None:
        changed = sorted(number for number, blob in self._changed.items() if blob != self._stored[number])
        for key, numbers in self._by_key(changed):
            claim.write("HSET", key, [part for n in numbers if (blob := self._changed[n]) for part in (n, blob)])
            claim.write("HDEL", key, [number for number in numbers if not self._changed[number]])

    def _open(self, numbers: list[int]) -> dict[int, Page]:
        blobs = (self._changed[number] if number in self._changed else self._stored[number] for number in numbers)
        return {number: _decode_page(blob) if blob else {} for number, blob in zip(numbers, blobs, strict=True)}

    def _close(self, pages: dict[int, Page]) -> None:
        self._changed |= {number: _encode(page) if page else None for number, page in pages.items()}

    def _fetch(self, numbers: list[int]) -> None:
        wanted = self._by_key([number for number in numbers if number not in self._stored])
        replies = self._shard.connection.batch([("HMGET", key, *fields) for key, fields in wanted])
        for (_, fields), blobs in zip(wanted, replies, strict=True):
            self._stored.update(zip(fields, blobs, strict=True))

    def _by_key(self, ascending: list[int]) -> list[tuple[str, list[int]]]:
        groups = runs(np.array(ascending, dtype=np.int64) // _PAGES_PER_KEY)
        return [(self._shard.key(f"ids:{key}"), ascending[span]) for key, span in groups]


def look_up(shards: Sequence[Shard], id_hash: int) -> Record | None:
    hashes = np.array([id_hash], dtype=np.uint64)
    shard = shards[partitions_of(hashes, len(shards))[0]]
    page_count = None
    # A commit between the two reads may have split the id's page.
    while page_count != (page_count := read_shards([shard])[0].state.pages):
        _, (page,) = next(IdPages(shard, page_count).visit(hashes))
        if id_hash in page:
            return opened(page, id_hash)
    return None
