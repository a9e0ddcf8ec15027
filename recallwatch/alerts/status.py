"""A stored rule as the API shows it."""

from collections.abc import Sequence
from datetime import datetime

from recallwatch.alerts.states import WORST_FIRST
from recallwatch.core.times import to_datetime
from recallwatch.quality.figures import ESTIMATED
from recallwatch.quality.problems import DataProblem, needs_attention
from recallwatch.schema.alert_records import GroupState, Record
from recallwatch.schema.alert_state import Baseline
from recallwatch.schema.alerts import Alert, BaselineStatus, GroupStatus
from recallwatch.schema.problems import Status


def status_of(record: Record, now: float) -> Alert:
    groups = [_group(state, record.failure) for state in sorted(record.groups, key=_severity)]
    worst = groups[0] if groups else _group(GroupState(None, reason="no events have been judged yet"), record.failure)
    return Alert(
        model=record.model,
        name=record.name,
        rule=record.rule,
        etag=record.etag,
        default=record.default,
        muted=record.is_muted(now),
        mute=record.mute_at(now),
        groups=groups if record.rule.for_each else [one for one in groups if one.group],
        **worst.model_dump(exclude={"group"}),
    )


def model_status(rules: Sequence[Record], problems: Sequence[DataProblem], now: float) -> Status:
    """Return the worst thing that is true of a model."""
    states = [(record.rule, status_of(record, now).state) for record in rules]
    if any(state == "firing" for _, state in states):
        return "firing"
    if needs_attention(problems):
        return "attention"
    on_quality = [state for rule, state in states if rule.metric in ESTIMATED]
    return "learning" if on_quality and set(on_quality) == {"insufficient_data"} else "ok"


def moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else to_datetime(seconds)


def _severity(state: GroupState) -> tuple[int, float, str]:
    baseline = state.memory.baseline
    change = state.value - baseline.value if baseline and state.value is not None else 0
    return WORST_FIRST.index(state.memory.state), change, state.group or ""


def _group(state: GroupState, failure: str | None) -> GroupStatus:
    memory = state.memory
    return GroupStatus(
        group=state.group,
        state="stale" if failure and memory.state != "firing" else memory.state,
        since=moment(memory.since),
        value=state.value,
        reason=failure or state.reason,
        baseline=_baseline(memory.baseline) if memory.baseline else None,
        smallest_detectable_drop=state.detectable,
        detectable=state.within,
        learned=state.learned,
    )


def _baseline(baseline: Baseline) -> BaselineStatus:
    return BaselineStatus(
        value=baseline.value, standard_error=baseline.error, start=moment(baseline.start), end=moment(baseline.end)
    )
