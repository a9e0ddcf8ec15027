"""Small requests that are stored together."""

import asyncio

import httpx
import numpy as np

from recallwatch.store.activity import read_partitions
from tests.support.request_bodies import EVENTS, arrow


def together(api, sent):
    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(api.app), base_url="http://127.0.0.1") as client:
            return await asyncio.gather(*(client.post(EVENTS, content=body) for body in sent))

    return [(response.status_code, response.json().get("accepted")) for response in api.portal.call(send)]


def test_requests_that_are_pooled_each_get_their_own_answer(api):
    api.feed({"score": 1, "label": 1, "segments": {"k": "old"}})
    fine = [b'{"score": 1, "label": 1}', b'[{"score": 1, "label": 1}, {"score": 1, "label": 1}]'] * 10
    odd = {
        b'[{"score": 1, "label": 1}, {"score": "x"}]': (202, 1),
        b'{"score": [1, 1, 1], "label": [1, 1, 1]}': (202, 3),
        b'{"score": 1, "label": 1, "segments": {"k": "new"}}': (202, 1),
        b'{"score": 1, "lable": 1}': (422, 0),
        b'{"score": 1}, {"score": 1}': (400, None),
    }

    partition = api.store.partitions(api.store.models.get("m"))[0]
    assert together(api, fine) == [(202, 1), (202, 2)] * 10
    assert read_partitions([partition])[0].appended < 10
    for body, answer in odd.items():
        assert together(api, [*fine, body]) == [(202, 1), (202, 2)] * 10 + [answer]
    api.feed([])
    assert api.read()["counts"]["tp"] == api.read()["rows"] == 1 + 30 * 6 + 5


def test_arrow_requests_that_are_pooled_each_get_their_own_answer(api):
    api.feed({"score": [1, 0], "label": [1, 0]})
    fine = [arrow({"score": [0.9], "label": [1]}), arrow({"score": [0.1, 0.1], "label": [0, 0]})] * 10
    odd = {
        arrow({"score": [0.9, np.nan], "label": [1, 1]}): (202, 1),
        arrow({"score": [0.9], "label": [2]}): (422, 0),
        arrow({"score": [0.9], "label": [1.0]}): (202, 1),
        arrow({"score": [0.9], "lable": [1]}): (422, None),
    }
    assert together(api, fine) == [(202, 1), (202, 2)] * 10
    assert read_partitions(api.store.partitions(api.store.models.get("m")))[0].appended < 10
    for body, answer in odd.items():
        assert together(api, [*fine, body]) == [(202, 1), (202, 2)] * 10 + [answer]
    api.feed([])
    assert api.read()["counts"] == {"tp": 1 + 50 + 2, "fp": 0, "fn": 0, "tn": 1 + 100, "unlabelled": 0}
