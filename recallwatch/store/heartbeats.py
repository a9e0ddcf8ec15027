"""Which workers are alive, by the store's clock, and how those that evaluate rules share out the models."""

import secrets
from typing import NamedTuple

import xxhash

from recallwatch.store.redis.connection import Connection

BEAT_SECONDS = 2
_COUNTER_SILENT_SECONDS = 10  # longer than a large commit takes
_EVALUATOR_SILENT_SECONDS = 5  # short, since a dead worker's rules wait this long for another


class Heartbeat(NamedTuple):
    time: float
    note: bytes


class Heartbeats:
    """The live workers of one job. Jobs are tracked apart, since one thread can be stuck while another runs."""

    def __init__(self, connection: Connection, job: str = "counters", silent: int = _COUNTER_SILENT_SECONDS) -> None:
        self._connection, self._key, self._silent_seconds = connection, f"rw:{{workers}}:{job}", silent

    def beat(self, worker: str, note: str = "") -> dict[str, Heartbeat]:
        """Record that a worker is alive, and return all that are."""
        alive = self._connection.run("heartbeat", [self._key], [worker, note, self._silent_seconds])
        return {name.decode(): Heartbeat(float(time), its_note) for name, time, its_note in alive}

    def alive(self) -> dict[str, Heartbeat]:
        return self.beat("")

    def leave(self, worker: str) -> None:
        self._connection.call("HDEL", self._key, worker)


class Evaluators:
    """One worker's view of those that evaluate rules. While views differ, two workers may share a model."""

    def __init__(self, connection: Connection) -> None:
        self._heartbeats = Heartbeats(connection, "evaluators", _EVALUATOR_SILENT_SECONDS)
        self._me = secrets.token_hex(8)
        self.alive = [self._me]
        self._mine: dict[str, bool] = {}

    def beat(self, up_since: float) -> float:
        """Record that this worker is alive, and return the earliest `up_since` of any."""
        alive = self._heartbeats.beat(self._me, repr(up_since))
        self._set_alive(sorted(alive))
        return min(float(heartbeat.note) for heartbeat in alive.values())

    def assume_alone(self) -> None:
        self._set_alive([self._me])

    def leave(self) -> None:
        self._heartbeats.leave(self._me)

    def is_mine(self, uid: str) -> bool:
        """Assign a model by rendezvous hashing, so that a worker that comes or goes moves only its own share."""
        if uid not in self._mine:
            owner = max(self.alive, key=lambda name: xxhash.xxh3_64_digest((name + uid).encode()))
            self._mine[uid] = self._me == owner
        return self._mine[uid]

    def _set_alive(self, alive: list[str]) -> None:
        if alive != self.alive:
            self.alive, self._mine = alive, {}
