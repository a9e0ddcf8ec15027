"""Which rules came from the configuration file, so that one taken out of the file can be deleted."""

import json
from collections.abc import Iterable

from recallwatch.store.connection import Connection

_KEY = "rw:{alerts}:declared"  # hash: a model's uid -> the names of its declared rules


class DeclaredRules:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def names(self, uid: str) -> set[str]:
        return set(json.loads(self._connection.call("HGET", _KEY, uid) or "[]"))

    def record(self, uid: str, names: Iterable[str]) -> None:
        self._connection.call("HSET", _KEY, uid, json.dumps(sorted(names)))

    def forget(self, uid: str) -> None:
        self._connection.call("HDEL", _KEY, uid)
