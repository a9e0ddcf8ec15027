"""Submit pages of records to the store, for both the Kafka and the SQL reader."""

import asyncio
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass

from recallwatch.config.sources import DeclaredSource
from recallwatch.core.errors import Busy
from recallwatch.core.times import to_datetime
from recallwatch.ingest.columns import Columns
from recallwatch.ingest.intake import Intake
from recallwatch.ingest.submission import RowsRefused, Submission
from recallwatch.schema.sources import RejectedRecord
from recallwatch.sources.ledger import Ledger, Page, Translate
from recallwatch.sources.records import RecordReader
from recallwatch.sources.reporter import Reporter
from recallwatch.store.sources import REJECTED_SHOWN, Progress, SourceBoard
from recallwatch.store.store import Store

PAGE_ROWS = 10_000  # read and submitted at a time, which bounds memory
_FULL_SECONDS = 30  # how long to retry on a full backlog before reporting a failure
_PAUSE_SECONDS = 0.25  # between retries on a full backlog


class Stopped(Exception):
    """Raised to end a read because the worker is stopping."""


@dataclass
class Part:
    """A Kafka partition, or a query, that this worker reads."""

    ledger: Ledger
    progress: Progress


@dataclass(frozen=True)
class Feed:
    name: str
    source: DeclaredSource
    store: Store
    board: SourceBoard
    intake: Intake
    records: RecordReader
    reporter: Reporter
    stop: threading.Event

    def open(self, part: str, origin: str, translate: Translate) -> Part:
        """Load a part's stored position and its last reported progress."""
        ledger = Ledger(self.store, self.source.model, part, origin, translate)
        return Part(ledger, self.reporter.resumed(ledger))

    def report(self, part: Part) -> None:
        self.reporter.progress(part.ledger, part.progress)

    async def submit(self, part: Part, page: Page, columns: Columns, where: Callable[[object], str]) -> None:
        """Store the good rows and record the rest as rejected. After any exception, the part must be opened again."""
        deadline, is_label = time.monotonic() + _FULL_SECONDS, self.source.kind == "labels"
        # A later label with the same time is a correction, and so is the new state of a row that was updated.
        replace = is_label or self.source.needs_ids
        while True:
            now = time.time()
            submission = Submission(
                self.source.model, columns, is_label, now, replace=replace, partial=True, bookmark=page
            )
            try:
                receipt = await self.intake.submit(submission)
            except RowsRefused as refusal:
                part.ledger.pass_over(page)
                errors = refusal.errors
            except Busy:
                if self.stop.is_set():
                    raise Stopped from None
                if time.monotonic() > deadline:
                    raise
                await asyncio.sleep(_PAUSE_SECONDS)
                continue
            else:
                errors = receipt.rejections.listed() if receipt.rejections else []
                for warning in receipt.warnings:
                    self.reporter.warn(warning)
            break
        if errors:
            records = [
                RejectedRecord(
                    at=to_datetime(now),
                    where=where(page.cursors[error["index"]]),
                    field=error["field"],
                    detail=error["detail"],
                )
                for error in reversed(errors[-REJECTED_SHOWN:])
            ]
            self.reporter.rejected(part.progress, records)
