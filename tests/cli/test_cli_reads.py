"""The commands that read from a server."""

import io
import json

import pandas as pd
import pytest

from recallwatch import Client
from recallwatch.cli import read_commands
from testbed.servers import eventually, free_port


@pytest.fixture
def textbook(sdk):
    """TP 100, FN 10, FP 20, TN 70."""
    sdk.send(
        [0.9] * 100 + [0.2] * 10 + [0.7] * 20 + [0.1] * 70, [1] * 110 + [0] * 90, segments={"os": ["a", "b"] * 100}
    )


def test_metrics_as_a_table_and_as_json(cli, textbook, monkeypatch):
    assert "0.909091" in cli("metrics").out and "tp 100" in cli("metrics").out
    assert json.loads(cli("metrics", "--json", "--segment", "os:a").out)["counts"]["tp"] == 50
    monkeypatch.setenv("RECALLWATCH_THRESHOLD", "0.8")
    assert json.loads(cli("metrics", "--json").out)["precision"] == 1


def test_metrics_by_amount_say_so_and_call_no_amount_a_number_of_events(cli, sdk):
    sdk.send([0.9, 0.1], [1, 1], amounts=[10, 30])
    sdk.send([0.9], ids=["late"], amounts=[250])
    out = cli("metrics", "--weigh", "amount").out
    assert "3 events, at threshold 0.5, figures by amount" in out and "amounts: tp 10" in out
    assert "events with an amount of 250 in all may still get a label" in out
    assert "amount" not in cli("metrics").out


def test_watch_prints_a_line_for_each_refresh(cli, sdk, textbook, monkeypatch):
    class Clock:
        calls = 0

        def sleep(self, _):
            self.calls += 1
            if self.calls == 2:
                raise KeyboardInterrupt
            sdk.send([0.9], [1])

    monkeypatch.setattr(read_commands, "time", Clock())
    result = cli("metrics", "--watch", "--json")
    assert (result.status, [json.loads(line)["rows"] for line in result.out.splitlines()]) == (0, [200, 201])


def test_the_curve_is_exported_as_csv(cli, textbook, tmp_path):
    curve = pd.read_csv(io.StringIO(cli("curve").out)).set_index("threshold")
    assert curve.loc[0.7, ["tp", "fp", "fn", "tn"]].tolist() == [100, 20, 10, 70]
    cli("curve", "--output", tmp_path / "curve.csv")
    assert (tmp_path / "curve.csv").read_text() == cli("curve").out


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("--min recall=0.9 --max fpr=0.25", 0),
        ("--min recall=0.9 --min precision=0.9", 1),
        ("--max fpr=0.2", 1),
        ("--min recall=0.9 --min-rows 110", 0),
        ("--min recall=0.9 --min-rows 111", 3),
        ("--min roc_auc=0.5 --min-rows 90", 0),
        ("--min roc_auc=0.5 --min-rows 91", 3),
        ("--min recall=0.9 --confident", 3),
        ("--min recall=0.8 --confident", 0),
        ("--min precision=0.1 --threshold 0.95", 3),
        ("--max fpr=0.5 --start 2020-01-01 --end 2020-01-02", 3),
        ("--min recall=90", 2),
        ("--min recal=0.9", 2),
        ("", 2),
    ],
)
def test_check_passes_only_on_evidence(cli, textbook, arguments, status):
    assert cli("check", *arguments.split()).status == status


def test_heavy_weights_are_not_evidence(cli, sdk):
    sdk.send([0.9] * 2 + [0.1] * 98, [1] * 2 + [0] * 98, weights=[1000] * 2 + [1] * 98)
    assert cli("check", "--min", "recall=0.9").status == 3


def test_check_counts_the_evidence_of_one_class_or_of_all(cli, sdk):
    truth = ["a"] * 40 + ["b"] * 40 + ["c"] * 2
    sdk.send(predictions=truth, labels=truth)
    statuses = [cli("check", "--min", "recall=1", *more).status for more in ([], ["--class", "a"], ["--class", "c"])]
    assert statuses == [0, 0, 3]


def test_alerts_lists_a_firing_rule(cli, sdk, textbook):
    sdk.set_alert("floor", {"metric": "recall", "below": 0.95})
    eventually(lambda: sdk.alert("floor").state == "firing")
    row = next(line for line in cli("alerts").out.splitlines() if "floor" in line)
    assert "firing" in row and "recall below 0.95" in row
    assert "floor" in [alert["name"] for alert in json.loads(cli("alerts", "--json").out)["alerts"]]


def test_names_stay_text_in_the_terminal(cli):
    name, classes = "[bold]x[red] :smile:", ["[/oops]", "\x1b[2Jwiped", "=1+1"]
    with Client(model=name) as client:
        client.send([[0.8, 0.1, 0.1]], classes[:1], classes=classes, version="\x1b]0;title\x07")
    shown = cli("metrics", name).out + cli("models").out + cli("models", "--json").out
    assert "\x1b" not in shown and "\x07" not in shown
    assert name in shown and "[/oops]" in shown and r"\x1b[2Jwiped" in shown


def test_errors_are_one_line_and_never_pass(cli):
    assert cli("check", "--min", "recall=0").status == 4  # no such model
    result = cli("metrics", "--url", f"http://me:secret@127.0.0.1:{free_port()}")
    assert result.status == 1 and "Is the server running" in result.err and "secret" not in result.err
