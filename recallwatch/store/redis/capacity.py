"""How much room the store has left, and whether it takes writes."""

import shutil
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from recallwatch.store.redis.connection import Connection
from recallwatch.store.redis.embedded import reserve_bytes
from recallwatch.store.redis.node import PRIVATE_SOCKET, Node
from recallwatch.store.redis.preflight import server_info

_RESERVE = 0.15
_FORGET_WITHIN = 1.5  # times the reserve
_KVROCKS_RESERVE = 0.3  # max-db-size also counts the files that a compaction is writing
_DISK_RESERVE_BYTES = 1 << 30


@dataclass(frozen=True)
class Room:
    server: str
    resource: Literal["memory", "disk", "max-db-size"]
    limit: int
    free: int
    reserve: float  # with less than this free, the store is nearly full

    @property
    def is_short_of_memory(self) -> bool:
        """Return whether old ids should be forgotten. That begins early enough to spare a page for a full store."""
        return self.resource == "memory" and self.free < _FORGET_WITHIN * self.reserve


@dataclass(frozen=True)
class Capacity:
    rooms: list[Room]
    refusals: int  # how many writes the servers have refused for lack of room, since each started

    @property
    def tightest(self) -> Room | None:
        return min(self.rooms, key=lambda room: room.free / room.reserve, default=None)


def read_capacity(connection: Connection) -> Capacity:
    """Return the capacity of every primary that allows INFO. Raise Unavailable unless all of them answer."""
    reports = {}
    for node in connection.primaries():
        node.ask("PING")  # a server that is loading its data answers INFO, but not this
        reports[node] = server_info(node)
    errors = [info.get(f"errorstat_{code}", "count=0") for info in reports.values() for code in ("OOM", "MISCONF")]
    return Capacity(
        [room for node, info in reports.items() for room in _rooms(node, info) if room.reserve > 0],
        sum(int(text.split(",")[0].removeprefix("count=")) for text in errors),
    )


def try_write(connection: Connection) -> None:
    """Make a trial write, which raises Full or Unavailable as an append would."""
    connection.call("SET", "rw:{workers}:probe", "", "PX", 1000)


def _rooms(node: Node, info: dict[str, str]) -> list[Room]:
    def number(name: str) -> int:
        return int(info.get(name, 0))

    if "kvrocks_version" in info:
        disk, limit, data = number("disk_capacity"), number("max_db_size"), number("used_db_size")
        return [
            _disk(node, disk, disk - number("used_disk_size"), data),
            Room(node.name, "max-db-size", limit, limit - data, _KVROCKS_RESERVE * limit),
        ]
    limit = number("maxmemory") or number("total_system_memory")
    used = number("used_memory") - number("mem_not_counted_for_evict")
    rooms = [Room(node.name, "memory", limit, limit - used, _RESERVE * limit)]
    if node.name.endswith(PRIVATE_SOCKET):  # any other Redis has its disk out of our sight
        with suppress(OSError):
            usage = shutil.disk_usage(node.ask("CONFIG", "GET", "dir")[1])
            rooms.append(_disk(node, usage.total, usage.free - reserve_bytes(usage.total), used))
    return rooms


def _disk(node: Node, size: int, free: int, data: int) -> Room:
    """Return a disk's room. Its reserve is at least the size of the data, which a compaction needs."""
    return Room(node.name, "disk", size, free, max(data, min(_RESERVE * size, _DISK_RESERVE_BYTES)))
