"""The estimate of windows that have too few labels of their own."""

import numpy as np
import pytest

from recallwatch.core.times import DAY
from tests.support.in_process import running_api
from tests.support.labelled_traffic import FEW_BUCKETS, Traffic, holds

pytestmark = pytest.mark.usefixtures("fixed_clock")


@pytest.fixture(scope="module")
def api():
    with running_api() as running:
        yield running


@pytest.fixture(scope="module")
def traffic(api):
    """Labels end three days ago. In the last two days half of the hits are gone, which their scores show."""
    traffic = Traffic.draw(40_000, positives=0.2, days=20)
    traffic.recent = traffic.time >= (traffic.time[-1] // DAY - 1) * DAY
    traffic.kept = ~(traffic.recent & traffic.flagged & traffic.chance(0.5))
    traffic.weak = traffic.chance(np.where((traffic.truth == 1) & ~traffic.flagged, 0.6, 0.3))
    api.configure(retention=FEW_BUCKETS)
    rows = traffic.rows(traffic.time < traffic.time[-1] - 3 * DAY, traffic.kept)
    api.feed(rows | {"segments": {"weak": traffic.weak[traffic.kept].astype(int).tolist()}})
    traffic.window = {"start": int(traffic.time[traffic.recent][0] // DAY * DAY)}
    return traffic


def test_scores_are_read_through_earlier_labels(api, traffic):
    reply, among = api.read(**traffic.window), traffic.recent & traffic.kept
    estimate = reply["estimate"]
    assert (reply["recall"], reply["maturity"]["projected_recall"], estimate["basis"]) == (None, None, ["scores"])
    assert estimate["recall"] == pytest.approx(traffic.recall(among), abs=0.05)
    assert estimate["recall"] < traffic.recall(~traffic.recent) - 0.1
    assert holds(estimate, "recall", traffic.recall(among), 0.4)
    assert holds(estimate, "precision", traffic.precision(among))
    assert "new kind of positive" in estimate["assumes"][0]


def test_a_segment_keeps_its_own_miscalibration(api, traffic):
    groups = api.read("breakdown", by="weak", **traffic.window)["groups"]
    assert [group["value"] for group in groups] == ["1", "0"]
    for group in groups:
        truth = traffic.recall(traffic.recent & traffic.kept & (traffic.weak == int(group["value"])))
        assert group["estimate"]["recall"] == pytest.approx(truth, abs=0.08)
        alone = api.read(segment=f"weak:{group['value']}", **traffic.window)["estimate"]
        assert alone["recall"] == pytest.approx(group["estimate"]["recall"])


def test_a_series_goes_from_labels_to_scores(api, traffic):
    points = api.read("series", step="1d", window="10d")["points"]
    assert [point["estimate"]["basis"] for point in (points[0], points[-2])] == [["labels"], ["scores"]]


def test_a_threshold_can_be_chosen_from_scores(api, traffic):
    point = api.read("operating-point", min_recall=0.8, **traffic.window)
    assert point["estimate"]["basis"] == ["scores"]
    assert traffic.recall(traffic.recent & traffic.kept, threshold=point["threshold"]) == pytest.approx(0.8, abs=0.06)


def test_scores_on_another_scale_are_not_read(api):
    traffic = Traffic.draw(4000, positives=0.2, days=10)
    late = traffic.time > traffic.time[-1] - 3 * DAY
    traffic.score[late] *= 100
    api.configure("rescaled", retention=FEW_BUCKETS)
    api.feed(traffic.rows(~late), "rescaled")
    assert api.read(model="rescaled")["estimate"]["recall"] is None


def test_with_no_earlier_labels_nothing_is_known(api):
    api.feed(Traffic.draw(500).rows(False), "new")
    estimate = api.read(model="new")["estimate"]
    assert estimate["recall"] is estimate["precision"] is None
    assert estimate["undefined"]["recall"]
