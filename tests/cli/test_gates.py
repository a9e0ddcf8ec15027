"""Gates on a difference between versions, and on the gap between groups."""

import numpy as np
import pytest

from recallwatch.core.times import DAY
from tests.support.canary import Traffic, three_generations
from tests.support.two_versions import OLD, draw

GAIN = ("check", "--window", "all", "--version", "v2", "--baseline-version", "v1", "--min-gain")
GAP = ("check", "--window", "all", "--by", "sex", "--max-gap")


def send(sdk, version, scores, labels, rows=slice(None)):
    ids = np.arange(len(scores))[rows]
    sdk.send(scores[rows], labels[rows], ids=ids, timestamps=np.full(ids.size, OLD), version=version)


def group(sdk, sex, hits, misses, unlabelled=0):
    scores, labels = [0.9] * hits + [0.1] * (misses + unlabelled), [1] * (hits + misses) + [None] * unlabelled
    sdk.send(scores, labels, timestamps=[OLD] * len(scores), segments={"sex": [sex] * len(scores)})


def test_a_small_true_gain_is_sure_on_shared_ids(cli, sdk):
    labels, new, old = draw(3000, seed=0, gain=0.1)
    send(sdk, "v1", old, labels)
    send(sdk, "v2", new, labels)
    assert sdk.compare(version="v2", baseline_version="v1", window="all").differences["recall"].interval[0] < 0
    result = cli(*GAIN, "recall=0", "--confident")
    assert (result.status, "on 3,000 shared ids" in " ".join(result.out.split())) == (0, True)
    assert cli(*GAIN, "recall=0.1").status == 1
    assert cli(*GAIN, "recall=0", "--min-rows", 5000).status == 3
    assert cli(*GAIN, "average_precision=0", "--match", "flag_rate", "--min", "recall=0.99").status == 1


def test_a_copy_that_skips_its_hardest_rows_fails(cli, sdk):
    labels, _, old = draw(3000, seed=1)
    send(sdk, "v1", old, labels)
    send(sdk, "v2", old, labels, np.abs(old - labels) < 0.7)
    result = cli(*GAIN, "recall=-0.01")
    assert (result.status, "skips hard events" in " ".join(result.out.split())) == (1, True)


def test_versions_that_split_the_traffic_are_compared_unpaired(cli, sdk):
    labels, new, old = draw(4000, seed=2, gain=1.5)
    send(sdk, "v1", old, labels, slice(2010))  # ten ids are retried on the other version
    send(sdk, "v2", new, labels, slice(2000, None))
    result = cli(*GAIN, "recall=0.1", "--confident")
    assert (result.status, "unpaired" in result.out) == (0, True)


def test_labels_that_follow_the_baselines_flags_cannot_decide(cli, sdk):
    labels, new, old = draw(3000, seed=3)
    reviewed = np.where((old >= 0.5) | (np.arange(3000) % 10 == 0), labels, None)
    send(sdk, "v1", old, reviewed)
    send(sdk, "v2", new, reviewed)
    assert cli(*GAIN, "recall=-0.5").status == cli(*GAIN, "recall=0.5").status == 3


def test_the_gap_is_between_the_best_and_the_worst_group(cli, sdk):
    group(sdk, "f", 70, 30)
    assert cli(*GAP, "recall=0.1").status == 3
    group(sdk, "m", 80, 20)
    group(sdk, None, 0, 100)
    assert [cli(*GAP, f"recall={limit}").status for limit in (0.09, 0.1)] == [1, 0]
    assert [cli(*GAP, f"recall={limit}", "--confident").status for limit in (0.15, 0.3)] == [3, 0]
    group(sdk, "x", 1, 2)
    assert [cli(*GAP, f"recall={limit}").status for limit in (0.09, 0.1)] == [1, 3]


def test_a_group_whose_recall_is_unknown_does_not_pass(cli, sdk):
    group(sdk, "f", 80, 20, unlabelled=900)
    group(sdk, "m", 80, 20)
    assert cli(*GAP, "recall=0.1").status == 3


@pytest.mark.parametrize(
    "arguments",
    [
        "--min-gain recall=0",
        "--version v2 --min-gain fpr=0",
        "--version v2 --min-gain recall=2",
        "--version v2 --min-gain recall=0 --match scale",
        "--min recall=0.5 --baseline-version v1",
        "--min recall=0.5 --by sex",
        "--max-gap recall=0.1",
        "--by sex --max-gap recall=-0.1",
    ],
)
def test_a_gate_that_would_be_ignored_is_a_mistake(cli, arguments):
    assert cli("check", *arguments.split()).status == 2


def test_specificity_and_the_false_positive_rate_have_wilson_intervals(cli, sdk):
    sdk.send([0.9] * 20 + [0.1] * 100, [0] * 120)
    for figures in (metrics := sdk.metrics(), metrics.estimate):
        assert figures.intervals["specificity"] == pytest.approx((0.757, 0.889), abs=5e-4)
        assert figures.intervals["fpr"] == pytest.approx((0.111, 0.243), abs=5e-4)
    assert [cli("check", "--max", f"fpr={limit}", "--confident").status for limit in (0.2, 0.25)] == [3, 0]


def test_a_canary_on_easier_traffic_fails_and_a_successor_is_unknown(cli, sdk):
    traffic = Traffic.draw(8000, seed=0)
    for version, chance in ("v2", 0.4 * traffic.is_easy), ("v3", 1):
        columns = traffic.columns(chance, gain=-0.5)
        times = np.array(columns["timestamp"]) + (30 * DAY if version == "v3" else 0)
        versions = [name.replace("v2", version) for name in columns["version"]]
        sdk.send(columns["score"], columns["label"], timestamps=times, version=versions, segments=columns["segments"])
    result = cli(*GAIN, "recall=0")
    assert (result.status, "standardised by country" in " ".join(result.out.split())) == (1, True)
    result = cli("check", "--window", "all", "--version", "v3", "--baseline-version", "v1", "--min-gain", "recall=-1")
    assert (result.status, "did not run at the same time" in " ".join(result.out.split())) == (3, True)


def test_the_default_baseline_is_the_primary_version_or_else_the_live_one(cli, sdk):
    three_generations(sdk.send)
    gate = ("check", "--window", "all", "--version", "v3", "--min-gain", "recall=0")
    assert [one.live_version for one in sdk.models() if one.name == sdk.info().name] == ["v2"]
    assert sdk.compare(version="v3", window="all").baseline.version == "v2"
    assert cli(*gate).status == 1
    sdk.update(primary_version="v1")
    assert sdk.info().live_version == sdk.compare(version="v3", window="all").baseline.version == "v1"
    assert cli(*gate).status == 3
