"""Loading a backup. The whole file is checked first, and the models appear last, all at once."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from recallwatch.core.errors import Conflict, Invalid, Unavailable, quoted
from recallwatch.store.alerts.keys import INDEX
from recallwatch.store.alerts.outbox import OUTBOX, RECEIVERS
from recallwatch.store.backup.file import Kind, Piece, damaged, read_blocks, verify
from recallwatch.store.migration.steps import migrate_data, migrated_document
from recallwatch.store.redis.connection import Connection
from recallwatch.store.registry import DOCUMENT, INFO, MODELS, Registry
from recallwatch.store.state import FORMAT

_UNFINISHED = "rw:{registry}:restoring"
_WATCHED: dict[str, Kind] = {INDEX: "hash", RECEIVERS: "hash", OUTBOX: "stream"}  # a running worker acts on these
_COMMANDS: dict[Kind, str] = {
    "string": "SET",
    "hash": "HSET",
    "zset": "ZADD",
    "set": "SADD",
    "list": "RPUSH",
    "stream": "XADD",
    "group": "XGROUP CREATE",
}
_ENTRY_ID = re.compile(rb"(\d{1,19})-(\d{1,19})")
_SCORE = re.compile(rb"-?(inf|\d+(\.\d+)?(e[-+]?\d+)?)")
_USE_EMPTY = "Restore into a new --data-dir or an empty Redis. Nothing was changed."


class CheckedBackup:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._checksum = verify(file)
        self._held: list[Piece] = []  # the registry's pieces and the watched keys, which are written last
        self._kinds = dict(_WATCHED)
        self._last_entries: dict[str, tuple[int, ...]] = {}
        for block in read_blocks(file):
            for piece in block:
                self._check(piece)
                if piece.tag == "registry" or piece.key in _WATCHED:
                    self._held.append(piece)
        documents = [document for piece in self._held if piece.key == MODELS for document in piece.items[1::2]]
        try:
            self.models = list(map(DOCUMENT.validate_json, documents))
        except ValueError:
            raise damaged("a model's settings cannot be read") from None

    def restore(self, connection: Connection) -> None:
        registry = Registry(connection)
        registry.stored_format()
        if models := registry.all():
            raise Conflict(f"The store is not empty: it has the model {quoted(models[0].name)}. {_USE_EMPTY}")
        # What an interrupted restore of this same file left behind is simply written again.
        if connection.call("GET", _UNFINISHED) != self._checksum and next(connection.scan("rw:{*.*}:*"), None):
            raise Conflict(f"The store is not empty: it has part of another restore, or of a deletion. {_USE_EMPTY}")
        try:
            connection.call("SET", _UNFINISHED, self._checksum)
            self._write_unseen(connection, registry)
            for model in self.models:
                migrate_data(connection, model)
            self._register(connection)
        except Unavailable as refusal:
            raise Unavailable(f"{refusal.detail} The restore is not complete: run it again with this file.") from None
        # Only now, since a running worker deletes the rules that the index lists for a model that is not there.
        connection.batch([("HSET", INDEX, *piece.items) for piece in self._held if piece.key == INDEX])
        for model in self.models:
            registry.publish(model)  # its revision can be later than the one that its partitions were saved at

    def _write_unseen(self, connection: Connection, registry: Registry) -> None:
        # A model that was deleted during the backup may have partitions in the file.
        tags = {"alerts", *(partition.tag for model in self.models for partition in registry.partitions(model))}
        begun: set[str] = set()
        for block in read_blocks(self._file):
            pieces = (piece for piece in block if piece.tag in tags and piece.key not in _WATCHED)
            connection.batch(list(_calls(pieces, begun)))
        # A running process keeps the receivers that it has announced. It routes the outbox at once, so that is last.
        announced = [item for piece in self._held if piece.key == RECEIVERS for item in piece.items]
        connection.batch([("HSETNX", RECEIVERS, *pair) for pair in zip(announced[::2], announced[1::2], strict=True)])
        connection.batch(list(_calls((piece for piece in self._held if piece.key == OUTBOX), begun)))

    def _register(self, connection: Connection) -> None:
        places = {_UNFINISHED: 1, MODELS: 2, INFO: 3}
        arguments: list[Any] = []
        for piece in self._held:
            if piece.tag == "registry" and piece.kind == "hash":
                place = places.setdefault(piece.key, len(places) + 1)
                for field, value in zip(piece.items[::2], piece.items[1::2], strict=True):
                    arguments += [place, field, migrated_document(value) if piece.key == MODELS else value]
        arguments += [places[INFO], "format", FORMAT]
        if not connection.run("restore_registry", list(places), arguments, confirm=True):
            raise Conflict("A model was created during the restore. Stop the producers, and restore into a new store.")

    def _check(self, piece: Piece) -> None:
        """Reject a piece that Redis would refuse, before anything is written."""
        kind: Kind = "stream" if piece.kind == "group" else piece.kind
        if self._kinds.setdefault(piece.key, kind) != kind or not self._is_well_formed(piece):
            raise damaged("a value is not of the kind that it claims")

    def _is_well_formed(self, piece: Piece) -> bool:
        items = piece.items
        match piece.kind:
            case "string":
                return len(items) == 1
            case "hash":
                return len(items) % 2 == 0
            case "zset":
                return len(items) % 2 == 0 and all(map(_is_score, items[::2]))
            case "group":
                first = piece.key not in self._last_entries
                self._last_entries.setdefault(piece.key, (0, 0))
                return first and items[1:] == [b"0", b"MKSTREAM"]
            case "stream":
                found = _ENTRY_ID.fullmatch(items[0])
                previous = self._last_entries.get(piece.key, (0, 0))
                entry = self._last_entries[piece.key] = tuple(map(int, found.groups())) if found else previous
                return entry > previous and len(items) % 2 == 1 and len(items) > 1
        return True


def _calls(pieces: Iterable[Piece], begun: set[str]) -> Iterator[tuple[Any, ...]]:
    for piece in pieces:
        if piece.key not in begun:
            begun.add(piece.key)
            yield "UNLINK", piece.key
        yield _COMMANDS[piece.kind], piece.key, *piece.items
        if piece.expires_ms:
            # Long enough that it cannot expire between two of its own pieces.
            yield "PEXPIRE", piece.key, max(piece.expires_ms, 10_000)


def _is_score(text: bytes) -> bool:
    return bool(_SCORE.fullmatch(text)) and (text.endswith(b"inf") or math.isfinite(float(text)))


@contextmanager
def checked_backup(path: Path) -> Iterator[CheckedBackup]:
    with ExitStack() as stack:
        try:
            checked = CheckedBackup(stack.enter_context(path.open("rb")))
        except OSError as error:
            raise Invalid(f"Cannot read {path}: {error.strerror or 'it is not a regular file'}.") from None
        yield checked
