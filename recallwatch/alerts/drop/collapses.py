"""A collapse in one slice. A quick screen picks the suspects, and each is then judged as a model of its own."""

from dataclasses import replace

import numpy as np

from recallwatch.alerts.drop.detector import WEEK, Detector, Scans
from recallwatch.alerts.drop.segments import FEWEST_ROWS, Segments, Slice
from recallwatch.alerts.drop.spread import LENGTHS
from recallwatch.core.arrays import Bools, Floats, running_sums
from recallwatch.core.times import HOUR, MINUTE
from recallwatch.quality.statistics import TINY, shortfall

_LENGTHS = np.array([2 * MINUTE, 10 * MINUTE, 30 * MINUTE, *(np.array([1, 2, 3, 6, 12, 24, 48, 96, 168]) * HOUR)])
_SCREEN = 4.3  # standard errors
_MOST_SUSPECTS = 5
_WARY = 0.3  # a slice has less history and heavier tails than the whole, so it is given less than its budget


class Collapses:
    def __init__(self, whole: Detector, segments: Segments, budget: float) -> None:
        self._whole, self._segments = whole, segments
        share = budget * _WARY / max(len(segments.slices), 1)
        self._rule = replace(
            whole.rule, budget=share, baseline=None, wobble=None, collapse=True, fewest_rows=FEWEST_ROWS
        )
        if isinstance(whole.rule.baseline, tuple):
            self._rule = replace(self._rule, baseline=whole.rule.baseline)
        self._detectors: dict[tuple[Slice, tuple[Slice, ...]], Detector] = {}
        self._screened: tuple[Scans, list[list[Slice]]] | None = None

    def detector(self, chosen: Slice, without: tuple[Slice, ...] = ()) -> Detector:
        """Return the detector for a slice's events, less those of some others. The empty slice is all events."""
        whole, segments, key = self._whole, self._segments, (chosen, without)
        if key not in self._detectors:
            member = segments.members(chosen) & ~np.any([segments.members(other) for other in without], axis=0)
            trials = segments.trials_of(member)
            kept = trials.count > 0
            rule = self._rule if chosen else replace(self._rule, budget=whole.rule.budget, collapse=False)

            def mix(reference: Bools) -> Floats:
                among = np.zeros(len(kept), np.bool_)
                among[np.flatnonzero(kept)[: len(reference)]] = reference
                return segments.mix(among, member)[kept]

            after, excused = running_sums(kept)[whole.after], whole.bursts.plain[kept]
            self._detectors[key] = Detector(
                trials[kept], rule, whole.times, after, None if chosen else mix, None, excused
            )
        return self._detectors[key]

    def suspects(self, scans: Scans, now: float) -> list[Slice]:
        """Return the slices that are worth a test of their own, worst first."""
        if self._screened is None or self._screened[0] is not scans:
            self._screened = scans, self._screen(scans)
        return self._screened[1][scans.rows[now]]

    def _screen(self, scans: Scans) -> list[list[Slice]]:
        """Score every slice roughly, and return the suspects at each time."""
        whole, slices, after = self._whole, self._segments.slices, scans.after
        trials = whole.trials
        # Where labels come late, the windows that tell anything lie further back.
        lag = trials.end[after[-1] - 1] - trials.end[: after[-1]][trials.mature[: after[-1]]].max(initial=trials.end[0])
        lengths = np.append(_LENGTHS, [lag + WEEK] if lag > WEEK else [])
        first = np.minimum(np.searchsorted(trials.start, trials.end[after - 1, None] - lengths), after[:, None] - 1)
        since = int(first.min())
        part, calm = trials[since : after[-1]], whole.calm[since : after[-1]]
        judged = whole.rule.tell_bursts | ~whole.bursts.plain[since : after[-1]]
        hits, misses = self._segments.between(since, int(after[-1]))
        older = whole.calm & (np.arange(len(trials)) < since)
        earlier = self._segments.totals(older / trials.hit_share, older / trials.miss_share)

        def within(values: Floats) -> Floats:
            """Sum values by cohort over the judged cohorts of every window, as [..., time, window]."""
            sums = running_sums(values * judged)
            return sums[..., after - since, None] - sums[..., first - since]

        found, lost = (
            base[:, None, None] + running_sums(own * calm / share)[:, first - since]
            for base, own, share in zip(earlier, (hits, misses), (part.hit_share, part.miss_share), strict=True)
        )
        rate = np.clip(found / np.maximum(found + lost, TINY), 1e-3, 1 - 1e-3)
        hit_share, miss_share, passing = (
            within(part.count * one) for one in (part.hit_share, part.miss_share, part.passing)
        )
        seen, count = within(hits), within(hits + misses)

        def expected(rate: Floats) -> Floats:
            return count * rate * hit_share / np.maximum(rate * (hit_share + passing) + (1 - rate) * miss_share, TINY)

        fell = (seen < expected(rate - 0.8 * self._rule.least_fall(rate))) & (count > 2)
        score = np.zeros(fell.shape)
        # A slice is taken to vary at least as the whole does.
        spread = np.broadcast_to(np.interp(lengths / HOUR, LENGTHS, scans.normal.spread.measured), fell.shape)[fell]
        level = scans.normal.level
        widened = (
            1
            + count[fell]
            * spread
            / (level * (1 - level))
            * np.broadcast_to(np.minimum(miss_share / np.maximum(hit_share, TINY), 1), fell.shape)[fell]
        )
        score[fell] = shortfall(seen[fell], expected(rate)[fell], count[fell]) / np.sqrt(widened)
        worst = score.max(axis=2, initial=0).T
        return [
            [slices[at] for at in np.argsort(-row)[:_MOST_SUSPECTS] if row[at] > _SCREEN] if any_ else []
            for row, any_ in zip(worst, (worst > _SCREEN).any(axis=1).tolist(), strict=True)
        ]

    def culprit(self, scans: Scans, first: int, after: int) -> Slice | None:
        """Return the slice that explains a window's loss better than an even fall does, if any."""
        whole, slices = self._whole, self._segments.slices
        trials, part = whole.trials, whole.trials[first:after]
        before = whole.calm & (np.arange(len(trials)) < first)
        found, lost = self._segments.totals(before / trials.hit_share, before / trials.miss_share)
        level = float(np.clip(trials[before].rate() or scans.normal.level, 1e-3, 1 - 1e-3))
        # A new value is held to the whole's rate.
        unit = 10 / trials.hit_share[first]
        rate = np.clip((found + unit * level) / (found + lost + unit), 1e-3, 1 - 1e-3)
        judged = whole.rule.tell_bursts | ~whole.bursts.plain[first:after]
        hits, misses = (one * judged for one in self._segments.between(first, after))
        count = (hits + misses).sum(axis=1)
        score = shortfall(hits.sum(axis=1), ((hits + misses) * part.shown(rate[:, None])).sum(axis=1), count)
        usual = part.count * part.shown(level + scans.normal.mix[first:after]) * judged
        overall = shortfall(
            np.dot(part.hits, judged), min(usual.sum(), 0.999 * np.dot(part.count, judged)), np.dot(part.count, judged)
        )
        # Among many, one fits by luck; and a pair must earn its second value.
        merit = np.maximum(np.nan_to_num(score), 0) ** 2 - 4 * np.array([len(one) for one in slices])
        best = int(np.argmax(merit)) if slices else None
        return (
            None
            if best is None or merit[best] <= max(float(overall), 0) ** 2 + 4 + np.log(len(slices))
            else slices[best]
        )
