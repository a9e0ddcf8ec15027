"""The client's bulk calls and reads, against a real server."""

import asyncio
import gc
import pickle
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score

from recallwatch import AsyncClient, Client
from recallwatch.client import NotFound, Rejected, arrays, batches, transport
from recallwatch.schema.rules import Rule

SCORES, LABELS = [0.7, 0.2, 0.9, 0.4], [1, 1, 0, 0]
FIELDS = ("label", "prediction", "judge")
PROBA = np.float32([[0.3, 0.7], [0.8, 0.2], [0.1, 0.9], [0.6, 0.4]])


@pytest.mark.parametrize(
    ("scores", "labels", "classes"),
    [
        (SCORES, LABELS, None),
        (np.float32(SCORES), np.array(LABELS, bool), None),
        (np.float16(SCORES), np.array([1, 1, -1, -1]), None),
        ([np.float32(0.7), 0.2, np.float64(0.9), 0.4], [np.True_, 1, "0", 0.0], None),
        (pd.Series(SCORES, index=[9, 8, 7, 6], dtype="Float32"), pd.Series(LABELS, dtype="category"), None),
        (np.array(SCORES)[:, None], np.array(LABELS)[:, None], None),
        (PROBA, LABELS, None),
        (PROBA[:, ::-1], LABELS, np.array([1.0, 0.0])),
        (pd.DataFrame(PROBA, columns=[False, True]), LABELS, None),
    ],
)
def test_every_kind_of_column_gives_the_same_counts(sdk, scores, labels, classes):
    assert sdk.send(scores, labels, classes=classes).accepted == 4
    counts = sdk.metrics(threshold=0.7).counts
    assert (counts.tp, counts.fn, counts.fp, counts.tn) == (1, 1, 1, 1)


def test_predict_proba_of_several_classes(sdk):
    rng = np.random.default_rng(0)
    classes = np.array(["cat", "7", "007"])
    proba, truth = rng.dirichlet([1, 1, 1], 200), rng.choice(classes, 200)
    with pytest.raises(Rejected, match="pass classes="):
        sdk.send(proba, truth)
    sdk.send(proba, truth, classes=classes)
    assert sdk.metrics().recall == pytest.approx(recall_score(truth, classes[proba.argmax(1)], average="macro"))


@pytest.mark.parametrize("odd", [{"c0": 1}, {"c0": 0.9, "c1": None}, {"c0": "high"}, None])
def test_the_top_scores_of_many_classes_count_alike_as_maps_and_as_columns(sdk, monkeypatch, odd):
    scores = [{f"c{at}": 0.7, f"c{(at + 1) % 50}": 0.2} for at in range(50)] + [odd]
    labels = [f"c{at - at % 2}" for at in range(51)]
    assert str(arrays.events_table(scores, None, None, None, **dict.fromkeys(FIELDS))["scores"].type).startswith("map")
    outcomes = []
    for share in (arrays._SPARSE_SHARE, 0):
        monkeypatch.setattr(arrays, "_SPARSE_SHARE", share)
        rejected = [error.index for error in sdk.send(scores, labels).errors]
        metrics = sdk.metrics()
        outcomes.append((rejected, metrics.task, metrics.average_precision, metrics.roc_auc, metrics.confusion))
        sdk.delete_model()
    assert outcomes[0] == outcomes[1]


def test_a_reply_has_the_fields_that_were_asked_for_and_no_defaults_for_the_others(sdk):
    sdk.send([[0.9, 0.8], [0.1, 0.2]], np.array([[1, 1], [0, 1]]), classes=["a", "b"], segments={"os": ["x", "x"]})
    fields = ["recall", "estimate", "classes"]
    series, breakdown = sdk.series("1d", fields=fields), sdk.breakdown("os", fields=fields)
    filled = next(point for point in series.points if point.recall is not None)
    for reply in (sdk.metrics(fields=fields), filled, breakdown.groups[0]):
        assert (reply.recall, reply.estimate.recall, reply.classes["b"].recall) == (0.75, 0.75, 0.5)
        assert (reply.durable, pickle.loads(pickle.dumps(reply))) == (None, reply)
        assert reply.model_dump()["classes"]["b"].keys() == {"recall", "estimate"}
        for part, name in ((reply, "problems"), (reply.estimate, "precision"), (reply.classes["b"], "f1")):
            with pytest.raises(AttributeError, match="ask for it in `fields`"):
                getattr(part, name)
    without_classes = sdk.metrics(fields="-classes,confusion")
    for reply in (without_classes, series, breakdown):
        assert reply.to_pandas().recall.max() == reply.to_polars()["recall"].max() == 0.75
        assert "0.75" in reply._repr_html_()
    assert sdk.metrics(fields=fields).to_pandas().recall.tolist() == [1, 0.5]
    with pytest.raises(Rejected, match="no field"):
        sdk.metrics(fields=["recal"])


def test_a_large_reply_leaves_the_garbage_collector_as_it_was(sdk, monkeypatch):
    monkeypatch.setattr(transport, "LARGE_REPLY_BYTES", 0)
    try:
        for switch, is_enabled in ((gc.disable, False), (gc.enable, True)):
            switch()
            sdk.health()
            assert gc.isenabled() == is_enabled
    finally:
        gc.enable()


def test_an_indicator_matrix_makes_a_multilabel_model(sdk):
    sdk.send([[0.9, 0.8], [0.1, 0.2]], np.array([[1, 1], [0, 1]]), classes=["a", "b"])
    assert {name: one.recall for name, one in sdk.metrics().classes.items()} == {"a": 1, "b": 0.5}


@pytest.mark.parametrize("kind", [list, np.array, pd.DataFrame])
@pytest.mark.parametrize("given", ["scores", "predictions"])
def test_indicators_are_never_taken_for_classes_named_0_and_1(sdk, kind, given):
    decided, truth = [[1, 0, 1], [0, 1, 0]], [[1, 0, 0], [1, 1, 1]]
    sdk.send(**{given: kind(decided)}, labels=kind(truth), classes=["a", "b", "c"])
    assert {name: one.recall for name, one in sdk.metrics().classes.items()} == {"a": 0.5, "b": 1, "c": 0}


def test_softmax_with_one_hot_labels_is_decided_by_argmax(sdk):
    sdk.send([[0.4, 0.3, 0.3], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]], np.eye(3))
    assert (sdk.info().task, sdk.metrics().recall) == ("multiclass", 1)


def test_two_columns_follow_the_models_own_labels(sdk):
    sdk.configure(positive_label="ham", negative_label="spam")
    sdk.send(PROBA, ["ham", "ham", "spam", "ham"], classes=["ham", "spam"])
    assert sdk.metrics().recall == pytest.approx(2 / 3)


def test_columns_that_name_no_label_and_ids_that_lost_digits_are_refused(sdk):
    with pytest.raises(Rejected, match="pass classes="):
        sdk.send(pd.DataFrame(PROBA, columns=["p0", "p1"]), LABELS)
    with pytest.raises(Rejected, match="lost digits"):
        sdk.send([0.9, 0.1], ids=pd.Series([10**18 + 1, None]))


def test_a_logged_id_or_class_may_be_a_whole_float(sdk):
    sdk.log(scores={1: 0.7, 2: 0.3}, id=np.float64(7))
    sdk.log_label(7, np.float64(1))
    assert sdk.flush() and sdk.stats.sent == 2


def test_a_frame_with_gaps_and_its_late_labels(sdk):
    frame = pd.DataFrame(
        {
            "id": [1, 2, 3],
            "at": pd.to_datetime(["2024-03-01 10:00"] * 3).tz_localize("Asia/Tokyo"),
            "label": [1, np.nan, np.nan],
            "os": ["ios", None, "ios"],
        }
    )
    sdk.send([0.9, 0.1, 0.8], frame.label, ids=frame.id, timestamps=frame["at"], segments=frame[["os"]], version="v1")
    sdk.send_labels(np.array([2]), [True])
    tokyo = datetime(2024, 3, 1, 9, tzinfo=timezone(timedelta(hours=9)))
    assert sdk.metrics(start=tokyo, end=tokyo + timedelta(days=1), version="v1").recall == 0.5
    assert sdk.metrics(window="all", segments={"os": "ios"}).counts.unlabelled == 1
    assert sdk.trace(2).predictions[0].timestamp == datetime(2024, 3, 1, 1, tzinfo=UTC)


def test_rejected_rows_keep_their_place_across_batches_and_a_key_counts_once(sdk, monkeypatch):
    monkeypatch.setattr(batches, "BATCH_ROWS", 2)
    for repeated in (False, True):
        reply = sdk.send([0.9, 0.1, np.nan, np.inf, 0.5, 0.3], [1, 0, 1, 1, 7, 0], key="monday")
        assert (reply.accepted, [error.index for error in reply.errors]) == (3, [2, 3, 4])
        assert (reply.repeated, sdk.metrics().rows) == (repeated, 3)


def test_bad_calls_raise_the_clients_own_errors(sdk):
    with pytest.raises(NotFound):
        sdk.metrics()
    with pytest.raises(TypeError, match="segments"):
        sdk.metrics(segment="country:BR")
    with pytest.raises(Rejected, match="score has 2, label has 1"):
        sdk.send([0.1, 0.2], [1])
    with pytest.raises(Rejected, match="no row was accepted"):
        sdk.send([0.1], ["cat"])
    with pytest.raises(Rejected, match="slash"):
        Client(model="a/b")
    sdk.configure()
    with pytest.raises(Rejected, match="window"):
        sdk.metrics(window="soon")
    with pytest.raises((NotFound, Rejected)):
        sdk.delete_alert("..")
    assert sdk.info().threshold == 0.5


def test_each_read_reaches_its_route(sdk, model_name):
    assert sdk.configure(threshold=0.3, labels={"horizon": "1d"}).labels.horizon == "1d"
    assert sdk.update(threshold=np.float32(0.7)).threshold == 0.7
    sdk.send(SCORES, LABELS, version="new", ids=["a/b", "..", "c", "d"])
    sdk.send([0.9], [1], version="old")
    assert sdk.trace("a/b").label == sdk.trace("..").label == 1
    assert len(sdk.curve(max_points=2).points) == 2
    assert sum(point.rows for point in sdk.series("1h").points) == 5
    assert {group.value: group.rows for group in sdk.breakdown("version").groups} == {"new": 4, "old": 1}
    assert sdk.operating_point(min_recall=1).threshold == 0.2
    assert sdk.operating_point(cost_fp=1, cost_fn=10).cost == 2
    assert sdk.compare(version="new", baseline_version="old").differences["recall"].value == -0.5
    assert len(sdk.calibration(bins=2).bins) == 2
    assert sdk.label_health().ids.held == 4
    assert (sdk.set_aside(), sdk.replay_set_aside(), sdk.health().status) == ([], 0, "ok")

    rule = Rule(metric="recall", below=0.9, for_="1m")
    assert sdk.set_alert("floor", rule).rule == sdk.alert("floor").rule == rule
    assert sdk.backtest("floor", rule={"metric": "recall", "below": 0.95}).firings
    assert sdk.alert_history("floor") == [] and sdk.reset_alert("recall-drop").default
    with pytest.raises(Rejected, match="has no `for_each`"):
        sdk.reset_alert("floor", group="BR")
    sdk.delete_alert("floor")
    assert [alert.name for alert in sdk.alerts()] == ["data", "flagging", "recall-drop"]

    assert model_name in [model.name for model in sdk.models()]
    sdk.delete_model()
    assert model_name not in [model.name for model in sdk.models()]


def test_the_async_client_does_all_that_the_other_does(model_name):
    async def use():
        async with AsyncClient() as client:
            client.log(0.9, 1)
            assert await client.flush()
            await asyncio.gather(client.send([0.1], [1]), client.send([0.2], [1]))
            return (await client.metrics()).rows, client.stats.sent

    assert asyncio.run(use()) == (3, 1)
    assert {name for name in dir(Client) if name[0] != "_"} == {name for name in dir(AsyncClient) if name[0] != "_"}


def test_a_client_that_only_logs_loads_no_server_no_arrays_and_no_models_of_the_reads():
    heavy = {"fastapi", "redis", "numpy", "pyarrow", "asyncio", "recallwatch.schema.replies"}
    if version("pydantic") == "2.12.0":  # the oldest that is supported, which loads it itself
        heavy.remove("asyncio")
    code = f"from recallwatch import Client; import sys; Client().log(0.5); print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
