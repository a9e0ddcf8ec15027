"""What is sent, and what scikit-learn says that the service must then answer."""

import time
from functools import partial
from typing import NamedTuple

import msgspec
import numpy as np
from sklearn.metrics import average_precision_score, confusion_matrix

from testbed.faults.pairs import example_answers, matched_answers, shadow_scores

HOUR = 3600
MODELS = {
    "inline": {"partitions": 2},  # no ids, so that only idempotency keys stand between a retry and a double count
    # Labels come apart, before or after their predictions, and some never. A shadow version scores some ids again.
    "joined": {"partitions": 3, "primary_version": "live"},
}
_COUNTRIES = np.array(["BR", "DE", "IN", "US"])
_HOURS = 3


def _ids(rows):
    return [f"tx-{row}" for row in rows]


class Request(NamedTuple):
    model: str
    route: str
    rows: slice

    @property
    def key(self):
        return f"{self.route}-{self.rows.start}"


class Traffic:
    def __init__(self, seed, events, batch=1000):
        rng = np.random.default_rng(seed)
        self.start = (int(time.time()) // HOUR - _HOURS) * HOUR
        self.label = (rng.random(events) < 0.2).astype(np.int8)
        self.score = (1 / (1 + np.exp(1 - rng.standard_normal(events) - 2 * self.label))).round(6)
        self.time = self.start + np.arange(events) * _HOURS * HOUR // events + rng.integers(-120, 1, events)
        self.time = self.time.clip(self.start)
        self.country = rng.integers(len(_COUNTRIES), size=events)
        self.joined = np.arange(events) // batch % 2 == 1
        self.labelled = ~self.joined | (rng.random(events) < 0.9)
        # The joined model's events have amounts, and one in five of the other's was overruled.
        self.amount = rng.integers(0, 500, events)
        self.served = (self.score >= 0.5) ^ (~self.joined & (np.arange(events) % 5 == 0))
        self._lag = 2 * batch  # a shadow's prediction goes with the next joined batch
        self.shadowed = self.joined & (np.arange(events) % 3 == 0) & (np.arange(events) < events - self._lag)

        planned = []
        for place, first in enumerate(range(0, events, batch)):
            rows = slice(first, min(first + batch, events))
            planned.append((place, Request("joined" if self.joined[first] else "inline", "events", rows)))
            if self.joined[first]:
                planned.append((place + rng.integers(-3, 40), Request("joined", "labels", rows)))
        self.requests = [request for _, request in sorted(planned, key=lambda entry: entry[0])]

    def body(self, request):
        rows = np.arange(request.rows.start, request.rows.stop)
        if request.route == "labels":
            rows = rows[self.labelled[rows]]
            return msgspec.json.encode({"id": _ids(rows), "label": self.label[rows].tolist()})
        again = np.flatnonzero(self.shadowed[: max(request.rows.stop - self._lag, 0)])
        again = again[again >= request.rows.start - self._lag]
        versions, scores = ["live"] * rows.size + ["shadow"] * again.size, self.score[rows]
        rows = np.append(rows, again)
        columns = {
            "score": np.append(scores, shadow_scores(self.score[again])).tolist(),
            "timestamp": self.time[rows].tolist(),
            "segments": {"country": _COUNTRIES[self.country[rows]].tolist()},
        }
        if request.model == "joined":
            return msgspec.json.encode(
                columns | {"id": _ids(rows), "version": versions, "amount": self.amount[rows].tolist()}
            )
        outcomes = {"label": self.label[rows].tolist(), "prediction": self.served[rows].tolist()}
        return msgspec.json.encode(columns | outcomes)

    def differences(self, get):
        """Where the service departs from the oracle. `get(model, route, **parameters)` returns a reply's JSON."""
        found = []

        def compare(what, actual, expected):
            if actual != expected:
                found.append(f"{what}: {actual}, but should be {expected}")

        for model, rows in ("inline", ~self.joined), ("joined", self.joined):
            for threshold in 0.5, 0.123:
                reply = get(model, "metrics", window="all", threshold=threshold)
                compare(f"{model} at {threshold}", reply["counts"], self._counts(rows, threshold))
            known = rows & self.labelled
            low, high = reply["bounds"]["average_precision"] or (0, 0)
            exact = average_precision_score(self.label[known], self.score[known])
            compare(f"{model} AP {exact} within its bounds", low <= exact <= high, True)

            groups = get(model, "breakdown", by="country", window="all")["groups"]
            expected = {
                name: self._counts(rows & (self.country == place)) for place, name in enumerate(_COUNTRIES.tolist())
            }
            compare(f"{model} by country", {group["value"]: group["counts"] for group in groups}, expected)

            span = {"start": self.start, "end": self.start + _HOURS * HOUR}
            for step, seconds in ("1h", HOUR), ("1m", 60):
                counted = [point["rows"] for point in get(model, "series", step=step, **span)["points"]]
                sent = np.bincount((self.time[rows] - self.start) // seconds, minlength=_HOURS * HOUR // seconds)
                compare(f"{model} {step} buckets that differ", int(np.sum(np.array(counted) != sent)), 0)

        by_amount = get("joined", "metrics", window="all", weigh="amount")["counts"]
        compare("joined by amount", by_amount, self._counts(self.joined, weight=self.amount))
        ask, missed = partial(get, "joined"), self.joined & self.labelled & (self.label == 1) & (self.score < 0.5)
        for answer in matched_answers(ask, self.label, self.score, self.shadowed & self.labelled, window="all"):
            compare(*answer)
        for answer in example_answers(ask, _ids, missed, window="all"):
            compare(*answer)
        return found

    def id_counts(self):
        """Ids make a second copy of an event harmless, so it would show only here, as a repeat."""
        predictions = self.joined.astype(int) + self.shadowed
        joined = int(predictions[self.labelled].sum())
        return {
            "held": int(self.joined.sum()),
            "joined": joined,
            "waiting": int(predictions.sum()) - joined,
            "orphaned": 0,
            "repeated": 0,
            "conflicting": 0,
        }

    def _counts(self, rows, threshold=None, weight=1):
        """Without a threshold, the decisions are those that were served."""
        known, weight = rows & self.labelled, np.broadcast_to(weight, rows.shape)
        flagged = self.served if threshold is None else self.score >= threshold
        matrix = confusion_matrix(self.label[known], flagged[known], labels=[0, 1], sample_weight=weight[known])
        counts = dict(zip(("tn", "fp", "fn", "tp"), matrix.ravel().tolist(), strict=True))
        return counts | {"unlabelled": int(weight[rows & ~self.labelled].sum())}
