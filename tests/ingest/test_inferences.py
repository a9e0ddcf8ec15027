"""POST inferences: replies in the shapes that model servers give them."""

import gzip
import json
import time

import numpy as np
import pytest

from recallwatch.core.times import format_timestamp

RESPONSE, REQUEST = (f"org.kubeflow.serving.inference.{word}" for word in ("response", "request"))


def post(api, reply, headers=None, status=200, **params):
    body = reply if isinstance(reply, bytes) else json.dumps(reply)
    response = api.post("/v1/models/m/inferences", content=body, headers=headers, params={"wait": "true", **params})
    assert response.status_code == status, response.text
    return response.json()


def tensor(data, shape, datatype="FP64", name="out"):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def said(api, event_id):
    (prediction,) = api.read(f"events/{event_id}")["predictions"]
    return next(prediction[field] for field in ("score", "scores", "prediction") if prediction[field] is not None)


WIDENED = float(np.float32(0.7))
CLASSES = tensor([0, 1], [2, 1], "INT64", "predict")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ({"predictions": [[0.9, 0.1], [0.3, WIDENED]]}, [0.1, 0.7]),
        ({"predictions": [0, WIDENED]}, [0, 0.7]),
        ({"predictions": [[0.69999998807908], [0.2]]}, [0.69999998807908, 0.2]),  # no float32 is that
        ({"predictions": [0, 1]}, [0, 1]),
        ({"predictions": ["cat", "dog"]}, ["cat", "dog"]),
        ({"predictions": [[0.5, 0.25, 0.25]] * 2}, [{"0": 0.5, "1": 0.25, "2": 0.25}] * 2),
        ({"predictions": [{"classes": ["a", "b"], "scores": [WIDENED, 0.3]}] * 2}, [{"a": 0.7, "b": 0.3}] * 2),
        ({"outputs": [tensor([0.9, 0.1, 0.3, WIDENED], [2, 2], "FP32")]}, [0.1, 0.7]),
        ({"outputs": [tensor([[0.9, 0.1], [0.3, WIDENED]], [2, 2])]}, [0.1, WIDENED]),
        ({"outputs": [tensor([1, float(np.float16(0.9))], [2, 1], "FP16")]}, [1, 0.9]),
        ({"outputs": [CLASSES, tensor([0.2, 0.8], [2, 1])]}, [0.2, 0.8]),
        ({"outputs": [tensor([5.0, 6.0], [2]), tensor([0.2, 0.8], [2, 1], name="predict_proba")]}, [0.2, 0.8]),
        ({"outputs": [tensor(["cat", "dog"], [2, 1], "BYTES")]}, ["cat", "dog"]),
        ({"outputs": [tensor(["16:9", "4:3"], [2], "BYTES")]}, ["16:9", "4:3"]),
        ({"outputs": [tensor([0, 1], [2], "INT64")]}, [0, 1]),
        ({"outputs": [tensor(["0.900000:0", "0.100000:1", "0.700000:1", "0.300000:0"], [2, 2], "BYTES")]}, [0.1, 0.7]),
    ],
)
def test_each_shape_of_reply_gives_its_rows(api, reply, expected):
    assert post(api, reply | {"id": "a", "parameters": {}})["accepted"] == 2
    assert [said(api, "a:0"), said(api, "a:1")] == expected


def test_the_loggers_events_give_the_id_and_time_and_its_requests_are_dropped(api):
    moment = format_timestamp(time.time() - 600)
    headers = {"Ce-Id": "tx-1", "Ce-Time": moment.replace("Z", ".435513493Z"), "Ce-Specversion": "1.0"}
    headers["Content-Type"] = "application/x-www-form-urlencoded"  # that of the caller's request
    assert post(api, b"\x89PNG" * 500_000, headers | {"Ce-Type": REQUEST})["accepted"] == 0
    assert api.get("/v1/models/m").status_code == 404
    reply = {"model_version": "3", "outputs": [tensor([0.2, 0.8], [1, 2])]}
    for _ in range(2):
        post(api, reply, headers | {"Ce-Type": RESPONSE})
    (prediction,) = api.read("events/tx-1")["predictions"]
    assert (prediction["score"], prediction["version"], prediction["timestamp"]) == (0.8, "3", moment)
    assert api.read()["rows"] == 1


def test_labels_join_by_the_callers_id_and_not_by_the_one_that_the_logger_made_up(api):
    made_up = "0b5e3c1e-6f0a-4c57-9d55-1a2b3c4d5e6f"
    reply = {"id": "tx-1", "outputs": [tensor([0.2, 0.8], [1, 2])]}
    post(api, reply, {"Ce-Id": made_up, "Ce-Type": RESPONSE})
    post(api, {"specversion": "1.0", "id": made_up, "type": RESPONSE, "data": reply | {"id": "tx-2"}})
    api.label([{"id": "tx-1", "label": 1}, {"id": "tx-2", "label": 1}])
    assert api.read()["counts"] == {"tp": 2, "fp": 0, "fn": 0, "tn": 0, "unlabelled": 0}


@pytest.mark.parametrize("settings", [{}, {"task": "binary"}])
def test_two_floats_in_one_dimension_are_refused_until_the_caller_says_what_they_are(api, settings):
    api.configure(**settings)
    reply = {"outputs": [tensor([0.07, 0.93], [2], "FP32")]}
    assert "?batched=true for the first, or ?batched=false" in post(api, reply, status=422)["detail"]
    assert post(api, reply | {"id": "one"}, batched="false")["accepted"] == 1
    assert post(api, reply | {"id": "two"}, batched="true")["accepted"] == 2
    assert [said(api, id) for id in ("one", "two:0", "two:1")] == [0.93, 0.07, 0.93]


@pytest.mark.parametrize(
    ("settings", "data", "expected"),
    [
        ({"classes": ["x", "y", "z"]}, [0.5, 0.25, 0.25], {"a": {"x": 0.5, "y": 0.25, "z": 0.25}}),
        ({"task": "binary"}, [0.5, 0.25, 0.25], {"a:0": 0.5, "a:1": 0.25, "a:2": 0.25}),
        ({}, ["0.930000:1:fraud", "0.070000:0:ok"], {"a": {"ok": 0.07, "fraud": 0.93}}),
        ({"task": "binary"}, ["0.930000:1:fraud", "0.070000:0:ok"], {"a": 0.93}),
        ({"positive_label": "fraud", "negative_label": "ok"}, ["0.930000:0:fraud", "0.070000:1:ok"], {"a": 0.93}),
        ({"task": "multiclass"}, ["0.93:1:fraud"], {"a": {"fraud": 0.93}}),
        ({"task": "multiclass"}, ["10:2:ratio 4:3", "5:1:b"], {"a": {"ratio 4:3": 10, "b": 5}}),
        ({"classes": ["x", "y", "z"]}, ["0.600000:2", "0.300000:0"], {"a": {"z": 0.6, "x": 0.3}}),
    ],
)
def test_an_output_of_one_dimension_is_read_where_it_has_one_reading(api, settings, data, expected):
    api.configure(**settings)
    output = tensor(data, [len(data)], "BYTES" if isinstance(data[0], str) else "FP32")
    assert post(api, {"id": "a", "outputs": [output]})["accepted"] == len(expected)
    assert {id: said(api, id) for id in expected} == expected


@pytest.mark.parametrize("data", [["0.93:1:fraud"], ["0.070000:0"], ["0.500000:1", "0.200000:0"]])
def test_tritons_top_classes_are_refused_where_they_could_be_any_models(api, data):
    refusal = post(api, {"outputs": [tensor(data, [1, len(data)], "BYTES")]}, status=422)
    assert "without `classification`" in refusal["detail"]


def test_a_cloud_event_may_come_whole_in_the_body(api):
    event = {"specversion": "1.0", "id": "tx-1", "data": {"predictions": [0.8]}}
    assert post(api, event | {"type": REQUEST, "data": {"instances": [[1]]}})["accepted"] == 0
    post(api, gzip.compress(json.dumps(event | {"type": RESPONSE}).encode()), version="v7")
    assert api.read("events/tx-1")["predictions"][0]["version"] == "v7"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"classes": ["dog", "cat"]}, {"dog": 0.2, "cat": 0.8}),
        ({"positive_label": "fraud", "negative_label": "ok"}, 0.8),
        ({"positive_label": 0, "negative_label": 1}, 0.2),
        ({"positive_label": 2, "negative_label": 1}, 0.8),
        ({"positive_label": -1, "negative_label": 1}, 0.2),
    ],
)
def test_the_models_settings_name_the_columns(api, settings, expected):
    api.configure(**settings)
    post(api, {"id": "a", "predictions": [[0.2, 0.8]]})
    assert said(api, "a") == expected


def test_a_bad_row_costs_no_other_and_a_key_counts_once(api):
    reply = {"predictions": [[0.2, 0.8], [float("nan")] * 2, [None, 0.5], []]}
    for _ in range(2):
        answer = post(api, reply, {"Idempotency-Key": "k"})
        assert (answer["accepted"], [error["index"] for error in answer["errors"]]) == (1, [1, 2, 3])
    assert api.read()["rows"] == 1


def test_what_cannot_be_read_is_refused_with_the_cause(api):
    api.configure(classes=["a", "b", "c"])
    two = {"outputs": [tensor([0.1], [1], name="x"), tensor([0.1, 0.2, 0.7], [1, 3], name="y")]}
    for reply, status, cause in [
        (b"\x00\x01", 400, "not JSON"),
        ({"instances": [[1]]}, 422, "not a model server's reply"),
        (two, 422, "?output=NAME; the reply has 'x', 'y'"),
        ({"outputs": [tensor([0.1], [2, 2])]}, 422, "cannot have 1 values"),
        ({"outputs": [tensor([0.1] * 4, [1, 2, 2])]}, 422, "not one row of scores"),
        ({"outputs": [{"name": "x", "shape": [1]}]}, 422, "`data`"),
        ({"predictions": [[0.5, 0.5]]}, 422, "2 scores, and the model has 3"),
        ({"predictions": ["a"], "id": ["x"]}, 422, "`id` must be"),
        ({"predictions": [0] * 100_001}, 413, "100000 rows"),
        (b" " * (5 << 20), 413, "at most"),
    ]:
        assert cause in post(api, reply, status=status)["detail"]
    assert post(api, two, output="y")["accepted"] == api.read()["rows"] == 1
