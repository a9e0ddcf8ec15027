"""Entries that could not be counted, kept whole until they are replayed."""

import json
from dataclasses import dataclass

from recallwatch.store.shard import WAKE_CHANNEL, Claim, Claimed, Shard


@dataclass(frozen=True)
class Note:
    id: str
    at: float
    reason: str
    bytes: int


def put(shard: Shard, claim: Claim, entry: Claimed, reason: str, now: float) -> None:
    note = json.dumps({"at": now, "reason": reason, "bytes": len(entry.payload)})
    claim.write("HSET", shard.key("aside"), [entry.id, entry.payload])
    claim.write("HSET", shard.key("aside:notes"), [entry.id, note])
    claim.write("HINCRBY", shard.key("meta"), ["set_aside", 1])


def notes(shard: Shard) -> list[Note]:
    pairs = shard.connection.call("HGETALL", shard.key("aside:notes"))
    found = [
        Note(entry_id.decode(), **json.loads(note)) for entry_id, note in zip(pairs[::2], pairs[1::2], strict=True)
    ]
    return sorted(found, key=lambda note: [int(part) for part in note.id.split("-")])


def replay(shard: Shard) -> int:
    keys = [shard.key(name) for name in ("meta", "stream", "aside", "aside:notes")]
    replayed = sum(shard.connection.run("replay", keys, [note.id], confirm=True) for note in notes(shard))
    if replayed:
        shard.connection.call("PUBLISH", WAKE_CHANNEL, shard.tag)
    return replayed
