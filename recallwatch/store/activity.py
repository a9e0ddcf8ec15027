"""How a model's partitions are doing, from one small read of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from recallwatch.core.windows import RESOLUTIONS
from recallwatch.store import state as shard_state
from recallwatch.store.shard import Shard
from recallwatch.store.state import JoinCounts, ShardState

_FIELDS = ("token", "appended", "done", "backlog", "oldest", "due", "set_aside", "state")


@dataclass(frozen=True)
class ShardActivity:
    token: bytes
    appended: int  # entries ever stored
    done: int  # entries ever retired
    backlog_bytes: int
    oldest: float | None  # when the oldest entry that is not yet counted was stored, by Redis's clock
    due: float  # when housekeeping is next needed
    set_aside: int
    stored_state: bytes | None

    @cached_property
    def state(self) -> ShardState:
        return shard_state.decode(self.stored_state)


def read_shards(shards: Sequence[Shard]) -> list[ShardActivity]:
    if not shards:
        return []
    replies = shards[0].connection.batch([("HMGET", shard.key("meta"), *_FIELDS) for shard in shards])
    return [
        ShardActivity(
            token or b"",
            int(appended or 0),
            int(done or 0),
            int(backlog or 0),
            int(oldest.split(b"-")[0]) / 1000 if oldest else None,
            float(due or "inf"),
            int(aside or 0),
            state,
        )
        for token, appended, done, backlog, oldest, due, aside, state in replies
    ]


def _latest(times: Sequence[float | None]) -> float | None:
    return max((time for time in times if time is not None), default=None)


@dataclass(frozen=True)
class Activity:
    """One model's partitions together."""

    shards: Sequence[ShardActivity]

    @property
    def token(self) -> bytes:
        """Changes whenever any count does."""
        return b" ".join(shard.token for shard in self.shards)

    @property
    def backlog(self) -> int:
        return sum(shard.appended - shard.done for shard in self.shards)

    @property
    def backlog_bytes(self) -> int:
        return sum(shard.backlog_bytes for shard in self.shards)

    @property
    def set_aside(self) -> int:
        return sum(shard.set_aside for shard in self.shards)

    @property
    def past_retention(self) -> int:
        return sum(shard.state.past_retention for shard in self.shards)

    @property
    def events_arrived(self) -> float | None:
        """When the last counted prediction reached the API."""
        return _latest([shard.state.events_arrived for shard in self.shards])

    @property
    def labels_arrived(self) -> float | None:
        """When the last counted label reached the API, by itself or inside an event."""
        return _latest([shard.state.labels_arrived for shard in self.shards])

    @property
    def ids(self) -> JoinCounts:
        counts = [msgspec.structs.astuple(shard.state.ids) for shard in self.shards]
        return JoinCounts(*map(sum, zip(*counts, strict=True)))

    @property
    def dropped(self) -> dict[int, int]:
        states = [shard.state.dropped for shard in self.shards]
        ends = {
            resolution: [state[resolution] for state in states if resolution in state] for resolution in RESOLUTIONS
        }
        return {resolution: max(found) for resolution, found in ends.items() if found}

    def last_event_at(self, version: int | None = None) -> float | None:
        """The latest event time, of one version's number or of all."""
        times = [item for shard in self.shards for item in shard.state.last_event.items()]
        return _latest([time for number, time in times if version in (None, number)])

    def lag(self, now: float) -> float:
        """How long the oldest entry that is not yet counted has waited."""
        return max([0.0, *(now - shard.oldest for shard in self.shards if shard.oldest)])
