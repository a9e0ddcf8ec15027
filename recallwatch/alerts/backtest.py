"""Backtests: when a rule would have fired."""

from collections.abc import Mapping
from dataclasses import replace

from recallwatch.alerts.evaluation import evaluator_for
from recallwatch.alerts.states import Group, Judgement, replay
from recallwatch.alerts.status import moment
from recallwatch.core.errors import Invalid
from recallwatch.core.times import DAY, HOUR, MINUTE, format_duration, format_timestamp, parse_duration, to_datetime
from recallwatch.counts import windows
from recallwatch.counts.windows import Span
from recallwatch.query.abandonment import stop_if_abandoned
from recallwatch.query.view import View
from recallwatch.schema.alert_records import Record
from recallwatch.schema.alert_state import AlertState
from recallwatch.schema.alerts import Backtest, BacktestRequest, Firing

# Evaluations times groups. A drop rule reads its counts once; the others read a window each time.
MOST_DROP_WORK, MOST_OTHER_WORK = 60_000, 10_000
MOST_REPLAYED = 3000  # a drop rule that sees each label only from when it came works every evaluation out afresh
_DEFAULT_PART = 1 / 6  # of the most evaluations, within which the default step stays
_PROMPT = 0.01  # labels that come within this part of a step are as good as inside their events
_TODAYS_LABELS = "The rule sees today's labels, so with late labels it fires sooner than it would have live."
_REPLAYED = "The rule sees each label from about when it came, as it did live."


def backtest(view: View, record: Record, request: BacktestRequest) -> Backtest:
    start, end = _range(view, request)
    groups = len(evaluator_for(view, record).group_names()) or 1
    most = max((MOST_DROP_WORK if record.rule.learns else MOST_OTHER_WORK) // groups, 1)
    reach = view.feeds.label_reach if record.rule.drop else 0
    if request.step is None:
        usual = _DEFAULT_PART * (MOST_REPLAYED / groups if reach > HOUR else most)
        step = next((step for step in (MINUTE, HOUR) if _count(_spans(view, start, end, step)) <= usual), DAY)
    elif (step := parse_duration(request.step)) % MINUTE or not step:
        raise Invalid("a step is a whole number of minutes, such as 5m, 1h or 1d", "step")
    spans = _spans(view, start, end, step)
    if sum((span.end - span.start) // max(span.resolution, step) for span in spans) > most:
        raise Invalid(
            f"that is more than {most:,} evaluations of this rule; use a longer step or a shorter range", "step"
        )

    times = _times(spans, step)
    evaluator = evaluator_for(view, replace(record, groups=[], learn_from=None), spans)
    evaluator.times = times
    evaluator.replays_labels = reach > _PROMPT * step and len(times) * groups <= MOST_REPLAYED

    def step_while_wanted(states: Mapping[Group, AlertState], now: float) -> dict[Group, tuple[AlertState, Judgement]]:
        stop_if_abandoned()
        return evaluator.step(states, now)

    result = replay(step_while_wanted, times)
    firings = [
        Firing(
            start=to_datetime(episode.start),
            end=moment(episode.end),
            group=episode.group,
            value=episode.judgement.value,
            evidence=evaluator.evidence(episode.group, episode.memory, episode.judgement, episode.start),
        )
        for episode in result.episodes
    ]
    coarse = [span for span in spans if span.resolution > step]
    return Backtest(
        firings=firings,
        start=to_datetime(start),
        end=to_datetime(end),
        step=format_duration(step),
        evaluations=len(times),
        judged=result.judged,
        note=(_REPLAYED if evaluator.replays_labels else _TODAYS_LABELS) + (_coarser(coarse, step) if coarse else ""),
        coarse_until=moment(coarse[-1].end if coarse else None),
    )


def _coarser(spans: list[Span], step: int) -> str:
    """Explain that part of the range was evaluated less often than asked."""
    wanted = sum(span.end - span.start for span in spans) // step
    return (
        f" Before {format_timestamp(spans[-1].end)} only buckets of up to {format_duration(max(spans).resolution)} are "
        f"kept, so the rule was evaluated {_count(spans):,} times there instead of {wanted:,}, and may have missed "
        "shorter drops; a longer `retention` keeps finer ones."
    )


def _range(view: View, request: BacktestRequest) -> tuple[int, int]:
    """Return the requested range, limited to the time from the first event to the present."""
    first, _ = view.extent() or (view.now, view.now)
    last = min(view.activity.last_event_at() or view.now, view.now) + 1
    if request.start and request.end and request.end <= request.start:
        raise Invalid("`end` must be after `start`", "end")
    if request.start and request.start.timestamp() > view.now:
        raise Invalid("`start` is in the future; a backtest runs over the past", "start")
    start = max(request.start.timestamp(), first) if request.start else first
    end = min(request.end.timestamp(), view.now + 1) if request.end else last if start < last else view.now + 1
    return view.round_out(min(start, end - 1), end)


def _spans(view: View, start: int, end: int, step: int) -> list[Span]:
    return windows.stepped(start, end, step, view.floors)


def _count(spans: list[Span]) -> int:
    return sum((span.end - span.start) // span.resolution for span in spans)


def _times(spans: list[Span], step: int) -> list[int]:
    """Return the times to evaluate at. They are ends of buckets, so that the rule sees no later event."""
    times = {spans[-1].end}
    for resolution, start, end in spans:
        stride = max(resolution, step)
        steps = range(windows.floor_to(start, stride) + stride, end + 1, stride)
        times.update(windows.ceil_to(time, resolution) for time in steps)
    return sorted(times)
