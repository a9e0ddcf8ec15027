"""Small requests that arrive together are checked and stored as one, since nearly all of their cost is fixed."""

import time

import msgspec

from recallwatch.schema.catalog import Model
from recallwatch.service.ingest.intake import Intake, Receipt, Submission
from recallwatch.service.ingest.lanes import Lanes

_SMALL_BYTES = 2048
_rows_of = msgspec.json.Decoder(list[msgspec.Raw]).decode


class Pool:
    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._lanes = Lanes(self._take_all, most_bytes=32 * _SMALL_BYTES)

    async def take(self, submission: Submission) -> Receipt:
        size = len(submission.body)
        rows = [] if submission.key or size > _SMALL_BYTES else _split(submission.body)
        if rows and (model := await self._lanes.submit((submission.model, submission.is_label), rows, size)):
            return Receipt(model, len(rows))
        return await self._intake.take(submission)

    async def _take_all(self, lane: tuple[str, bool], requests: list[list[msgspec.Raw]]) -> list[Model | None]:
        body = msgspec.json.encode([row for rows in requests for row in rows])
        return [await self._intake.take_if_routine(lane[0], body, lane[1], time.time())] * len(requests)


def _split(body: bytes) -> list[msgspec.Raw]:
    """The rows of an array, or a lone object. None of a body that is anything else."""
    try:
        if body.startswith(b"{"):
            return [msgspec.json.decode(body, type=msgspec.Raw)]
        return _rows_of(body)
    except (ValueError, RecursionError):
        return []
