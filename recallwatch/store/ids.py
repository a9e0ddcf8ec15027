"""The ids that a partition remembers, for joining labels and for spotting repeats.

Records are packed about ten to a page, a MessagePack map from id hash to record, and pages are fields of a few large
hashes. That spreads Redis's cost of a field over several ids, whatever its listpack settings. The number of pages
grows by linear hashing, a few pages at a time, so the work for one id never grows.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec
import numpy as np
import xxhash
from numpy.typing import NDArray

from recallwatch.store.activity import read_shards
from recallwatch.store.shard import Claim, Shard

_IDS_PER_PAGE = 5
_PAGES_PER_KEY = 1 << 16  # about 30 MB, which a cluster can still move between nodes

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


def _pages_of(hashes: Hashes, pages: int) -> list[int]:
    size = 1 << (pages - 1).bit_length()
    page = (hashes & np.uint64(size - 1)).astype(np.int64)
    return np.where(page < pages, page, page - size // 2).tolist()


def opened(page: Page, id_hash: int) -> Record | None:
    """The record, now held by its page as an object that may be changed."""
    record = page.get(id_hash)
    if type(record) is msgspec.Raw:
        record = page[id_hash] = _decode_record(record)
    return record


class IdPages:
    """The pages that one commit works on. Only the records that are asked for are decoded."""

    def __init__(self, shard: Shard, pages: int) -> None:
        self._shard, self._count = shard, pages
        self._pages: dict[int, Page] = {}
        self._stored: dict[int, bytes | None] = {}

    def holding(self, hashes: Hashes) -> list[Page]:
        """The page of each id."""
        numbers = _pages_of(hashes, self._count)
        self._load(numbers)
        return list(map(self._pages.__getitem__, numbers))

    def records(self, first: int, pages: int) -> Iterator[tuple[Page, int, Record]]:
        numbers = range(first, min(first + pages, self._count))
        self._load(numbers)
        for page in map(self._pages.__getitem__, numbers):
            for id_hash in list(page):
                if record := opened(page, id_hash):
                    yield page, id_hash, record

    def grow(self, ids: int) -> int:
        """Make room for that many ids, and return the number of pages."""
        count = max(self._count, -(-ids // _IDS_PER_PAGE))
        new = range(self._count, count)
        parents = set(_pages_of(np.array(new, dtype=np.uint64), self._count))
        self._load(parents)
        moving = [item for number in parents for item in self._pages[number].items()]
        self._pages |= {number: {} for number in (*parents, *new)}
        homes = _pages_of(np.array([id_hash for id_hash, _ in moving], dtype=np.uint64), count)
        for number, (id_hash, record) in zip(homes, moving, strict=True):
            self._pages[number][id_hash] = record
        self._count = count
        return count

    def write(self, claim: Claim) -> None:
        for key, numbers in self._by_key(self._pages).items():
            changed: list[int | bytes] = []
            emptied = []
            for number in numbers:
                page = self._pages[number]
                blob = _encode(page) if page else None
                if blob != self._stored.get(number):
                    if blob:
                        changed += (number, blob)
                    else:
                        emptied.append(number)
            claim.write("HSET", key, changed)
            claim.write("HDEL", key, emptied)

    def _load(self, numbers: Iterable[int]) -> None:
        wanted = self._by_key(set(numbers) - self._pages.keys())
        replies = self._shard.connection.batch([("HMGET", key, *fields) for key, fields in wanted.items()])
        for fields, blobs in zip(wanted.values(), replies, strict=True):
            self._stored.update(zip(fields, blobs, strict=True))
            self._pages.update(zip(fields, [_decode_page(blob) if blob else {} for blob in blobs], strict=True))

    def _by_key(self, numbers: Iterable[int]) -> dict[str, list[int]]:
        ordered = np.sort(np.fromiter(numbers, dtype=np.int64))
        groups = np.split(ordered, np.flatnonzero(np.diff(ordered // _PAGES_PER_KEY)) + 1)
        return {self._shard.key(f"ids:{group[0] // _PAGES_PER_KEY}"): group.tolist() for group in groups if group.size}


def look_up(shards: Sequence[Shard], id_hash: int) -> Record | None:
    hashes = np.array([id_hash], dtype=np.uint64)
    shard = shards[partitions_of(hashes, len(shards))[0]]
    page_count = None
    # A commit between the two reads may have split the id's page.
    while page_count != (page_count := read_shards([shard])[0].state.pages):
        if record := opened(IdPages(shard, page_count).holding(hashes)[0], id_hash):
            return record
    return None
