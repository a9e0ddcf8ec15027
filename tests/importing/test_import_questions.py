"""A file with several readings stops the import, which prints a working command for each."""

import json
import shlex

import openpyxl
import pytest

from tests.support.public_data import public_file

JOINED = "actual;predicted\na;a|b\na|b;a\nb;b\nc;\n"
OTHER_SPELLING = "label,pred\n1,fraud\n" + "1,legit\n" * 3 + "0,legit\n"
# A file or its name among the made-up ones, the options of the first try, and for each command that must be printed,
# the options that it adds and the figures that it gives.
QUESTIONS = {
    "judge-invalid.csv": ("", {"--negative unparsed": {"recall": 0.4}, "--task multiclass": {"recall": 0.7}}),
    "none-binary.csv": (
        "--positive toxic",
        {"--negative none": {"precision": 0.4}, "--missing none": {"precision": 1}},
    ),
    "joined-labels.csv": ("", {"--class-separator ,": {"recall": 5 / 6}}),
    "joined-labels-scores.csv": ("", {"--class-separator '|'": {"recall": 11 / 12}}),
    "logits-binary.csv": (
        "",
        {"--score logit --threshold 0": {"recall": 1}, "--score logit --threshold 0.5": {"recall": 0.4}},
    ),
    "own-decision-predict.csv": (
        "",
        {
            "--prediction predict": {"recall": 1},
            "--score p1 --threshold 0.3": {"recall": 1},
            "--score p1": {"recall": 0.8},
        },
    ),
    "two-scores.csv": (
        "",
        {"--score Default_Probability": {"precision": 1}, "--prediction Prediction": {"precision": 1}},
    ),
    "score,label\n.9,fraud\n.8,N/A\n": (
        "--positive fraud",
        {"--negative N/A": {"precision": 0.5}, "--missing N/A": {"precision": 1}},
    ),
    "score,label\n.9,1\n.8,-1\n.1,0\n": (
        "",
        {"--negative 0 --negative=-1": {"precision": 0.5}, "--missing=-1": {"precision": 1}},
    ),
    "label,pred\nspam,spam\nspam,ham\nham,ham\n": (
        "",
        {"--positive spam": {"recall": 0.5}, "--positive ham": {"recall": 1}, "--task multiclass": {"recall": 0.75}},
    ),
    "label,risk\n" + "1,90\n1,40\n0,20\n0,10\n" * 3: (
        "--score risk",
        {"--score risk --threshold 50": {"recall": 0.5}},
    ),
    "label,pred,p_a,p_b,p_c\na,a,.4,.5,.1\nb,b,.1,.8,.1\nc,c,.1,.1,.8\n": (
        "",
        {"--prediction pred": {"accuracy": 1}, "--ignore pred": {"accuracy": 2 / 3}},
    ),
    "actual;predicted\na;a\n;b\nb;\n": (
        "--class-separator |",
        {"--negative ''": {"precision": 0.5}, "--missing ''": {"precision": 1}},
    ),
    "label,pred\na,a\nb,B.\nb,b\nc,c\n": (
        "",
        {"--spellings merge": {"accuracy": 1}, "--spellings keep": {"accuracy": 0.75}},
    ),
    "label,prob_0,prob_1\n" + "1,10,90\n0,80,20\n1,45,55\n1,70,30\n" * 3: (
        "",
        {"--score prob_1 --threshold 50": {"recall": 2 / 3}},
    ),
    "label,prob_0,prob_1\n1,3,7\n0,8,2\n": ("--threshold 5", {"--score prob_1": {"precision": 1}}),
    "label,pred\nEU,EU\nNA,EU\nAPAC,APAC\nLATAM,LATAM\n": (
        "",
        {"--na-is-class": {"recall": 0.75}, "--missing NA": {"recall": 1}},
    ),
    "score,label\n.9,yes\n.8,N/A\n": ("", {"--negative N/A": {"precision": 0.5}, "--missing N/A": {"precision": 1}}),
    "label,pred\nfraud,fraud\nfraud,0\n0,0\n": ("", {"--positive fraud": {"recall": 0.5}}),
    "label,pred\nspam,spam\nspam,unparsed\nham,ham\n": (
        "",
        {"--positive spam --negative ham --negative unparsed": {"recall": 0.5}},
    ),
    "label,pred\n1,1\n1,-1\n0,0\n": ("", {"--negative=-1": {"recall": 0.5}}),
    "label,pred\n1,1\n-1,1\n0,0\n": ("", {"--negative=-1": {"precision": 0.5}, "--missing=-1": {"precision": 1}}),
    OTHER_SPELLING: ("", {"--positive fraud": {"recall": 0.25}}),
    "label,pred\na,a\na & b,a\nb,b\n": ("", {"--class-separator '&'": {"recall": 0.75}}),
    'label,pred\na,a\n"a\nb",a\nb,b\n': ("", {"--class-separator newline": {"recall": 0.75}}),
    "score,label\n.9,1\n.8,#REF!\n": ("", {"--missing '#REF!'": {"precision": 1}}),
    "score,label,date\n.9,1,03/04/2024\n": (
        "",
        {"--date-format day-first": {"rows": 1}, "--date-format month-first": {"rows": 1}},
    ),
    "score,label,id\n.9,1,a\n.1,0,a\n": ("", {"--id id": {"rows": 1}, "--ignore id": {"rows": 2}}),
    "it's $HOME,other,label\n.9,.1,1\n": (
        "",
        {shlex.join(["--score", "it's $HOME"]): {"recall": 1}, "--score other": {"recall": 0}},
    ),
}
CASES = [(source, added) for source, (_, readings) in QUESTIONS.items() for added in readings]


@pytest.fixture
def file(tmp_path):
    def find(source):
        if "\n" not in source:
            return public_file(f"misread/{source}")
        (tmp_path / "my data").write_text(source)
        return tmp_path / "my data"

    return find


def figures_of(sdk, names):
    metrics = sdk.metrics(window="all")
    return {name: getattr(metrics, name) for name in names}


@pytest.mark.parametrize(("source", "added"), CASES)
def test_each_printed_command_gives_its_reading(cli, sdk, file, model_name, source, added):
    options, readings = QUESTIONS[source]
    command = ["import", str(file(source)), *shlex.split(options)]
    first = cli(*command)
    assert first.status == 1 and model_name not in [model.name for model in sdk.models()]
    printed = [shlex.split(line) for line in first.err.splitlines() if line.startswith("  recallwatch ")]
    assert ["recallwatch", *command, *shlex.split(added)] in printed, first.err
    result = cli(*command, *shlex.split(added))
    assert result.status == 0, result.err
    assert figures_of(sdk, readings[added]) == pytest.approx(readings[added])


@pytest.mark.parametrize("source", QUESTIONS)
def test_every_printed_command_works(cli, sdk, file, source):
    def run(arguments, questions_left):
        result = cli(*arguments)
        printed = [shlex.split(line) for line in result.err.splitlines() if line.startswith("  recallwatch ")]
        if result.status != 1:
            sdk.delete_model()
            return
        assert printed and questions_left, result.err
        for command in printed:
            run(command[1:], questions_left - 1)

    run(["import", str(file(source)), *shlex.split(QUESTIONS[source][0])], 2)


ONE_READING = {
    "label,prob_0,prob_1\n1,.12,.9\n1,.13,.9\n1,.1,.9\n0,.9,.1\n": ("--threshold 0.8", {"recall": 1}),
    OTHER_SPELLING: ("--positive fraud --negative legit", {"rows": 5, "recall": 0.25}),
    'label,pred\n{a},{a}\n"{a,b}",{a}\n{b},{b}\n{},{}\n': ("", {"recall": 0.75}),
    "words-yes-no.json": ("", {"recall": 0.25}),
    "prose-cell.csv": ("", {"precision": 2 / 3, "recall": 2 / 3}),
    "class-columns-stray-label.csv": ("", {"rows": 7, "accuracy": 5 / 7}),
    "class-columns-moderation.jsonl": ("", {"recall": 5 / 6}),
    "microseconds.json": ("", {"recall": 0.5}),
    "label,xgb_prob_a,xgb_prob_b,xgb_prob_c\na,.8,.1,.1\nb,.5,.4,.1\n": ("", {"accuracy": 0.5}),
    "label,y_pred,y_prob\n1,1,0.5\n0,0,0.2\n": ("", {"recall": 1}),
    "score:label\n.9:1\n.1:1\n": ("--separator :", {"recall": 0.5}),
    "score,label\n.9,0\nrun,2\np,y\n.9,1\n": ("--header-row 4 --score p", {"rows": 1, "recall": 1}),
    JOINED: ("--class-separator |", {"recall": 0.5}),
    "label,pred\n1,1\n0,0\n0,0\n1,0\n": ("--task multiclass", {"recall": 0.75}),
    "label,pred\na,a\nb,b\nc,c\n?,a\n": ("--missing ?", {"accuracy": 1}),
}


@pytest.mark.parametrize("source", ONE_READING)
def test_a_file_with_one_reading_or_an_option_that_states_it_is_not_asked_about(cli, sdk, file, source):
    options, figures = ONE_READING[source]
    result = cli("import", file(source), *shlex.split(options))
    assert result.status == 0, result.err
    assert figures_of(sdk, figures) == pytest.approx(figures)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'"{""score"": 0.9, ""label"": 1}"\n' * 3, "JSON in quotes"),
        (b"score,label\n0.9,1\n" + "0.1,1\r\n".encode("utf-16"), "UTF-16 at line 3"),
        (b"score,label\n" + b"0.9,1\n" * 999 + "0.1,1\r\n".encode("utf-16-le"), "UTF-16 at line 1001"),
    ],
    ids=["quoted", "appended", "appended later"],
)
def test_a_file_that_a_tool_has_damaged_is_refused_with_the_cause(cli, tmp_path, content, cause):
    (tmp_path / "data").write_bytes(content)
    result = cli("import", tmp_path / "data")
    assert result.status == 1 and cause in " ".join(result.err.split())


@pytest.mark.parametrize(("cell", "cause"), [("#REF!", "a formula's error"), ("=1", "no saved value")])
def test_a_workbooks_broken_formula_stops_the_import_only_in_a_used_column(cli, tmp_path, cell, cause):
    book = openpyxl.Workbook()
    for row in ([], [None, "score", "label", "other"], [None, 0.9, 1, cell], [None, 0.2, "#N/A", 1]):
        book.active.append(row)
    book.save(tmp_path / "data")
    assert cli("import", tmp_path / "data", "--dry-run").status == 0
    result = cli("import", tmp_path / "data", "--label", "other")
    assert result.status == 1 and cause in result.err and "row 3" in result.err


def test_a_label_that_no_column_scores_is_named(cli, file):
    assert "'other'" in cli("import", file("class-columns-stray-label.csv")).err


def test_independent_scores_become_multilabel_with_their_labels(cli, sdk, file):
    assert cli("import", file("independent-scores.jsonl"), "--unlabelled").status == 0
    assert cli("import", file("independent-scores-labels.jsonl")).status == 0
    assert (sdk.info().task, sdk.metrics().recall) == ("multilabel", pytest.approx(5 / 6))


@pytest.mark.parametrize(
    ("option", "ids", "versions"), [("--text id", ["7.0"], ["2.0"]), ("--whole version", ["7"], ["2"])]
)
def test_whether_a_point_is_kept_can_be_stated(cli, sdk, file, option, ids, versions):
    assert cli("import", file("id,version,score\n7.0,2.0,0.9\n"), *option.split()).status == 0
    assert (sdk.trace(ids[0]).status, sdk.info().versions) == ("waiting", versions)


def test_an_import_never_changes_the_threshold_or_task_of_a_model_with_events(cli, sdk, file):
    sdk.send([0.9], [1])
    rows = file(json.dumps({"score": 0.2, "label": 1}) + "\n")
    for option, cause in (("--threshold=0.1", "has events already"), ("--task=multiclass", "is binary")):
        result = cli("import", rows, option)
        assert result.status == 1 and cause in result.err
    assert (sdk.info().threshold, sdk.metrics().rows) == (0.5, 1)
