"""Queued notifications, and the last notification that each receiver got about the store itself."""

import hashlib
import json
import secrets
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from recallwatch.core.errors import Unavailable
from recallwatch.core.times import to_datetime
from recallwatch.schema.notifications import Announced, Notification, ReceiverStatus
from recallwatch.store.notices import NOTIFICATION
from recallwatch.store.partition import WAKE_CHANNEL
from recallwatch.store.redis.connection import Connection

OUTBOX = "rw:{alerts}:outbox"
RECEIVERS = "rw:{alerts}:receivers"
ANNOUNCE_SECONDS = 30
UNATTENDED_SECONDS = 3 * ANNOUNCE_SECONDS
ROUTED_AT_ONCE = 100


@dataclass(frozen=True)
class DeliveryLease:
    """The right to make one delivery attempt. An empty `message` means that reminders are due."""

    receiver: str
    owner: str
    lane: str
    message: bytes
    streak: int  # the receiver's failures in a row

    @property
    def notification(self) -> Notification:
        return _notification(self.message)


class _Keys(NamedTuple):
    queue: str  # sorted set, in byte order: "<lane> <position> <notification>"
    schedule: str  # sorted set: lane -> when it is next due
    status: str  # hash of counters and times
    lease: str
    standing: str  # hash: lane -> its last delivered message, for receivers that need reminding
    open_alerts: str  # hash: as its fields, the lanes whose last queued message is a firing one


def _digest(*parts: str | None) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def _keys(receiver: str) -> _Keys:
    prefix = f"rw:{{alerts}}:receiver:{_digest(receiver)}"
    return _Keys(*(f"{prefix}:{part}" for part in _Keys._fields))


def _lane(notification: Notification) -> str:
    return _digest(notification.model, notification.rule, notification.group)


def _outcome_key(lane: str) -> str:
    return f"rw:{{alerts}}:test:{lane}"


def _encode(receiver: Announced) -> str:
    return json.dumps({"kind": receiver.kind, "takes": receiver.takes, "at": receiver.at})


def _notification(message: bytes) -> Notification:
    return Notification.model_validate_json(message.split(b" ", 2)[2])


def _pairs(reply: list[bytes]) -> dict[str, bytes]:
    return {field.decode(): value for field, value in zip(reply[::2], reply[1::2], strict=True)}


def is_unattended(receiver: Announced, now: float) -> bool:
    return now - receiver.at >= UNATTENDED_SECONDS


class Outbox:
    """The delivery queues. A lane holds the messages of one model, rule and group, and is delivered in order."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def announce(self, receivers: Sequence[Announced]) -> None:
        if receivers:
            self._connection.call("HSET", RECEIVERS, *(part for one in receivers for part in (one.name, _encode(one))))

    def receivers(self) -> dict[str, Announced]:
        """Return the receivers that any process has announced, by name. A rule may use these names."""
        stored = _pairs(self._connection.call("HGETALL", RECEIVERS))
        return {name: Announced(name, **json.loads(stored[name])) for name in sorted(stored)}

    def forget(self, receiver: Announced) -> bool:
        """Delete a receiver and its queue. Return False if it has been announced again since it was read."""
        keys = [RECEIVERS, *_keys(receiver.name)]
        return bool(self._connection.run("outbox_forget", keys, [receiver.name, _encode(receiver)]))

    def unrouted(self) -> list[tuple[str, bytes]]:
        """Return the id and the JSON notification of the oldest outbox entries."""
        entries = self._connection.call("XRANGE", OUTBOX, "-", "+", "COUNT", ROUTED_AT_ONCE)
        return [(entry.decode(), _pairs(fields)["notification"]) for entry, fields in entries]

    def unrouted_count(self) -> int:
        return self._connection.call("XLEN", OUTBOX)

    def with_open_alert(self, notification: Notification, receivers: Sequence[str]) -> set[str]:
        """Return those of `receivers` for which this notification's alert has fired and not yet resolved."""
        lane = _lane(notification)
        found = self._connection.batch([("HGET", _keys(name).open_alerts, lane) for name in receivers])
        return {name for name, is_open in zip(receivers, found, strict=True) if is_open}

    def route(self, entry: str, body: bytes, receivers: Iterable[str], now: float) -> bool:
        """Queue an outbox entry for these receivers. Return False if another worker did so first."""
        notification = Notification.model_validate_json(body)
        lane = _lane(notification)
        position = "-".join(part.zfill(20) for part in entry.split("-"))
        return self._enqueue(entry, receivers, lane, f"{lane} {position} ".encode() + body, now, notification.state)

    def discard(self, entry: str) -> None:
        self._connection.call("XDEL", OUTBOX, entry)

    def queue_test(self, receiver: str, notification: Notification) -> None:
        """Queue a test message, which is sent ahead of the others and tried only once."""
        lane = _digest(notification.id)
        self._enqueue("", [receiver], lane, f"{lane} 0 {notification.model_dump_json()}".encode(), 0, "test")

    def test_outcome(self, notification: Notification) -> str | None:
        """Return a test message's error, "" if it was delivered, or None if it has not been tried yet."""
        outcome = self._connection.call("GET", _outcome_key(_digest(notification.id)))
        return None if outcome is None else outcome.decode()

    def _enqueue(self, entry: str, receivers: Iterable[str], lane: str, message: bytes, due: float, state: str) -> bool:
        keys = [OUTBOX, *(key for own in map(_keys, receivers) for key in (own.queue, own.schedule, own.open_alerts))]
        arguments = [entry, lane, message, due, state, WAKE_CHANNEL, NOTIFICATION]
        return bool(self._connection.run("outbox_route", keys, arguments))

    def due(self, receivers: Sequence[str], now: float) -> list[str]:
        """Return those of `receivers` that have a message due."""
        counts = self._connection.batch([("ZCOUNT", _keys(name).schedule, 0, now) for name in receivers])
        return [name for name, count in zip(receivers, counts, strict=True) if count]

    def has_scheduled(self, receivers: Sequence[str]) -> bool:
        """Return whether any of `receivers` has a message or a reminder to send, now or later."""
        return any(self._connection.batch([("ZCARD", _keys(name).schedule) for name in receivers]))

    def claim(self, receiver: str, owner: str, lease_seconds: float, now: float) -> DeliveryLease | None:
        """Lease the receiver's next due message. Return None if none is due, or another worker has the lease."""
        reply = self._connection.run("outbox_claim", _keys(receiver)[:4], [owner, round(lease_seconds * 1000), now])
        return DeliveryLease(receiver, owner, reply[0].decode(), reply[1], reply[2]) if reply else None

    def renew(self, receiver: str, owner: str, lease_seconds: float) -> None:
        self._connection.run("outbox_renew", [_keys(receiver).lease], [owner, round(lease_seconds * 1000)])

    def standing(self, receiver: str) -> dict[str, Notification]:
        """Return the last delivered notification of each lane that the receiver is being reminded of."""
        stored = _pairs(self._connection.call("HGETALL", _keys(receiver).standing))
        return {lane: _notification(message) for lane, message in stored.items()}

    def succeeded(
        self, claim: DeliveryLease, now: float, remind_at: float | None = None, ended: Iterable[str] = ()
    ) -> None:
        """Record a delivery. Repeat the message at `remind_at`, if given, and stop reminders for the `ended` lanes."""
        self._settle(claim, now, "", 0, 0, "" if remind_at is None else remind_at, *ended)

    def failed(self, claim: DeliveryLease, now: float, error: str, retry_at: float, paused_until: float) -> None:
        """Record a failure. Retry its lane at `retry_at`, and pause the other lanes until `paused_until`."""
        self._settle(claim, now, error, retry_at, paused_until, "")

    def _settle(self, claim: DeliveryLease, *outcome: str | float) -> None:
        keys = [_outcome_key(claim.lane), *_keys(claim.receiver)]
        self._connection.run("outbox_settle", keys, [claim.owner, claim.lane, claim.message, *outcome])

    def statuses(self, now: float) -> list[ReceiverStatus]:
        receivers = list(self.receivers().values())
        reads = [
            read
            for one in receivers
            for read in (("ZCARD", _keys(one.name).queue), ("HGETALL", _keys(one.name).status))
        ]
        replies = self._connection.batch(reads)
        return [
            _status(receiver, pending, _pairs(status), now)
            for receiver, pending, status in zip(receivers, replies[::2], replies[1::2], strict=True)
        ]


def _status(receiver: Announced, pending: int, status: dict[str, bytes], now: float) -> ReceiverStatus:
    times = {name: to_datetime(float(value)) for name, value in status.items() if name.endswith("_at")}
    return ReceiverStatus(
        name=receiver.name,
        kind=receiver.kind,
        takes=receiver.takes,
        state="unattended" if is_unattended(receiver, now) else "failing" if int(status.get("streak", 0)) else "ok",
        pending=pending,
        delivered=int(status.get("delivered", 0)),
        failures=int(status.get("failures", 0)),
        last_success_at=times.get("last_success_at"),
        last_failure_at=times.get("last_failure_at"),
        last_error=status.get("last_error", b"").decode() or None,
    )


_LEASE_MILLISECONDS = 30_000  # longer than an attempt to deliver
_SEED = b"seed"


class LastNotification:
    """The last notification of each store alert to one receiver, cached so that it survives a store outage."""

    def __init__(self, connection: Connection, receiver: str) -> None:
        self._connection = connection
        self._key = f"rw:{{workers}}:told:{hashlib.sha256(receiver.encode()).hexdigest()[:24]}"
        self._owner = secrets.token_hex(8)
        self._fields = {_SEED: f"0 {self._owner}".encode()}  # by rule: how many messages so far, and the last

    def sync(self, take_turn: bool = False) -> bool:
        """Merge the cached record with the stored one, and with `take_turn` ask for the lease to notify.

        Return whether this process holds the lease. While the store is unreachable, return True.
        """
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
        """Return the id of the rule's next notification. Processes agree on it even while the store is down."""
        return hashlib.sha256(self._fields[_SEED] + f" {rule} {self._last(rule)[0]}".encode()).hexdigest()[:32]

    def note(self, notification: Notification) -> None:
        count = self._last(notification.rule)[0] + 1
        self._fields[notification.rule.encode()] = f"{count} {notification.model_dump_json()}".encode()
        self.sync()

    def _last(self, rule: str) -> tuple[int, bytes]:
        count, _, body = self._fields.get(rule.encode(), b"0").partition(b" ")
        return int(count), body
