"""Append one request's checked rows to their partitions, with a source's position if they have one."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import Busy, Unavailable
from recallwatch.counts.batch import Batch
from recallwatch.counts.pairs import most_ids
from recallwatch.ingest.batcher import Appender
from recallwatch.ingest.columns import Rejections
from recallwatch.ingest.idempotency import IdempotencyRecord, Key
from recallwatch.ingest.rows import Checked
from recallwatch.settings import Settings
from recallwatch.store import entries
from recallwatch.store.join.pages import partitions_of
from recallwatch.store.partition import Append, Outcome, Partition, SourcePosition
from recallwatch.store.state import Losses

_ENTRY_ROWS = 20_000  # keeps each commit short, however large the request
_DROPPED = "a producer could not send them, and its own log says why"


@dataclass
class Dispatch:
    appender: Appender
    limits: Settings
    is_label: bool
    key: Key | None
    turn: int  # chooses the partition of the rows without ids; a retry with the same key chooses the same
    now: float
    replace: bool = False
    dropped: int = 0  # rows that the producer lost before this request
    done: dict[Partition, Outcome] = field(default_factory=dict)

    @property
    def repeated(self) -> bool:
        return set(self.done.values()) == {"known"}

    async def send(self, checked: Checked, partitions: list[Partition]) -> bool:
        """Append to each partition that is not `done`. Return False if one of them has newer settings."""
        shares = {partitions[at]: share for at, share in self._shares(checked.batch, len(partitions)).items()}
        first = min(shares, key=lambda partition: partition.number)
        rejected = ~checked.rejections.good if checked.rejections.count else None
        memory = (
            IdempotencyRecord(self.key.body_hash, self.now, len(checked.model.removals), rejected) if self.key else None
        )
        requests = {
            partition: self._request(checked, checked.batch if share is None else checked.batch.where(share), memory)
            for partition, share in shares.items()
            if partition not in self.done
        }
        if first in requests:
            requests[first] = self.with_losses(requests[first], checked.rejections.count, checked.rejections)
        if len(requests) == 1:
            outcomes = [
                await self._store(checked, partition, request, shares[partition])
                for partition, request in requests.items()
            ]
        else:
            # Check every partition first, so that a refusal by one does not leave the others with their rows stored.
            outcomes = await asyncio.gather(*(self._ask(checked, *item) for item in requests.items()))
            if set(outcomes) <= {"stored", "known"}:
                storing = (
                    self._store(checked, partition, request, shares[partition])
                    for partition, request in requests.items()
                )
                outcomes = await asyncio.gather(*storing)
        if full := self._full(outcomes):
            if "stored" in self.done.values():
                raise Unavailable(f"only part was stored; retry with the same Idempotency-Key. Also, {full}")
            raise Busy(full)
        return "stale" not in outcomes

    async def knows_key(self, checked: Checked, partitions: list[Partition]) -> bool:
        """Return whether an earlier request had this key. The key's home partition always records it."""
        request = self._request(checked, Batch(0, {}), None)._replace(mode="check")
        return (await self.appender.append(partitions[self.turn % len(partitions)], request))[0] == "known"

    async def send_losses(self, checked: Checked, partitions: list[Partition]) -> None:
        """Record the rejected rows of a request of which nothing is stored. Its key stays free for a corrected body."""
        empty = replace(self, key=None)._request(checked, Batch(0, {}), None)
        await self.appender.append(partitions[0], self.with_losses(empty, checked.rejections.count, checked.rejections))

    def with_losses(self, request: Append, rejected: int, rejections: Rejections) -> Append:
        """Add an entry that counts the lost rows, if there are any. It is stored once, as the request's rows are."""
        if not rejected and not self.dropped:
            return request
        cause = rejections.first_reason() if rejected else _DROPPED
        lost = entries.RowsEntry(self.now, self.is_label, 0, {}, lost=Losses(rejected, self.dropped, self.now, cause))
        # It goes first, since a request's last entry holds its count of ids.
        return request._replace(entries=[entries.encode(lost), *request.entries])

    def _shares(self, batch: Batch, partitions: int) -> dict[int, Bools | None]:
        """Return a mask of each partition's rows, where None means all. An id always maps to the same partition."""
        own = self.turn % partitions
        if partitions == 1 or "id" not in batch:
            return {own: None}
        home = np.where(batch["id"] == 0, own, partitions_of(batch["id"], partitions).astype(np.int64))
        # The key's home partition records it even with no rows, so that reuse is detected wherever the ids go.
        used = {*np.unique(home).tolist(), *([own] if self.key else [])}
        return {number: home == number for number in used}

    async def _ask(self, checked: Checked, partition: Partition, request: Append) -> Outcome:
        outcome, stored = await self.appender.append(partition, request._replace(mode="check"))
        if outcome == "known" and self.key:
            self.key.recall(stored, checked.rejections.good.size)  # refuses another body
        return outcome

    async def _store(self, checked: Checked, partition: Partition, request: Append, share: Bools | None) -> Outcome:
        outcome, stored = await self.appender.append(partition, request)
        if outcome == "known" and self.key:
            model, good, batch = checked.model, checked.rejections.good, checked.batch
            memory = self.key.recall(stored, good.size)
            batch = batch.with_columns(time=np.where(np.isnan(batch["time"]), memory.arrival, batch["time"]))
            missing = self.key.still_to_store(memory, batch, good, self.is_label, model)
            if (rows := batch.where(missing if share is None else missing & share)).size:
                rejected = None if memory.rejected is None else memory.rejected & ~good
                request = self._request(checked, rows, replace(memory, removals=len(model.removals), rejected=rejected))
                outcome, _ = await self.appender.append(partition, request._replace(replaces=stored))
        if outcome in ("stored", "known"):
            self.done[partition] = outcome
        return outcome

    def _request(self, checked: Checked, rows: Batch, memory: IdempotencyRecord | None) -> Append:
        # Entries with ids are shorter, since one label updates the counts of every class and version.
        with_ids = min(_ENTRY_ROWS // (1 + len(checked.model.classes) // 10), most_ids(len(checked.model.versions)))
        pieces = rows.pieces(with_ids if "id" in rows else _ENTRY_ROWS)
        # Labels may exceed the cap, since predictions are waiting for them. Twice the cap bounds unmatched ones.
        max_ids = -(-self.limits.max_ids // checked.model.settings.partitions) * (2 if self.is_label else 1)
        if checked.model.has_auto_horizon:  # the workers forget the oldest ids, so this only waits for them to do so
            max_ids *= 2
        return Append(
            revision=checked.model.revision,
            max_bytes=self.limits.max_backlog_bytes,
            max_ids=max_ids,
            ids=int(np.count_nonzero(rows["id"])) if "id" in rows else 0,
            mode="lasting" if self.key and self.key.lasting else "day",
            key=self.key.digest if self.key else b"",
            key_value=memory.encode() if memory else b"",
            replaces=b"",
            entries=[
                entries.encode(entries.RowsEntry.of(piece, self.now, self.is_label, self.replace)) for piece in pieces
            ],
        )

    def _full(self, outcomes: list[Outcome]) -> str | None:
        if "ids" in outcomes:
            return (
                f"the model is at its cap of {self.limits.max_ids} remembered ids; "
                "set labels.horizon to auto or shorten it, raise RECALLWATCH_MAX_IDS, or send events without ids"
            )
        return (
            "the model's backlog is full; slow down, or add workers and partitions" if "backlog" in outcomes else None
        )


class Moved(Exception):
    """Raised when the stored position differs from the one that the source read from. The source must reload it."""


class Bookmark(Protocol):
    """A source's position for some rows. Each mask has an element for every submitted row."""

    @property
    def turn(self) -> int:
        """Choose the partition for rejected rows and rows without ids. The value is the same on every reread."""

    def plan(self, partition: Partition, own: Bools, good: Bools) -> tuple[Bools, SourcePosition]:
        """Return which of its `own` rows the partition has yet to store, and its position once it has."""

    def stored(self, partition: Partition) -> None:
        """Record that the last plan for this partition has been stored."""


@dataclass(kw_only=True)
class BookmarkedDispatch(Dispatch):
    bookmark: Bookmark

    async def send(self, checked: Checked, partitions: list[Partition]) -> bool:
        """Advance every partition's position, with or without rows. After Busy, the same bookmark may be sent again."""
        good = checked.rejections.good
        homes = np.full(good.size, self.turn % len(partitions))
        for number, share in self._shares(checked.batch, len(partitions)).items():
            if share is not None:
                homes[np.flatnonzero(good)[share]] = number

        async def store(partition: Partition) -> Outcome:
            rows, position = self.bookmark.plan(partition, homes == partition.number, good)
            request = self._request(checked, checked.batch.where(rows[good]), None)
            request = self.with_losses(request, int(np.count_nonzero(rows & ~good)), checked.rejections)
            outcome, _ = await self.appender.append(partition, request._replace(position=position))
            if outcome == "stored":
                self.bookmark.stored(partition)
            return outcome

        appends = [asyncio.create_task(store(partition)) for partition in partitions]
        await asyncio.gather(*appends, return_exceptions=True)  # so that none is still under way after a failure
        outcomes = [append.result() for append in appends]
        if "moved" in outcomes:
            raise Moved
        if full := self._full(outcomes):
            raise Busy(full)
        return "stale" not in outcomes
