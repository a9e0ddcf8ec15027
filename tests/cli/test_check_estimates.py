"""`check` and `metrics` where labels are incomplete."""

import json
import time

import numpy as np
import pytest

from recallwatch.core.times import DAY
from tests.support.clock import shared_server  # noqa: F401
from tests.support.labelled_traffic import FEW_BUCKETS

pytestmark = pytest.mark.usefixtures("fixed_clock")


def test_an_audit_passes_no_gate_until_it_is_declared_and_then_only_a_true_one(cli, sdk):
    sdk.send([0.9] * 600 + [0.1] * 10_000, [1] * 640 + [0] * 960 + [None] * 9000)
    undeclared = cli("check", "--min", "recall=0.9")
    assert undeclared.status == 3 and "`sampled`" in undeclared.out
    assert cli("check", "--min", "precision=0.9").status == 0
    sdk.update(labels={"unlabelled": "sampled"})
    assert cli("check", "--min", "recall=0.9").status == 1
    assert cli("check", "--min", "recall=0.59", "--confident").status == 3
    assert cli("check", "--min", "recall=0.5", "--confident").status == 0
    table = cli("metrics").out
    assert next(line for line in table.splitlines() if line.startswith("recall")).split()[1::4] == ["0.600", "0.937500"]
    assert "Reviews are random" in table


def test_misses_that_are_still_to_come_pass_no_gate(cli, sdk):
    sdk.configure(labels={"unlabelled": "negative"})
    sdk.send([0.9] * 100 + [0.1] * 900, [1] * 100 + [None] * 900, ids=range(1000))
    assert cli("check", "--min", "recall=0.8", "--confident").status == 3
    sdk.send_labels([100], [1])
    assert cli("check", "--min", "recall=0.8").status == 3
    assert not sdk.operating_point(min_recall=0.8).found


def test_blocked_events_are_not_said_to_settle_at_zero(cli, sdk):
    sdk.configure(labels={"unlabelled": "negative"})
    sdk.send([0.9] * 100 + [0.1] * 900, [None] * 100 + [1] * 40 + [None] * 860, observable=[False] * 100 + [True] * 900)
    assert cli("check", "--min", "recall=0.5").status == 3
    assert "let a random share of them through" in cli("metrics").out


def test_scores_alone_fail_a_gate_but_pass_one_only_when_trusted(cli, sdk):
    sdk.configure(retention=FEW_BUCKETS)
    scores, labels = [0.9] * 1000 + [0.1] * 1000, [1] * 900 + [0] * 1000 + [1] * 100
    sdk.send(scores * 6, labels * 6, timestamps=time.time() - DAY * np.arange(2, 8).repeat(2000))
    sdk.send(scores)
    assert cli("check", "--min", "recall=0.5").status == 3
    assert cli("check", "--min", "recall=0.5", "--trust-scores").status == 0
    assert cli("check", "--min", "recall=0.99").status == 1


def test_a_gate_over_broken_data_names_the_problem_in_json(cli, sdk):
    for score in (0.9, 0.1):
        sdk.send([score] * 500, [1] * 500, ids=range(500))
    result = cli("check", "--min", "recall=0.5", "--json")
    reply = json.loads(result.out)
    assert (result.status, reply["result"]) == (3, "unknown")
    assert "ids are reused" in reply["verdicts"][0]["detail"]
