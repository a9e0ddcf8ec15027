"""Appending a source's rows together with its position, so that each counts once with no id and no key."""

import asyncio
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from recallwatch.core.arrays import Bools
from recallwatch.core.errors import Busy
from recallwatch.ingest.dispatch import Dispatch
from recallwatch.ingest.rows import Checked
from recallwatch.store.partition import Outcome, Partition, SourcePosition


class Moved(Exception):
    """The stored position is not the one that the source read from. It must load that again, and read on from there."""


class Bookmark(Protocol):
    """Where some rows came from. Each mask has a place for every row that was submitted."""

    @property
    def turn(self) -> int:
        """Chooses the partition of rows without ids, and of rejected ones. It is the same whenever they are read."""

    def plan(self, partition: Partition, own: Bools, good: Bools) -> tuple[Bools, SourcePosition]:
        """Which of its `own` rows the partition has yet to store, and its position once it has."""

    def stored(self, partition: Partition) -> None:
        """The last plan for this partition has been carried out."""


@dataclass(kw_only=True)
class BookmarkedDispatch(Dispatch):
    bookmark: Bookmark

    async def send(self, checked: Checked, partitions: list[Partition]) -> bool:
        """Every partition moves its position, with rows or without. After Busy, the same bookmark may be sent again."""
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
