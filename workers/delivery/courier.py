"""Works through one receiver's queue, an attempt at a time."""

import logging
import random
import time
import uuid
from collections.abc import Callable

from recallwatch.config.receivers import Receiver
from recallwatch.schema.notifications import Notification
from recallwatch.store.outbox import DeliveryLease, Outbox
from recallwatch.workers.delivery.http import Undelivered
from recallwatch.workers.delivery.senders import AlertmanagerSender, sender_for

FIRST_RETRY_SECONDS = 1
LONGEST_RETRY_SECONDS = 30
REMIND_SECONDS = 30
RESOLVED_REMINDERS_SECONDS = 900

log = logging.getLogger(__name__)


def back_off(streak: int) -> float:
    """The wait after a failure that follows `streak` others. Jittered, so that many alerts do not retry as one."""
    return min(FIRST_RETRY_SECONDS * 2 ** min(streak, 16), LONGEST_RETRY_SECONDS) * random.uniform(0.8, 1)


class Courier:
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
        """Tries the next message. False if none is due, or if another worker is serving this receiver."""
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
        """Keeps other workers away during a slow attempt."""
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
        """Alertmanager keeps alerts in memory and lets them lapse, so it is told again, of recent resolutions too."""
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
