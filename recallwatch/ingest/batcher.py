"""Group commit: requests that arrive while one group is being served are served together next."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

from recallwatch.settings import MIB
from recallwatch.store.partition import Append, Appended, Partition

Lane = TypeVar("Lane", bound=Hashable)
Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_ITEMS = 500  # in one group, which bounds the latency of each


class Batcher(Generic[Lane, Item, Result]):
    """Passes groups of items to `serve`, which returns a result for each. If it raises, every item gets the error."""

    def __init__(self, serve: Callable[[Lane, list[Item]], Awaitable[Sequence[Result]]], most_bytes: int) -> None:
        self._serve, self._most_bytes = serve, most_bytes
        self._queues: dict[Lane, list[tuple[Item, int, asyncio.Future[Result]]]] = {}
        self._drains: set[asyncio.Task[None]] = set()  # the event loop holds a task only weakly

    def submit(self, lane: Lane, item: Item, size: int) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        if lane not in self._queues:
            self._queues[lane] = []
            drain = asyncio.create_task(self._drain(lane))
            self._drains.add(drain)
            drain.add_done_callback(self._drains.discard)
        self._queues[lane].append((item, size, future))
        return future

    async def _drain(self, lane: Lane) -> None:
        queue = self._queues[lane]
        try:
            while queue:
                size = count = 0
                while count < min(len(queue), _MOST_ITEMS) and size < self._most_bytes:
                    size, count = size + queue[count][1], count + 1
                items, _, futures = zip(*queue[:count], strict=True)
                del queue[:count]
                try:
                    results = await self._serve(lane, list(items))
                except Exception as error:
                    for future in futures:
                        if not future.cancelled():
                            future.set_exception(error)
                else:
                    for future, result in zip(futures, results, strict=True):
                        if not future.cancelled():
                            future.set_result(result)
        finally:
            del self._queues[lane]


class Appender:
    def __init__(self) -> None:
        # The pool is separate, so that slow queries cannot occupy all of its threads.
        self._threads = ThreadPoolExecutor(16, thread_name_prefix="append")
        self._batcher = Batcher(self._append_all, most_bytes=8 * MIB)

    def append(self, partition: Partition, request: Append) -> asyncio.Future[Appended]:
        return self._batcher.submit(partition, request, sum(map(len, request.entries)))

    async def _append_all(self, partition: Partition, requests: list[Append]) -> list[Appended]:
        return await partition.append_on_loop(requests, time.time(), self._threads)
