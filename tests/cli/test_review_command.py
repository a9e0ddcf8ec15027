"""`recallwatch review`, its file's way back through `import`, and what `metrics` and `check` say of an audit."""

import csv
import io
import json
import time

import numpy as np
import pytest

from recallwatch import Client
from recallwatch.importing.review_sheet import id_cell, id_in
from testbed.forked import Forked
from testbed.moderation import posts

ODD_IDS = ["=1+1", "-5", "+x", "@a", "007", "1e+5", "7.0", "12345678901234567890", "3-4", "MAR1", "TRUE", "'x", "50%"]
ODD_IDS += [" padded ", "a;=1", "two\nlines", "\x1b[31m", "1e5", "2027-01-02T10:00Z", "'%41"]
PLAIN_IDS = ["tx-1", "42", 'é,"q"', "a%20b", "3f2b8c1e-0d4a-4c7e-9b1f-5a6d7e8f9c0b", "market-1"]


def drawn(cli, *options):
    result = cli("review", *options)
    assert result.status == 0, result.err
    return list(csv.reader(io.StringIO(result.out)))


def load(cli, path, rows, *options):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return cli("import", path, *options)


def test_only_ids_that_a_spreadsheet_or_a_terminal_would_act_on_are_marked():
    assert list(map(id_cell, PLAIN_IDS)) == PLAIN_IDS
    for id in ODD_IDS:
        cell = id_cell(id)
        assert cell.startswith("'") and cell.isprintable() and ";" not in cell and id_in(cell) == id


@pytest.mark.parametrize("options", [[], ["--labels-only"]])
def test_a_filled_in_sheet_joins_its_ids_and_dates_its_labels_now(cli, sdk, tmp_path, options):
    ids, began = ODD_IDS + PLAIN_IDS, time.time()
    sdk.configure(labels={"unlabelled": "sampled"}, example_url="https://example.com/p/{id}")
    sdk.send([0.9] * len(ids), ids=ids, timestamps=began - 7200)
    result = cli("review", "--count", 100)
    assert f"only {len(ids)} of the 100" in result.err
    header, *rows = csv.reader(io.StringIO(result.out))
    assert header == ["id", "timestamp", "url", "label"] and {row[3] for row in rows} == {""}
    assert ["'=1+1", "https://example.com/p/%3D1%2B1"] in [row[::2] for row in rows]
    sdk.send_labels(["42"], [0], timestamps=began - 3600)  # later than the event, and earlier than the review
    result = load(cli, tmp_path / "sheet.csv", [header, *([*row[:3], "yes"] for row in rows)], *options)
    assert result.status == 0 and "find no prediction" not in result.err
    assert (sdk.metrics().counts.tp, sdk.label_health().ids.orphaned) == (len(ids), 0)
    assert sdk.trace("tx-1").label_timestamp.timestamp() >= began - 1


def test_a_blank_label_changes_nothing_and_can_be_filled_in_later(cli, sdk, tmp_path):
    sdk.configure(labels={"unlabelled": "sampled"})
    sdk.send([0.9] * 4, ids=list("abcd"))
    header, *rows = drawn(cli, "--count", 4)
    rows.sort()
    assert "no row has a label yet" in load(cli, tmp_path / "sheet.csv", [header, *rows]).err
    sdk.send_labels(["a"], [1])  # by another reviewer
    rows[1][3] = "0"
    result = load(cli, tmp_path / "sheet.csv", [header, *rows])
    assert result.status == 0 and "3 rows have no label yet" in result.err
    assert [sdk.trace(id).label for id in "abcd"] == [1, 0, None, None]
    rows[2][3] = "1"
    assert load(cli, tmp_path / "sheet.csv", [header, *rows]).status == 0
    assert [one.id for one in sdk.open_reviews().reviews] == ["d"]


@pytest.mark.parametrize(
    ("drawing", "cells", "reading", "labels"),
    [
        (["--class", "hate"], ["1", "no", ""], [], [{"hate": True}, {"hate": False}, None]),
        ([], ['["spam"]', "[]", ""], [], [["spam"], [], None]),
        ([], ["hate|spam", "[]", ""], ["--class-separator", "|"], [["hate", "spam"], [], None]),
    ],
)
def test_a_multilabel_sheet_answers_for_one_class_or_for_all(cli, sdk, tmp_path, drawing, cells, reading, labels):
    sdk.configure(task="multilabel", labels={"unlabelled": "sampled"})
    sdk.send({"hate": [0.9] * 3, "spam": [0.2] * 3}, ids=list("abc"))
    header, *rows = drawn(cli, "--count", 3, *drawing)
    filled = ([*row[:3], cell] for row, cell in zip(sorted(rows), cells, strict=True))
    result = load(cli, tmp_path / "sheet.csv", [header, *filled], *reading)
    assert result.status == 0, result.err
    assert [sdk.trace(id).label for id in "abc"] == labels


def test_a_model_that_cannot_be_reviewed_gives_no_csv(cli, sdk):
    sdk.configure(labels={"unlabelled": "negative"})
    result = cli("review", "--count", 5)
    assert (result.status, result.out) == (1, "") and "`sampled`" in result.err


def test_an_audit_shows_the_estimated_misses_apart_from_the_labelled_ones(cli, sdk):
    found = posts(rng := np.random.default_rng(0), 20_000, 0.05, "good")
    sdk.configure(labels={"unlabelled": "sampled"})
    sdk.send(found.score, np.where(rng.random(20_000) < 0.1, found.truth, np.nan), judge=found.verdict)
    metrics, lines = sdk.metrics(), cli("metrics").out.splitlines()
    (low, high), seen = metrics.estimate.intervals["fn"], metrics.counts.fn
    row = f"misses {metrics.estimate.counts.fn:,.0f} {low:,.0f} to {high:,.0f} {seen}"
    assert row.split() in map(str.split, lines) and low > 3 * seen
    prevalence = next(line for line in lines if line.startswith("prevalence")).split()
    assert float(prevalence[2]) < found.truth.mean() < float(prevalence[4])
    assert any(line.startswith("labelled events only: tp") for line in lines)
    assert any("a judge's verdicts. It assumes" in line for line in lines)
    assert cli("check", "--min", "recall=0.3", "--min-rows", 10).status == 0


def test_verdicts_alone_give_no_number_of_misses_and_pass_no_gate(cli, sdk):
    sdk.configure(labels={"unlabelled": "sampled"})
    sdk.send([0.9, 0.1] * 200, judge=[1, 0] * 200)
    assert ["misses", "unknown", "0"] in map(str.split, cli("metrics").out.splitlines())
    assert cli("check", "--min", "recall=0.3").status == 3


def test_each_class_of_an_audit_has_its_misses(cli, sdk):
    sdk.configure(task="multilabel", labels={"unlabelled": "sampled"})
    answers = [1] * 100 + [1] * 10 + [0] * 90 + [None] * 900
    sdk.send({"hate": [0.9] * 100 + [0.1] * 1000, "spam": [0.1] * 1100}, {"hate": answers, "spam": 0})
    assert ["hate", "100"] in [line.split()[:2] for line in cli("metrics").out.splitlines()]


def test_a_token_that_may_only_review_makes_the_round_trip(cli, model_name, tmp_path, monkeypatch):
    tokens = [{"token": right * 8, "rights": [right]} for right in ("admin", "review")]
    (config := tmp_path / "config.yaml").write_text(json.dumps({"tokens": tokens}))
    with (
        Forked(tmp_path, "serve", "--config", str(config)) as server,
        Client(server.url, token="admin" * 8) as admin,
    ):
        admin.configure(task="multilabel", labels={"unlabelled": "sampled"})
        admin.send({"hate": [0.9], "spam": [0.2]}, ids=["-5"])
        monkeypatch.setenv("RECALLWATCH_URL", server.url)
        monkeypatch.setenv("RECALLWATCH_TOKEN", "review" * 8)
        header, row = drawn(cli, "--count", 1, "--class", "spam")
        result = load(cli, tmp_path / "sheet.csv", [header, [*row[:3], "1"]])
        assert (result.status, admin.trace("-5").label) == (0, {"spam": True}), result.err
