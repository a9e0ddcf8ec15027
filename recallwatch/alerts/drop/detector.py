"""Learns what is normal for one rate from its own past, and finds the windows that fall short of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from recallwatch.alerts.drop import budget
from recallwatch.alerts.drop.bursts import Bursts
from recallwatch.alerts.drop.cycles import Cycles, learn_cycles
from recallwatch.alerts.drop.rule import DropRule, learned_period
from recallwatch.alerts.drop.spread import Hours, Spread, given_spread, learn_spread
from recallwatch.alerts.drop.trials import Trials
from recallwatch.alerts.drop.windows import Comparison, RunningTally, Tally
from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.schema.alert_state import Baseline

Periods = tuple[tuple[float, float], ...]
Mix = Callable[[Bools], Floats]  # what each cohort's segments add to its rate, as learned from the cohorts given

WEEK = 7 * DAY
HISTORY_DAYS = 80  # that the variation is learned from; with the days since it was learned, hours are kept as long
PROVISIONAL = 2 * WEEK  # a baseline from a shorter time may have seen only good days
_GAP = 4  # events before a gap of this many times `stale_after` are history, not the start of a present drop
_MOST_BASELINE_ERROR = 0.15  # a baseline with a larger standard error judges nothing
_UNJUDGED = 2 * DAY  # the latest events may hold a drop that has not been found yet, and are not learned from
# What is normal is learned again at the longest of these intervals of which the history holds six.
_GRAINS = np.array([MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, WEEK])
_GRAINS_HELD = 6
_EXTREME = 1e-6  # the closest that a level comes to 0, or to 1 for a flag rate
_UNSEEN = 1  # misses that a baseline with none is taken to have had; under an audit, one stands for many
_RARE_MISSES = 1 / 50  # of `drop`: the closest that any other level comes to 1
_MOST_MIXED = 20  # the mix of segments changes the chance of either outcome by at most this factor


class Variation(NamedTuple):
    cycles: Cycles
    spread: Spread
    days: float  # of history


# Gives the variation for these settings and these amounts of hits and misses, learning it only if it must.
Memo = Callable[[Hashable, Floats, Callable[[], Variation]], Variation]


@dataclass(frozen=True)
class Normal:
    """What was learned from the cohorts before `cutoff`."""

    level: float
    variation: Variation
    cutoff: int
    reference: Bools  # the cohorts of the baseline
    mix: Floats  # by cohort
    limits: Floats  # by window length
    judged: RunningTally
    baseline: RunningTally | None  # None where the level is given
    doubt: float  # the variance of a given level's log odds

    def against_baseline(self, window: Tally, until: Ints | int, now: Floats | float) -> Comparison:
        """Compare windows with the part of the baseline that lies before the cohorts `until`."""
        if self.baseline is None:
            return Comparison(window, None, self.variation.spread, self.doubt)
        first, last = np.flatnonzero(self.reference)[[0, -1]]
        until = np.broadcast_to(np.clip(until, first, last + 1), window.total.shape)
        return Comparison(window, self.baseline.between(first, until, now), self.variation.spread)

    def since(self, first: Ints | int, after: Ints | int, now: Floats | float) -> Comparison:
        """Compare the cohorts from each `first` up to `after` with the baseline before them."""
        return self.against_baseline(self.judged.between(first, after, now), first, now)

    def level_before(self, found: Comparison) -> Floats:
        """Return the true rate that windows are compared with, with neither cycles nor mix."""
        return np.clip(self.level + (found.before.excess if found.before else np.zeros(found.shift.shape)), 0, 1)


@dataclass(frozen=True, eq=False)
class Scans:
    """The windows that end at each of a run of times, as [time, window], shortest window first."""

    normal: Normal
    skipped: Periods
    rows: dict[float, int]  # by time
    after: Ints  # the cohorts before this one are seen
    first: Ints
    score: Floats
    limit: Floats
    usable: Bools
    breached: Bools


class Detector:
    """Tests one rate at the given `times`, at each of which it sees the cohorts before `after`.

    All the times between one learning and the next are scanned at once, which makes a long backtest quick.
    """

    def __init__(
        self,
        trials: Trials,
        rule: DropRule,
        times: Floats,
        after: Ints,
        mix: Mix | None = None,
        memo: Memo | None = None,
        excused: Bools | None = None,
        whole: "Detector | None" = None,
    ) -> None:
        """`excused` marks cohorts that count as bursts. For a slice, `whole` is the detector of all the events."""
        self.trials, self.rule, self.times, self.after, self._mix = trials, rule, times, after, mix
        self._memo = memo or (lambda settings, amounts, learn: learn())
        self._scans: Scans | None = None
        self._excused, self._whole = excused, whole
        self._outer: Scans | None = None  # those of `whole` that this detector's own were made beside

    @cached_property
    def bursts(self) -> Bursts:
        return Bursts(self.trials, self.times[-1])

    @cached_property
    def in_burst(self) -> Bools:
        """Mark the cohorts of this rate's own bursts, and those that were given as `excused`."""
        return self.bursts.cohorts if self._excused is None else self.bursts.cohorts | self._excused

    @cached_property
    def calm(self) -> Bools:
        """Mark the cohorts that can be learned from: mature, outside bursts, and after the last reset."""
        trials = self.trials
        return trials.mature & ~self.in_burst & (trials.start >= self.rule.learn_from)

    @cached_property
    def period(self) -> tuple[float, float]:
        """Return the period that the baseline and the segments' rates come from. It may end in the future."""
        given = self.rule.baseline
        return given if isinstance(given, tuple) else learned_period(self.trials[self.calm], self.rule.drop)

    def seen(self, now: float) -> int:
        """Return how many cohorts are visible at `now`."""
        return int(self.after[np.searchsorted(self.times, now)])

    def cohort_at(self, time: float) -> int:
        """Return the first cohort that ends after a time."""
        return int(np.searchsorted(self.trials.end, time, side="right"))

    def scans(self, now: float, skipped: Periods) -> Scans | None:
        """Return the windows that end at `now`, among others, or None if there is no baseline.

        `skipped` has the periods of alerts, which are left out of the baseline. One that goes on ends at infinity.
        """
        outer = self._whole.scans(now, skipped) if self._whole else None
        if self._scans and now in self._scans.rows and self._scans.skipped == skipped and outer is self._outer:
            return self._scans
        self._outer = outer
        at = int(np.searchsorted(self.times, now))
        if not (cutoff := int(self._cutoffs[at])):
            return None
        chosen = slice(at, int(np.searchsorted(self._cutoffs, cutoff, side="right")))
        after, times = self.after[chosen], self.times[chosen]
        if (normal := self._learn(cutoff, int(after[-1]), skipped)) is None:
            return None
        rows = {time: row for row, time in enumerate(times.tolist())}
        self._scans = Scans(normal, skipped, rows, after, *self._scan(normal, after[:, None], times[:, None]))
        return self._scans

    def reference(self, skipped: Periods) -> Bools:
        """Mark the cohorts of the baseline."""
        chosen = self.calm & self.trials.touching(*self.period)
        for start, end in skipped:
            chosen &= ~self.trials.touching(start, end)
        return chosen

    @cached_property
    def _cutoffs(self) -> Ints:
        """Return, for each time, how many cohorts came before the last time of learning."""
        trials = self.trials
        if not len(trials):
            return np.zeros(self.times.size, np.int64)
        first = int(np.argmax(self.calm))
        newest = np.minimum(trials.end[np.maximum(self.after - 1, 0)], self.times)
        age = newest - trials.start[first]
        grain = _GRAINS[np.maximum(np.searchsorted(_GRAINS_HELD * _GRAINS, age) - 1, 0)]
        cutoffs = np.searchsorted(trials.end, (newest - np.minimum(age / 4, _UNJUDGED)) // grain * grain, side="right")
        return np.minimum(np.maximum(np.maximum.accumulate(cutoffs), first + 1), self.after)

    def _learn(self, cutoff: int, after: int, skipped: Periods) -> Normal | None:
        """Learn what is normal from the cohorts before `cutoff`, to judge those before `after`."""
        trials, rule, is_past = self.trials[:after], self.rule, np.arange(after) < cutoff
        reference = self.reference(skipped)[:after]  # what windows are compared with
        known = reference if isinstance(rule.baseline, tuple) else reference & is_past  # the part that gives the level
        given = rule.baseline if isinstance(rule.baseline, Baseline) else None
        if (level := given.value if given else trials[known].rate(unseen=_UNSEEN)) is None:
            return None
        level = float(np.clip(level, _EXTREME, 1 - (_EXTREME if rule.factor else rule.drop * _RARE_MISSES)))
        mix = self._mix(known)[:after] if self._mix else np.zeros(after)
        rates = np.clip(level + mix, level / _MOST_MIXED, 1 - (1 - level) / _MOST_MIXED)

        # The days of an alert teach only while the baseline is provisional. They may show that it was no drop.
        teaches = self.calm[:after] & is_past  # what the variation is learned from
        alert = skipped[-1][0] if skipped and skipped[-1][1] == np.inf else np.inf
        if given or alert - self.period[0] >= PROVISIONAL:
            teaches &= trials.start < alert
        amounts = np.array([np.dot(trials.hits, teaches), np.dot(trials.misses, teaches)])
        learn = partial(self._variation, trials[teaches], rates[teaches], level, alert)
        variation = self._memo((rule, int(trials.end[cutoff - 1]), skipped), amounts, learn)

        rates, spread = variation.cycles.applied(rates, trials.start, trials.end), variation.spread
        if self._outer:
            spread = spread.as_part_of(self._outer.normal.variation.spread)
            variation = variation._replace(spread=spread)
        judged = RunningTally(trials, rates, self._trust(trials, level) * (rule.tell_bursts | ~self.in_burst[:after]))
        baseline, doubt = None if given else RunningTally(trials, rates, reference), 0.0
        if given and given.days:
            doubt = (given.error / (level * (1 - level))) ** 2 + float(spread.over(np.array(given.days * DAY)))
        limits = budget.limits(last_week(trials[:cutoff]), level, spread, rule)
        return Normal(level, variation, cutoff, reference, mix, limits, judged, baseline, doubt)

    def _variation(self, history: Trials, rates: Floats, level: float, alert: float) -> Variation:
        """Learn the cycles and the spread of a history, in which the rate may have changed at the time `alert`."""
        rule = self.rule
        if rule.wobble is not None:
            return Variation(Cycles(), given_spread(rule.wobble / (level * (1 - level))), 0)
        if not len(history):
            return Variation(Cycles(), given_spread(rule.prior(level, 0)), 0)
        last_day = int(history.start[-1] // DAY)
        first_day = max(int(history.start[0] // DAY), last_day + 1 - HISTORY_DAYS)
        recent = history.start >= first_day * DAY
        history, rates = history[recent], rates[recent]
        slot, days = history.start // HOUR - first_day * 24, last_day + 1 - first_day

        def hours(rates: Floats) -> Hours:
            square = history.hit_square + history.miss_square
            columns = history.count, history.hits, history.count * history.shown(rates), square
            return Hours._make(np.bincount(slot, one, days * 24).reshape(days, 24) for one in columns)

        cut = None if alert == np.inf else int(alert // HOUR) - first_day * 24
        by_the_day = np.bincount(slot // 24, history.end - history.start >= DAY, days) > 0
        cycles = learn_cycles(
            Hours._make(one[: None if cut is None else max(cut // 24, 0)] for one in hours(rates)),
            first_day,
            by_the_day,
        )
        table, seconds = (
            hours(cycles.applied(rates, history.start, history.end)),
            float(history.end[-1] - history.start[0]),
        )
        spread = learn_spread(table, rule.prior(level, seconds), cut)
        return Variation(cycles, spread, min(seconds / DAY, float(table.total.any(axis=1).sum())))

    def _trust(self, trials: Trials, level: float) -> Floats:
        """Weight down the cohorts of uncertain maturity, so that they cannot drown the evidence of the others."""
        return 1 / (1 + (trials.error / self.rule.fall_in_log_odds(level, self.rule.drop)) ** 2)

    def _scan(self, normal: Normal, after: Ints, now: Floats) -> tuple[Ints, Floats, Floats, Bools, Bools]:
        """Return the last five fields of `Scans`."""
        trials, rule = self.trials, self.rule
        newest = np.clip(np.ceil(now / MINUTE) * MINUTE, trials.start[after - 1] + MINUTE, trials.end[after - 1])
        first = np.minimum(np.searchsorted(trials.start, budget.window_starts(newest)), after - 1)
        first = np.maximum(first, self._run_start[after - 1])
        found = normal.since(first, after, now)
        limit = budget.limit_at(normal.limits, found.window.seconds)
        usable = self.is_usable(found) & (trials.start[first] >= rule.learn_from)
        usable &= (budget.LENGTHS >= HOUR) | (now % HOUR > 0)  # On the hour, a rule sees what its backtest does.
        if isinstance(rule.baseline, tuple):
            usable &= trials.start[first] >= rule.baseline[1]
        is_large = found.fall >= rule.least_fall(normal.level_before(found))
        return first, found.score, limit, usable, usable & is_large & (found.score >= limit)

    def is_usable(self, found: Comparison) -> Bools:
        """Mark the windows that have events, and a baseline that is known well enough."""
        has_events, before = found.window.total > _EXTREME, found.before
        if before is None:
            return has_events
        return has_events & (before.rows >= self.rule.fewest_rows) & (before.error <= _MOST_BASELINE_ERROR)

    @cached_property
    def _run_start(self) -> Ints:
        """Return, for each cohort, the first one since the last long gap."""
        trials = self.trials
        gaps = np.append(False, trials.start[1:] - trials.end[:-1] > _GAP * self.rule.stale_after)
        return np.maximum.accumulate(np.arange(len(trials)) * gaps)


def last_week(trials: Trials) -> Trials:
    """Return the last week of mature cohorts, which tells the present volume."""
    last = len(trials) - int(np.argmax(trials.mature[::-1]))
    return trials[:last].since(trials.end[last - 1] - WEEK)
