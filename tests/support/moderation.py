"""Made-up moderation traffic with a known truth, and a team that sends and reviews it."""

import numpy as np

from recallwatch.core.times import DAY
from testbed.moderation import posts
from tests.support.clocked import Service


class Team(Service):
    """Sends posts whose ids are their places in `truth`, and answers reviews from it."""

    def __init__(self, monkeypatch, **settings):
        # Draws go by the model's uid, so a fixed one makes them repeatable.
        monkeypatch.setattr("recallwatch.store.examples.candidates.hash_id", lambda uid: 0x9E3779B97F4A7C15)
        super().__init__(monkeypatch, **settings)
        self.truth, self.flagged = np.zeros(0, bool), np.zeros(0, bool)

    def post(self, count, judge=None, positives=0.05, **options):
        return self.send(posts(self.rng, count, positives, judge), **options)

    def send(self, found, span=DAY, label=None, **fields):
        """Send posts of the last `span` seconds. `label` picks those that come with theirs. Return their ids."""
        count = found.truth.size
        ids = np.arange(count) + self.truth.size
        self.truth, self.flagged = np.append(self.truth, found.truth), np.append(self.flagged, found.flagged)
        rows = {"id": ids.tolist(), "score": found.score.tolist()}
        rows["timestamp"] = (self.now - self.rng.uniform(1, span - 1, count)).tolist()
        if found.verdict is not None:
            rows["judge"] = found.verdict.astype(int).tolist()
        if label:
            rows["label"] = np.where(label(found), found.truth, None).tolist()
        self.feed(rows | fields)
        return ids

    def label(self, ids, **fields):
        if len(ids):
            self.feed({"id": list(map(int, ids)), "label": self.truth[ids].tolist()} | fields, "labels")

    def draw(self, count, headers=None, **body):
        response = self.api.post("/v1/models/m/reviews", json={"count": count, **body}, headers=headers)
        assert response.status_code == 200, response.text
        self.work()
        return [int(review["id"]) for review in response.json()["reviews"]]

    def review(self, count, **body):
        self.label(ids := self.draw(count, **body))
        return ids

    def estimate(self, **query):
        return self.api.read(**query)["estimate"]

    def true(self, ids=slice(None)):
        truth, flagged = self.truth[ids], self.flagged[ids]
        hits = (truth & flagged).sum()
        figures = {"recall": hits / truth.sum(), "precision": hits / flagged.sum(), "prevalence": truth.mean()}
        return figures | {"fn": truth.sum() - hits, "fp": flagged.sum() - hits}

    def assert_holds(self, estimate, ids=slice(None)):
        """Check that each interval holds the truth, once it is half as wide again, so that chance alone cannot fail."""
        values = estimate | estimate["counts"]
        for name, true in self.true(ids).items():
            low, high = (values[name] + 1.5 * (end - values[name]) for end in estimate["intervals"][name])
            assert low <= true <= high, (name, true, values[name], estimate["intervals"][name])
