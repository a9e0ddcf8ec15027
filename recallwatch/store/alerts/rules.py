"""Stores alert rules with their state and history, and records which came from the configuration file."""

import json
import math
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic import TypeAdapter

from recallwatch.core.errors import Conflict, Invalid, NotFound, PreconditionFailed, Unavailable, quoted
from recallwatch.core.times import MINUTE
from recallwatch.schema.alert_records import GroupState, Record, Transitions, ended
from recallwatch.schema.alert_state import AlertState
from recallwatch.schema.alerts import Change
from recallwatch.schema.catalog import Model
from recallwatch.schema.mutes import Mute
from recallwatch.schema.rules import (
    DATA_RULE,
    DEFAULT_RULE,
    FLAGGING_RULE,
    Rule,
    check_rule_name,
    default_rule,
    flagging_rule,
)
from recallwatch.schema.timeline import TimelineEntry, mute_entry
from recallwatch.store.alerts.audit import AuditLog
from recallwatch.store.alerts.keys import INDEX, findings_key, history_key, mute_key, notes_key, records_key
from recallwatch.store.alerts.outbox import OUTBOX
from recallwatch.store.alerts.timeline import MOST_ENTRIES
from recallwatch.store.notices import NOTIFICATION
from recallwatch.store.partition import WAKE_CHANNEL
from recallwatch.store.redis.connection import Connection

MOST_RULES = 100  # per model
MOST_HISTORY = 200  # state changes retained per rule
_RECORD = TypeAdapter(Record)
_ATTEMPTS = 100


class StoredRule(NamedTuple):
    record: Record
    revision: bytes  # empty for a built-in rule until it is first saved


class Precondition(NamedTuple):
    """What a write expects to find, as HTTP's `If-Match` and `If-None-Match` say it. `*` matches any rule."""

    if_match: Sequence[str] | None = None
    if_none_match: Sequence[str] = ()

    def check(self, name: str, stored: StoredRule | None) -> None:
        """Raise PreconditionFailed unless the stored rule is the expected one."""
        tags = {"*", stored.record.etag} if stored and not stored.record.off else set()
        if self.if_match is not None and tags.isdisjoint(self.if_match):
            fate = "changed" if tags else "deleted"
            raise PreconditionFailed(
                f"rule {quoted(name)} was {fate} since you read it; read it again, and redo your edit"
            )
        if not tags.isdisjoint(self.if_none_match):
            raise PreconditionFailed(f"there is already a rule {quoted(name)}; choose another name, or edit that rule")


def _decode(pairs: list[bytes]) -> dict[str, StoredRule]:
    split = (value.split(b" ", 1) for value in pairs[1::2])
    stored = [StoredRule(_RECORD.validate_json(body), revision) for revision, body in split]
    return {one.record.name: one for one in stored}


def built_in_rules(model: Model) -> dict[str, Rule]:
    return {
        DEFAULT_RULE: default_rule(model.has_classes),
        FLAGGING_RULE: flagging_rule(model.has_classes),
        DATA_RULE: Rule(metric="data"),
    }


def _with_default(model: Model, stored: dict[str, StoredRule]) -> dict[str, StoredRule]:
    for name, rule in built_in_rules(model).items():
        found = stored.get(name)
        if found is None or (found.record.default and not found.record.off and found.record.rule != rule):
            record = Record(model.name, name, rule, default=True, mute=found.record.mute if found else None)
            stored[name] = StoredRule(record, found.revision if found else b"")
    return stored


def _with_model_mute(stored: dict[str, StoredRule], document: bytes | None) -> dict[str, StoredRule]:
    if document is None:
        return stored
    mute = Mute.model_validate_json(document)
    return {name: StoredRule(replace(record, model_mute=mute), revision) for name, (record, revision) in stored.items()}


class AlertStore:
    def __init__(self, connection: Connection, audit: AuditLog) -> None:
        self._connection, self._audit = connection, audit

    def tokens(self) -> dict[str, bytes]:
        """Return the change token of each model that has alert data stored, by uid."""
        pairs = self._connection.call("HGETALL", INDEX)
        return dict(zip(map(bytes.decode, pairs[::2]), pairs[1::2], strict=True))

    def of(self, models: Sequence[Model]) -> list[list[StoredRule]]:
        """Return each model's rules, sorted by name, without the built-in rules that were deleted."""
        found = self._read_all(models)
        return [[stored[name] for name in sorted(stored) if not stored[name].record.off] for stored in found]

    def get(self, model: Model, name: str) -> Record:
        return self._existing(model, self._read(model).get(name), name).record

    def history(self, model: Model, name: str, most: int = MOST_HISTORY) -> list[Change]:
        entries = self._connection.call("LRANGE", history_key(model.uid, name), 0, most - 1)
        return [Change.model_validate_json(entry) for entry in entries]

    def histories(self, model: Model) -> dict[str, list[Change]]:
        """Return the state changes of each of the model's rules, by rule name, newest first."""
        names = [name.decode() for name in sorted(self._connection.call("HKEYS", records_key(model.uid)))]
        lists = self._connection.batch([("LRANGE", history_key(model.uid, name), 0, -1) for name in names])
        return {name: list(map(Change.model_validate_json, found)) for name, found in zip(names, lists, strict=True)}

    def record_evaluation(self, model: Model, before: StoredRule, after: Record, transitions: Transitions) -> bool:
        """Save an evaluation's result. Return False if the rule or its state has changed since `before` was read."""
        return self._save(model.uid, after.name, before.revision, after, transitions, "")

    def put(self, model: Model, name: str, rule: Rule, now: float, expected: Precondition | None = None) -> Record:
        """Create or replace a rule. Its state is retained if it still watches the same thing."""
        check_rule_name(name)
        check_fits(rule, model)

        def attempt(stored: dict[str, StoredRule]) -> Record | None:
            record = Record(model.name, name, rule, model_mute=stored[DEFAULT_RULE].record.model_mute)
            transitions, before = Transitions(), stored.get(name)
            if expected:
                expected.check(name, before)
            if before is None:
                check_count(len(stored) + 1)
            if before and not before.record.off:
                if before.record.watches_the_same_as(rule):
                    record = replace(before.record, rule=rule, default=False)
                else:
                    record = replace(record, mute=before.record.mute)
                    transitions = ended(before.record, "the rule was changed", now)
                if record == before.record:
                    return record
            transitions.timeline += _declared_mute_changes(before.record if before else None, record, now)
            if not self._save(model.uid, name, before.revision if before else b"", record, transitions, "rule"):
                return None
            self._audit.rule_changed(
                model, name, before.record.rule if before and not before.record.off else None, rule, now
            )
            return record

        return self._retried(model, attempt)

    def mute(self, model: Model, name: str, mute: Mute, now: float) -> Record:
        """Mute a rule, replacing its earlier mute."""

        def attempt(stored: dict[str, StoredRule]) -> Record | None:
            before = self._existing(model, stored.get(name), name)
            record, transitions = replace(before.record, mute=mute), Transitions(timeline=[mute_entry(name, mute, now)])
            return record if self._save(model.uid, name, before.revision, record, transitions, "rule") else None

        record = self._retried(model, attempt)
        self._audit.mute_changed(model, name, mute, now)
        return record

    def unmute(self, model: Model, name: str, now: float) -> None:
        """End the rule's own mute, including one set by `muted_until`. The model's mute is not affected."""

        def attempt(stored: dict[str, StoredRule]) -> Record | None:
            before = self._existing(model, stored.get(name), name)
            if not replace(before.record, model_mute=None).is_muted(now):
                return before.record
            record = replace(before.record, mute=None, rule=before.record.rule.model_copy(update={"muted_until": None}))
            transitions = Transitions(timeline=[mute_entry(name, None, now)])
            if not self._save(model.uid, name, before.revision, record, transitions, "rule"):
                return None
            self._audit.mute_changed(model, name, None, now)
            return record

        self._retried(model, attempt)

    def reset(self, model: Model, name: str, now: float, group: str | None = None) -> Record:
        """Accept the present as normal: learn the baseline again, and stop evaluating earlier events.

        With `group`, the rule's other groups are left as they are. An empty one names the events that have no value.
        Raise Conflict if the rule states its own baseline, against which it would only fire again.
        """
        learn_from = math.ceil(now / MINUTE) * MINUTE

        def attempt(stored: dict[str, StoredRule]) -> Record | None:
            before = self._existing(model, stored.get(name), name)
            if before.record.rule.learns and before.record.rule.baseline is not None:
                raise Conflict(
                    f"rule {quoted(name)} has its own `baseline`, so it would fire again; "
                    "set `baseline` to the new level, or remove it and then reset the rule",
                    "baseline",
                )
            if group is None:
                record = replace(before.record, groups=[], learn_from=learn_from)
                transitions = ended(before.record, "the rule was reset", now)
            else:
                old = _group_state(before.record, group)
                new = GroupState(old.group, AlertState(judged_from=learn_from), learn_from=learn_from)
                record = replace(before.record, groups=[new if one is old else one for one in before.record.groups])
                transitions = ended(replace(before.record, groups=[old]), "the rule was reset for that group", now)
            return record if self._save(model.uid, name, before.revision, record, transitions, "rule") else None

        record, which = self._retried(model, attempt), "" if group is None else f" for group {quoted(group)}"
        self._audit.record("rule.reset", f"Rule {name} was reset{which}.", now, model.name, rule=name)
        return record

    def delete(self, model: Model, name: str, now: float) -> None:
        def attempt(stored: dict[str, StoredRule]) -> Record | None:
            before = self._existing(model, stored.get(name), name)
            left = replace(before.record, off=True, groups=[], mute=None) if name in built_in_rules(model) else None
            transitions = ended(before.record, "the rule was deleted", now)
            return before.record if self._save(model.uid, name, before.revision, left, transitions, "gone") else None

        self._audit.rule_changed(model, name, self._retried(model, attempt).rule, None, now)

    def forget(self, uid: str, now: float) -> None:
        """Delete a deleted model's rules, mute and timeline, and end its alerts."""
        keys = [records_key(uid), INDEX, mute_key(uid), notes_key(uid), findings_key(uid)]
        while not self._connection.run("alert_forget", keys, [uid]):
            stored = _decode(self._connection.call("HGETALL", records_key(uid)))
            for name, (record, revision) in stored.items():
                self._save(uid, name, revision, None, ended(record, "the model was deleted", now), "gone")

    def _read(self, model: Model) -> dict[str, StoredRule]:
        return self._read_all([model])[0]

    def _read_all(self, models: Sequence[Model]) -> list[dict[str, StoredRule]]:
        reads = [read for one in models for read in (("HGETALL", records_key(one.uid)), ("GET", mute_key(one.uid)))]
        replies = self._connection.batch(reads)
        return [
            _with_model_mute(_with_default(model, _decode(pairs)), mute)
            for model, pairs, mute in zip(models, replies[::2], replies[1::2], strict=True)
        ]

    def _existing(self, model: Model, stored: StoredRule | None, name: str) -> StoredRule:
        if stored is None or stored.record.off:
            raise NotFound(f"model {quoted(model.name)} has no rule {quoted(name)}; a PUT creates it", "name")
        return stored

    def _retried(self, model: Model, attempt: Callable[[dict[str, StoredRule]], Record | None]) -> Record:
        for _ in range(_ATTEMPTS):
            if record := attempt(self._read(model)):
                return record
        raise Unavailable("the rule is being changed by many callers at once; try again")

    def _save(
        self,
        uid: str,
        name: str,
        read: bytes,
        record: Record | None,
        transitions: Transitions,
        change: Literal["", "rule", "gone"],
    ) -> bool:
        token = secrets.token_hex(6).encode()
        body = token + b" " + _RECORD.dump_json(record, by_alias=True, exclude={"model_mute"}) if record else b""
        mutes = [entry for entry in transitions.timeline if entry.kind in ("mute", "unmute")]
        notes = [entry.model_copy(update={"by": self._audit.author.by}) for entry in mutes]
        findings = [entry for entry in transitions.timeline if entry not in mutes]
        entries = (*transitions.history, *notes, *findings, *transitions.notifications)
        keys = [records_key(uid), INDEX, history_key(uid, name), notes_key(uid), findings_key(uid), OUTBOX]
        counts = [MOST_HISTORY, MOST_ENTRIES, len(transitions.history), len(notes), len(findings)]
        arguments = [name, read, body, uid, token, change, *counts, WAKE_CHANNEL, NOTIFICATION]
        arguments += [entry.model_dump_json() for entry in entries]
        return bool(self._connection.run("alert_save", keys, arguments, confirm=bool(change)))


def _group_state(record: Record, group: str) -> GroupState:
    """Return the state of the group that a reset names. Raise Invalid or NotFound if the rule has no such group."""
    if record.rule.for_each is None:
        raise Invalid(f"rule {quoted(record.name)} has no `for_each`, so it is reset whole; leave out `group`", "group")
    states = {one.group or "": one for one in record.groups}
    if group not in states:
        known = f"use one of {quoted(sorted(states), 300)}" if states else "it has judged none yet"
        raise NotFound(f"rule {quoted(record.name)} has no group {quoted(group)}; {known}", "group")
    return states[group]


def _declared_mute_changes(before: Record | None, after: Record, now: float) -> list[TimelineEntry]:
    """Return the timeline entry for a change to the rule's own mute through `muted_until`, if there is one."""
    was = replace(before, model_mute=None).mute_at(now) if before and not before.off else None
    mute = replace(after, model_mute=None).mute_at(now)
    return [] if mute == was else [mute_entry(after.name, mute, now)]


def check_count(rules: int) -> None:
    if rules > MOST_RULES:
        raise Conflict(f"a model has at most {MOST_RULES} rules; delete one, or use `for_each`", "name")


def check_fits(rule: Rule, model: Model) -> None:
    """Raise Invalid if the rule contradicts the model's settings. It may name values that are not seen yet."""
    if model.task == "binary" and (rule.class_name or rule.for_each == "class"):
        field = "class" if rule.class_name else "for_each"
        raise Invalid(f"model {quoted(model.name)} is binary and has no classes; remove `{field}`", field)
    if rule.class_name and model.settings.classes and rule.class_name not in model.settings.classes:
        raise Invalid(f"{quoted(rule.class_name)} is not among the model's `classes`", "class")


# Hashes: a model's uid -> the names.
_DECLARED_KEYS = {"rules": "rw:{alerts}:declared", "settings": "rw:{alerts}:declared:settings"}


class Declared:
    """The names of each model's rules, or of its settings, that came from the configuration file."""

    def __init__(self, connection: Connection, kind: Literal["rules", "settings"]) -> None:
        self._connection = connection
        self._key = _DECLARED_KEYS[kind]

    def names(self, uid: str) -> set[str]:
        return set(json.loads(self._connection.call("HGET", self._key, uid) or "[]"))

    def record(self, uid: str, names: Iterable[str]) -> None:
        self._connection.call("HSET", self._key, uid, json.dumps(sorted(names)))

    def forget(self, uid: str) -> None:
        self._connection.call("HDEL", self._key, uid)
