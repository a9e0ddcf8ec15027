"""Finds the points at which a rate moved to another level and stayed there.

Real traffic varies from day to day by far more than sampling explains, and has heavy tails. So no distribution is
assumed: a stretch of days has a change only if hardly any shuffle of the same days shows one as strong. This is
circular binary segmentation (Olshen and others, 2004), with an allowance for days that resemble their neighbours.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from recallwatch.core.arrays import Floats, Ints

LEAST_LASTING = 3  # points on each side of a change
FEWEST_POINTS = 10  # with fewer, even a perfect step is not rare among the shuffles

_SHUFFLES, _BATCH = 1000, 50
_MOST_AS_STRONG = 9  # of the shuffles: a level of 1%, which leaves room to ask about both recall and precision
_MOST_CORRELATION = 0.7  # more than this is the mark of a further change
_LIKELY = 7.35  # the 95% point of the likelihood ratio for a change point's place (Siegmund, 1988)
_CLEAR = 12  # about the 99% point of the same ratio for one step against none


@dataclass(frozen=True)
class ChangePoint:
    """Each is the index of the first point at the new level: the likeliest, and the ends of its 95% range."""

    at: int
    earliest: int
    latest: int


def change_points(rates: Floats, sizes: Floats) -> list[ChangePoint]:
    """Find where `rates`, each from `sizes` trials, moved to another level. The result is deterministic.

    >>> rates = np.array([0.8, 0.82, 0.79, 0.81] * 3 + [0.6, 0.62, 0.59, 0.61] * 2)
    >>> change_points(rates, np.full(20, 500))
    [ChangePoint(at=12, earliest=12, latest=12)]
    """
    if rates.size < FEWEST_POINTS:
        return []
    edges = [0, *_cuts(rates, sizes), rates.size]
    # A cut was made while other changes were still in its stretch. It must also hold between its neighbours alone.
    at = 1
    while at < len(edges) - 1:
        between = slice(edges[at - 1], edges[at + 1])
        stretch = _Stretch(rates[between], sizes[between])
        cut = stretch.step().at
        if not _lasts(rates[between], cut) or (len(edges) > 3 and not stretch.has_clear_step()):
            del edges[at]
            at = max(at - 1, 1)
        else:
            edges[at] = between.start + cut
            at += 1
    found: list[ChangePoint] = []
    for start, end in zip(edges, edges[2:], strict=False):
        step = _Stretch(rates[start:end], sizes[start:end]).step()
        at = edges[len(found) + 1]
        found.append(ChangePoint(at, min(start + step.earliest, at), max(start + step.latest, at)))
    return found


def likeliest_start(rates: Floats, sizes: Floats, before: float, after: float) -> int:
    """Return where a change between two known levels began, as an index from 0 to the number of points."""
    nearer_before = sizes * (rates - (before + after) / 2) * np.sign(before - after)
    return int(np.argmax(np.append(0, np.cumsum(nearer_before))))


def _lasts(rates: Floats, cut: int) -> bool:
    """False if nearly all of the difference comes from the shorter side's most extreme point or two."""
    short, long = sorted((rates[:cut], rates[cut:]), key=len)
    gaps = np.sort((short - long.mean()) * np.sign(short.mean() - long.mean()))
    return bool(gaps[: 1 - LEAST_LASTING].mean() > gaps.mean() / 3)


def _cuts(rates: Floats, sizes: Floats) -> list[int]:
    inner = _Stretch(rates, sizes).unusual_run() if rates.size >= FEWEST_POINTS else []
    if not inner:
        return []
    parts = pairwise([0, *inner, rates.size])
    return sorted([*inner, *(start + cut for start, end in parts for cut in _cuts(rates[start:end], sizes[start:end]))])


class _Stretch:
    def __init__(self, rates: Floats, sizes: Floats) -> None:
        pooled = np.average(rates, weights=sizes)
        sampling = max(pooled * (1 - pooled), 1e-12) / sizes
        # What sampling does not explain is shared by all days, and keeps a busy day from outvoting the others.
        shared = max(np.average((rates - pooled) ** 2 - sampling, weights=sizes), 0)
        self._weights = 1 / (sampling + shared)
        self._deviations = np.sqrt(self._weights) * (rates - np.average(rates, weights=self._weights))
        self._size = rates.size
        ends = np.arange(LEAST_LASTING, rates.size - LEAST_LASTING + 1)
        self._steps = np.stack([np.zeros_like(ends), ends])

    def unusual_run(self) -> list[int]:
        """Return the inner ends of the run that differs most from the rest, unless chance explains it."""
        total = float(self._deviations @ self._deviations)
        if total < 1e-12:
            return []
        runs = np.concatenate([self._steps, *self._inner_runs()], axis=1)
        # Short runs are many, so by chance the strongest is one of them. Each is held to what its own kind reaches.
        rivals = np.log(self._size) * np.where(runs[0] == 0, 1, self._size / (runs[1] - runs[0]))
        handicap = np.sqrt(2 * np.log(rivals) * total / self._size)
        explained = self._explained(self._deviations, runs)
        best = int(np.argmax(np.sqrt(explained) - handicap))
        # What a shuffle, whose neighbours are unalike, must explain to have as high a ratio of signal to noise.
        strength = explained[best] / self._noise(runs[:, best])
        needed = np.sqrt(total * strength / (strength + self._size - 2)) * (1 - 1e-9) - handicap[best]
        random, as_strong = np.random.default_rng(0), 0
        for _ in range(_SHUFFLES // _BATCH):
            shuffles = random.permuted(np.tile(self._deviations, (_BATCH, 1)), axis=1)
            as_strong += int((np.sqrt(self._explained(shuffles, runs)) - handicap >= needed).any(axis=1).sum())
            if as_strong > _MOST_AS_STRONG:
                return []
        return [int(end) for end in runs[:, best] if end]

    def has_clear_step(self) -> bool:
        explained = self._explained(self._deviations, self._steps)
        best = int(np.argmax(explained))
        return bool(explained[best] > _CLEAR * self._noise(self._steps[:, best]))

    def step(self) -> ChangePoint:
        explained = self._explained(self._deviations, self._steps)
        best, ends = int(np.argmax(explained)), self._steps[1]
        likely = ends[explained >= explained[best] - _LIKELY * self._noise(self._steps[:, best])]
        return ChangePoint(int(ends[best]), int(likely[0]), int(likely[-1]))

    def _inner_runs(self) -> list[Ints]:
        """List the candidate runs that touch neither end, as [start or end, run] for each length.

        Lengths grow by a third, and long runs start less often. `step` then finds the exact ends.
        """
        runs, length = [], LEAST_LASTING
        while length <= self._size - 2 * LEAST_LASTING:
            starts = np.arange(LEAST_LASTING, self._size - LEAST_LASTING - length + 1, max(length // 4, 1))
            runs.append(np.stack([starts, starts + length]))
            length += length // 3
        return runs

    def _explained(self, deviations: Floats, runs: Ints) -> Floats:
        """Return the sum of squares that giving each run its own level explains. Rows are shuffles."""
        sums = np.insert(np.cumsum(np.sqrt(self._weights) * deviations, axis=-1), 0, 0, axis=-1)
        weights = np.append(0, np.cumsum(self._weights))
        share = (weights[runs[1]] - weights[runs[0]]) / weights[-1]
        excess = sums[..., runs[1]] - sums[..., runs[0]] - share * sums[..., -1:]
        return excess**2 / (weights[-1] * share * (1 - share))

    def _residuals(self, run: Ints) -> Floats:
        inside = np.zeros(self._size, dtype=np.int64)
        inside[run[0] : run[1]] = 1
        roots = np.sqrt(self._weights)
        levels = np.bincount(inside, roots * self._deviations) / np.bincount(inside, self._weights)
        return self._deviations - roots * levels[inside]

    def _noise(self, run: Ints) -> float:
        """Return the long-run variance of one point, which is larger where neighbours are alike."""
        left = self._residuals(run)
        squares = max(float(left @ left), 1e-12)
        # Fitting levels takes some of the likeness out, and few points measure it poorly: err on the high side.
        allowance = 3 / self._size + 0.8 / np.sqrt(self._size)
        likeness = np.clip(left[1:] @ left[:-1] / squares + allowance, 0, _MOST_CORRELATION)
        return float(squares / (self._size - 2) * (1 + likeness) / (1 - likeness))
