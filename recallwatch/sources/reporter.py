"""Report one source's status to the other workers and to the log."""

import logging
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from recallwatch.core.errors import Refusal, Unavailable
from recallwatch.core.times import to_datetime
from recallwatch.schema.sources import RejectedRecord, SourceError
from recallwatch.sources.ledger import Ledger
from recallwatch.store.sources import REJECTED_SHOWN, About, Failure, Progress, SourceBoard

log = logging.getLogger(__name__)

_LONGEST_DETAIL = 400  # characters of an error that are shown
_WARNING_SECONDS = 60  # between log lines on the same matter


class Reporter:
    """Publishes a source's status. Both the source's thread and the heartbeat thread may call it."""

    def __init__(self, board: SourceBoard, name: str, about: About, secrets: Iterable[str]) -> None:
        self._board, self._name, self._about = board, name, about
        self._secrets = sorted(filter(None, secrets), key=len, reverse=True)
        self._failure: Failure | None = None  # retained until its end has been reported
        self._lock = threading.Lock()
        self._warned: dict[str, float] = {}
        self._deadline: tuple[float, str] | None = None  # see `failing_after`

    def beat(self) -> None:
        """Announce that the source is being run, and repeat its failure if it has one."""
        if (deadline := self._deadline) and time.monotonic() > deadline[0]:
            self._deadline = None
            self.failing(deadline[1])
        self._board.announce(self._name, self._about, time.time())
        with self._lock:
            if failure := self._failure:
                failure.lasted_at = failure.lasted_at and time.time()
                self._board.report_failure(self._name, failure)
                self._failure = failure if failure.lasted_at else None

    def failing(self, error: Exception | str) -> None:
        detail, now = self._shown(error), time.time()
        self._warn("failure", "is failing, and will try again: %s", detail)
        with self._lock:
            since = self._failure.error.since if self._failure and self._failure.lasted_at else to_datetime(now)
            self._failure = Failure(error=SourceError(at=to_datetime(now), since=since, detail=detail), lasted_at=now)
        with suppress(Unavailable):
            self.beat()

    def working(self) -> None:
        with self._lock:
            if not self._failure or not self._failure.lasted_at:
                return
            self._failure.lasted_at = 0
        self._warned.pop("failure", None)
        log.info("Source %s works again.", self._name)
        self.beat()

    @contextmanager
    def failing_after(self, seconds: float, detail: str) -> Iterator[None]:
        """Show the source as failing if the block takes longer than `seconds`. The block is not interrupted."""
        self._deadline = (time.monotonic() + seconds, detail)
        try:
            yield
        finally:
            self._deadline = None

    def incident(self, detail: str) -> None:
        """Log something that is already over, and show it as the source's last error."""
        log.warning("Source %s: %s", self._name, detail)
        with self._lock:
            self._failure = Failure(error=SourceError(at=to_datetime(time.time()), detail=detail), lasted_at=0)
        self.beat()

    def resumed(self, ledger: Ledger) -> Progress:
        """Return this part's last reported progress, which may come from another worker."""
        progress = self._board.progress(self._name, ledger.part)
        return progress if ledger.accepted or ledger.rejected else Progress()

    def rejected(self, progress: Progress, records: list[RejectedRecord]) -> None:
        """Record and log rejected records, which are given newest first."""
        progress.last_rejected = [*records, *progress.last_rejected][:REJECTED_SHOWN]
        first = records[0]
        progress.first_rejected_at = progress.first_rejected_at or first.at
        field = f"{first.field}: " if first.field else ""
        self._warn("rejected", "rejects records, such as at %s: %s%s", first.where, field, first.detail)

    def warn(self, text: str) -> None:
        self._warn("rows", "warns: %s", text)

    def progress(self, ledger: Ledger, progress: Progress) -> None:
        progress.accepted, progress.rejected = ledger.accepted, ledger.rejected
        self._board.report_progress(self._name, ledger.part, progress)

    def _warn(self, matter: str, text: str, *arguments: str) -> None:
        if time.monotonic() >= self._warned.get(matter, 0):
            self._warned[matter] = time.monotonic() + _WARNING_SECONDS
            log.warning(f"Source %s {text}", self._name, *arguments)

    def _shown(self, error: Exception | str) -> str:
        """Redact an error, and return only its first line, since a database goes on to quote the query."""
        text = str(error) if isinstance(error, Refusal | str) else f"{type(error).__name__}: {error}"
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text.strip().partition("\n")[0][:_LONGEST_DETAIL].encode(errors="replace").decode()
