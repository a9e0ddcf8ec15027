"""Tells receivers about the store itself. These messages go out directly, since the outbox is in the store."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from recallwatch.config.receivers import Receiver
from recallwatch.core.times import to_datetime
from recallwatch.schema.notifications import STORE, Notification
from recallwatch.store.connection import Connection
from recallwatch.store.told import LastNotification
from recallwatch.workers.delivery.courier import REMIND_SECONDS
from recallwatch.workers.delivery.http import Undelivered
from recallwatch.workers.delivery.senders import AlertmanagerSender, sender_for
from recallwatch.workers.store_watch import PATIENCE, StoreCondition, StoreWatch

LOOK_SECONDS = 5

log = logging.getLogger(__name__)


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
