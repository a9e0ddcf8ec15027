"""The snapshot: a backup file in the data directory, which holds the data for as long as no Redis is installed."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from recallwatch.core.errors import Malformed, Refusal
from recallwatch.store.backup.restore import checked_backup
from recallwatch.store.backup.save import DRAFT_PREFIX, DRAFT_SUFFIX, save_backup
from recallwatch.store.redis.connection import Connection, in_memory
from recallwatch.store.redis.data_directory import locked_directory
from recallwatch.store.registry import Registry

log = logging.getLogger(__name__)

SNAPSHOT_SECONDS = 30  # bounds what a crash loses; each snapshot pauses counting while it reads a partition
IN_MEMORY_NOTICE = (
    f"Running in memory, with a snapshot on disk every {SNAPSHOT_SECONDS} seconds and at exit. If this server crashes, "
    "nothing is kept from after the last snapshot. Install redis-server (7.0 or newer) or valkey-server, or give "
    "--redis-url, and the data moves there at the next start."
)


def snapshot_path(directory: Path) -> Path:
    return directory / "memory.backup"


@contextmanager
def snapshotted_memory(directory: Path) -> Iterator[Connection]:
    """Open an in-memory store from the directory's snapshot. Save it periodically, and when the block ends."""
    path, stop = snapshot_path(directory), threading.Event()
    with locked_directory(directory), closing(in_memory()) as connection:
        for draft in directory.glob(f"{DRAFT_PREFIX}*{DRAFT_SUFFIX}"):  # left by a crash during a save
            draft.unlink()
        if path.exists():
            _load(path, connection)
        saver = threading.Thread(target=_save_periodically, args=(connection, path, stop), name="snapshot", daemon=True)
        saver.start()
        try:
            yield connection
        finally:
            stop.set()
            saver.join()
            save_backup(connection, path, allow_empty=True)


def move_snapshot(directory: Path, connection: Connection) -> None:
    """Restore the snapshot, if there is one, into an empty Redis. The caller holds the directory's lock."""
    path = snapshot_path(directory)
    if not path.exists():
        return
    if Registry(connection).all():
        log.warning("%s is not loaded, since Redis already has models. Restore it elsewhere, or delete it.", path)
        return
    _load(path, connection)
    moved = path.rename(path.with_name("moved-to-redis.backup"))
    log.info("Moved the data of %s to Redis. The file is now %s, and can be deleted.", path, moved.name)


def _load(path: Path, connection: Connection) -> None:
    try:
        with checked_backup(path) as backup:
            backup.restore(connection)
    except Malformed as refusal:
        raise Malformed(f"Cannot load {path}. {refusal.detail}") from None


def _save_periodically(connection: Connection, path: Path, stop: threading.Event) -> None:
    while not stop.wait(SNAPSHOT_SECONDS):
        try:
            save_backup(connection, path, allow_empty=True)
        except Refusal as refusal:
            log.error("The snapshot failed, and will be tried again. %s", refusal.detail)
