"""What a request may look like, and what a wrong one is told."""

import asyncio
import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import httpx
import numpy as np
import pyarrow as pa
import pytest

from recallwatch.ingest import bodies
from recallwatch.settings import Settings
from tests.support.in_process import running_api
from tests.support.request_bodies import COLUMNS, EVENTS, LINES, ROWS, arrow, post


def test_every_body_shape_counts_the_same(api):
    shapes = [json.dumps(ROWS), json.dumps(ROWS, indent=2), json.dumps(COLUMNS), LINES, LINES.replace("\n", "\r\n\r\n")]
    sent = [text.encode(encoding) for text in shapes for encoding in ("utf-8", "utf-8-sig", "utf-16")]
    sent += [arrow(COLUMNS), arrow(COLUMNS, chunk=1), arrow(COLUMNS | {"label": [True, False, True]})]
    sent += [gzip.compress(body) for body in sent[::3]]
    for body in sent:
        assert post(api, body).json()["accepted"] == 3, body
    assert api.read()["counts"] == {"tp": len(sent), "fp": len(sent), "fn": len(sent), "tn": 0, "unlabelled": 0}


@pytest.mark.parametrize("score", [np.float32([0.7]), np.float16([0.9]), [Decimal("0.7")]])
def test_a_narrow_float_means_its_shortest_decimal(api, score):
    post(api, arrow({"score": score, "label": [1]}))
    assert api.read("curve")["points"][0]["threshold"] == float(str(score[0]))


def test_arrow_columns_of_every_kind_read_as_their_json_twins(api):
    when = datetime(2024, 3, 1, 10, tzinfo=UTC)
    body = {
        "id": pa.array(["x", "y"], pa.string_view()),
        "scores": pa.array([{"a": 0.7, "b": None}, {"a": 0.1, "b": 0.2}], pa.struct({"a": "float32", "b": "float64"})),
        "label": pa.array([["a"], None]),
        "timestamp": pa.array([when, None], pa.timestamp("ns", "Asia/Tokyo")),
        "version": pa.array(["v1", None]).dictionary_encode(),
        "segments": pa.array([[("country", "BR")], None], pa.map_(pa.string(), pa.string())),
        "weight": pa.array([2, None]),
    }
    assert post(api, arrow(body)).json()["accepted"] == 2
    trace = api.read("events/x")
    (prediction,) = trace["predictions"]
    assert (trace["label"], prediction["scores"], prediction["segments"]) == (["a"], {"a": 0.7}, {"country": "BR"})
    assert (prediction["timestamp"], prediction["version"], prediction["weight"]) == ("2024-03-01T10:00:00Z", "v1", 2)
    assert api.read()["label_status"]["waiting"] == 1


BAD_ROWS = [
    ('{"score": NaN}', "score"),
    ('{"score": 1e999}', "score"),
    ('{"score": ' + "9" * 5000 + "}", "score"),
    ('{"score": "0.5"}', "score"),
    ('{"score": true}', "score"),
    ('{"label": 1}', "score"),
    ('{"score": 1, "label": 0.5}', "label"),
    ('{"score": 1, "label": 2}', "label"),
    ('{"score": 1, "label": "maybe"}', "label"),
    ('{"score": 1, "label": Infinity}', "label"),
    ('{"score": 1, "label": [1]}', "label"),
    ('{"score": 1, "lable": 1}', "lable"),
    ('{"score": 1, "timestamp": 20240301}', "timestamp"),
    ('{"score": 1, "timestamp": "03/01/2024"}', "timestamp"),
    ('{"score": 1, "timestamp": "2024-02-30"}', "timestamp"),
    ('{"score": 1, "timestamp": "2999-01-01"}', "timestamp"),
    ('{"score": 1, "id": 1.5}', "id"),
    ('{"score": 1, "id": "\\ud800"}', "id"),
    ('{"score": 1, "version": {}}', "version"),
    ('{"score": 1, "segments": {"a": 1.5}}', "segments"),
    ('{"score": 1, "segments": "BR"}', "segments"),
    ('{"score": 1, "weight": -1}', "weight"),
    ('{"score": 1, "observable": "maybe"}', "observable"),
    ('{"scores": {"a": 1}}', "scores"),
    ("17", None),
]


@pytest.mark.parametrize("join", [lambda rows: f"[{','.join(rows)}]", "\n".join], ids=["array", "lines"])
def test_a_bad_row_is_named_and_does_not_cost_its_neighbours(api, join):
    rows = [text for bad, _ in BAD_ROWS for text in ('{"score": 0.9, "label": 1}', bad)]
    reply = post(api, join(rows)).json()
    assert [(error["index"], error["field"]) for error in reply["errors"]] == [
        (2 * at + 1, field) for at, (_, field) in enumerate(BAD_ROWS)
    ]
    assert reply["accepted"] == reply["rejected"] == api.read()["counts"]["tp"] == api.read()["rows"] == len(BAD_ROWS)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\n \n"])
def test_lines_may_end_in_any_way_and_bring_a_field_late(api, end):
    rows = [{"score": 0.9, "id": number} for number in range(100)] + [{"score": 0.1, "label": 1}]
    labels = [{"id": number, "label": number % 2} for number in range(100)]
    post(api, end.join(map(json.dumps, rows)))
    post(api, end.join(map(json.dumps, labels)) + end, "/v1/models/m/labels")
    assert api.read()["counts"] == {"tp": 50, "fp": 50, "fn": 1, "tn": 0, "unlabelled": 0}


def test_a_line_that_is_not_json_costs_only_itself(api):
    reply = post(api, b'{"score": 0.\n{"score": 1, "id": "\xff"}\n' + LINES.encode()).json()
    assert (reply["accepted"], [error["index"] for error in reply["errors"]]) == (3, [0, 1])


@pytest.mark.parametrize(
    ("body", "params", "status", "says"),
    [
        (b"", {}, 400, "empty"),
        (b"score,label\n0.9,1\n", {}, 400, "recallwatch import"),
        (b'[\n{"score": 1},\n{"score": 1}\n', {}, 400, "line 4"),
        (b"[" * 100_000, {}, 400, "nested"),
        (gzip.compress(b"[]")[:-3], {}, 400, "gzip"),
        (arrow(COLUMNS)[:-30], {}, 400, "Arrow"),
        (arrow(COLUMNS, compression="zstd"), {}, 422, "compressed"),
        (arrow({"score": pa.nulls(10**9)}), {}, 413, "rows"),
        (b"17", {}, 422, "object"),
        (b'{"score": 1, "lable": 1}', {}, 422, "did you mean 'label'"),
        (b'{"score": [1, 2], "label": [1]}', {}, 422, "make them equal"),
        (b'[{"score": 1}, {"score": null}]', {"strict": "true"}, 422, "row 1"),
        (b'{"score": 1}', {"stric": "true"}, 422, "unknown parameter"),
        (b'{"score": 1, "label": "cat"}', {}, 422, "positive_label"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refused_request_names_the_mend_and_stores_nothing(body, params, status, says):
    with running_api(workers=0) as api:
        response = post(api, body, **params)
        assert (response.status_code, response.headers["content-type"]) == (status, "application/problem+json")
        assert says in response.json()["detail"]
        assert list(api.store.connection.scan("*")) == []


def test_size_limits_hold_after_decompression():
    with running_api(workers=0, max_body_bytes=2000, max_rows=10) as api:
        for body in (b" " * 2001, gzip.compress(b" " * 2001), iter([b" " * 1500] * 2), json.dumps(ROWS * 4)):
            assert post(api, body).status_code == 413
        assert api.put("/v1/models/m", content=b" " * 2_000_000).status_code == 413


def test_the_spellings_of_a_label(api):
    api.configure(positive_label="spam", negative_label="ham")
    positives, negatives = [1, 1.0, True, "1", "1.0", "TRUE", "spam"], [0, -1, 0.0, False, "-1", "False", "ham"]
    api.feed([{"score": 1, "label": label} for label in positives + negatives])
    assert (api.read()["counts"]["tp"], api.read()["counts"]["fp"]) == (7, 7)

    api.configure("coded", positive_label=2, negative_label=1)
    assert api.feed({"score": [1, 1, 1, 1], "label": [2, "2", 1, 0]}, "coded")["rejected"] == 1
    assert api.read(model="coded")["precision"] == pytest.approx(2 / 3)


def test_the_spellings_of_a_timestamp(api):
    same = ["2024-03-01T00:00:00Z", "2024-03-01 00:00:00.000", "2024-03-01", "2024-02-29t21:00:00-03:00"]
    same += [1709251200, 1709251200000, 1709251200.25, "2024-03-01 00:00:00 UTC", "1709251200"]
    api.feed([{"score": 1, "timestamp": timestamp} for timestamp in [*same, "1920-09-26", "0001-01-01"]])
    assert api.read(start="2024-03-01", end="2024-03-02")["rows"] == len(same)
    assert api.read(start="1920-09-26", end="1920-09-27")["rows"] == 1
    assert api.read(window="all")["rows"] == len(same) + 2


@pytest.mark.parametrize("dtype", ["f8", "i1", "u2", "i4", "u8"])
@pytest.mark.parametrize("chunk", [None, 4])
def test_arrow_streams_with_the_same_headers_each_give_their_own_values(dtype, chunk):
    random = np.random.default_rng(0)
    for rows in [1, 5, 8, 9] * 3:
        label = pa.array(random.integers(0, 100, rows).astype(dtype), mask=random.random(rows) < 0.1)
        sent = {"label": label, "score": pa.array(random.random(rows))}
        columns = bodies.read(arrow(sent, chunk), bodies.EVENTS, False, Settings())
        assert {name: columns.values(name) for name in sent} == {name: sent[name].to_pylist() for name in sent}


def test_a_full_backlog_refuses_one_model_and_stores_nothing_of_the_request():
    with running_api(workers=0, max_backlog_bytes=500, wait_seconds=0.01) as api:
        api.configure(partitions=2)
        assert post(api, json.dumps(ROWS * 20)).json()["counted"] is False
        response = post(api, json.dumps([{"score": 1, "id": at} for at in range(20)]))
        assert (response.status_code, response.headers["retry-after"]) == (429, "1")
        assert api.get("/v1/models/m").json()["backlog"] == 1
        assert post(api, LINES, "/v1/models/other/events").status_code == 202
        assert "no worker" in api.get("/readyz").json()["detail"]


@pytest.mark.parametrize(("whole", "status"), [(True, 202), (False, 503)])
def test_a_request_cut_short_by_a_shutdown_is_told_whether_it_was_stored(whole, status):
    async def body():
        yield LINES.encode()
        reached.set()
        await asyncio.sleep(0 if whole else 60)

    async def cancelled(api):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(api.app), base_url="http://127.0.0.1") as client:
            posting = asyncio.create_task(client.post(f"{EVENTS}?wait=true", content=body()))
            await reached.wait()
            while whole and "_counted" not in awaited(posting):
                await asyncio.sleep(0.01)
            posting.cancel()  # as uvicorn does
            return await posting

    def awaited(task):
        coroutine = task.get_coro()
        while coroutine := getattr(coroutine, "cr_await", None):
            yield getattr(coroutine, "__name__", None)

    reached = asyncio.Event()
    with running_api(workers=0) as api:
        response = api.portal.call(cancelled, api)
        assert (response.status_code, response.json().get("counted")) == (status, False if whole else None)
        assert api.get("/v1/models/m").json().get("backlog", 0) == whole


def test_a_server_in_memory_says_so_in_every_reply(api):
    for response in (post(api, LINES), post(api, b""), api.get("/readyz"), api.get("/v1/models/m/metrics")):
        assert response.json()["durable"] is False
        assert "redis-server" in response.json()["notice"]
