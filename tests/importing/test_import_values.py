"""Columns and values are read rightly, or the import asks, naming the option that settles it."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet
import pytest

from recallwatch.core.errors import Invalid
from recallwatch.importing import delimited
from recallwatch.schema.model import ModelSettings
from tests.support.import_reading import read


@pytest.fixture
def load(tmp_path):
    def load(*lines, **options):
        path = tmp_path / "data.csv"
        path.write_text("\n".join(lines))
        return read(path, **options)

    return load


@pytest.mark.parametrize(
    ("lines", "question", "answer", "expected"),
    [
        ("label,probability,groundtruth 1,.9,0", "truth'.*--label", {"label": " GroundTruth "}, {"label": [False]}),
        ("score,prob,label .1,.9,1", "--score", {"score": "PROB"}, {"score": [0.9]}),
        ("score,prediction,label .1,.9,1", "--score", {"score": "prediction"}, {"score": [0.9]}),
        ("id,elo,label a,.9,1", "--score.*--labels-only", {"score": "elo"}, {"score": [0.9]}),
        ("id,by,label a,me,1", "--labels-only", {"labels_only": True}, {"id": ["a"], "label": [True]}),
        ("id,score,cancer a,.9,1", "--label.*--unlabelled", {"label": "cancer"}, {"label": [True]}),
        ("churn_prob,pred,y .9,1,1", "--score.*--prediction", {"prediction": "pred"}, {"prediction": [True]}),
        ("score_1,score_2,label .9,.8,1 .1,.2,0", "--score", {"score": "score_2"}, {"score": [0.8, 0.2]}),
        ("score,label,age,weight .9,1,40,80", "--weight.*--ignore", {"ignore": ["weight"]}, {"weight": None}),
        ("id,score,label a,.9,1 a,.1,0", "line 3.*--id.*--ignore", {"ignore": ["id"]}, {"id": None}),
        ("score,label .9,cat .1,dog", "--positive", {"positive": "DOG"}, {"label": [False, True]}),
        ("score,label .9,2 .1,1", "--positive", {"positive": "2"}, {"label": [True, False]}),
        ("score,label .9,1 .1,0 .2,-1", "--negative", {"negatives": ["0"]}, {"label": [True, False]}),
        ("score;label 1,234;1 650;0", "line 2.*--decimal", {"decimal": "comma"}, {"score": [1.234, 650]}),
        ("score;label 1,234;1 650;0", "--decimal", {"decimal": "point"}, {"score": [1234, 650]}),
        ("a,b,c,label 2.5,.1,.2,a .1,3.5,.2,b", "--class-score", {"class_scores": ["a", "b"]}, {"label": ["a", "b"]}),
    ],
)  # fmt: skip
def test_an_ambiguity_is_asked_about_and_the_answer_settles_it(load, lines, question, answer, expected):
    with pytest.raises(Invalid, match=question):
        load(*lines.split())
    events, _ = load(*lines.split(), **answer)
    assert {name: events.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"score": "nope"}, "--score: there is no column 'nope'. The columns are 'score', 'label'"),
        ({"positive": "cta"}, "'cta' is not among the labels"),
        ({"positive": "cat"}, "--negative"),
        ({"score": "label", "label": "label"}, "same column"),
        ({"score": "score", "labels_only": True}, "only one of"),
        ({"date_format": "dd/mm/yyyy"}, "--date-format is"),
        ({"encoding": "klingon"}, "not an encoding"),
    ],
)
def test_a_wrong_option_is_refused(load, options, message):
    with pytest.raises(Invalid, match=message):
        load("score,label", ".9,cat", ".1,dog", ".2,bird", **options)


@pytest.mark.parametrize("pair", ["1 0", "1 -1", "1.0 0.0", "TRUE False", "Yes no", "t f"])
def test_usual_labels_need_no_option(load, pair):
    positive, negative = pair.split()
    events, refused = load("score,label", f".9,{positive}", f".1,{negative}", ".5,", ".5,NA")
    assert (events["label"], refused) == ([True, False, None, None], {})


def test_a_label_of_one_half_is_refused_not_rounded(load):
    events, refused = load("score,label", ".9,1", ".5,0.5", ".1,0")
    assert events["label"] == [True, False]
    assert list(refused) == [3] and "'0.5'" in refused[3]


def test_the_models_own_labels_are_understood(load):
    spam = ModelSettings(positive_label="spam", negative_label="ham")
    assert load("score,label", ".9,Spam", ".1,ham", model=spam)[0]["label"] == [True, False]
    assert load("score,label", ".9,1", ".1,0", model=spam)[0]["label"] == [True, False]
    upside_down = ModelSettings(positive_label=2, negative_label=1)
    assert load("score,label", ".9,2", ".1,1", model=upside_down)[0]["label"] == ["2", "1"]


@pytest.mark.parametrize(
    "header", ["a,b,c", "A,B,C", "prob_a,prob_b,prob_c", ".pred_a,.pred_b,.pred_c", "a_score,b_score,c_score"]
)
def test_class_columns_are_found_beside_features_even_if_a_class_has_no_label(load, header):
    events, _ = load(f"{header},label,age", ".7,.2,.1,a,31.5", ".1,.6,.3,b,40.5")
    assert events["label"] == ["a", "b"]
    assert {name.lower(): score for name, score in events["scores"][0].items()} == {"a": 0.7, "b": 0.2, "c": 0.1}


def test_class_names_are_not_coerced(load):
    events, refused = load("7,007,x,label", ".7,.2,.1,7", ".1,.6,.3,007", ".2,.2,.6,x")
    assert (events["label"], set(events["scores"][0]), refused) == (["7", "007", "x"], {"7", "007", "x"}, {})


def test_classes_that_pandas_wrote_as_floats_still_match(load):
    events, _ = load("y_pred,y_true", "0,0.0", "1,NA", "2,2.0", "3,1.0")
    assert events == {"prediction": ["0", "1", "2", "3"], "label": ["0", None, "2", "1"]}
    events, _ = load("p0,p1,p2,y", ".7,.2,.1,0.0", ".1,.1,.8,2.0")
    assert (events["label"], list(events["scores"][0])) == (["0", "2"], ["0", "1", "2"])


def test_two_probability_columns_are_a_binary_score(load):
    assert load("prob_0,prob_1,label", ".3,.7,1", ".8,.2,0")[0] == {"score": [0.7, 0.2], "label": [True, False]}


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1.234", "0,5", "1.234,5", "1\u202f234,5"], [1234, 0.5, 1234.5, 1234.5]),
        (["1.234", "7"], [1.234, 7]),
        (["57%", "\u22121.5", "1E-3", "+2"], [0.57, -1.5, 0.001, 2]),
    ],
)
def test_the_decimal_mark_is_settled_by_the_whole_file(load, monkeypatch, cells, numbers):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    assert load("score;label", *(f"{cell};1" for cell in cells), threshold=0.5)[0]["score"] == numbers


def test_what_is_not_a_finite_number_is_refused(load):
    events, refused = load("score;label", "0.5;1", "NaN;1", "inf;1", ";1", "#DIV/0!;1", "1,2,3;1", "1e999;1")
    assert (events["score"], list(refused)) == ([0.5], [3, 4, 5, 6, 7, 8])


def times(load, *cells, **options):
    events, refused = load("score;date", *(f"0.5;{cell}" for cell in cells), **options)
    return events["timestamp"], refused


@pytest.mark.parametrize(
    ("cell", "date_format"),
    [
        ("2024-04-13T14:30:00Z", None),
        ("2024-04-13 16:30:00+02:00", None),
        ("2024-04-13 14:30:00 UTC", None),
        ("2024/4/13 14:30", None),
        ("13.04.2024 14:30", None),
        ("4/13/2024 2:30:00 PM", None),
        ("13 Apr 2024 14:30", None),
        ("April 13, 2024 at 2:30 pm", None),
        ("Sat, 13 Apr 2024 09:30:00 -0500", None),
        ("2024-04-13 16:30 GMT+02:00", None),
        ("2024-04-13 16:30:00+0200 UTC", None),
        ("Sat Apr 13 14:30:00 2024", None),
        ("13Apr2024 14:30", None),
        ("13. 4. 2024, 14:30", None),
        ("1713018600", None),
        ("1713018600000", None),
        ("1713018600000000000", None),
        ("45395.604167", "excel"),
        ("202404131430", "%Y%m%d%H%M"),
        ("13/04/24 14:30", "day-first"),
    ],
)
def test_date_spellings(load, cell, date_format):
    assert times(load, cell, date_format=date_format) == ([datetime(2024, 4, 13, 14, 30, tzinfo=UTC)], {})


def test_day_and_month_are_settled_by_the_whole_file(load, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_CHARACTERS", 1)
    assert [time.month for time in times(load, "03-04-2024", "13-04-2024")[0]] == [4, 4]
    assert [time.month for time in times(load, "03-04-2024", "04-13-2024")[0]] == [3, 4]
    assert times(load, "03-04-2024", date_format="month-first")[0][0].month == 3


@pytest.mark.parametrize("cells", [["03-04-2024", "05-04-2024"], ["13/04/2024", "04/13/2024"], ["24/03/04"]])
def test_dates_that_could_be_read_two_ways_are_asked_about(load, cells):
    with pytest.raises(Invalid, match=r"line 2.*--date-format"):
        times(load, *cells)


def test_a_row_without_a_clear_time_is_refused_with_the_mend(load):
    good, refused = times(
        load, "1920-09-26", "20240301", "202403011030", "45395", "", "2024-02-30", "1 Apr 2024 9:00 EST"
    )
    assert good == [datetime(1920, 9, 26, tzinfo=UTC)]
    assert refused[3].endswith("%Y%m%d") and refused[4].endswith("%Y%m%d%H%M") and refused[5].endswith("excel")
    assert list(refused) == [3, 4, 5, 6, 7, 8]


@pytest.mark.parametrize("cell", ["April 2024", "13 April", "14:30", "030424 10:30", "04/13/2024", "2024/4/3 1:00:75"])
def test_no_part_of_a_time_is_guessed(load, cell):
    good, refused = times(load, "2024/4/3 23:59:60.25", cell, date_format="day-first")
    assert (good, list(refused)) == ([datetime(2024, 4, 3, 23, 59, 59, 250000, tzinfo=UTC)], [3])


def test_ids_that_would_merge_rows_are_not_used(load):
    events, refused = load("id,score", "NA,.1", "NA,.2", "1.23457E+15,.3", "x,.4")
    assert (events["id"], list(refused)) == ([None, None, "x"], [4])


def test_the_confidence_in_a_predicted_class_is_not_taken_for_a_score(load):
    lines = ("label,predicted_label,score", "pos,pos,0.8", "neg,neg,0.9", "pos,neg,0.5", "pos,pos,0.2")
    with pytest.raises(Invalid, match=r"--confidence score.*--score score.*--prediction"):
        load(*lines)
    events, refused = load(*lines, confidence="score")
    assert events["score"][:2] == [0.8, 0.1] and 0.4999 < events["score"][2] < 0.5 and list(refused) == [5]
    assert load(*lines, score="score")[0]["score"] == [0.8, 0.9, 0.5, 0.2]


def test_a_class_is_one_class_in_both_columns(load):
    assert load("label,pred", "1,1.0", "2,2.0", "0,3.0")[0] == {"prediction": [*"123"], "label": [*"120"]}
    assert load("label,pred", "1.0,1", "2.0,2", "0.0,1", "3.0,1")[0]["label"] == [*"1203"]
    with pytest.raises(Invalid, match="'cat' and 'Cat' differ only in spelling"):
        load("label,pred", "cat,Cat", "dog,Dog", "bird,Bird")


def test_a_second_header_in_another_order_stops_the_import(load):
    with pytest.raises(Invalid, match="line 4 is another header"):
        load("score,label", "0.9,1", "0.1,0", "label,score", "1,0")


def test_lists_of_classes_are_read_as_python_and_numpy_write_them(load):
    events, refused = load("pred;label", "['a'];['a', 'b']", "[];['a' 'b']", "['b'];", "['a'];a|b", "[];[0, 1, 0]")
    assert events == {"prediction": [["a"], [], ["b"]], "label": [["a", "b"], ["a", "b"], None]}
    assert list(refused) == [5, 6]
    with pytest.raises(Invalid, match="only 0 and 1"):
        load("pred;label", "[0, 1];[1, 0]")


MULTILABEL = ModelSettings(task="multilabel", classes=["a", "b"])
A_ONLY, A_NOT_B = [("a", True)], [("a", True), ("b", False)]


@pytest.mark.parametrize(
    ("lines", "options", "expected"),
    [
        ("score,LLM_Judge,label .9,yes,1 .1,,0", {}, {"judge": [True, None], "label": [True, False]}),
        ("score,judge .9,1", {}, {"judge": [True], "label": None}),
        ("id,judge a,1 b,0", {}, {"judge": [True, False], "label": None}),
        ("id,gpt a,bad b,ok", {"judge": "gpt", "positive": "bad"}, {"judge": [True, False]}),
        ("score,label,judge .9,bad,1 .1,ok,0", {"positive": "bad"}, {"judge": [True, False]}),
        ("id,label,appeal a,1,true b,0,", {"reported": "appeal"}, {"reported": [True, None]}),
        # A column that only shares the name costs no row.
        ("score,label,judge .9,1,1 .1,0,unsure", {}, {"judge": [True, None]}),
        ("score,label,judge,reported .9,1,Smith,2024-01-01", {}, {"judge": None, "reported": None}),
        ("prediction,label,judge,reported k,k,k,1 l,l,k,0 m,m,l,0", {}, {"judge": None, "reported": None}),
        ("p_a,p_b,a_true,b_true .9,.8,1,0 .1,.1,1, .2,.3,,", {}, {"label": [A_NOT_B, A_ONLY, None]}),
        ("p_a,p_b,a_true,b_true .9,.8,1,0 .1,.1,1,1 .2,.3,,", {}, {"label": [["a"], ["a", "b"], None]}),
        ("p_a,p_b,a_true,b_true .9,.8,1,0 .1,.1,1,-1", {"missing": ["-1"]}, {"label": [A_NOT_B, A_ONLY]}),
        ("p_a,p_b,judge_a,judge_b .9,.8,1,0 .1,.1,1,", {}, {"judge": [A_NOT_B, A_ONLY], "label": None}),
        ("p_a,p_b,gpt_a,gpt_b,y_a,y_b .9,.8,1,0,1,1", {"judge": "gpt"}, {"judge": [["a"]], "label": [["a", "b"]]}),
        ("id,label.a,label.b x,1,0 y,yes,NA", {"model": MULTILABEL}, {"label": [A_NOT_B, A_ONLY]}),
        ("scores.a,scores.b,label.a,label.b .9,.8,1,", {}, {"label": [A_ONLY]}),
        ("p_a,p_b,a_true,b_true,a_note,b_note .9,.8,1,1,,", {}, {"label": [["a", "b"]]}),
        ("id,gpt.a,gpt.b x,1,", {"model": MULTILABEL, "judge": "gpt"}, {"judge": [A_ONLY]}),
    ],
)
def test_verdicts_reports_and_labels_by_class(load, lines, options, expected):
    columns, refused = load(*lines.split(), **options)
    assert ({name: columns.get(name) for name in expected}, refused) == (expected, {})


@pytest.mark.parametrize(
    ("lines", "question", "answer", "expected"),
    [
        ("score,verdict .9,1", "--label verdict.*--judge verdict", {"judge": "verdict"}, {"label": None}),
        ("id,verdict a,1", "--judge verdict", {"judge": "verdict"}, {"judge": [True]}),
        ("scores.a,scores.b,a_verdict,b_verdict .9,.8,1,1", "no label", {"label": "verdict"}, {"label": [["a", "b"]]}),
        ("score,label.value .9,1", "no label", {"label": "label.value"}, {"label": [True]}),
        ("p_a,p_b,y_a,y_b .9,.8,1, .1,.1,,", "--negative.*--missing", {"negatives": [""]}, {"label": [["a"], []]}),
        (
            "scores.a,scores.b,y_a,y_b .9,.8,1, .1,.1,,",
            "--negative.*--missing",
            {"missing": [""]},
            {"label": [A_ONLY, None]},
        ),
    ],
)
def test_what_could_be_a_verdict_or_a_class_that_was_not_reviewed_is_asked(load, lines, question, answer, expected):
    with pytest.raises(Invalid, match=question):
        load(*lines.split())
    columns, _ = load(*lines.split(), **answer)
    assert {name: columns.get(name) for name in expected} == expected


def test_a_late_row_with_no_answer_or_a_bad_one_is_refused(load):
    columns, refused = load("id,label,judge", "a,,1", "b,,", "c,1,maybe", "d,0,", model=ModelSettings(task="binary"))
    assert (columns["id"], list(refused)) == (["a", "d"], [3, 4])
    columns, refused = load("id,label.a,label.b", "w,1,0", "x,,", "y,maybe,1", "z,0,0", model=MULTILABEL)
    assert (columns["id"], list(refused)) == (["w", "z"], [3, 4])


def test_json_may_have_lists_in_some_records_and_objects_in_others(load):
    labels = ['["a"]', '{"a": true, "b": null}', "null"]
    columns, _ = load(*(f'{{"scores": {{"a": 0.9, "b": 0.8}}, "label": {label}}}' for label in labels))
    assert columns["label"] == [A_NOT_B, A_ONLY, None]


def test_a_late_gap_in_one_hot_columns_leaves_the_model_multiclass(load):
    columns, _ = load("p_a,p_b,p_c,y_a,y_b,y_c", *[".8,.1,.1,1,0,0"] * 300, ".1,.8,.1,,1,0")
    assert columns["label"][-2:] == ["a", "b"]


def test_a_parquet_map_holds_labels_by_class(tmp_path):
    labels = pa.array([A_NOT_B, A_ONLY], pa.map_(pa.string(), pa.bool_()))
    pyarrow.parquet.write_table(pa.table({"id": ["x", "y"], "label": labels}), path := tmp_path / "labels")
    assert read(path, MULTILABEL)[0]["label"] == [A_NOT_B, A_ONLY]
