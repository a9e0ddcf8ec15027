"""The migration that every process runs before it uses a store.

Each step checks what is stored, and writes only if that has not changed meanwhile. So a migration can be killed at any
point and run again, and any number of processes can run it at once.
"""

import json
import logging
import time
from collections.abc import Callable
from dataclasses import replace

import msgspec

from recallwatch.core.names import OTHER
from recallwatch.core.times import DAY, EARLIEST
from recallwatch.counts.windows import LONGEST_AHEAD, floor_to
from recallwatch.schema.catalog import Model
from recallwatch.store import state as partition_state
from recallwatch.store.alerts.keys import records_key
from recallwatch.store.join.pages import PAGES_PER_KEY
from recallwatch.store.migration import format_1_pages
from recallwatch.store.partition import Claim, Partition
from recallwatch.store.redis.connection import Connection
from recallwatch.store.registry import DOCUMENT, INFO, MODELS, Registry
from recallwatch.store.state import FORMAT, PartitionState

log = logging.getLogger(__name__)

_PAGES_PER_COMMIT = 4096  # about 3 MB; it divides PAGES_PER_KEY, so a commit stays within one key


def migrate(connection: Connection) -> None:
    """Return once the store is in today's format. Raise Conflict if it is in a newer one."""
    registry = Registry(connection)
    while (found := registry.stored_format()) < FORMAT:
        # The new format is recorded first, so that an earlier release refuses a store that is half migrated.
        _replace(connection, INFO, ("format", b"%d" % found, b"%d" % FORMAT), ("migrating", b"", b"1"))
    if not connection.call("HGET", INFO, "migrating"):
        return
    log.info("Migrating the store to format %d.", FORMAT)
    for model in registry.all():
        migrate_data(connection, model)
    _edit_values(connection, MODELS, migrated_document)
    _replace(connection, INFO, ("migrating", b"1", b""))
    log.info("The store is migrated.")


def migrate_data(connection: Connection, model: Model) -> None:
    """Migrate a model's partitions and rules. The model need not be registered, as during a restore it is not."""
    for partition in Registry(connection).partitions(model):
        first_page: int | None = 0
        while first_page is not None:
            first_page = _partition_step(partition, first_page)
    _edit_values(connection, records_key(model.uid), _migrated_rule)


def migrated_document(document: bytes) -> bytes:
    """Return a model's document in today's format. One that needs no change is returned as it is."""
    model = before = DOCUMENT.validate_json(document)
    if model.settings.examples is None:  # Format 1 promised to store ids only as hashes.
        model = replace(model, settings=model.settings.model_copy(update={"examples": 0}))
    if model.segments_overflowed and not model.lone_values:  # Format 1 did not count such events by single value.
        model = replace(model, lone_values_missing=True)
    # Format 2 did not record the latest day of events. None can have been dated beyond this one.
    latest_day = floor_to(time.time() + LONGEST_AHEAD, DAY)
    if undated := [name for name in model.version_numbers if name not in model.version_days and name != OTHER]:
        model = replace(model, version_days=model.version_days | dict.fromkeys(undated, latest_day))
    if model.segments and model.segments_day == EARLIEST:
        model = replace(model, segments_day=latest_day)
    return document if model == before else DOCUMENT.dump_json(model)


def _migrated_rule(stored: bytes) -> bytes:
    revision, body = stored.split(b" ", 1)
    record = json.loads(body)
    rule = record["rule"]
    if rule.get("factor") is not None:  # Format 2 stored limits beside a factor, and ignored them.
        rule |= {name: None for name in ("below", "above") if rule.get(name) is not None}
    if rule.get("drop") is not None:  # Of a firing alert, format 1 recorded only the time that it was judged from.
        for memory in (group["memory"] for group in record.get("groups", [])):
            if memory["state"] == "firing" and not memory.get("incident"):
                memory["incident"] = {"cause": "overall", "start": memory.get("judged_from") or memory["since"] or 0}
    return stored if record == json.loads(body) else revision + b" " + json.dumps(record).encode()


def _partition_step(partition: Partition, first_page: int) -> int | None:
    """Commit today's form of the state, and of some id pages from `first_page` on. Return where to go on, if anywhere.

    Format 1 has its pages under `ids:N`. Format 2 moved them to `pages:N` while it ran, so it may have some in both.
    """
    connection = partition.connection
    token, stored = connection.call("HMGET", partition.key("meta"), "token", "state")
    if not stored:
        return None
    state, is_current = _decoded_state(stored)
    key_number, next_page = first_page // PAGES_PER_KEY, first_page + _PAGES_PER_COMMIT
    old_key, new_key = partition.key(f"ids:{key_number}"), partition.key(f"pages:{key_number}")
    claim = Claim("", token, 0, state, 0, 0, 0, [])
    if connection.call("EXISTS", old_key):
        numbers = range(first_page, next_page)
        old, new = connection.batch([("HMGET", key, *numbers) for key in (old_key, new_key)])
        claim.write("HDEL", old_key, [number for number, page in zip(numbers, old, strict=True) if page])
        unmoved = {number: page for number, page, moved in zip(numbers, old, new, strict=True) if page and not moved}
        converted = format_1_pages.converted(list(unmoved.values()))
        claim.write("HSET", new_key, [item for pair in zip(unmoved, converted, strict=True) for item in pair])
        state.page_bytes += sum(map(len, converted)) - sum(map(len, unmoved.values()))
    if (claim.writes or not is_current) and partition.commit(claim, [], due=0, confirm=True) is None:
        return first_page  # Another process committed first.
    return next_page if next_page < state.pages else None


def _decoded_state(stored: bytes) -> tuple[PartitionState, bool]:
    """Return a partition's state, and whether it was stored in today's format."""
    if stored.startswith(b"{"):  # Format 1 has no number in front.
        state = msgspec.json.decode(stored, type=PartitionState)
        state.sweep.page = 0  # Its removals stayed in the stream until they were done, so they simply begin again.
        return state, False
    if msgspec.json.decode(stored, type=tuple[int, msgspec.Raw])[0] == FORMAT:
        return partition_state.decode(stored), True
    return msgspec.json.decode(stored, type=tuple[int, PartitionState])[1], False


def _edit_values(connection: Connection, key: str, edit: Callable[[bytes], bytes]) -> None:
    for field in connection.call("HKEYS", key):
        while (before := connection.call("HGET", key, field)) and (after := edit(before)) != before:
            _replace(connection, key, (field, before, after))


def _replace(connection: Connection, key: str, *changes: tuple[str | bytes, bytes, bytes]) -> None:
    connection.run("replace_fields", [key], [item for change in changes for item in change], confirm=True)
