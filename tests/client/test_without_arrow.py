"""A bulk call means the same, and gets the same errors, whether its rows go as Arrow or as JSON."""

import math
import sys
from datetime import UTC, datetime
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
import pytest

from recallwatch.client import Rejected, batches, columns
from recallwatch.inputs.score_lists import binary_scores, pair_scale

IDS, NAN, CLASSES = ["a", "b", "c"], math.nan, ["x", "y", "z"]
SCORES, MATRIX = [0.7, 0.2, 0.9], [[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]]
TIMES = pd.Series(pd.to_datetime(["2024-03-01 10:00:00.25", "2024-03-02 00:00:00.00", "2200-01-01 00:00:00.00"]))
WHEN = datetime(2024, 3, 1, tzinfo=UTC)
LISTS = {
    "bad rows": {"scores": [0.7, None, 1], "labels": [1, 0, 7], "weights": [2, 1, 0.5], "amounts": 3},
    "mixed": {
        "scores": SCORES,
        "labels": [True, "0", NAN],
        "segments": {"os": ["ios", 7, None], "tier": 1.0},
        "version": 2,
    },
    "matrix": {"scores": MATRIX, "labels": [[1, 0, 0], [0, 0, 1], [None] * 3], "classes": CLASSES},
    "by class": {"scores": [{"x": 0.9, "y": 0.8}] * 3, "labels": [{"x": 1}, {}, None], "judge": {"y": [1, None, 0]}},
    "top class": {"scores": [{"label": name, "score": 0.9} for name in ("POSITIVE", "NEGATIVE", "NEGATIVE")]},
    "sparse": {"scores": [{f"c{at}": 0.9} for at in range(5)] + [None], "ids": [*IDS, "d", "e", "f"]},
    "no scores": {"predictions": [["x", "y"], [], ["y"]], "labels": [["x"], ["y"], None]},
    "long integers": {"scores": SCORES, "segments": {"account": [2**70, 2, 3]}},
    "lost digits": {"scores": SCORES, "ids": [1e18, None, 3]},
    "ragged": {"scores": [[0.1, 0.9], [0.5], [1, 0]]},
    "no good row": {"scores": ["high"] * 3},
}
ARRAYS = {
    "narrow": {"scores": np.float32(SCORES), "labels": np.array([1, NAN, 0]), "weights": np.array([1, 1, np.inf])},
    "matrix": {
        "scores": np.float32(MATRIX),
        "labels": np.eye(3),
        "classes": np.array(CLASSES),
        "ids": np.array(IDS, "S"),
    },
    "times": {"scores": np.float16(SCORES), "timestamps": TIMES.to_numpy(), "labels": np.array([1, 0.5, 0])},
    "pandas": {
        "scores": pd.Series([0.7, None, 0.9], dtype="Float32"),
        "labels": pd.Series([1, 0, None], dtype="Int64"),
        "timestamps": TIMES.dt.tz_localize("Asia/Tokyo"),
        "segments": pd.DataFrame({"os": pd.Categorical(["ios", None, "web"]), "day": TIMES}),
        "amounts": pd.Series([Decimal("1.50"), None, Decimal(2)]),
    },
    "lost digits": {"scores": SCORES, "ids": np.float32([2**25, 1, 2])},
}
CASES = {f"lists, {name}": case for name, case in LISTS.items()}
CASES |= {f"arrays, {name}": case for name, case in ARRAYS.items()}


def outcome(sdk, case):
    try:
        reply = sdk.send(**{"ids": IDS, "timestamps": WHEN} | case)
    except Rejected as error:
        return error.detail, error.errors
    metrics = sdk.metrics(window="all").model_dump(include={"task", "rows", "counts", "classes", "average_precision"})
    trace = sdk.trace("a").model_dump(include={"predictions", "label", "judge"})
    sdk.delete_model()
    return reply, metrics, trace


@pytest.mark.parametrize("name", CASES)
def test_a_call_has_the_same_outcome_without_pyarrow(sdk, monkeypatch, name):
    with_arrow = outcome(sdk, CASES[name])
    monkeypatch.setattr(columns, "arrow", lambda: None)
    if name.startswith("lists"):
        monkeypatch.setitem(sys.modules, "numpy", None)
    assert outcome(sdk, CASES[name]) == with_arrow


@pytest.mark.parametrize("field", ["weight", "amount"])
@pytest.mark.parametrize("infinity", [math.inf, np.float32("-inf")])
def test_an_infinity_costs_its_row_and_never_passes_for_a_missing_value(sdk, monkeypatch, field, infinity):
    sdk.configure(task="binary")

    def rejected(column):
        return [error.index for error in sdk.send(SCORES, **{f"{field}s": column}).errors]

    assert rejected(np.array([1, infinity, 1])) == rejected([1, infinity, 1]) == [1]
    monkeypatch.setattr(columns, "arrow", lambda: None)
    assert rejected([1, infinity, 1]) == [1]
    sdk.log(0.9, **{field: infinity})
    assert sdk.flush() and sdk.stats.rejected == 1


@pytest.mark.parametrize("labels", [[1, math.inf, 0], np.array([1, math.inf, 0])])
def test_an_infinite_label_is_refused_by_name(sdk, labels):
    with pytest.raises(Rejected, match="label: an infinity"):
        sdk.send(SCORES, labels)


def test_late_answers_keep_their_place_across_json_batches(sdk, monkeypatch):
    monkeypatch.setattr(columns, "arrow", lambda: None)
    monkeypatch.setattr(batches, "BATCH_ROWS", 2)
    sdk.configure(task="multilabel")
    with pytest.raises(Rejected, match="must be a list"):  # and they are not taken for the classes of one event
        sdk.send(predictions=["x", "y", "x"])
    sdk.send({"x": SCORES, "y": SCORES}, ids=IDS, wait=False)
    reply = sdk.send_labels(IDS, [[1, None], [0, 1], [None, None]], classes=["x", "y"])
    assert ([error.index for error in reply.errors], sdk.trace("a").label) == ([2], {"x": True})


def test_a_polars_column_names_the_package_that_it_needs(sdk, monkeypatch):
    monkeypatch.setattr(columns, "arrow", lambda: None)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    with pytest.raises(ModuleNotFoundError, match="pip install pyarrow"):
        sdk.send(pl.Series(SCORES))


def test_pairs_of_scores_are_read_alike_from_lists_and_from_arrays():
    for one, other in product([NAN, math.inf, -800.0, 0.0, 0.1, 0.5, 0.9, 10.0, 90.0], repeat=2):
        arrays = np.array([one]), np.array([other])
        assert pair_scale([one], [other]) == pair_scale(*arrays)
        for scale in (None, "probability", "percent", "logit"):
            np.testing.assert_allclose(binary_scores([one], [other], scale), binary_scores(*arrays, scale), 1e-15)
