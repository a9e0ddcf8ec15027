"""Replies as DataFrames, and as tables in a notebook."""

import copy
import pickle
import sys
import time

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_curve, recall_score

from recallwatch import Client
from testbed.forked import Forked
from tests.support.guides import examples

RANDOM = np.random.default_rng(3)
SCORES = RANDOM.integers(1, 100, 600) / 100
LABELS = (RANDOM.random(600) < SCORES).astype(int)
COUNTRIES = RANDOM.choice(["BR", "<b>DE</b>"], 600)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Forked(tmp_path_factory.mktemp("tables")) as server:
        yield server.url


@pytest.fixture(scope="module")
def client(url):
    with Client(url=url, model="fraud") as client:
        times = time.time() - RANDOM.choice([0, 7200], 600)
        versions = RANDOM.choice(["v1", "v2"], 600)
        client.send(SCORES, LABELS, segments={"country": COUNTRIES}, timestamps=times, version=versions)
        yield client


def test_a_breakdown_has_a_row_for_each_group_and_plain_columns(client):
    reply = client.breakdown("country")
    frame = reply.to_pandas().set_index("value")
    for group in reply.groups:
        own, row = group.value == COUNTRIES, frame.loc[group.value]
        assert row["recall"] == pytest.approx(recall_score(LABELS[own], SCORES[own] >= 0.5))
        assert row["tp"] == (LABELS[own] & (SCORES[own] >= 0.5)).sum()
        assert (row["recall_low"], row["recall_high"]) == group.intervals["recall"]
        assert (row["roc_auc_min"], row["roc_auc_max"]) == group.bounds["roc_auc"]
    assert frame["tp"].dtype == np.int64
    assert not any(dtype.kind == "O" and dtype != "string" for dtype in frame.dtypes)


def test_a_curve_is_scikit_learns(client):
    precision, recall, thresholds = precision_recall_curve(LABELS, SCORES)
    frame = client.curve().to_polars().sort("threshold")
    assert frame["threshold"].to_list() == thresholds.tolist()
    assert frame["precision"].to_list() == pytest.approx(precision[:-1])
    assert frame["recall"].to_list() == pytest.approx(recall[:-1])


def test_an_undefined_figure_is_missing_and_times_are_in_utc(client):
    reply = client.series("1h", window="3h")
    frame, undefined = reply.to_pandas(), [point.recall is None for point in reply.points]
    assert any(undefined) and not all(undefined)
    assert frame["recall"].isna().tolist() == reply.to_polars()["recall"].is_null().to_list() == undefined
    assert frame["start"].tolist() == [pd.Timestamp(point.start) for point in reply.points]


def test_each_reply_with_rows_gives_both_frames_and_a_table(client):
    comparison, calibration = client.compare(version="v2", baseline_version="v1"), client.calibration(bins=5)
    replies = [client.metrics(), client.operating_point(min_recall=0.8), client.models()]
    sized = [*((reply, 1) for reply in replies), (comparison, len(comparison.differences)), (calibration, 5)]
    sized.append((client.alerts(), 3))
    for reply, size in [*sized, (client.set_aside(), 0), (client.curve(segments={"country": "none"}), 0)]:
        assert reply.to_pandas().shape == reply.to_polars().shape
        assert len(reply.to_pandas()) == size and len(reply.to_pandas().columns) > 3
        assert reply._repr_html_().count("<tr>") == 1 + size
    assert comparison.to_pandas().set_index("metric")["value"]["recall"] == comparison.differences["recall"].value
    assert calibration.to_pandas()["low"].tolist() == [one.low for one in calibration.bins]
    assert calibration.to_pandas()["interval_low"].tolist() == [one.interval[0] for one in calibration.bins]


def test_classes_are_rows_and_weighted_counts_keep_their_fractions(url):
    with Client(url=url, model="animals") as client:
        client.send(predictions=["cat", "dog", "dog"], labels=["cat", "cat", "dog"], weights=[0.5, 1, 1])
        assert client.metrics().to_polars().select("class", "tp").rows() == [("cat", 0.5), ("dog", 1)]
        client.delete_model()


def test_a_notebook_shows_names_as_text_and_a_long_table_in_part(client):
    assert "<td>&lt;b&gt;DE&lt;/b&gt;</td>" in client.breakdown("country")._repr_html_()
    curve = client.curve()
    assert f"{len(curve.points) - 60} more rows" in curve._repr_html_()


def test_a_list_is_still_a_list(client):
    models = client.models()
    assert isinstance(models, list) and models == [client.info()]
    assert pickle.loads(pickle.dumps(models)) == copy.deepcopy(models) == models


def test_a_missing_library_is_named_with_its_command(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "polars", None)
    with pytest.raises(ModuleNotFoundError, match="pip install polars"):
        client.curve().to_polars()


def test_the_guides_example_prints_the_worst_group_and_the_best_recall(client, url, monkeypatch, capsys):
    monkeypatch.setenv("RECALLWATCH_URL", url)
    exec(examples("guides/client.md", "python", "Reads")[0], {"client": Client(model="fraud")})
    first, second = capsys.readouterr().out.splitlines()
    recalls = {
        name: recall_score(LABELS[name == COUNTRIES], SCORES[name == COUNTRIES] >= 0.5) for name in COUNTRIES[:20]
    }
    assert first.startswith(f"{min(recalls, key=recalls.get)}: recall {min(recalls.values()):.2f}, between ")
    precision, recall, _ = precision_recall_curve(LABELS, SCORES)
    assert float(second) == pytest.approx(recall[precision >= 0.9].max())
