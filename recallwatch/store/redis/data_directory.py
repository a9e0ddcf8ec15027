"""The data directory: its lock, and which installed server program may open it."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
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


OLDEST = (7, 0)
_LAST_SHARED_FORMAT = (7, 2)  # Valkey forked from Redis 7.2; neither reads what the other has written since
_RECORD = "server.json"


@dataclass(frozen=True)
class Binary:
    path: str
    family: str
    release: tuple[int, int]

    def __str__(self) -> str:
        return _title(self.family, self.release)

    def reads(self, family: str, release: tuple[int, int]) -> bool:
        return self.release >= release and (self.family == family or release <= _LAST_SHARED_FORMAT)


def holds_data(directory: Path) -> bool:
    return os.path.exists(directory / "appendonlydir")


def choose_binary(directory: Path) -> Binary | None:
    """Return a server on PATH that can read the directory, or None if there is neither a server nor any data."""
    programs = [program for program in _installed() if program.release >= OLDEST]
    writer = _writer(directory) if holds_data(directory) else None
    if writer:
        programs = [program for program in programs if program.reads(*writer)]
        programs.sort(key=lambda program: (program.family, program.release) != writer)  # no upgrade by accident
    if programs:
        return programs[0]
    if holds_data(directory):
        needed = _title(*writer) if writer else _title("redis", OLDEST)
        raise Conflict(
            f"{directory} holds data that needs {needed} or newer, and PATH has no such redis-server or valkey-server. "
            "Install one, or choose another --data-dir. To change servers, use backup and restore."
        )
    return None


def record_binary(directory: Path, program: Binary) -> None:
    if _writer(directory) != (program.family, program.release):
        draft = directory / f"{_RECORD}.new"
        draft.write_text(json.dumps({"family": program.family, "release": program.release}) + "\n")
        draft.replace(directory / _RECORD)


def _writer(directory: Path) -> tuple[str, tuple[int, int]] | None:
    try:
        record = json.loads((directory / _RECORD).read_text())
        major, minor = record["release"]
        return str(record["family"]), (int(major), int(minor))
    except (OSError, ValueError, KeyError, TypeError):
        return None  # a server that cannot read the files still says so itself, if less clearly


def _installed() -> list[Binary]:
    names = ("redis-server", "valkey-server")
    found = (shutil.which(name, path=folder) for folder in os.get_exec_path() for name in names)
    programs = []
    for path in dict.fromkeys(os.path.abspath(path) for path in found if path):
        try:
            banner = subprocess.run([path, "--version"], capture_output=True, text=True, timeout=10).stdout
        except (OSError, subprocess.TimeoutExpired):
            continue
        # Identify it by its banner, since Valkey also installs itself as redis-server.
        if match := re.search(r"v=(\d+)\.(\d+)", banner):
            family = "redis" if banner.startswith("Redis") else "valkey"
            programs.append(Binary(path, family, (int(match[1]), int(match[2]))))
    return programs


def _title(family: str, release: tuple[int, int]) -> str:
    return f"{family.title()} {release[0]}.{release[1]}"
