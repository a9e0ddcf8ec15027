"""`recallwatch import` against a real server."""

import gzip
import io
import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import recall_score

from recallwatch.client import batches
from recallwatch.importing import delimited, upload
from tests.support.public_data import public_file

# As scikit-learn gives them: average precision, precision and recall.
PUBLIC = {
    "yardstick_two_class.csv": ("", 0.946557, 0.819495, 0.879845),
    "yardstick_hpc_cv.csv.gz": ("", 0.623566, 0.631422, 0.560340),
    "cleanlab_imdb.csv.gz": ("", 0.954901, 0.893181, 0.899040),
    "rocr_hiv_svm.csv": ("--threshold 0.5", 0.829454, 0.992424, 0.335897),
    "nab_nyc_taxi.csv.gz": ("", 0.222640, 0.333333, 0.006763),
    "nannyml_car_loan.csv.gz": ("", 0.960797, 0.932584, 0.947894),
    "as-saved/decimal_comma.csv": ("--score y_allvar_prob --label hospital_death", 0.293095, 0.75, 0.130435),
    "as-saved/true_false.csv": ("--score cancerpredmarker --label cancer", 0.566444, 0.66, 0.314286),
    "as-saved/crlf.csv": ("", 0.649291, 0.512535, 0.788009),
    "as-saved/nfl_games.csv": ("--score elo_prob1 --label result1", 0.762454, 0.678922, 0.803052),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_files_give_their_known_figures(cli, sdk, name):
    options, average_precision, precision, recall = PUBLIC[name]
    result = cli("import", public_file(name), *options.split())
    ties = 316 if "nfl" in name else 0
    assert (result.status, result.err.count("refused line")) == (3 if ties else 0, ties), result.err
    assert f"{precision:.6f}" in result.out and f"{recall:.6f}" in result.out
    metrics = sdk.metrics(window="all")
    low, high = metrics.bounds["average_precision"]
    assert low - 1e-6 <= average_precision <= high + 1e-6
    shown = re.search(r"average_precision +(\S+)(?:.*exact is (\S+) to (\S+))?", result.out)
    assert float(shown[2] or shown[1]) <= average_precision <= float(shown[3] or shown[1])
    assert metrics.average_precision == pytest.approx(average_precision, abs=2e-3 if "nab" in name else 1e-4)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    return pd.DataFrame({"score": rng.random(100), "label": rng.integers(0, 2, 100), "os": rng.choice(["a", "b"], 100)})


@pytest.fixture
def load(cli, tmp_path, monkeypatch):
    """Imports a frame or text, in batches of 16 rows."""
    for module in (batches, upload):
        monkeypatch.setattr(module, "BATCH_ROWS", 16)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 500)

    def load(data, *options):
        path = tmp_path / "data"
        path.write_text(data if isinstance(data, str) else data.to_csv(index=False))
        return cli("import", path, *options)

    return load


def rows(sdk, **query):
    return sdk.metrics(window="all", **query).rows


def test_the_same_data_counts_once_however_it_comes(load, cli, sdk, frame, tmp_path, monkeypatch):
    frame = frame.assign(time=pd.date_range("2024-03-01", periods=100, freq="h")).astype({"label": "Int64"})
    frame.loc[3::7, "label"] = None
    assert "Imported 100 events." in load(frame).out
    assert "Imported 0 events; 100 had been imported before" in load(frame).out
    frame.to_parquet(tmp_path / "copy")
    assert "100 had been imported" in cli("import", tmp_path / "copy").out
    piped = gzip.compress(frame[frame.columns[::-1]].to_csv(index=False, sep=";", decimal=",").encode())
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
    assert "100 had been imported" in cli("import", "-").out
    assert rows(sdk) == 100


def test_identical_batches_in_one_file_all_count(load, sdk):
    assert load("score,label\n" + "0.9,1\n" * 64).status == 0
    assert rows(sdk) == 64


def test_a_file_that_grows_adds_only_its_new_rows(load, sdk, frame):
    for size in (3, 21, 22, 100, 100):
        assert load(frame[:size]).status == 0
        assert rows(sdk) == size


def test_a_file_that_grows_counts_once_across_partitions(load, sdk, frame):
    sdk.configure(partitions=4)
    frame["id"] = [f"e{at}" if at % 2 == 0 else None for at in range(100)]
    for size in (1, 4, 9, 13, 21, 37):
        assert load(frame[:size]).status == 0
        assert rows(sdk) == size


def test_an_interrupted_import_is_finished_by_running_it_again(load, sdk, frame, monkeypatch):
    post, calls = batches.Sender._post, iter(range(1000))

    def interrupted_once(*arguments, **options):
        reply = post(*arguments, **options)
        if next(calls) == 2:
            raise KeyboardInterrupt
        return reply

    monkeypatch.setattr(batches.Sender, "_post", interrupted_once)
    first = load(frame)
    assert first.status != 0 and "again" in first.err
    assert "Imported 52 events; 48 had been" in load(frame).out
    assert rows(sdk) == 100


def test_a_changed_file_or_other_options_stop_the_import(load, sdk, frame):
    load(frame)
    changed = frame.assign(label=frame.label.where(frame.index != 40, 1 - frame.label))
    result = load(changed)
    assert result.status == 1 and "lines 34 to 49" in result.err and "--source" in result.err
    assert load(frame, "--segment", "os").status == 1
    assert rows(sdk) == 100
    for _ in range(2):
        assert load(changed, "--source", "other").status == 0
        assert rows(sdk) == 200


def test_a_sorted_copy_is_asked_about_before_it_counts_twice(load, sdk, frame):
    frame = frame.assign(date="2024-03-01")
    assert "twice" not in load(frame).err + load(frame).err
    result = load(frame.sort_values("score"))
    assert (result.status, rows(sdk)) == (1, 100) and "count twice" in result.err and "--source data" in result.err
    assert "count twice" in load(frame.sort_values("score")[:60]).err
    assert (load(frame.sort_values("label"), "--source", "other").status, rows(sdk)) == (0, 260)


def test_another_version_is_other_data_and_its_metrics_are_shown(load, sdk, frame):
    load(frame, "--version", "v1")
    assert "version v2: 100 events" in load(frame, "--version", "v2").out
    assert rows(sdk) == 200


def test_deleted_days_can_be_imported_again(load, sdk, frame):
    frame["date"] = ["2024-03-01"] * 40 + ["2024-03-02"] * 60
    load(frame)
    sdk.delete_events(start="2024-03-02", end="2024-03-03")
    assert rows(sdk) == 40
    for _ in range(2):
        load(frame)
        assert rows(sdk) == 100


def test_rows_that_the_server_refuses_are_reported_by_line(load, sdk):
    text = "score,label,date\n\n0.9,1,2024-01-01\noops,1,2024-01-01\n0.2,0,2024-01-01\n0.3,0,2999-01-01\n"
    for _ in range(2):
        result = load(text)
        assert result.status == 3 and "refused 2" in result.out and "a file of their own" in result.err
        assert "refused line 4: score: 'oops'" in result.err and "refused line 6: timestamp" in result.err
        assert rows(sdk) == 2


def test_a_file_with_no_good_row_is_an_error_that_names_the_mend(load):
    result = load("score,label,date\n0.9,1,45352\n0.1,0,45353\n")
    assert result.status == 1 and result.err.endswith("--date-format excel")


def test_late_labels_join_their_predictions(load, sdk):
    load("id,score\n1,0.9\n2,0.1\n3,0.8\n")
    result = load("id,label\n1,yes\n2,yes\n4,no\n")
    assert "Imported 3 labels" in result.out and "1 labels found no prediction" in result.err
    assert sdk.metrics().counts.model_dump() == {"tp": 1, "fp": 0, "fn": 1, "tn": 0, "unlabelled": 1}


def test_ids_reused_by_another_file_are_reported(load):
    load("id,score,label\n1,0.9,1\n2,0.1,0\n")
    assert "were left out" in load("id,score,label\n1,0.3,1\n2,0.4,0\n").err


def test_float32_in_parquet_meets_its_threshold(cli, sdk, tmp_path):
    pd.DataFrame({"score": np.float32([0.7]), "label": [1]}).to_parquet(tmp_path / "narrow")
    cli("import", tmp_path / "narrow")
    assert sdk.metrics(threshold=0.7).recall == 1


def test_a_doubt_or_a_dry_run_sends_nothing(load, cli, frame, model_name):
    frame["date"] = ["13/01/2024"] * 99 + ["01/13/2024"]
    assert "--date-format" in load(frame).err
    assert "Would send 99 events; refused 1" in load(frame, "--dry-run", "--date-format", "day-first").out
    assert model_name not in cli("models").out


def test_rows_refused_by_the_import_are_known_to_the_server_once(load, sdk):
    for _ in range(2):
        assert load("score,label,date\n0.9,1,2024-01-01\noops,1,2024-01-01\n0.3,0,2999-01-01\n").status == 3
        lost = sdk.label_health().lost_events
        assert (lost.rejected, lost.dropped) == (1, 1)


def test_a_task_is_settled_by_the_whole_file_and_not_by_its_first_batch(load, sdk):
    assert load("label,prediction\n" + "0,0\n1,1\n" * 16 + "2,2\n").status == 0
    assert (sdk.info().task, rows(sdk)) == ("multiclass", 33)


def test_a_correction_that_is_dated_before_the_stored_label_is_reported_as_lost(load, sdk):
    sdk.send([0.9], ids=["a"], timestamps="2026-01-02T08:00")
    sdk.send_labels(["a"], [0], timestamps="2026-01-02T09:00")
    assert "1 labels were left out" in load("id,label,date\na,1,2026-01-02\n").err
    ids = sdk.label_health().ids
    assert (ids.outdated, ids.corrected, sdk.trace("a").label) == (1, 0, 0)


@pytest.mark.parametrize("form", ["csv", "json", "parquet"])
def test_a_multilabel_file_gives_scikit_learns_figures(cli, sdk, tmp_path, form):
    rng, classes = np.random.default_rng(1), np.array(["a", "b", "ç"])
    scores, truth = rng.random((60, 3)).round(2), rng.random((60, 3)) < 0.4
    table = pd.DataFrame(scores, columns=[f"prob_{name}" for name in classes])
    table["labels"] = [classes[row].tolist() for row in truth]
    getattr(table, f"to_{form}")(tmp_path / "data")
    assert cli("import", tmp_path / "data").status == 0
    assert "60 had been imported" in cli("import", tmp_path / "data").out
    assert sdk.metrics().recall == pytest.approx(recall_score(truth, scores >= 0.5, average="macro"))


def test_rows_may_score_only_their_top_classes(load, sdk):
    tops = [({"a": 0.9, "b": 0.1}, "a"), ({"c": 0.7, "b": 0.2}, "c"), ({"c": 0.7}, "d"), ({"a": "x"}, "a")]
    result = load("\n".join(json.dumps({"scores": scores, "label": label}) for scores, label in tops))
    assert "Imported 3 events; refused 1" in result.out
    assert sdk.metrics().accuracy == pytest.approx(2 / 3)
