"""Small requests that arrive together are checked and stored as one, since nearly all of their cost is fixed."""

import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Any, NamedTuple

import msgspec
import numpy as np

from recallwatch.ingest.batcher import Batcher
from recallwatch.ingest.bodies import ARROW_MAGIC, Body
from recallwatch.ingest.submission import Receipt, Submission
from recallwatch.schema.catalog import Model

_SMALL_BYTES = 2048  # the largest JSON body that is merged with others
_SMALL_ARROW_BYTES = 64 << 10  # the largest Arrow body that is merged with others
_rows_of = msgspec.json.Decoder(list[msgspec.Raw]).decode


class _Lane(NamedTuple):
    model: str
    is_label: bool
    columns: Hashable = None


class SmallRequests:
    def __init__(self, take_if_routine: Callable[[str, Body, bool, float], Awaitable[Model | None]]) -> None:
        self._take_if_routine = take_if_routine
        self._rows = Batcher(self._take_rows, most_bytes=32 * _SMALL_BYTES)
        self._columns = Batcher(self._take_columns, most_bytes=4 * _SMALL_ARROW_BYTES)

    async def take(self, submission: Submission) -> Receipt | None:
        """Store a request together with others. Return None, with nothing stored, if it must be handled alone."""
        has_options = submission.key or submission.replace or submission.task or submission.dropped
        if has_options or submission.na_is_class or not isinstance(body := submission.body, bytes):
            return None
        size = len(body)
        if size <= _SMALL_ARROW_BYTES and body.startswith(ARROW_MAGIC):
            from recallwatch.ingest.arrow import plain_columns  # pyarrow takes tens of megabytes

            if columns := plain_columns(body):
                kinds = tuple([(name, column.dtype) for name, column in columns.items()])
                model = await self._columns.submit(_Lane(submission.model, submission.is_label, kinds), columns, size)
                return Receipt(model, len(next(iter(columns.values())))) if model else None
        elif size <= _SMALL_BYTES and (rows := _split(body)):
            model = await self._rows.submit(_Lane(submission.model, submission.is_label), rows, size)
            return Receipt(model, len(rows)) if model else None
        return None

    async def _take_rows(self, lane: _Lane, requests: list[list[msgspec.Raw]]) -> list[Model | None]:
        body = msgspec.json.encode([row for rows in requests for row in rows])
        return [await self._take_if_routine(lane.model, body, lane.is_label, time.time())] * len(requests)

    async def _take_columns(self, lane: _Lane, requests: list[dict[str, Any]]) -> list[Model | None]:
        columns = {name: np.concatenate([request[name] for request in requests]) for name in requests[0]}
        return [await self._take_if_routine(lane.model, columns, lane.is_label, time.time())] * len(requests)


def _split(body: bytes) -> list[msgspec.Raw]:
    """Split a JSON array or a single object into raw rows. Return no rows for any other body."""
    try:
        if body.startswith(b"{"):
            return [msgspec.json.decode(body, type=msgspec.Raw)]
        return _rows_of(body)
    except (ValueError, RecursionError):
        return []
