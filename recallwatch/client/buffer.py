"""The buffer behind `log()` and `log_label()`: a bounded queue for each kind of row, and its sending thread."""

import logging
import math
import threading
import time
import uuid
from collections import deque
from dataclasses import astuple, dataclass
from typing import Any

from recallwatch.client import process_exit
from recallwatch.client.encoding import as_name, keeping_infinity, to_json
from recallwatch.client.errors import RecallwatchError
from recallwatch.client.transport import JSON, Kind, Transport, retried

BATCH_ROWS = 2000  # the most in one request, so that encoding it holds the GIL only briefly
FLUSH_SECONDS = 0.2  # how long rows gather before they are sent
TERMINATING_SECONDS = 0.005  # the flush interval after SIGTERM, since a server may then end without exit hooks
IDLE_SECONDS = 10  # the sending thread ends after this long without rows
UNCLEAR_TASK_SECONDS = 1  # between attempts while the server cannot infer a new model's task
WARN_SECONDS = 10  # the least time between warnings, so that an outage does not flood the log
MOST_CAUSES = 5  # distinct causes in one round of warnings, since a message may quote a different value each time
FIELDS: dict[Kind, tuple[str, ...]] = {
    "events": (
        "timestamp",
        "score",
        "label",
        "id",
        "scores",
        "prediction",
        "version",
        "segments",
        "weight",
        "amount",
        "observable",
        "judge",
        "reported",
    ),
    "labels": ("timestamp", "id", "label", "judge", "reported"),
}
_NAMES = ("label", "id", "prediction", "judge")

logger = logging.getLogger("recallwatch.client")


@dataclass(frozen=True)
class LogStats:
    """Counts of this process's calls of log() and log_label(). Each call is in exactly one of them."""

    sent: int
    pending: int
    rejected: int  # by the server, as invalid
    dropped: int  # never stored: the buffer was full, a value could not be written, or the request was refused


class RowQueue:
    def __init__(
        self,
        transport: Transport,
        model: str | None,
        kind: Kind,
        capacity: int,
        exit_timeout: float,
        after: "RowQueue | None" = None,
    ) -> None:
        """Create a queue that waits for earlier rows in `after`, unless the server has no room for those."""
        self._transport, self._model, self._kind, self._capacity = transport, model, kind, capacity
        self._after = after
        self.exit_timeout = exit_timeout
        self.reset()
        process_exit.watch(self)

    def reset(self) -> None:
        """Start with no rows, thread or held lock. A forked child calls this, since it inherits its parent's."""
        self._rows: deque[tuple[Any, ...]] = deque()  # the FIELDS of each
        self._state = threading.Condition()
        self._warning = threading.RLock()  # reentrant, since a signal handler may run while it is held
        self._wake = threading.Event()
        self._running = False
        self._refused = False  # whether the batch under way has had a 429
        self._unclear_attempts = 0  # requests refused because the model's task was unclear
        self._closing = False  # whether finish() is under way
        self._taken = self._settled = self._sent = self._rejected = self._dropped = 0
        self._abandoned = 0  # rows taken up to this count are no longer retried
        self._losses: dict[str, int] = {}  # losses by cause, since the last warning
        self._reported = 0  # dropped rows that have been reported to the server
        self._server_warnings: dict[str, None] = {}  # from replies since the last warning, each once
        self._next_warning = 0.0

    def add(self, row: tuple[Any, ...]) -> None:
        """Queue a row. This is on the serving path, so it takes no lock while there is room and the thread runs."""
        if len(self._rows) < self._capacity:
            self._rows.append(row)
            if not self._running:
                self._start()
        else:
            self.drop(1, "the buffer is full")

    def drop(self, count: int, cause: str) -> None:
        with self._state:
            self._dropped += count
            self._record_loss(count, f"dropped: {cause}")
        if not self._running:
            self._start()  # the thread logs the warning, since a log handler could block the caller

    def stats(self) -> LogStats:
        with self._state:
            return LogStats(self._sent, len(self._rows) + self._taken - self._settled, self._rejected, self._dropped)

    def flush(self, timeout: float) -> bool:
        if self._rows and not self._running:
            self._start()
        with self._state:
            target = self._taken + len(self._rows)
            self._wake.set()
            if self._running:
                # If the task is unclear, only a declaration helps. One of two attempts began after this call.
                attempts = self._unclear_attempts + 2
                self._state.wait_for(lambda: self._settled >= target or self._unclear_attempts >= attempts, timeout)
                return self._settled >= target
        self._send_all(retry_seconds=0)  # from Python 3.12, no thread starts once the interpreter is exiting
        return True

    def finish(self, timeout: float) -> None:
        """Flush, and then drop the rows that are left."""
        self._closing = True
        flushed = self.flush(timeout)
        self._closing = False
        if not flushed:
            with self._state:
                left = self._take(len(self._rows))
                self._settled += len(left)
                self._dropped += len(left)
                self._abandoned = self._taken
                unconfirmed = self._taken - self._settled
                if left:
                    self._record_loss(len(left), "dropped: the server did not answer before the client closed")
            if unconfirmed:
                logger.warning("%d logged rows may be lost: the server has not confirmed them", unconfirmed)
        self._warn(now=True)

    def _wait_for_rows_so_far(self) -> None:
        with self._state:
            target = self._taken + len(self._rows)
            self._wake.set()
            self._state.wait_for(lambda: self._settled >= target or self._refused or not self._running)

    def _start(self) -> None:
        with self._state:
            if self._running:
                return
            try:
                threading.Thread(target=self._run, name="recallwatch-client", daemon=True).start()
            except RuntimeError:
                return
            self._running = True
        process_exit.prepare()

    def _run(self) -> None:
        """Send rows until the queue is idle, so that an unused client leaves no thread behind."""
        busy_at = time.monotonic()
        while True:
            self._wake.wait(TERMINATING_SECONDS if process_exit.terminating else FLUSH_SECONDS)
            self._wake.clear()
            if self._rows:
                self._send_all(retry_seconds=math.inf)
                busy_at = time.monotonic()
            self._warn()
            if time.monotonic() - busy_at > IDLE_SECONDS:
                with self._state:
                    self._running = False  # cleared before checking for rows; add() uses the opposite order
                    if not (self._rows or self._losses or self._server_warnings):
                        return
                    self._running = True

    def _take(self, most: int) -> list[tuple[Any, ...]]:
        with self._state:
            rows = [self._rows.popleft() for _ in range(min(most, len(self._rows)))]
            self._taken += len(rows)
            return rows

    def _send_all(self, retry_seconds: float) -> None:
        while rows := self._take(BATCH_ROWS):
            if self._after and retry_seconds:
                self._after._wait_for_rows_so_far()
            lines = self._lines(rows)
            while lines and (lines := self._send(lines, retry_seconds)):
                self._wake.wait(UNCLEAR_TASK_SECONDS)
                self._wake.clear()
                lines += self._lines(self._take(BATCH_ROWS - len(lines)))
            self._warn()
            if len(rows) < BATCH_ROWS and retry_seconds:
                return  # caught up: let the next batch gather

    def _lines(self, rows: list[tuple[Any, ...]]) -> list[bytes]:
        return [line for row in rows if (line := self._encoded(row))]

    def _encoded(self, row: tuple[Any, ...]) -> bytes | None:
        pairs = zip(FIELDS[self._kind], row, strict=True)
        try:
            # A late label of None is sent: it withdraws the earlier one. One that was not given is `...`.
            nullable = "label" if self._kind == "labels" else None
            fields = {name: value for name, value in pairs if value is not (... if name == nullable else None)}
            fields |= {name: as_name(fields[name]) for name in _NAMES if name in fields}
            line = to_json(fields)
            return to_json({name: keeping_infinity(one) for name, one in fields.items()}) if b"null" in line else line
        except Exception as error:  # a caller's own type may raise anything
            self._settle(dropped=1, cause=f"dropped: {error}")
            return None

    def _send(self, lines: list[bytes], retry_seconds: float) -> list[bytes]:
        """Send one batch. Return the rows to resend, with later ones, because the model's task is still unclear."""
        can_wait = bool(retry_seconds) and not self._closing and not process_exit.terminating
        partial = (can_wait and not self._sent) or None
        body, key = b"[" + b",".join(lines) + b"]", uuid.uuid4().hex
        dropped = self._dropped - self._reported
        try:
            reply = retried(
                lambda: self._transport.ingest(
                    self._model or "", self._kind, body, JSON, key, dropped, partial=partial
                ),
                retry_seconds,
                self._stalled,
            )
            rejected, errors = reply.rejected, reply.errors
            with self._state:
                if len(self._server_warnings) < MOST_CAUSES:
                    self._server_warnings |= dict.fromkeys(reply.warnings)
        except RecallwatchError as error:
            if error.status == 413 and len(lines) > 1:
                first, second = lines[: len(lines) // 2], lines[len(lines) // 2 :]
                unsent = self._send(first, retry_seconds)
                return unsent + second if unsent else self._send(second, retry_seconds)
            if error.status == 422 and error.field == "task" and can_wait and self._settled >= self._abandoned:
                self._warn_waiting(error)
                with self._state:
                    self._unclear_attempts += 1
                    self._state.notify_all()
                return lines
            if not error.errors:
                self._settle(dropped=len(lines), cause=f"dropped: {error}")
                return []
            rejected, errors = len(lines), error.errors
        except Exception as error:  # the thread must survive any error, or the buffer would silently fill
            self._settle(dropped=len(lines), cause=f"dropped: {error!r}")
            return []
        self._reported += dropped
        cause = f"rejected, the first for {errors[0].field}: {errors[0].detail}" if errors else ""
        self._settle(sent=len(lines) - rejected, rejected=rejected, cause=cause)
        return []

    def _stalled(self, error: RecallwatchError) -> None:
        if self._settled < self._abandoned:
            raise error
        if error.status == 429:
            with self._state:
                self._refused = True
                self._state.notify_all()
        self._warn_waiting(error)

    def _warn_waiting(self, error: RecallwatchError) -> None:
        if time.monotonic() >= self._next_warning:
            logger.warning("%d logged rows are waiting, and will be retried: %s", self.stats().pending, error)
            self._warn(now=True)

    def _settle(self, sent: int = 0, rejected: int = 0, dropped: int = 0, cause: str = "") -> None:
        with self._state:
            self._refused = False
            self._sent += sent
            self._rejected += rejected
            self._dropped += dropped
            self._settled += sent + rejected + dropped
            if rejected or dropped:
                self._record_loss(rejected + dropped, cause)
            self._state.notify_all()

    def _record_loss(self, count: int, cause: str) -> None:
        cause = cause if cause in self._losses or len(self._losses) < MOST_CAUSES else "lost for other reasons"
        self._losses[cause] = self._losses.get(cause, 0) + count

    def _warn(self, now: bool = False) -> None:
        if not now and (not (self._losses or self._server_warnings) or time.monotonic() < self._next_warning):
            return
        with self._warning:  # otherwise the process could exit while the thread is still logging losses
            with self._state:
                losses, self._losses = self._losses, {}
                warnings, self._server_warnings = self._server_warnings, {}
                self._next_warning = time.monotonic() + WARN_SECONDS
            for cause, count in losses.items():
                logger.warning("%d logged rows of model %r were %s", count, self._model, cause)
            for warning in warnings:
                logger.warning("The server warns of model %r: %s", self._model, warning)


__all__ = ["Buffer", "LogStats"]


class Buffer:
    """Queues events and labels separately, since a model at its cap of ids refuses events but accepts labels."""

    def __init__(self, transport: Transport, model: str | None, capacity: int, exit_timeout: float) -> None:
        self.exit_timeout = exit_timeout
        self.events = RowQueue(transport, model, "events", capacity, exit_timeout)
        # Labels are sent after the events, which create the model.
        self.labels = RowQueue(transport, model, "labels", capacity, exit_timeout, after=self.events)

    def stats(self) -> LogStats:
        return LogStats(*map(sum, zip(astuple(self.events.stats()), astuple(self.labels.stats()), strict=True)))

    def flush(self, timeout: float) -> bool:
        deadline = time.monotonic() + timeout
        events_sent = self.events.flush(timeout)
        return self.labels.flush(max(deadline - time.monotonic(), 0)) and events_sent

    def finish(self, timeout: float) -> None:
        """Flush, and then drop the rows that are left."""
        deadline = time.monotonic() + timeout
        for queue in self.events, self.labels:
            queue.finish(max(deadline - time.monotonic(), 0))
