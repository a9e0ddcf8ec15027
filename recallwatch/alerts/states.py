"""From what the data says now to the state of an alert, live or over past times."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from recallwatch.quality.figures import Figure
from recallwatch.schema.alert_state import AlertState, Incident, State

WORST_FIRST: tuple[State, ...] = ("firing", "pending", "ok", "stale", "insufficient_data")


class Fall(NamedTuple):
    value: float
    baseline: float


@dataclass(frozen=True)
class DropFinding:
    """A drop, with the figures of the events since its likely start."""

    incident: Incident
    baseline: float
    start_range: tuple[float, float]
    in_slice: Fall | None = None
    burst: bool = False  # it may pass, and the rule asked to be told


class Remark(NamedTuple):
    """A burst or a shift of mix, which goes into the timeline and notifies nobody."""

    kind: Literal["burst", "mix"]
    start: float
    end: float | None
    size: float  # a burst's extra misses, or how much of the rate a shift of mix takes


@dataclass(frozen=True)
class Outlook:
    """What a rule has learned, and the drop that it would find half of the time within each span."""

    days: float
    hourly: float  # the standard deviation of the true rate
    daily: float
    by_hour: float  # half of each cycle's range
    by_weekday: float
    slices: int
    hour: float | None
    day: float | None
    week: float | None
    smallest: float | None  # within a week, or the label horizon


@dataclass(frozen=True)
class Judgement:
    """What the data says now. `undecided` neither starts an alert nor ends one."""

    verdict: Literal["breached", "clear", "undecided", "insufficient_data", "stale"]
    value: float | None = None
    reason: str | None = None
    start: float | None = None  # of the events behind the verdict
    rows: int | None = None
    statistic: float | None = None
    limit: float | None = None
    finding: DropFinding | None = None
    behind: int | None = None  # where the data ends, if that is well before now
    confirm: float = 0  # how long a recovery must hold, since it rests on labels that are still coming
    was_ordinary: bool = False  # whether a drop that is now clear turned out to be none, rather than having ended
    outlook: Outlook | None = None
    remarks: tuple[Remark, ...] = ()


@dataclass(frozen=True)
class Timing:
    for_: float = 0
    keep_firing_for: float = 0
    # While data comes in from the past, the next batch may well show that the drop ended long ago.
    catch_up: float = 15
    not_before: float = -math.inf  # no alert begins sooner


def advance(memory: AlertState, judgement: Judgement, timing: Timing, now: float) -> AlertState:
    """Return a group's next state, given what the data says now."""
    incident = judgement.finding.incident if judgement.finding else None
    if memory.state == "firing":
        if incident and memory.incident and incident.start > memory.incident.start:  # a new drop, beside the last
            memory = replace(
                memory, since=now, judged_from=judgement.start, displaced=(*memory.displaced, memory.incident)
            )
        if judgement.verdict != "clear":
            latest = incident or memory.incident
            displaced = tuple(one for one in memory.displaced if latest and one.start < latest.start)
            return replace(memory, clear_since=None, incident=latest, displaced=displaced)
        clear_since = now if memory.clear_since is None else memory.clear_since
        if now - clear_since < max(timing.keep_firing_for, judgement.confirm):
            return replace(memory, clear_since=clear_since)
        return replace(
            memory, state="ok", since=now, clear_since=None, judged_from=judgement.start, incident=None, displaced=()
        )
    if judgement.verdict == "breached":
        if memory.state != "pending" or (judgement.behind != memory.behind and _is_new(memory, timing, now)):
            memory = replace(memory, state="pending", since=now, behind=judgement.behind)
        if now >= (deadline(memory, timing) or now):
            return replace(
                memory, state="firing", since=now, behind=None, judged_from=judgement.start, incident=incident
            )
        return memory
    state: State = "ok" if judgement.verdict in ("clear", "undecided") else judgement.verdict
    if state == memory.state and memory.since is not None:
        return memory
    return replace(memory, state=state, since=now, behind=None)


def deadline(memory: AlertState, timing: Timing) -> float | None:
    """Return when the state will change if the data does not, or None if it will not."""
    if memory.state == "pending" and memory.since is not None:
        wait = max(timing.for_, 0 if memory.behind is None else timing.catch_up)
        return max(memory.since + wait, timing.not_before)
    if memory.state == "firing" and memory.clear_since is not None:
        return memory.clear_since + timing.keep_firing_for if timing.keep_firing_for else None
    return None


def _is_new(memory: AlertState, timing: Timing, now: float) -> bool:
    """Return whether a pending state has only just begun.

    Only then may newer data restart it. A feed that lags steadily advances once a minute, and must not restart a long
    `for` each time.
    """
    return memory.since is not None and now - memory.since < timing.catch_up


@dataclass(frozen=True)
class Limits:
    below: float | None
    above: float | None
    min_rows: int = 0


def judge_limits(limits: Limits, figure: Figure, start: float | None = None) -> Judgement:
    """Judge a figure of the events since `start`. If it has an interval, all of that must be on one side of a limit."""
    value, rows = figure.value, None if figure.size is None else round(figure.size)
    if rows is not None and 0 < rows < limits.min_rows:
        return Judgement("insufficient_data", value, f"the window has {rows:,} of the {limits.min_rows:,} rows needed")
    if value is None:
        return Judgement("insufficient_data", reason=figure.reason)
    low, high = figure.interval or (value, value)
    below, above = limits.below, limits.above
    passed = below if below is not None and high < below else above if above is not None and low > above else None
    if passed is not None:
        return Judgement("breached", value, start=start, rows=rows, limit=passed)
    if (below is None or low >= below) and (above is None or high <= above):
        return Judgement("clear", value, start=start, rows=rows)
    return Judgement("insufficient_data" if figure.reason else "undecided", value, figure.reason)


Group = str | None
Outcomes = dict[Group, tuple[AlertState, Judgement]]
Step = Callable[[Mapping[Group, AlertState], float], Outcomes]


@dataclass
class Episode:
    """One period in which a group fired, with the state and judgement that began it."""

    group: Group
    start: float
    memory: AlertState
    judgement: Judgement
    end: float | None = None


@dataclass
class Replay:
    episodes: list[Episode] = field(default_factory=list)
    judged: int = 0


def replay(step: Step, times: Iterable[float]) -> Replay:
    """Run a rule's `step` over past times, and collect the episodes in which it fired."""
    result = Replay()
    memories: dict[Group, AlertState] = {}
    firing: dict[Group, Episode] = {}
    for now in times:
        outcomes = step(memories, now)
        result.judged += any(
            judgement.verdict not in ("insufficient_data", "stale") for _, judgement in outcomes.values()
        )
        for group, (memory, judgement) in outcomes.items():
            memories[group] = memory
            if group in firing and (memory.state != "firing" or memory.since != firing[group].memory.since):
                firing.pop(group).end = now
            if memory.state == "firing" and group not in firing:
                firing[group] = Episode(group, now, memory, judgement)
                result.episodes.append(firing[group])
    return result
