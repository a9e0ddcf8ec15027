"""A fraud model whose labels come late, with a shadow version that scores the same payments."""

import math
from typing import NamedTuple

import numpy as np

from recallwatch.client import Client
from recallwatch.core.arrays import Bools, Floats
from recallwatch.core.times import HOUR, MINUTE
from recallwatch.demo.traffic import RETENTION, arrivals

Names = np.typing.NDArray[np.str_]

MODEL = "simulated-fraud"
BROKEN = "BR"
FAULT_NOTE = "Deployed the new address lookup for BR."
FIX_NOTE = "Rolled back the address lookup, which gave the model empty fields."

_COUNTRIES = {"US": 0.3, "BR": 0.3, "DE": 0.15, "IN": 0.13, "GB": 0.12}
_CHANNELS = {"app": 0.55, "web": 0.45}
_PER_SECOND = 2.5  # payments, on average
_FRAUD_SHARE = 0.15
# How far apart each version puts fraud and honest payments, in standard deviations; and how much the fault takes off.
_VERSIONS = {"v7": (2.9, 1.7), "v8": (3.1, 0.2)}
_SHADOW = "v8"
_SHADOW_SECONDS = 26 * HOUR  # of history that the shadow version has scored
_HORIZON_HOURS = 1
_MEDIAN_AMOUNTS = (40, 90)  # of an honest payment, and of a fraud
_AMOUNT_SPREAD = 0.6  # the standard deviation of an amount's logarithm
_DISGUISE = 0.25  # how much that logarithm grows as a fraud looks one standard deviation more honest


class _Payments(NamedTuple):
    times: Floats
    fraud: Bools
    segments: dict[str, Names]
    scores: dict[str, Floats]  # by version
    amounts: Floats


class Fraud:
    """Simulates payments. From `broken_at` until the fix, payments in one country score lower."""

    def __init__(self, client: Client, random: np.random.Generator, broken_at: float) -> None:
        self._client, self._random = client, random
        (self._amount_random,) = random.spawn(1)  # a stream of its own, so that no other figure depends on amounts
        self._sent = 0
        self._labels = np.empty((0, 3))  # id, outcome, when it becomes known
        self._broken_at, self._fixed_at = broken_at, math.inf

    def set_up(self) -> None:
        self._client.configure(primary_version="v7", labels={"horizon": f"{_HORIZON_HOURS}h"}, retention=RETENTION)
        self._client.note(FAULT_NOTE, time=self._broken_at)

    def fix(self, now: float) -> None:
        self._fixed_at = now
        self._client.note(FIX_NOTE, time=now)

    def send_history(self, start: float, end: float) -> None:
        """Send the history. Old payments carry their labels, for speed; recent ones get late labels, to show delays."""
        settled = end - 4 * _HORIZON_HOURS * HOUR
        times, fraud, segments, scores, amounts = self._payments(start, settled)
        for version, column in scores.items():
            rows = times >= (end - _SHADOW_SECONDS if version == _SHADOW else start)
            own = {key: values[rows] for key, values in segments.items()}
            self._client.send(
                column[rows],
                fraud[rows],
                timestamps=times[rows],
                version=version,
                segments=own,
                amounts=amounts[rows],
                wait=False,
            )
        self.send(settled, end)

    def send(self, start: float, end: float) -> None:
        """Send the payments of this period, and the labels that become known by its end."""
        times, fraud, segments, scores, amounts = self._payments(start, end)
        ids = self._sent + np.arange(times.size)
        self._sent += times.size
        if times.size:
            for version, column in scores.items():
                self._client.send(
                    column, ids=ids, timestamps=times, version=version, segments=segments, amounts=amounts, wait=False
                )
        known_at = times + self._delays(flagged=scores["v7"] >= 0.5)
        self._labels = np.concatenate([self._labels, np.column_stack([ids, fraud, known_at])])
        self._send_labels(end)

    def _payments(self, start: float, end: float) -> _Payments:
        times = arrivals(self._random, start, end, _PER_SECOND)
        fraud = self._random.random(times.size) < _FRAUD_SHARE
        segments = {"country": self._pick(_COUNTRIES, times.size), "channel": self._pick(_CHANNELS, times.size)}
        affected = (segments["country"] == BROKEN) & (times >= self._broken_at) & (times < self._fixed_at)
        noise = self._random.standard_normal(fraud.size)
        return _Payments(times, fraud, segments, self._scores(fraud, affected, noise), self._amounts(fraud, noise))

    def _send_labels(self, now: float) -> None:
        due = self._labels[:, 2] <= now
        ids, outcomes, times = self._labels[due].T
        self._labels = self._labels[~due]
        if ids.size:
            self._client.send_labels(ids.astype(int), outcomes.astype(int), timestamps=times)

    def _pick(self, shares: dict[str, float], size: int) -> Names:
        return self._random.choice(list(shares), size, p=list(shares.values()))

    def _amounts(self, fraud: Bools, noise: Floats) -> Floats:
        """Return amounts. Large frauds are better disguised, so recall is lower by amount than by count."""
        honest, fraudulent = np.log(_MEDIAN_AMOUNTS)
        centre = np.where(fraud, fraudulent - _DISGUISE * noise, honest)
        return np.round(self._amount_random.lognormal(centre, _AMOUNT_SPREAD), 2)

    def _scores(self, fraud: Bools, affected: Bools, noise: Floats) -> dict[str, Floats]:
        """Return each version's scores, which are calibrated probabilities except where the fault applies."""
        scores = {}
        for version, (gap, loss) in _VERSIONS.items():
            signal = noise + gap * (fraud - 0.5) - loss * affected
            odds = np.exp(gap * signal) * _FRAUD_SHARE / (1 - _FRAUD_SHARE)
            scores[version] = np.round(odds / (1 + odds), 3)
        return scores

    def _delays(self, flagged: Bools) -> Floats:
        """Return label delays in seconds. Most customers answer at once; of the rest, flagged payments come sooner."""
        prompt = self._random.random(flagged.size) < 0.7
        median = np.where(prompt, 2, np.where(flagged, 3 * MINUTE, 12 * MINUTE))
        return np.minimum(median * self._random.lognormal(0, 0.6, flagged.size), 0.95 * _HORIZON_HOURS * HOUR)
