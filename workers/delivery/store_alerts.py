"""Detects a nearly full, full or unreachable store, and notifies receivers directly, as the outbox is in the store."""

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
# Seconds that each condition must last before it fires. A restart or a failover ends before `away` does.
PATIENCE = {"nearly-full": 60, "full": 10, "away": 60}
CALM_SECONDS = 120  # without the condition, before it resolves
_GAP_SECONDS = 12  # a store at its limit takes some writes between refusals, which is no recovery
_AMPLE = 4 / 3  # times the reserve: the room at which a store is no longer nearly full

_FIXES = {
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
class _Debouncer:
    """Tracks how long one condition has been present or absent."""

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
        self._debouncers = {rule: _Debouncer(seconds) for rule, seconds in PATIENCE.items()}
        self._refusals: int | None = None

    def look(self, now: float) -> dict[str, StoreCondition]:
        """Probe the store, and return the conditions that have lasted long enough, by rule. Others are unchanged."""
        seen = self._probe()
        lasting = {rule: debouncer.lasting(seen.get(rule), now) for rule, debouncer in self._debouncers.items()}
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
    return f"{left} {_FIXES[room.resource]}"


def start_store_alerts(connection: Connection, receivers: Sequence[Receiver], stop: threading.Event) -> None:
    """Start a thread that probes the store, and one per receiver. They end at `stop`, and are not joined."""
    # A store in trouble blinds every rule, so it must reach somebody even if all receivers are for named rules.
    chosen = [receiver for receiver in receivers if receiver.takes != "named"] or receivers
    if not chosen or not connection.durable:
        return
    watch = StoreWatch(connection)
    verdicts: Mapping[str, StoreCondition] = {}

    def look() -> None:
        nonlocal verdicts
        verdicts = watch.look(time.monotonic())

    def notifying(notifier: StoreNotifier) -> Callable[[], None]:
        return lambda: notifier.tell(verdicts, time.time())

    for step in [look, *(notifying(StoreNotifier(connection, receiver)) for receiver in chosen)]:
        threading.Thread(target=_repeat, args=(step, stop), name="store-alerts", daemon=True).start()


def _repeat(step: Callable[[], None], stop: threading.Event) -> None:
    while not stop.is_set():
        try:
            step()
        except Exception:
            log.exception("Watching the store failed, and goes on.")
        stop.wait(LOOK_SECONDS)


class StoreNotifier:
    """Notifies one receiver when a store alert fires or resolves."""

    def __init__(self, connection: Connection, receiver: Receiver) -> None:
        self._name, self._sender = receiver.name, sender_for(receiver)
        self._last = LastNotification(connection, receiver.name)
        self._retry_at = self._remind_at = 0.0

    def tell(self, verdicts: Mapping[str, StoreCondition], now: float) -> None:
        self._last.sync()
        if now < self._retry_at:
            return
        # Check again once the lease is held, since another process may just have sent the notification.
        if self._unsent(verdicts, now) and self._last.sync(take_turn=True):
            for notification in self._unsent(verdicts, now):
                if self._send(notification, now):
                    self._last.note(notification)
                    log.warning("Notified receiver %s: %s", self._name, notification.summary)
        if isinstance(self._sender, AlertmanagerSender) and now >= self._remind_at:
            self._remind_at = now + REMIND_SECONDS
            for notification in filter(None, map(self._last.firing, PATIENCE)):
                self._send(notification, now)

    def _unsent(self, verdicts: Mapping[str, StoreCondition], now: float) -> list[Notification]:
        return [
            Notification(
                id=self._last.next_id(rule),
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
            if bool(firing := self._last.firing(rule)) != (verdict.state == "firing")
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
