"""Group commit: requests that arrive while a partition's append is on its way share the next one, and its fsync."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

from recallwatch.service.ingest.lanes import Lanes
from recallwatch.settings import MIB
from recallwatch.store.shard import Append, Appended, Shard


class Appender:
    def __init__(self) -> None:
        # Threads of its own, so that slow queries cannot take them all.
        self._threads = ThreadPoolExecutor(16, thread_name_prefix="append")
        self._lanes = Lanes(self._append_all, most_bytes=8 * MIB)

    def append(self, shard: Shard, request: Append) -> asyncio.Future[Appended]:
        return self._lanes.submit(shard, request, sum(map(len, request.entries)))

    async def _append_all(self, shard: Shard, requests: list[Append]) -> list[Appended]:
        return await shard.append_on_loop(requests, time.time(), self._threads)
