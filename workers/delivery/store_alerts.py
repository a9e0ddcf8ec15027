"""Judges whether the store is nearly full, full or away, and tells receivers directly, since the outbox is in it."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from recallwatch.config.receivers import Receiver
from recallwatch.core.errors import Unavailable
from recallwatch.core.times import to_datetime
from recallwatch.schema.notifications import STORE, Notification
from recallwatch.store.alerts.outbox import LastNotification
from recallwatch.store.redis.capacity import Room, read_capacity, try_write
from recallwatch.store.redis.connection import Connection
from recallwatch.store.redis.node import ErrorReply, Full
from recallwatch.workers.delivery.dispatch import REMIND_SECONDS
from recallwatch.workers.delivery.http import Undelivered
from recallwatch.workers.delivery.senders import AlertmanagerSender, sender_for

LOOK_SECONDS = 5

log = logging.getLogger(__name__)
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


def start_store_alerts(connection: Connection, receivers: Sequence[Receiver], stop: threading.Event) -> None:
    """Each receiver has a thread, so that a slow one holds up no other. They end at `stop`, and are not waited for."""
    # A store in trouble blinds every rule, so it must reach somebody even if all receivers are for named rules.
    chosen = [receiver for receiver in receivers if receiver.takes != "named"] or receivers
    if not chosen or not connection.durable:
        return
    watch = StoreWatch(connection)
    verdicts: Mapping[str, StoreCondition] = {}

    def look() -> None:
        nonlocal verdicts
        verdicts = watch.look(time.monotonic())

    def telling(teller: StoreNotifier) -> Callable[[], None]:
        return lambda: teller.tell(verdicts, time.time())

    for step in [look, *(telling(StoreNotifier(connection, receiver)) for receiver in chosen)]:
        threading.Thread(target=_repeat, args=(step, stop), name="store-alerts", daemon=True).start()


def _repeat(step: Callable[[], None], stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            step()
        except Exception:
            log.exception("Watching the store failed, and goes on.")
        stop.wait(LOOK_SECONDS)


class StoreNotifier:
    def __init__(self, connection: Connection, receiver: Receiver) -> None:
        self._name, self._sender = receiver.name, sender_for(receiver)
        self._told = LastNotification(connection, receiver.name)
        self._retry_at = self._remind_at = 0.0

    def tell(self, verdicts: Mapping[str, StoreCondition], now: float) -> None:
        self._told.sync()
        if now < self._retry_at:
            return
        # The news is looked for again with the turn in hand, since another process may just have told it.
        if self._news(verdicts, now) and self._told.sync(take_turn=True):
            for notification in self._news(verdicts, now):
                if self._send(notification, now):
                    self._told.note(notification)
                    log.warning("LastNotification receiver %s: %s", self._name, notification.summary)
        if isinstance(self._sender, AlertmanagerSender) and now >= self._remind_at:
            self._remind_at = now + REMIND_SECONDS
            for notification in filter(None, map(self._told.firing, PATIENCE)):
                self._send(notification, now)

    def _news(self, verdicts: Mapping[str, StoreCondition], now: float) -> list[Notification]:
        return [
            Notification(
                id=self._told.next_id(rule),
                model=STORE,
                rule=rule,
                state=verdict.state,
                metric="store",
                value=verdict.value,
                summary=verdict.summary,
                started_at=firing.started_at if firing else to_datetime(now),
                at=to_datetime(now),
            )
            for rule, verdict in verdicts.items()
            if bool(firing := self._told.firing(rule)) != (verdict.state == "firing")
        ]

    def _send(self, notification: Notification, now: float) -> bool:
        try:
            self._sender.send(notification)
        except Undelivered as failure:
            self._retry_at = now + failure.retry_after
            log.warning("Could not tell receiver %s about the store: %s", self._name, failure.reason)
        except Exception as error:  # its message and traceback may hold the URL
            log.warning("Could not tell receiver %s about the store (%s)", self._name, type(error).__name__)
        else:
            return True
        return False
