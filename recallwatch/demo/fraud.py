"""A fraud model whose labels come late, with a shadow version that scores the same payments."""

import math

import numpy as np

from recallwatch.client import Client
from recallwatch.core.arrays import Bools, Floats
from recallwatch.core.times import HOUR, MINUTE
from recallwatch.demo.traffic import RETENTION, arrivals

Names = np.typing.NDArray[np.str_]

MODEL = "simulated-fraud"
RULE = "recall-by-country"
ATTACKED = "BR"

_COUNTRIES = {"US": 0.32, "BR": 0.22, "DE": 0.17, "IN": 0.16, "GB": 0.13}
_CHANNELS = {"app": 0.55, "web": 0.45}
_PER_SECOND, _FRAUD_SHARE = 0.5, 0.15
# How far apart each version puts fraud and honest payments, in standard deviations; and how much a disguise takes off.
_VERSIONS = {"v7": (2.9, 1.5), "v8": (3.1, 0.5)}
# The attack comes as a burst that fades to a steady trickle, in payments a second.
_BURST, _BURST_SECONDS, _TRICKLE = 40, 25, 0.1
_HORIZON_HOURS = 3


class Fraud:
    def __init__(self, client: Client, random: np.random.Generator) -> None:
        self._client, self._random = client, random
        self._sent = 0
        self._labels = np.empty((0, 3))  # id, outcome, when it becomes known
        self._earlier_trouble = (0.0, 0.0)
        self._attack_at = math.inf

    def set_up(self, now: float) -> None:
        self._client.configure(primary_version="v7", labels={"horizon": f"{_HORIZON_HOURS}h"}, retention=RETENTION)
        # Something for a backtest to find.
        self._earlier_trouble = (now - 36 * HOUR, now - 31 * HOUR)

    def add_rules(self) -> None:
        self._client.set_alert(RULE, {"metric": "recall", "drop": 0.1, "for_each": "country"})
        self._client.set_alert("precision-floor", {"metric": "precision", "below": 0.7, "min_rows": 200})

    def attack(self, now: float) -> None:
        self._attack_at = now

    def send_history(self, start: float, end: float) -> None:
        """Old payments carry their labels, which is quick. The delays are learned from the later ones."""
        settled = end - 4 * _HORIZON_HOURS * HOUR
        times, fraud, segments, scores = self._payments(start, settled)
        for version, column in scores.items():
            self._client.send(column, fraud, timestamps=times, version=version, segments=segments, wait=False)
        self.send(settled, end)

    def send(self, start: float, end: float) -> None:
        """The payments of this period, and the labels that become known by its end."""
        times, fraud, segments, scores = self._payments(start, end)
        ids = self._sent + np.arange(times.size)
        self._sent += times.size
        if times.size:
            for version, column in scores.items():
                self._client.send(column, ids=ids, timestamps=times, version=version, segments=segments, wait=False)
        known_at = times + self._delays(flagged=scores["v7"] >= 0.5)
        self._labels = np.concatenate([self._labels, np.column_stack([ids, fraud, known_at])])
        self._send_labels(end)

    def _payments(self, start: float, end: float) -> tuple[Floats, Bools, dict[str, Names], dict[str, Floats]]:
        """Their times, whether they are fraud, their segments, and each version's scores."""
        usual = arrivals(self._random, start, end, _PER_SECOND)
        times = np.append(usual, arrivals(self._random, start, end, self._attack_rate(start)))
        attacks = np.arange(times.size) >= usual.size
        fraud = attacks | (self._random.random(times.size) < _FRAUD_SHARE)
        country = np.where(attacks, ATTACKED, self._pick(_COUNTRIES, times.size))
        earlier = (country == "DE") & (times >= self._earlier_trouble[0]) & (times < self._earlier_trouble[1])
        segments = {"country": country, "channel": np.where(attacks, "web", self._pick(_CHANNELS, times.size))}
        return times, fraud, segments, self._scores(fraud, disguised=attacks | (fraud & earlier))

    def _send_labels(self, now: float) -> None:
        due = self._labels[:, 2] <= now
        ids, outcomes, times = self._labels[due].T
        self._labels = self._labels[~due]
        if ids.size:
            self._client.send_labels(ids.astype(int), outcomes.astype(int), timestamps=times)

    def _attack_rate(self, now: float) -> float:
        return _TRICKLE + _BURST * math.exp((self._attack_at - now) / _BURST_SECONDS) if now >= self._attack_at else 0

    def _pick(self, shares: dict[str, float], size: int) -> Names:
        return self._random.choice(list(shares), size, p=list(shares.values()))

    def _scores(self, fraud: Bools, disguised: Bools) -> dict[str, Floats]:
        """Each is the true probability of fraud, until fraud is disguised."""
        noise, scores = self._random.standard_normal(fraud.size), {}
        for version, (gap, disguise) in _VERSIONS.items():
            signal = noise + gap * (fraud - 0.5) - disguise * disguised
            odds = np.exp(gap * signal) * _FRAUD_SHARE / (1 - _FRAUD_SHARE)
            scores[version] = np.round(odds / (1 + odds), 3)
        return scores

    def _delays(self, flagged: Bools) -> Floats:
        """Some customers answer a prompt at once. Of the rest, flagged payments are reviewed sooner."""
        prompt = self._random.random(flagged.size) < 0.35
        median = np.where(prompt, 2, np.where(flagged, 8 * MINUTE, 35 * MINUTE))
        return np.minimum(median * self._random.lognormal(0, 0.6, flagged.size), 0.95 * _HORIZON_HOURS * HOUR)
