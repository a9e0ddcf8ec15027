"""Group commit: requests that arrive while a partition's append is on its way share the next one, and its fsync."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from recallwatch.settings import MIB
from recallwatch.store.shard import Append, Outcome, Shard

Result = tuple[Outcome, bytes]
_GROUP_REQUESTS, _GROUP_BYTES = 500, 8 * MIB


class Appender:
    def __init__(self) -> None:
        # Threads of its own, so that slow queries cannot take them all.
        self._threads = ThreadPoolExecutor(16, thread_name_prefix="append")
        self._queues: dict[Shard, list[tuple[Append, asyncio.Future[Result]]]] = {}
        self._drains: set[asyncio.Task[None]] = set()

    def append(self, shard: Shard, request: Append) -> asyncio.Future[Result]:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        if shard not in self._queues:
            self._queues[shard] = []
            drain = asyncio.create_task(self._drain(shard))
            self._drains.add(drain)
            drain.add_done_callback(self._drains.discard)
        self._queues[shard].append((request, future))
        return future

    async def _drain(self, shard: Shard) -> None:
        queue, loop = self._queues[shard], asyncio.get_running_loop()
        try:
            while queue:
                size = count = 0
                while count < min(len(queue), _GROUP_REQUESTS) and size < _GROUP_BYTES:
                    size += sum(map(len, queue[count][0].entries))
                    count += 1
                requests, futures = zip(*queue[:count], strict=True)
                del queue[:count]
                try:
                    results = await loop.run_in_executor(self._threads, shard.append, requests, time.time())
                except Exception as error:
                    for future in futures:
                        if not future.cancelled():
                            future.set_exception(error)
                else:
                    for future, result in zip(futures, results, strict=True):
                        if not future.cancelled():
                            future.set_result(result)
        finally:
            del self._queues[shard]
