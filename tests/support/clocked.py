"""A service whose clock stands at NOW until the test advances it, and whose worker the test steps by hand."""

import time
from contextlib import ExitStack

from recallwatch.workers.aggregator import Aggregator
from tests.support.clock import NOW
from tests.support.in_process import running_api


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
