"""`Client.send` with the columns that warehouses, polars and model pipelines give."""

import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy.special import logit

SCORES, LABELS = [0.9, 0.8, 0.7, 0.6, 0.4, 0.3, 0.2, 0.1], [1, 1, 0, 1, 1, 0, 0, 0]
PAIRS = [[round(1 - score, 2), score] for score in SCORES]
NAMED = [[{"label": "NEGATIVE", "score": low}, {"label": "POSITIVE", "score": high}] for low, high in PAIRS]
FORMS = {
    "pandas lists": pd.Series(PAIRS),
    "pandas float32 arrays": pd.Series(list(np.float32(PAIRS))),
    "text from a CSV file": pd.Series(map(str, PAIRS)),
    "polars float32 lists": pl.Series(PAIRS, dtype=pl.List(pl.Float32)),
    "Spark vectors": pa.array([{"type": 1, "values": pair} for pair in PAIRS]),
    "a pipeline's lists": NAMED,
    "a pipeline's top class": [max(row, key=lambda item: item["score"]) for row in NAMED],
    "logits": pd.Series([[1.0, 1 + logit(score + 1e-9)] for score in SCORES]),
}


@pytest.mark.parametrize("form", FORMS)
def test_scores_in_a_list_are_a_binary_models(sdk, form):
    sdk.send(FORMS[form], LABELS)
    assert (sdk.metrics().recall, sdk.metrics().average_precision) == (0.75, pytest.approx(0.8875))
    assert sdk.metrics(threshold=0.7).counts.fp == 1


def test_a_matrix_of_two_logits_gives_its_softmax(sdk):
    sdk.send(np.array([[2.0, 1.0], [-1.0, 0.3]]), [0, 1])
    assert (sdk.info().task, sdk.metrics().precision, sdk.metrics().recall) == ("binary", 1, 1)


@pytest.mark.parametrize(
    "make", [lambda at: uuid.UUID(int=at), lambda at: Decimal(10**25 + at)], ids=["uuid", "decimal"]
)
def test_warehouse_ids_join_their_text(sdk, make):
    ids = pd.Series(map(make, range(8)))
    sdk.send(SCORES, ids=ids)
    sdk.send_labels(list(map(str, ids)), LABELS)
    assert sdk.metrics().recall == 0.75


@pytest.mark.parametrize("kind", [pl.DataFrame, pa.table])
def test_columns_and_segments_of_other_frames(sdk, kind):
    frame = kind({"score": [0.9, 0.1], "label": [1, None], "id": [10**18 + 1, None], "os": ["ios", None]})
    sdk.send(frame["score"], frame["label"], ids=frame["id"], segments=frame.select(["os"]))
    assert sdk.trace(10**18 + 1).predictions[0].segments == {"os": "ios"}
    assert sdk.metrics().counts.unlabelled == 1


def test_replace_mends_a_score_and_a_label_of_the_same_time(sdk):
    for score, label, replace in ((0.1, 0, False), (0.9, 1, True)):
        sdk.send([score], ids=["a"], replace=replace)
        sdk.send_labels(["a"], [label], timestamps="2026-01-02", replace=replace)
    assert (sdk.metrics().rows, sdk.metrics().counts.tp) == (1, 1)


@pytest.mark.parametrize("shape", [list, pd.Series])
def test_two_percentages_keep_their_scale(sdk, shape):
    sdk.configure(task="binary", threshold=50)
    sdk.send(shape([[10.0, 90.0], [80.0, 20.0], [45.0, 55.0]]), [1, 0, 1])
    assert (sdk.metrics().recall, sdk.metrics().precision) == (1, 1)
