"""Ten days of traffic that is split between a baseline, v1, and a candidate, v2. Germany's fraud is easier to catch."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import norm

from recallwatch.core.times import DAY
from testbed.score_shapes import logistic
from tests.support.two_versions import OLD

EASE = {"DE": 1.5, "BR": 0.0}  # the mean logit of a positive


def true_recall(country, gain=0.0):
    return norm.cdf(EASE[country] + gain)


@dataclass
class Traffic:
    random: np.random.Generator
    day: np.ndarray
    country: np.ndarray
    labels: np.ndarray

    @classmethod
    def draw(cls, size, seed):
        random = np.random.default_rng(seed)
        return cls(random, random.uniform(0, 10, size), random.choice(list(EASE), size), random.random(size) < 0.25)

    @property
    def is_easy(self):
        return self.country == "DE"

    def columns(self, chance, gain=0.0, drift=0.0, **segments):
        """`chance` is that of going to v2, which adds `gain` to a positive's logit. Each day adds `drift` for both."""
        size = self.day.size
        is_new = self.random.random(size) < chance
        ease = np.where(self.is_easy, EASE["DE"], EASE["BR"]) + gain * is_new + drift * self.day
        return {
            "score": logistic(self.random.normal(size=size) + np.where(self.labels, ease, -1.5)).round(3).tolist(),
            "label": self.labels.astype(int).tolist(),
            "timestamp": (OLD + self.day * DAY).tolist(),
            "version": np.where(is_new, "v2", "v1").tolist(),
            "segments": {key: values.tolist() for key, values in ({"country": self.country} | segments).items()},
        }


def three_generations(send):
    """Send a poor v1 that is retired, a good v2 that is live, and a shadow v3 that lies between the two."""
    random = np.random.default_rng(0)
    labels, noise, ids = random.random(3000) < 0.3, random.normal(size=3000), np.arange(3000)
    for version, gap, first_day, last_day in ("v1", 0.5, 0, 5), ("v2", 3, 4, 10), ("v3", 1.5, 7, 10):
        rows = (ids >= 300 * first_day) & (ids < 300 * last_day)
        scores, times = logistic(noise + gap * labels - 1), OLD + ids * DAY / 300
        send(scores[rows], labels[rows], ids=ids[rows], timestamps=times[rows], version=version)
