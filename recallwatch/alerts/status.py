"""A stored rule as the API shows it."""

from datetime import datetime

from recallwatch.alerts.states import WORST_FIRST
from recallwatch.core.times import to_datetime
from recallwatch.schema.alert_records import GroupState, Record
from recallwatch.schema.alert_state import Baseline
from recallwatch.schema.alerts import Alert, BaselineStatus, GroupStatus


def status_of(record: Record, now: float) -> Alert:
    groups = [_group(tracked, record.failure) for tracked in sorted(record.groups, key=_severity)]
    worst = groups[0] if groups else _group(GroupState(None, reason="no events have been judged yet"), record.failure)
    return Alert(
        model=record.model,
        name=record.name,
        rule=record.rule,
        default=record.default,
        muted=record.is_muted(now),
        mute=record.mute_at(now),
        groups=groups if record.rule.for_each else [],
        **worst.model_dump(exclude={"group"}),
    )


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else to_datetime(seconds)


def _severity(tracked: GroupState) -> tuple[int, float, str]:
    baseline = tracked.memory.baseline
    change = tracked.value - baseline.value if baseline and tracked.value is not None else 0
    return WORST_FIRST.index(tracked.memory.state), change, tracked.group or ""


def _group(tracked: GroupState, failure: str | None) -> GroupStatus:
    memory = tracked.memory
    return GroupStatus(
        group=tracked.group,
        state="stale" if failure and memory.state != "firing" else memory.state,
        since=moment(memory.since),
        value=tracked.value,
        reason=failure or tracked.reason,
        baseline=_baseline(memory.baseline) if memory.baseline else None,
        smallest_detectable_drop=tracked.detectable,
        detectable=tracked.within,
        learned=tracked.learned,
    )


def _baseline(baseline: Baseline) -> BaselineStatus:
    return BaselineStatus(
        value=baseline.value, standard_error=baseline.error, start=moment(baseline.start), end=moment(baseline.end)
    )
