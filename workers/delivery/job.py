"""Delivery as a job of a process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from recallwatch.config.receivers import load_receivers
from recallwatch.schema.notifications import Notification
from recallwatch.settings import Settings
from recallwatch.store.store import Store
from recallwatch.workers.delivery.dispatch import Dispatcher
from recallwatch.workers.delivery.store_alerts import start_store_alerts
from recallwatch.workers.listener import Inbox


def deliver(store: Store, settings: Settings, stop: threading.Event, inbox: Inbox | None = None) -> None:
    firing = partial(_still_firing, store)
    receivers = load_receivers(settings)
    dispatcher = Dispatcher(store.outbox, receivers, settings.takeover_seconds, firing)
    start_store_alerts(store.connection, receivers, stop)
    dispatcher.run(stop, inbox)


@contextmanager
def delivering(store: Store, settings: Settings) -> Iterator[None]:
    """Run delivery in a thread for the length of the block."""
    stop = threading.Event()
    thread = threading.Thread(target=deliver, args=(store, settings, stop), name="deliver", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _still_firing(store: Store, notification: Notification) -> bool:
    model = store.models.find(notification.model)
    return any(
        group_state.group == notification.group and group_state.memory.state == "firing"
        for stored in (store.alerts.of([model])[0] if model else ())
        if stored.record.name == notification.rule
        for group_state in stored.record.groups
    )
