"""A service whose clock stands at NOW until the test advances it, and whose worker the test steps by hand."""

import time
from contextlib import ExitStack

import numpy as np

from recallwatch.core.times import HOUR
from recallwatch.workers.aggregator import Aggregator
from recallwatch.workers.rule_loop import RuleLoop
from tests.support.clock import NOW
from tests.support.in_process import running_api

# For a test of many days. The in-memory store takes most of its time to write the buckets of minutes.
FEW_BUCKETS = {"minute": "1h"}


class Clocked(ExitStack):
    def __init__(self, monkeypatch, redis_url=None, **settings):
        super().__init__()
        self.now = NOW
        monkeypatch.setattr(time, "time", lambda: self.now)
        self.api = self.enter_context(running_api(redis_url, workers=0, **settings))
        self.aggregator = Aggregator(self.api.store, "worker", takeover_seconds=60)

    def feed(self, rows, route="events"):
        response = self.api.post(f"/v1/models/m/{route}", json=rows)
        assert response.status_code == 202, response.text
        self.work()

    def advance(self, seconds):
        self.now += seconds
        self.work()

    def work(self):
        store = self.api.store
        for partition in store.partitions(store.models.get("m")):
            while self.aggregator.turn(partition, self.now) is not None:
                pass


class Service(Clocked):
    """The same, with short forms for sending positives, evaluating a rule and trying a gate."""

    def __init__(self, monkeypatch, **settings):
        super().__init__(monkeypatch, **settings)
        self.rng = np.random.default_rng(0)
        self._rules = RuleLoop(self.api.store)

    def positives(self, count, recall, **fields):
        score = np.where(self.rng.random(count) < recall, 0.9, 0.1)
        self.feed({"score": score.tolist(), "label": [1] * count} | fields)

    def live(self, hours, **fields):
        for _ in range(hours):
            self.now += HOUR
            self.positives(100, 0.8, **fields)

    def rule(self, name="data", after=0):
        self.now += after
        self._rules.evaluate_model(self.api.store.models.get("m"), self.now)
        return self.api.read(f"alerts/{name}")

    def model(self):
        return self.api.get("/v1/models/m").json()

    def gate(self, limit, **query):
        return self.api.read("check", min=f"recall={limit}", **query)["result"]


def only_problem(reply):
    (problem,) = reply["problems"]
    assert reply["warnings"] == [problem["text"]]
    return problem
