"""Learns what is normal for one rate from its own past, and finds the windows that fall short of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from recallwatch.alerts.drop import windows
from recallwatch.alerts.drop.bursts import Bursts
from recallwatch.alerts.drop.cycles import Cycles, learn_cycles
from recallwatch.alerts.drop.rule import DropRule, learned_period
from recallwatch.alerts.drop.spread import Hours, Spread, given_spread, learn_spread
from recallwatch.alerts.drop.trials import Trials
from recallwatch.alerts.drop.windows import LENGTHS, Sums, Windows
from recallwatch.core.arrays import Bools, Floats, Ints
from recallwatch.core.times import DAY, HOUR, MINUTE
from recallwatch.schema.alert_state import Baseline

Periods = tuple[tuple[float, float], ...]
Mix = Callable[[Bools], Floats]  # what each cohort's segments add to its rate, as learned from the cohorts given

Variation = tuple[Cycles, Spread, float]
# Gives the variation for these settings and these amounts of hits and misses, learning it only if it must.
Memo = Callable[[Hashable, Floats, Callable[[], Variation]], Variation]

HISTORY_DAYS = 90
WEEK = 7 * DAY
# Events before a gap of this many times `stale_after` are history, not the start of a present drop.
GAP = 4
_MOST_BASELINE_ERROR = 0.15  # a baseline with a larger standard error judges nothing
_UNJUDGED = 2 * DAY  # the latest events may hold a drop that has not been found yet, and are not learned from
# What is normal is learned again at the longest of these intervals of which the history holds six.
_GRAINS = np.array([MINUTE, 10 * MINUTE, HOUR, 6 * HOUR, DAY, 3 * DAY, WEEK])


@dataclass(frozen=True)
class Normal:
    """What was learned from the events before some time."""

    level: float
    cycles: Cycles
    spread: Spread
    days: float  # of history
    cutoff: int  # the cohorts before this one were learned from
    reference: Bools  # the cohorts of the baseline
    mix: Floats  # by cohort
    rates: Floats  # by cohort: the level with the cycles and the mix
    limits: Floats  # by window length
    events_a_second: float  # labelled or not
    sums: Sums


@dataclass(frozen=True, eq=False)
class Scans:
    """The windows that end at each of a run of times, as [time, window], shortest window first."""

    normal: Normal
    skipped: Periods
    rows: dict[float, int]  # by time
    after: Ints  # the cohorts before this one are seen
    windows: Windows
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
    ) -> None:
        self.trials, self.rule, self.times, self.after, self._mix = trials, rule, times, after, mix
        self._memo = memo or (lambda settings, amounts, learn: learn())
        self._scans: Scans | None = None
        self._excused = excused

    @cached_property
    def bursts(self) -> Bursts:
        level = self.trials[:500].rate() or 0.5
        return Bursts(self.trials, float(self.rule.least_fall(np.array(level))), self.times[-1])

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

    def scans(self, now: float, skipped: Periods) -> Scans | None:
        """Return the windows that end at `now`, among others, or None if there is no baseline.

        `skipped` has the periods of alerts, which are left out of the baseline.
        """
        if self._scans and now in self._scans.rows and self._scans.skipped == skipped:
            return self._scans
        at = int(np.searchsorted(self.times, now))
        if not (cutoff := int(self._cutoffs[at])):
            return None
        chosen = slice(at, int(np.searchsorted(self._cutoffs, cutoff, side="right")))
        after, times = self.after[chosen], self.times[chosen]
        if (normal := self._learn(cutoff, int(after[-1]), skipped)) is None:
            return None
        rows = {time: row for row, time in enumerate(times.tolist())}
        self._scans = Scans(normal, skipped, rows, after, *self._scan(normal, after, times))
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
        grain = _GRAINS[np.maximum(np.searchsorted(6 * _GRAINS, age) - 1, 0)]
        cutoffs = np.searchsorted(trials.end, (newest - np.minimum(age / 4, _UNJUDGED)) // grain * grain, side="right")
        return np.maximum.accumulate(np.minimum(np.maximum(cutoffs, first + 1), self.after))

    def _learn(self, cutoff: int, after: int, skipped: Periods) -> Normal | None:
        """Learn what is normal from the cohorts before `cutoff`, to judge those before `after`."""
        trials, rule, calm = self.trials[:after], self.rule, self.calm[:after]
        reference, teaches = self.reference(skipped)[:after], calm & (np.arange(after) < cutoff)
        if skipped and skipped[-1][1] == np.inf:
            teaches &= trials.start < skipped[-1][0]
        known = reference if isinstance(rule.baseline, tuple) else reference & (np.arange(after) < cutoff)
        given = rule.baseline if isinstance(rule.baseline, Baseline) else None
        if (level := given.value if given else trials[known].rate()) is None:
            return None
        level = float(np.clip(level, 1e-6, 1 - (1e-6 if rule.factor else rule.drop / 50)))
        mix = self._mix(known)[:after] if self._mix else np.zeros(after)
        amounts = np.array([np.dot(trials.hits, teaches), np.dot(trials.misses, teaches)])
        learn = partial(
            self._variation, trials[teaches], level, mix[teaches], float(trials.start[min(cutoff, after - 1)])
        )
        cycles, spread, days = self._memo((rule, int(trials.end[cutoff - 1]), skipped), amounts, learn)
        rates = _bounded(level, mix + cycles.at(trials.start, trials.end))
        judged = self._trust(trials, level) * (rule.tell_bursts | ~self.in_burst[:after])
        error = np.sqrt(given.error**2 + (spread.over(np.array(given.days * DAY)) if given.days else 0)) if given else 0
        sums = Sums(trials, level, rates, judged, reference & (given is None), spread, float(error))
        noise, labels, events = _volume(trials[:cutoff], level)
        limits = windows.limits(spread, noise, labels, float(rule.least_fall(np.array(level))), rule.budget)
        return Normal(level, cycles, spread, days, cutoff, reference, mix, rates, limits, events, sums)

    def _variation(self, history: Trials, level: float, mix: Floats, newest: float) -> Variation:
        """Learn the cycles and the spread of a history. Also return how many days it has."""
        rule = self.rule
        if rule.wobble is not None:
            return Cycles(), given_spread(rule.wobble), 0
        if not len(history):
            return Cycles(), given_spread(rule.prior(level, 0)), 0
        first_day = max(int(history.start[0] // DAY), int(history.start[-1] // DAY) + 1 - HISTORY_DAYS)
        recent = history.start >= first_day * DAY
        history, rates = history[recent], _bounded(level, mix[recent])
        slot, days = history.start // HOUR - first_day * 24, int(history.start[-1] // DAY) + 1 - first_day

        def table(values: Floats) -> Floats:
            return np.bincount(slot, values, days * 24).astype(np.float64).reshape(days, 24)

        count, shown = history.count, history.shown(rates)
        weight = np.maximum((history.hit_square + history.miss_square) / count, 1)
        expected, gain = table(count * shown), table(history.gain(rates))
        excess, hourly = table(history.hits) - expected, np.ones(days, np.bool_)
        hourly[slot[history.end - history.start >= DAY] // 24] = False
        cycles, fitted = learn_cycles(first_day, excess, gain, hourly)
        chance = table(count * shown * (1 - shown) * weight)
        hours = Hours(table(count), expected + fitted * gain, excess - fitted * gain, gain, chance, hourly)
        seconds = float(history.end[-1] - history.start[0])
        seen = min(seconds / DAY, float(np.count_nonzero(gain.any(axis=1))))
        prior = rule.prior(level, max(seconds, float(newest - history.start[0])))
        return cycles, learn_spread(hours, prior, seen), seen

    def _trust(self, trials: Trials, level: float) -> Floats:
        """Weight down the cohorts of uncertain maturity, so that they cannot drown the evidence of the others."""
        fallen = max(level - self.rule.drop, level / 50)
        log_odds = np.log(level * (1 - fallen) / (fallen * (1 - level)))
        return 1 / (1 + (trials.error / log_odds) ** 2)

    def _scan(self, normal: Normal, after: Ints, now: Floats) -> tuple[Windows, Floats, Bools, Bools]:
        """Return the windows, their limits, and which are usable and which breached, as [time, window]."""
        trials, rule = self.trials, self.rule
        newest = np.clip(np.ceil(now / MINUTE) * MINUTE, trials.start[after - 1] + MINUTE, trials.end[after - 1])
        first = np.minimum(np.searchsorted(trials.start, newest[:, None] - LENGTHS), after[:, None] - 1)
        first = np.maximum(first, self._run_start[after - 1, None])
        found = normal.sums.windows(first, after[:, None], now[:, None])
        limit = np.interp(np.log(found.seconds), np.log(LENGTHS), normal.limits)
        usable = self.is_usable(normal, found)
        if isinstance(rule.baseline, tuple):
            usable &= trials.start[first] >= rule.baseline[1]
        usable &= trials.start[first] >= rule.learn_from
        return found, limit, usable, usable & (found.score >= limit) & (found.fall >= rule.least_fall(found.baseline))

    def is_usable(self, normal: Normal, found: Windows) -> Bools:
        """Mark the windows whose baseline is known well enough."""
        precise = found.baseline_error**2 <= _MOST_BASELINE_ERROR**2 + normal.spread.allowed[0]
        return (found.count > 1e-6) & (found.baseline_rows >= self.rule.fewest_rows) & precise

    @cached_property
    def _run_start(self) -> Ints:
        """Return, for each cohort, the first one since the last long gap."""
        trials = self.trials
        gaps = np.append(False, trials.start[1:] - trials.end[:-1] > GAP * self.rule.stale_after)
        return np.maximum.accumulate(np.arange(len(trials)) * gaps)


def _bounded(level: float, added: Floats) -> Floats:
    """Add effects to a level, keeping the result clear of 0 and 1."""
    return np.clip(level + added, level / 20, 1 - (1 - level) / 20)


def _volume(trials: Trials, level: float) -> tuple[float, float, float]:
    """Return the sampling variance of one second's rate, and the labels and the events in a second.

    All three are averages over the last mature week.
    """
    last = len(trials) - int(np.argmax(trials.mature[::-1]))
    week = trials[:last].since(trials.end[last - 1] - WEEK)
    seconds, shown = float(week.end[-1] - week.start[0]), week.shown(level)
    noise = np.dot(week.count, shown * (1 - shown)) / week.gain(level).sum() ** 2 * seconds
    return float(noise), float(week.count.sum() / seconds), float(np.dot(week.count, 1 / week.seen(level)) / seconds)
