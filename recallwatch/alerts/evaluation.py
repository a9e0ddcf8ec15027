"""One live evaluation of a rule: its new state, and the notifications that follow."""

import math
from dataclasses import dataclass, replace

from recallwatch.alerts import wording
from recallwatch.alerts.contrast_rules import ContrastEvaluator
from recallwatch.alerts.data_rule import DataEvaluator
from recallwatch.alerts.drop_rules import DropEvaluator
from recallwatch.alerts.evaluator import RuleEvaluator
from recallwatch.alerts.limit_rules import LimitEvaluator
from recallwatch.alerts.silence_rules import SilenceEvaluator
from recallwatch.alerts.states import Judgement, deadline
from recallwatch.alerts.status import moment
from recallwatch.core.times import format_timestamp
from recallwatch.counts.windows import Span
from recallwatch.query.view import View
from recallwatch.schema.alert_records import GroupState, Record, Transitions
from recallwatch.schema.alert_state import AlertState, Cause
from recallwatch.schema.alerts import Contributor, Detectable, Evidence
from recallwatch.schema.rules import SILENCES

MOST_UNANNOUNCED = 3  # per group; the end of a long mute sends the latest few firings, not a flood


@dataclass(frozen=True)
class Evaluation:
    record: Record
    transitions: Transitions
    again_at: float  # when time alone may change the outcome


def evaluator_for(view: View, record: Record, past: list[Span] | None = None) -> RuleEvaluator:
    """Return the evaluator for the rule's kind."""
    if record.rule.metric == "data":
        return DataEvaluator(view, record, past)
    if record.rule.compares:
        return ContrastEvaluator(view, record, past)
    if record.rule.learns:
        return DropEvaluator(view, record, past)
    return (
        SilenceEvaluator(view, record, past) if record.rule.metric in SILENCES else LimitEvaluator(view, record, past)
    )


def evaluate(view: View, record: Record, up_since: float = -math.inf) -> Evaluation:
    """Evaluate a rule now. `up_since` is when the service last started, or regained its store."""
    evaluator, now = evaluator_for(view, record), view.now
    evaluator.timing = replace(evaluator.timing, not_before=up_since + evaluator.grace())
    before = {one.group: one for one in record.groups}
    outcomes = evaluator.step(evaluator.memories(), now)
    again_at = evaluator.again_at(outcomes)
    transitions, groups = Transitions(), []
    for group, (memory, judgement) in outcomes.items():
        old, outlook = before.get(group, GroupState(group)), judgement.outlook
        new = replace(
            old,
            memory=memory,
            value=judgement.value,
            reason=judgement.reason,
            detectable=outlook.smallest if outlook else None,
            within=Detectable(hour=outlook.hour, day=outlook.day, week=outlook.week) if outlook else None,
            learned=wording.learned(record.rule, memory.baseline, outlook) if outlook else None,
            threshold=evaluator.threshold(group),
            basis=evaluator.basis(group, old.basis),
        )
        for remark in judgement.remarks:
            cause: Cause | None = "mix" if remark.kind == "mix" else None
            evidence = Evidence(
                start=moment(remark.start), end=moment(remark.end), cause=cause, threshold=new.threshold
            )
            text = wording.remark(record, group, remark)
            transitions.add_finding(record, group, remark.kind, remark.start, remark.end, text, evidence)
        groups.append(_announced(evaluator, old.memory, new, judgement, transitions, now))
        again_at = min(again_at, deadline(memory, evaluator.timing) or again_at)
    if mute := record.mute_at(now):
        again_at = min(again_at, mute.until.timestamp())
    return Evaluation(replace(record, groups=groups, failure=None), transitions, again_at)


def _announced(
    evaluator: RuleEvaluator,
    old: AlertState,
    new: GroupState,
    judgement: Judgement,
    transitions: Transitions,
    now: float,
) -> GroupState:
    """Record that the group fired, fired again or resolved, and notify unless muted. Return its state to store."""
    record, was_firing, firing = evaluator.record, old.state == "firing", new.memory.state == "firing"
    has_changed = firing != was_firing or (firing and new.memory.since != old.since)
    if firing and not record.is_muted(now):
        # An earlier release did not store the firing that a mute held back, so it is described afresh.
        has_changed = has_changed or not (new.told or new.unannounced)
        new = _release_unannounced(record, new, transitions)
    if not has_changed:
        return new
    evidence = evaluator.evidence(new.group, new.memory, judgement, now)
    if not firing and old.incident:
        evidence.cause, evidence.slice = old.incident.cause, old.incident.slice
    losses = evaluator.contributors(new.group, judgement) if judgement.verdict == "breached" else []
    evidence.contributors = [
        Contributor(by=by, group=loss.group, value=loss.value, baseline=loss.baseline, share=loss.share)
        for by, loss in losses
    ]
    text = wording.summary(record, new.group, firing, judgement, evidence, losses[0] if losses else None)
    started_at = (new.memory if firing else old).since or now
    change = transitions.add(record, new, "firing" if firing else "resolved", started_at, text, evidence, now)
    if not firing:
        return replace(new, told=False, receivers=None, unannounced=())
    return replace(new, unannounced=(*new.unannounced, change)[-MOST_UNANNOUNCED:]) if change.muted else new


def _release_unannounced(record: Record, group: GroupState, transitions: Transitions) -> GroupState:
    """Notify of the firings that a mute held back, under their own ids and times. Return the group as notified."""
    notified = replace(group, told=True, receivers=group.receivers if group.told else record.rule.receivers)
    for change in group.unannounced:
        fired_at = format_timestamp(math.floor(change.at.timestamp()))
        summary = f"{change.summary} This was at {fired_at}, during a mute, and the alert is still firing."
        transitions.notify(record, notified, change.model_copy(update={"summary": summary}))
    return replace(notified, unannounced=())
