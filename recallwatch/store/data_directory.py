"""The data directory, which one process at a time may use."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from recallwatch.core.errors import Conflict, Unavailable


@contextmanager
def locked_directory(directory: Path) -> Iterator[None]:
    """Create the directory if it is missing, and hold its lock for the length of the block."""
    with ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(lock_file(directory / "recallwatch.lock", patience=1))
        except OSError as error:
            raise unusable_directory(directory, error) from None
        yield


def lock_file(path: Path, patience: float) -> IO[bytes]:
    """Open and lock a file. Wait up to `patience` seconds, since a process that was just killed may still hold it."""
    file = path.open("ab")
    deadline = time.monotonic() + patience
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return file
        time.sleep(0.02)
    file.close()
    raise Conflict(
        f"{path.parent} is in use by another recallwatch or its Redis. Stop it, or choose another --data-dir."
    )


def unusable_directory(directory: Path, error: OSError) -> Unavailable:
    return Unavailable(f"Cannot use the data directory {directory}: {error.strerror}. Choose another --data-dir.")
