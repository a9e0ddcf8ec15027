"""The sentences that describe a change of state, and what a rule has learned."""

from datetime import datetime

from recallwatch.alerts.drop.contributors import Loss
from recallwatch.alerts.states import Judgement, Outlook, Remark
from recallwatch.core.times import DAY, MINUTE, format_duration, to_datetime
from recallwatch.counts.windows import ceil_to
from recallwatch.schema.alert_records import Record
from recallwatch.schema.alert_state import Baseline
from recallwatch.schema.alerts import Evidence
from recallwatch.schema.rules import SILENCES, Rule

_SMALLEST_MENTIONED = 0.05  # variation under this share of the drop is not worth a sentence


def summary(
    record: Record,
    group: str | None,
    firing: bool,
    judgement: Judgement,
    evidence: Evidence,
    worst: tuple[str, Loss] | None,
) -> str:
    """Write the text of a notification. `worst` is the key and group that most of a fall comes from."""
    rule, value = record.rule, judgement.value
    scope = _scope(rule, group)
    if rule.metric == "data":
        return f"{record.model}: {judgement.reason if firing else f'the problem {group} is over.'}"
    if value is None:
        return f"{record.model}: {_metric(rule)}{scope} is still out of bounds, as far as the data goes."
    if rule.metric in SILENCES:
        what = "predictions" if rule.metric == "prediction_silence" else "labels"
        text = f"no {what}{scope} for {format_duration(value)}." if firing else f"{what}{scope} are coming again."
    elif rule.compares:
        text = _contrast(rule, scope, value, firing, judgement, evidence)
    elif rule.learns:
        text = (
            _drop(rule, scope, value, judgement, evidence)
            if firing
            else _recovery(rule, scope, value, judgement.reason, evidence)
        )
    else:
        at = "" if rule.threshold is None else _at(evidence)
        text = f"{_metric(rule)}{scope}{at} is {_figure(value, evidence.limit)} over the last {rule.window}"
        if not firing:
            text += ", back within its limits"
        elif evidence.limit is not None:
            text += f", {'below' if evidence.limit == rule.below else 'above'} {evidence.limit:g}"
        text += "."
    if firing and evidence.change:
        text += f" It follows a change: {evidence.change[0].lower()}{evidence.change[1:]}"
    elif worst and worst[1].stands_out and evidence.cause not in ("slice", "mix"):
        by, loss = worst
        earlier = f"against {loss.baseline:.3f} for all before" if loss.new else f"from {loss.baseline:.3f}"
        text += f" Most of the loss is in {by} {loss.group}: {loss.value:.3f}, {earlier}."
    return f"{record.model}: {text}"


def _contrast(rule: Rule, scope: str, value: float, firing: bool, judgement: Judgement, evidence: Evidence) -> str:
    what = f"{_metric(rule)}{scope}{_at(evidence)}"
    if rule.by:
        text = f"the gap in {what} between values of {rule.by} is {value:.3f}"
    else:
        text = f"{what} differs from that of version {rule.baseline_version} by {value:+.3f}"
    text += f" over the last {rule.window} ({judgement.reason})"
    if not firing:
        return f"{text}, back within its limits."
    side = "below" if evidence.limit == rule.below else "above"
    return f"{text}." if evidence.limit is None else f"{text}, clearly {side} {evidence.limit:g}."


def _drop(rule: Rule, scope: str, value: float, judgement: Judgement, evidence: Evidence) -> str:
    finding, baseline = judgement.finding, evidence.baseline
    if finding is None or baseline is None or evidence.start is None:
        return f"{_metric(rule)}{scope}{_at(evidence)} has not been seen to recover, and is {_rate(value)}."
    where = _where(evidence)
    own, period = finding.in_slice, _period(rule, evidence)
    if own and not finding.incident.whole:
        text = (
            f"{_metric(rule)}{scope}{_at(evidence)} has dropped to {_rate(own.value)} in {where}, from a baseline of "
        )
        text += f"{_rate(own.baseline)} there, {_period(rule, evidence, counted=False)}. "
        text += f"Overall it is {_rate(value)} in that time, against {_rate(baseline)}."
    else:
        verb = "risen" if finding.incident.rising else "dropped"
        text = f"{_metric(rule)}{scope}{_at(evidence)} has {verb} to {_rate(value)} "
        text += f"from a baseline of {_rate(baseline)}, {period}."
        if own:
            text += f" Most of the loss is in {where}: {_rate(own.value)}, from {_rate(own.baseline)}."
    if evidence.cause == "mix":
        text += " The cause is a change of mix: each segment does as it did, but the weaker ones have grown."
    elif evidence.cause == "scores":
        text += " This needs no labels: the model's scores or its traffic have changed."
    if finding.burst:
        text += " It looks like a burst, which may pass by itself."
    earliest, latest = to_datetime(finding.start_range[0]), to_datetime(ceil_to(finding.start_range[1], MINUTE))
    return (
        text if earliest == latest else f"{text} It began between {_time(earliest)} and {_time(latest, earliest)} UTC."
    )


def _recovery(rule: Rule, scope: str, value: float, reason: str | None, evidence: Evidence) -> str:
    against = "" if evidence.baseline is None else f", against a baseline of {_rate(evidence.baseline)}"
    if reason:
        where = f" in {_where(evidence)}" if evidence.slice else ""
        return f"the alert on {_metric(rule)}{scope}{where} has ended, since {reason}."
    if evidence.slice:
        overall = f"Overall it is {_rate(value)} {_period(rule, evidence)}{against}."
        return f"{_metric(rule)}{scope}{_at(evidence)} is no longer down in {_where(evidence)}. {overall}"
    return f"{_metric(rule)}{scope}{_at(evidence)} has recovered to {_rate(value)} {_period(rule, evidence)}{against}."


def remark(record: Record, group: str | None, found: Remark) -> str:
    rule, scope = record.rule, _scope(record.rule, group)
    if found.kind == "mix":
        return (
            f"The mix of segments has shifted, which takes {found.size:.3f} off {_metric(rule)}{scope}. "
            "That pages if it lasts a week."
        )
    extra = "misses" if rule.metric == "recall" else "false alarms"
    if rule.weigh:  # the size of such a burst is not a number of events
        return f"A burst of extra {extra} by amount{scope} has passed, while hits held."
    return f"A burst of about {float(f'{found.size:.2g}'):,.0f} extra {extra}{scope} has passed, while hits held."


def learned(rule: Rule, baseline: Baseline | None, outlook: Outlook) -> str:
    """Describe a rule's baseline, the variation that it allows for, and the drops that it can find."""
    sentences = []
    if baseline and baseline.start is not None and baseline.end is not None:
        days = f"{to_datetime(baseline.start):%Y-%m-%d} to {to_datetime(baseline.end - 1):%Y-%m-%d}"
        sentences.append(
            f"The usual {_metric(rule).replace('_', ' ')} is {_rate(baseline.value)}, as measured from {days}."
        )
    elif baseline:
        sentences.append(f"The rule gives a baseline of {baseline.value:g}.")
    least = _SMALLEST_MENTIONED * (rule.drop or (baseline.value if baseline else 1))
    sizes = {
        "from hour to hour": outlook.hourly,
        "from day to day": outlook.daily,
        "with the time of day": outlook.by_hour,
        "with the day of the week": outlook.by_weekday,
    }
    ways = [f"{size:.2g} {way}" for way, size in sizes.items() if size >= least]
    if rule.wobble is not None:
        sentences.append(f"It allows for a wobble of {rule.wobble:g} from day to day, as given.")
    elif outlook.days >= 2:
        varies = f"varied by about {_listed(ways)}" if ways else "varied no more than chance explains"
        sentences.append(f"Over {outlook.days:.0f} days it has {varies}.")
    if rule.wobble is None and outlook.days < 14:
        sentences.append("The rule has seen less than two weeks, so it is still cautious.")
    if outlook.slices:
        sentences.append(f"It also watches {outlook.slices:,} segment values and pairs of them for a collapse.")
    spans = {"an hour": outlook.hour, "a day": outlook.day, "a week": outlook.week}
    if can := [f"{size:g} in {span}" for span, size in spans.items() if size is not None]:
        sentences.append(f"It can find a drop of {_listed(can)}.")
    if cannot := [span for span, size in spans.items() if size is None]:
        sentences.append(f"It can find no drop within {cannot[-1]}.")
    return " ".join(sentences)


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _metric(rule: Rule) -> str:
    return f"{rule.metric} by amount" if rule.weigh else rule.metric


def _scope(rule: Rule, group: str | None) -> str:
    parts = {"version": rule.version, "class": rule.class_name, **rule.segments}
    named = [f"{key} {value}" for key, value in parts.items() if value is not None]
    if rule.for_each:
        named.append(f"events with no {rule.for_each}" if group is None else f"{rule.for_each} {group}")
    return f" for {', '.join(named)}" if named else ""


def _where(evidence: Evidence) -> str:
    return ", ".join(f"{key} {name}" for key, name in (evidence.slice or {}).items())


def _at(evidence: Evidence) -> str:
    return "" if evidence.threshold is None else f" at threshold {evidence.threshold}"


def _period(rule: Rule, evidence: Evidence, counted: bool = True) -> str:
    assert evidence.start and evidence.end
    seconds = max((evidence.end - evidence.start).total_seconds(), MINUTE)
    unit = DAY if seconds > 4 * DAY else 60 * MINUTE if seconds > 6 * 60 * MINUTE else MINUTE
    what = {"recall": "labelled positives", "precision": "flagged events"}.get(rule.metric, "events")
    rows = f" ({evidence.rows:,} {what})" if counted and evidence.rows else ""
    return f"over the {format_duration(round(seconds / unit) * unit)} since {_time(evidence.start)} UTC{rows}"


def _time(moment: datetime, after: datetime | None = None) -> str:
    return f"{moment:%H:%M}" if after and after.date() == moment.date() else f"{moment:%Y-%m-%d %H:%M}"


def _rate(value: float) -> str:
    return f"{value:.2g}" if 0 < value < 0.01 else f"{value:.3f}"


def _figure(value: float, limit: float | None) -> str:
    """Format a value with enough digits to differ from the limit."""
    digits = next((digits for digits in range(3, 17) if float(f"{value:.{digits}g}") != limit), 17)
    return f"{value:.{digits}g}"
