"""Misread live traffic shows in the warnings of the model and of its metrics, and sound traffic does not."""

import uuid
from dataclasses import replace

import numpy as np
import pytest

from recallwatch.inputs.plausibility import UNLIKELY, of_scores
from tests.support.in_process import running_api

RNG = np.random.default_rng(0)
SCORES = RNG.random(200).round(3)
LABELS = (RNG.random(200) < SCORES).astype(int).tolist()
CLASSES = [["a", "b", "c"][at % 3] for at in range(30)]


@pytest.fixture(scope="module")
def server():
    with running_api() as api:
        yield api


def binary(scores, **others):
    return {"score": scores.tolist(), "label": LABELS} | others


def warnings(server, model):
    found = server.get(f"/v1/models/{model}").json()["warnings"]
    assert server.read("metrics", model)["warnings"] == found
    return found


@pytest.mark.parametrize(
    ("events", "says"),
    [
        (binary(np.maximum(SCORES, 1 - SCORES)), "no score is under 0.5"),
        (binary(np.maximum(SCORES, 1 - SCORES), label=None), "no score is under 0.5"),
        (binary(1 - SCORES), "far worse than chance"),
        (binary(SCORES * 100), "another scale"),
        (binary(SCORES / 100), "another scale"),
        (binary(np.log(SCORES + 1e-4) - 1e-3), "another scale"),
        (binary(SCORES, segments={"country": ["Brazil", "BRAZIL"] * 100}), "'Brazil' and 'BRAZIL'"),
        ({"scores": {"0": [0.7] * 30, "1": [0.3] * 30}, "label": CLASSES}, "never among the scored"),
        ({"prediction": CLASSES, "label": [name.upper() for name in CLASSES]}, "'A' where the predictions have 'a'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_misreading_is_named(server, events, says):
    server.feed(events, model := uuid.uuid4().hex)
    assert says in warnings(server, model)[0]


def test_stored_labels_of_both_0_and_minus_one_are_named(server):
    """Such labels are refused when they are sent, but a store may hold them already."""
    server.feed(binary(SCORES), "minus")
    server.store.models.change("minus", lambda model: replace(model, negatives_seen=[-1, 0]))
    assert "both 0 and -1" in warnings(server, "minus")[0]


def test_ids_that_do_not_join_are_named_until_they_do(server):
    server.feed({"score": SCORES.tolist(), "id": list(range(200))}, "ids")
    server.label({"id": [f"tx-{at}" for at in range(20)], "label": LABELS[:20]}, "ids")
    assert "No label matches a prediction" in warnings(server, "ids")[0]
    server.label({"id": list(range(200)), "label": LABELS}, "ids")
    assert warnings(server, "ids") == []


def test_the_right_threshold_ends_the_warning(server):
    server.feed(binary(SCORES * 100), "scale")
    server.configure("scale", threshold=50)
    assert warnings(server, "scale") == []


def test_a_segment_of_high_scores_is_no_confidence(server):
    server.feed(binary(SCORES, segments={"band": np.where(SCORES < 0.5, "low", "high").tolist()}), "bands")
    assert server.read("metrics", "bands", segment="band:high")["warnings"] == []


@pytest.mark.parametrize("rate", [0.5, 0.05, 0.005])
@pytest.mark.parametrize("logits", [False, True])
def test_sound_traffic_raises_nothing(rate, logits):
    raised = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        margins = np.sort(rng.normal(np.log(rate / (1 - rate)), 2, rng.choice([10, 100, 1000])))
        positive = rng.random(margins.size) < (chance := 1 / (1 + np.exp(-margins)))
        rows = np.column_stack([positive, ~positive, 0 * positive]).astype(float)
        raised += any(one.chance < UNLIKELY for one in of_scores(margins if logits else chance, rows, 0.5))
    assert raised <= 1


def test_a_weight_of_zero_adds_no_point_to_the_curve(server):
    server.feed({"score": [0.2, 0.6, 0.2, 0.6, 0.9], "label": [0, 0, 1, 1, 1], "weight": [1, 1, 1, 2, 0]}, "zero")
    assert [point["threshold"] for point in server.read("curve", "zero")["points"]] == [0.6, 0.2]
