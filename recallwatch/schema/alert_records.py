"""A rule as it is stored, with its state, and the notifications that its state changes produce."""

import hashlib
import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from recallwatch.core.times import to_datetime
from recallwatch.schema.alert_state import AlertState
from recallwatch.schema.alerts import Change, Detectable, Evidence
from recallwatch.schema.mutes import Mute
from recallwatch.schema.notifications import Notification
from recallwatch.schema.rules import Rule
from recallwatch.schema.timeline import TimelineEntry

# A rule that differs in one of these watches something else, and starts afresh.
_SUBJECT = {"metric", "baseline", "for_each", "version", "segment", "class_name", "weigh", "baseline_version", "by"}
_ETAG_DIGITS = 16  # hexadecimal; 64 bits are ample to tell the edits of one rule apart


@dataclass(frozen=True)
class Basis:
    """The conditions that a baseline was measured under, other than the threshold."""

    version: str | None
    unlabelled_negative: bool
    removals: int  # how many of the model's removals had been carried out
    corrections: int = 0  # and how many corrections of its history


@dataclass(frozen=True)
class GroupState:
    """The state of one group of a rule."""

    group: str | None
    memory: AlertState = field(default_factory=AlertState)
    value: float | None = None
    reason: str | None = None
    detectable: float | None = None
    threshold: float | None = None  # that the baseline was measured at
    basis: Basis | None = None
    # Receivers that were notified of the firing are notified of its end, even if the rule is muted or rerouted since.
    told: bool = False
    receivers: list[str] | None = None
    within: Detectable | None = None
    learned: str | None = None
    learn_from: float | None = None  # set by a reset of this group alone
    unannounced: tuple[Change, ...] = ()  # firings that a mute holds back until it ends, oldest first


@dataclass(frozen=True)
class Record:
    model: str
    name: str
    rule: Rule
    default: bool = False  # built in and unchanged, so it follows the model's task
    off: bool = False  # what is left of a built-in rule once it is deleted
    learn_from: float | None = None
    groups: list[GroupState] = field(default_factory=list)
    failure: str | None = None  # why the last evaluation failed
    mute: Mute | None = None
    model_mute: Mute | None = None  # stored once for the model, and filled in as the record is read

    @property
    def etag(self) -> str:
        """Return the entity tag of the rule as it was written. Evaluations and resets do not change it."""
        written = self.rule.model_dump_json(exclude_defaults=True).encode()
        return f'"{hashlib.sha256(written).hexdigest()[:_ETAG_DIGITS]}"'

    def mute_at(self, now: float) -> Mute | None:
        """Return the longest-lasting mute in force, or None if the rule is not muted."""
        declared = Mute(until=self.rule.muted_until, scope="rule") if self.rule.muted_until else None
        in_force = [mute for mute in (self.mute, self.model_mute, declared) if mute and mute.holds_at(now)]
        return max(in_force, key=lambda mute: mute.until, default=None)

    def is_muted(self, now: float) -> bool:
        return self.mute_at(now) is not None

    @cached_property
    def group_resets(self) -> dict[str | None, float]:
        """Return the time from which each group that was reset alone learns."""
        return {one.group: one.learn_from for one in self.groups if one.learn_from is not None}

    def learn_from_of(self, group: str | None) -> float | None:
        """Return the time from which a group learns, or None if neither it nor the rule was ever reset."""
        return self.group_resets.get(group, self.learn_from)

    @property
    def reset_times(self) -> list[float]:
        """Return the distinct times from which the rule or any of its groups learns."""
        return sorted(filter(None, {self.learn_from, *self.group_resets.values()}))

    @property
    def watched_segments(self) -> set[tuple[str, str]]:
        """Return the segment keys and values that the rule names, or that it is firing for."""
        found = set(self.rule.segments.items())
        for one in (one for one in self.groups if one.memory.state == "firing"):
            if (key := self.rule.for_each or self.rule.by) and one.group:
                found.add((key, one.group))
            if one.memory.incident and one.memory.incident.slice:
                found.update(one.memory.incident.slice.items())
        return found

    def watches_the_same_as(self, rule: Rule) -> bool:
        same_kind = self.rule.learns == rule.learns
        return same_kind and self.rule.model_dump(include=_SUBJECT) == rule.model_dump(include=_SUBJECT)


@dataclass
class Transitions:
    """The history, notifications and timeline entries that are saved atomically with a record."""

    history: list[Change] = field(default_factory=list)
    notifications: list[Notification] = field(default_factory=list)
    timeline: list[TimelineEntry] = field(default_factory=list)

    def add_finding(
        self,
        record: Record,
        group: str | None,
        kind: Literal["burst", "mix"],
        start: float,
        end: float | None,
        text: str,
        evidence: Evidence,
    ) -> None:
        """Add a timeline entry without notifying. The record must remember it, or the next evaluation repeats it."""
        self.timeline.append(
            TimelineEntry(
                kind=kind,
                time=to_datetime(start),
                end=None if end is None else to_datetime(end),
                text=text,
                rule=record.name,
                group=group,
                evidence=evidence,
            )
        )

    def add(
        self,
        record: Record,
        group_state: GroupState,
        state: Literal["firing", "resolved"],
        started_at: float,
        summary: str,
        evidence: Evidence,
        now: float,
    ) -> Change:
        """Record a change of state and return it. Notify of it too, unless a mute holds it back."""
        change = Change(
            id=str(uuid.uuid4()),
            state=state,
            group=group_state.group,
            at=to_datetime(now),
            started_at=to_datetime(started_at),
            value=group_state.value,
            summary=summary,
            evidence=evidence,
            muted=record.is_muted(now) if state == "firing" else not group_state.told,
        )
        self.history.append(change)
        if not change.muted:
            self.notify(record, group_state, change)
        return change

    def notify(self, record: Record, group_state: GroupState, change: Change) -> None:
        """Queue the notification of a change of state that is in the history."""
        self.notifications.append(
            Notification(
                **change.model_dump(exclude={"evidence", "muted"}),
                model=record.model,
                rule=record.name,
                metric=record.rule.metric,
                evidence=change.evidence.model_dump(mode="json", exclude_defaults=True),
                receivers=group_state.receivers,
            )
        )


def ended(record: Record, because: str, now: float) -> Transitions:
    """Return the transitions that resolve every firing group, for a reason other than a recovery."""
    transitions = Transitions()
    for group_state in record.groups:
        if group_state.memory.state == "firing":
            where = "" if group_state.group is None else f" for {record.rule.for_each or 'problem'} {group_state.group}"
            summary = f"{record.model}: alert {record.name}{where} has ended because {because}."
            started_at = group_state.memory.since or now
            transitions.add(record, replace(group_state, value=None), "resolved", started_at, summary, Evidence(), now)
    return transitions
