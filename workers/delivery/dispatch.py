"""The delivery job: routes new notifications, and runs a thread for each receiver that has something due."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from pydantic import ValidationError

from recallwatch.config.receivers import Receiver, keep_urls_out_of_logs
from recallwatch.core.errors import Unavailable
from recallwatch.core.times import DAY
from recallwatch.schema.notifications import Announced, Notification
from recallwatch.store.outbox import ANNOUNCE_SECONDS, UNATTENDED_SECONDS, Outbox
from recallwatch.workers.delivery.courier import Courier

POLL_SECONDS = 0.4
FORGET_SECONDS = 7 * DAY
PARTING_SECONDS = 3

log = logging.getLogger(__name__)


def recipients(notification: Notification, known: Mapping[str, Announced]) -> list[str]:
    named = notification.receivers
    # An alert meant for a receiver that has been removed should still reach somebody.
    to_defaults = named is None or any(name not in known for name in named)
    return [
        name
        for name, receiver in known.items()
        if receiver.takes == "all" or name in (named or ()) or (to_defaults and receiver.takes == "default")
    ]


class Dispatcher:
    def __init__(
        self,
        outbox: Outbox,
        receivers: Sequence[Receiver],
        lease_seconds: float,
        still_firing: Callable[[Notification], bool],
    ) -> None:
        if receivers:
            keep_urls_out_of_logs()
        self._outbox = outbox
        self._receivers = receivers
        self._lease_seconds = max(lease_seconds, 5 * POLL_SECONDS)  # a lease is renewed once a poll
        self._couriers = {one.name: Courier(outbox, one, self._lease_seconds, still_firing) for one in receivers}
        self._threads: dict[str, threading.Thread] = {}
        self._started = time.monotonic()
        self._next_announcement = self._started

    def run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            try:
                self._poll(stop)
            except Unavailable:
                self._next_announcement = time.monotonic()  # the store may come back without the last one
            except Exception:
                log.exception("Delivery failed, and goes on.")
                stop.wait(1)
            stop.wait(POLL_SECONDS)
        # An attempt that is cut off is made again by the next worker, with the same id.
        deadline = time.monotonic() + PARTING_SECONDS
        for thread in self._threads.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def _poll(self, stop: threading.Event) -> None:
        if time.monotonic() >= self._next_announcement:
            with suppress(Unavailable):  # a full Redis refuses this, but not what follows
                self._outbox.announce([one.announced(time.time()) for one in self._receivers])
                self._next_announcement = time.monotonic() + ANNOUNCE_SECONDS
            # After a long shutdown every receiver looks abandoned, until the other processes have started too.
            if time.monotonic() > self._started + UNATTENDED_SECONDS:
                self.forget_abandoned(time.time())
        self._threads = {name: thread for name, thread in self._threads.items() if thread.is_alive()}
        for name in self._threads:
            self._couriers[name].renew()
        self.route(time.time())
        for name in self._outbox.due([name for name in self._couriers if name not in self._threads], time.time()):
            self._threads[name] = threading.Thread(target=self._drain, args=(name, stop), name="courier", daemon=True)
            self._threads[name].start()

    def route(self, now: float) -> None:
        entries = self._outbox.unrouted()
        known = self._outbox.receivers() if entries else {}
        for entry, body in entries:
            try:
                notification = Notification.model_validate_json(body)
            except ValidationError:
                log.error("Dropped a notification that cannot be read: %r", body[:1000])
                self._outbox.discard(entry)
                continue
            names = recipients(notification, known)
            if self._outbox.route(entry, body, names, now):
                log.info(
                    "Alert %s of model %r is %s, for %s: %r",
                    notification.rule,
                    notification.model,
                    notification.state,
                    ", ".join(names) or "no receiver",
                    notification.summary,
                )

    def forget_abandoned(self, now: float) -> None:
        for receiver in self._outbox.receivers().values():
            if now - receiver.at > FORGET_SECONDS and self._outbox.forget(receiver):
                log.warning("Forgot receiver %s and its queue: no process has had it for a week", receiver.name)

    def _drain(self, name: str, stop: threading.Event) -> None:
        try:
            while not stop.is_set() and self._couriers[name].attempt():
                pass
        except Unavailable:
            pass  # the message stays queued, and the next poll finds it
        except Exception:
            log.exception("Delivery to receiver %s broke off", name)
