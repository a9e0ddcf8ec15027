"""Lasting changes and the changes of segments, through the API."""

from datetime import datetime

import numpy as np
import pytest
from sklearn.metrics import recall_score

from tests.support.clock import NOW
from tests.support.in_process import running_api

pytestmark = pytest.mark.usefixtures("fixed_clock")

HOUR, DAY = 3600, 86_400
TODAY = int(NOW) // DAY * DAY
BROKE = TODAY - 5 * DAY + 14 * HOUR


def seconds(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture(scope="module")
def events():
    """IN has always been weak. BR was sound until it broke."""
    random = np.random.default_rng(3)
    times = np.repeat(np.arange(TODAY - 20 * DAY, TODAY, 2 * HOUR), 120)
    country = random.choice(["BR", "IN", "US"], times.size)
    recall = np.where(country == "IN", 0.3, np.where((country == "BR") & (times >= BROKE), 0.4, 0.9))
    return times, country, random.random(times.size) < recall


@pytest.fixture(scope="module")
def api(events):
    times, country, hit = events
    with running_api() as running:
        columns = {"score": np.where(hit, 0.9, 0.4).tolist(), "label": [1] * hit.size, "timestamp": times.tolist()}
        running.feed(columns | {"segments": {"country": country.tolist()}})
        yield running


def test_a_fall_before_the_window_is_dated_to_the_hour_with_its_true_levels(api, events):
    times, _, hit = events
    (change,) = (reply := api.read("changes", window="2d"))["changes"]
    at = seconds(change["time"])
    assert abs(at - BROKE) <= 2 * HOUR
    assert seconds(change["time_range"][0]) <= BROKE <= seconds(change["time_range"][1])
    for side, chosen in (("before", times < at), ("after", times >= at)):
        assert change[side] == pytest.approx(recall_score(np.ones(chosen.sum()), hit[chosen]))
    assert reply["summary"].startswith(f"Recall fell from {change['before']:.3f} to {change['after']:.3f} around")


@pytest.mark.parametrize("query", [{"segment": "country:US"}, {"threshold": 0.3}, {"end": BROKE}])
def test_other_events_or_another_threshold_have_no_change(api, query):
    reply = api.read("changes", **query)
    assert (reply["changes"], reply["summary"][:17]) == ([], "No lasting change")


def test_a_young_model_says_that_it_cannot_tell(api):
    api.feed([{"score": 0.9, "label": 1}], model="young")
    assert "It takes 10 days" in api.read("changes", model="young")["summary"]
    assert api.read("changes/segments", model="young", window="all")["segments"] == []


@pytest.mark.parametrize("window", ["7d", "all"])
def test_the_segment_that_collapsed_comes_before_the_one_that_was_always_weak(api, events, window):
    times, country, hit = events
    assert api.read("breakdown", by="country", window=window)["groups"][0]["value"] == "IN"
    reply = api.read("changes/segments", window=window)
    first, *others = reply["segments"]
    assert (first["value"], first["fell"], [other["fell"] for other in others]) == ("BR", True, [False, False])
    assert reply["baseline_end"] <= reply["start"]
    for side, prefix in (("before", "baseline_"), ("after", "")):
        chosen = (
            (country == "BR") & (times >= seconds(reply[f"{prefix}start"])) & (times < seconds(reply[f"{prefix}end"]))
        )
        assert first[side] == pytest.approx(hit[chosen].mean())


@pytest.mark.parametrize(("value", "name"), [(None, "events with no country:"), ("MX", "country MX (new): 0.100,")])
def test_a_collapse_of_a_new_value_or_of_events_without_the_key_leads(api, value, name):
    def rows(age, country, hits):
        segments = {"segments": {"country": country}} if country else {}
        scores = [0.9] * hits + [0.1] * (200 - hits)
        return [{"score": score, "label": 1, "timestamp": NOW - age * DAY} | segments for score in scores]

    model = f"collapse-{value}"
    api.feed([*rows(9, "US", 180), *rows(9, None, 180), *rows(2, "US", 180), *rows(2, value, 20)], model=model)
    reply = api.read("changes/segments", model=model, window="7d")
    assert reply["summary"].startswith(f"Recall fell most for {name}")
    assert [(one["value"], one["fell"]) for one in reply["segments"]] == [(value or "", True), ("US", False)]
    assert reply["segments"][0]["lost_hits"] == pytest.approx(160)
