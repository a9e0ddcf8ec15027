"""What ML tools really send to the API is counted rightly, warned of, or refused."""

import io
import json
import uuid
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recallwatch.client.arrays import to_stream
from tests.support.in_process import running_api


@pytest.fixture(scope="module")
def server():
    with running_api() as api:
        yield api


@pytest.fixture
def model(server):
    class Model:
        name = uuid.uuid4().hex

        def post(self, body, route="events"):
            body = to_stream(body) if isinstance(body, pa.Table) else body
            body = body if isinstance(body, bytes) else json.dumps(body)  # with NaN, as Python writes it
            return server.post(f"/v1/models/{self.name}/{route}?wait=true", content=body).json()

        def read(self, route="metrics", **params):
            return server.read(route, self.name, **params)

        def configure(self, **settings):
            server.configure(self.name, **settings)

    return Model()


def scored(*rows):
    return [{"scores": dict(zip("012", scores, strict=False)), "label": label} for scores, label in rows]


@pytest.mark.parametrize("flag", [int, float, bool])
def test_multi_hot_labels_name_the_numbered_classes(model, flag):
    rows = [([0.1, 0.2, 0.8], [0, 0, 1]), ([0.7, 0.3, 0.9], [1, 0, 1]), ([0.1, 0.7, 0.2], [0, 1, 0])]
    for scores, flags in rows:
        model.post(scored((scores, list(map(flag, flags)))))
    assert (model.read()["recall"], model.read()["precision"]) == (1, 1)


def test_one_hot_labels_name_one_class_of_a_multiclass_model(model):
    model.configure(task="multiclass")
    reply = model.post(scored(([0.2, 0.8], [0, 1]), ([0.6, 0.4], [0, 1]), ([0.6, 0.4], [1, 1])))
    assert (reply["rejected"], model.read()["accuracy"]) == (1, 0.5)


@pytest.mark.parametrize("label", [[0, 1], [1, 1]])
def test_indicators_beside_named_classes_are_refused(model, label):
    assert "which class is which" in model.post([{"scores": {"cat": 0.1, "dog": 0.9}, "label": label}])["detail"]


def test_lists_of_class_numbers_are_still_classes(model):
    model.post(scored(([0.9, 0.8, 0.1], [0, 1]), ([0.9, 0.8, 0.1], [1, 0])))
    model.post(scored(([0.1, 0.8, 0.1], [1, 1])))
    assert (model.read()["recall"], model.read()["precision"]) == (1, 1)


def test_whole_floats_are_integers_and_nan_is_no_value(model):
    rows = {"score": [0.9, 0.2, 0.7], "id": [101, 102, np.nan], "label": [np.nan] * 3, "version": 2.0}
    assert model.post(rows | {"segments": {"tier": [1.0, np.nan, 2.0]}})["accepted"] == 3
    reply = model.post([{"id": at, "label": 1.0} for at in (101.0, 102.0, np.nan, 1e17)], "labels")
    assert ["needs the `id`" in reply["errors"][0]["detail"], "lost digits" in reply["errors"][1]["detail"]] == [1, 1]
    assert model.read(version="2")["counts"] == {"tp": 1, "fp": 0, "fn": 1, "tn": 0, "unlabelled": 1}
    assert model.read(segment="tier:1")["rows"] == 1


def test_ids_that_are_text_stay_apart_with_a_warning(model):
    assert "joins only the same text" in model.post({"score": [0.9, 0.1], "id": ["1.0", "1"]})["warnings"][0]
    assert model.read()["rows"] == 2


@pytest.mark.parametrize(("scored_as", "label"), [("{}", "{}.0"), ("{}.0", "{}"), ("LABEL_{}", "{}")])
def test_a_class_number_spelled_another_way_is_that_class(model, scored_as, label):
    for true in range(3):
        scores = {scored_as.format(at): 0.8 if at == true else 0.1 for at in range(3)}
        assert "was counted as" in model.post([{"scores": scores, "label": label.format(true)}])["warnings"][0]
    assert (model.read()["recall"], len(model.read()["classes"])) == (1, 3)


def test_two_spellings_that_are_both_predicted_stay_two_classes(model):
    model.post({"prediction": ["7", "007", "7.0"], "label": ["7.0", "007", "7"]})
    assert model.read()["accuracy"] == pytest.approx(1 / 3)


def test_a_nan_class_is_no_label_and_no_prediction(model):
    reply = model.post({"prediction": [2.0, 1.0, np.nan], "label": [2.0, np.nan, 1.0]})
    assert (reply["rejected"], model.read()["rows"], model.read()["accuracy"]) == (1, 2, 1)


@pytest.mark.parametrize("pair", ["yes no", "POSITIVE NEGATIVE", "LABEL_1 LABEL_0", "1.00 0.00"])
def test_a_score_takes_the_labels_that_import_takes(model, pair):
    model.post({"score": [0.9, 0.1, 0.5], "label": [*pair.split(), "nan"]})
    assert model.read()["counts"] == {"tp": 1, "fp": 0, "fn": 0, "tn": 1, "unlabelled": 1}


def test_words_give_way_to_the_models_own_labels(model):
    model.configure(positive_label="LABEL_0")
    assert model.post({"score": [0.9, 0.1], "label": ["LABEL_0", "LABEL_1"]})["rejected"] == 1


def test_predicted_words_are_still_classes(model):
    model.post({"prediction": ["positive", "negative"], "label": ["positive", "negative"]})
    assert model.post({"prediction": ["neutral"], "label": ["neutral"]})["accepted"] == 1


@pytest.mark.parametrize("minus_one", [-1, -1.0, "-1"])
def test_minus_one_beside_zero_is_warned_of_across_requests(model, minus_one):
    assert "warnings" not in model.post({"score": [0.9, 0.1], "label": [1, 0]})
    assert "both 0 and -1" in model.post({"score": [0.95], "label": [minus_one]})["warnings"][0]
    model.configure(negative_label=-1)
    assert "warnings" not in model.post({"score": [0.95], "label": [minus_one]})


@pytest.mark.parametrize("shape", [dict, pa.table])
@pytest.mark.parametrize("labels", [(0, -1), (-1, 0)])
def test_minus_one_and_zero_are_noticed_in_either_order_and_shape(model, shape, labels):
    first, second = (shape({"score": [0.9, 0.1], "label": [1, label]}) for label in labels)
    assert "warnings" not in model.post(first)
    model.post(second)
    assert any("both 0 and -1" in warning for warning in model.read()["warnings"])


def test_minus_one_alone_is_a_plain_negative(model):
    assert "warnings" not in model.post(pa.table({"score": [0.9, 0.1], "label": [1, -1]}))


@pytest.mark.parametrize("time", [None, "2026-01-02"])
@pytest.mark.parametrize("labels", [[0, 1], [1, None, 0, 1], [["a"], ["a", "b"]]])
def test_of_two_labels_in_one_request_the_later_row_wins(model, labels, time):
    model.post([{"id": 7, "prediction": labels[0]}])
    assert model.post({"id": [7] * len(labels), "label": labels, "timestamp": time}, "labels")["rejected"] == 0
    assert model.read("events/7")["label"] == labels[-1]


def test_a_later_time_still_beats_a_later_row(model):
    model.post([{"id": 7, "score": 0.9}])
    model.post({"id": [7, 7], "label": [1, 0], "timestamp": ["2026-01-03", "2026-01-02"]}, "labels")
    assert model.read("events/7")["label"] == 1


ID = uuid.UUID(int=2**100)


@pytest.mark.parametrize(
    ("ids", "text"),
    [
        (pa.array([Decimal(10**30 + 1)], pa.decimal128(38, 0)), str(10**30 + 1)),
        (pa.array([Decimal(101)], pa.decimal128(38, 9)), "101"),
        (pa.array([ID.bytes], pa.uuid()), str(ID)),
        (pa.array([b"tx-1"]), "tx-1"),
        (pa.array([101.0], pa.float32()), "101"),
    ],
)
def test_warehouse_ids_join_their_text(model, ids, text):
    model.post(pa.table({"score": pa.array([Decimal("0.70")]), "id": ids}))
    model.post([{"id": text, "label": 1}], "labels")
    assert model.read(threshold=0.7)["recall"] == 1


def test_ids_too_long_for_a_float32_are_refused(model):
    assert "lost digits" in model.post(pa.table({"score": [0.9], "id": pa.array([2e7], pa.float32())}))["detail"]


@pytest.mark.parametrize("index", [[5, 3], ["b", "a"]])
def test_an_arrow_file_from_pandas_is_read_without_its_index(model, index):
    table, file = pa.table(pd.DataFrame({"score": [0.9, 0.1], "label": [1, 0]}, index=index)), io.BytesIO()
    with pa.ipc.new_file(file, table.schema) as writer:
        writer.write_table(table)
    assert model.post(file.getvalue())["accepted"] == model.post(table)["accepted"] == 2
