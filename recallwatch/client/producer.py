"""The base of both clients: their construction, and the calls that never block."""

import os
from collections.abc import Mapping
from time import time
from typing import Any, SupportsFloat

from recallwatch.client.buffer import Buffer, LogStats, RowQueue
from recallwatch.client.transport import Transport, model_path
from recallwatch.schema.queries import Time

NO_MODEL = "no model is named: pass model= to the client, or set RECALLWATCH_MODEL"


class Producer:
    def __init__(
        self,
        url: str | None = None,
        *,
        model: str | None = None,
        token: str | None = None,
        timeout: float = 10,
        retry_for: float = 60,
        buffer_size: int = 100_000,
        exit_timeout: float = 5,
    ) -> None:
        """Create a client. `url`, `model` and `token` default to RECALLWATCH_URL, _MODEL and _TOKEN.

        `timeout` limits each request, `retry_for` the retries of a bulk call's batch, and `exit_timeout` the flush at
        close() or exit, all in seconds. `buffer_size` is how many logged events, and as many labels, may be queued.
        """
        self._model = model or os.environ.get("RECALLWATCH_MODEL") or None
        if self._model:
            model_path(self._model)  # a bad name fails here, not later in the background
        self._transport = Transport(url, token, timeout)
        self._retry_for = retry_for
        self._buffer = Buffer(self._transport, self._model, buffer_size, exit_timeout)

    def log(
        self,
        score: SupportsFloat | None = None,
        label: object = None,
        *,
        id: object = None,
        timestamp: Time | None = None,
        scores: Mapping[Any, SupportsFloat] | None = None,
        prediction: object = None,
        version: str | None = None,
        segments: Mapping[str, object] | None = None,
        weight: SupportsFloat | None = None,
        amount: SupportsFloat | None = None,
        observable: bool | None = None,
        judge: object = None,
        reported: bool | None = None,
    ) -> None:
        """Queue one event, dated now unless `timestamp` is given. This never blocks or raises; see `stats`."""
        try:
            # The values are copied, since the caller may reuse the same objects for its next request.
            row = (
                time() if timestamp is None else timestamp,
                score if type(score) is float else _copy(score),
                label if label is None else _copy(label),
                id,
                scores if scores is None else dict(scores),
                prediction if prediction is None else _copy(prediction),
                version,
                segments if segments is None else dict(segments),
                weight,
                amount,
                observable,
                judge if judge is None else _copy(judge),
                reported,
            )
        except Exception:
            self._buffer.events.drop(1, "scores and segments must be mappings")
        else:
            self._add(self._buffer.events, row)

    def log_label(
        self,
        id: object,
        label: object = ...,
        *,
        timestamp: Time | None = None,
        judge: object = None,
        reported: bool | None = None,
    ) -> None:
        """Queue the outcome of an earlier prediction, a judge's verdict on it, or both, as log() does.

        A label of None withdraws the earlier one, unless there is a verdict. A call with no `label` never does.
        """
        row = (time() if timestamp is None else timestamp, id, _copy(label), _copy(judge), reported)
        self._add(self._buffer.labels, row)

    @property
    def stats(self) -> LogStats:
        return self._buffer.stats()

    def _add(self, queue: RowQueue, row: tuple[Any, ...]) -> None:
        if self._model:
            queue.add(row)
        else:
            queue.drop(1, NO_MODEL)


def _copy(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(value)
    return value.copy() if type(value).__name__ in ("list", "set", "ndarray") else value
