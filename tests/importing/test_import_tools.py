"""What ML tools really write is read rightly, or the import names the cause and an option that settles it."""

import bz2
import gzip
import json
import re
import shlex
from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

from recallwatch.core.errors import Invalid
from recallwatch.importing import delimited, records, upload
from recallwatch.schema.model import ModelSettings
from tests.support.import_reading import read

SCORES, LABELS = [0.9, 0.8, 0.7, 0.6, 0.4, 0.3, 0.2, 0.1], [1, 1, 0, 1, 1, 0, 0, 0]
USUAL = {"score": SCORES, "label": LABELS}
FRAME = pd.DataFrame(USUAL)
SIDE = ["NEGATIVE", "POSITIVE"]


def rest(score):
    return round(1 - score, 2)


def lines(row):
    return "\n".join(json.dumps(row(score, label)) for score, label in zip(SCORES, LABELS, strict=True))


def csv(row):
    return pd.DataFrame(map(row, SCORES, LABELS)).to_csv(index=False)


@pytest.fixture
def file(tmp_path):
    def write(content):
        path = tmp_path / "data"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def top(p):
    return {"label": SIDE[p > 0.5], "score": max(p, rest(p))}


SCORE_LISTS = {
    "predict_proba": lambda p: {"proba": [rest(p), p]},
    "one sigmoid": lambda p: {"predictions": [p]},
    "logits": lambda p: {"logits": [1.5, 1.5 + np.log(p / (1 - p)).item()], "pred": int(p > 0.5)},
    "log probabilities": lambda p: {"log_probs": np.log([rest(p), p]).tolist()},
    "pipeline": lambda p: {"output": [{"label": "POSITIVE", "score": p}, {"label": "NEGATIVE", "score": rest(p)}]},
    "pipeline, top class": lambda p: {"output": [top(p)]},
    "pipeline, numbered": lambda p: {
        "result": [[{"label": f"LABEL_{at}", "score": [rest(p), p][at]} for at in (1, 0)]]
    },
    "BigQuery ML": lambda p: {
        "predicted_label": int(p > 0.5),
        "predicted_label_probs": [{"label": 1, "prob": p}, {"label": 0, "prob": rest(p)}],
    },
    "Spark": lambda p: {
        "features": {"type": 1, "values": [0.5, 0.5]},
        "rawPrediction": {"type": 1, "values": [-p, p]},
        "probability": {"type": 1, "values": [rest(p), p]},
        "prediction": float(p > 0.5),
    },
    "Vertex AI": lambda p: {"prediction": {"classes": ["true", "false"], "scores": [p, rest(p)]}},
}


@pytest.mark.parametrize("form", ["json", "csv", "parquet"])
@pytest.mark.parametrize("tool", SCORE_LISTS)
def test_scores_in_a_list_need_no_option(file, tool, form):
    def row(score, label):
        return {"label": label, **SCORE_LISTS[tool](score)}

    path = file((csv if form == "csv" else lines)(row))
    if form == "parquet":
        pq.write_table(pa.Table.from_pylist(list(map(row, SCORES, LABELS))), path)
    assert read(path) == ({"score": pytest.approx(SCORES), "label": LABELS}, {})


def test_a_float32_in_a_list_is_its_shortest_decimal(file):
    pairs = pa.array([[rest(p), p] for p in SCORES], pa.list_(pa.float32(), 2))
    pq.write_table(pa.table({"label": LABELS, "probs": pairs}), path := file(""))
    assert read(path)[0] == USUAL


def test_an_embedding_is_not_a_score(file):
    assert read(file(lines(lambda p, y: {"label": y, "pred": y, "embedding": [p, p]})))[0]["prediction"] == LABELS


def test_a_class_that_first_shows_late_in_the_file_is_scored(file, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_ROWS", 1)
    rows = [{"label": name, "output": [{"label": name, "score": 0.8}, {"label": "a", "score": 0.1}]} for name in "bcd"]
    events, _ = read(file("\n".join(map(json.dumps, rows))))
    assert events["scores"][2] == {"a": 0.1, "b": None, "c": None, "d": 0.8}


@pytest.mark.parametrize("names", [["cat", "dog", "fox"], ["1", "2", "3"]])
def test_a_list_that_names_no_class_is_not_matched_by_guess(file, names):
    path = file("label,probs\n" + "".join(f"{name},{np.roll([0.8, 0.1, 0.1], at)}\n" for at, name in enumerate(names)))
    with pytest.raises(Invalid, match=r"never among the scored.*--class-score"):
        read(path)
    events, _ = read(path, class_scores=[f"{name}=probs[{at}]" for at, name in enumerate(names)])
    assert [max(row, key=row.get) for row in events["scores"]] == events["label"] == names


@pytest.mark.parametrize(
    ("content", "asked", "question", "answer"),
    [
        (
            lines(lambda p, y: top(p) | {"true_label": SIDE[y]}),
            {"label": "true_label"},
            "no score is under 0.5.*--confidence score --prediction label",
            {"confidence": "score"},
        ),
        (
            csv(lambda p, y: {"y": y, "predicted_label": f"LABEL_{int(p > 0.5)}", "score": top(p)["score"]}),
            {},
            "--confidence score",
            {"confidence": "score"},
        ),
        (
            csv(lambda p, y: {"target": y, "Guess": int(p > 0.5), "Confidence": top(p)["score"]}),
            {},
            "--confidence Confidence --prediction Guess",
            {"confidence": "Confidence", "prediction": "Guess"},
        ),
        (
            lines(lambda p, y: {"gold": y, "out": top(p)}),
            {},
            "no score column",
            {"confidence": "out.score", "prediction": "out.label"},
        ),
        (
            csv(lambda p, y: {"Actual": y, "Fraud_Probability": p, "Risk_Score": round(p * 100)}),
            {},
            "run from 10 to 90.*Fraud_Probability",
            {"score": "Fraud_Probability"},
        ),
        (
            csv(lambda p, y: {"y": y, "dog": y, "cat": 1 - y, "a": [rest(p), p]}),
            {},
            "no score column",
            {"score": "a[1]"},
        ),
        (
            lines(lambda p, y: {"y": y, "a": [{"k": "spam", "v": p}, {"k": "ham", "v": rest(p)}]}),
            {},
            "no score column",
            {"score": "a[?k=='spam'].v | [0]"},
        ),
        (
            '"","rf_prob","rf_class",""\n' + "".join(f'"{at}",{p},2,{LABELS[at]}\n' for at, p in enumerate(SCORES)),
            {"score": "rf_prob"},
            r"'\[3\]'.*--label",
            {"label": "[3]"},
        ),
        (
            "p,p,label\n" + "".join(f"0.5,{p},{LABELS[at]}\n" for at, p in enumerate(SCORES)),
            {"score": "p"},
            r"--score '\[0\]'.*--score '\[1\]'",
            {"score": "[1]"},
        ),
    ],
    ids=range(9),
)
def test_a_doubt_is_asked_about_and_the_answer_gives_the_right_values(file, content, asked, question, answer):
    with pytest.raises(Invalid, match=question):
        read(file(content), **asked)
    assert read(file(content), **asked | answer) == (USUAL, {})


def test_a_pipelines_output_alone_is_not_its_own_truth(file):
    path = file(lines(lambda p, _: top(p)))
    with pytest.raises(Invalid, match="--confidence"):
        read(path)
    assert read(path, confidence="score", prediction="label")[0] == {"score": SCORES}


def test_one_low_score_in_a_long_file_shows_that_it_is_no_confidence(file):
    scores = np.append(np.random.default_rng(0).uniform(0.5, 1, 50_000).round(3), 0.2)
    assert len(read(file(pd.DataFrame({"score": scores}).to_csv(index=False)))[0]["score"]) == scores.size


R_ROWS = [(f'"{at + 1}"', str(p), str(LABELS[at])) for at, p in enumerate(SCORES)]
LAYOUTS = {
    "write.table": '"score" "label"\n' + "\n".join(map(" ".join, R_ROWS)),
    "write.table with commas": '"score","label"\n' + "\n".join(map(",".join, R_ROWS)),
    "write.table, bare": "oof_pred\ty\n" + "\n".join(map("\t".join, R_ROWS)).replace('"', ""),
    "out of fold": csv(lambda p, y: {"true_label": y, "oof_prob": p, "fold": 1}),
    "a model's name": csv(lambda p, y: {"y_test": y, "xgb_proba": p}),
    "quick bzip2": bz2.compress(FRAME.to_csv().encode(), 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_ordinary_layouts_need_no_option(file, layout):
    assert read(file(LAYOUTS[layout])) == (USUAL, {})


def test_the_negative_classs_probability_is_not_taken_unasked(file):
    with pytest.raises(Invalid, match="--score"):
        read(file(csv(lambda p, y: {"label": y, "prob_0": rest(p)})))


def test_a_place_never_costs_the_first_row(file):
    assert read(file(",p,\n1,0.9,1\n2,0.2,0\n"), score="[1]", label="[2]")[0]["score"] == [0.9, 0.2]
    with pytest.raises(Invalid, match="add a header"):
        read(file("0.9,1\n0.2,0\n"), score="[0]", label="[1]")


@pytest.mark.parametrize("options", [{}, {"class_scores": ["logit_0", "logit_1"]}])
def test_two_logits_give_their_softmax(file, options):
    path = file("label,logit_0,logit_1\n0,2.1,1.0\n1,-1.0,0.3\n0,1.5,-2\n")
    assert read(path, **options)[0]["score"] == pytest.approx(1 / (1 + np.exp([1.1, -1.3, 3.5])))
    assert read(path, task="multiclass", **options)[0]["scores"][0] == {"0": 2.1, "1": 1.0}


def test_a_trees_whole_probabilities_are_scores(file):
    assert read(file('{"y": 1, "proba": [0, 1]}\n{"y": 0, "proba": [1, 0]}'))[0]["score"] == [1, 0]


def test_an_arrow_file_and_an_arrow_stream(file):
    pyarrow.feather.write_feather(FRAME.set_axis(list("abcdefgh")).astype({"score": "float32"}), path := file(""))
    assert read(path) == (USUAL, {})
    with pa.ipc.new_stream(path, pa.table(USUAL).schema) as writer:
        writer.write_table(pa.table(USUAL))
    assert read(path) == (USUAL, {})


@pytest.mark.parametrize("form", ["parquet", "csv.gz", "json"])
def test_a_folder_of_parts_is_one_table(tmp_path, form):
    for part, country in enumerate(["BR", "US"]):
        (folder := tmp_path / f"country={country}").mkdir()
        rows, path = FRAME[4 * part :][:4], folder / f"part-0.{form}"
        rows.to_parquet(path) if form == "parquet" else None
        path.write_bytes(gzip.compress(rows.to_csv(index=False).encode())) if form == "csv.gz" else None
        path.write_text(rows.to_json(orient="records", lines=True).strip()) if form == "json" else None
        (folder / ".part-0.crc").write_bytes(b"crc\0")
    (tmp_path / "_SUCCESS").touch()
    assert read(tmp_path) == (USUAL, {})
    if form == "parquet":
        assert read(tmp_path, segments=["country"])[0]["segments"][3:5] == [{"country": "BR"}, {"country": "US"}]


@pytest.mark.parametrize("row", ["2025-07-28,13:43:00", "7/28/2025,1:43 PM", "2025-07-28 00:00:00,15:43+02:00"])
def test_a_date_and_a_time_combine(file, row):
    events, _ = read(file(f"Date,Time,score\n{row},0.9\n"))
    assert events["timestamp"] == [datetime(2025, 7, 28, 13, 43, tzinfo=UTC)]


SHARES = ["0.6,0.25,0.15", "0.2,0.3,0.5", "0.3,0.4,0.3"]


@pytest.mark.parametrize(
    ("header", "flags", "options"),
    [
        ("home_outcome,draw_outcome,away_outcome", ["1,0,0", "0,0,1", "0,1,0"], {}),
        ("away,home,draw", ["False,True,False", "True,False,False", "False,False,True"], {}),
        ("h,d,a", ["1,0,0", "0,0,1", "0,1,0"], {"label": "[h, d, a]"}),
        ("label", ["[1. 0. 0.]", "[0. 0. 1.]", "[0. 1. 0.]"], {}),
    ],
)
def test_one_hot_labels_name_the_scored_classes(file, header, flags, options):
    rows = map(",".join, zip(SHARES, flags, strict=True))
    events, refused = read(file("\n".join([f"prob_home,prob_draw,prob_away,{header}", *rows])), **options)
    assert (events["label"], refused) == (["home", "away", "draw"], {})
    assert events["scores"][0] == {"home": 0.6, "draw": 0.25, "away": 0.15}


def test_a_bad_score_or_a_row_of_zeros_does_not_make_one_hot_labels_multi_label(file):
    events, refused = read(file("p_a,p_b,p_c,a,b,c\n.7,.2,.1,1,0,0\nNaN,.2,.1,0,1,0\n.1,.2,.7,0,0,0\n"))
    assert (events["label"], list(refused)) == (["a", None], [3])


def test_multi_hot_labels_name_the_scored_classes(file):
    events, _ = read(file("toxic_prob,rude_prob,toxic,rude\n0.9,0.8,1,1\n0.1,0.2,0,0\n0.2,0.7,0,1\n"))
    assert events["label"] == [["toxic", "rude"], [], ["rude"]]
    events, _ = read(file('{"scores": [0.9, 0.8], "label": [1, 1]}\n{"scores": [0.1, 0.7], "label": [0, 1]}\n'))
    assert (events["label"], events["scores"][0]) == ([["0", "1"], ["1"]], {"0": 0.9, "1": 0.8})
    events, _ = read(file("y_pred;y_true\n[1, 0, 1];[1, 0, 0]\n"))
    assert events == {"prediction": [["0", "2"]], "label": [["0"]]}


def test_a_models_own_classes_choose_the_positive_score(file):
    path = file(
        lines(lambda p, y: {"y": ["ham", "spam"][y], "probs": {"classes": ["spam", "ham"], "scores": [p, rest(p)]}})
    )
    assert read(path, ModelSettings(positive_label="spam", negative_label="ham"))[0] == USUAL


@pytest.mark.parametrize(
    ("cells", "ids"),
    [
        ("101.0 102.0", ["101", "102"]),
        ("101 102,0 nan", ["101", "102", None]),
        ("1.0 1.1", ["1.0", "1.1"]),
        ("007 9007199254740994.0", ["007"]),
    ],
)
def test_ids_that_pandas_wrote_as_floats_are_whole(file, cells, ids):
    assert read(file("id;score\n" + "".join(f"{cell};0.1\n" for cell in cells.split())))[0]["id"] == ids


def test_a_version_loses_its_point_only_beside_a_gap(file):
    assert read(file("score,version\n0.1,1.0\n0.2,2.0\n"))[0]["version"] == ["1.0", "2.0"]
    assert read(file("score,version\n0.1,1.0\n0.2,\n"))[0]["version"] == ["1", None]


@pytest.fixture
def load(cli, file):
    return lambda content, options="": cli("import", file(content), *shlex.split(options))


@pytest.mark.parametrize(
    ("content", "options", "warning"),
    [
        (csv(lambda p, y: {"label": y, "p_negative": rest(p)}), "--score p_negative", "far worse than chance"),
        (csv(lambda p, y: {"label": y, "score": top(p)["score"]}), "--score score", "no score is under 0.5"),
        (pd.concat([FRAME.assign(score=np.log(SCORES))] * 4).to_csv(index=False), "--threshold 0.5", "another scale"),
        ("score,label,c\n0.9,1,Brazil\n0.1,0,BRAZIL\n", "--segment c", "both 'Brazil' and 'BRAZIL'"),
        ("label,pred\ncat,0\ndog,1\nfox,2\n", "", "never among the scored or predicted"),
    ],
    ids=range(5),
)
def test_a_warning_comes_before_anything_is_sent(load, content, options, warning):
    assert warning in " ".join(load(content, f"{options} --dry-run").err.split())


def test_labels_with_float_ids_join_and_strangers_are_warned_of(load, sdk):
    load("id,score\n101,0.9\n102,0.2\n")
    assert "match no prediction" in load("id,label\ntx-101,1\ntx-102,1\n", "--dry-run").err
    assert "match no prediction" not in load("id,label\n101.0,1\n102.0,1\n").err
    assert sdk.metrics().recall == 0.5


def test_ids_that_the_model_holds_with_a_point_keep_it(load, sdk):
    sdk.send([0.9, 0.2], ids=["101.0", "102.0"])
    load("id,label\n101.0,1\n102.0,1\n")
    assert sdk.metrics().recall == 0.5


def test_the_later_of_two_labels_of_one_day_wins(load, sdk):
    load("id,score\n1,0.9\n")
    assert load("id,label,date\n1,0,2026-01-02\n1,1,2026-01-02\n").status == 0
    assert sdk.trace(1).label == 1


@pytest.mark.parametrize("date", [None, "2026-01-02"])
def test_a_nightly_export_with_a_correction_counts_it(load, sdk, monkeypatch, date):
    monkeypatch.setattr(upload, "BATCH_ROWS", 16)
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 100)
    sdk.send([0.9] * 60, ids=range(60))
    labels = pd.DataFrame({"id": range(60), "label": 0} | ({"date": date} if date else {}))
    for night, (size, corrected) in enumerate([(40, 39), (40, 20), (50, 3), (60, 21)], 1):
        labels.loc[corrected, "label"] = 1
        assert load(labels[:size].to_csv(index=False)).status == 0
        assert (sdk.metrics().counts.tp, sdk.metrics().counts.fp) == (night, size - night)
    assert re.match("Imported 0 labels", load(labels.to_csv(index=False)).out)
