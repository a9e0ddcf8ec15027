"""The messages by which the store announces work, so that idle workers need not poll for it.

They are only hints. A worker misses those that are sent while it is disconnected, and an ACL may forbid them all.
"""

import threading
from collections.abc import Iterator
from typing import Literal, NamedTuple

from recallwatch.store.partition import AWAITED, COMMITTED, WAKE_CHANNEL, Partition
from recallwatch.store.redis.connection import Connection

NOTIFICATION = "notification"  # the whole message, when one is put in the outbox or in a receiver's queue

NoticeKind = Literal["appended", "awaited", "committed", "notification", "gap"]
_KIND_BY_SUFFIX: dict[str, NoticeKind] = {AWAITED: "awaited", COMMITTED: "committed"}


class Notice(NamedTuple):
    """Something that happened in the store. A `gap` means that other notices may have been missed."""

    kind: NoticeKind
    partition: Partition | None = None


def notices(connection: Connection, stop: threading.Event) -> Iterator[Notice]:
    """Yield the store's notices until `stop` is set."""
    for message in connection.listen(WAKE_CHANNEL, stop):
        if message is None:
            yield Notice("gap")
        elif (text := message.decode(errors="replace")) == NOTIFICATION:
            yield Notice("notification")
        else:
            uid, _, number = text.rstrip(AWAITED + COMMITTED).partition(".")
            if number.isdecimal():
                yield Notice(_KIND_BY_SUFFIX.get(text[-1], "appended"), Partition(connection, uid, int(number)))
