"""A few runs of each way that labels come. The `estimates` benchmark makes hundreds."""

import pytest

from recallwatch.quality.delays.arrival import Kind
from testbed.label_ways import WAYS, Way, events_for, population, tally


@pytest.mark.parametrize("name", WAYS)
def test_the_estimate_is_near_the_truth_and_no_confident_gate_passes_a_bad_model(name):
    way, events = WAYS[name], population("rounded to 0.01", 0.05)
    size = events_for(way, events, 100, Kind.HIT if way.selection == "holdout" else Kind.MISS)
    found = tally(way, events, size, runs=20 if way.late else 150, seed=0)  # late labels take longer to simulate
    assert (found.known, found.passed) == (1, [0, 0])
    for metric in ("recall", "precision"):
        assert abs(found.bias(metric)) < 0.02
        assert found.coverage(metric) >= 0.9


def test_the_interval_holds_although_the_audit_seldom_finds_a_miss():
    way, events = WAYS["audit, uniform"], population("rounded to 0.01", 0.002)
    found = tally(way, events, events_for(way, events, 0.3), runs=100, seed=0)
    assert found.coverage("recall") >= 0.93
    assert found.passed == [0, 0]


def test_with_nothing_let_through_recall_is_unknown():
    events = population("rounded to 0.01", 0.05)
    assert tally(Way("negative", True, "holdout", 0), events, 100_000, runs=3, seed=0).known == 0
