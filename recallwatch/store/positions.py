"""The positions of sources. They lie in each partition's meta hash, which a backup reads at one instant."""

import time
from collections.abc import Collection

from recallwatch.store.partition import Append, Outcome, Partition, SourcePosition


def read_position(partition: Partition, field: str) -> tuple[bytes, dict[str, bytes]]:
    """The position, or nothing, and the marks that were stored under its name."""
    call, meta = partition.connection.call, partition.key("meta")
    position = call("HGET", meta, field) or b""
    names = [name.decode() for name in call("HKEYS", meta) if name.startswith(f"{field}:".encode())]
    found = call("HMGET", meta, *names) if names else []
    return position, {name: marks for name, marks in zip(names, found, strict=True) if marks}


def move_position(partition: Partition, revision: int, position: SourcePosition) -> Outcome:
    """With no rows."""
    ((outcome, _),) = partition.append([Append(revision, 0, 0, 0, "day", b"", b"", b"", [], position)], time.time())
    return outcome


def drop_marks(partition: Partition, fields: Collection[str]) -> None:
    if fields:
        partition.connection.call("HDEL", partition.key("meta"), *fields)
