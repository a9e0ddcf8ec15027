"""A read stops, and gives up its place, once its client has gone."""

import asyncio
import threading

import pytest

from recallwatch.core.times import DAY
from recallwatch.query import estimates
from recallwatch.query.abandonment import ABANDONED
from tests.support.clocked import Service


@pytest.mark.parametrize("stays", [True, False])
def test_a_series_is_worked_out_only_while_its_client_waits(monkeypatch, stays):
    with Service(monkeypatch) as service:
        service.feed(
            {"score": [0.9] * 48, "label": [1] * 48, "timestamp": [service.now - DAY * n / 24 for n in range(48)]}
        )
        points, begun, estimate = [], threading.Event(), estimates.Estimator.of

        def slowly(*arguments):
            points.append(None)
            begun.set()
            if not stays:
                ABANDONED.get().wait(10)
            return estimate(*arguments)

        monkeypatch.setattr(estimates.Estimator, "of", slowly)
        messages, sent = [{"type": "http.request"}], []

        async def receive():
            if messages:
                return messages.pop()
            await (asyncio.Event().wait() if stays else asyncio.to_thread(begun.wait, 10))
            return {"type": "http.disconnect"}

        async def send(message):
            sent.append(message)

        scope = {"type": "http", "method": "GET", "path": "/v1/models/m/series", "query_string": b"window=47h"}
        asyncio.run(service.api.app(scope | {"headers": [(b"host", b"localhost")]}, receive, send))
        assert (len(points), bool(sent)) == ((48, True) if stays else (1, False))
