"""A collapse in one slice. A quick screen picks the suspects, and each is then judged as a model of its own."""

from dataclasses import replace

import numpy as np
from cachetools import LRUCache

from recallwatch.alerts.drop.detector import WEEK, Detector, Scans
from recallwatch.alerts.drop.segments import FEWEST_ROWS, Segments, Slice
from recallwatch.alerts.drop.spread import log_odds_shift
from recallwatch.alerts.drop.windows import fall_score
from recallwatch.core.arrays import Bools, Floats, Ints, running_sums
from recallwatch.core.times import HOUR, MINUTE
from recallwatch.quality.statistics import binomial_deviance, shortfall

_LENGTHS = np.array([2 * MINUTE, 10 * MINUTE, 30 * MINUTE, *(np.array([1, 2, 3, 6, 12, 24, 48, 96, 168]) * HOUR)])
_SUSPECT_Z = 3.5  # below any slice's limit, since the screen tries fewer windows and knows no cycles
_MOST_SUSPECTS = 5  # at one time
_KEPT_DETECTORS = 16  # of the latest suspects; each holds its slice's whole history
_SCREENED_TIMES = 24  # at once, which bounds the memory
_PULL = 10  # a slice's usual rate is pulled towards the whole's as by this many events, so a new one is held to it
_VALUE_COST = 4  # in squared standard errors: what a slice must gain for each segment value that it names


class Collapses:
    def __init__(self, whole: Detector, segments: Segments, budget: float) -> None:
        self._whole, self._segments, self._budget = whole, segments, budget
        baseline = whole.rule.baseline if isinstance(whole.rule.baseline, tuple) else None
        self._rule = replace(whole.rule, baseline=baseline, wobble=None, collapse=True, fewest_rows=FEWEST_ROWS)
        self._detectors = LRUCache[tuple[Slice, tuple[Slice, ...]], Detector](_KEPT_DETECTORS)
        self._screened: tuple[Scans, int, list[list[Slice]]] | None = None

    def detector(self, chosen: Slice, without: tuple[Slice, ...] = ()) -> Detector:
        """Return the detector for a slice's events, less those of some others. The empty slice is all events."""
        whole, segments, key = self._whole, self._segments, (chosen, without)
        if key not in self._detectors:
            member = segments.members(chosen) & ~np.any([segments.members(other) for other in without], axis=0)
            trials = segments.trials_of(member)
            kept = trials.count > 0
            rule = replace(self._rule, collapse=False)
            if chosen:  # Larger slices get more of the budget.
                rule = replace(self._rule, budget=self._budget * segments.share_of(chosen))

            def mix(reference: Bools) -> Floats:
                among = np.zeros(len(kept), np.bool_)
                among[np.flatnonzero(kept)[: len(reference)]] = reference
                return segments.mix(among, member)[kept]

            after, excused = running_sums(kept)[whole.after], whole.in_burst[kept]
            self._detectors[key] = Detector(
                trials[kept],
                rule,
                whole.times,
                after,
                None if chosen else mix,
                None,
                excused,
                whole if chosen else None,
            )
        return self._detectors[key]

    def suspects(self, scans: Scans, now: float) -> list[Slice]:
        """Return the slices that are worth a test of their own, worst first."""
        part, row = divmod(scans.rows[now], _SCREENED_TIMES)
        if self._screened is None or self._screened[0] is not scans or self._screened[1] != part:
            self._screened = scans, part, self._screen(scans, scans.after[part * _SCREENED_TIMES :][:_SCREENED_TIMES])
        return self._screened[2][row]

    def _screen(self, scans: Scans, after: Ints) -> list[list[Slice]]:
        """Score every slice as if it varied no more than the whole, and return the suspects at each time."""
        trials, normal = self._whole.trials, scans.normal
        # Where labels come late, the windows that tell anything lie further back.
        lag = trials.end[after[-1] - 1] - trials.end[: after[-1]][trials.mature[: after[-1]]].max(initial=trials.end[0])
        lengths = np.append(_LENGTHS, [lag + WEEK] if lag > WEEK else [])
        first = np.minimum(np.searchsorted(trials.start, trials.end[after - 1, None] - lengths), after[:, None] - 1)
        rate = self._usual_rates(normal.cutoff, normal.level)
        hits, expected, count = self._sums(rate, first, np.broadcast_to(after[:, None], first.shape))
        is_low = hits < expected * (1 - self._rule.least_fall(rate) / rate / 2)[:, None, None]
        variance = np.broadcast_to(normal.variation.spread.usually_over(lengths), is_low.shape)[is_low]
        low, score = (hits[is_low], expected[is_low], count[is_low]), np.zeros(is_low.shape)
        score[is_low] = fall_score(log_odds_shift(*low), binomial_deviance(*low), variance)
        worst = score.max(axis=2).T
        ranked = np.argsort(-worst, axis=1)[:, :_MOST_SUSPECTS].tolist()
        return [
            [self._segments.slices[at] for at in row if own[at] > _SUSPECT_Z]
            for row, own in zip(ranked, worst, strict=True)
        ]

    def _usual_rates(self, until: int, level: float) -> Floats:
        """Return each slice's true rate over the calm cohorts before `until`."""
        trials = self._whole.trials
        before = self._whole.calm & (np.arange(len(trials)) < until)
        hits, misses = self._segments.totals(before / trials.hit_share, before / trials.miss_share)
        pull = _PULL / trials.hit_share[until - 1]
        return (hits + pull * level) / (hits + misses + pull)

    def _sums(self, rates: Floats, first: Ints, after: Ints) -> tuple[Floats, Floats, Floats]:
        """Return the hits, those expected at these true rates, and the trials of windows, as [slice, ...]."""
        whole, edges = self._whole, np.union1d(first, after)
        trials, judged = whole.trials, whole.rule.tell_bursts | ~whole.in_burst
        hits, count = self._segments.sums_between(edges, judged)
        # Cohorts between two edges are taken to be equally mature.
        shown = trials[(edges[:-1] + edges[1:] - 1) // 2].shown(rates[:, None])
        sums = running_sums([hits, count * shown, count])
        found = np.maximum(sums[..., np.searchsorted(edges, after)] - sums[..., np.searchsorted(edges, first)], 0)
        return np.minimum(found[0], found[2]), np.minimum(found[1], found[2]), found[2]

    def culprit(self, scans: Scans, first: int, after: int) -> Slice | None:
        """Return the slice that explains a window's loss better than an even fall does, if any."""
        whole, slices, normal = self._whole, self._segments.slices, scans.normal
        if first >= after:
            return None
        level, each = whole.trials[:first][whole.calm[:first]].rate() or normal.level, np.arange(first, after)
        own = shortfall(
            *(one.sum(axis=1) for one in self._sums(self._usual_rates(max(first, 1), level), each, each + 1))
        )
        part, judged = whole.trials[first:after], (whole.rule.tell_bursts | ~whole.in_burst)[first:after]
        expected = part.count * part.shown(np.clip(level + normal.mix[first:after], 0, 1))
        even = float(shortfall(part.hits @ judged, expected @ judged, part.count @ judged))
        merit = np.maximum(np.nan_to_num(own), 0) ** 2 - _VALUE_COST * np.array([len(one) for one in slices])
        # Among many slices, one fits by luck.
        is_better = merit.max() > max(even, 0) ** 2 + _VALUE_COST + np.log(len(slices))
        return slices[int(np.argmax(merit))] if is_better else None
