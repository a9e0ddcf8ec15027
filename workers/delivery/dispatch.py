"""The delivery job: routes new notifications, and runs a thread for each receiver that has something due."""

import logging
import random
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress

from pydantic import ValidationError

from recallwatch.config.receivers import Receiver, keep_urls_out_of_logs
from recallwatch.core.errors import Unavailable
from recallwatch.core.times import DAY
from recallwatch.schema.notifications import Announced, Notification
from recallwatch.store.alerts.outbox import ANNOUNCE_SECONDS, UNATTENDED_SECONDS, DeliveryLease, Outbox, is_unattended
from recallwatch.workers.delivery.http import Undelivered
from recallwatch.workers.delivery.senders import AlertmanagerSender, sender_for
from recallwatch.workers.listener import Inbox

POLL_SECONDS = 0.4
FORGET_SECONDS = 7 * DAY
PARTING_SECONDS = 3

log = logging.getLogger(__name__)


def recipients(notification: Notification, known: Mapping[str, Announced], paged: Set[str], now: float) -> list[str]:
    """Return who gets a notification. Those that its alert has `paged` always do, or their incident would stay open."""
    named = notification.receivers
    # An alert meant for a receiver that has been removed should still reach somebody.
    to_defaults = named is None or any(name not in known or is_unattended(known[name], now) for name in named)
    addressed = {*(named or ()), *paged}
    return [
        name
        for name, receiver in known.items()
        if receiver.takes == "all" or name in addressed or (to_defaults and receiver.takes == "default")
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

    def run(self, stop: threading.Event, inbox: Inbox | None = None) -> None:
        inbox = inbox or Inbox()
        while not stop.is_set():
            pause, is_reliable = POLL_SECONDS, inbox.is_reliable
            try:
                self._poll(stop)
                if is_reliable and self._is_idle():
                    pause = self._next_announcement - time.monotonic()
            except Unavailable:
                self._next_announcement = time.monotonic()  # the store may come back without the last one
            except Exception:
                log.exception("Delivery failed, and goes on.")
                stop.wait(1)
            inbox.take(max(pause, POLL_SECONDS))
        # An attempt that is cut off is made again by the next worker, with the same id.
        deadline = time.monotonic() + PARTING_SECONDS
        for thread in self._threads.values():
            thread.join(max(deadline - time.monotonic(), 0))

    def _is_idle(self) -> bool:
        """Return whether only a new notification can bring work."""
        return not (self._threads or self._outbox.unrouted_count() or self._outbox.has_scheduled(list(self._couriers)))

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
            names = recipients(notification, known, self._outbox.with_open_alert(notification, list(known)), now)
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


FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 30
REMIND_SECONDS = 30
RESOLVED_REMINDERS_SECONDS = 900


def back_off(streak: int) -> float:
    """Return the seconds to wait after a failure that follows `streak` others, with jitter to spread retries."""
    return min(FIRST_RETRY_SECONDS * 2 ** min(streak, 16), LONGEST_RETRY_SECONDS) * random.uniform(0.8, 1)


class Courier:
    """Delivers one receiver's queued messages."""

    def __init__(
        self,
        outbox: Outbox,
        receiver: Receiver,
        lease_seconds: float,
        still_firing: Callable[[Notification], bool],
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._outbox = outbox
        self._name = receiver.name
        self._sender = sender_for(receiver)
        self._lease_seconds = lease_seconds
        self._still_firing = still_firing
        self._clock = clock
        self._owner = uuid.uuid4().hex

    def attempt(self) -> bool:
        """Try to deliver the next message. Return False if none is due, or another worker has this receiver."""
        claim = self._outbox.claim(self._name, self._owner, self._lease_seconds, self._clock())
        if claim is None:
            return False
        try:
            if claim.message:
                self._deliver(claim)
            else:
                self._remind(claim)
        except Undelivered as failure:
            now = self._clock()
            wait = max(back_off(claim.streak), failure.retry_after)
            # The fault may lie with this message alone, so other alerts wait only briefly unless the receiver asks.
            pause = failure.retry_after or min(wait, FIRST_RETRY_SECONDS)
            self._outbox.failed(claim, now, failure.reason, retry_at=now + wait, paused_until=now + pause)
            log.warning("Could not deliver to receiver %s: %s", self._name, failure.reason)
        return True

    def renew(self) -> None:
        """Extend the lease, so that no other worker takes over during a slow attempt."""
        self._outbox.renew(self._name, self._owner, self._lease_seconds)

    def _deliver(self, claim: DeliveryLease) -> None:
        try:
            self._sender.send(claim.notification)
        except Undelivered:
            raise
        except Exception as error:  # its message and traceback may hold the URL
            raise Undelivered(f"the message could not be sent ({type(error).__name__})") from None
        now = self._clock()
        forgetful = isinstance(self._sender, AlertmanagerSender)
        self._outbox.succeeded(claim, now, remind_at=now + REMIND_SECONDS if forgetful else None)

    def _remind(self, claim: DeliveryLease) -> None:
        """Resend firing and recently resolved alerts to Alertmanager, which holds them in memory and expires them."""
        if not isinstance(self._sender, AlertmanagerSender):  # the name now belongs to another kind of receiver
            self._outbox.succeeded(claim, self._clock())
            return
        standing = self._outbox.standing(self._name)
        current = {lane: notification for lane, notification in standing.items() if self._is_current(notification)}
        if current:
            self._sender.send_all(list(current.values()))
        now = self._clock()
        self._outbox.succeeded(claim, now, remind_at=now + REMIND_SECONDS, ended=standing.keys() - current.keys())

    def _is_current(self, notification: Notification) -> bool:
        if notification.state == "firing":
            return self._still_firing(notification)
        return self._clock() < notification.at.timestamp() + RESOLVED_REMINDERS_SECONDS
