"""The estimate from scores alone, chunk by chunk over a stream whose labels are known but withheld."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from sklearn.metrics import average_precision_score, precision_score, recall_score

from recallwatch.core.arrays import Floats, Ints
from recallwatch.core.times import DAY
from recallwatch.counts import grid
from recallwatch.counts.cohorts import UNLABELLED, Cohorts, LateLabels
from recallwatch.quality.delays.arrival import DelayModel
from recallwatch.quality.estimate.from_scores import ScoredOutcomes, Shift, calibrate, reference_in
from recallwatch.quality.estimate.one_class import estimate_class, with_scores
from recallwatch.quality.estimate.summary import Estimated
from recallwatch.quality.estimate.window import sides_of
from recallwatch.quality.observed import Assessment
from testbed.label_ways import assessed

METRICS = {"recall": recall_score, "precision": precision_score, "average_precision": average_precision_score}
THRESHOLD = 0.5


@dataclass(frozen=True)
class Stream:
    """In order of time."""

    score: Floats
    label: Ints
    time: Floats

    def chunks(self, reference: int, size: int) -> list[slice]:
        return [slice(start, start + size) for start in range(reference, len(self.score) - size + 1, size)]

    def truth(self, chunk: slice) -> Floats:
        score, label = self.score[chunk], self.label[chunk]
        return np.array(
            [f(label, score if f is average_precision_score else score >= THRESHOLD) for f in METRICS.values()]
        )

    def estimate(self, chunk: slice, labelled: int) -> Estimated:
        """Knowing the labels of the first `labelled` rows."""
        days, day = np.unique(self.time[:labelled] // DAY, return_inverse=True)
        cell = day * 8 + (self.score[:labelled] >= THRESHOLD) * 4 + self.label[:labelled]
        rows, first = np.bincount(cell, minlength=8 * days.size).reshape(-1, 2, 4), (days * DAY).astype(np.int64)
        cohorts = Cohorts(first, first + DAY, rows, rows * 1.0, rows * 1.0, LateLabels(*np.zeros((5, 0), np.int64)))
        start, end = self.time[chunk][[0, -1]]
        edges = reference_in(cohorts, DelayModel(7 * DAY), "ignore", start + DAY, end).edges
        parts = (slice(*ends) for ends in pairwise(np.searchsorted(self.time[:labelled], edges)))
        periods = [sides_of(self._assessed(part, self.label[part]))[0] for part in parts]
        calibration = calibrate(
            [tuple(ScoredOutcomes.of(side, False) for side in sides) for sides in periods], *edges[:: len(edges) - 1]
        )
        observed = self._assessed(chunk, np.full(chunk.stop - chunk.start, UNLABELLED))
        sides, _ = sides_of(observed)
        found = estimate_class(sides, sides, "ignore", {}, None, observed.figures)
        return with_scores(found, sides, calibration, (Shift(), Shift()), start, end, observed.figures)

    def _assessed(self, part: slice, outcome: Ints) -> Assessment:
        cells, parts = grid.place(self.score[part], np.array([THRESHOLD]), 0, grid.Cuts())
        return assessed(cells, parts, outcome, np.ones_like(cells), "ignore", THRESHOLD)

    def errors(self, reference: int, size: int, follows: bool) -> tuple[Floats, Floats]:
        """[chunk, metric]: the error, and whether the interval held. With `follows`, labels are one chunk behind."""
        errors, held = [], []
        for chunk in self.chunks(reference, size):
            figures, truth = self.estimate(chunk, chunk.start if follows else reference).figures, self.truth(chunk)
            value, low, high = np.array([[figures[name].value, *figures[name].interval] for name in METRICS]).T
            errors.append(value - truth)
            held.append((low <= truth) & (truth <= high))
        return np.array(errors), np.array(held)
