"""Keeps the private Redis from running out of disk space, since it exits when it cannot append to its log."""

import logging
import shutil
import time
from pathlib import Path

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
