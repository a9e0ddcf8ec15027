"""One partition of one model: its stream, and the commit that turns entries into counts exactly once."""

import secrets
from collections.abc import Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from recallwatch.core.errors import Unavailable
from recallwatch.core.times import DAY
from recallwatch.store import state as partition_state
from recallwatch.store.redis.connection import Connection
from recallwatch.store.state import PartitionState

GROUP = "fold"
WAKE_CHANNEL = "rw:wake"
AWAITED, COMMITTED = "!", "="  # after the tag in a message on that channel; see notices.py
_MOST_ENTRIES = 1000
_CLAIM_BYTES = 8 << 20  # under a backlog, enough that rewriting a model's largest tables is a small part
_MOST_ARGUMENTS = 2000  # even, so that pairs stay together; Lua cannot unpack many more than 8,000

Outcome = Literal["stored", "known", "stale", "moved", "backlog", "ids"]
Appended = tuple[Outcome, bytes]  # with a known key's value


class SourcePosition(NamedTuple):
    """How far a source has read, as a field of the meta hash. Nothing is stored unless it still holds `before`."""

    field: str = ""
    before: bytes = b""
    after: bytes = b""
    marks_field: str = ""  # a second field to set, for what would make the first too large to rewrite each time
    marks: bytes = b""


class Append(NamedTuple):
    """One request's share of a partition."""

    revision: int  # of the model that its rows were checked against
    max_bytes: int
    max_ids: int
    ids: int
    mode: Literal["check", "day", "lasting", "removal"]
    key: bytes
    key_value: bytes
    replaces: bytes
    entries: Sequence[bytes]
    position: SourcePosition = SourcePosition()


class ClaimedEntry(NamedTuple):
    id: bytes
    payload: bytes
    ids: int


@dataclass
class Claim:
    """A worker's turn at a partition. Changes gather here, and reach Redis only in `Partition.commit`."""

    consumer: str
    token: bytes
    revision: int
    state: PartitionState
    due: int  # when housekeeping is next needed
    deliveries: int  # how many workers have held the first entry
    backlog: int  # entries in the stream, these included
    entries: list[ClaimedEntry]
    next_token: bytes = field(default_factory=lambda: secrets.token_hex(6).encode())
    writes: list[tuple[str, str, Sequence[Any]]] = field(default_factory=list)

    def write(self, command: str, key: str, arguments: Sequence[Any]) -> None:
        for start in range(0, len(arguments), _MOST_ARGUMENTS):
            self.writes.append((command, key, arguments[start : start + _MOST_ARGUMENTS]))


class StaleClaim(Exception):
    """Another commit has come since the claim."""


@dataclass(frozen=True)
class Partition:
    connection: Connection = field(compare=False)
    uid: str
    number: int
    token: bytes | None = field(default=None, compare=False)  # see `as_of`

    @property
    def tag(self) -> str:
        return f"{self.uid}.{self.number}"

    def key(self, name: str) -> str:
        return f"rw:{{{self.uid}.{self.number}}}:{name}"

    def as_of(self, claim: Claim) -> "Partition":
        """Return this partition with a `read` that raises `StaleClaim` if another commit has followed the claim.

        The commit's own check is not enough: it may run on a replica that never got the commit that was read from.
        """
        return replace(self, token=claim.token)

    def read(self, calls: Sequence[Sequence[Any]]) -> list[Any]:
        if self.token is None:
            return self.connection.batch(calls)
        check = ("HGET", self.key("meta"), "token")
        before, *replies, after = self.connection.batch([check, *calls, check])
        if not before == after == self.token:
            raise StaleClaim
        return replies

    def hurry(self) -> None:
        """Ask an idle worker to count this partition now, because a request is waiting. Delivery is not guaranteed."""
        with suppress(Unavailable):
            self.connection.call("PUBLISH", WAKE_CHANNEL, self.tag + AWAITED)

    def open(self, revision: int, settled: int) -> None:
        keys = [self.key("meta"), self.key("stream")]
        self.connection.run("open_partition", keys, [revision, settled, GROUP], confirm=True)

    def append(self, requests: Sequence[Append], now: float) -> list[Appended]:
        return _outcomes(self.connection.run("append", *self._append_call(requests, now), confirm=True))

    async def append_on_loop(self, requests: Sequence[Append], now: float, threads: Executor) -> list[Appended]:
        return _outcomes(await self.connection.run_confirmed("append", *self._append_call(requests, now), threads))

    def _append_call(self, requests: Sequence[Append], now: float) -> tuple[list[str], list[Any]]:
        day = int(now) // DAY
        names = ["meta", "stream", "keys", f"keys:{day}", f"keys:{day - 1}", f"keys:{day + 1}"]
        arguments: list[Any] = [WAKE_CHANNEL, self.tag, (day + 2) * DAY - int(now)]
        for request in requests:
            arguments += [*request[:-2], *request.position, len(request.entries), *request.entries]
        return [self.key(name) for name in names], arguments

    def claim(self, consumer: str, takeover_seconds: float) -> Claim | Literal["gone", "held"]:
        """Claim the oldest entries. Return "gone" if the partition is deleted, "held" if a worker or backup has it."""
        arguments = [GROUP, consumer, round(takeover_seconds * 1000), _MOST_ENTRIES, _CLAIM_BYTES]
        outcome, *found = self.connection.run("claim", [self.key("meta"), self.key("stream")], arguments)
        if outcome != b"claimed":
            return outcome.decode()
        token, revision, state, due, deliveries, backlog, entries = found
        claimed = []
        for entry_id, pairs in entries:
            fields = dict(zip(pairs[::2], pairs[1::2], strict=True))
            claimed.append(ClaimedEntry(entry_id, fields.get(b"entry", b""), int(fields.get(b"ids", 0))))
        return Claim(
            consumer, token, int(revision), partition_state.decode(state), int(due), deliveries, backlog, claimed
        )

    def commit(self, claim: Claim, retired: Sequence[ClaimedEntry], due: float, confirm: bool = False) -> int | None:
        """Return how many entries are left, or None if the claim went out of date and nothing was written."""
        meta = ["state", partition_state.encode(claim.state), "held_ids", claim.state.ids.held, "due", int(due)]
        places = {self.key("meta"): 1, self.key("stream"): 2}
        # Kvrocks steps over every retired entry to delete a consumer, and keeping one there costs only disk.
        leaving = "" if self.connection.is_kvrocks(self.key("meta")) else claim.consumer
        arguments: list[Any] = [claim.token, claim.next_token, GROUP, leaving, WAKE_CHANNEL, self.tag + COMMITTED]
        arguments += [-sum(len(entry.payload) for entry in retired), -sum(entry.ids for entry in retired)]
        arguments += [len(retired), *(entry.id for entry in retired)]
        for command, key, values in [*claim.writes, ("HSET", self.key("meta"), meta)]:
            arguments += [command, places.setdefault(key, len(places) + 1), len(values), *values]
        result = self.connection.run("commit", list(places), arguments, confirm)
        return result - 1 if result else None


def _outcomes(results: list[list[Any]]) -> list[Appended]:
    return [(outcome.decode(), detail) for outcome, detail in results]
