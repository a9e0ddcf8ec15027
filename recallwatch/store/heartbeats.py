"""Which workers are alive."""

from recallwatch.store.connection import Connection

BEAT_SECONDS = 2
_SILENT_SECONDS = 10
_KEY = "rw:{workers}:heartbeats"


class Heartbeats:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def beat(self, worker: str, now: float) -> None:
        self._connection.run("heartbeat", [_KEY], [worker, int(now), _SILENT_SECONDS])

    def leave(self, worker: str) -> None:
        self._connection.call("ZREM", _KEY, worker)

    def alive(self, now: float) -> int:
        return self._connection.call("ZCOUNT", _KEY, now - _SILENT_SECONDS, "+inf")

    def last(self, worker: str) -> float | None:
        """When it was last heard from, unless that is long ago."""
        heard = self._connection.call("ZSCORE", _KEY, worker)
        return None if heard is None else float(heard)
