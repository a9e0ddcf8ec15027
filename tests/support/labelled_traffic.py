"""Scored events with known outcomes, of which tests then hide some."""

from dataclasses import dataclass

import numpy as np

from recallwatch.core.times import DAY
from testbed.score_shapes import logistic
from tests.support.clock import NOW

FEW_BUCKETS = {"minute": "1m", "hour": "1h"}  # a retention under which days of events are quick to store


@dataclass
class Traffic:
    score: np.ndarray
    truth: np.ndarray
    time: np.ndarray
    rng: np.random.Generator

    @classmethod
    def draw(cls, size, positives=0.05, days=0.0, seed=0):
        """Recall is about 0.6. Events are spread over `days` up to NOW, so use `fixed_clock`."""
        rng = np.random.default_rng(seed)
        truth = (rng.random(size) < positives).astype(int)
        score = logistic(-2.25 + rng.standard_normal(size) + 2.5 * truth).round(3)
        return cls(score, truth, np.sort(NOW - 120 - rng.uniform(0, days * DAY, size)), rng)

    @property
    def flagged(self):
        return self.score >= 0.5

    def chance(self, share):
        return self.rng.random(self.score.size) < share

    def rows(self, labelled, among=slice(None), **more):
        columns = {"score": self.score, "label": np.where(labelled, self.truth, None), "timestamp": self.time, **more}
        return {name: np.asarray(column)[among].tolist() for name, column in columns.items()}

    def recall(self, among=True, weight=None, threshold=0.5):
        positives = (self.truth == 1) & among
        return np.average(self.score[positives] >= threshold, weights=None if weight is None else weight[positives])

    def precision(self, among=True):
        return self.truth[self.flagged & among].mean()


def holds(estimate, metric, truth, narrower_than=0.25):
    low, high = estimate["intervals"][metric]
    return low <= truth <= high and low <= estimate[metric] <= high and high - low < narrower_than
