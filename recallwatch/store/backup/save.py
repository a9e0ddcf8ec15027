"""Writing a backup while the service runs.

A partition is read as of one instant, its cut. Workers are held off it meanwhile, so its counts and ids stand still;
producers are not, so what they change is either read at the cut itself, or only up to it.
"""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from recallwatch.core.errors import Invalid, Unavailable
from recallwatch.core.times import DAY
from recallwatch.store.backup.file import BLOCK_BYTES, MAGIC, Kind, Piece, write_pieces
from recallwatch.store.partition import GROUP, Partition
from recallwatch.store.redis.connection import Connection, script
from recallwatch.store.registry import Registry

Ask = Callable[..., Any]

DRAFT_PREFIX, DRAFT_SUFFIX = ".recallwatch-", ".partial"  # the name of a backup that is still being written

_ATTEMPTS = 5
_HOLD_SECONDS = 10
_MOST_ITEMS = 2000  # even, so that pairs stay together
_READ_AT_CUT = ("meta", "aside", "aside:notes")


def save_backup(connection: Connection, path: Path, allow_empty: bool = False) -> int:
    """Write a backup and return the number of models. `path` changes only once the whole backup is on disk.

    A store with no models replaces a larger backup only with `allow_empty`.
    """
    try:
        if path.exists() and not _is_replaceable(path):
            raise Invalid(f"{path} exists and is not a backup. Choose another name.")
        path = path.resolve()
        descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=DRAFT_PREFIX, suffix=DRAFT_SUFFIX)
        try:
            with open(descriptor, "wb") as file:
                models = _write(connection, file)
                file.flush()
                os.fsync(descriptor)
            # A store that has lost its data, or the wrong one, must not cost the last good backup.
            if not models and not allow_empty and path.exists() and path.stat().st_size > os.path.getsize(draft):
                raise Invalid(f"The store has no models, so {path} is left as it is. Check which store you named.")
            os.replace(draft, path)
            _sync_folder(path.parent)
        finally:
            Path(draft).unlink(missing_ok=True)
    except OSError as error:
        raise Invalid(f"Cannot write {path}: {error.strerror}.") from None
    return models


def _is_replaceable(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(MAGIC)) in (MAGIC, b"")


def _sync_folder(folder: Path) -> None:
    with suppress(OSError):  # not every file system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _write(connection: Connection, file: BinaryIO) -> int:
    registry = Registry(connection)
    stored_format = registry.stored_format()  # A backup taken before an upgrade must open in the earlier release.
    for _ in range(_ATTEMPTS - 1):
        try:
            write_pieces(file, _pieces(connection, registry), stored_format)
            break
        except Unavailable:
            file.seek(0)
            file.truncate()
            time.sleep(1)
    else:
        write_pieces(file, _pieces(connection, registry), stored_format)
    return len(registry.all())


def _pieces(connection: Connection, registry: Registry) -> Iterator[Piece]:
    models = {model.uid: model for model in registry.all()}
    for model in models.values():
        for partition in registry.partitions(model):
            yield from _partition(partition)
    # The registry comes last, so that it knows every version and segment that the counts refer to.
    for tag in ("alerts", "registry"):
        with connection.pinned(f"{{{tag}}}") as ask:
            keys = _keys(ask, tag)
            pieces = _snapshot(ask, tag, keys)
            while more := _keys(ask, tag) - keys:  # made meanwhile, perhaps of data moved from a key that was read
                keys |= more
                pieces = _snapshot(ask, tag, keys)
        yield from pieces
    # Otherwise the registry could lack a deleted version whose counts were saved, leaving them undeletable.
    for model in registry.all():
        if (before := models.get(model.uid)) and (before.removals, before.retiring) != (model.removals, model.retiring):
            raise Unavailable("Events were deleted while they were being saved. Run the backup again.")


def _partition(partition: Partition) -> Iterator[Piece]:
    with partition.connection.pinned(partition.key("meta")) as pinned:
        if not pinned("EXISTS", partition.key("meta")):
            return
        hold = _Hold(partition, pinned)
        try:
            yield from _held_partition(partition, hold.ask)
        finally:
            hold.release()


def _held_partition(partition: Partition, ask: Ask) -> Iterator[Piece]:
    meta_key, stream = partition.key("meta"), partition.key("stream")
    token = ask("HGET", meta_key, "token")
    at_cut = {partition.key(name) for name in _READ_AT_CUT}
    scanned = _keys(ask, partition.tag) - at_cut - {stream}
    for key in sorted(scanned):
        yield from _scanned(ask, key)

    cut = _snapshot(ask, partition.tag, at_cut)
    pairs = [item for piece in cut if piece.key == meta_key for item in piece.items]
    meta = {field: value for field, value in zip(pairs[::2], pairs[1::2], strict=True) if field != b"held_until"}
    yield from (piece for piece in cut if piece.key != meta_key)
    yield from _split(meta_key, "hash", [item for pair in meta.items() for item in pair], -1)
    yield Piece(stream, "group", [GROUP.encode(), b"0", b"MKSTREAM"])

    today = int(time.time()) // DAY
    remembering = {key for key in scanned if key.startswith(partition.key("keys"))}
    remembering |= {partition.key("keys"), *(partition.key(f"keys:{today + days}") for days in (-1, 0, 1))}
    for entries in _backlog(ask, stream, int(meta.get(b"appended", 0)) - int(meta.get(b"done", 0))):
        yield from (Piece(stream, "stream", [entry_id, *fields]) for entry_id, fields in entries)
        yield from _keys_of_entries(ask, entries, sorted(remembering))
    if token is None or ask("HGET", meta_key, "token") != token:
        raise Unavailable("A partition changed while it was being saved. Run the backup again.")


class _Hold:
    """Keeps workers off a partition for as long as commands go through `ask`. It lapses if this process dies."""

    def __init__(self, partition: Partition, ask: Ask) -> None:
        self._partition, self._ask = partition, ask
        self._renew_at = 0.0

    def ask(self, *command: Any) -> Any:
        if time.monotonic() >= self._renew_at:
            self._set(_HOLD_SECONDS)
            self._renew_at = time.monotonic() + 1
        return self._ask(*command)

    def release(self) -> None:
        self._set(0)

    def _set(self, seconds: int) -> None:
        # A server that refuses this write, as with a full disk, refuses commits too; the token shows if one got by.
        with suppress(Unavailable):
            self._partition.connection.run("hold", [self._partition.key("meta")], [seconds, secrets.token_hex(6)])


def _keys(ask: Ask, tag: str) -> set[str]:
    found: set[str] = set()
    cursor = None
    while cursor != b"0":
        cursor, keys = ask("SCAN", cursor or 0, "MATCH", f"rw:{{{tag}}}:*", "COUNT", 5000)
        found.update(key.decode() for key in keys)
    return found


def _snapshot(ask: Ask, tag: str, keys: set[str]) -> list[Piece]:
    """Read these keys atomically."""
    # One key never exists, so a cluster refuses the script while the slot moves, when a scan can miss keys.
    names = [*sorted(keys), f"rw:{{{tag}}}:absent"]
    replies = ask("EVAL", script("snapshot")[0], len(names), *names)
    pieces: list[Piece] = []
    for key, (kind, expires_ms, value) in zip(names, replies, strict=True):
        if kind == b"stream":
            pieces += [Piece(key, "stream", [entry_id, *fields]) for entry_id, fields in value]
        else:
            pieces += _split(key, kind.decode(), value, expires_ms)
    return pieces


def _scanned(ask: Ask, key: str) -> Iterator[Piece]:
    kind, expires_ms = ask("TYPE", key).decode(), ask("PTTL", key)
    if kind == "none":
        return  # it has just expired
    cursor, count = None, 4
    while cursor != b"0":
        cursor, items = ask({"hash": "HSCAN", "zset": "ZSCAN"}[kind], key, cursor or 0, "COUNT", count)
        yield from _split(key, kind, items, expires_ms)
        count = _next_count(count, sum(map(len, items)))


def _backlog(ask: Ask, stream: str, length: int) -> Iterator[list[Any]]:
    start, count = b"-", 4
    while length > 0 and (entries := ask("XRANGE", stream, start, "+", "COUNT", min(count, length))):
        yield entries
        start, length = b"(" + entries[-1][0], length - len(entries)
        count = _next_count(count, sum(len(field) for _, fields in entries for field in fields))


def _keys_of_entries(ask: Ask, entries: list[Any], hashes: Sequence[str]) -> Iterator[Piece]:
    """Yield the entries' idempotency keys, which may have been stored after their hash was scanned."""
    keys = [key for _, fields in entries if (key := dict(zip(fields[::2], fields[1::2], strict=True)).get(b"key"))]
    for name in hashes if keys else ():
        found = [pair for pair in zip(keys, ask("HMGET", name, *keys), strict=True) if pair[1] is not None]
        yield from _split(name, "hash", [item for pair in found for item in pair], ask("PTTL", name))


def _next_count(count: int, size: int) -> int:
    """Return the COUNT that should make the next reply about one block. Values range from bytes to megabytes."""
    return max(1, min(2 * count, _MOST_ITEMS, count * BLOCK_BYTES // max(size, 1)))


def _split(key: str, kind: Kind, items: list[bytes], expires_ms: int) -> Iterator[Piece]:
    if kind == "zset":
        items[::2], items[1::2] = items[1::2], items[::2]  # read as member and score, written as score and member
    for start in range(0, len(items), _MOST_ITEMS):
        yield Piece(key, kind, items[start : start + _MOST_ITEMS], max(expires_ms, 1) if expires_ms >= 0 else 0)
