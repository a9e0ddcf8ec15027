"""One live evaluation of a rule: its new state, and what to tell whom."""

import math
from dataclasses import dataclass, replace

from recallwatch.core.alerts.states import Memory, Reading, deadline
from recallwatch.core.windows import Span
from recallwatch.query.alerts.drops import DropWatch
from recallwatch.query.alerts.limits import LimitWatch
from recallwatch.query.alerts.silences import SilenceWatch
from recallwatch.query.alerts.watch import Watch
from recallwatch.query.alerts.wording import summary
from recallwatch.query.reader import View
from recallwatch.schema.alert_records import News, Record, Tracked
from recallwatch.schema.rules import SILENCES


@dataclass(frozen=True)
class Evaluation:
    record: Record
    news: News
    again_at: float  # when time alone may change the outcome


def watch_for(view: View, record: Record, past: list[Span] | None = None) -> Watch:
    if record.rule.drop:
        return DropWatch(view, record, past)
    return SilenceWatch(view, record, past) if record.rule.metric in SILENCES else LimitWatch(view, record, past)


def evaluate(view: View, record: Record, up_since: float = -math.inf) -> Evaluation:
    """`up_since` is when the service last started, or got its store back."""
    watch, now = watch_for(view, record), view.now
    watch.timing = replace(watch.timing, not_before=up_since + watch.grace())
    before = {tracked.group: tracked for tracked in record.groups}
    outcomes = watch.step(watch.memories(), now)
    again_at = watch.again_at(outcomes)
    news, groups = News(), []
    for group, (memory, reading) in outcomes.items():
        old = before.get(group, Tracked(group))
        new = replace(
            old,
            memory=memory,
            value=reading.value,
            reason=reading.reason,
            detectable=None if reading.detectable is None else float(f"{reading.detectable:.2g}"),
            threshold=watch.threshold(group),
            basis=watch.basis(group, old.basis),
        )
        groups.append(_announced(watch, old.memory, new, reading, news, now))
        again_at = min(again_at, deadline(memory, watch.timing) or again_at)
    if record.rule.muted_until and record.is_muted(now):
        again_at = min(again_at, record.rule.muted_until.timestamp())
    return Evaluation(replace(record, groups=groups, failure=None), news, again_at)


def _announced(watch: Watch, old: Memory, new: Tracked, reading: Reading, news: News, now: float) -> Tracked:
    record, was_firing, firing = watch.record, old.state == "firing", new.memory.state == "firing"
    unmuted = firing and not new.told and not record.is_muted(now)
    if firing == was_firing and not unmuted:
        return new
    if unmuted:
        new = replace(new, told=True, receivers=record.rule.receivers)
    evidence = watch.evidence(new.memory, reading, now)
    culprit = None
    if reading.verdict == "breached":
        evidence.contributors, culprit = watch.contributors(new.group, new.memory, reading)
    text = summary(record, new.group, firing, reading.value, evidence, culprit)
    started_at = (new.memory if firing else old).since or now
    news.add(record, new, "firing" if firing else "resolved", started_at, text, evidence, now)
    return new if firing else replace(new, told=False, receivers=None)
