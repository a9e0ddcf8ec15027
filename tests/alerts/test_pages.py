"""What the built-in rules tell, through the service, on a clock that is stepped by hand."""

import numpy as np
import pytest

from recallwatch.core.times import DAY, HOUR, MINUTE, parse_timestamp
from recallwatch.workers.rule_loop import RuleLoop
from tests.support.clocked import Clocked


class Service(Clocked):
    def __init__(self, monkeypatch):
        super().__init__(monkeypatch)
        self.now = (self.now // DAY + 1) * DAY + 10 * HOUR + 10 * MINUTE
        self.rng = np.random.default_rng(0)

    def positives(self, count, recall, seconds=0, **fields):
        """Spread over the last so many seconds."""
        found = self.rng.random(count) < recall
        times = self.now - seconds * self.rng.random(count)
        self.feed(
            {"score": np.where(found, 0.9, 0.1).tolist(), "label": [1] * count, "timestamp": times.tolist(), **fields}
        )

    def look(self, name="recall-drop", after=0):
        self.now += after
        RuleLoop(self.api.store).evaluate_model(self.api.store.models.get("m"), self.now)
        return self.api.read(f"alerts/{name}")

    def timeline(self, kind):
        return [entry for entry in self.api.read("timeline", window="30d")["timeline"] if entry["kind"] == kind]


@pytest.fixture
def service(monkeypatch):
    with Service(monkeypatch) as service:
        yield service


def test_a_newcomer_gets_a_page_for_a_collapse_a_minute_after_the_first_events(service):
    service.positives(2000, 0.9)
    assert service.look()["state"] == "ok"
    service.advance(MINUTE)
    service.positives(2000, 0.3)
    (page,) = service.look()["history"]
    assert page["evidence"]["cause"] == "overall"
    assert page["summary"].startswith("m: recall at threshold 0.5 has dropped to 0.")
    assert f"from a baseline of {page['evidence']['baseline']:.3f}, over the 1m since" in page["summary"]
    assert (page["value"], page["evidence"]["baseline"]) == pytest.approx((0.3, 0.9), abs=0.03)


def test_a_page_names_the_pair_that_collapsed_and_the_status_says_what_is_watched(service):
    slices = [{"country": country, "os": os} for country in ("BR", "DE", "US") for os in ("android", "ios")]
    for segments in slices:
        service.positives(500 if segments == slices[0] else 5000, 0.85, 3 * DAY, segments=segments)
    status = service.look()
    assert status["state"] == "ok"
    assert "11 segment values and pairs" in status["learned"]
    assert status["detectable"]["hour"] > status["detectable"]["day"] >= status["detectable"]["week"] > 0
    assert f"{status['detectable']['day']:g} in a day" in status["learned"]
    began = service.now
    service.advance(4 * HOUR)
    for segments in slices:
        service.positives(*((28, 0.05) if segments == slices[0] else (280, 0.85)), 4 * HOUR, segments=segments)
    (page,) = service.look()["history"]
    evidence = page["evidence"]
    assert (evidence["cause"], evidence["slice"]) == ("slice", slices[0])
    assert f"to {evidence['slice_value']:.3f} in country BR, os android" in page["summary"]
    assert parse_timestamp(evidence["start_range"][0]) <= began <= parse_timestamp(evidence["start_range"][1])


def test_a_ring_goes_in_the_timeline_once_and_pages_nobody(service):
    service.positives(3000, 0.8, 3 * DAY)
    for hour in range(5):
        service.advance(HOUR)
        service.positives(42, 0.8, HOUR)
        if hour == 0:
            service.positives(200, 0, 40 * MINUTE)
        assert service.look()["history"] == []
    (burst,) = service.timeline("burst")
    assert "extra misses has passed, while hits held" in burst["text"]


def test_a_shift_of_mix_goes_in_the_timeline_once(service):
    for kind, count, recall in (("usual", 8000, 0.85), ("weak", 2000, 0.5)):
        service.positives(count, recall, 12 * DAY, segments={"kind": kind})
    for _ in range(2):
        service.advance(DAY)
        for kind, recall in (("usual", 0.85), ("weak", 0.5)):
            service.positives(400, recall, DAY, segments={"kind": kind})
        assert service.look()["history"] == []
    assert len(service.timeline("mix")) == 1


def test_flagging_that_stops_pages_without_any_label(service):
    def predictions(count, flagged, seconds):
        times = service.now - seconds * service.rng.random(count)
        service.feed(
            {"score": np.where(service.rng.random(count) < flagged, 0.9, 0.1).tolist(), "timestamp": times.tolist()}
        )

    predictions(40_000, 0.05, 5 * DAY)
    status = service.look("flagging")
    assert status["state"] == "ok"
    assert service.api.put("/v1/models/m/alerts/flagging", json=status["rule"]).json()["rule"] == status["rule"]
    service.advance(4 * HOUR)
    predictions(1300, 0, 4 * HOUR)
    (page,) = service.look("flagging")["history"]
    assert page["evidence"]["cause"] == "scores"
    assert "flag_rate at threshold 0.5 has dropped to 0.00" in page["summary"]
    assert page["evidence"]["baseline"] == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("declared", [True, False])
def test_with_a_one_percent_audit_the_rule_judges_within_two_weeks_or_says_why_not(service, declared):
    def days(count, recall):
        size, rng = 10_000 * count, service.rng
        positive = rng.random(size) < 0.05
        flagged = rng.random(size) < np.where(positive, recall, 0.01)
        labels = np.where(flagged | (rng.random(size) < 0.01), 1 * positive, None)
        times = service.now - count * DAY * rng.random(size)
        service.feed(
            {"score": np.where(flagged, 0.9, 0.1).tolist(), "label": labels.tolist(), "timestamp": times.tolist()}
        )

    service.api.configure(labels={"unlabelled": "sampled" if declared else "ignore"})
    days(14, 0.6)
    status = service.look()
    if not declared:
        assert status["state"] == "insufficient_data"
        assert "sampled" in status["reason"]
        return
    assert (status["state"], status["baseline"]["value"]) == ("ok", pytest.approx(0.6, abs=0.12))
    assert 0.1 < status["detectable"]["week"] < 0.6
    service.advance(5 * DAY)
    days(5, 0.15)
    assert service.look()["state"] == "firing"


def test_a_mistyped_for_each_is_not_ok_and_names_the_keys(service):
    service.positives(200, 0.9, segments={"country": "BR"})
    rule = {"metric": "recall", "drop": 0.1, "for_each": "contry"}
    service.api.put("/v1/models/m/alerts/typo", json=rule).raise_for_status()
    status, backtest = service.look("typo"), service.api.post("/v1/models/m/alerts/typo/backtest")
    assert (status["state"], backtest.status_code) == ("stale", 422)
    assert "'country'" in status["reason"] and "'country'" in backtest.json()["detail"]


def test_a_limit_names_its_own_threshold_and_only_figures_that_were_measured(service):
    service.positives(2, 1)
    service.positives(1, 0, segments={"country": "BR"})
    service.api.put("/v1/models/m/alerts/floor", json={"metric": "recall", "below": 0.8, "threshold": 0.7})
    (page,) = service.look("floor")["history"]
    assert page["summary"] == "m: recall at threshold 0.7 is 0.667 over the last 1h, below 0.8."
    assert page["evidence"]["contributors"] == []


def test_a_backtest_says_how_much_coarser_it_was_than_asked(service):
    service.now -= 100 * DAY
    service.positives(300, 0.8, 3 * DAY)
    service.advance(100 * DAY)
    found = service.api.post("/v1/models/m/alerts/recall-drop/backtest", json={"step": "1h"}).json()
    assert "4 times there instead of 96" in found["note"]
    assert found["coarse_until"] == found["end"]
