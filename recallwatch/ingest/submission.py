"""The request that a route or a source submits, and the receipt that it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from recallwatch.core.errors import Invalid
from recallwatch.ingest.columns import Columns, Rejections
from recallwatch.ingest.dispatch import Bookmark
from recallwatch.schema.catalog import Model
from recallwatch.schema.model import Task


@dataclass(frozen=True)
class Submission:
    model: str
    body: bytes | Columns  # raw bytes, or columns that are already parsed
    is_label: bool
    now: float
    strict: bool = False  # store nothing if any row is rejected
    key: str | None = None  # an idempotency key, for a body in bytes
    lasting: bool = False  # remember the key for ever
    must_repeat: bool = False  # store nothing unless the key is known
    wait: bool = False  # return only once the rows are counted
    replace: bool = False  # a prediction replaces a stored one, and a label a stored one of the same time
    task: Task | None = None  # the model's task, if the producer states it
    partial: bool = False  # the producer can resend these rows with later ones, if they are too few to show the task
    na_is_class: bool = False  # the labels NA and N/A name classes
    dropped: int = 0  # how many rows the producer has lost since its last request
    bookmark: Bookmark | None = None  # a source's position, to be stored with the rows


@dataclass(frozen=True)
class Receipt:
    model: Model
    accepted: int
    rejections: Rejections | None = None
    warnings: Sequence[str] = ()
    repeated: bool = False
    timed_out: bool = False  # the rows are stored, but were not counted within the wait


class RowsRefused(Invalid):
    """Raised when rejections leave no row stored."""

    def __init__(self, rejections: Rejections, size: int) -> None:
        self.errors: list[dict[str, Any]] = rejections.listed()
        self.rejected = rejections.count
        first = self.errors[0]
        where = f"row {first['index']}" + (f", field {first['field']}" if first["field"] else "")
        super().__init__(
            f"nothing was stored, since {rejections.count} of {size} rows cannot be taken. {where}: {first['detail']}",
            first["field"],
        )
