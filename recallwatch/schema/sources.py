"""How the Kafka and SQL sources are doing."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from recallwatch.schema.replies import Reply

SourceKind = Literal["events", "labels"]
SourceType = Literal["kafka", "sql"]
SourceState = Literal["running", "failing", "stopped"]


class SourceError(BaseModel):
    at: datetime
    since: datetime | None = Field(None, description="When this run of failures began.")
    detail: str


class RejectedRecord(BaseModel):
    at: datetime
    where: str = Field(description="The record's partition and offset, or its row's cursor value.")
    field: str | None
    detail: str


class SourceStatus(BaseModel):
    name: str
    model: str
    kind: SourceKind
    type: SourceType
    state: SourceState = Field(description="`failing` while `last_error` lasts; `stopped` if no worker runs it.")
    accepted: int = Field(description="Records stored.")
    rejected: int = Field(description="Records that could not be taken, and were passed over.")
    lag_records: int | None = Field(description="Records of a Kafka topic that are still to be read.")
    lag_seconds: float | None = Field(description="How long ago the source had last read all there was.")
    last_error: SourceError | None = Field(description="It stays after the source has recovered.")
    last_rejected: list[RejectedRecord] = Field(description="The latest few rejected records, newest first.")
    first_rejected_at: datetime | None = None

    @property
    def trouble(self) -> tuple[str, float] | None:
        """Return why nothing comes through the source and since when, or None if it works."""
        if self.state == "failing" and (error := self.last_error):
            return f"is failing: {error.detail}", (error.since or error.at).timestamp()
        if self.last_rejected and not self.accepted:
            since = self.first_rejected_at or self.last_rejected[-1].at
            return f"rejects every row: {self.last_rejected[0].detail}", since.timestamp()
        return None


class Sources(Reply):
    sources: list[SourceStatus]
