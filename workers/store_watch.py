"""Judges whether the store is nearly full, full or away."""

from dataclasses import dataclass
from typing import Literal

from recallwatch.core.errors import Unavailable
from recallwatch.store.capacity import Room, read_capacity, try_write
from recallwatch.store.connection import Connection
from recallwatch.store.node import ErrorReply, Full

# Seconds that each trouble must last. A restart or a failover is over sooner than `away` is told.
PATIENCE = {"nearly-full": 60, "full": 10, "away": 60}
CALM_SECONDS = 120  # without the trouble, before it counts as over
_GAP_SECONDS = 12  # a store at its limit takes some writes between refusals, which is no recovery
_AMPLE = 4 / 3  # times the reserve: the room at which a store is no longer nearly full

_MENDS = {
    "memory": "Give it more memory, or shorten the label horizon or the retention of a model.",
    "disk": "Free some space on its disk.",
    "max-db-size": "Raise max-db-size.",
}


@dataclass(frozen=True)
class StoreCondition:
    state: Literal["firing", "resolved"]
    summary: str
    value: float | None = None  # the share of the limit that is in use


@dataclass
class _Spell:
    """How long one trouble has been there, or gone."""

    patience: float
    bad_since: float | None = None
    good_since: float | None = None

    def lasting(self, seen: StoreCondition | None, now: float) -> StoreCondition | None:
        if seen is None:
            self.bad_since = self.good_since = None
            return None
        if seen.state == "firing":
            self.bad_since, self.good_since = now if self.bad_since is None else self.bad_since, None
            return seen if now - self.bad_since >= self.patience else None
        self.good_since = now if self.good_since is None else self.good_since
        if now - self.good_since >= _GAP_SECONDS:
            self.bad_since = None
        return seen if now - self.good_since >= CALM_SECONDS else None


class StoreWatch:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._spells = {rule: _Spell(seconds) for rule, seconds in PATIENCE.items()}
        self._refusals: int | None = None

    def look(self, now: float) -> dict[str, StoreCondition]:
        """What has lasted long enough to be told, by rule. A rule that is left out stays as it was."""
        seen = self._probe()
        lasting = {rule: spell.lasting(seen.get(rule), now) for rule, spell in self._spells.items()}
        return {rule: verdict for rule, verdict in lasting.items() if verdict}

    def _probe(self) -> dict[str, StoreCondition]:
        refusal = None
        try:
            capacity = read_capacity(self._connection)
            try:
                try_write(self._connection)
            except Full as full:
                refusal = full.detail
        except (Unavailable, ErrorReply) as error:
            self._refusals = None
            return {
                "away": StoreCondition("firing", f"The store is away, so no event is taken and no rule judged. {error}")
            }

        room = capacity.tightest
        used = round(1 - room.free / room.limit, 3) if room else None
        # Our small write may fit where producers' batches do not, or may have gone to another node.
        refused_others = self._refusals is not None and capacity.refusals > self._refusals
        self._refusals = capacity.refusals
        if not refusal and room and (room.free <= 0 or refused_others):
            refusal = _describe(room)
        seen = {"away": StoreCondition("resolved", "The store is back.")}
        if refusal:
            summary = f"The store is full and refuses events, so no rule can be trusted. {refusal}"
            return seen | {"full": StoreCondition("firing", summary, used)}
        seen["full"] = StoreCondition("resolved", "The store takes events again.", used)
        if room and room.free < room.reserve:
            seen["nearly-full"] = StoreCondition("firing", f"The store is nearly full. {_describe(room)}", used)
        elif not room or room.free >= _AMPLE * room.reserve:
            seen["nearly-full"] = StoreCondition("resolved", "The store has room again.", used)
        return seen


def _describe(room: Room) -> str:
    free, limit = max(room.free, 0) / 1e6, room.limit / 1e6
    left = f"The server at {room.server} has {free:,.0f} MB of {limit:,.0f} MB left ({room.resource})."
    return f"{left} {_MENDS[room.resource]}"
