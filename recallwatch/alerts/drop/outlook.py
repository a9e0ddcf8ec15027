"""What a live rule reports: what it has learned, what it could find, and what belongs in the timeline."""

from dataclasses import replace

import numpy as np

from recallwatch.alerts.drop.detector import WEEK, Detector, Scans
from recallwatch.alerts.drop.rule import measure_baseline
from recallwatch.alerts.drop.spread import A_DAY
from recallwatch.alerts.drop.verdict import DropTest
from recallwatch.alerts.drop.windows import LENGTHS
from recallwatch.alerts.states import Judgement, Outlook, Remark
from recallwatch.core.arrays import Floats
from recallwatch.core.times import DAY, HOUR
from recallwatch.quality.statistics import shortfall
from recallwatch.schema.alert_state import AlertState, Baseline

_NOTABLE = 4.5  # standard errors, with the model's own spread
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
    hourly, daily = np.sqrt(normal.spread.measured[[0, A_DAY]]).tolist()
    by_hour, by_weekday = (float(np.ptp(cycle)) / 2 for cycle in (normal.cycles.by_hour, normal.cycles.by_weekday))
    slices = len(test.segments.slices) if test.segments else 0
    outlook = Outlook(normal.days, hourly, daily, by_hour, by_weekday, slices, hour, day, week, smallest)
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


def _detectable(whole: Detector, scans: Scans, seconds: Floats, now: float) -> list[float | None]:
    """Return the smallest drop that each span would show at last week's volume, or None where none would."""
    normal, after = scans.normal, scans.after[:1]
    trials, level = whole.trials[: after[0]], normal.level
    # For each span: the mean share of labels that have come, and its error.
    first = np.minimum(np.searchsorted(trials.start, trials.end[-1] - seconds), len(trials) - 1)
    columns = [
        np.ones(len(trials)),
        trials.hit_share,
        trials.miss_share,
        trials.passing,
        trials.miss_share * trials.error,
    ]
    sums = np.cumsum((np.array(columns) * (trials.end - trials.start))[:, ::-1], axis=1)[:, ::-1][:, first, None]
    hit_share, miss_share, passing = sums[1:4] / sums[0]
    events = normal.events_a_second * seconds[:, None]
    falls = level * np.geomspace(0.001, 1, 200)
    count = events * ((level - falls) * (hit_share + passing) + (1 - level + falls) * miss_share)
    seen = level * (hit_share + passing) + (1 - level) * miss_share
    shown, gain = level * hit_share / seen, count * hit_share * miss_share / seen**2
    binomial = count * shown * (1 - shown)
    lasting = normal.sums.windows(after - 1, after, now, after).baseline_error[0] ** 2
    variance = gain**2 * (normal.spread.over(seconds)[:, None] + lasting) + (binomial * sums[4] / sums[2]) ** 2
    score = shortfall(events * (level - falls) * hit_share, count * shown, count) / np.sqrt(1 + variance / binomial)
    limit = np.interp(np.log(seconds), np.log(LENGTHS), normal.limits) - _OTHER_WINDOWS
    found = (score >= limit[:, None]) & (falls >= whole.rule.least_fall(np.array(level)))
    return [float(f"{falls[row][0]:.2g}") if row.any() else None for row in found]


def _remarks(test: DropTest, scans: Scans, state: AlertState, now: float) -> tuple[AlertState, tuple[Remark, ...]]:
    """Find the bursts and shifts of mix that the timeline does not have yet."""
    whole, remarks = test.whole, []
    trials, since = whole.trials, max(state.bursts_until or 0, now - test.rule.stale_after - test.lag)
    # A burst of events that are not flagged is only a burst of traffic.
    for start, end, extra in () if test.rule.factor else whole.bursts.passed:
        # The hour after it must be over too, or it may yet last.
        if start >= since and end + HOUR <= now:
            inside = trials.touching(start, end)
            shown, count = trials[inside].shown(scans.normal.level), trials.count[inside]
            spread = trials[inside].gain(scans.normal.level).sum() ** 2 * scans.normal.spread.allowed[0]
            score = shortfall(trials.hits[inside].sum(), np.dot(count, shown), count.sum())
            if score > _NOTABLE * np.sqrt(1 + spread / np.dot(count, shown * (1 - shown))) and extra >= 1:
                remarks.append(Remark("burst", start, end, extra / trials.miss_scale[inside].max()))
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
