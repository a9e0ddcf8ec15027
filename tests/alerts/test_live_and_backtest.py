"""The live rule and its backtest page at the same times on the same events."""

import pytest

from recallwatch.core.times import HOUR
from testbed.live_and_backtest import pages_both_ways
from tests.support.clocked import Service


@pytest.mark.parametrize(("longest_delay", "hours_apart"), [(0, 0), (3 * HOUR, 1)])
def test_with_segments_and_late_labels(monkeypatch, longest_delay, hours_apart):
    """Delays are stored in bins, so a backtest knows only roughly which labels had come by each hour."""
    with Service(monkeypatch, wait_seconds=0.001) as service:
        live, backtest = pages_both_ways(service, 7, longest_delay, live_hours=36)
    assert [where for _, where in live] == [where for _, where in backtest] == [{"country": "BR"}, None]
    assert [hour for hour, _ in backtest] == pytest.approx([hour for hour, _ in live], abs=hours_apart)


@pytest.mark.parametrize("baseline", [0.8, None])
def test_a_fall_that_comes_with_ten_times_the_traffic_pages_its_group(monkeypatch, baseline):
    with Service(monkeypatch, wait_seconds=0.001) as service:
        service.live(6, segments={"country": ["BR"] * 100})
        rule = {"metric": "recall", "drop": 0.1, "for_each": "country", "baseline": baseline}
        service.api.put("/v1/models/m/alerts/each", json=rule).raise_for_status()
        for _ in range(4):
            service.now += 2 * HOUR
            service.positives(1000, 0.3, segments={"country": ["BR"] * 1000})
            state = service.rule("each", after=20)["state"]
        assert state == "firing"
