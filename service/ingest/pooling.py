"""Small requests that arrive together are checked and stored as one, since nearly all of their cost is fixed."""

import asyncio
import time
from dataclasses import replace

import msgspec

from recallwatch.service.ingest.intake import Intake, Receipt, Submission

_SMALL_BYTES = 2048
_MOST_REQUESTS = 100
_rows_of = msgspec.json.Decoder(list[msgspec.Raw]).decode

_Waiting = tuple[Submission, list[msgspec.Raw], asyncio.Future[Receipt | None]]


class Pool:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._queues: dict[tuple[str, bool], list[_Waiting]] = {}
        self._drains: set[asyncio.Task[None]] = set()

    async def take(self, submission: Submission) -> Receipt:
        rows = [] if submission.key or len(submission.body) > _SMALL_BYTES else _split(submission.body)
        if rows:
            lane, future = (submission.model, submission.is_label), asyncio.get_running_loop().create_future()
            if lane not in self._queues:
                self._queues[lane] = []
                drain = asyncio.create_task(self._drain(lane))
                self._drains.add(drain)
                drain.add_done_callback(self._drains.discard)
            self._queues[lane].append((submission, rows, future))
            if receipt := await future:
                return receipt
        return await self._intake.take(submission)

    async def _drain(self, lane: tuple[str, bool]) -> None:
        queue = self._queues[lane]
        try:
            while group := queue[:_MOST_REQUESTS]:
                del queue[:_MOST_REQUESTS]
                body = msgspec.json.encode([row for _, rows, _ in group for row in rows])
                outcome: Receipt | Exception | None
                try:
                    outcome = await self._intake.take_if_routine(replace(group[0][0], body=body, now=time.time()))
                except Exception as error:
                    outcome = error
                for _, rows, future in group:
                    if future.cancelled():
                        continue
                    if isinstance(outcome, Exception):
                        future.set_exception(outcome)
                    else:
                        future.set_result(outcome and Receipt(outcome.model, len(rows)))
        finally:
            del self._queues[lane]


def _split(body: bytes) -> list[msgspec.Raw]:
    """The rows of an array, or a lone object. None of a body that is anything else."""
    try:
        if body.startswith(b"{"):
            return [msgspec.json.decode(body, type=msgspec.Raw)]
        return _rows_of(body)
    except (ValueError, RecursionError):
        return []
