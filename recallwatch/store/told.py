"""What one receiver has last been told about the store itself.

Processes share this through the store when they can, so that one of them tells and any of them resolves. When they
cannot, each goes on from its own copy. It describes one store, so a backup leaves it out.
"""

import hashlib
import secrets
from contextlib import suppress

from recallwatch.core.errors import Unavailable
from recallwatch.schema.notifications import Notification
from recallwatch.store.connection import Connection

_LEASE_MILLISECONDS = 30_000  # longer than an attempt to deliver
_SEED = b"seed"


class LastNotification:
    def __init__(self, connection: Connection, receiver: str) -> None:
        self._connection = connection
        self._key = f"rw:{{workers}}:told:{hashlib.sha256(receiver.encode()).hexdigest()[:24]}"
        self._owner = secrets.token_hex(8)
        self._fields = {_SEED: f"0 {self._owner}".encode()}  # by rule: how many messages so far, and the last

    def sync(self, take_turn: bool = False) -> bool:
        """False if another process has the turn. While the store is away, every process has it."""
        with suppress(Unavailable):
            fields = [part for pair in self._fields.items() for part in pair]
            arguments = [self._owner if take_turn else "", _LEASE_MILLISECONDS, *fields]
            has_turn, pairs = self._connection.run("told", [self._key, f"{self._key}:lease"], arguments)
            self._fields = dict(zip(pairs[::2], pairs[1::2], strict=True))
            return bool(has_turn)
        return True

    def firing(self, rule: str) -> Notification | None:
        body = self._last(rule)[1]
        last = Notification.model_validate_json(body) if body else None
        return last if last and last.state == "firing" else None

    def next_id(self, rule: str) -> str:
        """The same in every process, also while they cannot reach the store."""
        return hashlib.sha256(self._fields[_SEED] + f" {rule} {self._last(rule)[0]}".encode()).hexdigest()[:32]

    def note(self, notification: Notification) -> None:
        count = self._last(notification.rule)[0] + 1
        self._fields[notification.rule.encode()] = f"{count} {notification.model_dump_json()}".encode()
        self.sync()

    def _last(self, rule: str) -> tuple[int, bytes]:
        count, _, body = self._fields.get(rule.encode(), b"0").partition(b" ")
        return int(count), body
