"""Track how far one part of a source has been stored. Each partition of the model records that for its own rows.

Partitions are neither written nor backed up at one instant, so they can disagree. Reading then starts at the lowest
floor, and each partition skips the rows below its own.
"""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import xxhash

from recallwatch.core.arrays import Bools
from recallwatch.ingest.dispatch import Moved
from recallwatch.sources import cursors
from recallwatch.sources.cursors import Cursor, MarkChunk, Marks, sort_key
from recallwatch.store.partition import Partition, SourcePosition
from recallwatch.store.sources import drop_marks, move_position, read_position
from recallwatch.store.store import Store

# Converts a stored cursor from its stored origin to the current one. It returns None if the cursor no longer applies.
Translate = Callable[[Cursor, str], Cursor | None]

_STALE_ATTEMPTS = 5  # a model that is being saved refuses a position for a moment


class _Head(msgspec.Struct, frozen=True):
    """A position as it is stored, in JSON."""

    floor: str | None = None  # every record before this has been stored or rejected
    accepted: int = 0
    rejected: int = 0
    writes: int = 0  # makes each position differ from all before it, and names its marks
    origin: str = ""  # what the floor refers to, such as a Kafka topic's id
    began: float = 0  # when the first position was stored, or 0 if that is unknown


class _StoredChunk(msgspec.Struct, array_like=True):
    """A `MarkChunk` in MessagePack. Only its first three items are always there."""

    top: str
    read_at: float
    marks: bytes
    bottom: str | None = None
    fields: str | None = None


@dataclass
class _Share:
    """The position and marks that one partition stores."""

    stored: bytes = b""
    floor: Cursor | None = None
    chunks: dict[str, MarkChunk] = field(default_factory=dict)

    @property
    def head(self) -> _Head:
        return msgspec.json.decode(self.stored or b"{}", type=_Head)


class Ledger:
    """The stored position of one part. `origin` is saved with each write, and `translate` reads other origins."""

    def __init__(
        self, store: Store, model: str, part: str, origin: str = "", translate: Translate = lambda cursor, _: cursor
    ) -> None:
        self.part, self.origin = part, origin
        self.shares: dict[Partition, _Share] = {}
        self.unplaced = 0  # records rejected while the model had no data, and so no partition to count them in
        self._store, self._model, self._translate = store, model, translate
        found = store.models.find(model)
        for partition in store.partitions(found) if found and found.has_data else ():
            position, chunks = read_position(partition, part)
            share = self.shares[partition] = _Share(position)
            share.chunks = {name: self.decode_chunk(stored) for name, stored in chunks.items()}
            if floor := share.head.floor:
                share.floor = translate(cursors.read(floor), share.head.origin)

    def decode_chunk(self, encoded: bytes) -> MarkChunk:
        stored = msgspec.msgpack.decode(encoded, type=_StoredChunk)
        top, marks = cursors.read(stored.top), np.frombuffer(stored.marks, "<u8")
        if stored.bottom is None:
            return MarkChunk(self._translate(top, ""), stored.read_at, marks)
        return MarkChunk(top, stored.read_at, marks, cursors.read(stored.bottom), stored.fields)

    @property
    def stored_origins(self) -> set[str]:
        """Return the origins of the stored positions, which is an empty set if this part has never stored one."""
        return {share.head.origin for share in self.shares.values() if share.stored}

    @property
    def floor(self) -> Cursor | None:
        """Return the cursor at which reading starts, or None for the beginning."""
        floors = [share.floor for share in self.shares.values()]
        known = [floor for floor in floors if floor is not None]
        return min(known, key=sort_key) if known and len(known) == len(floors) else None

    @property
    def began(self) -> float:
        """Return when this part first stored a position, or infinity if it never has."""
        return min((share.head.began for share in self.shares.values() if share.stored), default=math.inf)

    @property
    def chunks(self) -> list[MarkChunk]:
        return [chunk for share in self.shares.values() for chunk in share.chunks.values()]

    @property
    def accepted(self) -> int:
        return sum(share.head.accepted for share in self.shares.values())

    @property
    def rejected(self) -> int:
        return self.unplaced + sum(share.head.rejected for share in self.shares.values())

    def check_model(self) -> None:
        """Raise Moved if the model has been deleted, since its positions are deleted with it."""
        found = self._store.models.find(self._model)
        if any(not found or partition.uid != found.uid for partition in self.shares):
            raise Moved

    def pass_over(self, page: "Page") -> None:
        """Store the position after a page that has no good row, and count its rows as rejected."""
        for _ in range(_STALE_ATTEMPTS):
            model, size = self._store.models.find(self._model), len(page.cursors)
            if not model or not model.has_data:
                self.check_model()
                self.unplaced += size
                return
            partitions, outcome = self._store.partitions(model), "stored"
            for partition in partitions:
                own = np.full(size, partition.number == page.turn % len(partitions))
                _, position = page.plan(partition, own, np.zeros(size, np.bool_))
                if (outcome := move_position(partition, model.revision, position)) != "stored":
                    break
                page.stored(partition)
            if outcome == "stored":
                return
            if outcome != "stale":
                break
            self._store.models.publish(model)  # the process that saved it may have died before publishing
        raise Moved

    def rewind(self, floor: Cursor) -> None:
        """Store a floor that is lower than the present one. Every other write only raises it."""
        for share in self.shares.values():
            share.floor = None
        self.pass_over(Page(self, [], floor))

    def drop_old_marks(self) -> None:
        for partition, share in self.shares.items():
            if share.chunks and (floor := share.floor) is not None:
                old = {name for name, chunk in share.chunks.items() if sort_key(chunk.top) < sort_key(floor)}
                drop_marks(partition, old)
                share.chunks = {name: chunk for name, chunk in share.chunks.items() if name not in old}


class Page:
    """Records that are submitted together, in order, and the floor after them. It is their bookmark.

    A query's rows also have `marks`, which were made with the source's `fields`.
    """

    def __init__(
        self,
        ledger: Ledger,
        cursors: Sequence[Cursor],
        floor: Cursor | None,
        marks: Marks | None = None,
        fields: str | None = None,
    ) -> None:
        self.cursors = cursors
        self.turn = xxhash.xxh32_intdigest(ledger.part.encode())
        self._ledger, self._floor, self._marks, self._fields = ledger, floor, marks, fields
        self._read_at = time.time()
        self._pending = np.ones(len(cursors), np.bool_)
        self._plans: dict[Partition, tuple[Bools, SourcePosition, int]] = {}
        lowest = ledger.floor
        floors = {partition: share.floor for partition, share in ledger.shares.items()}
        self._ahead = {partition: floor for partition, floor in floors.items() if floor not in (None, lowest)}

    def plan(self, partition: Partition, own: Bools, good: Bools) -> tuple[Bools, SourcePosition]:
        """Return which of its own rows the partition has yet to store, and its position once it has."""
        ledger = self._ledger
        if any(other.uid != partition.uid for other in ledger.shares):
            raise Moved
        share = ledger.shares.setdefault(partition, _Share())
        rows = own & self._pending
        if partition in self._ahead:
            rows[: bisect_left(self.cursors, sort_key(self._ahead[partition]), key=sort_key)] = False
        unplaced = ledger.unplaced if partition.number == 0 else 0
        before, floors = share.head, [floor for floor in (share.floor, self._floor) if floor is not None]
        head = _Head(
            cursors.spell(max(floors, key=sort_key)) if floors else None,
            before.accepted + int(np.count_nonzero(rows & good)),
            before.rejected + int(np.count_nonzero(rows & ~good)) + unplaced,
            before.writes + 1,
            ledger.origin,
            before.began if before.writes else self._read_at,
        )
        position = SourcePosition(ledger.part, share.stored, msgspec.json.encode(head))
        if self._marks is not None and rows.any():
            bottom, top = cursors.spell(self.cursors[0]), cursors.spell(self.cursors[-1])
            chunk = _StoredChunk(top, self._read_at, self._marks[rows].astype("<u8").tobytes(), bottom, self._fields)
            marks_field = f"{ledger.part}:{head.writes}"
            position = position._replace(marks_field=marks_field, marks=msgspec.msgpack.encode(chunk))
        self._plans[partition] = (rows, position, unplaced)
        return rows, position

    def stored(self, partition: Partition) -> None:
        """Bring the ledger up to date, now that the last plan for this partition has been carried out."""
        rows, position, unplaced = self._plans.pop(partition)
        self._pending &= ~rows
        self._ledger.unplaced -= unplaced
        share = self._ledger.shares[partition]
        share.stored = position.after
        share.floor = cursors.read(floor) if (floor := share.head.floor) else None
        if position.marks:
            share.chunks[position.marks_field] = self._ledger.decode_chunk(position.marks)
