"""Runs a private Redis server, on a unix socket, and keeps it from running out of disk."""

import hashlib
import logging
import math
import os
import shutil
import stat
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self
from urllib.parse import quote

from recallwatch.core.errors import Conflict, Refusal, Unavailable
from recallwatch.store.redis.data_directory import (
    Binary,
    lock_file,
    locked_directory,
    record_binary,
    unusable_directory,
)
from recallwatch.store.redis.node import PRIVATE_SOCKET, Node
from recallwatch.store.redis.preflight import server_info

log = logging.getLogger(__name__)

_RESERVE_BYTES = 128 << 20  # room for the largest requests, which can arrive between two checks
_RESERVE_SHARE = 1 / 4  # of a disk that is too small for that
_MIN_REWRITE_BYTES = 64 << 20  # Redis's default for the size below which it does not compact its log
_MIN_REWRITE_SHARE = 1 / 8  # of a small disk, which would be full before the log reached that size
_RETRY_SECONDS = 300  # after a failed write; a lifted quota, for one, does not show as more free space


def reserve_bytes(disk_size: int) -> int:
    """Return the amount of free space below which writes are refused."""
    return min(_RESERVE_BYTES, int(_RESERVE_SHARE * disk_size))


class DiskGuard:
    """Decides from the free space whether Redis may take writes, and whether it may compact its log."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._full = False
        self._free_at_failure = 0
        self._retry_at = 0.0

    def record_failed_write(self) -> None:
        """Treat the disk as full until it has more room, because the same write would stop Redis again."""
        self._free_at_failure = shutil.disk_usage(self._directory).free
        self._retry_at = time.monotonic() + _RETRY_SECONDS

    def redis_options(self, data_bytes: float) -> dict[str, str]:
        """Return the options that Redis should have now, given the size of its data in memory."""
        usage = shutil.disk_usage(self._directory)
        reserve = reserve_bytes(usage.total)
        too_little = self._free_at_failure if time.monotonic() < self._retry_at else 0
        self._set_full(usage.free < too_little + reserve)
        # Compaction writes a copy of the data before it frees the old log, and may use half of the reserve for that.
        can_compact = usage.free > data_bytes + reserve / 2
        return {
            # A Redis that needs a replica and has none refuses writes, but serves reads.
            "min-replicas-to-write": "1" if self._full else "0",
            "auto-aof-rewrite-percentage": "100" if can_compact else "0",
            "auto-aof-rewrite-min-size": str(min(_MIN_REWRITE_BYTES, int(_MIN_REWRITE_SHARE * usage.total))),
        }

    def _set_full(self, full: bool) -> None:
        if full and not self._full:
            log.error("The disk of %s is full. Writes are refused until some space is freed.", self._directory)
        elif self._full and not full:
            log.info("The disk of %s has room again. Writes resume.", self._directory)
        self._full = full


_LONGEST_SOCKET_PATH = 100  # the limit is 107 bytes on Linux, 103 on macOS
_WRITE_FAILED = 1  # the exit status of a running Redis that could not write or fsync its log
_WATCH_SECONDS = 0.1

# The shell becomes the server, and leaves a watcher that kills the process group once our end of the pipe closes,
# as it does however we die. With fsync on every write, a kill loses nothing that was acknowledged.
_TETHER = 'exec 3<&0; (read -r _ <&3; kill -s KILL 0) & exec "$@" 3<&- </dev/null'


def embedded_url(directory: Path) -> str:
    return "unix://" + quote(str(_socket_path(directory)))


class EmbeddedRedis:
    """Runs the server for the length of a `with` block, and starts it again whenever it dies."""

    def __init__(self, directory: Path, program: Binary) -> None:
        self._directory = directory.resolve()
        self._program = program
        self._socket = _socket_path(directory)
        self._node = Node.at((str(self._socket), 0), {})
        self._stop = threading.Event()
        self._process: subprocess.Popen[bytes] | None = None
        self._guard = DiskGuard(self._directory)
        self._guard_options: dict[str, str] = {}
        self.url = embedded_url(directory)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(locked_directory(self._directory))
            try:
                self._prepare_socket_folder(stack)
                record_binary(self._directory, self._program)
                stack.callback(self._end)
                self._start()
            except OSError as error:
                raise unusable_directory(self._directory, error) from None
            watcher = threading.Thread(target=self._watch, name="private-redis", daemon=True)
            watcher.start()
            stack.callback(watcher.join)
            stack.callback(self._stop.set)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def _prepare_socket_folder(self, stack: ExitStack) -> None:
        folder = self._socket.parent
        if folder == self._directory:
            return
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
        if status.st_uid != os.getuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o077:
            raise Conflict(f"{folder} is not private to this user. Remove it, or choose a shorter --data-dir.")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)

    def _start(self) -> None:
        self._guard_options = self._guard.redis_options(data_bytes=math.inf)  # unknown until the data is loaded
        options = self._guard_options | {
            "port": "0",
            "unixsocket": str(self._socket),
            "unixsocketperm": "600",
            "appendonly": "yes",
            "appendfsync": "always",
            "rdbcompression": "no",  # counts are compressed already, and ids are hashes
            "save": "",
            "maxmemory-policy": "noeviction",
            "loglevel": "warning",
        }
        arguments = [word for name, value in options.items() for word in (f"--{name}", value)]
        # The server inherits this second lock, so that no other starts on these files until it is really gone.
        lock = lock_file(self._directory / "redis.lock", patience=10)
        with lock, (self._directory / "redis.log").open("ab") as output:
            for leftover in self._directory.glob("temp-*.aof"):  # from a compaction that was killed
                leftover.unlink()
            logged = output.tell()
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", _TETHER, "sh", self._program.path, *arguments],
                cwd=self._directory,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                pass_fds=[lock.fileno()],
                umask=0o077,  # the data stays private in a directory that others may read
                start_new_session=True,  # Ctrl-C must not stop it before the API and the worker are done
            )
        while self._process.poll() is None and not self._stop.wait(0.02):
            with suppress(Unavailable):
                self._node.ask("DBSIZE")  # refused until the data is loaded
                return
        if not self._stop.is_set():
            raise Unavailable(f"{self._program} did not start in {self._directory}. {self._last_words(logged)}")

    def _last_words(self, offset: int) -> str:
        with (self._directory / "redis.log").open("rb") as file:
            file.seek(offset)
            lines = file.read().decode(errors="replace").strip().splitlines()
        return f"Its redis.log ends: {lines[-1]}" if lines else "It logged nothing; check that the disk is not full."

    def _watch(self) -> None:
        while not self._stop.wait(_WATCH_SECONDS):
            try:
                if self._process and self._process.poll() is None:
                    self._guard_disk()
                    continue
                log.warning("The private Redis has stopped; starting it again. See %s.", self._directory / "redis.log")
                if self._process and self._process.returncode == _WRITE_FAILED:
                    self._guard.record_failed_write()
                self._end()
                self._start()
            except (Refusal, OSError) as error:
                log.error("%s", error)
                self._stop.wait(2)

    def _guard_disk(self) -> None:
        """Give Redis the options that the free disk space calls for, if they have changed."""
        with suppress(Unavailable):  # it is busy, or has just died; the next check deals with either
            options = self._guard.redis_options(float(server_info(self._node, "memory").get("used_memory", math.inf)))
            if options != self._guard_options:
                self._node.ask("CONFIG", "SET", *(word for option in options.items() for word in option))
                self._guard_options = options

    def _end(self) -> None:
        self._node.close()
        if self._process and self._process.stdin:
            self._process.terminate()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            self._process.stdin.close()
            self._process.kill()
            self._process.wait()


def _socket_path(directory: Path) -> Path:
    path = directory.resolve() / PRIVATE_SOCKET
    if len(bytes(path)) <= _LONGEST_SOCKET_PATH and str(path).isprintable():
        return path
    # Not under TMPDIR, which can be long too, and can differ between `serve` and `backup`.
    return Path("/tmp", f"recallwatch-{hashlib.sha256(bytes(path)).hexdigest()[:16]}", PRIVATE_SOCKET)
