"""What a live rule reports: what it has learned, what it could find, and what belongs in the timeline."""

from dataclasses import replace

import numpy as np
from scipy.special import expit, logit

from recallwatch.alerts.drop import budget
from recallwatch.alerts.drop.detector import WEEK, Detector, Scans, last_week
from recallwatch.alerts.drop.rule import measure_baseline
from recallwatch.alerts.drop.spread import A_DAY
from recallwatch.alerts.drop.verdict import DropTest
from recallwatch.alerts.drop.windows import Comparison, RunningTally, Tally
from recallwatch.alerts.states import Judgement, Outlook, Remark
from recallwatch.core.arrays import Floats
from recallwatch.core.times import DAY, HOUR
from recallwatch.schema.alert_state import AlertState, Baseline

_NOTABLE_Z = 4.5  # standard errors, from which a burst goes in the timeline
_FALLS_TRIED = np.geomspace(0.001, 1, 200)  # as parts of the rate
_OTHER_WINDOWS = 0.2  # standard errors that are gained because any of several windows may page


def baseline_of(test: DropTest, state: AlertState, now: float) -> Baseline | None:
    if isinstance(test.rule.baseline, Baseline):
        return test.rule.baseline
    if (scans := test.scans(state, now)) is None:
        return None
    cutoff = len(scans.normal.reference) if test.rule.baseline else scans.normal.cutoff
    return measure_baseline(test.whole.trials[:cutoff][scans.normal.reference[:cutoff]])


def described(test: DropTest, state: AlertState, judgement: Judgement, now: float) -> tuple[AlertState, Judgement]:
    """Add the outlook and any remarks to a judgement. Also return the state that records those remarks."""
    scans = test.scans(state, now)
    if scans is None or judgement.verdict in ("insufficient_data", "stale"):
        return state, judgement
    whole, normal, span = test.whole, scans.normal, max(WEEK, test.lag)
    hour, day, week, smallest = _detectable(whole, scans, np.array([HOUR, DAY, WEEK, span], np.float64), now)
    cycles, spread, days = normal.variation
    sizes = [*np.sqrt(spread.measured[[0, A_DAY]]), np.ptp(cycles.by_hour) / 2, np.ptp(cycles.by_weekday) / 2]
    hourly, daily, by_hour, by_weekday = (_as_rate(normal.level, size) for size in sizes)
    slices = len(test.segments.slices) if test.segments else 0
    outlook = Outlook(days, hourly, daily, by_hour, by_weekday, slices, hour, day, week, smallest)
    if judgement.value is None:
        seen = whole.trials[: scans.after[0]]
        since = max(min(now - span, float(seen.start[-1])), min(state.judged_from or 0, float(seen.start[-1])))
        lately = seen.since(since)
        judgement = replace(judgement, value=lately.rate(), rows=int(lately.rows.sum()))
    if judgement.verdict == "undecided" and smallest is None and not test.rule.factor:
        judgement = replace(
            judgement, verdict="insufficient_data", reason="too few labelled events of late to show any drop"
        )
    state, remarks = _remarks(test, scans, state, now)
    return state, replace(judgement, outlook=outlook, remarks=remarks)


def _as_rate(level: float, log_odds: float) -> float:
    """Return how far so many log odds, up or down, move a rate on average."""
    return float(expit(logit(level) + log_odds) - expit(logit(level) - log_odds)) / 2


def _detectable(whole: Detector, scans: Scans, seconds: Floats, now: float) -> list[float | None]:
    """Return the smallest drop that each span would show at last week's volume, or None where none would."""
    normal, after = scans.normal, int(scans.after[0])
    trials, level = whole.trials[:after], normal.level
    week, falls = last_week(trials), level * _FALLS_TRIED
    events_a_second = np.dot(week.count, 1 / week.seen(level)) / (week.end[-1] - week.start[0])
    found: list[float | None] = []
    for span in seconds.tolist():
        # The cohorts of the span say how many of its labels would have come.
        part = trials[min(int(np.searchsorted(trials.start, trials.end[-1] - span)), after - 1) :]
        events = events_a_second * span * (part.end - part.start) / (part.end - part.start).sum()
        count = events * part.seen(level - falls[:, None])
        hits, expected = (level - falls) * (events @ part.hit_share), count @ part.shown(level)
        misjudged = count @ (part.shown(level) * (1 - part.shown(level)) * part.error)
        total = count.sum(axis=1)
        window = Tally(total, total, hits, expected, total, misjudged, hits, total - hits, np.full(falls.size, span))
        limit = budget.limit_at(normal.limits, window.seconds) - _OTHER_WINDOWS
        shows = (normal.against_baseline(window, after, now).score >= limit) & (
            falls >= whole.rule.least_fall(np.array(level))
        )
        found.append(float(f"{falls[shows][0]:.2g}") if shows.any() else None)
    return found


def _remarks(test: DropTest, scans: Scans, state: AlertState, now: float) -> tuple[AlertState, tuple[Remark, ...]]:
    """Find the bursts and shifts of mix that the timeline does not have yet."""
    whole, remarks = test.whole, []
    trials, since = whole.trials, max(state.bursts_until or 0, now - test.rule.stale_after - test.lag)
    # A burst of events that are not flagged is only a burst of traffic.
    for start, end, extra in () if test.rule.factor else whole.bursts.passed:
        # The hour after it must be over too, or it may yet last.
        if start >= since and end + HOUR <= now and _stands_out(whole, scans, start, end):
            remarks.append(Remark("burst", start, end, extra / trials.miss_scale[trials.touching(start, end)].max()))
            state = replace(state, bursts_until=end)
    if test.segments:
        mix = test.causes.mix(scans)
        if mix.shifted[0] and state.mix_since is None:
            began = float(trials.start[mix.first[0, 0]])
            remarks.append(Remark("mix", began, None, float(mix.fall[0, 0])))
            state = replace(state, mix_since=began)
        elif mix.ended[0]:
            state = replace(state, mix_since=None)
    return state, tuple(remarks)


def _stands_out(whole: Detector, scans: Scans, start: int, end: int) -> bool:
    """Return whether a burst went beyond the model's ordinary variation."""
    trials, normal = whole.trials[whole.trials.touching(start, end)], scans.normal
    window = RunningTally(trials, np.full(len(trials), normal.level), np.ones(len(trials))).between(0, len(trials), end)
    return bool(Comparison(window, None, normal.variation.spread).score > _NOTABLE_Z)
