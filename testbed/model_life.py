"""A fraud model that is retrained every two weeks, fed day by day to a service with a stepped clock.

Each version scores on a scale of its own, and runs as a shadow for a week before it is promoted. Only frauds get
labels, 5 to 60 days late.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtri

from recallwatch.core.times import DAY, HOUR
from recallwatch.workers.rule_loop import RuleLoop

RECALL = 0.685
RETRAIN_DAYS, SHADOW_DAYS = 14, 7
RULES = ("recall-drop", "flagging", "data")
_PREVALENCE = 0.05
_CUT = 2.0  # the threshold on the latent scale, where a negative's score is standard normal
_SCALES = (
    lambda latent: expit(latent - _CUT),
    lambda latent: 0.24 * expit(1.5 * (latent - _CUT)),
    lambda latent: 1.3 * latent - 1,
    lambda latent: 100 * expit(latent - 1),
    lambda latent: expit(latent - 6),
)


class Poll(NamedTuple):
    window: str
    weigh: str | None
    interval: tuple[float, float] | None


class Life:
    """Recall is RECALL until the day `falls_on`, and `fallen` from then on. Without `retrains`, one version serves."""

    def __init__(self, service, seed, events=2000, retrains=True, falls_on=np.inf, fallen=0.33):
        self.service, self.rng, self.events, self.retrains = service, np.random.default_rng(seed), events, retrains
        self.falls_on, self.fallen, self.day = falls_on, fallen, 0
        self._labels_due, self._labelled_ids = np.zeros(0), np.zeros(0, np.int64)
        self._rules = RuleLoop(service.api.store)
        service.now = service.now // DAY * DAY + DAY + 10.5 * HOUR  # so that each promotion is inside a stored bucket
        service.api.configure(primary_version="v0", threshold=0.5, labels={"unlabelled": "negative"})

    def next_day(self):
        service, rng, size = self.service, self.rng, self.events
        number, age = divmod(self.day, RETRAIN_DAYS) if self.retrains else (0, 1)
        if age == RETRAIN_DAYS - SHADOW_DAYS:
            self._change(version_thresholds={f"v{number + 1}": float(_scale(number + 1)(_CUT))})
        if age == 0 and number:
            self._change(primary_version=f"v{number}")
        ids, times = self.day * size + np.arange(size), service.now + DAY * rng.random(size)
        is_fraud, noise, delay = (
            rng.random(size) < _PREVALENCE,
            rng.standard_normal((2, size)),
            5 + 55 * rng.beta(1.3, 2.5, size),
        )
        shared = {
            "id": ids.tolist(),
            "timestamp": times.tolist(),
            "amount": rng.lognormal(4, 1, size).round(2).tolist(),
        }
        service.now += DAY
        latent = noise + is_fraud * (_CUT + ndtri(self.fallen if self.day >= self.falls_on else RECALL))
        for own, scores in list(enumerate(latent, number))[: 1 + (age >= RETRAIN_DAYS - SHADOW_DAYS)]:
            service.feed(shared | {"version": f"v{own}", "score": _scale(own)(scores).tolist()})

        due, ids = (
            np.append(self._labels_due, (times + DAY * delay)[is_fraud]),
            np.append(self._labelled_ids, ids[is_fraud]),
        )
        if (come := due <= service.now).any():
            service.feed(
                {"id": ids[come].tolist(), "label": [1] * come.sum(), "timestamp": due[come].tolist()}, "labels"
            )
        self._labels_due, self._labelled_ids, self.day = due[~come], ids[~come], self.day + 1

    def _change(self, **settings):
        self.service.api.patch("/v1/models/m", json=settings).raise_for_status()

    def evaluate(self):
        """Evaluate the built-in rules, and return the state of `recall-drop`."""
        self._rules.evaluate_model(self.service.api.store.models.get("m"), self.service.now)
        return self.service.api.read("alerts/recall-drop")["state"]

    def pages(self):
        histories = (self.service.api.read(f"alerts/{rule}/history")["history"] for rule in RULES)
        return [change for history in histories for change in history if change["state"] == "firing"]

    def poll(self, window, weigh=None):
        estimate = self.service.api.read(window=window, **({"weigh": weigh} if weigh else {}))["estimate"]
        return Poll(window, weigh, estimate["intervals"].get("recall"))


def _scale(number):
    return _SCALES[number % len(_SCALES)]
