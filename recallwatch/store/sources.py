"""The sources' positions, what the workers report of them, and which worker runs each."""

import secrets
import time
from collections.abc import Collection
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from recallwatch.core.times import HOUR
from recallwatch.schema.sources import RejectedRecord, SourceError, SourceKind, SourceState, SourceStatus, SourceType
from recallwatch.store.partition import Append, Outcome, Partition, SourcePosition
from recallwatch.store.redis.connection import Connection


def read_position(partition: Partition, field: str) -> tuple[bytes, dict[str, bytes]]:
    """Return a source's position (empty if it has none), and the marks stored under its field."""
    call, meta = partition.connection.call, partition.key("meta")
    position = call("HGET", meta, field) or b""
    names = [name.decode() for name in call("HKEYS", meta) if name.startswith(f"{field}:".encode())]
    found = call("HMGET", meta, *names) if names else []
    return position, {name: marks for name, marks in zip(names, found, strict=True) if marks}


def move_position(partition: Partition, revision: int, position: SourcePosition) -> Outcome:
    """Advance a source's position without storing any rows."""
    ((outcome, _),) = partition.append([Append(revision, 0, 0, 0, "day", b"", b"", b"", [], position)], time.time())
    return outcome


def drop_marks(partition: Partition, fields: Collection[str]) -> None:
    if fields:
        partition.connection.call("HDEL", partition.key("meta"), *fields)


REJECTED_SHOWN = 10
_SILENT_SECONDS = 10
_LISTED_SECONDS = HOUR  # then a source that no worker has is taken to have left the configuration
_INDEX = "rw:{workers}:sources"  # sorted set: name -> when a worker last had it
_IDENTITY = "rw:{workers}:identity"


class About(BaseModel):
    model: str
    kind: SourceKind
    type: SourceType
    parts: str  # the prefix of its current parts' names


class Progress(BaseModel):
    """The progress of one part of a source: a Kafka partition, or a SQL source's query."""

    accepted: int = 0
    rejected: int = 0
    lag_records: int | None = None
    read_through: float | None = None  # all that had come by this time has been read
    last_rejected: list[RejectedRecord] = []
    first_rejected_at: datetime | None = None


class Failure(BaseModel):
    error: SourceError
    lasted_at: float  # when a worker last reported that it continues; 0 once it is over


def _key(name: str) -> str:
    return f"rw:{{workers}}:source:{name}"


class SourceBoard:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def identity(self) -> str:
        """Return a random identifier that all workers of this store share, creating it on first use."""
        if not (known := self._connection.call("GET", _IDENTITY)):
            self._connection.call("SET", _IDENTITY, secrets.token_hex(4), "NX")
        return (known or self._connection.call("GET", _IDENTITY)).decode()

    def announce(self, name: str, about: About, now: float) -> None:
        self._write(name, "about", about)
        self._connection.batch(
            [("ZADD", _INDEX, now, name), ("ZREMRANGEBYSCORE", _INDEX, "-inf", now - _LISTED_SECONDS)]
        )

    def report_failure(self, name: str, failure: Failure) -> None:
        self._write(name, "failure", failure)

    def report_progress(self, name: str, part: str, progress: Progress) -> None:
        self._write(name, part, progress)

    def progress(self, name: str, part: str) -> Progress:
        return Progress.model_validate_json(self._connection.call("HGET", _key(name), part) or "{}")

    def clear_lag_of_other_parts(self, name: str, prefix: str, present: Collection[str]) -> None:
        """Stop counting lag for the parts under `prefix` that no longer exist. Their totals stay."""
        for part in map(bytes.decode, self._connection.call("HKEYS", _key(name))):
            if part.startswith(prefix) and part not in present:
                no_lag = {"lag_records": None, "read_through": None}
                self.report_progress(name, part, self.progress(name, part).model_copy(update=no_lag))

    def lease(self, name: str, worker: str, seconds: float) -> bool:
        """Take or renew a source's lease, and return whether it is held. Rows count once even if two workers run it."""
        key, milliseconds = f"{_key(name)}:lease", round(seconds * 1000)
        _, holder = self._connection.batch([("SET", key, worker, "NX", "PX", milliseconds), ("GET", key)])
        return holder == worker.encode() and bool(self._connection.call("PEXPIRE", key, milliseconds))

    def statuses(self, now: float) -> list[SourceStatus]:
        """Return the status of each recently announced source, sorted by name."""
        pairs = self._connection.call("ZRANGEBYSCORE", _INDEX, now - _LISTED_SECONDS, "+inf", "WITHSCORES")
        heard = sorted((name.decode(), float(at)) for name, at in zip(pairs[::2], pairs[1::2], strict=True))
        replies = self._connection.batch([("HGETALL", _key(name)) for name, _ in heard])
        reports = [dict(zip(reply[::2], reply[1::2], strict=True)) for reply in replies]
        listed = zip(heard, reports, strict=True)
        return [_status(name, at, report, now) for (name, at), report in listed if b"about" in report]

    def _write(self, name: str, field: str, value: BaseModel) -> None:
        key = _key(name)
        self._connection.batch([("HSET", key, field, value.model_dump_json()), ("EXPIRE", key, _LISTED_SECONDS)])


def _status(name: str, heard: float, report: dict[bytes, Any], now: float) -> SourceStatus:
    about = About.model_validate_json(report[b"about"])
    failure = Failure.model_validate_json(report[b"failure"]) if b"failure" in report else None
    parts = [Progress.model_validate_json(report[field]) for field in report if field.startswith(about.parts.encode())]
    state: SourceState = "running"
    if now - heard > _SILENT_SECONDS:
        state = "stopped"
    elif failure and now - failure.lasted_at <= _SILENT_SECONDS:
        state = "failing"
    lags = [part.lag_records for part in parts if part.lag_records is not None]
    times = [part.read_through for part in parts if part.read_through is not None]
    rejected = [record for part in parts for record in part.last_rejected]
    return SourceStatus(
        name=name,
        model=about.model,
        kind=about.kind,
        type=about.type,
        state=state,
        accepted=sum(part.accepted for part in parts),
        rejected=sum(part.rejected for part in parts),
        lag_records=sum(lags) if lags else None,
        lag_seconds=round(max(now - min(times), 0), 1) if times else None,
        last_error=failure and failure.error,
        last_rejected=sorted(rejected, key=lambda record: record.at, reverse=True)[:REJECTED_SHOWN],
        first_rejected_at=min((part.first_rejected_at for part in parts if part.first_rejected_at), default=None),
    )
